"""Direct least squares, with or without a ridge penalty, by the cheapest route that is accurate.

A well-conditioned table takes one pass, for its covariance. Where that would lose digits, further
passes refine the answer. Exactly dependent columns cost one more, to confirm.
Where the covariance would lose every digit, or the rank stays in doubt, a QR factor replaces it.
"""

import math
from functools import partial

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.dense import product
from mlfast._linalg.householder import PivotedQR
from mlfast._linalg.pseudoinverse import Pseudoinverse, rounding_floor, solve_damped
from mlfast._runtime.blas import blas_call
from mlfast._solvers.descent.quadratic import RowCost
from mlfast._solvers.least_squares.refinement import (
    Solver,
    refine,
    residual_sizes,
    solve_accurately,
)
from mlfast._solvers.moments.covariance import Moments, measure
from mlfast._solvers.moments.normal_equations import NormalEquations
from mlfast._solvers.moments.standard_form import LinearSolution, StandardForm

# Up to this, a covariance gives the dependence among its columns to within the rounding floor.
MAX_DEPENDENT_CONDITION = 1e5
# Below this 1 − R², a covariance gives the residuals' size to fewer than eleven digits.
LEAST_UNEXPLAINED = 1e-5
# Up to this many features, a QR pass costs no more than refinement does.
NARROW_QR = 32


def solve_table(
    table: Table, moments: Moments, intercept: bool, alpha: float
) -> tuple[LinearSolution, Moments]:
    """Solve from the table's unrooted moments. Return also those from which a fit can go on."""
    n = table.n_features
    plain, system = _factorise(moments, n, intercept, alpha, table.threads)
    form = StandardForm(moments, n, intercept, alpha)
    if plain.usable:
        solution = solve_accurately(table, moments, form, system, alpha, plain.rank)
    elif dependent := _dependent_solver(table, moments.matrix, form, plain, system):
        solution = refine(table, form, dependent)
    else:
        moments = measure(table, rooted=True)
        form = StandardForm(moments, n, intercept, alpha)
        return refine(table, form, _root_solver(moments.matrix, form, table.threads)), moments
    if not alpha and (not plain.usable or plain.unexplained < LEAST_UNEXPLAINED * plain.condition):
        moments = _with_exact_residuals(table, moments, plain.condition)
    return solution, moments


def _with_exact_residuals(table: Table, moments: Moments, condition: float) -> Moments:
    """Return rooted moments, good for standard errors where the covariance would lose digits.

    The root's last row holds each target's residual, from a pass of its own.
    """
    n, threads = table.n_features, table.threads
    if n <= NARROW_QR and condition > MAX_DEPENDENT_CONDITION:
        return measure(table, rooted=True)
    form, root = StandardForm(moments, n, True, 0.0), moments.root(threads)
    slopes = NormalEquations(moments, n, True, 0.0, threads).solve(moments.matrix[:n, n:].T)
    root[:n, n:] = product(root[:n, :n], slopes.T, threads)
    root[n, n:] = residual_sizes(table, form, slopes)
    return moments._replace(matrix=root, rooted=True)


def solve_moments(
    moments: Moments, n: int, intercept: bool, alpha: float, threads: int
) -> LinearSolution:
    """Return the solution for rows that cannot be read again, so without refinement."""
    plain, system = _factorise(moments.unrooted(threads), n, intercept, alpha, threads)
    form = StandardForm(moments, n, intercept, alpha)
    if plain.usable:
        found = system.regress()
        if not (moments.rooted and found.doubtful.any()):  # a derived root is no more accurate
            return form.solution(found.slopes, plain.rank)
    solver = _root_solver(moments.root(threads), form, threads)
    return form.solution(solver.slopes, solver.rank)


def _factorise(
    moments: Moments, n: int, intercept: bool, alpha: float, threads: int
) -> tuple[NormalEquations, NormalEquations]:
    """Return the factor without the penalty, which alone can tell the rank, and the one with it."""
    plain = NormalEquations(moments, n, intercept, 0.0, threads)
    return plain, NormalEquations(moments, n, intercept, alpha, threads) if alpha else plain


def _dependent_solver(
    table: Table,
    covariance: Doubles,
    form: StandardForm,
    plain: NormalEquations,
    system: NormalEquations,
) -> Solver | None:
    """Solve with columns that seem dependent. Return None if the covariance cannot be trusted."""
    n = form.n
    products = covariance[:n].T
    if not form.intercept:
        products = products + np.outer(form.mean, form.mean[:n])
    if plain.condition > MAX_DEPENDENT_CONDITION or (form.penalised and not system.usable):
        return None
    dependent = np.flatnonzero(form.live & ~plain.kept)
    combinations = -plain.solve(products[dependent])
    combinations[range(len(dependent)), dependent] = 1
    null = PivotedQR((combinations * form.spread[:n]).T, 0.0, table.threads)
    if not _vanish_on_rows(null, table, form):
        return None
    inverse = system.solve if form.penalised else partial(_step_of_least_norm, plain, null, form)
    return Solver(inverse(products[n:]), plain.rank, inverse, system.condition)


def _vanish_on_rows(null: PivotedQR, table: Table, form: StandardForm) -> bool:
    """Tell whether some combinations of the standardised columns are 0, from one blend of them."""
    n, scale = form.n, form.scale(damped=False)
    blend = null.combine(1 + np.sin(np.arange(null.rank))[None] / 2)[0]
    with blas_call():
        at_centre = -form.intercept * (blend * scale) @ form.mean[:n]
    centre, scale = (form.centre * form.unit)[: n + 1], np.append(form.per_user_unit(scale), 0)
    cost = RowCost(table.with_targets(0), centre, scale, np.zeros(n), form.intercept)
    return math.sqrt(2 * cost.at(np.append(at_centre, blend))[0]) <= rounding_floor(n)


def _step_of_least_norm(
    system: NormalEquations, null: PivotedQR, form: StandardForm, gradient: Doubles
) -> Doubles:
    standardised = system.solve(gradient) * form.spread[: form.n]
    return (standardised - null.combine(null.coordinates(standardised))) * form.scale(damped=False)


def _root_solver(root: Doubles, form: StandardForm, threads: int) -> Solver:
    """Solve from a QR factor of the table, which has not squared its condition number."""
    n, live, scale = form.n, form.live, form.scale(damped=False)
    if not form.intercept:
        root = np.vstack([root, form.mean])
    system = form.decompose(root, threads)
    rank, targets = system.rank, root[:, n:].T
    if not form.penalised:
        first = system.solve(targets)
    else:
        plain, targets, scale = system.rows, system.reduce(targets), form.scale(damped=True)
        shrink, damping = (form.spread[:n] * scale)[live], (form.damping * scale)[live]
        system = Pseudoinverse(
            np.vstack([plain * shrink, np.diag(damping)]), rounding_floor(n), threads
        )
        if rank == len(shrink):
            first = system.solve(np.pad(targets, [(0, 0), (0, rank)]))
        else:  # the penalty alone shares out dependent columns, even if it is below their rounding
            first = solve_damped(plain * shrink, damping, targets, threads)

    def in_units(standardised: Doubles) -> Doubles:
        slopes = np.zeros((len(standardised), n))
        slopes[:, live] = standardised * scale[live]
        return slopes

    def inverse(downhill: Doubles) -> Doubles:
        return in_units(system.solve_normal((downhill * scale)[:, live]))

    return Solver(in_units(first), rank, inverse, system.condition)
