"""Weigh a model's terms by their scores on held-out rows, under the target's own likelihood.

This is stacking (Wolpert 1992; Breiman 1996), with weights that cannot be negative. A prior holds
their proportions near an average, which a few hundred rows could seldom improve on.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import product
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._optim.line_search import Trial
from mlfast._optim.newton import Newton, Step
from mlfast._solvers.kernel_models.losses import (
    Loss,
    TweedieLoss,
    evaluate,
    hessian_diagonal,
    times_hessian,
)

# The precisions of the priors on the weights' proportions and on their total.
PROPORTIONS, TOTAL = 120.0, 20.0
# The additive term's share: the least, and its gain as the others leave the target unexplained.
# With little signal, the joint terms' many widths follow the noise.
ADDITIVE_SHARE, ADDITIVE_GAIN = 0.05, 0.6
# For classes its odds are at least this power of the others' loss over its own. Held-out rows say
# little of the log odds where a class is rare, and there a kernel levels off.
ADDITIVE_MERIT, MOST_SHARE = 20.0, 0.99
# The first of two joint terms has this share of the rest, if their own losses are equal. Otherwise
# a term's share goes as this power of the inverse of its loss.
FIRST_SHARE, MERIT = 0.56, 6.0
# The terms' intercepts have seen four times as many rows as are held out. A scarce class may
# have none held out, which says nothing against it.
BIAS, SCARCE_BIAS = 4.0, 100.0
# A term with a smaller share of the weight is left out, which saves its last solve.
LEAST_SHARE = 0.04
# Under the log link, no row pulls harder than this many times the third hardest.
MOST_SLOPE = 2.0
# A mean loss below this is perfect, for targets of about unit size.
NO_LOSS = 1e-14
# The decrement is in standard errors of the weights.
CONTROL = Control(tol=1e-6, max_iter=100, threads=1)


class Blend(NamedTuple):
    """z = intercept + Σ weight × the term's score."""

    weights: Doubles
    intercept: Doubles

    def __call__(self, scores: Doubles) -> Doubles:
        return np.asarray(np.einsum("t,tik->ik", self.weights, scores) + self.intercept)


def fit_blend(
    scores: Doubles, targets: Doubles, weights: Doubles, loss: Loss, scarcity: float = 0.0
) -> Blend:
    """The scores are by term, row and score: the additive term's, and one or two joint terms'."""
    joint = np.array([FIRST_SHARE, 1 - FIRST_SHARE] if len(scores) > 2 else [1.0])
    if not len(weights):
        return Blend(np.r_[0, joint], np.zeros(scores.shape[2]))
    weights = as_rows(weights)
    if isinstance(loss, TweedieLoss):
        weights = _without_surprises(scores.mean(axis=0), targets, weights, loss)

    def loss_of(z: Doubles) -> float:
        return evaluate(loss, z, targets, weights, 1).value + NO_LOSS

    own = np.array([*map(loss_of, scores[1:])])
    joint *= (own.min() / own) ** MERIT
    joint /= joint.sum()
    z = Blend(joint, np.zeros(1))(scores[1:])
    left, whole = loss_of(z), loss_of(0 * z + loss.start())
    share = ADDITIVE_SHARE + ADDITIVE_GAIN * (left / whole if left < whole else 1) ** 3
    if loss.function.is_log_loss:
        share = max(share, expit(ADDITIVE_MERIT * math.log(left / loss_of(scores[0]))))
    share = min(share, MOST_SHARE) * (1 - scarcity)
    prior = np.r_[share, (1 - share) * joint]
    kept, bias = np.arange(len(prior)), BIAS + SCARCE_BIAS * scarcity
    while True:
        shares = prior[kept] / prior[kept].sum()
        blend = _Fit(scores[kept], shares, bias, targets, weights, loss).result()
        if (blend.weights > LEAST_SHARE * abs(blend.weights.sum())).all():
            every = np.zeros(len(prior))
            every[kept] = blend.weights
            return Blend(every, blend.intercept)
        kept = np.delete(kept, blend.weights.argmin())


def _without_surprises(z: Doubles, targets: Doubles, weights: Doubles, loss: Loss) -> Doubles:
    """Lighten the one or two rows whose slopes dwarf all the others.

    A large amount where a tiny one was expected would otherwise flatten every term.
    """
    slopes = abs(evaluate(loss, z, targets, weights, 1).gradient[:, 0])
    most = MOST_SLOPE * np.sort(slopes)[-min(3, len(slopes))]
    return np.asarray(weights * (most / np.maximum(slopes, most))) if most else weights


def as_rows(weights: Doubles) -> Doubles:
    """Return the weights with a total of the number of equal rows that they amount to."""
    return weights * float(weights.sum() / np.square(weights).sum())


class _Point(NamedTuple):
    vector: Doubles  # the weights, and then the biases in their standard errors
    objective: float
    gradient: Doubles
    curvature: Doubles  # in the scores


class _Fit(Newton[_Point, Doubles]):
    """Weights of either sign. An unknown dispersion is at its best value for each point."""

    def __init__(
        self,
        scores: Doubles,
        prior: Doubles,
        bias: float,
        targets: Doubles,
        weights: Doubles,
        loss: Loss,
    ) -> None:
        super().__init__(CONTROL)
        self.targets, self.weights, self.loss = targets, weights, loss
        self.terms, _, count = scores.shape
        self.rows = float(weights.sum())
        z = Blend(prior, np.zeros(count) if self.terms else loss.start())(scores)
        first = evaluate(loss, z, targets, weights, 1)
        curvatures = hessian_diagonal(first.curvature) + 1e-12 * weights[:, None]
        # About these points, a change of the weights leaves the mean prediction as it is.
        self.pivots = np.einsum("tik,ik->tk", scores, curvatures) / curvatures.sum(axis=0)
        self.centred = scores - self.pivots[:, None]
        self.centre = (z * curvatures).sum(axis=0) / curvatures.sum(axis=0)
        self.units = np.sqrt(self._dispersion(first.value) / curvatures.sum(axis=0))
        uneven = np.eye(self.terms) - prior[:, None]
        self.precision = bias * np.eye(self.terms + count)
        self.precision[: self.terms, : self.terms] = (
            PROPORTIONS * np.einsum("ts,tu->su", uneven, uneven) + TOTAL
        )
        self.mode = np.append(prior, np.zeros(count))

    def result(self) -> Blend:
        self.run()
        weights, intercept = self._blend(self.point.vector)
        return Blend(weights, intercept - np.einsum("t,tk->k", weights, self.pivots))

    def start(self) -> _Point:
        return self._evaluate(self.mode)

    def size(self) -> float:
        return abs(self.point.objective) + self.rows

    def find_step(self) -> Step[Doubles]:
        gradient = self.point.gradient
        factor = Cholesky(self._hessian(), np.zeros(len(gradient)), 1)
        direction = factor.solve(-gradient[:, None])[:, 0]
        slope = inner(gradient, direction)
        self.report(decrement := math.sqrt(abs(slope)))
        return Step(direction, slope, decrement)

    def attempt(self, step: Step[Doubles], length: float) -> Trial[_Point]:
        moved = self._evaluate(self.point.vector + length * step.direction)
        return Trial(length, moved.objective, inner(moved.gradient, step.direction), moved)

    def _blend(self, vector: Doubles) -> Blend:
        return Blend(vector[: self.terms], self.centre + vector[self.terms :] * self.units)

    def _dispersion(self, value: float) -> float:
        return 1 if self.loss.function.is_log_loss else 2 * (value / self.rows + NO_LOSS)

    def _in_vector(self, in_scores: Doubles) -> Doubles:
        in_weights = np.einsum("tik,ik->t", self.centred, in_scores)
        return np.append(in_weights, in_scores.sum(axis=0) * self.units)

    def _evaluate(self, vector: Doubles) -> _Point:
        z = self._blend(vector)(self.centred)
        value, slopes, curvature = evaluate(self.loss, z, self.targets, self.weights, 1)
        dispersion = self._dispersion(value)
        if not self.loss.function.is_log_loss:
            value = self.rows / 2 * math.log(dispersion)
        pull = np.einsum("uv,v->u", self.precision, vector - self.mode)
        value += inner(pull, vector - self.mode) / 2
        gradient = self._in_vector(slopes) / dispersion + pull
        return _Point(vector, value, gradient, curvature / dispersion)

    def _hessian(self) -> Doubles:
        """Return the lower triangle."""
        curvature, terms = self.point.curvature, self.terms
        hessian = self.precision.copy()
        for term, scores in enumerate(self.centred):
            hessian[:, term] += self._in_vector(times_hessian(curvature, scores))
        in_biases = np.diag(curvature.sum(axis=0))
        if len(in_biases) > 1:
            in_biases -= product(curvature.T, curvature / curvature.sum(axis=1, keepdims=True), 1)
        hessian[terms:, terms:] += in_biases * self.units * self.units[:, None]
        return hessian
