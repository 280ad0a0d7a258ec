"""What the solvers of the kernel models are given, and what they give back.

A solution's residual is measured afresh from the kernel, unless the fit has run out of time.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._runtime.pool import with_alarm

Result = TypeVar("Result")

# If rounding keeps the residual above this, the solution is not worth returning.
TRUSTED_RESIDUAL = 1e-4
# A change in an objective below this share of it may be rounding.
ROUNDING = 1e-13
# A line search wants this share of the gain that the slope promises; a Newton step gets a half.
ENOUGH_GAIN = 0.25
# It gives up at this share of a step.
SHORTEST_STEP = 1e-9


class SingularError(ArithmeticError):
    """The penalty is too weak to make the system solvable in float64."""


class OutOfTimeError(Exception):
    """Raised in the middle of any long step, once, when a fit passes its deadline."""


class SolverSettings(NamedTuple):
    penalty: float  # alpha, or 1 / C
    fit_intercept: bool
    tol: float
    max_iter: int
    threads: int
    watch: Callable[[int, float], bool] | None
    deadline: float = math.inf  # by `time.perf_counter`

    def is_overdue(self) -> bool:
        return time.perf_counter() >= self.deadline

    def must_stop(self, n_iter: int, residual: float) -> bool:
        """Report an iteration, and tell whether it has to be the last."""
        stopped = self.watch is not None and self.watch(n_iter, residual)
        return stopped or n_iter >= self.max_iter


class KernelSolution(NamedTuple):
    theta: Doubles  # a column for each score
    intercept: Doubles
    n_iter: int
    residual: float
    slopes: Doubles | None = None  # Σ θᵢ lⁱ, for a linear kernel

    def placed(self, members: NDArray[np.intp], count: int) -> KernelSolution:
        """Return it among `count` landmarks, where all but its `members` have θ = 0."""
        theta = np.zeros((count, len(self.intercept)))
        theta[members] = self.theta
        return self._replace(theta=theta)


def until(deadline: float, function: Callable[..., Result], *args: Any) -> Result:
    """Return `function(*args)`, in whose loops `OutOfTimeError` comes once after the deadline."""

    def check() -> None:
        nonlocal deadline
        if time.perf_counter() >= deadline:
            deadline = math.inf
            raise OutOfTimeError

    return with_alarm(check, function, *args) if deadline < math.inf else function(*args)


def stalled(solution: KernelSolution) -> KernelSolution:
    """Return a solution that rounding keeps from improving, if it can be trusted."""
    if not solution.residual <= TRUSTED_RESIDUAL:
        raise SingularError
    return solution
