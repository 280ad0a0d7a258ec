"""Learn an embedding and a penalty on blocks of near rows, by Adam.

Priors are added to the objective, which pull every column toward one width, a plain warp and no
mixing. So a small table gets a simple model, and a large one may leave it. A step sees the same
number of rows, however many there are.
"""

from __future__ import annotations

import copy
import math
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import RadialKernel
from mlfast._solvers.widths.adam import descend
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.layout import Layout
from mlfast._solvers.widths.table import Table

# These were chosen on twenty tables of 300 to 20,000 rows. Halving or doubling any changes little.
STEPS_PER_CUT = 6  # at most; the rows are then cut into blocks afresh
RATE, USUAL_STEPS = 0.2, 60  # a shorter descent takes longer steps
FIRST_ALPHA = 0.05
# Below this, the system of all rows may be too near singular to solve.
SMALLEST_ALPHA = 1e-6
# Beyond this many columns, mixing them costs more than all the rest, and mostly fits noise.
MIXED_FEATURES = 100
# From long widths, a wave looks like noise. So widths that are shorter by each power of this are
# tried too, and one is the start if its error is below this share of theirs and of a constant's.
SHORTER, CLEARLY_BETTER = 3.0, 0.7
# Where classes are scarce, every prior is stronger by this many times itself.
SCARCE_PRIOR = 20.0


class Rule(NamedTuple):
    """A part's step, as a multiple of RATE, the strength of its prior, and its bounds."""

    rate: float
    prior: float
    low: float = -math.inf
    high: float = math.inf


# In the order of the layout.
RULES = {
    "alpha": Rule(1.5, 0.1, math.log(SMALLEST_ALPHA / FIRST_ALPHA)),
    "scale": Rule(1.0, 0.1),
    "columns": Rule(1.0, 1.5),
    "segments": Rule(0.5, 8.0),
    "linearity": Rule(0.5, 2.0, -1.0, 0.5),
    "mixing": Rule(0.3, 200.0),
}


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
        # At first, two rows lie about one width apart.
        masses = segments.masses * table.emphasis[:, None]
        spreads = segments.spreads(masses * np.exp(segments.gaps / 2))
        masses /= (spreads**kind.power).sum() ** (1 / kind.power) or 1
        # The Laplacian's merit is that it treats each column apart.
        mixes = kind.power == 2 and 1 < features <= MIXED_FEATURES
        self.layout = Layout(masses, segments.gaps, segments.middles, mixes)
        self._rules = np.repeat(np.transpose([*RULES.values()]), self.layout.sizes, axis=1)
        self._rules[1] *= 1 + SCARCE_PRIOR * table.scarcity
        self._rates = RATE * max(USUAL_STEPS / steps, 1) ** 0.5 * _schedule(steps)
        self._state = np.zeros((3, sum(self.layout.sizes)))
        self._shortening = 0.0  # the logarithm of the factor by which the start has moved
        self._queue: Indices = np.empty(0, np.intp)
        self.error = 1.0  # the recent mean squared error

    @property
    def alpha(self) -> float:
        return FIRST_ALPHA * math.exp(self.vector[0])

    @property
    def vector(self) -> Doubles:
        vector: Doubles = self._state[0]
        return vector

    def embedding(self) -> Embedding:
        heights, mixing = self.layout.embed(self.vector, self._shortening)
        return Embedding(self.table.segments.knots, heights, mixing)

    def with_kernel(self, kind: type[RadialKernel]) -> Descent:
        """Return a descent that goes on from here, through the same blocks, with another kernel."""
        other = copy.copy(self)
        other.kernel, other._rng = kind.of_unit_width(), copy.deepcopy(self._rng)
        other._state = self._state.copy()
        return other

    @property
    def rows(self) -> int:
        return len(self._row_sets[-1])

    def rewind(self, rows: Indices, steps: int) -> None:
        """Let the last steps be taken again, on other rows."""
        self._row_sets = self.table.neighbours.row_sets(rows)
        self._queue = self._queue[:0]
        self.taken -= steps

    def vector_for(self, other: Descent) -> Doubles:
        """Return the vector that gives this embedding in a descent with another start."""
        vector = self.vector.copy()
        vector[[*RULES].index("scale")] += self._shortening - other._shortening
        return vector

    def cut(self, steps: int = STEPS_PER_CUT) -> Indices:
        """Return the blocks of up to so many steps, of rows that the present widths put near."""
        spreads = self.table.segments.spreads(self.embedding().rises())
        return self.table.neighbours.steps(self._row_sets, spreads, steps, self._rng)

    def evaluate(self, steps: Indices, threads: int) -> tuple[float, float]:
        """Return the objective and the mean squared error."""
        _, heights, mixing = self.embedding()
        with self.table.objective() as objective:
            objective.pose(self.rows, steps, self.kernel)
            objective.evaluate(heights, mixing, self.alpha, threads)
            return objective.value, objective.error

    def advance(self, until: int, most: int, threads: int) -> int:
        """Take at `most` so many steps toward that many in all, and return how many it took."""
        if not self.taken:
            self._choose_start(threads)
        if not len(self._queue):
            self._queue = self.cut()
        count = min(until - self.taken, most)
        steps, self._queue = self._queue[:count], self._queue[count:]
        self.take(steps, threads)
        return len(steps)

    def take(self, steps: Indices, threads: int) -> Doubles:
        """Take these steps, and return the last one's gradient."""
        rates = self._rates[self.taken : self.taken + len(steps)]
        start = self.taken, self.error, FIRST_ALPHA, self._shortening
        with self.table.objective() as objective:
            objective.pose(self.rows, steps, self.kernel)
            self.error, gradient = descend(
                objective, self.layout, self._state, self._rules, rates, *start, threads
            )
        self.taken += len(steps)
        return gradient

    def _choose_start(self, threads: int) -> None:
        """Try shorter widths, for as long as rows would still have neighbours within one."""
        emphasis = self.table.emphasis[self.table.segments.masses.any(axis=1)]
        features = emphasis.sum() ** 2 / (np.square(emphasis).sum() or 1)  # that count
        tries = int(math.log(self.rows) / max(features, 1) / math.log(SHORTER))
        if not tries:
            return
        step = self.cut(1)
        errors = []
        for power in range(tries + 1):
            self._shortening = power * math.log(SHORTER)
            errors.append(self.evaluate(step, threads)[1])
        best = int(np.argmin(errors))
        is_better = errors[best] < CLEARLY_BETTER * min(errors[0], 1)
        self._shortening = best * math.log(SHORTER) * is_better


def _schedule(steps: int) -> Doubles:
    """Return each step's share of the full rate, which falls through the second half."""
    return np.minimum(2 * (1 - np.arange(steps) / steps), 1)
