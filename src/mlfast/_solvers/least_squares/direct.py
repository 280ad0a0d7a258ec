"""Choose the route to a least-squares solution, from the shape of the table and the problem."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._runtime import costs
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
from mlfast._solvers.moments.covariance import Moments
from mlfast._solvers.moments.sparse_moments import measure_covariance
from mlfast._solvers.moments.standard_form import LinearSolution

# A direct solution also finds the rank. So descent is tried only if that costs more: about 20 ms.
LEAST_ITERATED_COST = 7e8
SPARSE_TOL, SPARSE_MAX_ITER = 1e-13, 20_000
# Up to this size, the steps may cost as much as the direct solution, which then takes over.
MAX_SPARSE_RESCUE = 4000
# Up to this many columns, a fit by iteration also measures the moments, which then take 8 MB.
MAX_SPARSE_MOMENTS = 1000


class LeastSquares(NamedTuple):
    intercept: bool
    alpha: float | Doubles  # one, or one for each target
    positive: bool = False
    needs_rank: bool = True


def solve_directly(
    table: Table, problem: LeastSquares
) -> tuple[LinearSolution, Moments | RowCount]:
    """Return the solution, and the moments if they are small and hold no row."""
    solution, moments = solve_rows(table, problem)
    n = table.n_features
    if moments is None:
        if not (table.sparse and n < table.n_weighted and n <= MAX_SPARSE_MOMENTS):
            return solution, RowCount(table.n_weighted)
        moments = measure_covariance(table)
    return solution, without_rows(moments, n, heaviest_weight(table))


def solve_rows(
    table: Table, problem: LeastSquares, known: Moments | None = None
) -> tuple[LinearSolution, Moments | None]:
    """Return the solution, and the moments if its route measures them. They may be `known`."""
    intercept, alpha, positive, needs_rank = problem
    steps = 0 if known else _affordable_steps(table)
    if isinstance(alpha, np.ndarray):
        shared = None if steps or is_wide(table) else known or measure_covariance(table)

        def solve(alpha: float, targets: Indices) -> LinearSolution:
            own = shared.of_targets(targets) if shared else None
            return solve_rows(table.with_targets(targets), problem._replace(alpha=alpha), own)[0]

        return _by_alpha(alpha, table.n_targets, solve), shared
    solution = _iterate(table, intercept, alpha, steps) if steps else None
    if solution is None and is_wide(table):
        solution = solve_wide(table, intercept, alpha, needs_rank)
    moments = None
    if solution is None:
        solution, moments = solve_table(table, known or measure_covariance(table), intercept, alpha)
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

    def solve(alpha: float, targets: Indices | None = None) -> LinearSolution:
        moments = content if targets is None else content.of_targets(targets)
        solution = solve_moments(moments, n, problem.intercept, alpha, threads)
        if problem.positive:
            solution = non_negative(solution, moments, problem.intercept, alpha, threads)
        return solution

    if isinstance(problem.alpha, np.ndarray):
        return _by_alpha(problem.alpha, content.n_targets, solve), content
    return solve(problem.alpha), content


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


def _affordable_steps(table: Table) -> int:
    """Return how many steps of descent a sparse table may try, or 0 to solve it directly."""
    m, n, k = table.n_rows, table.n_features, table.n_targets
    if not table.sparse:
        return 0
    if min(m, n) > MAX_SPARSE_RESCUE:
        return SPARSE_MAX_ITER
    stored: Any = table.X
    products = costs.sparse_gram(stored.tocsc() if is_wide(table) else stored, k)
    direct = min(costs.gram(max(m, n), min(m, n), k), products) + 2 * costs.factor(min(m, n), k)
    steps = int(direct / (k * costs.one_pass(m, n, table.n_values + n)))
    is_worthwhile = steps >= USUAL_STEPS and direct > LEAST_ITERATED_COST
    return min(steps, SPARSE_MAX_ITER) if is_worthwhile else 0


def _iterate(table: Table, intercept: bool, alpha: float, steps: int) -> LinearSolution | None:
    """Solve a large sparse table by descent. Return None if a direct route should take over."""
    settings = DescentSettings(
        intercept=intercept,
        alpha=alpha,
        tol=SPARSE_TOL,
        max_iter=steps,
        threads=table.threads,
        any_scale=True,
    )
    outcome = descend_on_table(table, settings)
    if not outcome.converged and min(table.n_rows, table.n_features) <= MAX_SPARSE_RESCUE:
        return None
    return outcome.solution._replace(converged=outcome.converged)
