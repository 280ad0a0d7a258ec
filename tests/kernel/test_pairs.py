"""Rows rounded to 16 bits, and the cache of their entries, against direct differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from mlfast._kernel.cache import CachedGram
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._kernel.operator import KernelOperator
from mlfast._kernel.tiles.planning import PAIRED
from tests.kernel.test_distance_kernels import direct

KERNELS = ["rbf", "matern12", "matern32", "matern52"]


def operator_of(kernel, Y, sigma):
    return KernelOperator(RADIAL_KERNELS[kernel](0.5 / sigma**2), Y, 2, PAIRED)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("features", [1, 97, 128, 129, 385])
def test_entries_keep_their_bound_for_any_query(isa, kernel, features):
    rng, sigma = np.random.default_rng(features), features**0.5
    Y = rng.normal(size=(70, features)) + 1e5
    spikes = Y[:20] + np.eye(20, features) * np.geomspace(1e-9, 10 * sigma, 20)[:, None]
    X = np.r_[Y[:5], spikes, Y[:9] * np.geomspace(1e-200, 1e200, 9)[:, None], Y[::-1] + 0.3]
    expansion = operator_of(kernel, Y, sigma).expansion(np.eye(70), 2)
    with np.errstate(all="ignore"):
        expected = np.nan_to_num(direct(X, Y, kernel, sigma))
    assert abs(expansion.dot(X, 2) - expected).max() < expansion.error() < 1e-3


def test_the_bound_is_near_the_error_of_rows_that_all_round_one_way():
    y = np.r_[32760.0, np.full(127, 0.499)]
    x = np.r_[32760.0, np.full(127, 3000.0)]
    Y, sigma = np.array([y, -y] * 4), np.linalg.norm(x - y)
    operator = KernelOperator(RADIAL_KERNELS["rbf"](0.5 / sigma**2), Y, 1, PAIRED)
    expansion = operator.expansion(np.eye(8), 1)
    error = abs(expansion.dot(x[None], 1) - direct(x[None], Y, "rbf", sigma)).max()
    assert expansion.error() / 30 < error < expansion.error()


def test_sparse_rows_give_the_entries_of_dense_ones(isa):
    rng = np.random.default_rng(0)
    Y = rng.random((90, 300)) * (rng.random((90, 300)) < 0.2)
    operator = operator_of("rbf", sparse.csr_array(Y), 5.0)
    assert operator.points(PAIRED, 1).layout.sparse
    assert_allclose(
        operator.expansion(np.eye(90), 1).dot(Y, 1), direct(Y, Y, "rbf", 5.0), atol=1e-4
    )


@given(st.integers(0, 999), st.sampled_from([1, 70, 333]), st.sampled_from([64, 400]))
def test_a_cache_gives_the_products_of_any_rows_and_columns(seed, capacity, width):
    rng = np.random.default_rng(seed)
    Y = rng.normal(size=(400, 200))
    members, K = rng.permutation(400)[:333], direct(Y, Y, "rbf", 14.0)
    points = operator_of("rbf", Y, 14.0).points(PAIRED, 1)
    gram = CachedGram(points, 0, width, 2, members, capacity)
    for _ in range(8):
        rows, columns = (rng.permutation(members)[: rng.integers(1, most)] for most in (334, 150))
        weights = rng.normal(size=len(columns))
        expected = K[np.ix_(rows, columns)] @ weights
        assert_allclose(gram.product(rows, columns, weights), expected, atol=1e-3)
