"""Win back the digits that a least-squares solution has lost, by Newton steps on the rows.

A step on the gradient in the working precision costs two matrix products, and is mostly enough. One
in twice the precision costs ten times as much for each target, and always is.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.least_squares.exact_gradient import exact_descent_direction, exact_intercepts
from mlfast._solvers.least_squares.residual_pass import sum_residuals
from mlfast._solvers.moments.covariance import PASS_TARGETS, Moments
from mlfast._solvers.moments.normal_equations import NormalEquations
from mlfast._solvers.moments.standard_form import LinearSolution, StandardForm

# Each gains at least three digits, so this many are reached only when rounding has the last word.
MAX_REFINEMENTS = 6
# For fewer targets, an exact pass takes little longer than reading the rows.
FEWEST_PLAIN_TARGETS = 4


class Solver(NamedTuple):
    """A first solution, in units, and what improves it. `inverse` maps gradients to steps."""

    slopes: Doubles
    rank: int
    inverse: Callable[[Doubles], Doubles]
    condition: float


def solve_accurately(
    table: Table,
    moments: Moments,
    whole: StandardForm,
    system: NormalEquations,
    alpha: float,
    rank: int,
) -> LinearSolution:
    """Solve a `usable` system, and refine each target for as long as it is in doubt."""
    n, intercept = table.n_features, system.intercept
    first = system.regress()
    solution = whole.solution(first.slopes, rank)

    def improve(which: Indices) -> None:
        form = StandardForm(moments.of_targets(which), n, intercept, alpha)
        slopes = first.slopes[which]
        if len(which) >= FEWEST_PLAIN_TARGETS and not table.sparse:
            theta = with_intercepts(form, slopes)
            downhill, squares = sum_residuals(
                _part(table, which), 1 / form.unit, form.centre, theta
            )
            step = _newton_step(form, system.solve, theta, downhill)
            solution.coef[which], solution.intercept[which], *_ = _finish(form, theta, step, rank)
            left = system.doubts_a_step(first, which, np.sqrt(squares / form.weight))
            if not left.any():
                return
            which, slopes = which[left], (theta + step)[left, 1:]
            form = StandardForm(moments.of_targets(which), n, intercept, alpha)
        solver = Solver(slopes, rank, system.solve, system.condition)
        exact = refine(_part(table, which), form, solver)
        solution.coef[which], solution.intercept[which] = exact.coef, exact.intercept

    parallel_map(improve, _batches(np.flatnonzero(first.doubtful)), table.threads)
    return solution


def refine(table: Table, form: StandardForm, solver: Solver) -> LinearSolution:
    """Take Newton steps on the exact gradient. Each shrinks the error by about ε × `condition`."""
    spread = form.spread[: form.n]
    theta = with_intercepts(form, solver.slopes)
    step, previous = np.zeros_like(theta), np.inf
    for _ in range(MAX_REFINEMENTS):
        theta += step
        downhill = exact_descent_direction(table, 1 / form.unit, form.centre, theta)
        step = _newton_step(form, solver.inverse, theta, downhill)
        sizes = np.abs(theta[:, 1:] * spread).max(axis=1)
        change = (np.abs(step[:, 1:] * spread).max(axis=1) / np.where(sizes, sizes, 1)).max()
        # Six spare digits serve the coefficients that are far smaller than the largest.
        if change * solver.condition < 1e-6 or change > previous / 2:
            break
        previous = change
    return _finish(form, theta, step, solver.rank)


def residual_sizes(table: Table, form: StandardForm, slopes: Doubles) -> Doubles:
    """Return each target's root mean square residual, in its unit."""
    theta, n = with_intercepts(form, slopes), form.n

    def measure(which: Indices) -> Doubles:
        columns = np.append(np.arange(n), n + which)
        scale, centre = 1 / form.unit[columns], form.centre[columns]
        return sum_residuals(_part(table, which), scale, centre, theta[which])[1]

    squares = parallel_map(measure, _batches(np.arange(len(theta))), table.threads)
    return np.sqrt(np.concatenate(squares) / form.weight)


def with_intercepts(form: StandardForm, slopes: Doubles) -> Doubles:
    """Return θ about the centre, with a row for each target."""
    theta = np.empty((len(slopes), form.n + 1))
    with blas_call():
        theta[:, 0] = form.intercept * (form.mean[form.n :] - slopes @ form.mean[: form.n])
    theta[:, 1:] = slopes
    return theta


def _batches(targets: Indices) -> list[Indices]:
    return np.array_split(targets, math.ceil(len(targets) / PASS_TARGETS)) if len(targets) else []


def _part(table: Table, which: Indices) -> Table:
    """Copy the targets only if they are not neighbours."""
    is_run = which[-1] - which[0] < len(which)
    return table.with_targets(slice(which[0], which[-1] + 1) if is_run else which)


def _newton_step(
    form: StandardForm, inverse: Callable[[Doubles], Doubles], theta: Doubles, sums: Doubles
) -> Doubles:
    """`sums` holds Σ w (y − h(x)) (1, x) for each target."""
    downhill, mean = sums / form.weight, form.mean[: form.n] * form.intercept
    penalty = form.damping * (form.damping * theta[:, 1:])
    step = np.empty_like(theta)
    step[:, 1:] = inverse(downhill[:, 1:] - downhill[:, :1] * mean - penalty)
    with blas_call():
        step[:, 0] = form.intercept * (downhill[:, 0] - step[:, 1:] @ mean)
    return step


def _finish(form: StandardForm, theta: Doubles, step: Doubles, rank: int) -> LinearSolution:
    intercepts = exact_intercepts(theta, step, form.centre)
    return form.in_user_units(theta[:, 1:] + step[:, 1:], intercepts, rank)
