"""How well an embedding and a penalty suit a table, as some of its blocks of rows estimate that.

For a table of m rows, the objective blends two negative log likelihoods, each at its best scale:

    (m / 2) log(mean of w r²)                          of the leave-one-out errors r
    (m / 2) (log(yᵀθ / rows) + log det S / rows)       of a Gaussian process, with S = K + alpha / w

The first does not take the noise to be normal or the same everywhere, and predicts far better on
thousands of rows. The second charges for a flexible kernel, without which tens of rows are overfit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import RadialKernel
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.widths.block import Block
from mlfast._solvers.widths.embedding import Embedding, Segments
from mlfast._solvers.widths.neighbours import BLOCK_ROWS, Neighbours

STEP_BLOCKS = 8
# On a table of this many rows, the two likelihoods have equal shares.
EVEN_ROWS = 300
# A mean squared error below this is perfect, for targets of unit variance.
NO_ERROR = 1e-12


class Table:
    """The rows to learn from. The targets are centred, and the weights have a mean of about 1.

    A feature's first width is divided by its `emphasis`.
    """

    def __init__(
        self, X: Doubles, targets: Doubles, weights: Doubles, originals: Indices, emphasis: Doubles
    ) -> None:
        self.emphasis = emphasis
        self.weights = weights
        self.features = X.shape[1]
        self.segments = Segments(X)
        self.neighbours = Neighbours(X, originals)
        # How far each counts as a row. A copy or a light row would pass for a lack of noise.
        self.shares = np.minimum(weights, 1) / np.bincount(originals)[originals]
        self._columns = self.segments.places(X), np.ascontiguousarray(targets), weights
        self._spare: list[list[Block]] = []

    @contextmanager
    def workspace(self) -> Iterator[list[Block]]:
        """Lend the blocks for one step. Only steps that run side by side need more than one set."""
        try:
            workspace = self._spare.pop()
        except IndexError:
            rows = min(len(self.weights), BLOCK_ROWS)
            workspace = [Block(*self._columns, rows) for _ in range(STEP_BLOCKS)]
        yield workspace
        self._spare.append(workspace)


class Objective:
    """The objective of `count` rows of the table. It needs its `workspace` while it lives."""

    def __init__(
        self,
        table: Table,
        workspace: list[Block],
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
            sums += parallel_map(fit, zip(workspace, blocks[first:], strict=False), threads)
        squares, norm, log_determinant = (float(sum(each)) for each in zip(*sums, strict=True))
        self._blocks = workspace[: len(blocks)]
        members = np.concatenate(blocks)
        weight = float(table.weights[members].sum())
        rows = float(table.shares[members].sum())
        # What does not count as a row adds about log alpha to log det S, which is taken out.
        self._uncounted = len(members) - rows
        log_determinant -= self._uncounted * math.log(alpha)
        self.error = squares / weight + NO_ERROR
        amplitude = norm / rows + NO_ERROR
        process_share = count / 2 * EVEN_ROWS / (EVEN_ROWS + count)
        error_share = count / 2 - process_share
        of_process = math.log(amplitude) + log_determinant / rows
        self.value = error_share * math.log(self.error) + process_share * of_process
        self._slopes = error_share / weight, process_share / rows / amplitude, process_share / rows

    def gradient(self, error: float, threads: int) -> tuple[float, Doubles, Doubles]:
        """Differentiate `value`, at this mean squared error, in log alpha, heights and mixing.

        That needs an objective of at most STEP_BLOCKS blocks.
        """
        in_squares, in_norm, in_log_determinant = self._slopes

        def differentiate(block: Block) -> tuple[float, Doubles, Doubles]:
            return block.gradient(in_squares / error, in_norm, in_log_determinant)

        parts = parallel_map(differentiate, self._blocks, threads)
        in_alpha, in_heights, in_mixing = (sum(p[1:], p[0]) for p in zip(*parts, strict=True))
        return in_alpha - in_log_determinant * self._uncounted, in_heights, in_mixing
