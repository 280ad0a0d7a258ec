"""Coordinate descent on a linear support vector machine's dual, in the columns as they are."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import SUM_ROUNDING
from mlfast._solvers.hinge.dual_descent import DualDescent
from mlfast._solvers.hinge.problem import Answer, HingeProblem, Iterate
from mlfast._solvers.hinge.row_space import solve_by_active_set

# It converges in tens of sweeps, or else very slowly. It has stalled if so many do not halve its
# least violation.
IDLE_SWEEPS = 30
FREE_IDLE_SWEEPS = 120  # a free intercept swings about for longer
CONFIRMING_SWEEPS = 5  # in which to prove an active set's answer
# The penalty on Σβ under a free intercept, as a share of the mean ‖x‖². More shortens every step.
RHO_SHARE = 0.05


def descend(
    table: Table,
    problem: HingeProblem,
    intercept_scaling: float,
    tol: float,
    gap_tol: float,
    gram: Callable[[], Doubles] | None = None,
) -> Iterator[Iterate]:
    """Yield each sweep's iterate, until it stalls. A scaling of 0 means no intercept.

    The squared hinge goes on from an active set's answer, if `gram` gives the rows' products.
    """
    target, lower, upper, epsilon, total, ridge, _ = problem.with_margin(gap_tol)
    arrays = target, lower, upper, np.zeros(len(target)) if ridge is None else ridge
    if intercept_scaling == math.inf:
        descent = DualDescent(table, *arrays, epsilon, RHO_SHARE, total)
        patience = FREE_IDLE_SWEEPS
    else:
        descent = DualDescent(table, *arrays, epsilon, intercept_scaling**2, None)
        patience = IDLE_SWEEPS
    judge = partial(_judge, descent, problem, intercept_scaling)
    sweep_tol = tol
    least = math.inf
    idle = 0
    while idle < patience:
        violation = descent.sweep(sweep_tol)
        answer = cache(judge) if violation <= sweep_tol else judge
        yield Iterate(1, violation, violation <= sweep_tol, answer)
        if violation <= sweep_tol:  # the gap of a hinge is in proportion to the violation
            shortfall = (gap_tol / max(answer().residual, 1e-100)) ** 2
            sweep_tol = violation * min(max(shortfall, 0.01), 1) / 2
        idle += 1
        if violation < least / 2:
            least = violation
            idle = 0
        if idle == patience and gram and ridge is not None and intercept_scaling < math.inf:
            constant = intercept_scaling**2
            beta = solve_by_active_set(gram(), constant, problem, descent.beta, table.threads)
            if beta is not None:
                descent.assign(beta)
                idle = patience - CONFIRMING_SWEEPS
            gram = None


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
