"""Penalties on a linear model's θ, which has a row for each feature and then the intercept's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.vectors import inner
from mlfast._loss.conjugate import inverse_norm

# A long sum's rounding, as a share of its terms' magnitudes. Their errors mostly cancel, and a
# larger allowance would hide a real difference between two large columns.
SUM_ROUNDING = 2 * EPSILON

Solver = Callable[[Doubles], Doubles]


class L2Penalty(NamedTuple):
    """½ θᵀRθ = ½ Σ ridge θ² + ½ intercept_ridge (reference · θ)².

    The second score is mostly the intercept. Without `intercept`, θ's last row is held at 0.
    """

    ridge: Doubles
    intercept: bool
    intercept_ridge: float
    reference: Doubles  # a column

    @property
    def has_free_intercept(self) -> bool:
        return self.intercept and not self.intercept_ridge

    def gradient(self, theta: Doubles) -> Doubles:
        """Return Rθ. The penalty is half its inner product with θ."""
        gradient = np.zeros(theta.shape)
        np.multiply(theta[:-1], self.ridge[:, None], out=gradient[:-1])
        if self.intercept_ridge:
            gradient += self.reference * (self.intercept_ridge * inner(self.reference, theta))
        return gradient

    def conjugate(self, v: Doubles, magnitudes: Doubles) -> float:
        """Return ½ vᵀR⁻¹v, without the rounding of a v whose terms have these magnitudes."""
        terms = self.ridge, self.reference[:, 0], self.intercept, self.intercept_ridge
        return inverse_norm(v, magnitudes, SUM_ROUNDING, *terms) / 2

    def diagonal(self) -> Doubles:
        """Return the part of R that `ridge` gives."""
        return np.append(self.ridge, 0)

    def root(self, least: float) -> Doubles:
        """Return rows whose squares sum to R, with `least` added for the intercept."""
        diagonal = np.diag(np.sqrt(np.append(np.maximum(self.ridge, 1e-300), least)))
        return np.vstack([self.reference.T * math.sqrt(self.intercept_ridge), diagonal])

    def complete(self, solve: Solver) -> Solver:
        """Turn what solves with a matrix plus `diagonal` into what solves with it plus R.

        With an offset in X the intercept's term dwarfs the rest, so it is added last, by Sherman
        and Morrison's formula.
        """
        if not self.intercept_ridge:
            return solve
        reference = self.reference
        solved = solve(reference)
        divisor = 1 / self.intercept_ridge + inner(reference, solved)

        def solve_whole(values: Doubles) -> Doubles:
            return solve(values - reference * (inner(solved, values) / divisor))

        return solve_whole
