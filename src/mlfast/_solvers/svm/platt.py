"""Fit softmax(slope · score + bias) to held-out scores, with one slope and a bias for each class.

For two classes this is the sigmoid of Platt, "Probabilistic outputs for support vector machines"
(1999).
"""

import math
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._optim.line_search import Trial
from mlfast._optim.newton import Newton, Step
from mlfast._solvers.probabilities import log_softmax

# The slope's prior is s exp(-s / SLOPE_SCALE), for margins of unit spread. Well separated classes
# have a slope of about this, so the prior matters only where the rows say next to nothing.
SLOPE_SCALE = 5.0
# Newton's method takes about ten steps, and ends when a row has about tol² left to gain.
CONTROL = Control(tol=2e-5, max_iter=100, threads=1)
# This share of the weight is added to the biases' curvature, for a p that rounds to 0.
JITTER = 1e-12


def logits(scores: Doubles, slope: float, biases: Doubles) -> Doubles:
    z = slope * scores + biases
    return z if z.shape[1] > 2 else z[:, 1:] - z[:, :1]


def fit_slope_and_biases(
    scores: Doubles, labels: Indices, weights: Doubles, own_biases: Doubles
) -> tuple[float, Doubles]:
    """Return the slope and the biases. With `own_biases`, the labels are the machine's own.

    Biases that are fitted to a few rows are mostly noise. So, as in James and Stein's estimator,
    they move from the machine's own only as far as the fall in the loss exceeds chance.
    """
    classes, targets = scores.shape[1], _smoothed(labels, weights, scores.shape[1])
    own, own_loss = _with_biases(scores, targets, weights, own_biases)
    centre = scores.mean(axis=0)
    start = np.r_[1, np.log(targets.sum(axis=0))]
    best, loss = _Fit(scores - centre, targets, weights, start, free=classes).result()
    best[1:] -= best[0] * centre
    chance = classes - 1  # twice the fall that this many biases give on noise
    blend = best + (own - best) * chance / max(own_loss - loss, chance)
    return float(blend[0]), blend[1:]


def fit_slope(scores: Doubles, labels: Indices, weights: Doubles, biases: Doubles) -> float:
    """Return the best slope beside these biases."""
    targets = _smoothed(labels, weights, scores.shape[1])
    return float(_with_biases(scores, targets, weights, biases)[0][0])


def _smoothed(labels: Indices, weights: Doubles, classes: int) -> Doubles:
    """Platt's targets: one row's worth of smoothing for each class keeps separable data finite."""
    smoothing = 1 / (np.bincount(labels, weights)[labels] + 2)
    targets = np.repeat((weights * smoothing / (classes - 1))[:, None], classes, axis=1)
    targets[np.arange(len(labels)), labels] = weights * (1 - smoothing)
    return targets


def _with_biases(
    scores: Doubles, targets: Doubles, weights: Doubles, biases: Doubles
) -> tuple[Doubles, float]:
    start = np.r_[1 / np.sqrt(np.mean(scores**2) + 1), biases]
    return _Fit(scores, targets, weights, start, free=1).result()


class _Evaluation(NamedTuple):
    parameters: Doubles  # the slope, and then the biases
    objective: float
    gradient: Doubles
    p: Doubles


class _Fit(Newton[_Evaluation, Doubles]):
    """The log loss and the slope's prior, over the first `free` of the parameters."""

    def __init__(
        self, scores: Doubles, targets: Doubles, weights: Doubles, start: Doubles, free: int
    ) -> None:
        super().__init__(CONTROL)
        self.scores = scores
        self.targets = targets
        self.weights = weights
        self.free = free
        self.point = self._evaluate(start)

    def result(self) -> tuple[Doubles, float]:
        self.run()
        return self.point.parameters, self.point.objective

    def start(self) -> _Evaluation:
        return self.point

    def find_step(self) -> Step[Doubles]:
        gradient = self.point.gradient
        free = self.free
        direction = np.zeros(len(gradient))
        factor = Cholesky(self._hessian(), np.zeros(free), 1)
        direction[:free] = factor.solve(-gradient[:free, None])[:, 0]
        slope = inner(gradient, direction)
        decrement = math.sqrt(abs(slope) / 2 / self.weights.sum())
        self.report(decrement)
        return Step(direction, slope, decrement)

    def attempt(self, step: Step[Doubles], length: float) -> Trial[_Evaluation]:
        parameters = self.point.parameters + length * step.direction
        if not parameters[0] > 0:
            return Trial(length, math.inf, math.inf, self.point)
        moved = self._evaluate(parameters)
        return Trial(length, moved.objective, inner(moved.gradient, step.direction), moved)

    def _evaluate(self, parameters: Doubles) -> _Evaluation:
        slope = parameters[0]
        logs = log_softmax(logits(self.scores, slope, parameters[1:]))
        objective = slope / SLOPE_SCALE - math.log(slope) - inner(self.targets, logs)
        p = np.exp(logs)
        errors = p * self.weights[:, None] - self.targets
        in_slope = inner(errors, self.scores) + 1 / SLOPE_SCALE - 1 / slope
        return _Evaluation(
            parameters, objective, np.append(in_slope, np.einsum("ic->c", errors)), p
        )

    def _hessian(self) -> Doubles:
        p = self.point.p
        weighted = p * self.weights[:, None]
        deviations = self.scores - np.einsum("ic,ic->i", p, self.scores)[:, None]
        moved = weighted * deviations
        in_slope = inner(moved, deviations) + self.point.parameters[0] ** -2
        if self.free == 1:
            return np.array([[in_slope]])
        masses = np.einsum("ic->c", weighted) + JITTER * self.weights.sum()
        hessian = np.diag(np.append(in_slope, masses))
        hessian[1:, 0] = np.einsum("ic->c", moved)
        hessian[1:, 1:] -= np.einsum("ic,id->cd", weighted, p)
        return hessian[: self.free, : self.free].copy()
