"""The rows that a kernel is learned from, in the forms that all its descents share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._solvers.widths.embedding import Segments
from mlfast._solvers.widths.neighbours import BLOCK_ROWS, Neighbours
from mlfast._solvers.widths.objective import Objective


class Table:
    """The rows to learn from. The targets are centred, and the weights have a mean of about 1.

    A feature's first width is divided by its `emphasis`. The `scarcity` of classes, from 0 to 1,
    holds the widths together.
    """

    def __init__(
        self,
        X: Doubles,
        targets: Doubles,
        weights: Doubles,
        originals: Indices,
        emphasis: Doubles,
        scarcity: float = 0.0,
    ) -> None:
        self.emphasis = emphasis ** (1 - scarcity)
        self.scarcity = scarcity
        self.weights = weights
        self.features = X.shape[1]
        self.segments = Segments(X)
        self.neighbours = Neighbours(X, originals)
        # How far each counts as a row. A copy or a light row would pass for a lack of noise.
        shares = np.minimum(weights, 1) / np.bincount(originals)[originals]
        self._columns = self.segments.places(X), np.ascontiguousarray(targets), weights, shares
        self._spare: list[Objective] = []

    @contextmanager
    def objective(self) -> Iterator[Objective]:
        """Lend a workspace. Only descents that run side by side need more than one."""
        try:
            objective = self._spare.pop()
        except IndexError:
            objective = Objective(*self._columns, min(len(self.weights), BLOCK_ROWS))
        yield objective
        self._spare.append(objective)
