"""How well an embedding and a penalty suit a table, as some of its blocks of rows estimate that.

For a table of m rows, the objective blends two negative log likelihoods, each at its best scale:

    (m / 2) log(mean of w r²)                          of the leave-one-out errors r
    (m / 2) (log(yᵀθ / rows) - log det A / rows)       of a Gaussian process

The first does not take the noise to be normal or the same everywhere, and predicts far better on
thousands of rows. The second charges for a flexible kernel, without which tens of rows are overfit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import RadialKernel
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.widths.block import Block
from mlfast._solvers.widths.copies import originals
from mlfast._solvers.widths.embedding import Embedding, Segments
from mlfast._solvers.widths.neighbours import BLOCK_ROWS, Neighbours

STEP_BLOCKS = 8
# On a table of this many rows, the two likelihoods have equal shares.
EVEN_ROWS = 300
# A mean squared error below this is perfect, for targets of unit variance.
NO_ERROR = 1e-12


class Table:
    """The rows to learn from. The targets are centred, and the weights have a mean of about 1."""

    def __init__(self, X: Doubles, targets: Doubles, weights: Doubles) -> None:
        self.weights, self.originals = weights, originals(X, targets)
        self.features, self.segments, self.neighbours = X.shape[1], Segments(X), Neighbours(X)
        # How far each counts as a row. A copy or a light row would pass for a lack of noise.
        self.shares = np.minimum(weights, 1) / np.bincount(self.originals)[self.originals]
        self._columns = self.segments.places(X), np.ascontiguousarray(targets), weights
        self._spare: list[list[Block]] = []

    @contextmanager
    def room(self) -> Iterator[list[Block]]:
        """Lend the room for one step. Only steps that run side by side need more than one."""
        try:
            room = self._spare.pop()
        except IndexError:
            rows = min(len(self.weights), BLOCK_ROWS)
            room = [Block(*self._columns, rows) for _ in range(STEP_BLOCKS)]
        yield room
        self._spare.append(room)


class Objective:
    """The objective of `count` rows of the table. It needs its `room` for as long as it lives."""

    def __init__(
        self,
        table: Table,
        room: list[Block],
        count: int,
        blocks: Sequence[Indices],
        kernel: RadialKernel,
        embedding: Embedding,
        alpha: float,
        threads: int,
    ) -> None:
        def fit(pair: tuple[Block, Indices]) -> tuple[float, float, float]:
            return pair[0].fit(pair[1], kernel, embedding.heights, embedding.mixing, alpha)

        sums = []
        for first in range(0, len(blocks), STEP_BLOCKS):
            sums += parallel_map(fit, zip(room, blocks[first:], strict=False), threads)
        squares, norm, volume = (float(sum(each)) for each in zip(*sums, strict=True))
        members = np.concatenate(blocks)
        weight, rows = float(table.weights[members].sum()), float(table.shares[members].sum())
        # What does not count as a row adds about log alpha to the volume, which is taken out.
        self._blocks, self._uncounted = room[: len(blocks)], len(members) - rows
        volume -= self._uncounted * math.log(alpha)
        self.error, amplitude = squares / weight + NO_ERROR, norm / rows + NO_ERROR
        process = count / 2 * EVEN_ROWS / (EVEN_ROWS + count)
        errors = count / 2 - process
        self.value = errors * math.log(self.error) + process * (math.log(amplitude) + volume / rows)
        self._slopes = errors / weight, process / rows / amplitude, process / rows

    def gradient(self, error: float, threads: int) -> tuple[float, Doubles, Doubles]:
        """Differentiate `value`, at this mean squared error, in log alpha, heights and mixing.

        That needs an objective of at most STEP_BLOCKS blocks.
        """
        squares, norm, volume = self._slopes
        parts: Any = parallel_map(
            lambda block: block.gradient(squares / error, norm, volume), self._blocks, threads
        )
        in_alpha, in_heights, in_mixing = (sum(p[1:], p[0]) for p in zip(*parts, strict=True))
        return in_alpha - volume * self._uncounted, in_heights, in_mixing
