"""Kernel models on landmarks, from sums over blocks of rows. No rows × landmarks matrix exists.

Rows are reached only through `rows.sum(function, *args)`. Each function is pure, and its arguments
and results do not grow with the rows, so the blocks may be anywhere.

The solver is L-BFGS in the landmarks' orthonormal basis, started from a sketch of the Hessian. With
g the gradient and H that Hessian, gᵀH⁻¹g / 2 is about the distance to the least objective. The
residual is the square root of its ratio to the objective (for ridge, to the starting one).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import as_doubles, values_per_row
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import orthonormal_basis, without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, substitute
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.losses import Loss, SquaredLoss, inner
from mlfast._solvers.kernel_models.solution import (
    ENOUGH_GAIN,
    ROUNDING,
    SHORTEST_STEP,
    KernelSolution,
    SingularError,
    SolverSettings,
    stalled,
)

Sums: TypeAlias = tuple[Any, ...]
# Each step, the change in the gradient over it, and their inner product.
Memory: TypeAlias = deque[tuple[Doubles, Doubles, float]]

# A block is long enough to hide Python's overhead, and its copies take at most 32 MB each.
BLOCK_ROWS = 1 << 15
BLOCK_VALUES = 1 << 22
# A sketch keeps at least this many rows for each landmark, which gains a digit in about two steps.
SKETCH_ROWS = 8
# Given more rows, it keeps as many as cost about this many passes. Three were slower in all.
SKETCH_PASSES = 1
# Rows of a sketch that are whitened at a time, and kernel entries that a thread holds in L2.
WHITENED_ROWS = 2048
PIECE_VALUES = 1 << 17
# The Hessian is sketched again when the objective falls to this share, and after so many steps.
STALE = 0.9
STALE_STEPS = 12
REMEMBERED_STEPS = 30
# The classes' Hessians take at most 256 MB together.
HESSIAN_VALUES = 1 << 25
# Steps in a row that may bring no progress before rounding is blamed.
IDLE_STEPS = 10


class Summable(Protocol):
    def sum(self, function: Callable[..., Sums], /, *args: Any) -> Any:
        """Return the sum, item by item, of `function(X, y, weights, *args)` over all blocks."""


class Rows(NamedTuple):
    """Rows in memory. A function gets them as clean float64, without those of weight 0."""

    X: Matrix
    y: NDArray[Any]
    weights: Doubles | None

    def sum(self, function: Callable[..., Sums], /, *args: Any) -> Any:
        """Sum over the blocks in order. Return None if there is no row."""
        X, total = self.X, None
        step = min(BLOCK_ROWS, BLOCK_VALUES // values_per_row(X) + 1)
        for start in range(0, X.shape[0], step):
            block = slice(start, start + step)
            points, y = X[block], self.y[block]
            weights = np.ones(len(y)) if self.weights is None else self.weights[block]
            if not weights.all():
                points, y, weights = points[weights > 0], y[weights > 0], weights[weights > 0]
            if len(y):
                total = add(total, function(as_doubles(points), y, weights, *args))
        return total


def add(a: Sums | None, b: Sums | None) -> Sums | None:
    """Add two sums over different rows. None is the sum over no rows."""
    return a or b if a is None or b is None else tuple(p + q for p, q in zip(a, b, strict=True))


class Model(NamedTuple):
    """All that a block needs to know: z = K(X, landmarks) θ + intercept, and its loss."""

    kernel: Formula
    landmarks: Matrix
    theta: Doubles
    intercept: Doubles
    loss: Loss
    n_jobs: int | None

    def scores(self, X: Matrix, threads: int) -> Doubles:
        if not self.theta.any():
            return np.tile(self.intercept, (X.shape[0], 1))
        operator = KernelOperator(self.kernel, self.landmarks, threads)
        return operator.expansion(self.theta, threads).dot(X, threads) + self.intercept


class SketchPlan(NamedTuple):
    root: Doubles  # L
    group: int  # the rows that are added into one
    hessians: int


def gradient_sums(X: Matrix, y: NDArray[Any], weights: Doubles, model: Model) -> Sums:
    """Return the loss, its gradients in θ and in the intercept, and the number of rows."""
    threads = thread_count(model.n_jobs)
    value, gradient, _ = model.loss.evaluate(
        model.scores(X, threads), *model.loss.prepare(y, weights)
    )
    transposed = KernelOperator(model.kernel, X, threads).expansion(gradient, threads)
    return value, transposed.dot(model.landmarks, threads), gradient.sum(axis=0), len(y)


def hessian_sums(
    X: Matrix, y: NDArray[Any], weights: Doubles, model: Model, plan: SketchPlan
) -> Sums:
    """Return the lower triangles of Σ curvature f fᵀ, with f = (L⁻¹ k(x), 1), from a sketch.

    Adding each few rows into one, with random signs, keeps the expected sum. Unlike a subsample, it
    misses no rare row.
    """
    threads, size = thread_count(model.n_jobs), len(plan.root) + 1
    targets, weights = model.loss.prepare(y, weights)
    curvature = model.loss.evaluate(model.scores(X, threads), targets, weights).curvature
    if curvature.shape[1] > 1:  # the diagonal of diag(p) - p pᵀ; L-BFGS learns the rest
        shares = curvature / np.maximum(weights, np.finfo(float).tiny)[:, None]
        curvature = curvature * abs(1 - shares)
    parts = np.array_split(curvature, plan.hessians, axis=1)
    roots = np.sqrt([part.mean(axis=1) for part in parts])
    rng = np.random.default_rng(0)
    order = np.resize(rng.permutation(len(y)), (plan.group, -(-len(y) // plan.group)))
    signs = rng.choice([-1, 1], order.shape)
    signs.flat[len(y) :] = 0  # these only fill the last groups
    columns = KernelOperator(model.kernel, model.landmarks, threads)
    hessians = np.zeros((plan.hessians, size, size))
    step = max(WHITENED_ROWS // plan.hessians, 256)
    for start in range(0, order.shape[1], step):
        groups = order[:, start : start + step].T
        factors = roots[:, groups] * signs[:, start : start + step].T
        sketches = _sketch(columns, X, groups, factors, size, threads)
        for sketch, hessian in zip(sketches, hessians, strict=True):
            substitute(plan.root, without_subnormals(model.kernel, sketch[:, :-1]).T, threads)
            add_product(sketch.T, sketch, hessian, threads, lower=True)
    return (hessians,)


def _sketch(
    columns: KernelOperator,
    X: Matrix,
    groups: NDArray[Any],
    factors: Doubles,
    size: int,
    threads: int,
) -> Doubles:
    """Return Σ factor (k(x), 1) over the rows in each of `groups`, for each set of factors."""
    sketches = np.empty((len(factors), len(groups), size))
    sketches[..., -1] = factors.sum(axis=2)
    step = max(PIECE_VALUES // size, 96) // groups.shape[1] + 1
    starts = range(0, len(groups), step)

    def fill(task: int) -> None:
        # One buffer for many pieces: in a Dask worker, every fresh one is mapped page by page.
        buffer = np.empty((groups[:step].size, size - 1))
        for start in starts[task::threads]:
            piece = slice(start, start + step)
            members = groups[piece]
            entries = columns.matrix(X[members.ravel()], 1, buffer[: members.size])
            entries = entries.reshape(*members.shape, size - 1)
            for sketch, factor in zip(sketches, factors, strict=True):
                np.einsum("gi,gil->gl", factor[piece], entries, out=sketch[piece, :-1])

    parallel_map(fill, range(min(threads, len(starts))), threads)
    return sketches


class Point(NamedTuple):
    position: Doubles  # Lᵀθ, and the intercept as its last row
    objective: float
    gradient: Doubles
    model: Model
    rows: int


class Problem:
    """The objective in the coordinates Lᵀθ, where the penalty is a plain sum of squares."""

    def __init__(
        self, rows: Summable, model: Model, root: Doubles, settings: SolverSettings
    ) -> None:
        self.rows, self.model, self.root, self.settings = rows, model, root, settings
        self.quadratic = isinstance(model.loss, SquaredLoss)

    def evaluate(self, position: Doubles) -> Point:
        penalty, threads = self.settings.penalty, self.settings.threads
        theta = position[:-1].copy()
        substitute(self.root, theta, threads, transposed=True)
        model = self.model._replace(theta=theta, intercept=position[-1])
        value, in_theta, in_intercept, count = self.rows.sum(gradient_sums, model)
        gradient = np.vstack([in_theta, in_intercept * self.settings.fit_intercept])
        substitute(self.root, gradient[:-1], threads)
        gradient[:-1] += penalty * position[:-1]
        objective = value + penalty * inner(position[:-1], position[:-1]) / 2
        return Point(position, objective, gradient, model, count)

    def sketch_hessians(self, point: Point) -> None:
        """Factorise a Hessian for each class; classes share them if they would not fit."""
        size, classes = len(self.root) + 1, 1 if self.quadratic else point.position.shape[1]
        count = min(classes, HESSIAN_VALUES // size**2) or 1
        affordable = size / (
            2
            * SKETCH_PASSES
            * KernelOperator(self.model.kernel, self.model.landmarks, 1).entry_cost
        )
        group = min(affordable, point.rows / (SKETCH_ROWS * size))
        # Each class is in doubt over only a part of the space, so a shorter sketch serves it.
        plan = SketchPlan(self.root, max(round(group * math.sqrt(count)), 1), count)
        self.hessians: list[Cholesky] = []
        for hessian in self.rows.sum(hessian_sums, point.model, plan)[0].copy():
            hessian[range(size - 1), range(size - 1)] += self.settings.penalty
            if not self.settings.fit_intercept:
                hessian[-1, :-1], hessian[-1, -1] = 0, 1
            floors = 16 * np.finfo(float).eps * hessian.diagonal()
            self.hessians.append(Cholesky(hessian, floors, self.settings.threads))
            if not self.hessians[-1].complete:
                raise SingularError

    def solve(self, gradient: Doubles) -> Doubles:
        """Return H⁻¹ gradient, by the sketched Hessians."""
        parts = zip(self.hessians, np.array_split(gradient, len(self.hessians), 1), strict=True)
        step = np.hstack([root.solve(g) for root, g in parts])
        if not self.quadratic and step.shape[1] > 1:  # moving all classes alike gains nothing
            step -= step.mean(axis=1, keepdims=True)
        return step

    def direction(self, gradient: Doubles, memory: Memory) -> Doubles:
        """Return the L-BFGS step: the sketched Newton step, corrected by the remembered ones."""
        direction, shares = -gradient, []
        for step, change, bend in reversed(memory):
            shares.append(inner(step, direction) / bend)
            direction = direction - shares[-1] * change
        direction = self.solve(direction)
        for step, change, bend in memory:
            direction = direction + (shares.pop() - inner(change, direction) / bend) * step
        return direction

    def descend(self, point: Point, direction: Doubles) -> Point:
        """Take the step, shortened until it lowers the objective."""
        slope, size = inner(point.gradient, direction), 1.0
        while size > SHORTEST_STEP and slope < 0:
            trial = self.evaluate(point.position + size * direction)
            # Slopes are still accurate when the objective's change is lost in rounding.
            final_slope = inner(trial.gradient, direction)
            if final_slope <= 0 or trial.objective < point.objective + ENOUGH_GAIN * size * slope:
                return trial
            if final_slope < -slope / 2 and trial.objective <= (1 + 1e-8) * point.objective:
                return trial
            size *= min(max(slope / (slope - final_slope), 0.1), 0.5)
        return point


def solve_on_landmarks(
    rows: Summable,
    kernel: Formula,
    landmarks: Matrix,
    loss: Loss,
    settings: SolverSettings,
    n_jobs: int | None,
) -> KernelSolution:
    """Minimise over the functions that the landmarks span. A redundant landmark gets θ = 0."""
    members, root = orthonormal_basis(kernel, landmarks, settings.threads)
    intercept = loss.start() * settings.fit_intercept
    theta = np.zeros((len(members), len(intercept)))
    model = Model(kernel, landmarks[members], theta, intercept, loss, n_jobs)
    problem = Problem(rows, model, root, settings)
    point = first = sketched = problem.evaluate(np.vstack([theta, intercept]))
    problem.sketch_hessians(point)
    memory: Memory = deque(maxlen=REMEMBERED_STEPS)
    n_iter, idle, least, lowest = 0, 0, math.inf, point.objective
    while True:
        direction = problem.direction(point.gradient, memory)
        newton = problem.solve(point.gradient) if memory else -direction
        gap = max(inner(point.gradient, newton), -inner(point.gradient, direction), 0)
        scale = (first if problem.quadratic else point).objective
        residual = gap and math.sqrt(gap / (2 * scale))
        if residual < least:
            idle, least = 0, residual
        stopped = n_iter > 0 and settings.must_stop(n_iter, residual)
        if residual <= settings.tol or stopped or idle == IDLE_STEPS:
            theta, intercept = point.model.theta, point.model.intercept.copy()
            solution = KernelSolution(theta, intercept, max(n_iter, 1), float(residual))
            solution = solution.placed(members, landmarks.shape[0])
            return solution if residual <= settings.tol or stopped else stalled(solution)
        last, point, n_iter = point, problem.descend(point, direction), n_iter + 1
        idle = 0 if point.objective < lowest - ROUNDING * scale else idle + 1
        lowest = min(lowest, point.objective)
        if point is last and not memory:  # the same search would fail again
            idle = IDLE_STEPS
        step, change = point.position - last.position, point.gradient - last.gradient
        if (bend := inner(step, change)) > 0:
            memory.append((step, change, bend))
        else:
            memory.clear()
        moved_far = point.objective < STALE * sketched.objective
        if not problem.quadratic and (moved_far or n_iter % STALE_STEPS == 0):
            problem.sketch_hessians(sketched := point)
            if moved_far or len(intercept) == 1:  # with one score, the new Hessian knows more
                memory.clear()
