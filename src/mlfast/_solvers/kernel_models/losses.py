"""A kernel model's loss with its targets. It minimises Σ w loss(z, y) + ½ penalty θᵀMθ.

Scores z have a row for each row of X, and a column for each target or class (one for two classes).
A loss is plain data, so that it can travel to wherever the rows are.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._loss import by_row, losses

# A smaller mean deviance is rounding.
LEAST_DEVIANCE = 1e-13


class Evaluation(NamedTuple):
    """Σ w loss, and its derivatives in each score."""

    value: float
    gradient: Doubles
    # w p for each class of a multinomial loss, whose Hessian is w (diag(p) - p pᵀ) for each row.
    # Otherwise one column, the second derivative itself.
    curvature: Doubles


class SquaredLoss(NamedTuple):
    """½ (z - t)², for the targets t = (y - centre) / scale, which neither overflow nor cancel."""

    centre: Doubles
    scale: Doubles
    weight: float  # of all the rows

    @property
    def function(self) -> losses.Loss:
        return losses.Squared()

    def start(self) -> Doubles:
        """Return the best constant scores."""
        return np.zeros(self.centre.size)

    def prepare(self, y: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
        """Return the targets and the weights as `evaluate` takes them."""
        targets = np.subtract(y, self.centre, order="C")
        targets /= self.scale
        return targets.reshape(len(y), -1), weights


class LogisticLoss(NamedTuple):
    """-log p(y), where p is the softmax of the scores, or of (0, z) for two classes."""

    factors: Doubles  # the weight of each class
    totals: Doubles  # the weight of all its rows, times that; a class with none has no score

    @property
    def weight(self) -> float:
        return float(self.totals.sum())

    @property
    def function(self) -> losses.Loss:
        return losses.log_loss(int(np.count_nonzero(self.totals)))

    def start(self) -> Doubles:
        logs = np.log(self.totals[self.totals > 0])
        start: Doubles = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        return start

    def prepare(self, codes: NDArray[Any], weights: Doubles) -> tuple[Doubles, Doubles]:
        positions = np.maximum(np.cumsum(self.totals > 0) - 1, 0.0)
        return positions.take(codes)[:, None], weights * self.factors.take(codes)


class TweedieLoss(NamedTuple):
    """The deviance of the mean exp(z), for the targets y / scale, whose own mean is 1."""

    scale: float
    weight: float

    @property
    def function(self) -> losses.Loss:
        return losses.Tweedie()

    def start(self) -> Doubles:
        return np.zeros(1)

    def prepare(self, y: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
        return (y / self.scale)[:, None], weights


Loss: TypeAlias = SquaredLoss | LogisticLoss | TweedieLoss


def least_objective(loss: Loss) -> float:
    """Return the least of which a gap is taken as a share. Equal targets have no deviance."""
    return LEAST_DEVIANCE * loss.weight if isinstance(loss, TweedieLoss) else 0.0


def evaluate(
    loss: Loss, z: Doubles, targets: Doubles, weights: Doubles, threads: int
) -> Evaluation:
    return Evaluation(*by_row.evaluate(loss.function, z, targets, weights, threads))


def hessian_diagonal(curvature: Doubles) -> Doubles:
    """Return the second derivative in each score."""
    if curvature.shape[1] == 1:
        return curvature
    return np.asarray(curvature * (1 - curvature / curvature.sum(axis=1, keepdims=True)))


def times_hessian(curvature: Doubles, change: Doubles) -> Doubles:
    """Return the change in the gradient over this change in the scores, to first order."""
    if curvature.shape[1] > 1:
        means = np.einsum("ik,ik->i", curvature, change) / curvature.sum(axis=1)
        change = change - means[:, None]
    return curvature * change
