"""The solver of the exact models: Newton's method on g = penalty θ + w loss′(z) = 0.

With D the curvature of the loss, gᵀD⁻¹g / 2 is the duality gap, to second order. The residual is
the square root of its ratio to the objective; for ridge, to the starting one, for the worst target.
It bounds the error of the function, and pins θ down even where K is singular.

Each step is found by GMRES, with float32 entries while they serve. Ridge takes a further step only
to remove their error. The residual that ends a fit always comes from one float64 product.
"""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Stopped
from mlfast._runtime.budget import budget
from mlfast._solvers.kernel_models.batching import Solver
from mlfast._solvers.kernel_models.krylov import Gmres
from mlfast._solvers.kernel_models.losses import (
    Loss,
    SquaredLoss,
    evaluate,
    hessian_diagonal,
    times_hessian,
)
from mlfast._solvers.kernel_models.preconditioners import (
    Coupled,
    Direct,
    Preconditioner,
    Woodbury,
    cost_at,
    coupling_cost,
    direct_cost,
)
from mlfast._solvers.kernel_models.solution import (
    ENOUGH_GAIN,
    ROUNDING,
    SHORTEST_STEP,
    TRUSTED_RESIDUAL,
    KernelSolution,
    SingularError,
    SolverSettings,
    stalled,
)
from mlfast._solvers.kernel_models.system import STORED_VALUES, KernelSystem

# Cholesky beats iterating up to about this many rows, and more for costly entries.
DIRECT_ROWS = 2000
DIRECT_ROWS_PER_COST = 30
# A step's linear system is solved to at least this share of the step's length.
LOOSEST_SOLVE = 0.3
# One run of GMRES gains at most this much, beyond which its basis is no longer orthogonal.
MOST_GAIN = 1e-7
# The classes are coupled on the low-rank matrix, to about the accuracy that it has.
COUPLING_GAIN = 0.15
USUAL_INNER_STEPS = 10  # with one preconditioner
# A better preconditioner saves at least about this share of the iterations.
SAVED_SHARE = 0.25
# An iteration with its preconditioner costs this many float32 products, and one more in float64.
ITERATION_PRODUCTS = 1.8
# Above this residual a logistic step needs few digits, and the next one has another curvature.
FAR, FAR_DIGITS, NEAR_DIGITS = 0.15, 0.25, 3
# A preconditioner is built again when the curvature has changed by this share. One for several
# classes costs more, and is only approximate even when new.
STALE, STALE_WITH_CLASSES = 0.02, 0.1
# Float32 is tried if its error is likely to leave this share of the residual, or less.
SINGLE_NOISE = 0.06


def solves_directly(operator: KernelOperator, sharing: int) -> bool:
    """Tell whether to start with Cholesky, for one of so many ridge problems on these rows."""
    rows = DIRECT_ROWS + DIRECT_ROWS_PER_COST * operator.entry_cost
    return operator.count <= rows / min(sharing, 2) and operator.count**2 <= budget(STORED_VALUES)


class Move(NamedTuple):
    """θ, the intercept and K θ; or a change in them."""

    theta: Doubles
    intercept: Doubles
    scores: Doubles

    def plus(self, step: Move, size: float = 1.0) -> Move:
        theta, intercept, scores = step if size == 1 else (size * part for part in step)
        return Move(self.theta + theta, self.intercept + intercept, self.scores + scores)


class Built(NamedTuple):
    solver: Preconditioner
    curvature: Doubles
    digits: float


class Point:
    """A position, with all that a Newton step needs to know of it."""

    def __init__(self, problem: Newton, at: Move) -> None:
        self.at, self.penalty = at, problem.settings.penalty
        z, threads = at.scores + at.intercept, problem.settings.threads
        self.loss = evaluate(problem.loss, z, problem.targets, problem.weights, threads)
        self.objective = self.loss.value + self.penalty * abs(inner(at.theta, at.scores)) / 2
        self.gradient = self.penalty * at.theta + self.loss.gradient
        # The residual is the norm of the gradient over these units.
        sizes = 2 * self.objective if problem.sizes is None else problem.sizes
        self.units = np.sqrt(np.maximum(self.loss.curvature, problem.floor) * sizes)
        self.scaled = self.gradient / self.units
        squares = np.einsum("ik,ik->k", self.scaled, self.scaled)
        self.residual = math.sqrt(squares.sum() if problem.sizes is None else squares.max())

    def image(self, step: Move) -> Doubles:
        """Return the change in `scaled` over this step, to first order."""
        in_loss = times_hessian(self.loss.curvature, step.scores + step.intercept)
        return (self.penalty * step.theta + in_loss) / self.units


def _change(old: Doubles, new: Doubles) -> float:
    """Return the share by which the diagonal of D has changed."""
    old, new = hessian_diagonal(old), hessian_diagonal(new)
    return float(abs(new - old).sum() / (new.sum() or 1))


class Newton:
    """One fit to the rows of a system, of which `sharing` run together. A weight may be 0."""

    def __init__(
        self,
        system: KernelSystem,
        loss: Loss,
        targets: Doubles,
        weights: Doubles,
        settings: SolverSettings,
        sharing: int = 1,
    ) -> None:
        self.system, self.loss, self.targets, self.weights = system, loss, targets, weights
        self.settings, self.sharing = settings, sharing
        self.sizes: Doubles | None = None  # of the targets, for ridge
        if isinstance(loss, SquaredLoss):
            sizes = np.einsum("i,ik,ik->k", weights, targets, targets)
            self.sizes = np.where(sizes > 0, sizes, 1)
        # With less curvature than this, all the rows together are nothing beside the penalty.
        negligible = np.minimum(weights, settings.penalty / max(system.diagonal.sum(), 1e-150))
        self.floor = np.where(weights > 0, negligible, 1)[:, None]
        self.n_iter, self.stopped, self.single = 0, False, False
        self.level = 0
        self.direct = self.sizes is not None and solves_directly(system.operator, sharing)
        self._built: Built | None = None
        self._coupled, self._inner_steps = False, 0

    def solve(self) -> Solver[KernelSolution]:
        """Fit, from the best constant model."""
        intercept, tol = self.loss.start() * self.settings.fit_intercept, self.settings.tol
        zeros = np.zeros((self.system.rows, len(intercept)))
        point, measured, error = Point(self, Move(zeros, intercept, zeros)), math.inf, 0.0
        if self.direct:
            exact = Direct(self.system, point.loss.curvature, self.settings)
            self._built, self.n_iter = Built(exact, point.loss.curvature, math.inf), 1
            theta, shift, _ = yield from exact(-point.gradient)
            point = yield from self._measure(point, theta, shift)
            if point.residual <= tol:
                return self._solution(point)
        else:
            noise = self.system.single_error * math.sqrt(self.system.rows) * self.weights.max()
            self.single = noise < SINGLE_NOISE * self.settings.penalty
        while True:
            try:
                step = yield from self._step(point)
                last, point = point, self._descend(point, step)
                error += self._error(point, step.theta)
                falls = point.objective < (1 - ROUNDING) * last.objective
                progressed = falls or point.residual < last.residual / 2
                if progressed and point.residual > max(tol, 2 * error) and not self.stopped:
                    continue
                point, error = (yield from self._measure(point, *point.at[:2])), 0
            except Stopped:
                return self._solution(point)._replace(residual=max(point.residual, error, 2 * tol))
            if point.residual <= tol or self.stopped:
                return self._solution(point)
            if not point.residual < measured / (4 if self.single else 2):
                if not self.single:
                    return stalled(self._solution(point))
                self.single = False
            measured = point.residual

    def _solution(self, point: Point) -> KernelSolution:
        return KernelSolution(point.at.theta, point.at.intercept, self.n_iter, point.residual)

    def _measure(self, near: Point, theta: Doubles, intercept: Doubles) -> Solver[Point]:
        """Return the point afresh, from one float64 product."""
        if self.sizes is not None and not self._error(near, theta, False) <= TRUSTED_RESIDUAL:
            raise SingularError
        if self.settings.fit_intercept:  # undo the drift of Σ θ
            theta = theta - self.weights[:, None] * (theta.sum(axis=0) / self.weights.sum())
        return Point(self, Move(theta, intercept, (yield self.system.times(theta))))

    def _error(self, point: Point, theta: Doubles, single: bool = True) -> float:
        """Estimate the residual that rounding leaves in K θ. Its errors add up as squares."""
        diagonal = self.system.diagonal
        entry = self.system.single_error if single and self.single else sys.float_info.epsilon
        terms = np.einsum("ik,ik,i->k", theta, theta, diagonal)
        terms = terms * np.einsum("ik,i->k", point.loss.curvature, diagonal)
        return entry * math.sqrt(
            terms.sum() / (2 * point.objective)
            if self.sizes is None
            else (terms / self.sizes).max()
        )

    def _step(self, point: Point) -> Solver[Move]:
        """Solve penalty δ + D (K δ + β) = -g, until the error is small beside the step.

        That makes it a direction of descent.
        """
        gmres = Gmres(-point.scaled, self.settings.threads)
        step = done = Move(*[np.zeros(part.shape) for part in point.at])
        first, self.n_iter = gmres.residual, self.n_iter or int(not gmres.residual)
        while gmres.residual:
            try:
                direction = yield from self._direction(point, gmres.wanted())
                gmres.add(direction, point.image(direction))
                step, self.n_iter = done.plus(Move(*gmres.solution())), self.n_iter + 1
            except Stopped:
                self.stopped = True
                break
            estimate = point.residual if self.sizes is None else gmres.residual
            self.stopped = self.settings.must_stop(self.n_iter, estimate)
            if self.stopped or not gmres.residual > (goal := self._goal(point, step)):
                break
            if self._tries_harder(point, gmres.steps_to(goal)):
                first = math.inf
            elif gmres.steps < gmres.limit:
                continue
            if not gmres.residual < 0.9 * first:
                break
            first, done, gmres = gmres.residual, step, Gmres(gmres.remainder(), gmres.threads)
        return step

    def _direction(self, point: Point, wanted: Doubles) -> Solver[Move]:
        """Return a change whose image is near `wanted`.

        The preconditioner takes each class by itself. If it has a cheap K, an inner iteration on
        that couples them, so that the products with the true K do not grow with the classes.
        """
        precondition, inner_gmres = self._preconditioner(point), None
        while True:
            theta, intercept, scores = yield from precondition(wanted * point.units)
            if point.loss.curvature.shape[1] > 1:  # moving all the classes alike only adds penalty
                for part in (theta, intercept) if scores is None else (theta, intercept, scores):
                    part -= part.mean(axis=-1, keepdims=True)
            if scores is None:
                break
            self._inner_steps += 1
            inner_gmres = inner_gmres or Gmres(wanted, self.settings.threads)
            inner_gmres.add((theta, intercept), point.image(Move(theta, intercept, scores)))
            if not inner_gmres.residual > COUPLING_GAIN or inner_gmres.steps == inner_gmres.limit:
                theta, intercept = inner_gmres.solution()
                break
            wanted = inner_gmres.wanted()
        return Move(theta, intercept, (yield self.system.times(theta, self.single)))

    def _goal(self, point: Point, step: Move) -> float:
        """Return the residual of the linear system at which a step is good enough."""
        enough = max(MOST_GAIN * point.residual, self._error(point, step.theta))
        if self.sizes is not None:
            return max(0.8 * self.settings.tol, enough)
        moved = step.scores + step.intercept
        length = self.settings.penalty * inner(step.theta, step.scores)
        length += inner(moved, times_hessian(point.loss.curvature, moved))
        share = min(LOOSEST_SOLVE, math.sqrt(point.residual))
        return max(
            self.settings.tol / 2, enough, share * math.sqrt(abs(length) / (2 * point.objective))
        )

    def _descend(self, point: Point, step: Move) -> Point:
        """Take the step, halved until it lowers the objective."""
        if self.sizes is not None:
            return Point(self, point.at.plus(step))
        penalty, size = self.settings.penalty, 1.0
        linear, quadratic = inner(point.at.theta, step.scores), inner(step.theta, step.scores) / 2
        slope = penalty * linear + inner(point.loss.gradient, step.scores + step.intercept)
        while size > SHORTEST_STEP:
            trial = Point(self, point.at.plus(step, size))
            change = trial.loss.value - point.loss.value
            change += penalty * size * (linear + size * quadratic)
            if change <= ENOUGH_GAIN * size * min(slope, 0) + ROUNDING * point.objective:
                return trial
            # Near the optimum, float32's error hides the objective's change but not the residual's.
            if trial.residual < min(point.residual / 2, 1e-3):
                return trial
            size /= 2
        return point

    def _preconditioner(self, point: Point) -> Preconditioner:
        """Return the last one, unless the curvature has changed or it has more digits to gain."""
        curvature, built = point.loss.curvature, self._built
        if (classes := curvature.shape[1]) > 1 and not self._coupled:
            price = coupling_cost(self.system, self.level, classes)
            self._coupled = max(self._inner_steps, USUAL_INNER_STEPS) > price
            built = None if self._coupled else built
        digits = FAR_DIGITS if point.residual > FAR else NEAR_DIGITS
        if self.sizes is not None:  # a ridge step goes all the way
            digits = -math.log10(min(max(self.settings.tol, 1e-8), 0.1))
        if built is not None and not (built.solver.is_cut and digits > built.digits):
            change = 0 if built.curvature is curvature else _change(built.curvature, curvature)
            if change < (STALE if classes == 1 else STALE_WITH_CLASSES):
                return built.solver
        self._built = built = None  # to free its memory first
        self._inner_steps = 0
        own = np.maximum(
            hessian_diagonal(curvature), 1e-8 * self.floor * (self.weights > 0)[:, None]
        )
        solver: Preconditioner
        if self.direct:
            solver = Direct(self.system, own, self.settings)
        elif self._coupled:
            solver = Coupled(self.system, curvature, self.settings, self.level)
        else:
            solver = Woodbury(self.system, own, self.settings, self.level, digits, self.sharing)
        self._built = Built(solver, curvature, digits)
        return solver

    def _tries_harder(self, point: Point, iterations: float) -> bool:
        """Move to a better preconditioner, if it should cost less than it saves of `iterations`."""
        if self.direct or not iterations:
            return False
        classes = point.loss.curvature.shape[1]
        here, better = (cost_at(self.system, self.level + more, classes) for more in (0, 1))
        direct = direct_cost(self.system, classes)
        price = min(better / SAVED_SHARE if better > here else math.inf, direct)
        repaid = price / (ITERATION_PRODUCTS + (not self.single))
        if price == math.inf or iterations < min(repaid, self.settings.max_iter - self.n_iter):
            return False
        self.level, self.direct, self._built = self.level + 1, price == direct, None
        return True
