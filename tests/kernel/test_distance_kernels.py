"""The Laplacian and Matérn kernels, and a width for each feature, in functions and estimators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics.pairwise import laplacian_kernel

import mlfast
from mlfast import kernel_dot, kernel_matrix
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._kernel.tiles.columns import Columns, Weights
from mlfast._kernel.tiles.planning import stored_as
from mlfast._kernel.tiles.points import Form, Layout, Points
from mlfast._kernel.tiles.sweep import Sweep
from tests.catalogue import LABELS, TARGETS, X, outputs

BOUND = {np.float32: 1e-5, np.float64: 1e-12}
kernels = pytest.mark.parametrize("kernel", RADIAL_KERNELS)
SIGMA = np.array([0.7, 2.0, 5.0, 11.0])


def direct(X, Y, kernel, sigma):
    differences = (X.astype(float)[:, None] - Y) / sigma
    if kernel == "laplacian":
        return np.exp(-abs(differences).sum(axis=2))
    squares = (differences**2).sum(axis=2)
    if kernel == "rbf":
        return np.exp(-squares / 2)
    order = int(kernel[-2])
    r = np.sqrt(order * squares)
    return np.exp(-r) * (1 + (order > 1) * r + (order > 3) * r**2 / 3)


def check_promises(K, X, Y, expected):
    assert_allclose(K, expected, rtol=0, atol=BOUND[K.dtype.type])
    assert ((K == 0) | (np.finfo(K.dtype).tiny <= K) & (K <= 1)).all()
    assert (K[(X[:, None] == Y).all(axis=2)] == 1).all()


def hard_rows(rng, features):
    """Return rows at every distance from equal to far apart, and then offset or distant ones."""
    base = rng.normal(size=(70, features)) * (rng.random((70, features)) < 0.7)
    near = base[0] + base * np.r_[0, 0, np.geomspace(1e-12, 30, 68)][:, None]
    return [base, near, near + 1e4, near + 1e8 * (np.arange(70)[:, None] % 2)]


@pytest.mark.parametrize("sigma", [1.5, SIGMA])
def test_kernels_equal_scikit_learns(sigma):
    peers = {"rbf": RBF(sigma), **{f"matern{n}2": Matern(sigma, nu=n / 2) for n in (1, 3, 5)}}
    for kernel, peer in peers.items():
        for width in ({"sigma": sigma}, {"gamma": 0.5 / sigma**2}):
            assert_allclose(kernel_matrix(X, kernel=kernel, **width), peer(X), atol=1e-12)
    for width in ({"sigma": sigma}, {"gamma": 1 / sigma}):
        expected = laplacian_kernel(X / sigma, gamma=1)
        assert_allclose(kernel_matrix(X, kernel="laplacian", **width), expected, atol=1e-12)


@kernels
@pytest.mark.parametrize("each", [False, True])
def test_every_layout_keeps_the_bound_on_nearly_equal_rows(isa, kernel, each):
    rng, kind = np.random.default_rng(0), RADIAL_KERNELS[kernel]
    units = 10 ** rng.uniform(-3, 3, 20) if each else 1.0
    sigma = units * 20 ** (1 / kind.power)
    formula = kind(1 / (kind.power * sigma**kind.power))
    for rows in hard_rows(rng, 20):
        for dtype, bound in BOUND.items():
            A = (rows * units).astype(dtype)
            expected = direct(A, A, kernel, sigma)
            for form in {*Form} - {Form.PAIRS, Form.PRODUCTS if kernel == "laplacian" else None}:
                layout = Layout(formula, form, dtype, 20, bound)
                points = Points(stored_as(A, layout.sparse, 1), layout, 1)
                ones = Weights.of_rows(layout, np.ones((70, 1)))
                sweep = Sweep(points, Columns.of(points, None, 1), ones, 1)
                K, sums = np.empty((70, 70), dtype), np.zeros((70, 1))
                sweep.store(K)
                sweep.add_product(sums)
                check_promises(K, A, A, expected)
                assert_array_equal(K, K.T)
                assert_allclose(sums[:, 0], expected.sum(axis=1), rtol=0, atol=70 * bound)


@given(
    seed=st.integers(0, 2**32),
    kernel=st.sampled_from([*RADIAL_KERNELS]),
    features=st.sampled_from([1, 5, 40, 300]),
    spread=st.sampled_from([0, 1, 12]),
    dtype=st.sampled_from([*BOUND]),
    store=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_bound_holds_for_any_widths(seed, kernel, features, spread, dtype, store):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.uniform(-spread, spread, features)
    mask = rng.random((70, features)) < rng.choice([0.01, 0.1, 1, 1])
    A = (hard_rows(rng, features)[rng.integers(4)] * units * mask).astype(dtype)
    sigma = units * features ** (1 / RADIAL_KERNELS[kernel].power) * 10 ** rng.uniform(-1, 1)
    expected, weights = direct(A[:13], A, kernel, sigma), rng.normal(size=70) / 70
    check_promises(kernel_matrix(A[:13], store(A), kernel=kernel, sigma=sigma), A[:13], A, expected)
    sums = kernel_dot(store(A[:13]), A, weights, kernel=kernel, sigma=sigma)
    assert_allclose(sums, expected @ weights, rtol=0, atol=2 * BOUND[dtype])


@kernels
def test_distances_that_overflow_give_zero(kernel):
    A = np.array([[1e308, 0], [-1e308, 1], [0, 1e200]])
    for rows in (A, sparse.hstack([sparse.csr_array(A), sparse.csr_array((3, 90))])):
        for gamma in (3.0, np.full(rows.shape[1], 3.0)):
            assert_array_equal(kernel_matrix(rows, kernel=kernel, gamma=gamma), np.eye(3))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern32"])
@pytest.mark.parametrize(
    "name", ["SVC", "SVR", "KernelRidge", "KernelLogisticRegression", "LandmarkFeatures"]
)
def test_a_width_for_each_feature_equals_scaled_columns(name, kernel, tmp_path):
    model, scaled = (getattr(mlfast, name)(kernel=kernel, sigma=s) for s in (SIGMA.copy(), 1))
    y = LABELS if is_classifier(model) else TARGETS
    for each, rows in [(model, X), (scaled, X / SIGMA)]:
        each.set_params(**{"tol": 1e-9} if hasattr(each, "tol") else {}).fit(rows, y)
    model.sigma[:] = 1
    assert_allclose(outputs(model), outputs(scaled, X / SIGMA), atol=1e-6)
    mlfast.save(model, tmp_path / "model")
    assert_array_equal(outputs(mlfast.load(tmp_path / "model")), outputs(model))


@pytest.mark.parametrize("kernel", ["laplacian", "matern12", "matern52"])
def test_an_svm_that_starts_in_float32_equals_scikit_learns(kernel):
    rng = np.random.default_rng(0)
    A, sigma = rng.normal(size=(500, 16)) + 50, rng.uniform(3, 30, 16)
    y, K = A[:, 0] + rng.normal(size=500) > 50, direct(A, A, kernel, sigma)
    model = mlfast.SVC(kernel=kernel, sigma=sigma, tol=1e-6).fit(A, y)
    peer = svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y)
    assert_allclose(model.decision_function(A), peer.decision_function(K), atol=1e-4)
    assert_array_equal(model.predict(A), peer.predict(K))


@kernels
@pytest.mark.parametrize("gamma", [None, "scale"])
def test_the_default_gamma_ignores_the_units(kernel, gamma):
    features = mlfast.LandmarkFeatures(kernel=kernel, gamma=gamma)
    K = features.fit_transform(X)
    assert 0.1 < K.mean() < 0.7
    assert_allclose(features.fit_transform(X * 1e6), K, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma": [1, 2]}, "sigma has 2 values, but X has 4 features"),
        ({"gamma": [1, 2, 0, 1]}, "gamma must be positive"),
        ({"sigma": [1, 2, np.nan, 1]}, "sigma .*NaN"),
        ({"sigma": [1, 2, 1e-200, 1]}, "sigma puts gamma outside"),
        ({"gamma": np.ones((4, 4))}, "gamma"),
        ({"gamma": SIGMA, "kernel": "poly"}, "kernel"),
    ],
)
def test_bad_widths_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kernel_matrix(X, **arguments)
    with pytest.raises(ValueError, match=message):
        mlfast.KernelRidge(**arguments).fit(X, TARGETS)
