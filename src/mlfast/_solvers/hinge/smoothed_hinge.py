"""The hinge loss by the method of multipliers, for a wide table whose columns differ in size.

Each round gives Newton's method a loss whose corners are rounded, and are shifted by the row's β
from the round before. The rounds' minima approach that of the hinge itself. See Bertsekas,
"Constrained Optimization and Lagrange Multiplier Methods" (1982).
"""

from collections.abc import Iterator

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._solvers.glm.newton import minimise
from mlfast._solvers.glm.objective import SmoothObjective
from mlfast._solvers.glm.passes import DualSums
from mlfast._solvers.hinge.problem import Iterate, StandardHinge

# ρ grows by this factor in a round. Sharper corners take fewer rounds, with more steps in each.
RHO_GROWTH = 2
# It grows by this one for a far row whose violation does not fall.
FAR_RHO_GROWTH = 100
# The largest ρ, as a multiple of the width of a row's bounds.
MAX_RHO = 1e4
# Newton's tolerance in the first round, and later as a share of the last round's residual.
FIRST_TOL = 0.01
# Rounding has taken over if so many rounds find no better answer.
IDLE_ROUNDS = 10
# A round takes a few Newton steps, and the next can mend what this many leave.
MOST_NEWTON_STEPS = 40
# The corners are sharpened only after a round that took no more.
FEW_STEPS = 12


class SmoothedHinge:
    """The design of Σ max (β e − ε |β| − (β² − 2 β last) / (2 ρ)).

    ρ is the augmented Lagrangian's penalty parameter, of which each row has its own.
    """

    def __init__(self, hinge: StandardHinge, gap_tol: float) -> None:
        self.hinge = hinge
        self.rows = hinge.rows
        self.problem = hinge.problem.with_margin(gap_tol)
        self.last = np.zeros(len(hinge.sizes))
        width = self.problem.upper - self.problem.lower
        self.rho = width / (hinge.error_scale * hinge.sizes**2)

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, None]:
        self.errors = self.problem.target - self.rows.multiply(theta)
        self.beta, self.curvatures = self._maximise(self.errors)
        loss = float(self._terms(self.errors, self.beta).sum())
        loss += inner(self.hinge.linear_term, theta)
        gradient = self.hinge.linear_term - self.rows.combine(self.beta)
        return loss, 1, float(self.curvatures.sum()), gradient, None

    def keep_curvatures(self) -> None:
        """They are always kept."""

    def hessian_times(self, direction: Doubles) -> Doubles:
        return self.rows.combine(self.curvatures * self.rows.multiply(direction))

    def hessian_moments(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        return self.rows.combine(self.curvatures), self.rows.combine(self.curvatures, 2)

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums:
        """θ is the one that was last evaluated. The duals are kept for the next round."""
        moves = self.rows.multiply(step)
        duals = self.beta - self.curvatures * moves
        self.duals = duals.clip(self.problem.lower, self.problem.upper)
        errors = self.errors - moves
        best = self._terms(errors, self._maximise(errors)[0])
        slack = float((best - self._terms(errors, self.duals)).sum())
        return *self.hinge.dual_point(theta + step, self.duals, float(best.sum()), slack), None

    def _maximise(self, errors: Doubles) -> tuple[Doubles, Doubles]:
        """Return each row's best β, and its derivative in the error."""
        free = self.last + self.rho * errors
        shrinkage = self.rho * self.problem.epsilon
        is_moving = abs(free) >= shrinkage
        free -= free.clip(-shrinkage, shrinkage)
        beta = free.clip(self.problem.lower, self.problem.upper)
        is_moving &= beta == free
        # If none is, the intercept would have no curvature, and its step no end.
        return beta, self.rho * (is_moving if is_moving.any() else 1e-3)

    def _terms(self, errors: Doubles, beta: Doubles) -> Doubles:
        plain = beta * errors - self.problem.epsilon * abs(beta)
        return plain - beta * (beta / 2 - self.last) / self.rho


def solve_by_multipliers(
    hinge: StandardHinge, control: Control, gap_tol: float
) -> Iterator[Iterate]:
    """Yield each round's iterate, until rounding stops the progress."""
    design = SmoothedHinge(hinge, gap_tol)
    theta = hinge.scaling.zeros()
    max_rho = MAX_RHO * (hinge.problem.upper - hinge.problem.lower)
    violations = np.full(len(max_rho), np.inf)
    tol = FIRST_TOL
    done = 0
    best = np.inf
    idle = 0
    while idle < IDLE_ROUNDS:
        left = control.after(done)
        left = left.but(tol=tol, max_iter=min(left.max_iter, MOST_NEWTON_STEPS))
        objective = SmoothObjective(design, hinge.scaling, 1, floor=hinge.problem.floor)
        theta, steps, _, solved, _ = minimise(objective, theta, left)
        if not solved:
            design.evaluate(theta, False, 0)
        beta = design.duals if solved else design.beta
        answer = hinge.judge(theta, hinge.errors(theta), beta)
        yield Iterate(steps, answer.residual, True, answer._replace)
        done += steps
        before = violations
        violations = abs(beta - design.last) / design.rho
        design.last = beta
        # A far row starts with a small ρ, and may prove to need that of any other row.
        is_lagging = (violations > before / 2) & (design.rho * MAX_RHO < max_rho)
        idle = 0 if answer.residual < best or is_lagging.any() else idle + 1
        best = min(best, answer.residual)
        if not solved:
            design.rho /= RHO_GROWTH
        elif steps <= FEW_STEPS:
            design.rho *= np.where(is_lagging, FAR_RHO_GROWTH, RHO_GROWTH)
            np.minimum(design.rho, max_rho, out=design.rho)
        tol = max(min(tol / 2, FIRST_TOL * answer.residual**2), gap_tol**2 * FIRST_TOL)
