"""`calibrate` and `warm_start`, as a forecaster uses them."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import mlfast
from mlfast import KernelClassifier, KernelRegressor
from tests.solvers.intervals.test_intervals import QUICK, SIGNAL, TEST, X, Y, fitted, held
from tests.solvers.tables import shops

rng = np.random.default_rng(1)


def test_calibration_follows_a_shift_and_more_noise_and_leaves_the_mean(tmp_path):
    model, y = copy.deepcopy(fitted("uneven")[0]), SIGNAL + 4 + rng.normal(size=len(X))
    means = model.predict(X)
    weights = np.arange(1200) < 1000
    assert model.calibrate(X[3000:4200], np.where(weights, y[3000:4200], 99), weights) is model
    assert 0.87 < held(model, X[4200:], y[4200:]).mean() < 0.93
    assert_array_equal(model.predict(X), means)
    mlfast.save(model, tmp_path / "model")
    assert_array_equal(
        mlfast.load(tmp_path / "model").predict_interval(X), model.predict_interval(X)
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_follows_the_classes_shares(classes, tmp_path):
    labels = np.array([*"abc"])[np.digitize(Y + rng.normal(size=len(Y)), [0, 1][: classes - 1])]
    model = KernelClassifier(**QUICK).fit(X[:600], labels[:600])
    later = 600 + np.flatnonzero((labels[600:] == "a") | (rng.random(6400) < 0.2))
    share = np.mean(labels[later] == "a")
    assert model.predict_proba(X[later])[:, 0].mean() < share - 0.1
    once = model.calibrate(X[later[:800]], labels[later[:800]]).predict_proba(X[later])
    assert once[:, 0].mean() == pytest.approx(share, abs=0.03)
    mlfast.save(model.calibrate(X[later[:800]], labels[later[:800]]), tmp_path / "model")
    assert_array_equal(mlfast.load(tmp_path / "model").predict_proba(X[later]), once)
    for wrong, message in (["a"] * 30, "two classes"), (["a", "z"] * 15, "'z', which is not"):
        with pytest.raises(ValueError, match=message):
            model.calibrate(X[:30], wrong)
    assert_array_equal(model.predict_proba(X[later]), once)


def test_too_few_rows_to_calibrate_on_are_refused():
    with pytest.raises(NotFittedError):
        KernelRegressor().calibrate(X, Y)
    for rows, weights in (0, None), (19, None), (30, np.arange(30) < 5):
        with pytest.raises(ValueError, match="at least 20 rows"):
            fitted("uneven")[0].calibrate(X[:rows], Y[:rows], weights)


def test_a_pattern_goes_on_beyond_the_last_day():
    hours = np.arange(2400)
    table = pd.DataFrame({"time": pd.Timestamp("2024") + pd.to_timedelta(hours, "h")})
    mean = np.sin(hours * np.pi / 12) * np.where(table.time.dt.day_of_week < 5, 1, -1)
    y = mean + rng.normal(0, 0.03, 2400).cumsum() / 3 + rng.normal(0, 0.1, 2400)
    model = KernelRegressor(**QUICK).fit(table[:1600], y[:1600])
    assert np.corrcoef(model.predict(table[2000:]), mean[2000:])[0, 1] > 0.95


@pytest.mark.parametrize(
    ("name", "date"), [("chicago_ridership", "date"), ("bike_sharing", "dteday")]
)
def test_calibrated_intervals_hold_later_rides(data_file, name, date):
    pytest.importorskip("pyarrow")
    table = pd.read_parquet(data_file(f"../tables/{name}.parquet")).sort_values(date, kind="stable")
    y = table.pop("target").to_numpy()
    first, second = len(y) * 3 // 5, len(y) * 4 // 5
    model = KernelRegressor(**QUICK).fit(table[:first], y[:first])
    model.calibrate(table[first:second], y[first:second])
    assert 0.84 < held(model, table[second:], y[second:]).mean() < 0.97


def test_a_refit_keeps_the_kernels_and_learns_from_new_rows_and_levels(tmp_path):
    table = shops.TABLE.assign(town=shops.TABLE.town.where(shops.TABLE.index < 400, "new"))
    table["town"] = table.town.where(table.index % 8 == 0, shops.TABLE.town)
    table["day"] = table.day.dt.day_of_week  # or more rows would show a period, as a new feature
    y = shops.Y + 3 * (table.town == "new")
    model = KernelRegressor(warm_start=True, **QUICK).fit(table[:400], y[:400])
    mlfast.save(model, tmp_path / "model")
    refit = mlfast.load(tmp_path / "model").fit(table[30:750], y[30:750])
    assert_array_equal(refit.sigma_, model.sigma_)
    assert refit.n_iter_ < model.n_iter_ / 2
    assert refit.score(table[750:], y[750:]) > max(model.score(table[750:], y[750:]) + 0.05, 0.9)


@pytest.mark.parametrize("y", [100 * Y, X[:, 2] + Y - SIGNAL, np.exp(Y)], ids=range(3))
def test_a_refit_to_another_target_has_intervals_for_it(y):
    model = KernelRegressor(warm_start=True, **QUICK).fit(X[:500], Y[:500]).fit(X[:500], y[:500])
    assert 0.85 < held(model, X[TEST], y[TEST]).mean() < 0.95
    assert model.score(X[TEST], y[TEST]) > 0.7


def test_a_refit_learns_again_if_its_kernels_no_longer_serve():
    rows = np.random.default_rng(0).normal(size=(1600, 6))
    before, after = np.sin(rows[:, 0] * rows[:, 1]), np.sin(rows[:, 4] * rows[:, 5])
    model = KernelRegressor(warm_start=True, **QUICK).fit(rows[:800], before[:800])
    assert model.fit(rows[:800], after[:800]).score(rows[800:], after[800:]) > 0.8


def test_refits_keep_the_probabilities_of_nearly_separable_classes():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 3))
    labels = 2 * np.sin(2 * rows[:, 0]) + 0.3 * rows[:, 1] + rng.normal(0, 0.1, 1500) > 0
    model = KernelClassifier(warm_start=True, random_state=0)
    first, *later = (
        model.fit(rows[:500], labels[:500]).predict_proba(rows[500:]) for _ in range(4)
    )
    assert abs(later[0] - first).mean() < 0.003
    assert_allclose(later[-1], later[0])


def test_a_refit_to_many_more_rows_learns_again():
    model = KernelRegressor(warm_start=True, **QUICK)
    for rows in 60, 100, 200:
        model.fit(X[:rows], Y[:rows])
    assert_array_equal(model.sigma_, KernelRegressor(**QUICK).fit(X[:200], Y[:200]).sigma_)


def test_a_refit_forgets_a_calibration_and_the_noise_of_rows_that_have_gone():
    model = KernelRegressor(warm_start=True, **QUICK).fit(X[:500], Y[:500])
    before = model.predict_interval(X[TEST])
    model.calibrate(X[500:600], Y[500:600] + 3).fit(X[:520], Y[:520])
    assert abs(model.predict_interval(X[TEST]) - before).mean() < 0.1
    quiet = SIGNAL + (Y - SIGNAL) / 10
    after = model.fit(X[500:1000], quiet[500:1000]).predict_interval(X[TEST])
    assert np.diff(after).mean() < np.diff(before).mean() / 3
    grouped = X[500:1000], quiet[500:1000], None, np.arange(500) // 5
    expected = KernelRegressor(**QUICK).fit(*grouped).predict_interval(X[TEST])
    assert_array_equal(model.fit(*grouped).predict_interval(X[TEST]), expected)


def test_a_refit_to_other_features_learns_again_and_other_columns_are_refused():
    model = KernelClassifier(warm_start=True, **QUICK).fit(X[:300], Y[:300] > 0)
    gapped = np.where(X > 1.9, np.nan, X)
    cold = KernelClassifier(**QUICK).fit(gapped[:400], Y[:400] > 0)
    assert_allclose(model.fit(gapped[:400], Y[:400] > 0).predict_proba(X), cold.predict_proba(X))
    with pytest.raises(ValueError, match="warm_start needs as many features"):
        model.fit(X[:300, :2], Y[:300] > 0)
