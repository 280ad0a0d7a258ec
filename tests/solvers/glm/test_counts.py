"""Poisson, gamma and Tweedie regression and the summaries, against their formulas in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import mlfast


def draw(seed, power, shape=(400, 4)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.6)
    means = np.exp(0.5 * X[:, 0] - 0.3 * X[:, 1])
    y = rng.poisson(means) if power == 1 else rng.gamma(3, means)
    return X, y * (rng.random(len(y)) < 0.5 if 1 < power < 2 else 1), rng.uniform(0.2, 2, len(y))


@given(
    st.integers(0, 99),
    st.sampled_from([1, 1.2, 1.5, 2, 3]),
    st.sampled_from([(400, 4), (60, 90), (15_000, 2)]),
    st.sampled_from([1e-30, 1, 1e6]),
    st.sampled_from(["plain", "raw", "sparse"]),
)
def test_the_gradient_vanishes(seed, power, shape, unit, kind):
    X, y, weights = draw(seed, power, shape)
    X = X * np.geomspace(1e-2, 1e2, shape[1]) + 1e4 if kind == "raw" else X
    alpha = 0.1 * unit ** (2 - power)
    model = mlfast.TweedieRegressor(power=power, alpha=alpha, tol=1e-7, max_iter=1000)
    model.fit(sparse.csr_array(X) if kind == "sparse" else X, y * unit, weights)
    means, centred = model.predict(X), X - X.mean(axis=0)
    errors = weights * (y * unit - means) * means ** (1 - power) / weights.sum()
    assert model.converged_
    assert abs(errors.sum()) < 1e-4 * abs(errors).sum()
    assert (abs(errors @ centred - alpha * model.coef_) < 1e-4 * abs(errors) @ abs(centred)).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "power", "options"),
    [
        ("PoissonRegressor", 1, {}),
        ("GammaRegressor", 2, {}),
        ("TweedieRegressor", 1.7, {"power": 1.7}),
        ("TweedieRegressor", 0, {}),
    ],
)
def test_coefficients_are_scikit_learns_and_errors_are_fishers(name, power, options, intercept):
    X, y, weights = draw(0, power)
    for alpha in (0.3, 0):
        options = options | {"alpha": alpha, "fit_intercept": intercept}
        model = getattr(mlfast, name)(**options).fit(X, y, weights)
        peer = getattr(linear_model, name)(**options, solver="newton-cholesky", tol=1e-12)
        assert_allclose(model.predict(X), peer.fit(X, y, weights).predict(X), atol=1e-6)
        assert model.score(X, y, weights) == pytest.approx(peer.score(X, y, weights))
    A, means = np.c_[np.ones((len(y), int(intercept))), X], peer.predict(X)
    curvatures = weights * (means ** (2 - power) if power else 1)
    pearson = weights @ ((y - means) ** 2 / means**power)
    for repeats, count in [(False, len(y)), (True, weights.sum())]:
        dispersion = 1 if power == 1 else pearson / (count - A.shape[1])
        errors = np.sqrt(dispersion * np.linalg.inv(A.T * curvatures @ A).diagonal())
        report = model.summary(0.9, frequency_weights=repeats)
        assert_allclose(report.stderr, errors, rtol=1e-6)
        assert_allclose(report.interval[:, 1], report.coef + stats.norm.ppf(0.95) * errors, 1e-5)
        assert_allclose(report.p, 2 * stats.norm.sf(abs(report.t)), atol=1e-12)


def test_a_logistic_summary_survives_saving_and_marks_dependent_columns(tmp_path):
    X, y, weights = draw(1, 1)
    model = mlfast.LogisticRegression(C=np.inf).fit(np.c_[X, X[:, 3]], y > 0, weights)
    mlfast.save(model, tmp_path / "model")
    report = mlfast.load(tmp_path / "model").summary()
    A, p = np.c_[np.ones(len(y)), X], model.predict_proba(np.c_[X, X[:, 3]]).prod(axis=1)
    errors = np.sqrt(np.linalg.inv(A.T * (weights * p) @ A).diagonal())
    assert_allclose(report.stderr, [*errors[:4], np.nan, np.nan], rtol=1e-6)
    assert repr(report).count("not identified") == 2
    model.set_params(C=1, warm_start=True).fit(np.c_[X, X[:, 3]], y > 0)
    with pytest.raises(ValueError, match="penalty"):
        model.summary()


@pytest.mark.parametrize(("power", "value", "loss"), [(1, -1, "Poisson"), (2, 0, "gamma")])
def test_a_target_outside_the_domain_is_named(power, value, loss):
    X, y, _ = draw(0, 2)
    y[17] = value
    with pytest.raises(ValueError, match=f"y is {value} in row 17, but the {loss} loss"):
        mlfast.TweedieRegressor(power=power).fit(X, y)


@pytest.mark.parametrize("power", [1, 1.5])
@pytest.mark.parametrize("share", [0.1, 1])
def test_a_level_without_claims_ends_promptly_and_says_so(power, share):
    X, y, _ = draw(0, power)
    level = np.arange(len(y)) < share * len(y)
    X, model = np.c_[X, level], mlfast.TweedieRegressor(power=power, alpha=0)
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        model.fit(X, y * ~level)
    assert model.n_iter_ < 50
    assert model.predict(X[level]).max() < 1e-6
    with pytest.raises(ValueError, match="did not converge"):
        model.summary()


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"scoring": "balanced_accuracy"}])
def test_ridge_classifiers_are_scikit_learns(options):
    X, y, _ = draw(2, 1, (150, 40))
    y, alphas = np.array(["a", "b", "c"])[y.clip(0, 2)], [0.1, 30, 3000]
    model = mlfast.RidgeClassifierCV(alphas, **options).fit(X, y)
    peer = linear_model.RidgeClassifierCV(alphas, **options).fit(X, y)
    assert (model.alpha_, model.best_score_) == (peer.alpha_, pytest.approx(peer.best_score_))
    assert_array_equal(model.predict(X), peer.predict(X))
    plain, peer = (each.RidgeClassifier(class_weight="balanced") for each in (mlfast, linear_model))
    assert_allclose(plain.fit(X, y).coef_, peer.fit(X, y).coef_, atol=1e-12)


@pytest.mark.parametrize("far", [9999, -999_999])
@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_a_far_row_does_not_mislead_the_start(power, far):
    X, y, _ = draw(0, 2, (200, 3))
    X[0, 0] = far
    model = mlfast.TweedieRegressor(power=power, alpha=0, tol=1e-6).fit(X, y)
    means = model.predict(X)
    errors = (y - means) * means ** (1 - power)
    assert model.converged_
    assert (abs(errors @ X) < 1e-4 * abs(errors) @ abs(X)).all()


def test_a_warm_start_that_no_longer_fits_is_dropped():
    X, y, _ = draw(0, 1)
    warm = mlfast.PoissonRegressor(alpha=0, warm_start=True).fit(X, y).fit(X + 2000, y)
    assert_allclose(warm.coef_, mlfast.PoissonRegressor(alpha=0).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("levels", [2, 7])
def test_a_row_for_each_level_is_fitted_exactly(power, levels):
    X = np.eye(levels)[:, 1:]
    for y, weights in np.random.default_rng(0).uniform(0.01, 9, (10, 2, levels)):
        model = mlfast.TweedieRegressor(power=power, alpha=0).fit(X, y, weights)
        assert model.converged_
        assert_allclose(model.predict(X), y, rtol=1e-9)


def test_the_error_of_a_rate_ratio_comes_from_the_two_counts():
    model = mlfast.PoissonRegressor(alpha=0).fit([[0], [1]], [0.03, 0.05], [1000, 2000])
    assert_allclose(model.summary().stderr[1], np.sqrt(1 / 30 + 1 / 100))


def test_a_constant_target_has_a_score():
    X, y, _ = draw(0, 1)
    assert mlfast.PoissonRegressor().fit(X, y).score(X, 0 * y) == 0
    assert mlfast.GammaRegressor().fit(X, 0 * y + 3).score(X, 0 * y + 3) == 1


@pytest.mark.parametrize("weight", [1e-308, 1e304])
def test_the_scale_of_the_weights_changes_nothing(weight):
    X, y, _ = draw(0, 1)
    model = mlfast.PoissonRegressor(alpha=0.01)
    assert_allclose(model.fit(X, y, np.full(len(y), weight)).coef_, model.fit(X, y).coef_, 1e-6)
