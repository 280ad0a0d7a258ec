"""The loss under which a self-tuning model fits its target, and what its kernels learn from.

The kernels learn by least squares, whatever the target is. Each likelihood says which columns they
learn, and turns the penalty that they find into one for its own loss.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from mlfast._data.types import Doubles
from mlfast._solvers.kernel_models.losses import LogisticLoss, SquaredLoss, TweedieLoss

# An amount gets the log link if it is at least this skewed, and varies by this share of its mean.
LEAST_SKEW, LEAST_VARIATION = 0.7, 0.2
# Where classes are nearly separable, a weaker penalty only costs time: the blend sets the slope.
LEAST_CURVATURE = 1e-3
# These losses follow unusual rows more closely than least squares did, so they are held back more.
AMOUNT_PENALTY, CLASS_PENALTY = 2.0, 1.5
# Classes that have this many rows each, beyond their first, are half way to being scarce.
SCARCE_ROWS = 2.0


class Quantity(NamedTuple):
    """Least squares, on standardised targets."""

    loss: SquaredLoss

    def targets(self, y: Doubles) -> Doubles:
        return ((y - self.loss.centre) / self.loss.scale)[:, None]

    def penalty(self, alpha: float, error: float) -> float:
        """`error` is the kernel's mean squared error, as a share of the targets' variance."""
        return alpha


class Amount(NamedTuple):
    """A count or a skewed amount, whose score is the logarithm of its mean. Kernels learn roots."""

    loss: TweedieLoss

    def targets(self, y: Doubles) -> Doubles:
        return np.sqrt(y / self.loss.scale)[:, None]

    def penalty(self, alpha: float, error: float) -> float:
        return AMOUNT_PENALTY * alpha


class Classes(NamedTuple):
    """The logistic or the softmax loss. Kernels learn each class's indicator."""

    loss: LogisticLoss

    def targets(self, y: Doubles) -> Doubles:
        count = len(self.loss.totals)
        return np.asarray(y[:, None] == np.arange(int(count == 2), count), float)

    def penalty(self, alpha: float, error: float) -> float:
        """A row's curvature is the variance of its indicator, and least squares takes that as 1."""
        shares = self.loss.totals / self.loss.totals.sum()
        curvature = max(error * float((shares * (1 - shares)).mean()), LEAST_CURVATURE)
        return CLASS_PENALTY * alpha * curvature


Likelihood: TypeAlias = Quantity | Amount | Classes


def scarcity_of(likelihood: Likelihood, rows: int) -> float:
    """Return about 0 if there are many rows for each class, and 1 if there is one.

    A class's only row says nothing of which features matter, since no other row could predict it.
    """
    if not isinstance(likelihood, Classes):
        return 0.0
    spare = max(rows / len(likelihood.loss.totals) - 1, 0)
    return 1 / (1 + (spare / SCARCE_ROWS) ** 4)


def is_skewed(y: Doubles, weights: Doubles) -> bool:
    """Tell whether a sample of targets, none of them negative, calls for the log link."""
    scaled = y / (y.max() or 1)
    mean = np.average(scaled, weights=weights)
    variance = np.average((scaled - mean) ** 2, weights=weights)
    third = np.average((scaled - mean) ** 3, weights=weights)
    return bool(variance > (LEAST_VARIATION * mean) ** 2 and third > LEAST_SKEW * variance**1.5)
