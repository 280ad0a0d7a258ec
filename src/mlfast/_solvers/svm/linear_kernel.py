"""The dual problem under the linear kernel: by pair updates, or in the space of the features.

Either way, a solve has converged when its duality gap is within a share tol of its objective, and
no pair of rows violates the optimality conditions by more than tol, or than rounding allows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from mlfast._data.rows import as_doubles, squared_norms, take_rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.operator import combine_rows
from mlfast._linalg.vectors import inner
from mlfast._optim.newton import ROUNDED_RESIDUAL
from mlfast._solvers.glm.classifiers import Objective
from mlfast._solvers.glm.scaling import Survey
from mlfast._solvers.hinge.problem import HingeProblem
from mlfast._solvers.hinge.support_vectors import LinearMachine
from mlfast._solvers.svm.problem import Dual, DualSettings, Problem

# With fewer rows, pair updates on the kernel's entries take less than the others' overhead.
FEWEST_TALL_ROWS = 2000  # for the interior-point method
FEWEST_WIDE_ROWS = 200  # for coordinate descent
# But their number grows with Σ bound ‖x‖², and at this much they take 10 ms on any number of rows.
MOST_PAIR_TRACE = 1e5
# They take about ten steps for each row, or else very many. Their budget is the sum of these.
PAIR_STEPS_PER_ROW = 100
FEWEST_PAIR_STEPS = 20_000
# If the gap is still wide, they go on this many times,
TIGHTENINGS = 4
# each to at least this share of the last tol.
TIGHTEST_SHARE = 0.01
# The automatic bound on iterations in the space of the features, where hundreds are many.
MOST_ITERATIONS = 5000

ByPairs: TypeAlias = Callable[[Problem, DualSettings, Doubles | None, Doubles | None], Dual]


def solve_linear(
    Y: Matrix,
    problem: Problem,
    settings: DualSettings,
    by_pairs: ByPairs,
    coefs: Doubles | None,
    residuals: Doubles | None,
) -> Dual:
    """Do as `solver.solve`, for the problem's rows of Y. The result has slopes."""
    is_whole = len(problem.rows) == Y.shape[0] and (np.diff(problem.rows) == 1).all()
    X = as_doubles(Y if is_whole else take_rows(Y, problem.rows))
    hinge = _pose(X, problem, coefs)
    table = Table(X, None, None, settings.threads)
    survey = cache(partial(Survey.of, X, None, table.threads))
    budget = settings.max_iter if settings.max_iter >= 0 else MOST_ITERATIONS
    control = settings.but(max_iter=budget, tol=settings.tol / 2)  # for each row of a pair
    machine = LinearMachine(table, survey, hinge, Objective(1, True), control, settings.tol**0.5)
    is_wide = not machine.has_cheap_hessian()
    if is_wide and table.sparse and table.n_rows >= FEWEST_WIDE_ROWS and machine.descend():
        return _as_dual(machine, 0)
    steps = 0
    if is_wide or _suits_pairs(X, hinge):
        is_limited = settings.max_iter >= 0
        left = settings.but(max_iter=budget - machine.n_iter) if is_limited else settings
        dual = _try_pairs(X, problem, hinge, left, by_pairs, coefs, residuals)
        if dual.converged or dual.stopped:
            return dual._replace(steps=dual.steps + machine.n_iter)
        steps = dual.steps
        machine.control = control.after(steps) if is_limited else control
    machine.finish()
    return _as_dual(machine, steps)


def _as_dual(machine: LinearMachine, pair_steps: int) -> Dual:
    best = machine.best
    stopped = machine.stopped and not machine.converged
    return Dual(
        coefs=best.beta,
        residuals=best.errors + best.intercept,
        intercept=best.intercept,
        steps=pair_steps + machine.n_iter,
        converged=machine.converged,
        stopped=stopped,
        interrupted=stopped and machine.n_iter < machine.control.max_iter,
        slopes=as_row(best.coef, machine.table.X),
    )


def _pose(X: Matrix, problem: Problem, start: Doubles | None) -> HingeProblem:
    hinge = problem.as_hinge()
    if start is None or problem.target.any():
        return hinge
    # The objective of one class may be 0. Its size is then the effect of one β on its own score,
    # or 1, in which tol is measured.
    effect = min(float(np.median(problem.upper * squared_norms(X))), 1) or 1
    return hinge._replace(total=float(start.sum()), floor=effect * float(problem.upper.sum()))


def _suits_pairs(X: Matrix, hinge: HingeProblem) -> bool:
    """Tell whether they are worth a try, though the interior-point method is affordable."""
    m, n = X.shape
    if hinge.epsilon and np.ptp(hinge.target) <= 2 * hinge.epsilon:  # then β = 0, at once
        return True
    if m < 2 * n:
        return True
    weighted_trace = inner(hinge.upper - hinge.lower, squared_norms(X))
    return m < FEWEST_TALL_ROWS and weighted_trace <= MOST_PAIR_TRACE


def _try_pairs(
    X: Matrix,
    problem: Problem,
    hinge: HingeProblem,
    settings: DualSettings,
    by_pairs: ByPairs,
    coefs: Doubles | None,
    residuals: Doubles | None,
) -> Dual:
    """Return a solve that is neither converged nor stopped, if pair updates do not serve."""
    gap_tol = max(settings.tol**0.5, ROUNDED_RESIDUAL)
    tol = settings.tol / 2
    steps = 0
    posed = hinge.with_margin(settings.tol**0.5)
    problem = problem._replace(target=posed.target, epsilon=posed.epsilon)
    shift = posed.target - hinge.target
    residuals = None if residuals is None else residuals + shift
    budget = int(min(FEWEST_PAIR_STEPS + PAIR_STEPS_PER_ROW * len(shift), settings.step_limit))
    for _ in range(TIGHTENINGS + 1):
        left = settings.but(tol=tol, max_iter=budget - steps)
        dual = by_pairs(problem, left, coefs, residuals)
        coefs, residuals = dual.coefs, dual.residuals
        steps += dual.steps
        slopes = np.ravel(combine_rows(X, coefs[:, None], settings.threads))
        residual = math.inf
        if not dual.converged:
            break
        errors = residuals - shift - dual.intercept
        penalty = inner(slopes, slopes) / 2
        residual = hinge.answer(slopes, dual.intercept, coefs, errors, penalty).residual
        if residual <= gap_tol:
            break
        tol *= max((gap_tol / residual) ** 2 / 2, TIGHTEST_SHARE)
    return dual._replace(
        residuals=dual.residuals if dual.stopped else dual.residuals - shift,
        steps=steps,
        converged=residual <= gap_tol,
        stopped=dual.interrupted or (dual.stopped and steps >= settings.step_limit),
        slopes=as_row(slopes, X),
    )


def as_row(slopes: Doubles, X: Matrix) -> Any:
    """Keep the slopes of sparse rows sparse: there may be hundreds of pairs of classes."""
    if isinstance(X, np.ndarray):
        return slopes[None]
    used = np.flatnonzero(slopes)
    return csr_array((slopes[used], used, [0, len(used)]), shape=(1, len(slopes)))
