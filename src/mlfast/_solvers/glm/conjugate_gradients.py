"""Hestenes and Stiefel's conjugate gradients, with a preconditioner, for a Newton step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import Solver

MAX_STEPS = 500


class Progress(NamedTuple):
    taken: int  # steps
    left: float  # the share of the preconditioned residual
    solution: Doubles
    rest: Doubles  # the residual
    solved: Doubles  # what the preconditioner makes of it


def conjugate_gradients(
    times: Callable[[Doubles], Doubles],
    precondition: Solver,
    wanted: Doubles,
    direction: Doubles,
    is_enough: Callable[[Progress], bool],
) -> tuple[Doubles, Doubles]:
    """Return an x for which `times(x)` is near `wanted`, and the preconditioned residual.

    `direction` is the preconditioner's solution. It and `wanted` are overwritten. `is_enough` is
    asked after each step.
    """
    solution, rest, solved = np.zeros_like(direction), wanted, np.zeros_like(direction)
    first = size = inner(rest, direction)
    for taken in range(MAX_STEPS):
        change = times(direction)
        curvature = inner(direction, change)
        if not (curvature > 0 and size > 0):
            return solution if taken else direction, solved
        rest -= np.multiply(change, size / curvature, out=change)
        solution += np.multiply(direction, size / curvature, out=change)
        solved = precondition(rest)
        before, size = size, inner(rest, solved)
        if is_enough(Progress(taken + 1, max(size / first, 0) ** 0.5, solution, rest, solved)):
            break
        direction *= size / before
        direction += solved
    return solution, solved
