"""The solvers of the exact models: iterative refinement for ridge, and Newton's method otherwise.

Ridge takes a further step only to remove the error of the last. Its solver is a generator, so that
the fits of a search can share their products.
"""

from __future__ import annotations

import math

import numpy as np

from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Stopped
from mlfast._optim.line_search import Trial
from mlfast._optim.newton import Ending, Newton, Step
from mlfast._runtime import costs
from mlfast._runtime.budget import budget
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.kernel_models.batching import Batched, run_alone
from mlfast._solvers.kernel_models.objective import (
    CurvedObjective,
    ExactObjective,
    Move,
    Point,
    RidgeObjective,
)
from mlfast._solvers.kernel_models.preconditioners import Direct
from mlfast._solvers.kernel_models.solution import ROUNDING, KernelSolution, stalled
from mlfast._solvers.kernel_models.steps import StepSolver
from mlfast._solvers.kernel_models.system import STORED_VALUES

# A block of targets stays in the cache through the passes of a solve, and is wide enough for the
# full rate of a product.
BLOCK_VALUES, FEWEST_BLOCK_TARGETS = 1 << 16, 190
# Below this residual, float32's error can hide the objective's change, but not the residual's.
NEAR_RESIDUAL = 1e-3


def solves_directly(operator: KernelOperator, targets: int, sharing: int) -> bool:
    """Tell whether to start with Cholesky, for one of so many ridge problems on these rows."""
    rows = operator.count
    iterating = costs.kernel_iterations(rows, operator.entry_cost, targets) / min(sharing, 2)
    return costs.factor(rows, 2 * targets) <= iterating and rows**2 <= budget(STORED_VALUES)


def solve_ridge(
    objective: RidgeObjective, sharing: int = 1, factor: Direct | None = None
) -> Batched[KernelSolution]:
    """Solve one of `sharing` problems that run together. Its Cholesky `factor` may be known."""
    steps, check = StepSolver(objective, sharing), _Check(objective)
    point = objective.start()
    ending = None
    if factor or solves_directly(objective.system.operator, objective.targets.shape[1], sharing):
        theta, intercept = yield from steps.solve_directly(point, factor)
        point = yield from objective.measure(point, theta, intercept)
        if point.residual <= objective.settings.tol:
            ending = Ending.SOLVED
        elif objective.settings.max_iter <= steps.n_iter:
            ending = Ending.STOPPED
    else:
        objective.try_single()
    try:
        while ending is None:
            step = yield from steps.solve(point)
            last, point = point, objective.evaluate(point.at.plus(step))
            if steps.must_stop:
                raise Stopped
            point, ending = yield from check.review(last, step, point)
    except Stopped:
        ending = Ending.STOPPED
    return (yield from check.conclude(point, ending, steps.n_iter))


def solve_ridge_alone(objective: RidgeObjective) -> KernelSolution:
    """Do as `solve_ridge`. Many targets share one factor, and θ overwrites them block by block."""
    system, settings, targets = objective.system, objective.settings, objective.targets
    width = max(BLOCK_VALUES // system.rows, FEWEST_BLOCK_TARGETS)
    if targets.shape[1] <= width or not solves_directly(system.operator, targets.shape[1], 1):
        return run_alone(solve_ridge(objective))
    system.store()
    factor = Direct(system, objective.weights[:, None], settings)

    def solve(start: int) -> KernelSolution:
        block = slice(start, start + width)
        solution = run_alone(solve_ridge(objective.of_targets(block), 1, factor))
        targets[:, block] = solution.theta
        return solution._replace(theta=targets)

    parts = parallel_map(solve, range(0, targets.shape[1], width), settings.threads)
    worst = max(parts, key=lambda part: part.residual)
    return worst._replace(intercept=np.concatenate([part.intercept for part in parts]))


def solve_by_newton(objective: CurvedObjective) -> KernelSolution:
    objective.try_single()
    newton = _Newton(objective)
    ending = newton.run()
    return run_alone(newton.check.conclude(newton.point, ending, newton.steps.n_iter))


class _Check:
    """Measures the residual afresh when the steps' own estimate of it can say no more."""

    def __init__(self, objective: ExactObjective) -> None:
        self.objective = objective
        self.tol = objective.settings.tol
        self.measured = math.inf
        self.drift = 0.0  # the most by which rounding has moved the estimate since then

    def review(self, last: Point, step: Move, point: Point) -> Batched[tuple[Point, Ending | None]]:
        """Return the point that a step has reached, perhaps measured, and whether it is the end."""
        objective = self.objective
        self.drift += objective.rounding(point, step.theta, objective.single)
        falls = point.objective < (1 - ROUNDING) * last.objective
        has_progressed = falls or point.residual < last.residual / 2
        if has_progressed and point.residual > max(self.tol, 2 * self.drift):
            return point, None
        point = yield from objective.measure(point, point.at.theta, point.at.intercept)
        self.drift = 0.0
        if point.residual <= self.tol:
            return point, Ending.SOLVED
        if not point.residual < self.measured / (4 if objective.single else 2):
            if not objective.single:
                return point, Ending.STALLED
            objective.single = False
        self.measured = point.residual
        return point, None

    def conclude(self, point: Point, ending: Ending, n_iter: int) -> Batched[KernelSolution]:
        residual = point.residual
        if ending is Ending.STOPPED:
            try:
                point = yield from self.objective.measure(point, point.at.theta, point.at.intercept)
                residual = point.residual
            except Stopped:
                residual = max(residual, self.drift, 2 * self.tol)
        solution = KernelSolution(point.at.theta, point.at.intercept, max(n_iter, 1), residual)
        return stalled(solution) if ending is Ending.STALLED else solution


class _Newton(Newton[Point, Move]):
    def __init__(self, objective: CurvedObjective) -> None:
        super().__init__(objective.settings)
        self.objective = objective
        self.steps = StepSolver(objective)
        self.check = _Check(objective)
        self.point = objective.start()

    def start(self) -> Point:
        return self.point

    def find_step(self) -> Step[Move]:
        move = run_alone(self.steps.solve(self.point))
        self.must_stop = self.steps.must_stop
        return Step(move, min(self._slope(self.point, move, 0.0), 0.0), self.point.residual)

    def attempt(self, step: Step[Move], length: float) -> Trial[Point]:
        point, move = self.point, step.direction
        moved = self.objective.evaluate(point.at.plus(move, length))
        # The penalty's change is taken by itself, since K θ is not exact enough for a difference.
        change = (
            moved.loss.value - point.loss.value + length * self._penalty_slope(move, length / 2)
        )
        if moved.residual < min(point.residual / 2, NEAR_RESIDUAL):
            change = min(change, length * step.slope / 2)
        return Trial(length, point.objective + change, self._slope(moved, move, length), moved)

    def is_solved_by(self, step: Step[Move]) -> bool:
        return False  # only a measured point can say

    def review(self, last: Point, step: Step[Move]) -> Ending | None:
        self.point, ending = run_alone(self.check.review(last, step.direction, self.point))
        self.confirmed = self.check.measured
        return ending

    def _slope(self, moved: Point, move: Move, length: float) -> float:
        in_loss = inner(moved.loss.gradient, move.scores + move.intercept)
        return in_loss + self._penalty_slope(move, length)

    def _penalty_slope(self, move: Move, length: float) -> float:
        linear = inner(self.point.at.theta, move.scores)
        return self.objective.settings.penalty * (linear + length * inner(move.theta, move.scores))
