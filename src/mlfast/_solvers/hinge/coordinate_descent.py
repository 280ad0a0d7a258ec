"""Coordinate descent on a linear support vector machine's dual, in the columns as they are."""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import SUM_ROUNDING
from mlfast._solvers.hinge.dual_descent import DualDescent
from mlfast._solvers.hinge.problem import Answer, HingeProblem, Iterate
from mlfast._solvers.hinge.row_space import RowSpace

# It converges in tens of sweeps, or else very slowly. It has stalled if so many do not halve its
# least violation.
IDLE_SWEEPS = 30
FREE_IDLE_SWEEPS = 120  # a free intercept swings about for longer
TALL_IDLE_SWEEPS = 3
# It beats Newton's method on a tall table only if no more than this share of the rows support it.
# A sweep that leaves under the other share of them is not idle.
LARGEST_SUPPORT, SHRINKING_SUPPORT = 1 / 3, 0.93
CONFIRMING_SWEEPS = 5  # in which to prove an active set's answer
MOST_ACTIVE_SETS = 4  # each of which may leave out a row that matters
# The penalty on Σβ under a free intercept, as a share of the mean ‖x‖². More shortens every step.
RHO_SHARE = 0.05


def descend(
    rows: RowSpace,
    problem: HingeProblem,
    intercept_scaling: float,
    tol: float,
    gap_tol: float,
    is_tall: bool = False,
) -> Iterator[Iterate]:
    """Yield each sweep's iterate, until it stalls. A scaling of 0 means no intercept.

    The squared hinge goes on from an active set's answer. On a table that `is_tall`, another
    method is at hand, so it gives up sooner.
    """
    target, lower, upper, epsilon, total, ridge, _ = problem.with_margin(gap_tol)
    arrays = target, lower, upper, np.zeros(len(target)) if ridge is None else ridge
    if intercept_scaling == math.inf:
        descent = DualDescent(rows.table, *arrays, epsilon, RHO_SHARE, total, rows.squares)
        patience = FREE_IDLE_SWEEPS
    else:
        descent = DualDescent(
            rows.table, *arrays, epsilon, intercept_scaling**2, None, rows.squares
        )
        patience = TALL_IDLE_SWEEPS if is_tall else IDLE_SWEEPS
    judge = partial(_judge, descent, problem, intercept_scaling)
    sweep_tol = tol
    least = math.inf
    idle = support = 0
    active_sets = 1 if rows.is_whole else MOST_ACTIVE_SETS
    while idle < patience:
        violation = descent.sweep(sweep_tol)
        if is_tall:
            earlier, support = support, int(np.count_nonzero(descent.beta))
            if support > LARGEST_SUPPORT * len(target):
                return
            idle -= support < SHRINKING_SUPPORT * earlier
        answer = cache(judge) if violation <= sweep_tol else judge
        yield Iterate(1, violation, violation <= sweep_tol, answer)
        if violation <= sweep_tol:  # the gap of a hinge is in proportion to the violation
            shortfall = (gap_tol / max(answer().residual, 1e-100)) ** 2
            sweep_tol = violation * min(max(shortfall, 0.01), 1) / 2
        idle += 1
        if violation < least / 2:
            least = violation
            idle = 0
        if idle == patience and active_sets and ridge is not None and intercept_scaling < math.inf:
            beta = rows.solve(problem, intercept_scaling**2, descent.beta, descent.scores)
            if beta is not None:
                descent.assign(beta)
                idle = max(patience - CONFIRMING_SWEEPS, 0)
            active_sets -= 1


def _judge(descent: DualDescent, problem: HingeProblem, intercept_scaling: float) -> Answer:
    is_free = intercept_scaling == math.inf
    if is_free:
        descent.assign(problem.balanced(descent.beta))
    coef = descent.coef.copy()
    intercept = descent.intercept
    beta = descent.beta.copy()
    errors = problem.target - descent.scores()
    penalty = (inner(coef, coef) + (intercept / (intercept_scaling or 1)) ** 2) / 2
    answer = problem.answer(coef, intercept, beta, errors, penalty)
    if is_free and abs(beta.sum() - problem.total) > SUM_ROUNDING * abs(beta).sum():
        return answer._replace(residual=math.inf)
    return answer
