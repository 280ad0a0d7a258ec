import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlfast import gaussian_kernel, gaussian_kernel_dot
from mlfast._kernel.formula import Gaussian, Linear, Polynomial, Sigmoid
from mlfast._kernel.operator import KernelOperator
from mlfast._kernel.tiles.columns import Columns, Weights
from mlfast._kernel.tiles.planning import stored_as
from mlfast._kernel.tiles.points import Form, Layout, Points
from mlfast._kernel.tiles.sweep import Sweep

BOUND = {np.float32: 1e-5, np.float64: 1e-12}
dtypes = pytest.mark.parametrize("dtype", BOUND)
normal = np.random.default_rng(0).normal(size=(300, 64))


def direct(X, Y, gamma):
    X, Y = np.asarray(X, float), np.asarray(Y, float)
    with np.errstate(over="ignore"):
        rows = [np.exp(-(((x - Y) * np.sqrt(gamma)) ** 2).sum(axis=1)) for x in X]
    return np.reshape(rows, (len(X), len(Y)))


def check_promises(K, X, Y, gamma):
    assert K.dtype == X.dtype
    np.testing.assert_allclose(K, direct(X, Y, gamma), rtol=0, atol=BOUND[X.dtype.type])
    assert ((K == 0) | (np.finfo(K.dtype).tiny <= K) & (K <= 1)).all()
    assert (K[(X[:, None] == Y).all(axis=2)] == 1).all()


def hard_rows(features):
    X = normal[:100, :features]
    far = np.arange(100)[:, None] % 2
    dominant = np.full_like(X, 2e-4)
    dominant[:, 0] = 1 + X[:, 0] * 1e-3
    return {
        "plain": (X, 1 / features),
        "timestamps": (X + 1.7e9, 1 / features),
        "offset": (X + 1e4, 1 / features),
        "clusters": (X + 1e8 * far, 1 / features),
        "outliers": (X + 1e6 * (np.arange(100)[:, None] > 97), 1 / features),
        "spread": (X * 1e3 + 1e4, 1.0),
        "underflow": (X, 7.2 * 50 / features),
        "repeats": (X[np.arange(100) % 3], 0.5),
        "dominant column": (dominant * (2 * far - 1), 2.0),
        "tiny": (X * 1e-25, 1e50 / features),
        "huge": (X * 1e25, 1e-50 / features),
        "overflow": (X * 1e30 * far, 1e10),
    }


HARD = pytest.mark.parametrize("name", hard_rows(1))


@HARD
@dtypes
@pytest.mark.parametrize("features", [4, 50])
def test_error_bound_on_hard_rows(isa, name, dtype, features):
    X, gamma = hard_rows(features)[name]
    X = X.astype(dtype)
    K = gaussian_kernel(X, gamma=gamma)
    check_promises(K, X, X, gamma)
    assert (K == K.T).all()
    check_promises(gaussian_kernel(X, X[::-1], gamma=gamma), X, X[::-1], gamma)


@HARD
@dtypes
@pytest.mark.parametrize("form", sorted({*Form} - {Form.PAIRS}))
def test_every_layout_keeps_the_bound_even_where_it_would_not_be_chosen(isa, name, dtype, form):
    X, gamma = hard_rows(50)[name]
    if dtype is np.float32 and name in ("tiny", "huge"):
        X, gamma = X * np.sqrt(gamma) * 1e-9, 1e18
    X = X.astype(dtype)
    layout = Layout(Gaussian(gamma), form, dtype, 50, BOUND[dtype])
    points = Points(stored_as(X, layout.sparse, 1), layout, 1)
    columns = Columns.of(points, None, 1)
    sweep = Sweep(points, columns, Weights.of_rows(layout, np.ones((100, 1))), 1)
    K, sums = np.empty((100, 100), dtype), np.zeros((100, 1))
    sweep.store(K)
    sweep.add_product(sums)
    check_promises(K, X, X, gamma)
    np.testing.assert_allclose(sums[:, 0], K.sum(axis=1, dtype=float), atol=100 * BOUND[dtype])


@dtypes
@pytest.mark.parametrize("features", [1, 3, 13, 129, 300, 530])
@pytest.mark.parametrize("density", [1, 0.1, 0.005])
def test_ragged_sizes(isa, dtype, features, density):
    rng = np.random.default_rng(features)
    A = rng.normal(size=(600, features)) * (rng.random((600, features)) < density)
    A, gamma = A.astype(dtype), 0.5 / (features * density)
    W = rng.normal(size=(600, 3))
    for rows, columns in [(1, 1), (5, 17), (7, 65), (13, 547), (103, 35)]:
        X, Y = A[-rows:], A[:columns]
        expected = direct(X, Y, gamma)
        for left, right in [(X, Y), (sparse.csr_array(X), Y), (X, sparse.csc_array(Y))]:
            K = gaussian_kernel(left, right, gamma=gamma)
            np.testing.assert_allclose(K, expected, rtol=0, atol=BOUND[dtype])
            sums = gaussian_kernel_dot(left, right, W[:columns], gamma=gamma)
            np.testing.assert_allclose(sums, expected @ W[:columns], rtol=0, atol=9 * BOUND[dtype])
    K = gaussian_kernel(A, gamma=gamma)
    assert (K == K.T).all()
    np.testing.assert_allclose(K[::41], direct(A[::41], A, gamma), rtol=0, atol=BOUND[dtype])


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (Linear(0.3, 3, 2.0), lambda G: G),
        (Polynomial(0.3, 5, 2.0), lambda G: (0.3 * G + 2) ** 5),
        (Polynomial(0.3, 0, 2.0), np.ones_like),
        (Sigmoid(30.0, 3, -1.0), lambda G: np.tanh(30 * G - 1)),
    ],
)
def test_other_kernels(isa, kernel, formula, store):
    A = normal * (abs(normal) > 1.5)
    X, Y, W = A[:37], A[37:120], normal[:83, :2].copy()
    operator, expected = KernelOperator(kernel, store(Y), 1), formula(X @ Y.T)
    expansion = operator.expansion(W, 1)
    np.testing.assert_allclose(operator.matrix(store(X), 2), expected, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(expansion.dot(store(X), 2), expected @ W, rtol=1e-11, atol=1e-11)


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(0, 40), st.integers(0, 80), st.integers(1, 40)),
    offset=st.integers(-3, 12),
    scale=st.integers(-12, 12),
    width=st.floats(0.05, 20),
    dtype=st.sampled_from(list(BOUND)),
)
def test_bound_holds_at_any_scale_and_offset(seed, shape, offset, scale, width, dtype):
    rng = np.random.default_rng(seed)
    X, Y = (
        (rng.normal(size=(rows, shape[2])) + 10.0**offset * rng.integers(2, size=(rows, 1)))
        for rows in shape[:2]
    )
    X, Y, sigma = (
        (X * 10.0**scale).astype(dtype),
        (Y * 10.0**scale).astype(dtype),
        width * 10.0**scale,
    )
    check_promises(gaussian_kernel(X, Y, sigma=sigma), X, Y, 0.5 / sigma**2)


@dtypes
def test_exponential_is_accurate_down_to_the_smallest_normal_number(isa, dtype):
    x = np.linspace(0, 28, 20_001).astype(dtype)
    K = gaussian_kernel(x[:, None], np.zeros((1, 1), dtype), gamma=1)[:, 0]
    squares, info = x.astype(float) ** 2, np.finfo(dtype)
    expected = np.exp(-squares)
    kept = expected > 1.01 * float(info.tiny)
    assert (abs(K - expected) <= (4 + 2 * squares) * float(info.eps) * expected)[kept].all()
    assert not K[expected < 0.99 * float(info.tiny)].any()


def test_values_at_the_ends_of_the_range():
    X = np.repeat([[1e308], [-1e308], [0.0], [5e-324]], 20, axis=1)
    expected = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]
    for store in (
        np.asarray,
        sparse.csr_array,
        lambda X: sparse.csr_array(np.pad(X, ((0, 0), (0, 99)))),
    ):
        np.testing.assert_array_equal(gaussian_kernel(store(X), gamma=1e-3), expected)


def test_outliers_of_a_real_recording(dataset):
    X = dataset("eeg_eye_state").X
    X = X[np.r_[:300, np.argsort(-abs(X - 4000).max(axis=1))[:10]]]
    check_promises(gaussian_kernel(X, gamma=1e-3), X, X, 1e-3)


@dtypes
def test_sparse_rows_with_common_and_colliding_features(isa, dtype):
    rng = np.random.default_rng(3)
    A = (rng.normal(size=(150, 200)) * (rng.random((150, 200)) < 1 / np.arange(1, 201))).astype(
        dtype
    )
    stored, columns = sparse.csr_array(A), np.arange(200) // 2 + (np.arange(200) % 2 << 20)
    wide = sparse.csr_array((stored.data, columns[stored.indices], stored.indptr), (150, 1 << 21))
    check_promises(gaussian_kernel(wide, gamma=0.2), A, A, 0.2)
    check_promises(gaussian_kernel(wide, wide[:70], gamma=0.2), A, A[:70], 0.2)


def test_very_wide_sparse_rows_stay_sparse():
    X = sparse.csr_array(([3.0, 4.0, 3.0], [7, 2**30, 7], [0, 2, 3, 3]), shape=(3, 2**30 + 1))
    squares = np.array([[0, 16, 25], [16, 0, 9], [25, 9, 0]])
    np.testing.assert_allclose(gaussian_kernel(X, gamma=0.1), np.exp(-0.1 * squares))


@dtypes
def test_threads_change_no_bit(dtype):
    X = np.random.default_rng(1).normal(size=(1500, 30)).astype(dtype)
    for call in (gaussian_kernel, lambda X, **k: gaussian_kernel_dot(X, X[:999], X[:999, :2], **k)):
        np.testing.assert_array_equal(call(X, gamma=0.1, n_jobs=1), call(X, gamma=0.1, n_jobs=-1))


def test_rows_beyond_one_batch():
    X = np.random.default_rng(2).normal(size=(9000, 300))
    expected = direct(X[:3], X, 0.003).T
    np.testing.assert_allclose(gaussian_kernel(X, X[:3], gamma=0.003), expected)
    np.testing.assert_allclose(
        gaussian_kernel_dot(X, X[:3], [1, 2, 3], gamma=0.003), expected @ [1, 2, 3]
    )


def test_result_types():
    single, w = normal.astype(np.float32), normal[:, 0]
    assert gaussian_kernel(single, normal, gamma=1).dtype == np.float64
    assert gaussian_kernel_dot(single, single, single[:, 0], gamma=1).dtype == np.float32
    for scale in (1e-200, 1e200):
        sums = gaussian_kernel_dot(single, single, w * scale, gamma=0.01)
        np.testing.assert_allclose(sums / scale, direct(single, single, 0.01) @ w, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": None}, "gamma and sigma, not neither"),
        ({"sigma": 1}, "gamma and sigma, not both"),
        ({"gamma": 0}, "gamma must be positive"),
        ({"gamma": np.nan}, "gamma must be"),
        ({"gamma": "scale"}, "gamma must be"),
        ({"gamma": None, "sigma": -1}, "sigma must be"),
        ({"gamma": None, "sigma": 1e-200}, "sigma=1e-200"),
        ({"X": [[np.nan, 0]]}, "X contains NaN"),
        ({"Y": [[np.inf, 0]]}, "Y contains inf"),
        ({"X": [1, 2]}, "X must have two dimensions"),
        ({"Y": [[1, 2, 3]]}, "Y has 3"),
        ({"weights": [1, 2]}, "weights has length 2"),
        ({"weights": [np.nan]}, "weights contains NaN"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_errors_name_the_argument(arguments, message):
    good = {"X": [[0, 1]], "Y": [[1, 2]], "weights": [1], "gamma": 1}
    with pytest.raises((ValueError, TypeError), match=message):
        gaussian_kernel_dot(**good | arguments)


def test_out():
    X, out = normal[:8, :8].copy(), np.zeros((8, 8))
    for bad in (out[:7], out.astype("f4"), out.astype(">f8"), out.T, X, out.tolist()):
        before = np.array(bad)
        with pytest.raises((ValueError, TypeError), match="out must"):
            gaussian_kernel(X, gamma=1, out=bad)
        np.testing.assert_array_equal(bad, before)
    assert gaussian_kernel(X, gamma=1, out=out) is out
    np.testing.assert_allclose(out, direct(X, X, 1))


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS grants any allocation")
def test_a_matrix_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"GiB.*gaussian_kernel_dot.*landmarks="):
        gaussian_kernel(np.zeros((3_000_000, 1)), gamma=1)


@pytest.mark.slow
def test_more_than_two_to_the_31_entries():
    x = np.linspace(0, 1, 46_500, dtype=np.float32)[:, None]
    K = gaussian_kernel(x, gamma=1)
    np.testing.assert_allclose(K[[0, -1]], direct(x[[0, -1]], x, 1), atol=1e-5)


def test_functions_load_neither_scipy_nor_scikit_learn():
    program = (
        "import sys, mlfast, numpy; mlfast.gaussian_kernel(numpy.eye(99), gamma=1);"
        "mlfast.show_config(); assert not {'scipy', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
