"""The linear kernel in the space of the features, against the same problem on a given matrix."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning

import mlfast
from mlfast._solvers.svm import solver
from tests.solvers.glm.test_linear_classifiers import problem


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
    model = clone(model).set_params(kernel="linear", tol=1e-7)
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


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_kernel_models_take_columns_of_any_size(layout):
    rng = np.random.default_rng(0)
    plain, weights = rng.normal(size=(400, 3)), np.arange(400) % 3
    X, t = layout(plain * [1e6, 1, 0.05] + [0, 1e4, 0]), plain.sum(axis=1) + rng.normal(size=400)
    ridge = mlfast.KernelRidge(2, kernel="linear").fit(X, t, weights)
    expected = mlfast.Ridge(2).fit(X, t, weights).predict(X)
    assert_allclose(ridge.predict(X), expected, atol=1e-9)
    assert_allclose(2 * ridge.dual_coef_, (weights * (t - expected))[weights > 0], atol=1e-9)
    search = mlfast.KernelRidgeCV([2, 1e4], kernel="linear").fit(X, t, weights)
    assert_allclose(search.predict(X), expected, atol=1e-9)
    y = np.digitize(t, [-1, 1])
    logistic = mlfast.KernelLogisticRegression(kernel="linear").fit(X, y, weights)
    p = mlfast.LogisticRegression(tol=1e-9).fit(X, y, weights).predict_proba(X)
    assert_allclose(logistic.predict_proba(X), p, atol=1e-6)
    errors = weights[:, None] * (np.eye(3)[y] - p)
    assert_allclose(logistic.dual_coef_, errors[weights > 0], atol=1e-6)


def test_kernel_ridge_equals_ridge_on_raw_protein_casp(data_file):
    with np.load(data_file("protein_casp.npz")) as arrays:
        X, y = arrays["X"], arrays["y"]
    expected = mlfast.Ridge().fit(X, y).predict(X)
    assert_allclose(mlfast.KernelRidge(kernel="linear").fit(X, y).predict(X), expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_one_class_flags_no_more_than_nu_when_its_slopes_are_all_rounding(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(150, 10)), rng.integers(0, 4, 150)
    X[:, -1] = X[:, 0]
    model = mlfast.OneClassSVM(kernel="linear", nu=1e-6, tol=1e-6).fit(X, sample_weight=weights)
    assert (model.predict(X)[weights > 0] == 1).all()


def test_a_tolerance_below_rounding_takes_few_more_steps():
    X, y = problem(2000, 50)
    usual, exact = (mlfast.LinearSVC(loss="hinge", tol=tol).fit(X, y) for tol in (1e-6, 0))
    assert exact.converged_
    assert exact.n_iter_ <= usual.n_iter_ + 6


@pytest.mark.parametrize("offset", [1e4, 1e6, 1.7e9])
@pytest.mark.parametrize("rows", [40, 300])
def test_an_offset_leaves_the_slopes_of_one_class_exact(rows, offset):
    X = np.random.default_rng(0).normal(size=(rows, 10))
    X[:, 0] += offset
    model = mlfast.OneClassSVM(kernel="linear", nu=0.5).fit(X)
    lowest = np.argsort(X[:, 0])[: rows // 2]
    slopes = X[lowest].sum(axis=0)
    centred = X - X.mean(axis=0)
    assert model.converged_
    assert_allclose(centred @ model.coef_[0], centred @ slopes, atol=1e-3 * slopes[0])


def test_one_class_flags_its_share_of_milliseconds_that_hardly_differ():
    rng = np.random.default_rng(0)
    X = np.c_[1.7e12 + 10 * rng.uniform(size=500), rng.normal(size=500)]
    flagged = mlfast.OneClassSVM(kernel="linear", nu=0.1).fit_predict(X) == -1
    assert 45 <= flagged.sum() <= 50


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [mlfast.SVCCV(), mlfast.SVC(probability=True)], ids=repr)
def test_a_fit_with_no_time_still_has_slopes_for_every_pair(model, container):
    X = np.random.default_rng(0).normal(size=(150, 4))
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    with pytest.warns(ConvergenceWarning):
        model = clone(model).set_params(kernel="linear", max_time=0).fit(container(X), y)
    assert model.score(X, y) > 0.85
