"""What the self-tuning models make of waves, rare classes, counts, heavy rows and trends."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_tweedie_deviance, roc_auc_score

import mlfast
from mlfast import KernelClassifier, KernelRegressor
from mlfast._optim.control import Control
from mlfast._solvers.kernel_models.losses import SquaredLoss, TweedieLoss, evaluate
from mlfast._solvers.tables.additive import AdditiveProblem
from mlfast._solvers.tables.blend import fit_blend
from mlfast._solvers.tables.encoding import Use
from mlfast._solvers.tables.outliers import without_outliers

QUICK = {"learning_steps": 20, "random_state": 0}


@pytest.mark.parametrize(("rows", "period"), [(336, 24), (50, 9), (120, 11), (200, 14)])
def test_a_wave_is_not_taken_for_noise(rows, period):
    t = np.arange(float(rows))[:, None]
    y = np.sin(2 * np.pi * t[:, 0] / period) + np.random.default_rng(0).normal(0, 0.1, rows)
    model = KernelRegressor(random_state=0).fit(t, y)
    assert model.score(t[:-1] + 0.5, np.sin(2 * np.pi * (t[:-1, 0] + 0.5) / period)) > 0.9


def test_a_wave_of_ten_points_and_a_column_of_codes_are_fitted():
    x = np.linspace(0, 1, 10)[:, None]
    y = np.sin(12 * x[:, 0])
    assert KernelRegressor(random_state=0).fit(x, y).score(x, y) > 0.9
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 30, 600), rng.normal(size=(600, 3))]
    y = rng.normal(size=30)[X[:, 0].astype(int)] + rng.normal(0, 0.1, 600)
    for columns in 1, 4:
        model = KernelRegressor(**QUICK).fit(X[:400, :columns], y[:400])
        assert model.score(X[400:, :columns], y[400:]) > 0.9


def test_a_probability_has_no_floor():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = rng.random(5000) < 1 / (1 + np.exp(3 - 2 * X[:, 0]))
    assert 3e-4 < KernelClassifier(**QUICK).fit(X, y).predict_proba([[-2, 0, 0]])[0, 1] < 3e-3


def test_a_steep_signal_gets_small_probabilities_of_the_right_size():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 3))
    odds = 7 * (X[:, 0] + X[:, 1])
    y = rng.logistic(size=len(X)) < odds
    model = KernelClassifier(**QUICK).fit(X[:2000], y[:2000])
    rare = X[abs(odds - np.log(1e-5)) < 0.5]
    assert 1e-6 < model.predict_proba(rare)[:, 1].mean() < 1e-4


def test_one_heavy_row_does_not_decide_the_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, 900)
    even, uneven = (
        KernelRegressor(**QUICK).fit(X[:500], y[:500], np.r_[weight, np.ones(499)])
        for weight in (1, 1e5)
    )
    assert uneven.score(X[500:], y[500:]) > even.score(X[500:], y[500:]) - 0.01


@pytest.mark.parametrize("kind", ["counts", "claims", "exposures"])
def test_counts_and_claims_get_their_mean_in_each_segment(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    mean = np.exp(X[:, 0] - 0.5)
    # Exposures are short in one segment, where the mean of a root would be far too low.
    exposure = np.where(X[:, 1] > 0, 0.1, 2.0) if kind == "exposures" else np.ones(4000)
    y = rng.poisson(mean * exposure) / exposure
    y = rng.gamma(2 * y, 0.5) if kind == "claims" else y
    predicted = KernelRegressor(**QUICK).fit(X, y, exposure).predict(X)
    assert predicted.min() > 0
    for segment in [*np.array_split(X[:, 0].argsort(), 3), X[:, 1] > 0, X[:, 1] < 0]:
        assert predicted[segment].mean() == pytest.approx(mean[segment].mean(), rel=0.15)


def test_a_target_with_no_negative_value_gets_no_negative_prediction():
    x = np.linspace(0, 1, 100)[:, None]
    assert KernelRegressor(**QUICK).fit(x, x[:, 0]).predict([[-1]]) == 0


def test_a_trend_goes_on_beyond_the_rows_for_a_while():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (300, 2))
    model = KernelRegressor(random_state=0).fit(X, 3 * X[:, 0] - 1 + rng.normal(0, 0.1, 300))
    near, far = model.predict([[1.5, 0.5], [1e6, 0.5]])
    assert near == pytest.approx(3.5, abs=0.5)
    assert far < 7


def test_a_past_step_is_not_taken_for_a_trend():
    t = np.arange(1400.0)[:, None]
    y = 10 * (t[:1000, 0] > 600) + np.random.default_rng(0).normal(0, 0.3, 1000)
    assert_allclose(KernelRegressor(**QUICK).fit(t[:1000], y).predict(t[1000:]), 10, atol=0.3)


def test_totals_are_right_in_segments_whose_noise_differs():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 3))
    is_sparse, mean = X[:, 1] < 0.3, np.exp(X[:, 0])
    y = mean * rng.gamma(10, 0.1, 3000) * np.where(is_sparse, (rng.random(3000) < 0.1) / 0.1, 1)
    predicted = KernelRegressor(**QUICK).fit(X, y).predict(X)
    for segment in is_sparse, ~is_sparse:
        assert predicted[segment].sum() == pytest.approx(y[segment].sum(), rel=0.05)


def test_an_exclusive_or_is_found_among_many_columns():
    X = np.random.default_rng(0).uniform(-1, 1, (2500, 30))
    y = np.sign(X[:, 3] * X[:, 17])
    assert KernelRegressor(**QUICK).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.9


@pytest.mark.parametrize("seed", range(2))
def test_a_parity_of_three_is_found_among_many_columns(seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (2000, 25))
    y = (X[:, [2, 11, 24]] > 0).sum(axis=1) % 2
    assert KernelClassifier(**QUICK).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_classes_of_one_or_two_rows_do_about_as_well_as_their_nearest_mean(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[:15, rng.integers(15, size=510)]
    X = rng.normal(size=(15, 20))[y] + rng.normal(size=(len(y), 20))
    means = np.array([X[:25][y[:25] == code].mean(axis=0) for code in range(15)])
    nearest = np.square(X[25:, None] - means).sum(axis=2).argmin(axis=1)
    model = KernelClassifier(**QUICK).fit(X[:25], y[:25])
    assert model.score(X[25:], y[25:]) > np.mean(nearest == y[25:]) - 0.15
    assert -np.log(model.predict_proba(X[25:])[range(500), y[25:]]).mean() < 0.7 * np.log(15)


@pytest.mark.parametrize(
    ("sizes", "groups"),
    [([1] * 10, None), ([3] + [1] * 20, None), ([30] + [1] * 20, None), ([2] * 30, 3)],
)
def test_lone_classes_among_noise_get_about_their_shares(sizes, groups):
    rng, shares = np.random.default_rng(0), np.divide(sizes, sum(sizes))
    y = np.arange(len(sizes)).repeat(sizes)
    groups = groups and rng.integers(groups, size=len(y))
    model = KernelClassifier(**QUICK).fit(rng.normal(size=(len(y), 4)), y, groups=groups)
    logs = model.predict_log_proba(rng.normal(size=(500, 4))).mean(axis=0)
    assert shares @ logs > 1.15 * (shares @ np.log(shares))


def test_mild_weights_leave_a_model_of_scarce_classes_as_good():
    rng = np.random.default_rng(0)
    y = np.arange(520) % 10
    X = np.c_[rng.normal(0, 3, (10, 4))[y], np.zeros((520, 12))] + rng.normal(size=(520, 16))
    plain, weighted = (
        KernelClassifier(random_state=0).fit(X[:20], y[:20], weights).score(X[20:], y[20:])
        for weights in (None, rng.uniform(0.5, 2, 20))
    )
    assert weighted > plain - 0.07


def test_a_parity_of_three_columns_of_levels_is_found():
    rng = np.random.default_rng(1)
    X = np.c_[rng.integers(6, size=(2500, 6)), rng.normal(size=(2500, 4))]
    y = X[:, 1:4].sum(axis=1) % 2
    model = KernelClassifier(random_state=0, categorical_features=[*range(6)])
    assert model.fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.95


def test_a_checkerboard_is_found_among_useless_columns():
    X = np.random.default_rng(1).random((4000, 6))
    y = np.sin(20 * X[:, 0]) * np.sin(20 * X[:, 1]) > 0
    assert KernelClassifier(**QUICK).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.9


def test_copies_with_ids_of_their_own_make_no_false_certainty():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 4))
    chances = 1 / (1 + np.exp(3 * (X[:, 1] - X[:, 0])))
    rows = np.r_[np.arange(400).repeat(2), 400:2000]
    table, y = np.c_[X[rows], rng.permutation(2400)], (rng.random(2000) < chances)[rows]
    p = KernelClassifier(**QUICK).fit(table[:800], y[:800]).predict_proba(table[800:])[:, 1]
    assert abs(p - chances[400:]).mean() < 0.08


@pytest.mark.parametrize(("share", "copies"), [(0.15, 1), (0.5, 1), (0.15, 3)])
def test_many_blank_rows_are_learned_and_leave_the_others_alone(share, copies):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    mean = 50 + 3 * X[:, 0] + 3 * np.sin(2 * X[:, 1])
    y, is_blank = mean + rng.normal(size=1500), rng.random(1500) < share
    X[is_blank], y[is_blank] = np.nan, 0
    model = KernelRegressor(**QUICK).fit(X[:500].repeat(copies, 0), y[:500].repeat(copies))
    assert abs(model.predict(X[is_blank])).max() < 1
    others = 500 + np.flatnonzero(~is_blank[500:])
    assert abs(model.predict(X[others]) - mean[others]).mean() < 0.5
    assert np.diff(model.predict_interval(X[others])).mean() < 4.5


@pytest.mark.parametrize("rare", [3, 20])
def test_an_oversampled_class_is_as_its_rows_with_weights(rare):
    X = np.random.default_rng(0).normal(size=(300 + rare, 4))
    y, counts = np.arange(len(X)) >= 300, np.r_[[1] * 300, [300 // rare] * rare]
    X[y] += 1.5
    weighted = KernelClassifier(**QUICK).fit(X, y, counts)
    repeated = KernelClassifier(**QUICK).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(repeated.predict_proba(X), weighted.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("landmarks", ["auto", 2])
def test_an_amount_whose_trial_has_equal_targets_is_fitted(landmarks):
    X, y = np.repeat([[1.5, -1.8], [1.7, 0]], [90, 1], 0), np.repeat([1, 3.5], [90, 1])
    model = KernelRegressor(landmarks=landmarks, **QUICK).fit(X, y)
    assert ((model.predict(X) > 0.9) & (model.predict(X) < 3.6)).all()


def test_only_a_value_beyond_the_tail_of_the_rest_is_an_outlier():
    rng, ones, X = np.random.default_rng(0), np.ones(500), np.zeros((500, 1))
    for y in [*rng.lognormal(0, 2, (100, 500)), 1.5 ** np.arange(500), np.r_[9e9, 1, 0 * ones[2:]]]:
        assert without_outliers(X, y, ones) is y
    y = np.r_[999, -1e9, rng.normal(size=498)]
    assert without_outliers(X, y, ones).tolist() == [y[2:].max(), y[2:].min(), *y[2:]]
    assert without_outliers(X, y, np.r_[1e-3, 1e-9, ones[2:]]) is y


def test_a_heavy_tail_does_not_hide_a_mistake_below_zero():
    amounts = np.random.default_rng(0).lognormal(3, 2, 1000)
    for y in amounts, amounts * (np.arange(1000) % 3 == 0):
        mended = without_outliers(np.zeros((1001, 1)), np.r_[-9999, y], np.ones(1001))
        assert mended.tolist() == [y.min(), *y]


def test_the_tweedie_loss_is_half_the_deviance_and_has_its_derivatives():
    rng = np.random.default_rng(0)
    y, z, weights = rng.poisson(1, (200, 1)) * 1.0, rng.normal(size=(200, 1)), rng.random(200)
    at, up, down = (evaluate(TweedieLoss(1, 1), z + h, y, weights, 1) for h in (0, 1e-5, -1e-5))
    deviance = mean_tweedie_deviance(y, np.exp(z), sample_weight=weights, power=1.5)
    assert at.value == pytest.approx(deviance * weights.sum() / 2)
    assert at.gradient.sum() == pytest.approx((up.value - down.value) / 2e-5)
    assert_allclose(at.curvature, (up.gradient - down.gradient) / 2e-5, rtol=1e-6)


SQUARES = SquaredLoss(np.zeros(1), np.ones(1), 1.0)


def test_the_additive_term_finds_each_curve_and_drops_the_noise():
    rng = np.random.default_rng(0)
    F = rng.uniform(-2, 2, (1000, 12))
    mean = np.sin(2 * F[:, :1]) + (F[:, 1:2] > 0)
    y = mean + rng.normal(0, 0.3, mean.shape)
    uses = np.full(12, Use.TREND)
    problem = AdditiveProblem(F, np.arange(12), uses, y, np.ones(1000), y, SQUARES)
    fit = problem.fit(np.arange(1000), Control(tol=0, max_iter=1, threads=1))
    ramps, intercept = problem.function(fit)
    assert np.sqrt(np.mean((ramps(F) + intercept - mean) ** 2)) < 0.1
    assert fit.dispersion == pytest.approx(0.09, rel=0.15)
    assert abs(ramps.rises[ramps.features > 1]).sum() < 0.1 * abs(ramps.rises).sum()


def test_the_blend_averages_like_terms_and_follows_a_clear_winner():
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=(1000, 1)), rng.normal(size=(3, 1000, 1))
    for sizes, weights in ([3, 0.1, 0.1], [0, 0.5, 0.5]), ([1e-4, 0.1, 0.1], [1, 0, 0]):
        blend = fit_blend(y + noise * np.reshape(sizes, (3, 1, 1)), y, np.ones(1000), SQUARES)
        assert_allclose(blend.weights, weights, atol=0.05)


def test_flags_of_a_weak_signal_rank_loans_about_as_their_best_column_does(public_table):
    X, y, count = public_table("lending_club")
    X = pd.get_dummies(X)
    p = KernelClassifier(random_state=0).fit(X[:count], y[:count]).predict_proba(X[count:])
    assert roc_auc_score(y[count:], p[:, 1]) > 0.74


def test_the_safest_fifth_of_adults_is_as_safe_as_it_is(public_table):
    X, y, count = public_table("adult")
    p = KernelClassifier(**QUICK).fit(X[:count], y[:count]).predict_proba(X[count:15_000])[:, 1]
    assert np.sort(p)[: len(p) // 5].mean() < 0.008


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2023-01-01", periods=365 + 6),
        pd.date_range("2024-01-01", periods=7 * 24 + 6, freq="h"),
        pd.date_range("2024-01-01", periods=24 * 12 + 6, freq="5min"),
    ],
    ids=["year", "week", "day"],
)
def test_a_trend_goes_on_where_the_rows_only_cycle_ends(times):
    X, level = pd.DataFrame({"when": times}), np.linspace(100, 220, len(times))
    y = level + np.random.default_rng(0).normal(0, 3, len(X))
    model = KernelRegressor(random_state=0).fit(X[:-6], y[:-6])
    assert_allclose(model.predict(X[-6:]), level[-6:], atol=7)


@pytest.mark.parametrize("refund", [-0.01, -60.0])
def test_refunds_leave_an_amount_its_log_link(refund, tmp_path):
    rng = np.random.default_rng(1)
    X = rng.lognormal([2, 3], [1.3, 1], (1600, 2))
    y = X.prod(axis=1) * rng.lognormal(0, 0.1, 1600)
    plain = KernelRegressor(**QUICK).fit(X[:600], y[:600])
    y[:3] = refund
    mlfast.save(KernelRegressor(**QUICK).fit(X[:600], y[:600]), tmp_path / "model")
    model = mlfast.load(tmp_path / "model")
    errors = [abs(each.predict(X[600:]) - y[600:]).mean() for each in (plain, model)]
    assert errors[1] < 1.5 * errors[0]
    assert_allclose(model.predict(X, return_std=True)[0], model.predict(X))
    for each in model, copy.deepcopy(model).calibrate(X[600:1100], y[600:1100]):
        low, high = each.predict_interval(X[1100:]).T
        assert 0.84 < np.mean((low <= y[1100:]) & (y[1100:] <= high)) < 0.96


def test_refunds_leave_the_quantiles_of_mostly_zero_amounts_at_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    y = np.exp(3 + X[:, 0]) * rng.gamma(4, 0.25, 2000) * (rng.random(2000) < 0.3)
    y[::70] = -5
    model = KernelRegressor(**QUICK).fit(X[:1000], y[:1000])
    for each in model, copy.deepcopy(model).calibrate(X[1000:], y[1000:]):
        assert_allclose(each.predict_quantiles(X, [0.005, 0.05, 0.5]), [[-5, 0, 0]] * len(X))


@pytest.mark.parametrize("mark", ["flag", "size"])
def test_two_peaks_that_a_column_explains_are_no_mistakes(mark):
    rng, is_peak = np.random.default_rng(0), np.isin(np.arange(700), [300, 650])
    column = is_peak * 1.0 if mark == "flag" else rng.random(700) + 50 * is_peak
    X, y = np.c_[column, rng.random(700)], 100 + 1000 * is_peak + rng.normal(0, 10, 700)
    predictions = KernelRegressor(**QUICK).fit(X, y).predict(X)
    assert predictions[is_peak].min() > 800
    assert abs(predictions[~is_peak] - 100).mean() < 5
    assert without_outliers(X[:, 1:], y, np.ones(700)).max() < 200


def test_a_serial_number_does_not_widen_the_intervals_of_later_rows():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(1500, 2)), np.arange(1500)]
    y = 3 * X[:, 0] + X[:, 1] + rng.normal(size=1500)
    widths = np.diff(
        KernelRegressor(random_state=0).fit(X[:300], y[:300]).predict_interval(X[300:])
    )
    assert widths.mean() == pytest.approx(2 * 1.645, rel=0.25)
