"""The eigendecomposition and the non-negative solver: their accuracy, and Ctrl-C inside them."""

import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn import linear_model

from mlfast import LinearRegression, RidgeCV
from mlfast._linalg import eigen
from mlfast._linalg.active_set import solve_non_negative
from tests.runtime.test_threads import posix


def symmetric_matrices(n=301):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(n, n))
    Q = np.linalg.qr(A)[0]
    grades = np.logspace(0, -40, n)
    wilkinson = np.diag(abs(np.arange(n) % 21 - 10.0))
    links = np.diag(np.where(np.arange(1, n) % 21, 1, 1e-9), 1)
    return {
        "random": A + A.T,
        "huge": (A + A.T) * 1e290,
        "tiny": (A + A.T) * 1e-290,
        "low rank": A[:, :5] @ A[:, :5].T,
        "clusters": Q * (np.arange(n) % 3 + 1e-13 * A[0]) @ Q.T,
        "decaying": Q * grades @ Q.T,
        "graded": (A + A.T) * grades * grades[:, None],
        "glued": wilkinson + links + links.T,
        "differences": np.eye(n, k=1) + np.eye(n, k=-1),
        "ones": np.ones((n, n)),
        "diagonal": np.diag(A[0]),
        "zero": np.zeros((n, n)),
    }


@pytest.mark.parametrize("name", symmetric_matrices(2))
def test_eigenvectors_are_as_accurate_as_lapacks(monkeypatch, isa, name):
    monkeypatch.setattr(eigen, "LAPACK_SIZE", 0)
    matrix = symmetric_matrices()[name]
    expected = np.linalg.eigvalsh(matrix)
    noise = 3e-14 * abs(expected).max()
    values, vectors = eigen.eigh(matrix, 1)
    assert_allclose(values, expected, rtol=0, atol=noise)
    assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=noise)
    assert_allclose(vectors.T @ vectors, np.eye(len(matrix)), rtol=0, atol=3e-14)
    assert_array_equal(eigen.eigh(matrix, 3)[1], vectors)


@pytest.mark.parametrize(("shape", "kind"), [((90, 120), sparse.csc_array), ((200, 70), np.array)])
def test_ridge_search_without_lapack(monkeypatch, shape, kind):
    monkeypatch.setattr(eigen, "LAPACK_SIZE", 0)
    monkeypatch.setattr("mlfast._linalg.multiply.SPARSE_TERMS", 1e5)
    X = np.random.default_rng(0).normal(size=shape)
    y = np.sin(X[:, :2])
    expected = linear_model.RidgeCV(store_cv_results=True).fit(X, y).cv_results_
    assert_allclose(RidgeCV(store_cv_results=True).fit(kind(X), y).cv_results_, expected, rtol=1e-7)


def test_non_negative_solutions_are_as_good_as_scipys():
    rng = np.random.default_rng(0)
    for trial in range(400):
        m, n = rng.integers(1, 60, 2)
        A = rng.normal(size=(m, n))
        if trial % 4 == 1:
            A = A[:, rng.integers(n, size=n)] * (rng.random(n) < 0.9)
        elif trial % 4 == 2:
            A = np.exp(-30 * np.subtract.outer(rng.random(m), rng.random(n)) ** 2)
        elif trial % 4 == 3:
            A = A[:, :1] + 1e-6 * A
        y = A @ rng.normal(1, size=n) + rng.choice([0, 1]) * rng.normal(size=m)
        x, converged = solve_non_negative(A, y, 2)
        best = lsq_linear(A, y, (0, np.inf), "bvls", tol=1e-15).x.clip(0)
        assert converged
        assert x.min() >= 0
        noise = 1e-12 * (np.linalg.norm(y) + best.sum())
        assert np.linalg.norm(A @ x - y) <= np.linalg.norm(A @ best - y) + noise
        if trial % 4 == 0 and m > n:
            assert_allclose(x, best, atol=1e-11)


@posix
@pytest.mark.resources
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (LinearRegression(positive=True), (2000, 1500)),
        (RidgeCV(), (2000, 2100)),
        (RidgeCV(), (2500, 2000)),
    ],
    ids=["positive", "wide", "tall"],
)
def test_signals_are_heard_throughout_a_fit(model, shape):
    X = np.random.default_rng(0).normal(size=shape)
    y = X[:, 100:].sum(axis=1) - X[:, 0]
    heard = [time.thread_time()]  # which a busy machine does not stretch
    handler = signal.signal(signal.SIGPROF, lambda *_: heard.append(time.thread_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    try:
        model.fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    assert np.diff([*heard, time.thread_time()]).max() < 0.3
