"""The linear kernel in the space of the features, against the same problem on a given matrix."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_regressor
from test_linear_classifiers import problem

import mlfast
from mlfast._solvers.svm import solver


@pytest.mark.parametrize("shape", [(2500, 5), (450, 4000)])
@pytest.mark.parametrize(
    "model", [mlfast.SVC(C=0.3), mlfast.SVR(C=0.3), mlfast.OneClassSVM(nu=0.2)], ids=repr
)
def test_a_support_vector_machine_needs_no_pair_updates(monkeypatch, model, shape):
    wide = shape[0] < shape[1]
    X, y = problem(*shape, density=0.01 if wide else 1)
    X += 0 if wide else 1  # else the one-class optimum is coef = 0, which many supports give
    y, weights = y + X[:, 0] if is_regressor(model) else y, np.arange(len(y)) % 9 / 4
    given = clone(model).set_params(kernel="precomputed", tol=1e-6).fit(X @ X.T, y, weights)
    monkeypatch.setattr(solver, "_Runs", None)
    model = clone(model).set_params(kernel="linear", tol=1e-6)
    model.fit(sparse.csr_array(X) if wide else X, y, weights)
    method = "predict" if is_regressor(model) else "decision_function"
    assert_allclose(getattr(model, method)(X), getattr(given, method)(X @ X.T), atol=1e-4)
    assert len(np.setxor1d(model.support_, given.support_)) <= 2
    assert model.dual_coef_.sum() == pytest.approx(given.dual_coef_.sum(), abs=1e-9)


@pytest.mark.parametrize("rows", [300, 3000])
def test_raw_columns_reach_the_optimum(rows):
    X, y = problem(rows, 4)
    X *= [1e4, 1e3, 1, 0.1]
    model = mlfast.SVC(kernel="linear").fit(X, y)
    free = mlfast.LinearSVC(loss="hinge", intercept_scaling=1e6, tol=1e-7).fit(X, y)
    assert_allclose(model.decision_function(X), free.decision_function(X), atol=1e-2)


def test_memory_follows_the_stored_values():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 2**20), density=20 / 2**20, format="csr", random_state=rng)
    y = np.arange(2000) % 20
    tracemalloc.start()
    accuracy = mlfast.SVC(kernel="linear").fit(X, y).score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert accuracy == 1
    assert peak < 150e6
