"""The hinge loss by the method of multipliers, for a wide table whose columns differ in size.

Each round gives Newton's method a hinge whose corner is rounded, and is shifted by the row's
multiplier from the round before. The rounds' minima approach that of the hinge itself.
"""

import numpy as np

from mlfast._data.types import Doubles
from mlfast._solvers.linear.design import Design, Scaling, SparseDesign
from mlfast._solvers.linear.margin_pass import MarginPass
from mlfast._solvers.linear.newton import Limits, Newton, Outcome, inner

# Sharper corners take fewer rounds, and more Newton steps in each.
SHARPENING, MAX_SHARPNESS = 2, 1e4
# Newton's tolerance in the first round, and later as a share of the last round's violation.
FIRST_TOL = 0.01


class SmoothedHinge(Design):
    """Σ share max a (1 − margin) − (a² − 2 a multiplier) / (2 sharpness), over a in [0, 1]."""

    def __init__(self, rows: SparseDesign | MarginPass, signs: Doubles, shares: Doubles) -> None:
        self.rows, self.signs, self.shares = rows, signs, shares
        self.multipliers, self.sharpness = np.zeros(len(signs)), 1.0

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, None]:
        wanted = self.wanted(theta)
        slopes = wanted.clip(0, 1)
        self.curvatures = self.shares * self.sharpness * (wanted == slopes)
        loss = inner(self.shares, slopes * (wanted - slopes / 2)) / self.sharpness
        gradient = self.rows.combine(-self.shares * self.signs * slopes)[0]
        return loss, 1, float(self.curvatures.sum()), gradient, None

    def hessian_times(self, direction: Doubles) -> Doubles:
        return self.rows.combine(self.curvatures * self.rows.multiply(direction)[:, 0])[0]

    def wanted(self, theta: Doubles) -> Doubles:
        """Return each row's best a, before its bounds are applied."""
        margins = self.signs * self.rows.multiply(theta)[:, 0]
        return self.multipliers + self.sharpness * (1 - margins)

    def minimise(self, scaling: Scaling, limits: Limits) -> Outcome:
        """Go on until no margin is further than tol from its place."""
        theta, tol, n_iter = np.zeros((len(scaling.scale) + 1, 1)), FIRST_TOL, 0
        while True:
            left = limits.after(n_iter)._replace(tol=tol)
            theta, steps, _, solved, _ = Newton(self, scaling, 1, False).minimise(theta, left)
            before, self.multipliers = self.multipliers, self.wanted(theta).clip(0, 1)
            violation = float(abs(self.multipliers - before).max()) / self.sharpness
            n_iter += max(steps, 1)
            converged = solved and max(violation, tol) <= limits.tol
            if limits.must_stop(n_iter, violation) or converged:
                return Outcome(theta, n_iter, violation, converged)
            self.sharpness = min(self.sharpness * SHARPENING, MAX_SHARPNESS)
            tol = min(tol / 2, FIRST_TOL * violation)
