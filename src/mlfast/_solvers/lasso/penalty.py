"""The elastic net in standardised coefficients, and the duality gap of a fit under it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._optim.newton import ROUNDED_RESIDUAL
from mlfast._solvers.lasso.quadratic import minimise_quadratic

# Any larger penalty leaves a coefficient of 0 too.
LARGEST = 1e150
# Whatever tol is, the slopes are brought within this share of their penalties.
LOOSEST_SLACK = 1e-6


def slack_for(tol: float) -> float:
    """Return the share of its lasso by which a slope may miss it."""
    return min(tol**2 / 8, LOOSEST_SLACK)


class ElasticPenalty(NamedTuple):
    """Σ (lasso |θ| + ½ ridge θ²), over θ ≥ 0 if `positive`. The arrays are vectors."""

    lasso: Doubles
    ridge: Doubles
    positive: bool

    @classmethod
    def of(cls, lasso: float, ridge: float, scale: Doubles, positive: bool) -> Self:
        """Return the penalty lasso |coef| + ½ ridge coef², where coef = θ scale."""
        with np.errstate(over="ignore"):
            squares = np.square(np.minimum(ridge**0.5 * scale, LARGEST**0.5))
            return cls(np.minimum(lasso * scale, LARGEST), squares, positive)

    def value(self, theta: Doubles) -> float:
        return inner(self.lasso + self.ridge * abs(theta) / 2, abs(theta))

    def minimise_with(
        self, matrix: Doubles, linear: Doubles, theta: Doubles, tol: float
    ) -> tuple[Doubles, Doubles]:
        """Add ½ θᵀ matrix θ − linear·θ, and do as `minimise_quadratic`."""
        return minimise_quadratic(matrix, linear, *self, slack_for(tol), theta)

    def strength(self, pull: Doubles) -> Doubles:
        """Return how hard each pull draws a coefficient away from 0."""
        return pull.clip(0) if self.positive else abs(pull)

    def is_blurred(self, allowance: Doubles) -> NDArray[np.bool_]:
        """Tell which coefficients' lassos are not well above the rounding of their pulls."""
        return (allowance > ROUNDED_RESIDUAL * self.lasso) & (self.lasso > 0)

    def gap(self, theta: Doubles, pull: Doubles, allowance: Doubles, objective: float) -> float:
        """Return the penalty's part in the duality gap.

        `pull` is minus the sum of the rows times their dual variables, and is uncertain by
        `allowance`. Where it is stronger than the lasso, the duals must shrink. That costs at most
        the same share of the objective, since the dual objective is concave, and not negative at 0.
        """
        pull = pull - self.ridge * theta
        excess = (self.strength(pull) - allowance - self.lasso).clip(0)
        shrinkage = float((excess / (excess + self.lasso + 1e-300)).max())
        idle = self.lasso - np.sign(theta) * pull - allowance
        return inner(abs(theta), idle.clip(0)) + shrinkage * objective
