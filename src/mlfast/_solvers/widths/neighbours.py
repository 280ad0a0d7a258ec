"""Cut a table into blocks of near rows, which show a kernel the table's real density.

Nearness is judged on coarse ranks and coarse widths. The rounding that a change of units or offset
brings then moves no row to another block, and so leaves the course of the descent as it was.
"""

from __future__ import annotations

import numpy as np

from mlfast._data.repeats import first_equal
from mlfast._data.spatial import random_blocks
from mlfast._data.types import Doubles, Indices
from mlfast._solvers.widths.objective import STEP_BLOCKS

# Blocks of 64 to 250 rows learned equally well. At this size a block's matrices stay in L2.
BLOCK_ROWS = 128
RANKS = 64
# The columns that spread most decide. In more dimensions no rows are near anyway.
DECIDING_COLUMNS = 32
# If fewer than this share of the rows are distinct, the distinct ones get blocks of their own too.
DISTINCT_SHARE = 0.9


class Neighbours:
    def __init__(self, X: Doubles, originals: Indices) -> None:
        self._ranks = np.empty(X.shape[::-1], np.float32)
        for ranks, column in zip(self._ranks, X.T, strict=True):
            _, groups, counts = np.unique(column, return_inverse=True, return_counts=True)
            ranks[:] = ((2 * counts.cumsum() - counts) * RANKS // (2 * len(X)))[groups]
            ranks -= ranks.mean()
            ranks /= abs(ranks).mean() or 1
        self._groups = first_equal(X)[originals]

    def row_sets(self, rows: Indices) -> list[Indices]:
        """Return the sets to cut up. A row that its copy predicts says nothing about the widths."""
        distinct = rows[np.sort(np.unique(self._groups[rows], return_index=True)[1])]
        return [rows, distinct] if len(distinct) < DISTINCT_SHARE * len(rows) else [rows]

    def steps(
        self, row_sets: list[Indices], spreads: Doubles, steps: int, rng: np.random.Generator
    ) -> Indices:
        """Return the blocks of up to so many steps, for columns with these spreads.

        They are by step, block and place, padded by -1. A cut covers each set once. A large table's
        steps share one cut, and a small one's each have their own.
        """
        half_octaves = np.round(2 * np.log2(np.maximum(spreads / (spreads.max() or 1), 1e-9)))
        deciding = np.lexsort([rng.random(len(spreads)), -half_octaves])[:DECIDING_COLUMNS]
        points = np.ascontiguousarray(self._ranks[deciding].T * 2 ** (half_octaves[deciding] / 2))
        size = min(len(row_sets[0]), BLOCK_ROWS)
        count = sum(-(-len(rows) // size) for rows in row_sets)
        cuts = steps if count <= STEP_BLOCKS else 1
        blocks = np.hstack([random_blocks(points, rows, size, cuts, rng) for rows in row_sets])
        if count <= STEP_BLOCKS:
            return blocks
        # Steps of equal size, so that none is left with a block or two.
        shares = -(-count // STEP_BLOCKS)
        order = rng.permutation(count)[: count - count % shares].reshape(shares, -1)
        return np.asarray(blocks[0, order[:steps]])
