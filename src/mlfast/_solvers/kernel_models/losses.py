"""The losses of the kernel models, which all minimise Σ w loss(z, y) + ½ penalty θᵀMθ.

Scores z have a row for each row of X, and a column for each target or class (one for two classes).
A loss is plain data, so that it can travel to wherever the rows are.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._solvers.probabilities import log_softmax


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

    def start(self) -> Doubles:
        """Return the best constant scores."""
        return np.zeros(self.centre.size)

    def prepare(self, y: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
        """Return the targets and the weights as `evaluate` takes them."""
        return ((y - self.centre) / self.scale).reshape(len(y), -1), weights

    def evaluate(self, z: Doubles, targets: Doubles, weights: Doubles) -> Evaluation:
        errors = z - targets
        gradient = weights[:, None] * errors
        return Evaluation(inner(gradient, errors) / 2, gradient, weights[:, None])


class LogisticLoss(NamedTuple):
    """-log p(y), where p is the softmax of the scores, or of (0, z) for two classes."""

    factors: Doubles  # the weight of each class
    totals: Doubles  # the weight of all its rows, times that; a class with none has no score

    def start(self) -> Doubles:
        logs = np.log(self.totals[self.totals > 0])
        start: Doubles = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        return start

    def prepare(self, codes: NDArray[Any], weights: Doubles) -> tuple[NDArray[Any], Doubles]:
        positions = np.maximum(np.cumsum(self.totals > 0) - 1, 0)
        return positions[codes], weights * self.factors[codes]

    def evaluate(self, z: Doubles, codes: NDArray[Any], weights: Doubles) -> Evaluation:
        logs = log_softmax(z)
        own = np.arange(len(z)), codes
        gradient = np.exp(logs)
        curvature = gradient[:, :1] * gradient[:, 1:] if z.shape[1] == 1 else gradient.copy()
        gradient[own] = np.expm1(logs[own])  # p - 1, accurate as p nears 1
        gradient = gradient[:, -z.shape[1] :] * weights[:, None]
        return Evaluation(-inner(weights, logs[own]), gradient, curvature * weights[:, None])


Loss: TypeAlias = SquaredLoss | LogisticLoss


def inner(a: Doubles, b: Doubles) -> float:
    """Return the sum of a * b. Not by `@`: BLAS would wake its threads, which spin beside ours."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))
