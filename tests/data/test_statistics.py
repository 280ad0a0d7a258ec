"""Column statistics, against sums in extended precision."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlfast._data.statistics import column_statistics, merge_statistics

LAYOUTS = [np.asarray, np.asfortranarray, lambda X: X[::-1].copy()[::-1], sparse.csr_array]


@given(
    st.sampled_from([(1, 3), (700, 1), (5000, 7), (200, 600)]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([2.0**-900, 1, 2.0**900]),
    st.booleans(),
)
def test_statistics_of_awkward_columns(shape, layout, unit, weighted):
    rng = np.random.default_rng(shape)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.7)
    X[:, 1::4] += 1e9
    X[0, ::4] = 1e6
    X[1::9, 2::4] = np.nan
    weights = rng.integers(0, 4, len(X)) + 0.5 * (np.arange(len(X)) == 0) if weighted else None
    w = ~np.isnan(X) * (weights[:, None] if weighted else np.ones(1))
    shifted = np.nan_to_num(X - 1e9 * (np.arange(shape[1]) % 4 == 1))
    mean = np.average(shifted, 0, w)
    std = np.sqrt(np.average((shifted - mean) ** 2, 0, w))
    halves = [
        column_statistics(layout(X[rows] * unit), weights[rows] if weighted else None, 2)
        for rows in np.array_split(np.arange(len(X)), 2)
    ]
    for found in column_statistics(layout(X * unit), weights, 2), merge_statistics(halves):
        assert_array_equal(found.weight, w.sum(axis=0))
        assert_array_equal(found.low / unit, np.where(w > 0, X, np.inf).min(axis=0))
        assert_array_equal(found.high / unit, np.where(w > 0, X, -np.inf).max(axis=0))
        assert_allclose(found.std / unit, std, rtol=1e-12, atol=1e-20)
        ours = found.anchor / unit - 1e9 * (np.arange(shape[1]) % 4 == 1) + found.offset / unit
        assert (abs(ours - mean) <= 1e-13 * (std + abs(mean))).all()


@pytest.mark.parametrize("weight", [1e-5, 1e-17, 1e-60])
def test_the_zeros_of_light_rows_keep_their_weight(weight):
    X = np.array([[0, 1, 0], [5, 0, 0], [5, 0, 2], [5, 3, 2.0]])
    weights = np.array([weight, 0.7, 0.9, 1.1])
    found = column_statistics(sparse.csr_array(X), weights, 1).std[0]
    assert_allclose(found, 5 * np.sqrt(weight * 2.7) / (weight + 2.7), rtol=1e-13)


@pytest.mark.parametrize("shape", [(60_000, 9), (300, 2000)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_any_number_of_threads_gives_the_same_bits(shape, layout):
    X = layout(np.random.default_rng(0).normal(size=shape).clip(0).astype(np.float32))
    for threads in (2, 7, 64):
        assert_array_equal(column_statistics(X, None, threads), column_statistics(X, None, 1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("row", [0, 2])
def test_infinity_is_located(layout, weight, row):
    X, weights = np.full((3, 2), np.nan), np.ones(3)
    X[row, 1], weights[row] = -np.inf, weight
    with pytest.raises(ValueError, match=rf"X\[{row}, 1\]"):
        column_statistics(layout(X), weights, 1)
