"""Learn an embedding and a penalty on blocks of near rows, by Adam (Kingma and Ba 2015).

Priors are added to the objective, which pull every column toward one width, a plain warp and no
mixing. So a small table gets a simple model, and a large one may leave it. A step sees the same
number of rows, however many there are.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import RadialKernel
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.objective import STEP_BLOCKS, Objective, Table

Part = TypeVar("Part")

# These were chosen on twenty tables of 300 to 20,000 rows. Halving or doubling any changes little.
STEPS_PER_CUT = 6  # at most; the rows are then cut into blocks afresh
RATE, USUAL_STEPS = 0.2, 60  # a shorter descent takes longer steps
MOMENTUM, MEMORY = 0.7, 0.9  # short, as a descent has only tens of steps
FIRST_ALPHA = 0.05
# Below this, the system of all rows may be too near singular to solve.
SMALLEST_ALPHA = 1e-6
# Beyond this many columns, mixing them costs more than all the rest, and mostly fits noise.
MIXED_FEATURES = 100
# From long widths, a wave looks like noise. So widths that are shorter by each power of this are
# tried too, and one is the start if its error is below this share of theirs and of a constant's.
SHORTER, CLEARLY_BETTER = 3.0, 0.7


class Parameters(NamedTuple, Generic[Part]):
    """The parts of one vector, which starts at 0. All but the last two are logarithms."""

    alpha: Part
    scale: Part  # of all columns
    columns: Part
    segments: Part
    linearity: Part  # of each column: -½ gives its ranks, and ½ its values
    mixing: Part  # what is added to the identity


# Each part's step, as a multiple of RATE, and the strength of its prior, log cosh.
RATES = Parameters(alpha=1.5, scale=1.0, columns=1.0, segments=0.5, linearity=0.5, mixing=0.3)
PRIORS = Parameters(alpha=0.1, scale=0.1, columns=1.5, segments=8.0, linearity=2.0, mixing=200.0)


class Descent:
    """One kernel's parameters, on their way through `steps` steps on some `rows` of a table."""

    def __init__(
        self,
        table: Table,
        rows: Indices,
        kind: type[RadialKernel],
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.table = table
        self.kernel = kind.of_unit_width()
        self.steps = steps
        self.taken = 0
        self._row_sets = table.neighbours.row_sets(rows)
        self._rng = np.random.default_rng(rng.integers(2**63))  # it may run beside other descents
        segments, features = table.segments, len(table.segments.knots)
        # The Laplacian's merit is that it treats each column apart.
        mixed = features if kind.power == 2 and 1 < features <= MIXED_FEATURES else 0
        column = features, 1
        self._shapes = (1,), (1,), column, segments.masses.shape, column, (mixed, mixed)
        sizes = [math.prod(shape) for shape in self._shapes]
        self._slices = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self._rates = np.repeat(RATES, sizes) * RATE * max(USUAL_STEPS / steps, 1) ** 0.5
        self._priors = np.repeat(PRIORS, sizes)
        self.vector, self._momentum, self._squares = np.zeros((3, sum(sizes)))
        # At first, two rows lie about one width apart.
        masses = segments.masses * table.emphasis[:, None]
        spreads = segments.spreads(masses * np.exp(segments.gaps / 2))
        self._masses = masses / ((spreads**kind.power).sum() ** (1 / kind.power) or 1)
        self._shortening = 0.0  # the logarithm of the factor by which the start has moved
        self._queue: list[Indices] = []
        self.error = 1.0  # the recent mean squared error

    @property
    def alpha(self) -> float:
        return FIRST_ALPHA * math.exp(self.vector[0])

    def embedding(self) -> Embedding:
        parts, segments = self._parts(self.vector), self.table.segments
        logs = (
            parts.scale + parts.columns + parts.segments + (parts.linearity + 0.5) * segments.gaps
        )
        logs += self._shortening
        mixing = parts.mixing + np.eye(len(parts.mixing)) if parts.mixing.size else None
        return Embedding(segments.knots, segments.heights(self._masses * np.exp(logs)), mixing)

    def with_kernel(self, kind: type[RadialKernel]) -> Descent:
        """Return a descent that goes on from here, through the same blocks, with another kernel."""
        other = copy.copy(self)
        other.kernel, other._rng = kind.of_unit_width(), copy.deepcopy(self._rng)
        return other

    @property
    def rows(self) -> int:
        return len(self._row_sets[-1])

    def rewind(self, rows: Indices, steps: int) -> None:
        """Let the last steps be taken again, on other rows."""
        self._row_sets = self.table.neighbours.row_sets(rows)
        self._queue = []
        self.taken -= steps

    def vector_for(self, other: Descent) -> Doubles:
        """Return the vector that gives this embedding in a descent with another start."""
        vector = self.vector.copy()
        self._parts(vector).scale[:] += self._shortening - other._shortening
        return vector

    def cut(self) -> list[Indices]:
        """Return some blocks of rows that are near under the present widths."""
        spreads = self.table.segments.spreads(self.embedding().rises())
        blocks = self.table.neighbours.blocks(self._row_sets, spreads, self._rng)
        return blocks[: STEPS_PER_CUT * STEP_BLOCKS]

    def loss(self, blocks: Sequence[Indices], threads: int) -> float:
        with self._objective(blocks, self.embedding(), threads) as objective:
            return objective.value

    def gradient(self, blocks: Sequence[Indices], threads: int) -> Doubles:
        """Return the gradient of `loss` in `vector`, and update `error`."""
        embedding = self.embedding()
        with self._objective(blocks, embedding, threads) as objective:
            # The recent error sets the scale, or a step of easy rows would count as much.
            kept = MOMENTUM if self.taken else 0
            self.error = kept * self.error + (1 - kept) * objective.error
            in_alpha, in_heights, in_mixing = objective.gradient(self.error, threads)
        rises = np.diff(embedding.heights)
        gradient = np.empty(len(self.vector))
        parts = self._parts(gradient)
        # A rise lifts every later knot. That all heights then shift alike moves no distance.
        parts.segments[:] = np.cumsum(in_heights[:, :0:-1], axis=1)[:, ::-1] * rises
        parts.columns[:] = parts.segments.sum(axis=1, keepdims=True)
        parts.linearity[:] = (parts.segments * self.table.segments.gaps).sum(axis=1, keepdims=True)
        parts.alpha[:], parts.scale[:], parts.mixing[:] = in_alpha, parts.columns.sum(), in_mixing
        np.fill_diagonal(parts.mixing, 0)  # the widths do that
        return gradient

    def advance(self, until: int, threads: int, stop: Callable[[int, float], bool]) -> None:
        """Step until that many are taken, or until `stop(taken, root mean squared error)`."""
        while self.taken < min(until, self.steps):
            if not self.taken:
                self._choose_start(threads)
            self._queue = self._queue or self.cut()
            # Steps of equal size, so that none is left with a block or two.
            count = len(self._queue) // -(-len(self._queue) // STEP_BLOCKS)
            blocks, self._queue = self._queue[:count], self._queue[count:]
            self._move(self.gradient(blocks, threads))
            if stop(self.taken, math.sqrt(self.error)):
                return

    def _choose_start(self, threads: int) -> None:
        """Try shorter widths, for as long as rows would still have neighbours within one."""
        emphasis = self.table.emphasis[self.table.segments.masses.any(axis=1)]
        features = emphasis.sum() ** 2 / (np.square(emphasis).sum() or 1)  # that count
        tries = int(math.log(self.rows) / max(features, 1) / math.log(SHORTER))
        if not tries:
            return
        blocks = self.cut()[:STEP_BLOCKS]
        errors = []
        for power in range(tries + 1):
            self._shortening = power * math.log(SHORTER)
            with self._objective(blocks, self.embedding(), threads) as objective:
                errors.append(objective.error)
        best = int(np.argmin(errors))
        is_better = errors[best] < CLEARLY_BETTER * min(errors[0], 1)
        self._shortening = best * math.log(SHORTER) * is_better

    def _move(self, gradient: Doubles) -> None:
        """Take Adam's step. Arrays are replaced, never changed, as descents may share them."""
        gradient = gradient + self._priors * np.tanh(self.vector)
        rates = self._rates * min(2 * (1 - self.taken / self.steps), 1)
        self.taken += 1
        self._momentum = MOMENTUM * self._momentum + (1 - MOMENTUM) * gradient
        self._squares = MEMORY * self._squares + (1 - MEMORY) * gradient**2
        # The 1 is a gradient that chance alone would give, and is not to be magnified.
        sizes = np.sqrt(self._squares / (1 - MEMORY**self.taken)) + 1
        self.vector = self.vector - rates * self._momentum / (1 - MOMENTUM**self.taken) / sizes
        parts = self._parts(self.vector)
        np.maximum(parts.alpha, math.log(SMALLEST_ALPHA / FIRST_ALPHA), out=parts.alpha)
        np.clip(parts.linearity, -1, 0.5, out=parts.linearity)

    def _parts(self, vector: Doubles) -> Parameters[Doubles]:
        pieces = zip(self._slices, self._shapes, strict=True)
        return Parameters(*(vector[piece].reshape(shape) for piece, shape in pieces))

    @contextmanager
    def _objective(
        self, blocks: Sequence[Indices], at: Embedding, threads: int
    ) -> Iterator[Objective]:
        with self.table.workspace() as workspace:
            yield Objective(
                self.table, workspace, self.rows, blocks, self.kernel, at, self.alpha, threads
            )
