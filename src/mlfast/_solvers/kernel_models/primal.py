"""Exact models under the linear kernel, solved for their slopes by the linear models' solvers.

Those take columns of any sizes, where x·l would lose the small ones. At the optimum
penalty θ = -w loss′(z), which gives θ.
"""

from __future__ import annotations

import math

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._solvers.kernel_models.losses import Loss, SquaredLoss, evaluate
from mlfast._solvers.kernel_models.solution import KernelSolution, SingularError, SolverSettings
from mlfast._solvers.linear.classifiers import Objective
from mlfast._solvers.linear.direct import LeastSquares, solve_rows
from mlfast._solvers.linear.hypothesis import hypothesis
from mlfast._solvers.linear.logistic import fit_logistic
from mlfast._solvers.linear.newton import Limits


def suits_primal(kernel: Formula, penalty: float) -> bool:
    """Without a penalty, the slopes would not determine θ."""
    return bool(kernel.is_linear and 1e-300 < penalty < math.inf)


def solve_primal(
    X: Matrix, targets: Doubles, weights: Doubles, loss: Loss, settings: SolverSettings
) -> KernelSolution:
    """Fit targets and weights as `loss.prepare` gives them. A weight may be 0."""
    penalty, threads = settings.penalty, settings.threads
    if isinstance(loss, SquaredLoss):
        problem = LeastSquares(settings.fit_intercept, penalty)
        coef, intercept, _, solved = solve_rows(Table(X, targets, weights, threads), problem)[0]
        if not solved:
            raise SingularError
        n_iter, residual = 1, 0.0
    else:
        coef, intercept, n_iter, residual, *_ = fit_logistic(
            Table(X, targets[:, 0], weights, threads),
            loss.totals[loss.totals > 0],
            Objective(1 / penalty, settings.fit_intercept),
            Limits(settings.tol, settings.max_iter, threads, settings.watch),
        )
    z = np.ascontiguousarray(hypothesis(X, coef.T, intercept, n_jobs=threads))
    with np.errstate(over="ignore"):
        theta = evaluate(loss, z, targets, weights, threads).gradient / -penalty
    return KernelSolution(theta, intercept, max(n_iter, 1), residual, coef.T)
