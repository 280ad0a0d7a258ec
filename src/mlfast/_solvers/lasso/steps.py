"""Steps of the proximal Newton method, each to the least of the loss's model plus the penalty."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._linalg.dense import product
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._optim.line_search import CANCELLATION, Trial
from mlfast._optim.newton import Ending, Newton, Step
from mlfast._solvers.glm.assembly import assemble
from mlfast._solvers.glm.design import Design
from mlfast._solvers.glm.optimality import relative
from mlfast._solvers.lasso.objective import FLOOR, LassoObjective, Tested
from mlfast._solvers.lasso.on_root import needs_root
from mlfast._solvers.lasso.penalty import ElasticPenalty
from mlfast._solvers.lasso.root_step import can_take_root, end_of_step

# A step is tested once its decrement is this small.
TESTABLE = 2e-3
# A step that is cut to under this length has met rows with slopes but no curvature. Later ones are
# damped, to about the size of θ.
SHORT_STEP = 1e-6
# After so many steps on a working set, a pass looks for other columns that are wanted.
CHECKED_STEPS = 6
# Ten steps are usual. After this many, nearly equal columns may be holding them back.
QUICK_STEPS = 15
# A step's equations round by more only if huge terms cancel in them. Beyond the penalty's own
# size, that would excuse a Hessian that has lost the difference of nearly equal columns.
USUAL_NOISE = 1e-12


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
        self._is_damped = False
        self._is_rooted = False  # whether a QR factor gives the steps
        self._length = 1.0  # of the last step

    @abstractmethod
    def minimise_model(self, damping: float) -> Doubles:
        """Return the θ at which a step from `point` ends, and set `noise`.

        The model gains ½ damping ‖step‖².
        """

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
        end = self.minimise_model(self._damping() if self._is_damped else 0.0).ravel()
        penalty, point = self.penalty, self.point
        start = point.theta.ravel()
        slope = inner(point.gradient.ravel() + penalty.ridge * start, end - start)
        slope = min(slope + inner(penalty.lasso, abs(end) - abs(start)), 0)
        direction = (end - start).reshape(point.theta.shape)
        step = Step(direction, slope, relative(-slope / 2, self.size()))
        self.report(step.decrement)
        return step

    def _damping(self) -> float:
        """Return what keeps a step within reach. It vanishes at the optimum, as the slopes do."""
        theta, penalty = self.point.theta.ravel(), self.penalty
        pull = -self.point.gradient.ravel() - penalty.ridge * theta
        moving = abs(pull - penalty.lasso * np.sign(theta))
        slopes = np.where(theta, moving, penalty.strength(pull) - penalty.lasso)
        slopes[-self.point.theta.shape[1] :] *= self.objective.intercept
        return float(slopes.max(initial=0) / (1 + abs(theta).max()))

    def attempt(self, step: Step[Doubles], length: float) -> Trial[Point]:
        self._length = length
        moved = self.evaluate(self.point.theta + length * step.direction, length == 1)
        theta, direction = moved.theta.ravel(), step.direction.ravel()
        signs = np.where(theta, np.sign(theta), -np.sign(direction))
        slopes = moved.gradient.ravel() + self.penalty.ridge * theta + self.penalty.lasso * signs
        return Trial(length, moved.objective, inner(slopes, direction), moved)

    def review(self, last: Point, step: Step[Doubles]) -> Ending | None:
        if self.best is not None and self._is_behind(self.best):
            self.best, self.confirmed = None, math.inf
        if not self._is_damped and self._was_cut_short(last):
            self._is_damped = True
            return None
        return super().review(last, step)

    def _was_cut_short(self, last: Point) -> bool:
        return self._length < SHORT_STEP or self.point is last

    def test(self, penalty: ElasticPenalty, step: Step[Doubles]) -> Tested | None:
        """Measure the gap at a step's end, under the penalty of all the columns, if it is near."""
        if step.decrement > TESTABLE and not self.objective.loss.is_quadratic:
            return None
        theta, direction, noise = map(
            self.widened, (self.point.theta, step.direction, 2 * self.noise)
        )
        if not self._is_rooted:
            excusable = np.maximum(penalty.lasso.reshape(noise.shape), USUAL_NOISE)
            noise[:-1] = np.minimum(noise, excusable)[:-1]
        tested = self.objective.test(penalty, theta, direction, noise)
        return None if self._is_behind(tested) else tested

    def _is_behind(self, tested: Tested) -> bool:
        return not tested.objective <= self.point.objective + CANCELLATION * self.size()


class HessianSteps(ProximalSteps):
    """On a working set, with its Hessian. It also ends if other columns prove to be needed.

    Where the Hessian may have lost a difference between columns, the last steps take a QR factor.
    """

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
        self._matrix: Doubles | None = None  # the last step's Hessian

    def widened(self, values: Doubles) -> Doubles:
        wide = np.zeros(self.first_theta.shape)
        wide[self.places] = values
        return wide

    def start(self) -> Point:
        return self.evaluate(self.first_theta[self.places], True)

    def minimise_model(self, damping: float) -> Doubles:
        if self.point.blocks is None:
            self.point = self.evaluate(self.point.theta, True)
        theta, _, gradient, blocks = self.point
        assert blocks is not None
        ridge = np.full(len(theta) - 1, damping)
        lower = assemble(blocks, theta.shape[1], ridge, 0.0, self.objective.intercept)
        matrix = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
        last = np.arange(len(matrix) - theta.shape[1], len(matrix))
        matrix[last, last] += damping * self.objective.intercept
        end = theta.flatten()
        linear = product(matrix, end[:, None], self.control.threads)[:, 0] - gradient.ravel()
        self.noise = self._minimise(matrix, linear, end).reshape(theta.shape)
        self._matrix = matrix
        if self._is_rooted:
            given = self.places[:-1], self.penalty, theta.ravel(), damping, self.control.threads
            return end_of_step(self.objective, *given)
        return end

    def give_up_shortcuts(self) -> bool:
        matrix, threads = self._matrix, self.control.threads
        if self._is_rooted:
            return matrix is None  # no step has tried the factor yet
        if matrix is None or not can_take_root(self.objective, len(matrix) - 1):
            return False
        if needs_root(matrix, self.penalty, self.noise.ravel(), threads):
            self._is_rooted, self.best, self.confirmed = True, None, math.inf
            # Damping that the Hessian's poor steps called for would swamp a slight difference.
            self._matrix, self._is_damped = None, False
        return self._is_rooted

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
        if (tested := self.test(self.whole_penalty, step)) is None:
            return False
        needs_columns = self._pulls_others(tested.pull)
        if needs_columns or tested.residual < self.confirmed:
            self.best, self.confirmed = tested, tested.residual
        is_proven = tested.residual <= self.control.tol
        return needs_columns or (is_proven and not self.give_up_shortcuts())

    def review(self, last: Point, step: Step[Doubles]) -> Ending | None:
        if self.n_iter % CHECKED_STEPS == 0 and not self.objective.is_whole:
            theta = self.widened(self.point.theta)
            if self._pulls_others(self.objective.pull(theta)):
                return Ending.SOLVED
        ending = super().review(last, step)
        is_stuck = ending is Ending.STALLED or self.n_iter == QUICK_STEPS
        return None if is_stuck and self.give_up_shortcuts() else ending

    def _was_cut_short(self, last: Point) -> bool:
        return self._matrix is not None and super()._was_cut_short(last)

    def _pulls_others(self, pull: Doubles) -> bool:
        pulled = self.whole_penalty.strength(pull.ravel()) > self.whole_penalty.lasso
        return bool(np.delete(pulled.reshape(pull.shape), self.places, axis=0).any())
