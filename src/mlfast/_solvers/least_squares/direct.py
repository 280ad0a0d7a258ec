"""Choose the route to a least-squares solution, from the shape of the table and the problem."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._solvers.descent.scaled_descent import USUAL_STEPS, DescentSettings, descend_on_table
from mlfast._solvers.least_squares.non_negative import non_negative
from mlfast._solvers.least_squares.summary import (
    FEW_COLUMNS,
    KeptRows,
    RowCount,
    heaviest_weight,
    without_rows,
)
from mlfast._solvers.least_squares.tall import solve_moments, solve_table
from mlfast._solvers.least_squares.wide import solve_wide
from mlfast._solvers.moments.covariance import Moments, measure
from mlfast._solvers.moments.sparse_moments import measure_sparse
from mlfast._solvers.moments.standard_form import LinearSolution

# A direct solution treats zeros like any value. Past this many multiply-adds, about 0.1 s, sparse
# data is solved by conjugate directions instead.
MAX_SPARSE_WORK = 5e9
SPARSE_TOL, SPARSE_MAX_ITER = 1e-13, 20_000
# A step spends about this many multiply-adds' time on each stored value.
SPARSE_VALUE_WORK = 40
# Up to this size, the steps may cost as much as the direct solution, which then takes over.
MAX_SPARSE_RESCUE = 4000
# Up to this many columns, a fit by iteration also measures the moments, which then take 8 MB.
MAX_SPARSE_MOMENTS = 1000


class LeastSquares(NamedTuple):
    intercept: bool
    alpha: float | Doubles  # one, or one for each target
    positive: bool = False


def solve_directly(
    table: Table, problem: LeastSquares
) -> tuple[LinearSolution, Moments | RowCount]:
    """Return the solution, and the moments if they are small and hold no row."""
    solution, moments = solve_rows(table, problem)
    n = table.n_features
    if moments is None:
        if not (table.sparse and n < table.n_weighted and n <= MAX_SPARSE_MOMENTS):
            return solution, RowCount(table.n_weighted)
        moments = measure_sparse(table)
    return solution, without_rows(moments, n, heaviest_weight(table))


def solve_rows(table: Table, problem: LeastSquares) -> tuple[LinearSolution, Moments | None]:
    """Return the solution, and the moments if its route measures them."""
    intercept, alpha, positive = problem
    if isinstance(alpha, np.ndarray):

        def solve(alpha: float, targets: Indices) -> LinearSolution:
            part = Table(table.X, table.y[:, targets], table.weights, table.threads)
            return solve_rows(part, problem._replace(alpha=alpha))[0]

        joined = _by_alpha(alpha, table.n_targets, solve)
        return joined, None if joined.rank is None or is_wide(table) else measure(
            table, rooted=False
        )
    solution = _iterate_if_cheaper(table, intercept, alpha) if table.sparse else None
    if solution is None and is_wide(table):
        solution = solve_wide(table, intercept, alpha)
    moments = None
    if solution is None:
        solution, moments = solve_table(table, intercept, alpha)
    if positive:
        solution = non_negative(solution, moments or table, intercept, alpha, table.threads)
    return solution, moments


def solve_summary(
    content: Moments | KeptRows, n: int, problem: LeastSquares, threads: int
) -> tuple[LinearSolution, Moments | KeptRows]:
    """Return the solution for the rows that `content` stands for, and what to add more rows to."""
    if isinstance(content, KeptRows):
        solution, moments = solve_rows(Table(*content, threads), problem)
        return solution, moments or content

    def solve(alpha: float, targets: Any) -> LinearSolution:
        solution = solve_moments(content, n, problem.intercept, alpha, threads)
        if problem.positive:
            solution = non_negative(solution, content, problem.intercept, alpha, threads)
        return solution._replace(coef=solution.coef[targets], intercept=solution.intercept[targets])

    if isinstance(problem.alpha, np.ndarray):
        return _by_alpha(problem.alpha, len(content.matrix) - n, solve), content
    return solve(problem.alpha, slice(None)), content


def is_wide(table: Table) -> bool:
    return table.n_features >= max(table.n_rows, FEW_COLUMNS + 1)


def _by_alpha(
    alphas: Doubles, n_targets: int, solve: Callable[[float, Indices], LinearSolution]
) -> LinearSolution:
    """Solve together the targets that share an alpha."""
    if len(alphas) != n_targets:
        raise ValueError(f"alpha has {len(alphas)} values, but y has {n_targets} target(s).")
    parts = [solve(alpha, np.flatnonzero(alphas == alpha)) for alpha in np.unique(alphas).tolist()]
    coef, intercept, rank, converged = zip(*parts, strict=True)
    places = alphas.argsort(kind="stable").argsort()
    return LinearSolution(
        np.vstack(coef)[places], np.hstack(intercept)[places], rank[0], all(converged)
    )


def _iterate_if_cheaper(table: Table, intercept: bool, alpha: float) -> LinearSolution | None:
    """Solve a large sparse table by descent. Return None if it should be solved directly."""
    m, n = table.n_rows, table.n_features
    direct_work, rescuable = m * n * min(m, n) / 2, min(m, n) <= MAX_SPARSE_RESCUE
    if direct_work <= MAX_SPARSE_WORK:
        return None
    step_work = SPARSE_VALUE_WORK * (table.X.size + m + n) * table.n_targets
    steps = min(int(direct_work / step_work), SPARSE_MAX_ITER) if rescuable else SPARSE_MAX_ITER
    if steps < USUAL_STEPS and rescuable:
        return None
    settings = DescentSettings(
        intercept=intercept,
        alpha=alpha,
        tol=SPARSE_TOL,
        max_iter=steps,
        threads=table.threads,
        any_scale=True,
    )
    outcome = descend_on_table(table, settings)
    if rescuable and not outcome.converged:
        return None
    return outcome.solution._replace(converged=outcome.converged)
