"""Models under the linear kernel, solved for their slopes by the linear models' solvers.

Those take columns of any sizes, where x·l would lose the small ones. At the optimum
penalty θ = -w loss′(z), which gives θ.
"""

from __future__ import annotations

import math

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._linalg.householder import PivotedQR
from mlfast._linalg.hypothesis import hypothesis
from mlfast._linalg.pseudoinverse import Pseudoinverse, rounding_floor
from mlfast._solvers.glm.classifiers import Objective
from mlfast._solvers.glm.smooth import ConstantModel, fit_smooth
from mlfast._solvers.kernel_models.losses import LogisticLoss, Loss, SquaredLoss, evaluate
from mlfast._solvers.kernel_models.solution import KernelSolution, SingularError, SolverSettings
from mlfast._solvers.least_squares.direct import LeastSquares, solve_rows


def suits_primal(kernel: Formula, penalty: float) -> bool:
    """Without a penalty, the slopes would not determine θ."""
    return bool(kernel.is_linear and 1e-300 < penalty < math.inf)


def solve_primal(
    X: Matrix, targets: Doubles, weights: Doubles, loss: Loss, settings: SolverSettings
) -> KernelSolution:
    """Fit targets and weights as `loss.prepare` gives them. A weight may be 0."""
    solution = _solve_slopes(X, targets, weights, loss, settings)
    assert solution.slopes is not None
    z = hypothesis(X, solution.slopes, solution.intercept, n_jobs=settings.threads)
    gradient = evaluate(loss, np.ascontiguousarray(z), targets, weights, settings.threads).gradient
    with np.errstate(over="ignore"):
        return solution._replace(theta=gradient / -settings.penalty)


def spans_every_feature(landmarks: Matrix, threads: int) -> bool:
    """Tell whether these landmarks can give any slopes, so that their model is the exact one."""
    count, n = landmarks.shape
    if count < n:
        return False
    columns = as_dense(landmarks)
    noise = rounding_floor(count) * np.maximum(abs(columns).max(axis=0), 1e-300)
    return bool(PivotedQR(columns / noise, 1.0, threads).rank == n)


def solve_primal_on(
    landmarks: Matrix, rows: Block, loss: Loss, settings: SolverSettings
) -> KernelSolution:
    """Fit the rows, and write the slopes as a sum of landmarks that span every feature."""
    solution = _solve_slopes(rows.X, *loss.prepare(rows.y, rows.all_weights()), loss, settings)
    assert solution.slopes is not None
    sizes = abs(as_dense(landmarks)).max(axis=0)
    system = Pseudoinverse((as_dense(landmarks) / sizes).T, EPSILON, settings.threads)
    return solution._replace(theta=system.solve(solution.slopes.T / sizes).T)


def _solve_slopes(
    X: Matrix, targets: Doubles, weights: Doubles, loss: Loss, settings: SolverSettings
) -> KernelSolution:
    """Return a solution that has no θ yet."""
    penalty, threads = settings.penalty, settings.threads
    if isinstance(loss, SquaredLoss):
        problem = LeastSquares(settings.fit_intercept, penalty)
        coef, intercept, _, solved = solve_rows(Table(X, targets, weights, threads), problem)[0]
        if not solved:
            raise SingularError
        n_iter, residual = 1, 0.0
    else:
        assert isinstance(loss, LogisticLoss)
        coef, intercept, n_iter, residual, converged, *_ = fit_smooth(
            Rows(Block(X, targets[:, 0], weights, threads)),
            loss.function,
            ConstantModel.of_classes(loss.totals[loss.totals > 0]),
            Objective(1 / penalty, settings.fit_intercept),
            settings,
        )
        if not converged:  # the residual is then only an estimate
            residual = max(residual, 2 * settings.tol)
    return KernelSolution(np.empty((0, len(coef))), intercept, max(n_iter, 1), residual, coef.T)
