"""The solver of the models on landmarks: L-BFGS, started from a sketch of the Hessian.

It works in the landmarks' orthonormal basis, Lᵀθ, where the penalty is a plain sum of squares. With
g the gradient and H that Hessian, gᵀH⁻¹g / 2 is about the distance to the least objective. The
residual is the square root of its ratio to the objective (for ridge, to the starting one). The
steps may be found with float32 entries, but the residual that ends a fit never is.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from mlfast._data.source import Rows
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import orthonormal_basis, without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import product, substitute
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Stopped
from mlfast._optim.line_search import Trial, search
from mlfast._runtime.budget import budget
from mlfast._solvers.kernel_models.losses import Loss, least_objective
from mlfast._solvers.kernel_models.solution import (
    ROUNDING,
    KernelSolution,
    SingularError,
    SolverSettings,
    stalled,
)
from mlfast._solvers.kernel_models.streamed import (
    Model,
    SketchPlan,
    gradient_sums,
    hessian_sums,
)

# A sketch keeps at least this many rows for each landmark, which gains a digit in about two steps.
SKETCH_ROWS = 8
# Given more rows, it keeps as many as cost about this many passes. Three were slower in all.
SKETCH_PASSES = 1
# The Hessian is sketched again when the objective falls to this share, and after so many steps.
STALE = 0.9
STALE_STEPS = 12
REMEMBERED_STEPS = 30
# The classes' Hessians take at most 256 MB together.
HESSIAN_VALUES = 1 << 25
# Steps in a row that may bring no progress before rounding is blamed.
IDLE_STEPS = 10
# L⁻¹ magnifies the rounding of the objective, as if it had this many times its size.
NOISY_SIZE = 100
# A loss that is not quadratic is trusted to be so this many steps beyond the one that was tried, if
# its values agree with its slopes. They may be off by this share with float32 entries.
MOST_EXTRAPOLATION, NOISE = 3, 1e-6
# An objective that rises by this share shows that an interpolated point was not to be trusted.
MISLED = 1e-5
# A line search gives up after this many passes, or fewer with float32 entries.
MOST_TRIALS, MOST_SINGLE_TRIALS = 12, 4
# The squared error of a float32 entry, which is also about the rounding of a float64 Gram matrix.
ENTRY_NOISE = 1e-14
# What float32 sums do to a Hessian, for each unit of weight, beside the least pivot's square.
SUM_NOISE = 5e-8
# A pass over fewer entries takes a few milliseconds, which would not pay for further steps.
SINGLE_ENTRIES = 1 << 23
# Below this residual, float32 would slow the descent. Below the other, the loss is near quadratic.
SINGLE_RESIDUAL, QUADRATIC_RESIDUAL = 2e-5, 0.02


class Point(NamedTuple):
    position: Doubles  # Lᵀθ, and the intercept as its last row
    objective: float
    gradient: Doubles
    confirmed: bool  # it comes straight from a float64 pass


class Secant(NamedTuple):
    """A step, the change in the gradient over it, and their inner product."""

    step: Doubles
    change: Doubles
    curvature: float


class Objective:
    """The objective on the rows, and a sketch of its Hessian."""

    def __init__(self, rows: Rows, model: Model, root: Doubles, settings: SolverSettings) -> None:
        self.rows, self.model, self.root, self.settings = rows, model, root, settings
        self.quadratic = model.loss.function.is_quadratic
        self.single = False
        origin, block = np.vstack([model.theta, model.intercept]), rows.in_memory()
        if block is None:  # only a pass can count the rows
            self.start = self.evaluate(origin)
        else:
            self.count = len(block.y)
        # L⁻¹ magnifies the entries' errors. While those stay small beside the penalty, entries may
        # be float32, and a sketch's rows need not be whitened.
        noise = ENTRY_NOISE * model.loss.weight * (root.diagonal() ** -2).sum()
        pays = model.kernel.is_radial and self.count * len(root) >= SINGLE_ENTRIES
        self.well_conditioned = self.single = pays and noise < settings.penalty / 2
        # The errors of a float32 sum are in proportion to it, and add up as squares.
        sum_noise = SUM_NOISE * model.loss.weight * len(root) ** 0.5
        self.rough = self.well_conditioned and (
            sum_noise < settings.penalty * root.diagonal().min() ** 2
        )
        if block is not None:
            self.start = self.evaluate(origin)

    def model_at(self, position: Doubles) -> Model:
        theta = position[:-1].copy()
        substitute(self.root, theta, self.settings.threads, transposed=True)
        return self.model._replace(theta=theta, intercept=position[-1].copy(), single=self.single)

    def evaluate(self, position: Doubles) -> Point:
        penalty = self.settings.penalty
        value, gradient, self.count = self.rows.sum(gradient_sums, self.model_at(position))
        gradient = np.array(gradient, order="C")
        gradient[-1] *= self.settings.fit_intercept
        substitute(self.root, gradient[:-1], self.settings.threads)
        gradient[:-1] += penalty * position[:-1]
        objective = value + penalty * inner(position[:-1], position[:-1]) / 2
        return Point(position, objective, gradient, not self.single)

    def sketch_hessians(self, point: Point) -> None:
        """Factorise a Hessian for each class; classes share them if they would not fit."""
        try:
            self._sketch_hessians(point)
        except SingularError:
            if not self.rough:
                raise
            self.rough = False
            self._sketch_hessians(point)

    def _sketch_hessians(self, point: Point) -> None:
        model, settings = self.model_at(point.position), self.settings
        size, classes = len(self.root) + 1, 1 if self.quadratic else point.position.shape[1]
        count = min(classes, budget(HESSIAN_VALUES) // size**2) or 1
        landmarks = KernelOperator(model.kernel, model.landmarks, settings.threads)
        pass_cost = landmarks.entry_cost * (1 if self.well_conditioned else 2)
        group = min(size / (SKETCH_PASSES * pass_cost), self.count / (SKETCH_ROWS * size))
        # Each class is in doubt over only a part of the space, so a shorter sketch serves it.
        group = max(round(group * math.sqrt(count)), 1)
        if group == 1 and self.quadratic:  # the sketch is the Hessian, so one step will do
            self.single = self.rough = False
        plan = SketchPlan(None if self.well_conditioned else self.root, group, count, self.rough)
        model, self.hessians = model._replace(single=self.well_conditioned), list[Cholesky]()
        hessians = self.rows.sum(hessian_sums, model, plan)[0].copy()
        if self.well_conditioned:
            penalised = without_subnormals(model.kernel, landmarks.matrix(None, settings.threads))
            penalised *= settings.penalty
            hessians[:, :-1, :-1] += penalised
        else:
            hessians[:, range(size - 1), range(size - 1)] += settings.penalty
        self.hessians = [factorise_hessian(hessian, settings) for hessian in hessians]

    def newton_step(self, gradient: Doubles) -> Doubles:
        """Return -H⁻¹ gradient, by the sketched Hessians."""
        threads, count = self.settings.threads, len(self.hessians)
        gradient = gradient.copy()
        if self.well_conditioned:  # the Hessians are those in θ
            gradient[:-1] = product(self.root, gradient[:-1], threads)
        parts = np.split(gradient, np.arange(1, count) * gradient.shape[1] // count, axis=1)
        step = np.hstack([each.solve(-g) for each, g in zip(self.hessians, parts, strict=True)])
        if self.well_conditioned:
            step[:-1] = product(self.root.T, step[:-1], threads)
        if not self.quadratic and step.shape[1] > 1:  # moving all classes alike gains nothing
            step -= step.mean(axis=1, keepdims=True)
        return step

    def descend(self, point: Point, direction: Doubles) -> Point:
        """Take the step, shortened until it lowers the objective."""
        start = Trial(0.0, point.objective, inner(point.gradient, direction), point)
        if not start.slope < 0:
            return point

        def attempt(length: float) -> Trial[Point]:
            moved = self.evaluate(point.position + length * direction)
            slope = inner(moved.gradient, direction)
            # Convexity bounds the value by a slope, which rounding does not hide.
            value = min(moved.objective, point.objective + length * slope)
            return Trial(length, value, slope, moved)

        trials = MOST_SINGLE_TRIALS if self.single else MOST_TRIALS
        return search(attempt, start, NOISY_SIZE * point.objective, most_trials=trials).point

    def minimise_along(self, point: Point, direction: Doubles) -> Point:
        """Return the least point on the line, from one pass, if the objective is quadratic there.

        L-BFGS then takes the steps of conjugate gradients.
        """
        trial = self.evaluate(point.position + direction)
        slope, final_slope = inner(point.gradient, direction), inner(trial.gradient, direction)
        if not slope < min(final_slope, 0):
            return point
        further = final_slope / (slope - final_slope)
        gain = point.objective - trial.objective
        is_parabola = abs(gain + (slope + final_slope) / 2) < -slope / 4 + NOISE * point.objective
        if not (self.quadratic or (is_parabola and further < MOST_EXTRAPOLATION)):
            return self.descend(point, direction)
        return Point(
            trial.position + further * direction,
            trial.objective + further * final_slope / 2,
            trial.gradient + further * (trial.gradient - point.gradient),
            False,
        )


def factorise_hessian(hessian: Doubles, settings: SolverSettings) -> Cholesky:
    """Factorise in place a Hessian whose last row is the intercept's."""
    if not settings.fit_intercept:
        hessian[-1, :-1], hessian[-1, -1] = 0, 1
    factor = Cholesky(hessian, 16 * np.finfo(float).eps * hessian.diagonal(), settings.threads)
    if not factor.complete:
        raise SingularError
    return factor


class Descent:
    """L-BFGS: the sketched Newton step, corrected by what the last steps showed of the Hessian."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.point, self.sketched = objective, objective.start, objective.start
        self.secants: deque[Secant] = deque(maxlen=REMEMBERED_STEPS)
        self.n_iter, self.residual, self.stopped = 0, 1.0, False
        self.size = 1.0  # the share of the last step that was best

    def run(self) -> None:
        """Descend until the residual is within `tol`, or the fit is stopped or stalls."""
        objective, settings = self.objective, self.objective.settings
        objective.sketch_hessians(self.point)
        idle, least, lowest, reported = 0, math.inf, self.point.objective, 0
        while True:
            direction = self._direction()
            if not objective.quadratic and self.point.objective > (1 + MISLED) * lowest:
                least, lowest = math.inf, self.point.objective  # they came from a false parabola
            falls = self.point.objective < lowest - ROUNDING * self._scale()
            idle = 0 if self.residual < least or (falls and not objective.single) else idle + 1
            least, lowest = min(least, self.residual), min(lowest, self.point.objective)
            if self.n_iter > reported:
                self.stopped, reported = settings.must_stop(self.n_iter, self.residual), self.n_iter
            ended = self.residual <= settings.tol or self.stopped or idle >= IDLE_STEPS
            if ended and self.point.confirmed:
                return
            noisy = self.residual < SINGLE_RESIDUAL or (idle > 1 and self._is_near())
            if ended or (objective.single and noisy):
                if objective.single:
                    objective.single, idle, least = False, 0, math.inf
                self.point = objective.evaluate(self.point.position)
            elif not self._step(direction):
                if self.point.confirmed or objective.single or objective.quadratic:
                    idle, least = IDLE_STEPS, 0  # the same search would fail again
                else:  # the gradient was only interpolated
                    self.point = objective.evaluate(self.point.position)

    def _scale(self) -> float:
        point = self.objective.start if self.objective.quadratic else self.point
        return max(point.objective, least_objective(self.objective.model.loss))

    def _is_near(self) -> bool:
        return self.objective.quadratic or self.residual < QUADRATIC_RESIDUAL

    def _direction(self) -> Doubles:
        """Return the step, by the two-loop recursion, and set the residual."""
        gradient = rest = self.point.gradient
        shares = []
        for step, change, curvature in reversed(self.secants):
            shares.append(inner(step, rest) / curvature)
            rest = rest - shares[-1] * change
        direction = self.objective.newton_step(rest)
        for step, change, curvature in self.secants:
            direction = direction - (shares.pop() + inner(change, direction) / curvature) * step
        # Either estimate of the Hessian may be too large, so the residual takes the worse.
        plain = self.objective.newton_step(gradient) if self.secants else direction
        gap = max(-inner(gradient, plain), -inner(gradient, direction), 0)
        self.residual = gap and math.sqrt(gap / (2 * self._scale()))
        return direction

    def _step(self, direction: Doubles) -> bool:
        """Move along the direction, and learn from that. Return False if there is no way on."""
        objective, last = self.objective, self.point
        # In float64 the next pass may well confirm the end, which an interpolated point cannot.
        ending = self.residual < 4 * objective.settings.tol or not self.n_iter
        if self._is_near() and (objective.single or not ending):
            self.point = objective.minimise_along(last, direction)
            moved = inner(self.point.position - last.position, direction)
            self.size = min(max(moved / (inner(direction, direction) or 1), 0.5), 1)
        else:
            self.point = objective.descend(last, self.size * direction)
        self.n_iter += 1
        if self.point is last and not self.secants:
            return False
        step, change = self.point.position - last.position, self.point.gradient - last.gradient
        if (curvature := inner(step, change)) > 0:
            self.secants.append(Secant(step, change, curvature))
        else:
            self.secants.clear()
        moved_far = self.point.objective < STALE * self.sketched.objective
        if not objective.quadratic and (moved_far or self.n_iter % STALE_STEPS == 0):
            objective.sketch_hessians(sketched := self.point)
            self.sketched = sketched
            if moved_far or step.shape[1] == 1:  # with one score, the new Hessian knows more
                self.secants.clear()
        return True


def solve_on_landmarks(
    rows: Rows,
    kernel: Formula,
    landmarks: Matrix,
    loss: Loss,
    settings: SolverSettings,
) -> KernelSolution:
    """Minimise over the functions that the landmarks span. A redundant landmark gets θ = 0."""
    members, root = orthonormal_basis(kernel, landmarks, settings.threads)
    intercept = loss.start() * settings.fit_intercept
    theta = np.zeros((len(members), len(intercept)))
    model = Model(kernel, landmarks[members], theta, intercept, loss)
    objective = Objective(rows, model, root, settings)
    descent = Descent(objective)
    try:
        descent.run()
    except Stopped:
        descent.residual = max(descent.residual, 2 * settings.tol)  # it is not confirmed
    model = objective.model_at(descent.point.position)
    solution = KernelSolution(
        model.theta, model.intercept, max(descent.n_iter, 1), descent.residual
    )
    solution = solution.placed(members, landmarks.shape[0])
    stopped = descent.stopped or settings.has_stopped()
    return solution if stopped or solution.residual <= settings.tol else stalled(solution)
