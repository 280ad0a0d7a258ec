"""The tree that puts near rows together, under each of its rules for a cut."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mlfast._data.spatial import near_blocks, random_blocks, tree_order
from tests.runtime.test_pool import cores

POINTS = np.random.default_rng(0).normal(size=(3000, 3))


@pytest.mark.parametrize("count", [1, 128, 129, 1500])
@pytest.mark.parametrize("oblique", [False, True])
def test_blocks_are_even_and_near(count, oblique):
    rng = np.random.default_rng(0)
    rows, points = rng.permutation(3000)[:count], POINTS * [1, 1e-6, 0]

    def cut(points):
        if oblique:
            return [block[block >= 0] for block in random_blocks(points, rows, 128, 2, rng)[1]]
        return near_blocks(points, rows, 128, 1)

    blocks = cut(points)
    assert sorted(np.concatenate(blocks)) == sorted(rows)
    assert len(blocks) == -(-count // 128)
    assert np.ptp([len(block) for block in blocks]) <= 1
    ends = np.ravel(sorted((points[block, 0].min(), points[block, 0].max()) for block in blocks))
    assert np.diff(ends).min() > -1e-4  # each is a stretch of the one column that spreads
    for constant in (0, np.nan):
        assert len(cut(points * constant)) == len(blocks)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_order_follows_the_scaled_column_that_spreads(dtype):
    points = POINTS.astype(dtype, order="F")
    order = tree_order(points, np.array([1e-9, 1, 0]), 1)
    assert sorted(order) == list(range(3000))
    assert abs(points[order, 1].argsort().argsort() - np.arange(3000)).max() < 16


def test_neither_order_depends_on_the_threads():
    def orders(threads):
        blocks = near_blocks(POINTS, np.arange(3000), 50, threads)
        return np.concatenate([tree_order(POINTS, np.ones(3), threads), *blocks])

    with cores(7):
        assert_array_equal(orders(7), orders(1))
