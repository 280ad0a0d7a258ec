"""From checked rows to a kernel expansion, for the estimators, the search and self-tuning alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlfast._data.source import Block, Rows, Sums
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.records import Report
from mlfast._kernel.formula import Formula
from mlfast._model.expansion import KernelExpansion
from mlfast._solvers.kernel_models.losses import Loss, SquaredLoss
from mlfast._solvers.kernel_models.solution import KernelSolution, SingularError, SolverSettings
from mlfast._solvers.kernel_models.solve import solve


class KernelProblem(NamedTuple):
    """What to solve. The landmarks of an `exact` model are its rows."""

    rows: Rows
    kernel: Formula
    landmarks: Matrix
    exact: bool
    settings: SolverSettings
    stronger_penalty: str = "Raise alpha"  # the advice for a system that is hard to solve

    def solve(self, loss: Loss) -> KernelSolution:
        rows, kernel, landmarks, exact, settings, stronger_penalty = self
        try:
            return solve(rows, kernel, landmarks, exact, loss, settings)
        except SingularError:
            raise ValueError(
                "The kernel system is too near singular for a trustworthy solution. "
                f"{stronger_penalty}, or scale the columns of X."
            ) from None

    def fit_ridge(self) -> tuple[KernelExpansion, Report]:
        loss = squared_loss(self.rows, self.settings.fit_intercept)
        solution = self.solve(loss)
        record = ridge_expansion(self.kernel, self.landmarks, solution, loss)
        report = report_on(solution.n_iter, solution.residual, self.settings, self.stronger_penalty)
        return record, report


def report_on(
    n_iter: int, residual: float, settings: SolverSettings, stronger_penalty: str
) -> Report:
    advice = None
    if not residual <= settings.tol:
        limit = "max_iter" if n_iter >= settings.max_iter else "tol"
        advice = (
            f"Its residual is {residual:.1e}. {stronger_penalty}, scale the columns of X, "
            f"or raise {limit}."
        )
    return Report(n_iter, residual, advice)


def squared_loss(rows: Rows, fit_intercept: bool) -> SquaredLoss:
    """Return the loss on targets of about unit size, centred if there is an intercept."""
    total = rows.sum(_total_weight)[0]
    mean, size = rows.sum(_target_means, 0.0, total)
    centre = np.asarray(mean * fit_intercept)
    if fit_intercept:
        size = rows.sum(_target_means, centre, total)[1]
    return SquaredLoss(centre, np.where(size > 0, size, 1.0), total)


def ridge_expansion(
    kernel: Formula, landmarks: Matrix, solution: KernelSolution, loss: SquaredLoss
) -> KernelExpansion:
    """Return a solution under `squared_loss`, in the units and the shape of y."""
    shape = loss.scale.shape
    coef = None
    with np.errstate(over="ignore"):
        theta = solution.theta.reshape(-1, *shape) * loss.scale
        if solution.slopes is not None:
            coef = (solution.slopes.reshape(-1, *shape) * loss.scale).T.copy()
    if not np.isfinite(theta).all():
        raise ValueError("The coefficients overflow. Rescale y, or raise alpha.")
    intercept = solution.intercept.reshape(shape) * loss.scale + loss.centre
    return KernelExpansion(kernel, landmarks, theta, intercept if shape else float(intercept), coef)


def _total_weight(batch: Block) -> Sums:
    return (batch.all_weights().sum(),)


def _target_means(batch: Block, centre: Doubles, total: float) -> Sums:
    """Return this batch's part in the means of y - centre and of its magnitude."""
    shares = batch.all_weights() / total
    centred = batch.y - centre
    mean = np.einsum("i,i...", shares, centred)
    return mean, np.einsum("i,i...", shares, np.abs(centred, out=centred))
