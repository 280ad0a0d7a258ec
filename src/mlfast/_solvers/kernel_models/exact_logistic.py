"""Exact kernel logistic regression, by inexact Newton steps on g = penalty θ + w (p - y) = 0.

gᵀD⁻¹g / 2 is the duality gap to second order. The residual is the square root of its ratio to the
objective. It bounds the error of the function, and holds θ to C w (y - p) even where K is singular.
The steps may be found with float32 entries, but the residual that ends a fit never is.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._solvers.kernel_models.kernel_system import (
    Iterate,
    KernelSystem,
    conjugate_gradients,
    low_rank_preconditioner,
    weigh,
)
from mlfast._solvers.kernel_models.losses import Evaluation, LogisticLoss, inner
from mlfast._solvers.kernel_models.solution import (
    ENOUGH_GAIN,
    ROUNDING,
    SHORTEST_STEP,
    KernelSolution,
    SolverSettings,
    stalled,
)

# Every Newton step builds a preconditioner, so each costs about as much as this many products.
PRECONDITIONER_PRODUCTS = 0.5
# A step's linear system is solved to at least this share of the step's length.
LOOSEST_SOLVE = 0.3
# A curvature is raised to this share of what could matter, so that it can be divided by.
CURVATURE_FLOOR = 1e-8
# A step that takes more iterations than this, and than a better factor costs, earns the next one.
FEW_ITERATIONS = 8
# Rough steps leave an error in K θ, which is cleared each time the residual shrinks this much.
ROUGH_GAIN = 3e-3


class Point:
    """A value of θ and b, with all that a Newton step needs to know of it."""

    def __init__(
        self, problem: Problem, theta: Doubles, intercept: Doubles, scores: Doubles
    ) -> None:
        self.theta, self.intercept, self.scores = theta, intercept, scores
        weights, penalty = problem.system.weights, problem.settings.penalty
        self.loss: Evaluation = problem.loss.evaluate(scores + intercept, problem.codes, weights)
        self.objective = self.loss.value + penalty * abs(inner(theta, scores)) / 2
        floor = CURVATURE_FLOOR * (abs(self.loss.gradient) + problem.negligible)
        self.curvature = np.maximum(self.loss.curvature, floor)
        self.right_side = -(penalty * theta + self.loss.gradient) / self.curvature
        self.gap = inner(self.right_side, weigh(self.curvature, self.right_side))
        self.residual = math.sqrt(max(self.gap, 0) / (2 * self.objective))


class Problem:
    def __init__(
        self,
        system: KernelSystem,
        loss: LogisticLoss,
        codes: NDArray[Any],
        settings: SolverSettings,
    ) -> None:
        self.system, self.loss, self.codes, self.settings = system, loss, codes, settings
        # With less curvature than this, all the rows together are nothing beside the penalty.
        trace = max(system.diagonal.sum(), 1e-150)
        self.negligible = np.minimum(system.weights, settings.penalty / trace)[:, None]
        self.n_iter = self.last_count = 0
        self.stopped = self.rough = False

    def newton_step(self, point: Point) -> Iterate:
        """Iterate until the error is small beside the step, which makes it one of descent."""
        system, settings = self.system, self.settings
        if self.last_count > max(FEW_ITERATIONS, system.price_of_improving()):
            system.improve()
        penalty = np.array([settings.penalty])
        precondition = low_rank_preconditioner(system, point.curvature, penalty, settings)
        steps = conjugate_gradients(
            system, point.curvature, penalty, precondition, point.right_side, self.rough
        )
        share = min(LOOSEST_SOLVE, point.residual)
        enough = max(settings.tol**2 * point.objective / 2, ROUNDING * point.gap)
        self.last_count = 0
        while True:
            step = next(steps)
            self.n_iter, self.last_count = self.n_iter + 1, self.last_count + 1
            self.stopped = settings.must_stop(self.n_iter, point.residual)
            moved = step.scores + step.intercept
            length = settings.penalty * inner(step.theta, step.scores)
            length += inner(moved, weigh(point.curvature, moved))
            if self.stopped or not step.squared_norms[0] > max(share**2 * length, enough):
                return step

    def descend(self, point: Point, step: Iterate) -> Point:
        """Take the step, halved until it lowers the objective."""
        penalty, size = self.settings.penalty, 1.0
        linear, quadratic = inner(point.theta, step.scores), inner(step.theta, step.scores) / 2
        slope = penalty * linear + inner(point.loss.gradient, step.scores + step.intercept)
        while size > SHORTEST_STEP:
            trial = Point(
                self,
                point.theta + size * step.theta,
                point.intercept + size * step.intercept,
                point.scores + size * step.scores,
            )
            change = (
                trial.loss.value - point.loss.value + penalty * size * (linear + size * quadratic)
            )
            if change <= ENOUGH_GAIN * size * min(slope, 0) + ROUNDING * point.objective:
                return trial
            size /= 2
        return point


def solve_logistic(
    system: KernelSystem, loss: LogisticLoss, codes: NDArray[Any], settings: SolverSettings
) -> KernelSolution:
    """Fit the classes `codes`, from the best constant model."""
    problem = Problem(system, loss, codes, settings)
    intercept = loss.start() * settings.fit_intercept
    system.plan(PRECONDITIONER_PRODUCTS, len(intercept), classes=len(intercept))
    zeros = np.zeros((system.rows, len(intercept)))
    point, earlier = Point(problem, zeros, intercept, zeros), math.inf
    problem.rough, measured = system.gains_by_rough_products(settings.penalty), point.residual
    while True:
        last, point = point, problem.descend(point, problem.newton_step(point))
        progressed = (
            point.objective < (1 - ROUNDING) * last.objective or point.residual < last.residual / 2
        )
        unfinished = progressed and point.residual > settings.tol and not problem.stopped
        if unfinished and not (problem.rough and point.residual < ROUGH_GAIN * measured):
            continue
        point = Point(problem, point.theta, point.intercept, system.dot(point.theta))
        solution = KernelSolution(point.theta, point.intercept, problem.n_iter, point.residual)
        if point.residual <= settings.tol or problem.stopped:
            return solution
        if problem.rough:  # it stays so for as long as it serves
            problem.rough = unfinished and point.residual < measured / 10
            measured = point.residual
        elif point.residual < earlier / 2:
            earlier = point.residual
        else:
            return stalled(solution)
