"""An exact model's Newton step: penalty δ + D (K δ + β) = −g, solved by flexible GMRES.

The preconditioner starts cheap. A better one takes over when it should save more than it costs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._optim.control import Stopped
from mlfast._solvers.kernel_models.batching import Batched
from mlfast._solvers.kernel_models.krylov import Gmres
from mlfast._solvers.kernel_models.losses import hessian_diagonal
from mlfast._solvers.kernel_models.objective import ExactObjective, Move, Point
from mlfast._solvers.kernel_models.preconditioners import (
    Coupled,
    Direct,
    Preconditioner,
    Woodbury,
    cost_at,
    coupling_cost,
    direct_cost,
)

# One run of GMRES gains at most this much, beyond which its basis is no longer orthogonal.
MOST_GAIN = 1e-7
# It is restarted if it has cut the residual to this share.
RESTART_SHARE = 0.9
# The classes are coupled on the low-rank matrix, to about the accuracy that it has.
COUPLING_GAIN = 0.15
USUAL_INNER_STEPS = 10  # with one preconditioner
# A better preconditioner saves at least about this share of the iterations.
SAVED_SHARE = 0.25
# An iteration with its preconditioner costs this many float32 products, and one more in float64.
ITERATION_PRODUCTS = 1.8
# A preconditioner is built again when the curvature has changed by this share. One for several
# classes costs more, and is only approximate even when new.
STALE, STALE_WITH_CLASSES = 0.02, 0.1


class Built(NamedTuple):
    solver: Preconditioner
    curvature: Doubles
    digits: float


class StepSolver:
    """The steps of one fit, of which `sharing` run together.

    Attributes
    ----------
    n_iter : the iterations of GMRES, each of which it has reported
    must_stop : whether the control has ended the fit
    """

    def __init__(self, objective: ExactObjective, sharing: int = 1) -> None:
        self.objective, self.sharing = objective, sharing
        self.system, self.settings = objective.system, objective.settings
        self.n_iter = 0
        self.must_stop = False
        self._effort = 0  # of the low-rank preconditioner
        self._is_direct = False
        self._is_coupled = False
        self._inner_steps = 0
        self._built: Built | None = None

    def solve_directly(
        self, point: Point, exact: Direct | None
    ) -> Batched[tuple[Doubles, Doubles]]:
        """Return the changes in θ and the intercept by Cholesky, which later steps use too."""
        exact = exact or Direct(self.system, point.loss.curvature, self.settings)
        self._built = Built(exact, point.loss.curvature, math.inf)
        self._is_direct = True
        self.n_iter += 1
        theta, intercept, _ = yield from exact(-point.gradient)
        return theta, intercept

    def solve(self, point: Point) -> Batched[Move]:
        """Return a step that meets the objective's goal, or the best that there is time for."""
        gmres = Gmres(-point.gradient / point.units, self.settings.threads)
        step = restarted = Move(*(np.zeros(part.shape) for part in point.at))
        restart_below = RESTART_SHARE * gmres.residual
        while gmres.residual:
            try:
                direction = yield from self._direction(point, gmres.wanted())
                gmres.add(direction, self.objective.image(point, direction))
                step = restarted.plus(Move(*gmres.solution()))
            except Stopped:
                self.must_stop = True
                break
            self._report(point, gmres)
            if self.must_stop:
                break
            goal = self._goal(point, step)
            if not gmres.residual > goal:
                break
            if self._tries_harder(point, gmres.steps_to(goal)):
                restart_below = math.inf
            elif gmres.steps < gmres.limit:
                continue
            if not gmres.residual < restart_below:
                break
            restart_below = RESTART_SHARE * gmres.residual
            restarted = step
            gmres = Gmres(gmres.remainder(), gmres.threads)
        return step

    def _report(self, point: Point, gmres: Gmres) -> None:
        self.n_iter += 1
        is_linear = self.objective.loss.function.is_quadratic
        residual = gmres.residual if is_linear else point.residual
        self.must_stop = self.settings.must_stop(self.n_iter, residual)

    def _goal(self, point: Point, step: Move) -> float:
        objective = self.objective
        rounding = objective.rounding(point, step.theta, objective.single)
        return max(objective.goal(point, step), MOST_GAIN * point.residual, rounding)

    def _direction(self, point: Point, wanted: Doubles) -> Batched[Move]:
        """Return a change whose image is near `wanted`.

        The preconditioner takes each class by itself. If it has a cheap K, an inner iteration on
        that couples them, so that the products with the true K do not grow with the classes.
        """
        theta, intercept, scores = yield from self._precondition(point, wanted, refresh=True)
        if scores is not None:
            gmres = Gmres(wanted, self.settings.threads)
            while scores is not None:
                self._inner_steps += 1
                image = self.objective.image(point, Move(theta, intercept, scores))
                gmres.add((theta, intercept), image)
                if not gmres.residual > COUPLING_GAIN or gmres.steps == gmres.limit:
                    break
                theta, intercept, scores = yield from self._precondition(point, gmres.wanted())
            theta, intercept = gmres.solution()
        scores = yield self.system.times(theta, self.objective.single)
        return Move(theta, intercept, scores)

    def _precondition(
        self, point: Point, wanted: Doubles, refresh: bool = False
    ) -> Batched[tuple[Doubles, Doubles, Doubles | None]]:
        if refresh:
            self._refresh(point)
        assert self._built is not None
        parts = yield from self._built.solver(wanted * point.units)
        if point.loss.curvature.shape[1] > 1:  # moving all the classes alike only adds penalty
            for part in parts:
                if part is not None:
                    part -= part.mean(axis=-1, keepdims=True)
        return parts

    def _refresh(self, point: Point) -> None:
        """Keep the preconditioner, unless the curvature has changed or more digits are wanted."""
        curvature, classes = point.loss.curvature, point.loss.curvature.shape[1]
        if classes > 1 and not self._is_coupled:
            price = coupling_cost(self.system, self._effort, classes)
            if max(self._inner_steps, USUAL_INNER_STEPS) > price:
                self._is_coupled = True
                self._built = None
        digits = self.objective.digits(point)
        if self._built is not None and _still_serves(self._built, curvature, digits):
            return
        self._built = None  # to free its memory first
        self._inner_steps = 0
        least = 1e-8 * self.objective.least_curvature * (self.objective.weights > 0)[:, None]
        own = np.maximum(hessian_diagonal(curvature), least)
        solver: Preconditioner
        if self._is_direct:
            solver = Direct(self.system, own, self.settings)
        elif self._is_coupled:
            solver = Coupled(self.system, curvature, self.settings, self._effort)
        else:
            solver = Woodbury(self.system, own, self.settings, self._effort, digits, self.sharing)
        self._built = Built(solver, curvature, digits)

    def _tries_harder(self, point: Point, iterations: float) -> bool:
        """Move to a better preconditioner, if it should cost less than it saves of `iterations`."""
        if self._is_direct or not iterations:
            return False
        classes = point.loss.curvature.shape[1]
        here = cost_at(self.system, self._effort, classes)
        better = cost_at(self.system, self._effort + 1, classes)
        direct = direct_cost(self.system, classes)
        price = min(better / SAVED_SHARE if better > here else math.inf, direct)
        repaid = price / (ITERATION_PRODUCTS + (0 if self.objective.single else 1))
        if price == math.inf or iterations < min(repaid, self.settings.max_iter - self.n_iter):
            return False
        self._effort += 1
        self._is_direct = price == direct
        self._built = None
        return True


def _still_serves(built: Built, curvature: Doubles, digits: float) -> bool:
    if built.solver.is_cut and digits > built.digits:
        return False
    if built.curvature is curvature:
        return True
    old, new = hessian_diagonal(built.curvature), hessian_diagonal(curvature)
    change = abs(new - old).sum() / (new.sum() or 1)
    return bool(change < (STALE if curvature.shape[1] == 1 else STALE_WITH_CLASSES))
