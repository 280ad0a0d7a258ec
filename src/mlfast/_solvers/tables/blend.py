"""Weigh a model's terms by their scores on held-out rows, under the target's own likelihood.

This is stacking (Wolpert 1992; Breiman 1996), with weights that cannot be negative. A prior holds
their proportions near an average, which a few hundred rows could seldom improve on.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from mlfast._data.types import Doubles
from mlfast._runtime.blas import blas_call
from mlfast._solvers.kernel_models.losses import Loss, evaluate, hessian_diagonal

# The precisions of the priors on the weights' proportions and on their total.
PROPORTIONS, TOTAL = 120.0, 20.0
# The additive term's share: the least, and its gain as the others leave the target unexplained.
# With little signal, the joint terms' many widths follow the noise.
ADDITIVE_SHARE, ADDITIVE_GAIN = 0.05, 0.6
# The first of two joint terms has this share of the rest, if their own losses are equal. Otherwise
# a term's share goes as this power of the inverse of its loss.
FIRST_SHARE, MERIT = 0.56, 6.0
# The terms' intercepts have seen four times as many rows as are held out.
BIAS = 4.0
# A term with a smaller share of the weight is left out, which saves its last solve.
LEAST_SHARE = 0.04
# A mean loss below this is perfect, for targets of about unit size.
NO_LOSS = 1e-14


class Blend(NamedTuple):
    """z = intercept + Σ weight × the term's score."""

    weights: Doubles
    intercept: Doubles

    def __call__(self, scores: Doubles) -> Doubles:
        return np.asarray(np.einsum("t,tik->ik", self.weights, scores) + self.intercept)


def fit_blend(scores: Doubles, targets: Doubles, weights: Doubles, loss: Loss) -> Blend:
    """The scores are by term, row and score: the additive term's, and one or two joint terms'."""
    joint = np.array([FIRST_SHARE, 1 - FIRST_SHARE] if len(scores) > 2 else [1.0])
    if not len(weights):
        return Blend(np.r_[0, joint], np.zeros(scores.shape[2]))
    weights = as_rows(weights)

    def loss_of(z: Doubles) -> float:
        return evaluate(loss, z, targets, weights, 1).value + NO_LOSS

    own = np.array([*map(loss_of, scores[1:])])
    joint *= (own.min() / own) ** MERIT
    joint /= joint.sum()
    z = Blend(joint, np.zeros(1))(scores[1:])
    left, whole = loss_of(z), loss_of(0 * z + loss.start())
    share = ADDITIVE_SHARE + ADDITIVE_GAIN * (left / whole if left < whole else 1) ** 3
    prior = np.r_[share, (1 - share) * joint]
    blend = _fit(scores, prior, targets, weights, loss)
    kept = blend.weights > LEAST_SHARE * blend.weights.sum()
    if kept.all() or not kept.any():
        return blend
    fewer = _fit(scores[kept], prior[kept] / prior[kept].sum(), targets, weights, loss)
    every = np.zeros(len(prior))
    every[kept] = fewer.weights
    return Blend(every, fewer.intercept)


def as_rows(weights: Doubles) -> Doubles:
    """Return the weights with a total of the number of equal rows that they amount to."""
    return weights * float(weights.sum() / np.square(weights).sum())


def _fit(scores: Doubles, prior: Doubles, targets: Doubles, weights: Doubles, loss: Loss) -> Blend:
    terms, _, count = scores.shape
    rows = float(weights.sum())
    first = evaluate(loss, Blend(prior, np.zeros(count))(scores), targets, weights, 1)
    curvatures = hessian_diagonal(first.curvature) + 1e-12 * weights[:, None]
    # About these points, a change of the weights leaves the mean prediction as it is.
    pivots = np.einsum("tik,ik->tk", scores, curvatures) / curvatures.sum(axis=0)
    centred = scores - pivots[:, None]
    centre = np.einsum("t,tk->k", prior, pivots)
    is_known = loss.function.is_log_loss  # the other losses have an unknown dispersion
    dispersion = 1 if is_known else 2 * (first.value / rows + NO_LOSS)
    units = np.sqrt(dispersion / curvatures.sum(axis=0))  # a bias's standard error

    def objective(vector: Doubles) -> tuple[float, Doubles]:
        blend = Blend(vector[:terms], centre + vector[terms:] * units)
        value, slopes, _ = evaluate(loss, blend(centred), targets, weights, 1)
        if not is_known:
            mean = value / rows + NO_LOSS
            value, slopes = rows / 2 * math.log(mean), slopes / (2 * mean)
        total = blend.weights.sum()
        uneven = blend.weights - total * prior
        value += PROPORTIONS / 2 * np.square(uneven).sum() + TOTAL / 2 * (total - 1) ** 2
        value += BIAS / 2 * np.square(vector[terms:]).sum()
        in_weights = np.einsum("tik,ik->t", centred, slopes) + TOTAL * (total - 1)
        in_weights += PROPORTIONS * (uneven - (uneven * prior).sum())
        return value, np.r_[in_weights, slopes.sum(axis=0) * units + BIAS * vector[terms:]]

    bounds = [(0.0, None)] * terms + [(None, None)] * count
    with blas_call():
        vector = minimize(
            objective, np.r_[prior, np.zeros(count)], jac=True, bounds=bounds, tol=1e-12
        ).x
    shift = np.einsum("t,tk->k", vector[:terms], pivots)
    return Blend(vector[:terms], centre + vector[terms:] * units - shift)
