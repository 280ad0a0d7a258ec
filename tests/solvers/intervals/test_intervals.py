"""KernelRegressor's quantiles, against those of the distributions that drew its rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import mlfast
from mlfast import KernelRegressor
from mlfast._kernel.formula import Matern32
from mlfast._solvers.intervals.conformal import fit_scores
from mlfast._solvers.intervals.process import Process

QUICK = {"learning_steps": 15, "random_state": 0}
rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (7000, 3))
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1]
Y = SIGNAL + rng.normal(0, 0.3, len(X))
TRAIN, TEST = slice(3000), slice(3000, None)
TRUTHS = {
    "uneven": stats.norm(SIGNAL, 0.2 * np.exp(X[:, 2] / 2)),
    "claims": stats.lognorm(1, scale=1000 * np.exp(SIGNAL / 2)),
    "left tail": stats.gumbel_l(SIGNAL, 0.3),
}


@cache
def fitted(name):
    y = TRUTHS[name].rvs(random_state=0)
    return KernelRegressor(**QUICK).fit(X[TRAIN], y[TRAIN]), y


def held(model, X, y, coverage=0.9):
    low, high = model.predict_interval(X, coverage).T
    return (low <= y) & (y <= high)


@pytest.mark.parametrize("name", TRUTHS)
def test_each_tail_is_right_in_each_segment_and_the_width_is_near_the_least(name):
    (model, y), truth = fitted(name), TRUTHS[name]
    low, median, high = model.predict_quantiles(X, [0.05, 0.5, 0.95]).T
    assert_allclose(model.predict_interval(X), np.c_[low, high])
    assert low.min() >= y[TRAIN].min() - 0.5
    below, above, half = truth.cdf(low)[TEST], truth.sf(high)[TEST], truth.cdf(median)[TEST]
    for values in SIGNAL[TEST], X[TEST, 2]:
        for segment in np.array_split(values.argsort(), 3):
            assert_allclose([below[segment].mean(), above[segment].mean()], 0.05, atol=0.035)
            assert half[segment].mean() == pytest.approx(0.5, abs=0.09)
    assert np.mean(high - low) < 1.25 * np.mean(truth.ppf(0.95) - truth.ppf(0.05))
    ratios = model.predict(X, return_std=True)[1] / truth.std()
    assert 0.7 < np.quantile(ratios, 0.1) < np.quantile(ratios, 0.9) < 1.5


@given(st.lists(st.floats(0.002, 0.998), min_size=2, max_size=8), st.floats(0.1, 100))
def test_quantiles_never_cross_and_are_never_negative(levels, reach):
    found = fitted("claims")[0].predict_quantiles(reach * X[:50], levels)
    assert (np.diff(found[:, np.argsort(levels)]) >= 0).all()
    assert found.min() >= 0


def test_the_levels_are_those_of_split_conformal_prediction():
    scores, ones = rng.normal(size=39), np.ones(39)
    table = fit_scores(scores, scores, ones, ones, ones, np.arange(39), np.zeros((39, 2)))
    found = [table.quantile(ones[:1], level)[0] for level in (0.05, 0.95)]
    assert_allclose(found, np.sort(scores)[[1, 37]])
    # Copies say no more than their originals.
    repeated = (np.tile(each, 4) for each in (scores, scores, ones, ones, ones, range(39)))
    copied = fit_scores(*repeated, np.zeros((156, 2)))
    assert copied.least_tail == pytest.approx(table.least_tail, rel=0.01)


def test_the_spread_is_that_of_a_gaussian_process():
    kernel = Matern32.of_unit_width()
    process = GaussianProcessRegressor(
        Matern(1, nu=1.5) + WhiteKernel(0.1), alpha=0, optimizer=None
    )
    expected = process.fit(X[:100], Y[:100]).predict(3 * X[100:900], return_std=True)[1]
    assert_allclose(
        Process(kernel, X[:100], np.ones(100), 0.1, 1).spreads(3 * X[100:900], 1), expected
    )


def test_counts_get_whole_bounds_and_shares_stay_within_theirs():
    counts, shares = rng.poisson(np.exp(SIGNAL / 2)), (0.5 + Y / 3).clip(0, 1)
    model = KernelRegressor(**QUICK).fit(X[:600], counts[:600])
    assert not (model.predict_interval(X[TEST]) % 1).any()
    assert 0.9 < held(model, X[TEST], counts[TEST]).mean() < 0.99
    bounds = model.fit(X[:600], shares[:600]).predict_interval(2 * X[TEST], 0.99)
    assert (bounds.min(), bounds.max()) == (0, 1)


@pytest.mark.parametrize("kind", ["with an id", "with a number of the copy", "of eight levels"])
def test_they_hold_after_a_join(kind):
    parents = (X * 2).round().clip(-4, 3) / 2 if kind == "of eight levels" else X
    y = np.sin(2 * parents[:, 0]) + parents[:, 1] + Y - SIGNAL
    rows = np.r_[np.arange(150).repeat(4), 150:3000]
    extra = {
        "with an id": rng.random(len(rows)),
        "with a number of the copy": np.arange(len(rows)) % 4,
    }
    table = np.column_stack([parents[rows], extra.get(kind, 0 * rows)])
    model = KernelRegressor(**QUICK).fit(table[:600], y[rows][:600])
    assert 0.84 < held(model, table[600:], y[rows][600:]).mean() < 0.97


def test_with_groups_they_hold_for_new_groups():
    shop = np.arange(4000) // 10
    table, y = np.c_[X[shop, :2], X[:4000, 2]], Y[shop] + X[:4000, 2] + rng.normal(0, 0.05, 4000)
    names = pd.Series(shop[:1500]).map("shop {}".format)
    plain, grouped = (
        KernelRegressor(**QUICK).fit(table[:1500], y[:1500], groups=each) for each in (None, names)
    )
    assert held(plain, table[1500:], y[1500:]).mean() < 0.7
    assert 0.84 < held(grouped, table[1500:], y[1500:]).mean() < 0.97


@pytest.mark.parametrize("offset", [0, 10])
def test_one_wild_target_spoils_neither_the_mean_nor_the_intervals(offset):
    model = KernelRegressor(**QUICK).fit(X[:200], np.r_[999, Y[1:200] + offset])
    assert model.score(X[TEST], Y[TEST] + offset) > 0.85
    assert 0.84 < held(model, X[TEST], Y[TEST] + offset).mean() < 0.96


def test_they_widen_away_from_the_rows():
    x = np.linspace(0, 1, 50)[:, None]
    model = KernelRegressor(random_state=0).fit(x, 3 * x[:, 0])
    assert held(model, [[1.05], [2]], [3.15, 6]).all()
    inside, far = model.predict([[0.5], [100]], return_std=True)[1]
    assert 20 * inside < np.std(3 * x) < far
    parted = np.r_[x, x + 9]
    model.fit(parted, np.sin(3 * parted[:, 0]))
    assert model.predict([[5]], return_std=True)[1] > 0.5


def test_they_widen_for_a_new_gap_and_an_unseen_level():
    level = np.arange(len(X)) % 40
    table = pd.DataFrame(X).assign(level=pd.Series(level).map("L{}".format)).rename(columns=str)
    y = Y + np.sin(5 * level)
    known = np.flatnonzero(level < 20)
    model = KernelRegressor(**QUICK).fit(table.iloc[known[:800]], y[known[:800]])
    gapped = table.assign(**{"1": np.nan})
    for rows, which in (table, known[800:]), (table, level >= 20), (gapped, known[800:]):
        assert 0.83 < held(model, rows.iloc[which], y[which]).mean() < 0.98


def test_the_width_follows_one_of_many_levels_and_zeros_are_inside():
    rng, level = np.random.default_rng(0), np.arange(len(X)) % 30
    is_noisy = level % 5 == 0
    table, y = np.c_[X, level], SIGNAL + rng.normal(0, np.where(is_noisy, 1, 0.2))
    model = KernelRegressor(categorical_features=[3], **QUICK).fit(table[TRAIN], y[TRAIN])
    assert held(model, table[TEST], y[TEST])[is_noisy[TEST]].mean() > 0.8
    y = (rng.random(len(X)) < 0.3 + 0.1 * X[:, 0]) * rng.gamma(20, np.exp(X[:, 1]))
    assert not KernelRegressor(**QUICK).fit(X[:600], y[:600]).predict_interval(X)[:, 0].any()


def test_copies_give_the_model_of_their_originals():
    once, thrice = (
        KernelRegressor(**QUICK).fit(X[r], Y[r]) for r in (np.r_[:150], np.r_[:450] // 3)
    )
    assert_allclose(thrice.predict_interval(X[TEST]), once.predict_interval(X[TEST]), atol=1e-6)


def test_a_tail_that_the_rows_cannot_show_gets_a_warning():
    model = KernelRegressor(**QUICK).fit(X[:10], Y[:10])
    with pytest.warns(UserWarning, match="no tail smaller than 0.091") as caught:
        wide = model.predict_interval(X[TEST], 0.999)
    assert caught[0].filename == __file__
    assert (np.diff(wide) > np.diff(model.predict_interval(X[TEST], 0.8))).all()
    assert_array_equal(model.fit(X[:1], Y[:1]).predict_interval(X[:1]), [[-np.inf, np.inf]])


def test_bad_arguments_are_named():
    model = fitted("uneven")[0]
    assert model.predict_quantiles(X[:0], 0.5).shape == (0, 1)
    for coverage in (0, 1, 90, "0.9"):
        with pytest.raises(ValueError, match="coverage"):
            model.predict_interval(X[:1], coverage)
    for levels in ([0.5, 1], [0], [np.nan], [], [[0.5]], ["median"]):
        with pytest.raises((ValueError, TypeError), match="quantiles"):
            model.predict_quantiles(X[:1], levels)
    for groups in ([1] * 30, [1, 2], [None, 1] * 15, [np.nan, "a"] * 15, np.eye(30)):
        with pytest.raises(ValueError, match="groups"):
            KernelRegressor().fit(X[:30], Y[:30], groups=groups)


def test_a_grouped_model_passes_quantiles_on():
    keyed = np.c_[np.arange(201) // 100, X[:201]]
    model = mlfast.GroupedModel(KernelRegressor(**QUICK), by=0).fit(keyed, Y[:201])
    found = model.predict_quantiles(keyed, [0.1, 0.5, 0.9])
    assert_array_equal(found[:100], model[0].predict_quantiles(X[:100], [0.1, 0.5, 0.9]))
    assert_allclose(found[200], [-np.inf, Y[200], np.inf])


def test_the_dearest_claims_are_covered_too(public_table):
    X, y, count = public_table("injury_claims")
    model = KernelRegressor(**QUICK).fit(X[:count], y[:count])
    low, high = model.predict_interval(X[count:15_000]).T
    assert low.min() >= 0
    inside = held(model, X[count:15_000], y[count:15_000].to_numpy())
    assert min(inside[fifth].mean() for fifth in np.array_split((low + high).argsort(), 5)) > 0.8


def test_an_exposure_that_is_also_a_column_sets_the_width_of_its_rate():
    rng = np.random.default_rng(0)
    years = np.exp(rng.uniform(np.log(0.02), np.log(2), len(X)))
    rates = rng.poisson(30 * np.exp(SIGNAL / 4) * years) / years
    table = np.column_stack([X, years])
    model = KernelRegressor(**QUICK).fit(table[TRAIN], rates[TRAIN], years[TRAIN])
    low, high = model.predict_interval(table[TEST]).T
    is_held = (low <= rates[TEST]) & (rates[TEST] <= high)
    segments = np.digitize(years[TEST], [0.06, 0.2, 0.6])
    assert_allclose(np.bincount(segments, is_held) / np.bincount(segments), 0.9, atol=0.07)
