"""The L1 penalty where a covariance loses a difference, against tables that hold it plainly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import mlfast
from mlfast._solvers.lasso.on_root import minimise_on_root
from mlfast._solvers.lasso.penalty import ElasticPenalty
from tests.solvers.lasso.test_lasso import draw

TABLES = [(3, np.array), (3, sparse.csr_array), (210, np.array), (210, sparse.csr_array)]


def start_and_end_times(span, columns=3, seed=0):
    """Return them among other columns, the same table with durations for the ends, and y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, columns))
    X[:, 0] = 1.7e9 + rng.uniform(0, span, 500)
    X[:, 1] = X[:, 0] + rng.uniform(0, 10, 500)
    plain = np.column_stack([X[:, 1] - X[:, 0], X[:, 2:]])
    return X, plain, plain[:, 0] + X[:, 2] + rng.normal(0, 0.1, 500)


def as_priced(X, plain):
    """A duration takes two coefficients, so it pays the penalty twice. The start is nearly free."""
    start = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std() * 1e4
    return np.column_stack([plain[:, 0] / 2, plain[:, 1:], start])


@pytest.mark.parametrize("span", [1e6, 1e8, 1e11])
@pytest.mark.parametrize(("columns", "form"), TABLES)
def test_the_difference_of_nearly_equal_columns_is_used(span, columns, form):
    X, plain, y = start_and_end_times(span, columns)
    model = mlfast.Lasso(0.02).fit(form(X), y)
    oracle = linear_model.Lasso(0.02, tol=1e-12).fit(as_priced(X, plain), y)
    assert model.converged_
    assert_allclose(model.coef_[1:3], oracle.coef_[:2] / [2, 1], rtol=1e-3)
    assert model.score(X, y) > 0.998


def test_a_search_scores_the_difference_of_nearly_equal_columns():
    X, _, y = start_and_end_times(1e10)
    search = mlfast.ElasticNetCV(alphas=[1, 0.1, 0.001]).fit(X, y)
    assert search.alpha_ == 0.001
    assert_allclose(search.mse_path_[-1], 0.01, rtol=0.4)


def test_equal_columns_under_a_tiny_penalty_keep_small_coefficients():
    X, y, _ = draw(0, (90, 7), ["twins"])
    model = mlfast.Lasso(1e-18).fit(X, y)
    assert abs(model.coef_).max() < 5
    assert_allclose(model.predict(X), mlfast.LinearRegression().fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize(("columns", "form"), TABLES)
def test_the_target_may_be_a_time_too(columns, form):
    X, plain, delay = start_and_end_times(3e8, columns)
    model = mlfast.Lasso(0.02).fit(form(X), X[:, 0] + 1.5 * delay)
    # The start's coefficient is 1 less the end's, so beyond 1 a duration pays twice.
    oracle = linear_model.Lasso(0.02, tol=1e-12).fit(as_priced(X, plain), 1.5 * delay)
    assert_allclose(model.coef_[1:3], oracle.coef_[:2] / [2, 1], rtol=1e-4)


def test_a_search_scores_errors_far_below_the_spread_of_the_target():
    X, _, _ = start_and_end_times(3e8)
    noise = np.random.default_rng(1).normal(size=len(X))
    search = mlfast.LassoCV(alphas=[100, 0.001]).fit(X[:, [0, 2]], X[:, 0] + X[:, 2] + noise)
    assert_allclose(
        search.mse_path_.mean(axis=1), [noise.var() + X[:, 2].var(), noise.var()], rtol=0.05
    )


@pytest.mark.parametrize(("columns", "form"), TABLES)
def test_of_dependent_columns_the_cheapest_is_used(columns, form):
    X, plain, y = start_and_end_times(3e7, columns)
    model = mlfast.Lasso(0.02).fit(form(np.column_stack([X, plain[:, 0]])), y)
    oracle = linear_model.Lasso(0.02, tol=1e-12).fit(plain, y)
    assert_allclose(model.coef_[[0, 1, -1]], [0, 0, oracle.coef_[0]], atol=1e-3)


# Rounding decides a solve's path, and among many columns whether it can prove its end.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("span", [1e9, 1e11])
@pytest.mark.parametrize(("columns", "form"), TABLES[::3])
def test_logistic_regression_uses_such_a_difference(span, columns, form):
    proven = []
    for seed in range(10):
        X, plain, y = start_and_end_times(span, columns, seed)
        labels = y + np.random.default_rng(10).logistic(size=len(y)) > 5
        model = mlfast.LogisticRegression(C=0.1, l1_ratio=1).fit(form(X), labels)
        plain = as_priced(X, plain)
        oracle = mlfast.LogisticRegression(C=0.1, l1_ratio=1).fit(plain, labels)
        assert_allclose(model.predict_proba(X), oracle.predict_proba(plain), atol=1e-3)
        proven.append(model.converged_)
    assert all(proven) if columns == 3 else any(proven)


def test_logistic_regression_sees_past_a_sentinel_that_two_columns_share():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = X[:, 0] - X[:, 1] + rng.logistic(size=1000) > 0
    fits = []
    for sentinel in 9999, 999_999_999:
        X[:50, :2] = sentinel
        fits.append(mlfast.LogisticRegression(l1_ratio=1).fit(X, y).coef_)
    assert_allclose(*fits, atol=1e-3)


def test_three_classes_say_that_they_lost_such_a_difference():
    X, _, y = start_and_end_times(1e9)
    with pytest.warns(ConvergenceWarning, match="nearly equal"):
        mlfast.LogisticRegression(l1_ratio=1).fit(X, np.digitize(y, [3, 7]))


@given(st.integers(0, 10**6), st.integers(1, 12), st.booleans(), st.sampled_from([0, 0.1]))
def test_the_active_set_meets_the_conditions_of_optimality(seed, rows, positive, ridge):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(rows, 9))
    root[:, 0], root[:, 1], root[:, 2] = root[:, 3], root[:, 4] + root[:, 5], 0
    penalty = ElasticPenalty(10 ** rng.uniform(-3, 0, 8), np.full(8, ridge, float), positive)
    theta = rng.uniform(-1 + positive, 1, 8) * rng.integers(0, 2, 8)
    assert minimise_on_root(root, penalty, np.full(8, 1e-13), theta, 1)
    pull = root[:, :8].T @ (root[:, 8] - root[:, :8] @ theta) - ridge * theta
    assert_allclose(pull[theta != 0], (penalty.lasso * np.sign(theta))[theta != 0], atol=1e-9)
    assert (penalty.strength(pull) <= penalty.lasso + 1e-9).all()
    assert theta.min() >= 0 or not positive
