"""An exact model's equations g = penalty θ + w loss′(z) = 0, and how far a point is from them.

With D the curvature of the loss, gᵀD⁻¹g / 2 is the duality gap, to second order. The residual is
the square root of its ratio to the objective; for ridge, to the starting one, for the worst target.
It bounds the error of the function, and pins θ down even where K is singular.

Steps use float32 entries while those serve. The residual that ends a fit always comes from one
float64 product.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.vectors import inner
from mlfast._optim.newton import ROUNDED_RESIDUAL
from mlfast._runtime.lazy import Lazy
from mlfast._solvers.kernel_models.batching import Batched
from mlfast._solvers.kernel_models.losses import (
    Evaluation,
    Loss,
    SquaredLoss,
    evaluate,
    least_objective,
    times_hessian,
)
from mlfast._solvers.kernel_models.solution import SingularError, SolverSettings
from mlfast._solvers.kernel_models.system import KernelSystem

# Float32 is tried if its error is likely to leave this share of the residual, or less.
SINGLE_NOISE = 0.06
# A step's linear system is solved to at least this share of the step's length.
LOOSEST_SOLVE = 0.3
# Above this residual a logistic step needs few digits, and the next one has another curvature.
FAR, FAR_DIGITS, NEAR_DIGITS = 0.15, 0.25, 3


class Move(NamedTuple):
    """θ, the intercept and K θ; or a change in them."""

    theta: Doubles
    intercept: Doubles
    scores: Doubles

    def plus(self, step: Move, length: float = 1.0) -> Move:
        theta, intercept, scores = step if length == 1 else (length * part for part in step)
        return Move(self.theta + theta, self.intercept + intercept, self.scores + scores)


class Point(NamedTuple):
    """A position, with all that a step needs to know of it."""

    at: Move
    loss: Evaluation
    objective: float
    gradient: Doubles
    units: Doubles  # in which the gradient's norm is the residual
    residual: float


class ExactObjective(ABC):
    """That of one fit to the rows of a system. A weight may be 0."""

    def __init__(
        self,
        system: KernelSystem,
        loss: Loss,
        targets: Doubles,
        weights: Doubles,
        settings: SolverSettings,
    ) -> None:
        self.system, self.settings = system, settings
        self.loss, self.targets, self.weights = loss, targets, weights
        # With less curvature than this, all the rows together are nothing beside the penalty.
        negligible = np.minimum(weights, settings.penalty / max(system.diagonal.sum(), 1e-150))
        self.least_curvature = np.where(weights > 0, negligible, 1)[:, None]
        self.single = False  # whether steps use float32 entries

    @abstractmethod
    def sizes(self, objective: float) -> float | Doubles:
        """Return twice the objective of which each score's gap is a share."""

    @abstractmethod
    def norm(self, shares: Doubles) -> float:
        """Return the residual, from each score's share."""

    @abstractmethod
    def goal(self, point: Point, step: Move) -> float:
        """Return the residual of a step's linear system at which the step is good enough."""

    @abstractmethod
    def digits(self, point: Point) -> float:
        """Return about how many digits the next step is to gain."""

    def try_single(self) -> None:
        noise = self.system.single_error * math.sqrt(self.system.rows) * self.weights.max()
        self.single = noise < SINGLE_NOISE * self.settings.penalty

    def start(self) -> Point:
        """Return the best constant model."""
        intercept = self.loss.start() * self.settings.fit_intercept
        zeros = np.zeros((self.system.rows, len(intercept)))
        return self.evaluate(Move(zeros, intercept, zeros))

    def evaluate(self, at: Move) -> Point:
        penalty = self.settings.penalty
        z = at.scores + at.intercept
        loss = evaluate(self.loss, z, self.targets, self.weights, self.settings.threads)
        objective = loss.value + penalty * abs(inner(at.theta, at.scores)) / 2
        gradient = penalty * at.theta + loss.gradient
        curvature = np.maximum(loss.curvature, self.least_curvature)
        units = np.sqrt(curvature) * np.sqrt(self.sizes(objective))  # their product may overflow
        scaled = gradient / units
        residual = self.norm(np.einsum("ik,ik->k", scaled, scaled))
        return Point(at, loss, objective, gradient, units, residual)

    def measure(self, near: Point, theta: Doubles, intercept: Doubles) -> Batched[Point]:
        """Evaluate afresh, from one float64 product."""
        if self.settings.fit_intercept:  # undo the drift of Σ θ
            theta = theta - self.weights[:, None] * (theta.sum(axis=0) / self.weights.sum())
        scores = yield self.system.times(theta)
        return self.evaluate(Move(theta, intercept, scores))

    def image(self, point: Point, step: Move) -> Doubles:
        """Return the change in the gradient over a step, to first order and in its units."""
        in_loss = times_hessian(point.loss.curvature, step.scores + step.intercept)
        return (self.settings.penalty * step.theta + in_loss) / point.units

    def rounding(self, point: Point, theta: Doubles, single: bool) -> float:
        """Estimate the residual that rounding leaves in K θ. Its errors add up as squares."""
        diagonal = self.system.diagonal
        terms = np.einsum("ik,ik,i->k", theta, theta, diagonal)
        terms = terms * np.einsum("ik,i->k", point.loss.curvature, diagonal)
        entry = self.system.single_error if single else EPSILON
        return entry * self.norm(terms / self.sizes(point.objective))


class RidgeObjective(ExactObjective):
    """Each target is a problem of its own, and one step goes all the way."""

    def of_targets(self, block: slice) -> RidgeObjective:
        loss = self.loss
        assert isinstance(loss, SquaredLoss)
        own = SquaredLoss(loss.centre[block], loss.scale[block], loss.weight)
        targets = np.ascontiguousarray(self.targets[:, block])
        return RidgeObjective(self.system, own, targets, self.weights, self.settings)

    @Lazy
    def _sizes(self) -> Doubles:
        sizes = np.einsum("i,ik,ik->k", self.weights, self.targets, self.targets)
        return np.where(sizes > 0, sizes, 1)

    def sizes(self, objective: float) -> Doubles:
        return self._sizes

    def norm(self, shares: Doubles) -> float:
        return math.sqrt(shares.max())

    def goal(self, point: Point, step: Move) -> float:
        return 0.8 * self.settings.tol

    def digits(self, point: Point) -> float:
        return -math.log10(min(max(self.settings.tol, 1e-8), 0.1))

    def measure(self, near: Point, theta: Doubles, intercept: Doubles) -> Batched[Point]:
        if not self.rounding(near, theta, single=False) <= ROUNDED_RESIDUAL:
            raise SingularError
        return super().measure(near, theta, intercept)


class CurvedObjective(ExactObjective):
    """A loss whose curvature changes from step to step, so that a step need not be exact."""

    @Lazy
    def _first_objective(self) -> float:
        z = np.tile(self.loss.start() * self.settings.fit_intercept, (self.system.rows, 1))
        return evaluate(self.loss, z, self.targets, self.weights, self.settings.threads).value

    def sizes(self, objective: float) -> float:
        """A point that is worse than the start must not seem near, by having a large objective."""
        return 2 * max(min(objective, self._first_objective), least_objective(self.loss))

    def norm(self, shares: Doubles) -> float:
        return math.sqrt(shares.sum())

    def goal(self, point: Point, step: Move) -> float:
        """An error that is small beside the step makes it a direction of descent."""
        moved = step.scores + step.intercept
        curvature = self.settings.penalty * inner(step.theta, step.scores)
        curvature += inner(moved, times_hessian(point.loss.curvature, moved))
        length = math.sqrt(abs(curvature) / (2 * point.objective))
        share = min(LOOSEST_SOLVE, math.sqrt(point.residual))
        return max(self.settings.tol / 2, share * length)

    def digits(self, point: Point) -> float:
        return FAR_DIGITS if point.residual > FAR else NEAR_DIGITS
