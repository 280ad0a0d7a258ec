"""The one dual problem behind every support vector machine, and the record of a solve.

That is: minimise ½ βᵀKβ - targetᵀβ + ε‖β‖₁ over lower ≤ β ≤ upper, with Σβ fixed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._optim.control import Control
from mlfast._solvers.hinge.problem import HingeProblem


@dataclass(kw_only=True)
class DualSettings(Control):
    """A `max_iter` of -1 is automatic."""

    shrinking: bool
    cache_bytes: int
    keeps_interrupted: bool = True  # whether a fit that the watcher stops will be used

    @property
    def step_limit(self) -> float:
        """`max_iter`, or infinity if that is automatic."""
        return self.max_iter if self.max_iter >= 0 else math.inf

    def shared_by(self, jobs: int) -> DualSettings:
        """Return the settings for each of `jobs` that may run at once."""
        # What is cached decides the last bits, so a share must not depend on the threads.
        return self.but(cache_bytes=self.cache_bytes // jobs) if jobs > 1 else self


class Dual(NamedTuple):
    """The outcome of one solve. After a stop, the residuals mean nothing."""

    coefs: Doubles
    residuals: Doubles
    intercept: float
    steps: int
    converged: bool
    stopped: bool  # by the budget of steps or the watcher
    interrupted: bool  # by the watcher
    slopes: Matrix | None = None  # one row, under the linear kernel


class Problem(NamedTuple):
    """The dual problem on some `rows` of a kernel matrix."""

    rows: Indices
    target: Doubles
    lower: Doubles
    upper: Doubles
    epsilon: float = 0.0

    def take(self, members: Indices) -> Problem:
        rows, target, lower, upper, epsilon = self
        return Problem(rows[members], target[members], lower[members], upper[members], epsilon)

    def sample(self, size: int) -> Indices:
        """Return up to `size` members, ascending, that span the targets and so hold each class."""
        count = len(self.rows)
        if size >= count:
            return np.arange(count)
        picks = np.arange(size) * (count - 1) // (size - 1)
        return np.sort(self.target.argsort(kind="stable")[picks])

    def best_intercept(self, residuals: Doubles, total: float = 0.0) -> float:
        """Return the intercept of least loss, given each row's residual and Σβ.

        Each row asks for the bound on its side of the intercept, and those must add up to Σβ.
        """
        corners = np.concatenate([residuals - self.epsilon, residuals + self.epsilon])
        drops = np.concatenate([self.upper, -self.lower])
        counted = np.flatnonzero(drops)  # half of them, in a classification
        order = counted[corners[counted].argsort()]
        passed = np.cumsum(drops[order])
        place = passed[:-1].searchsorted(self.upper.sum() - total)
        return float(corners[order[place]])

    def as_hinge(self) -> HingeProblem:
        """Return its losses, which do not depend on the kernel."""
        return HingeProblem(self.target, self.lower, self.upper, self.epsilon)
