"""The map from raw columns to the space in which a learned kernel has σ = 1.

Each column goes through a rising, piecewise linear warp with knots at its quantiles, whose slope
is one over the column's width there. A square matrix may then mix the columns. Only ratios of a
column's differences enter, so neither its units nor its offset matter.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.dense import product
from mlfast._solvers.widths.warp import warp_rows

# A segment holds at least this many rows. More segments than this gained nothing on real tables.
SEGMENT_ROWS, MOST_SEGMENTS = 25, 24
# The outermost rows have segments of their own, so that outliers bend no other.
TAIL = 0.01
# A gap counts as at most exp(this) times a column's usual one. A normal tail reaches exp(4).
WIDEST_GAP = 5.0


class Embedding(NamedTuple):
    knots: Doubles  # a row for each column
    heights: Doubles
    mixing: Doubles | None

    def __call__(self, X: Doubles, threads: int = 1) -> Doubles:
        warped = warp_rows(np.ascontiguousarray(X, float), self.knots, self.heights)
        return warped if self.mixing is None else product(warped, self.mixing, threads)

    def rises(self) -> Doubles:
        """Return how far a row moves, as each column crosses each of its segments."""
        lengths = 1 if self.mixing is None else np.sqrt((self.mixing**2).sum(1, keepdims=True))
        return np.diff(self.heights) * lengths


class Segments:
    """The stretches between each column's knots. Those that only pad a column have no mass.

    Attributes
    ----------
    masses : the share of the rows in each. Rises equal to these turn a column into its ranks
    gaps : the logarithm of length over mass, about its mean. Rises of mass · exp(gap) are linear
    crossings : the chance that two rows lie on opposite sides of each
    middles : the index of each column's middle knot
    """

    def __init__(self, X: Doubles) -> None:
        rows, features = X.shape
        inner = np.linspace(0, 1, min(rows // SEGMENT_ROWS + 2, MOST_SEGMENTS) + 1)
        places = np.round(np.sort(np.r_[inner, TAIL, 1 - TAIL]) * (rows - 1)).astype(np.intp)
        self.knots = np.empty((features, len(places)))
        self.masses, self.gaps, self.crossings = np.zeros((3, features, len(places) - 1))
        for j in range(features):
            column = np.sort(X[:, j])
            knots = np.unique(column[places])
            self.knots[j], self.knots[j, : len(knots)] = knots[-1], knots
            if len(knots) == 1:
                continue
            below, up_to = (column.searchsorted(knots, side) / rows for side in ("left", "right"))
            masses, middles = np.diff(below + up_to) / 2, (up_to[:-1] + below[1:]) / 2
            gaps = _log_lengths(knots) - np.log(masses)
            gaps = np.clip(gaps - np.sort(gaps)[(len(gaps) - 1) // 2], -WIDEST_GAP, WIDEST_GAP)
            used = j, slice(len(masses))
            self.masses[used], self.gaps[used] = masses, gaps - np.average(gaps, weights=masses)
            self.crossings[used] = 2 * middles * (1 - middles)
        self.middles = np.count_nonzero(self.masses, axis=1) // 2

    def places(self, X: Doubles) -> Doubles:
        """Return the index of each value's segment, plus how far along it the value lies."""
        last = np.count_nonzero(self.masses, axis=1, keepdims=True)
        heights = np.minimum(np.arange(float(self.knots.shape[1])), last)
        return Embedding(self.knots, heights, None)(X)

    def spreads(self, rises: Doubles) -> Doubles:
        """Return about the mean difference between two rows, in each column."""
        spreads: Doubles = np.einsum("jk,jk->j", rises, self.crossings)
        return spreads

    def widths(self, embedding: Embedding) -> Doubles:
        """Return each column's σ in its own units: a geometric mean over the rows, or infinity."""
        totals = self.masses.sum(axis=1)
        with np.errstate(all="ignore"):
            logs = _log_lengths(self.knots) - np.log(embedding.rises())
            means = np.where(self.masses > 0, self.masses * logs, 0).sum(axis=1) / totals
            return np.where(totals > 0, np.exp(means), np.inf)


def _log_lengths(knots: Doubles) -> Doubles:
    with np.errstate(over="ignore"):
        logs: Doubles = np.log(np.minimum(np.diff(knots), np.finfo(float).max))
    return logs
