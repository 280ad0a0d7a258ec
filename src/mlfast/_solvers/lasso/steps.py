"""Steps of the proximal Newton method, each to the least of the loss's model plus the penalty."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._linalg.dense import product
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._optim.line_search import Trial
from mlfast._optim.newton import Newton, Step
from mlfast._solvers.glm.assembly import assemble
from mlfast._solvers.glm.design import Design
from mlfast._solvers.glm.optimality import relative
from mlfast._solvers.lasso.objective import FLOOR, LassoObjective, Tested
from mlfast._solvers.lasso.penalty import ElasticPenalty

# A step is tested once its decrement is this small.
TESTABLE = 2e-3


class Point(NamedTuple):
    theta: Doubles
    objective: float
    gradient: Doubles  # of the mean loss
    blocks: Doubles | None


class ProximalSteps(Newton[Point, Doubles]):
    """Newton's method on the coefficients that a design has, which `penalty` covers."""

    design: Design
    penalty: ElasticPenalty
    noise: Doubles  # the rounding of the last step's equations

    def __init__(self, objective: LassoObjective, theta: Doubles, control: Control) -> None:
        super().__init__(control)
        self.objective, self.first_theta = objective, theta
        self.best: Tested | None = None

    @abstractmethod
    def minimise_model(self) -> Doubles:
        """Return the θ at which a step from `point` ends, and set `noise`."""

    def theta(self) -> Doubles:
        """Return the best that it has reached, for all the columns."""
        if self.best is not None:
            return self.best.theta
        return self.widened(self.point.theta) if self.n_iter else self.first_theta

    def widened(self, values: Doubles) -> Doubles:
        """Return values for every column of the table."""
        return values

    def evaluate(self, theta: Doubles, hessian: bool) -> Point:
        loss, _, _, gradient, blocks = self.design.evaluate(theta, hessian, 0.0)
        weight = self.objective.weight
        value = loss / weight + self.penalty.value(theta.ravel())
        return Point(theta, value, gradient / weight, None if blocks is None else blocks / weight)

    def size(self) -> float:
        return self.point.objective + FLOOR

    def find_step(self) -> Step[Doubles]:
        end, penalty, point = self.minimise_model().ravel(), self.penalty, self.point
        start = point.theta.ravel()
        slope = inner(point.gradient.ravel() + penalty.ridge * start, end - start)
        slope = min(slope + inner(penalty.lasso, abs(end) - abs(start)), 0)
        direction = (end - start).reshape(point.theta.shape)
        step = Step(direction, slope, relative(-slope / 2, self.size()))
        self.report(step.decrement)
        return step

    def attempt(self, step: Step[Doubles], length: float) -> Trial[Point]:
        moved = self.evaluate(self.point.theta + length * step.direction, length == 1)
        theta, direction = moved.theta.ravel(), step.direction.ravel()
        signs = np.where(theta, np.sign(theta), -np.sign(direction))
        slopes = moved.gradient.ravel() + self.penalty.ridge * theta + self.penalty.lasso * signs
        return Trial(length, moved.objective, inner(slopes, direction), moved)

    def test(self, penalty: ElasticPenalty, step: Step[Doubles]) -> Tested:
        """Measure the gap at a step's end, under the penalty of all the columns."""
        given = map(self.widened, (self.point.theta, step.direction, 2 * self.noise))
        return self.objective.test(penalty, *given)


class HessianSteps(ProximalSteps):
    """On a working set, with its Hessian. It also ends if other columns prove to be needed."""

    def __init__(
        self,
        objective: LassoObjective,
        penalty: ElasticPenalty,
        theta: Doubles,
        working: Indices,
        control: Control,
    ) -> None:
        super().__init__(objective, theta, control)
        self.whole_penalty = penalty
        self.places = np.append(working, len(theta) - 1)
        lasso, ridge = (each.reshape(theta.shape)[self.places].ravel() for each in penalty[:2])
        self.penalty = penalty._replace(lasso=lasso, ridge=ridge)
        self.design = objective.design_on(working)

    def widened(self, values: Doubles) -> Doubles:
        wide = np.zeros(self.first_theta.shape)
        wide[self.places] = values
        return wide

    def start(self) -> Point:
        return self.evaluate(self.first_theta[self.places], True)

    def minimise_model(self) -> Doubles:
        if self.point.blocks is None:
            self.point = self.evaluate(self.point.theta, True)
        theta, _, gradient, blocks = self.point
        assert blocks is not None
        ridge = np.zeros(len(theta) - 1)
        lower = assemble(blocks, theta.shape[1], ridge, 0.0, self.objective.intercept)
        matrix = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
        end = theta.flatten()
        linear = product(matrix, end[:, None], self.control.threads)[:, 0] - gradient.ravel()
        self.noise = self._minimise(matrix, linear, end).reshape(theta.shape)
        return end

    def _minimise(self, matrix: Doubles, linear: Doubles, theta: Doubles) -> Doubles:
        """Solve for θ in place, and return the rounding of its equations."""
        penalty, tol = self.penalty, self.control.tol
        if not (penalty.positive and (curvature := matrix[-1, -1]) > 0):
            return penalty.minimise_with(matrix, linear, theta, tol)[1]
        # The intercept may have any sign, so it is eliminated.
        shares = matrix[-1] / curvature
        reduced = matrix - np.outer(matrix[-1], shares)
        reduced[-1] = reduced[:, -1] = theta[-1] = 0
        noise = penalty.minimise_with(reduced, linear - linear[-1] * shares, theta, tol)[1]
        theta[-1] = linear[-1] / curvature - inner(shares, theta)
        return noise

    def is_solved_by(self, step: Step[Doubles]) -> bool:
        if step.decrement > TESTABLE and not self.objective.loss.is_quadratic:
            return False
        tested = self.test(self.whole_penalty, step)
        pulled = self.whole_penalty.strength(tested.pull.ravel()) > self.whole_penalty.lasso
        needs_columns = np.delete(pulled.reshape(tested.pull.shape), self.places, axis=0).any()
        if needs_columns or tested.residual < self.confirmed:
            self.best, self.confirmed = tested, tested.residual
        return bool(needs_columns or tested.residual <= self.control.tol)
