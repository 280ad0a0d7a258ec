"""Cut space into cells that hold equal numbers of points, and lend each the points nearest to it.

The cuts form a tree. The cells `first` to `end` are parted before the middle one, by the plane that
has the index of the cell before it. A point's distance from a cell is the root of the summed
squares of its distances beyond the cell's planes.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from mlfast._data.spatial import principal_axis
from mlfast._data.types import Doubles, Indices
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.cells.routes import project

# A cell has this many members for each point that lies in it. Two cost 0.5% more error than three.
OVERLAP = 3
# A plane crosses the principal axis of so many points, as a few steps of the power method find it.
PROBES, POWER_STEPS = 256, 5


class Partition(NamedTuple):
    """A cell's `members` ascend, and are all the points within its reach."""

    axes: Doubles
    thresholds: Doubles
    reaches: Doubles
    members: Indices


class _Node(NamedTuple):
    first: int
    end: int
    candidates: Indices
    squares: Doubles  # of their distances


def partition(Z: Doubles, size: int, seed: int, threads: int) -> Partition:
    """Return cells of `size` members. The rows of Z must be distinct."""
    rows, features = Z.shape
    count = 1 if rows <= size else -(-OVERLAP * rows // size)
    cells = Partition(
        np.empty((count - 1, features)),
        np.empty(count - 1),
        np.empty(count),
        np.empty((count, min(size, rows)), np.intp),
    )
    level = [_Node(0, count, np.arange(rows), np.zeros(rows))]
    while level:
        children = parallel_map(partial(_cut, Z, cells, seed), level, threads)
        level = [child for pair in children for child in pair]
    return cells


def paths(count: int) -> tuple[Indices, Doubles]:
    """Return each cell's planes, and 1 for those that it lies below, -1 for above, or 0 to pad."""
    cells = np.arange(count)
    first, end = np.zeros(count, np.intp), np.full(count, count)
    planes, sides = [], []
    while (is_cut := end - first > 1).any():
        middle = (first + end) // 2
        is_below = cells < middle
        planes.append(np.where(is_cut, middle - 1, 0))
        sides.append(np.where(is_below, 1.0, -1.0) * is_cut)
        first, end = np.where(is_below, first, middle), np.where(is_below, middle, end)
    return np.transpose(planes), np.transpose(sides)


def _cut(Z: Doubles, cells: Partition, seed: int, node: _Node) -> list[_Node]:
    """Write a node's plane and return its children, or write its one cell."""
    first, end, candidates, squares = node
    if end - first == 1:
        cells.members[first] = np.sort(candidates)
        cells.reaches[first] = max(np.sqrt(squares.max()), 1e-150)
        return []
    middle = (first + end) // 2
    rng = np.random.default_rng([seed, middle])
    inside = np.flatnonzero(squares == 0)
    axis = principal_axis(Z[candidates[rng.choice(inside, PROBES)]], POWER_STEPS, rng)
    heights = project(Z, candidates, axis)
    # Between two points, so that the plane parts them however it is rounded.
    below = max(len(inside) * (middle - first) // (end - first), 1)
    around = [below - 1, min(below, len(inside) - 1)]
    threshold = np.partition(heights[inside], around)[around].mean()
    cells.axes[middle - 1], cells.thresholds[middle - 1] = axis, threshold
    heights -= threshold
    size = cells.members.shape[1]
    return [
        _nearest(_Node(first, middle, candidates, squares + np.maximum(heights, 0) ** 2), size),
        _nearest(_Node(middle, end, candidates, squares + np.minimum(heights, 0) ** 2), size),
    ]


def _nearest(node: _Node, size: int) -> _Node:
    """Keep as many candidates as the node's cells have members."""
    count = (node.end - node.first) * size
    if count >= len(node.candidates):
        return node
    # A stable choice among equals, which a partition's own order would not be on every processor.
    bound = np.partition(node.squares, count - 1)[count - 1]
    is_kept = node.squares < bound
    is_kept[np.flatnonzero(node.squares == bound)[: count - np.count_nonzero(is_kept)]] = True
    return node._replace(candidates=node.candidates[is_kept], squares=node.squares[is_kept])
