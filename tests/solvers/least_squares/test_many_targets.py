"""Least squares with many targets, and from a sparse table's stored values."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlfast import LinearRegression, Ridge, RidgeCV
from mlfast._data.table import Table
from mlfast._solvers.least_squares.exact_gradient import exact_descent_direction
from mlfast._solvers.moments.covariance import PASS_TARGETS, measure
from mlfast._solvers.moments.sparse_moments import _measure_sparse
from tests.solvers.least_squares.test_linear import assert_solves, problem

# Three passes, of which the last overlaps the one before.
TARGETS = 2 * PASS_TARGETS + 2


def thin_table(m, n, targets):
    """One column is full, and has a large offset."""
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(m, n)) * (rng.random((m, n)) < 0.01)
    X[:, 3] = rng.normal(1e4, 1, m)
    y = X @ rng.normal(size=(n, targets)) * 1e-2 + rng.normal(size=(m, targets))
    return X, y, rng.integers(0, 3, m).astype(float)


@pytest.mark.parametrize("rooted", [False, True])
@pytest.mark.parametrize("n", [3, 100])
def test_the_moments_of_many_targets(isa, rooted, n):
    X, y = problem(400, n, [TARGETS])
    X[:, 2] = X[:, 1]
    weights = np.arange(400.0) % 3
    moments = measure(Table(X, y, weights, 2), rooted=rooted)
    whole = np.cov(np.hstack([X, y]).T, aweights=weights, ddof=0)
    found = moments.unrooted(1).matrix
    assert_allclose(found[:n], whole[:n], atol=1e-10)
    assert_allclose(found[n, n:], whole.diagonal()[n:], rtol=1e-12)
    assert_array_equal(measure(Table(X, y, weights, 1), rooted=rooted).matrix, moments.matrix)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-3, fit_intercept=False)], ids=repr)
@pytest.mark.parametrize("spread", [1, 1e-2, 1e-4, 1e-7])
def test_each_target_keeps_its_digits(model, spread):
    """A target alone is refined in twice the precision, if it needs any refinement."""
    X, y = problem(300, 70, [TARGETS])
    X = X[:, :1] + spread * X
    y[:, 5] = X @ np.arange(70)
    coef, intercept = model.fit(X, y).coef_, model.intercept_
    for target in [0, 5, PASS_TARGETS, TARGETS - 1]:
        model.fit(X, y[:, target])
        assert_allclose(coef[target], model.coef_, rtol=0, atol=2e-12 * abs(model.coef_).max())
        assert intercept[target] == pytest.approx(model.intercept_, rel=2e-12, abs=1e-12)


def test_chunks_and_summaries_of_many_targets():
    X, y = problem(300, 5, [TARGETS])
    y[:, -1] = X.sum(axis=1) + 1e-6 * y[:, 0]
    model = LinearRegression().fit(X[:200], y[:200]).partial_fit(X[200:], y[200:])
    assert_solves(model, X, y)
    residuals = np.linalg.norm(y - model.predict(X), axis=0)
    for fitted in (model, LinearRegression().fit(X, y)):
        assert_allclose(fitted.summary().residual_std, residuals / np.sqrt(294), rtol=1e-7)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), RidgeCV()], ids=repr)
def test_memory_is_linear_in_the_targets(model):
    X, y = problem(200, 3, [10_000])
    tracemalloc.start()
    model.set_params(n_jobs=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * y.nbytes
    assert len(pickle.dumps(model)) < 4 * (model.coef_.nbytes + model.intercept_.nbytes)


def test_sums_over_stored_values_equal_those_over_all():
    X, y, weights = thin_table(2000, 150, 3)
    dense, stored = Table(X, y, weights, 2), Table(sparse.csr_array(X), y, weights, 2)
    expected, found = measure(dense, rooted=False), _measure_sparse(stored)
    unit = found.unit
    assert_allclose(found.origin * unit, expected.origin, rtol=1e-13)
    assert_allclose(found.matrix[:-1] * unit * unit[:150, None], expected.matrix[:-1], atol=1e-12)
    assert_allclose(found.std * unit, expected.std, rtol=1e-12)

    model = LinearRegression().fit(X, y, weights)  # at whose answer the gradient is all rounding
    at = np.ones(153), np.zeros(153), np.column_stack([model.intercept_, model.coef_])
    found, expected = (exact_descent_direction(table, *at) for table in (stored, dense))
    assert_allclose(found, expected, rtol=1e-9, atol=1e-18)


@pytest.mark.parametrize("shape", [(4000, 300), (200, 4000)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_thin_sparse_table_gives_the_dense_answer(shape, fit_intercept):
    X, y, weights = thin_table(*shape, 2)
    for model in (LinearRegression(), Ridge(), RidgeCV()):
        expected = model.set_params(fit_intercept=fit_intercept).fit(X, y, weights).coef_
        found = model.fit(sparse.csr_array(X), y, weights).coef_
        assert_allclose(found, expected, rtol=0, atol=1e-9 * abs(expected).max())
