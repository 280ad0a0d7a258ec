"""Quantile regression, against the linear programme that HiGHS solves for scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import mlfast
from tests.solvers.lasso.test_lasso import draw


def objective(model, X, y, weights=None):
    errors, quantile = y - model.predict(X), model.quantile
    losses = np.maximum(quantile * errors, (quantile - 1) * errors)
    return np.average(losses, weights=weights) + model.alpha * abs(model.coef_).sum()


def both(X, y, weights=None, **parameters):
    kinds = mlfast.QuantileRegressor, linear_model.QuantileRegressor
    return (kind(**parameters).fit(X, y, weights) for kind in kinds)


@given(
    st.integers(0, 99),
    st.sampled_from([(90, 7), (30, 260)]),
    st.sets(st.sampled_from(["units", "factor", "twins", "constant", "sparse"]), max_size=2),
    st.sampled_from([0.02, 0.5, 0.9]),
    st.sampled_from([0, 0.01, 1e9]),
    st.booleans(),
    st.booleans(),
)
def test_it_reaches_the_least_objective(seed, shape, kinds, quantile, alpha, intercept, counts):
    X, y, weights = draw(seed, shape, kinds)
    X, y = sparse.csr_array(X) if "sparse" in kinds else X, y.round() if counts else y
    ours, theirs = both(X, y, weights, quantile=quantile, alpha=alpha, fit_intercept=intercept)
    assert ours.converged_
    assert objective(ours, X, y, weights) <= objective(theirs, X, y, weights) + 1e-9


@pytest.mark.parametrize("shape", [(301, 12), (60, 300), (500, 210)])
def test_the_coefficients_and_their_zeros_are_the_programmes(shape):
    X, y, _ = draw(0, shape)
    ours, theirs = both(X, y, quantile=0.7, alpha=0.04)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert_array_equal(ours.coef_ == 0, abs(theirs.coef_) < 1e-12)
    assert 0 < np.count_nonzero(ours.coef_) < shape[1]


def test_how_far_out_a_target_lies_changes_nothing():
    X, y, _ = draw(0, (301, 7))
    y[:3] = 100, -100, 100
    expected = mlfast.QuantileRegressor(alpha=0).fit(X, y).coef_
    y[:3] = 1e12, -1e30, 1.7e308
    assert_allclose(mlfast.QuantileRegressor(alpha=0).fit(X, y).coef_, expected, atol=1e-8)


def test_far_targets_that_a_column_explains_are_fitted():
    X, y, _ = draw(0, (301, 7))
    X[:, 6] = np.arange(301) < 21
    expected = mlfast.QuantileRegressor(alpha=0).fit(X, y).coef_ + 1e7 * (np.arange(7) == 6)
    model = mlfast.QuantileRegressor(alpha=0).fit(X, y + 1e7 * X[:, 6])
    assert_allclose(model.coef_, expected, atol=1e-5)


@pytest.mark.parametrize("far", [1e6, 1e12])
def test_a_far_value_in_a_column_converges(far):
    X, y, _ = draw(0, (400, 7))
    X[0, 0] = far
    ours, theirs = both(X[:, :1], y, alpha=0)
    assert objective(ours, X[:, :1], y) <= objective(theirs, X[:, :1], y) + 1e-9


# Below about 1e-9, rounding may keep the gap from proving it.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_tiny_quantile_is_the_lower_envelope():
    X, y, _ = draw(0, (300, 7))
    ours = mlfast.QuantileRegressor(quantile=1e-13, alpha=0)
    theirs = linear_model.QuantileRegressor(quantile=1e-4, alpha=0).fit(X, y)
    assert_allclose(ours.fit(X, y).coef_, theirs.coef_, atol=1e-7)


def test_each_level_gets_its_own_quantile():
    rng = np.random.default_rng(0)
    levels = np.repeat(np.arange(4), [501, 301, 41, 11])
    y = rng.exponential(10.0**levels)
    model = mlfast.QuantileRegressor(quantile=0.9, alpha=0).fit(np.eye(4)[levels], y)
    expected = [np.quantile(y[levels == k], 0.9, method="inverted_cdf") for k in range(4)]
    assert_allclose(model.predict(np.eye(4)), expected, rtol=1e-8)
    assert min(expected) - 1e-6 < model.predict(np.zeros((1, 4))) < max(expected) + 1e-6


@pytest.mark.parametrize("quantile", [0, 1, 1.5])
def test_a_quantile_lies_between_0_and_1(quantile):
    with pytest.raises(ValueError, match="quantile must lie strictly between"):
        mlfast.QuantileRegressor(quantile=quantile).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("shape", [(300, 7), (60, 300)])
def test_a_limit_warns_and_leaves_no_worse_than_a_constant(shape):
    X, y, _ = draw(0, shape)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = mlfast.QuantileRegressor(alpha=0.01, max_iter=3).fit(X, y)
    assert objective(model, X, y) <= abs(y - np.median(y)).mean() / 2 + 1e-12


def test_a_linear_svr_with_no_tube_is_a_median_regression():
    X, y, _ = draw(0, (3001, 7))
    median = mlfast.QuantileRegressor(alpha=0).fit(X, y)
    machine = mlfast.SVR(kernel="linear", epsilon=0, C=1e4, tol=1e-8).fit(X, y)
    assert_allclose(machine.coef_[0], median.coef_, atol=1e-5)
