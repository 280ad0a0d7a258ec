"""FeatureScaler against the formulas, written out in NumPy."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlfast import FeatureScaler

CENTERS = ["mean", "min", None]
SCALES = ["std", "range", "max"]
X = np.random.default_rng(0).normal(size=(300, 4))


def naive(X, center="mean", scale="std"):
    mu = {"mean": np.nanmean(X, 0), "min": np.nanmin(X, 0), None: 0}[center]
    s = {
        "std": np.nanstd(X, 0),
        "range": np.nanmax(X, 0) - np.nanmin(X, 0),
        "max": np.nanmax(abs(X - mu), 0),
        None: 1,
    }[scale]
    return (X - mu) / s


@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("scale", [*SCALES, None])
@pytest.mark.parametrize("shape", [(300, 4), (70_001, 3), (2, 1), (70, 5000)])
def test_follows_the_formula_and_inverts(center, scale, shape):
    data = np.random.default_rng(1).normal(3, 2, shape)
    scaler = FeatureScaler(center, scale)
    scaled = scaler.fit_transform(data)
    assert_allclose(scaled, naive(data, center, scale), atol=1e-12)
    assert_allclose(scaler.inverse_transform(scaled), data, atol=1e-13)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("factor", [1e200, 1e-200, 1e307, 1e-305])
def test_units_do_not_matter(factor, scale):
    whole = FeatureScaler(scale=scale).fit(X * factor)
    chunked = FeatureScaler(scale=scale).partial_fit(X[:99] * factor).partial_fit(X[99:] * factor)
    for scaler in (whole, chunked):
        assert_allclose(scaler.transform(X * factor), naive(X, scale=scale), atol=1e-13)


def test_an_offset_costs_no_accuracy():
    shifted = np.random.default_rng(0).normal(size=(200_000, 2)) + 1e13
    assert_allclose(FeatureScaler().fit(shifted).scale_, (shifted - 1e13).std(0), rtol=1e-12)


def test_float32_is_centred_in_float64():
    data = (X + 1e4).astype("f4")
    scaled = FeatureScaler().fit_transform(data)
    assert scaled.dtype == np.float32
    assert_allclose(scaled, naive(data.astype("f8")), atol=3e-7)


@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [2, 300, 200_000])
def test_noise_is_constant_and_small_signal_is_not(center, scale, dtype, n_rows):
    noise = np.resize([dtype(1000), np.nextafter(dtype(1000), dtype(2000))], n_rows)
    signal = (np.resize(X[:, 0], n_rows) * 1e-7).astype(dtype)
    scaler = FeatureScaler(center, scale)
    scaled = scaler.fit_transform(np.c_[noise, signal])
    assert scaler.scale_[0] == 1
    assert_allclose(scaled[:, 1], naive(signal.astype("f8"), center, scale), atol=1e-6)


def test_a_constant_column_becomes_exactly_zero():
    data = np.full((1001, 3), [0.1, 0.0, -1e300])
    assert not FeatureScaler().fit_transform(data, sample_weight=np.arange(1001) / 7).any()


def test_nan_passes_through():
    data = np.where(X > 1, np.nan, X)
    scaler = FeatureScaler()
    scaled = scaler.fit_transform(np.c_[data, np.full(300, np.nan)])
    assert_allclose(scaled[:, :4], naive(data), atol=1e-13)
    assert (scaler.center_[4], scaler.scale_[4]) == (0, 1)


@pytest.mark.parametrize("method", ["fit", "transform", "inverse_transform"])
def test_infinity_is_located(method):
    data = np.ones((90_000, 4))
    data[5, 0], data[80_000, 2] = np.nan, -np.inf
    with pytest.raises(ValueError, match=r"infinity, first at X\[80000, 2\]"):
        getattr(FeatureScaler().fit(X), method)(data)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="range of column 1"):
        FeatureScaler().fit([[0, 1.5e308], [1, -1.5e308]])
    with pytest.raises(ValueError, match="overflow float32"):
        FeatureScaler().fit(X * 1e-30).transform((X * 1e30).astype("f4"))


@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(1, 60), max_size=5),
    scale=st.sampled_from(SCALES),
    layout=st.sampled_from([np.asarray, sparse.csr_array, sparse.csc_matrix]),
)
def test_weighted_chunks_equal_repeated_rows(seed, cuts, scale, layout):
    rng = np.random.default_rng(seed)
    data = rng.normal(5, 1, (60, 4)) * (rng.random((60, 4)) < [1, 1, 0.7, 0.5])
    data[rng.random((60, 4)) < [0, 0.1, 0.1, 0]] = np.nan
    counts = rng.integers(0, 4, 60)
    data[counts == 0] *= 1e250
    scaler = FeatureScaler(None, scale)
    for start, stop in pairwise([0, *sorted(cuts), 60]):
        scaler.partial_fit(layout(data[start:stop]), sample_weight=counts[start:stop] / 10)
    repeated = data.repeat(counts, axis=0)
    scaled = scaler.transform(layout(repeated))
    assert sparse.issparse(scaled) == (layout is not np.asarray)
    assert_allclose(sparse.csr_array(scaled).toarray(), naive(repeated, None, scale), atol=1e-12)


def test_sparse_input_cannot_be_centred():
    for method in (FeatureScaler().fit, FeatureScaler().fit(X).transform):
        with pytest.raises(ValueError, match="center=None"):
            method(sparse.csr_array(X))


def test_a_sparse_matrix_of_zeros():
    scaler = FeatureScaler(center=None)
    assert scaler.fit_transform(sparse.csr_array((5, 3))).nnz == 0
    assert_array_equal(scaler.scale_, 1)


def test_same_bits_for_any_threads_and_layout():
    data = np.random.default_rng(0).normal(size=(100_003, 7))
    expected = FeatureScaler(n_jobs=1).fit_transform(data)
    assert_array_equal(FeatureScaler(n_jobs=3).fit_transform(np.asfortranarray(data)), expected)


def test_a_memory_mapped_table_is_not_copied(tmp_path):
    data = np.memmap(tmp_path / "X", np.float32, "w+", shape=(500_000, 20), order="F")
    data[::2] = 1
    tracemalloc.start()
    scaler = FeatureScaler(n_jobs=2).fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(scaler.center_, 0.5)
    assert peak < data.nbytes / 4


@pytest.mark.parametrize("name", ["center", "scale"])
def test_unknown_options_are_named(name):
    with pytest.raises(ValueError, match=f"{name} must be one of"):
        FeatureScaler(**{name: "median"}).fit(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3000, 100), (300_000, 2)])
def test_long_columns_are_scaled_where_they_lie(shape, dtype):
    X = np.random.default_rng(0).normal(5, 2, shape).astype(dtype)
    scaler = FeatureScaler().fit(X)
    assert_array_equal(scaler.transform(np.asfortranarray(X)), scaler.transform(X))


@pytest.mark.parametrize("scale", ["std", "max"])
def test_hashed_features_give_the_scaling_of_all_their_columns(scale):
    rng = np.random.default_rng(0)
    X = sparse.random_array((40, 60_000), density=0.002, format="csr", random_state=rng)
    dense, weights = X.toarray(), rng.random(40)
    model = FeatureScaler(None, scale).fit(X[:30], sample_weight=weights[:30])
    model.partial_fit(X[30:], sample_weight=weights[30:])
    mean = np.average(dense, 0, weights)
    spread = np.average((dense - mean) ** 2, 0, weights) ** 0.5 if scale == "std" else dense.max(0)
    assert_allclose(model.scale_, np.where(spread > 0, spread, 1), rtol=1e-12)
    X.data[-1] = np.inf
    with pytest.raises(ValueError, match=str(X.indices[-1])):
        model.fit(X)
