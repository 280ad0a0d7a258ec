"""Cut a table into blocks of near rows, which show a kernel the table's real density.

Nearness is judged on coarse ranks and coarse widths. The rounding that a change of units or offset
brings then moves no row to another block, and so leaves the course of the descent as it was.
"""

from __future__ import annotations

import numpy as np

from mlfast._data.repeats import first_equal
from mlfast._data.spatial import near_blocks
from mlfast._data.types import Doubles, Indices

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

    def blocks(
        self, row_sets: list[Indices], spreads: Doubles, rng: np.random.Generator
    ) -> list[Indices]:
        """Return blocks that cover each set, in random order, for columns with these spreads."""
        if len(row_sets[0]) <= BLOCK_ROWS:
            return list(row_sets)
        half_octaves = np.round(2 * np.log2(np.maximum(spreads / (spreads.max() or 1), 1e-9)))
        deciding = np.lexsort([rng.random(len(spreads)), -half_octaves])[:DECIDING_COLUMNS]
        points = np.ascontiguousarray(self._ranks[deciding].T * 2 ** (half_octaves[deciding] / 2))
        blocks = [
            block for rows in row_sets for block in near_blocks(points, rows, BLOCK_ROWS, 1, rng)
        ]
        return [blocks[index] for index in rng.permutation(len(blocks))]
