"""Kernel principal components, against NumPy's decomposition of the centred matrix."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import orthogonal_procrustes
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_kernels

import mlfast
from mlfast._optim.control import Control, Stopped


def draw(seed, rows, kind):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 40 if kind == "flat" else 3))
    if kind == "repeated":
        X = X[rng.integers(4, size=rows)]
    if kind == "island":  # a few rows that a sample is likely to miss
        X = np.vstack([X[:-9] / 20, np.full((9, 3), 9)])
    return X


@given(
    st.integers(0, 99),
    st.sampled_from([7, 100, 500]),
    st.sampled_from(["plain", "flat", "repeated", "island"]),
    st.sampled_from(["linear", "poly", "rbf", "laplacian"]),
    st.sampled_from([0.01, 0.5, 30]),
    st.sampled_from([1, 6]),
)
def test_they_are_the_leading_eigenvectors(seed, rows, kind, kernel, gamma, count):
    X = draw(seed, rows + 9, kind)
    model = mlfast.KernelPCA(count, kernel=kernel, gamma=gamma).fit(X)
    K = pairwise_kernels(X, metric=kernel, gamma=gamma, filter_params=True)
    centred = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
    values, vectors = model.eigenvalues_, model.eigenvectors_
    allowed = 1e-9 * values[0] + 1e-12 * K.trace()
    assert_allclose(values, np.linalg.eigvalsh(centred)[::-1][:count], atol=allowed)
    assert_allclose(centred @ vectors, vectors * values, atol=allowed)
    assert_allclose(model.transform(X), vectors * np.sqrt(values), atol=allowed**0.5)


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_signs_and_the_inverse_are_scikit_learns(held):
    X, new = draw(0, 400, "plain"), draw(1, 20, "plain")
    options = {"kernel": "rbf", "fit_inverse_transform": True, "alpha": 0.01}
    ours, theirs = mlfast.KernelPCA(5, **options), decomposition.KernelPCA(5, **options).fit(X)
    places = ours.fit(held(X)).transform(held(new))
    assert_allclose(places, theirs.transform(new), atol=1e-8)
    assert_allclose(ours.inverse_transform(places), theirs.inverse_transform(places), atol=1e-4)


def test_without_a_count_it_keeps_what_varies():
    X = draw(0, 50, "plain")
    assert mlfast.KernelPCA().fit_transform(np.hstack([X, X]) + 1e6).shape == (50, 3)
    assert mlfast.KernelPCA(kernel="rbf").fit_transform(np.ones((5, 2))).shape == (5, 0)
    for kernel in ("linear", "rbf"):
        assert not mlfast.KernelPCA(2, kernel=kernel).fit_transform(np.ones((500, 2))).any()


def test_a_limit_warns_and_leaves_unit_vectors():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = mlfast.KernelPCA(3, kernel="rbf", max_iter=2).fit(draw(0, 500, "flat"))
    assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(3), atol=1e-12)


@pytest.mark.resources
def test_a_large_table_has_no_stored_matrix():
    X = draw(0, 12_000, "plain")
    tracemalloc.start()
    mlfast.KernelPCA(2, kernel="rbf").fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2


@pytest.mark.parametrize(("kernel", "gamma"), [("linear", None), ("rbf", 0.05), ("laplacian", 0.2)])
def test_a_fit_that_is_stopped_in_its_first_pass_finds_the_main_directions(
    monkeypatch, kernel, gamma
):
    X = draw(0, 1500, "plain") * [4, 2, 1]
    model = mlfast.KernelPCA(4, kernel=kernel, gamma=gamma)
    expected = model.fit(X).transform(X)

    def run(control, function, *args):
        raise Stopped

    monkeypatch.setattr(Control, "run", run)
    with pytest.warns(ConvergenceWarning):
        found = model.set_params(max_time=0).fit(X).transform(X)
    found = found @ orthogonal_procrustes(found, expected)[0]  # close eigenvalues mix the columns
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected)


def test_a_fit_that_is_stopped_in_its_last_pass_is_centred_on_a_sample(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1500, 3))
    model = mlfast.KernelPCA(2, kernel="rbf")
    expected = model.fit(X).transform(X[:50])

    def run(control, function, *args):
        if function.__name__ == "kernel_times":
            raise Stopped
        return function(*args)

    monkeypatch.setattr(Control, "run", run)
    with pytest.warns(ConvergenceWarning):
        found = model.fit(X).transform(X[:50])
    assert_allclose(found, expected, atol=0.15 * expected.std())
