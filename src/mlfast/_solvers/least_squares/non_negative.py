"""Least squares with no coefficient below 0, in standardised columns.

Lawson and Hanson's active set solves it exactly from a square root of the covariance. A table with
too many columns for that goes to L-BFGS-B, which takes one pass over the rows for each step.
"""

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.active_set import solve_non_negative
from mlfast._solvers.descent.quadratic import RowCost
from mlfast._solvers.moments.covariance import Moments, measure
from mlfast._solvers.moments.standard_form import LinearSolution, StandardForm

# The active set takes about n³ operations: a second or two at this size.
MAX_ROOT_COLUMNS = 1500
# L-BFGS-B goes on until rounding stops it. That is near 1e-8 of the first gradient.
CONVERGED_GRADIENT, MAX_STEPS = 1e-6, 20_000


def non_negative(
    free: LinearSolution, rows: Moments | Table, intercept: bool, alpha: float, threads: int
) -> LinearSolution:
    """Return the constrained solution, given the one that is `free` of the constraint."""
    n = free.coef.shape[1]
    if free.coef.min() >= 0:
        return free
    if isinstance(rows, Table):
        if n > MAX_ROOT_COLUMNS:
            return _descend(rows, intercept, alpha)._replace(rank=free.rank)
        rows = measure(rows, rooted=True)
    form, root = StandardForm(rows, n, intercept, alpha), rows.root(threads)
    root = root if intercept else np.vstack([root, form.mean])
    scale = form.scale(damped=True)
    system = np.vstack([root[:, :n] * scale, np.diag(form.damping * scale)])
    spreads = np.where(form.spread[n:] > 0, form.spread[n:], 1)
    targets = np.pad(root[:, n:] / spreads, [(0, n), (0, 0)]).T
    if not form.damping.any():
        system, targets = system[:-n], targets[:, :-n]
    found, converged = zip(*(solve_non_negative(system, y, threads) for y in targets), strict=True)
    solution = form.solution(np.array(found) * scale * spreads[:, None], free.rank)
    return solution._replace(converged=all(converged))


def _descend(table: Table, intercept: bool, alpha: float) -> LinearSolution:
    from scipy.optimize import Bounds, minimize  # which take 0.1 s to load

    form, n = StandardForm.of_table(table, intercept, alpha), table.n_features
    scale, slopes, converged = form.scale(damped=True), np.zeros((table.n_targets, n)), True
    bounds = Bounds(np.append(-np.inf, np.zeros(n)), np.inf)
    for target in np.flatnonzero(form.spread[n:]):
        spread, penalty = form.spread[n + target], np.square(form.damping * scale)
        centre = np.append(form.centre[:n], form.centre[n + target])
        cost = RowCost(
            table.with_targets(int(target)),
            centre,
            np.append(scale, 1 / spread),
            penalty,
            intercept,
        )
        theta: Doubles = minimize(
            cost.at,
            np.zeros(n + 1),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"ftol": 0, "gtol": 0, "maxiter": MAX_STEPS, "maxfun": MAX_STEPS},
        ).x
        gradient = cost.at(theta)[1][1:]
        converged &= np.where(theta[1:] > 0, abs(gradient), -gradient).max() <= CONVERGED_GRADIENT
        slopes[target] = theta[1:] * scale * spread
    return form.solution(slopes, None)._replace(converged=bool(converged))
