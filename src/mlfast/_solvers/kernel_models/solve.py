"""Fit one kernel model, exactly or on landmarks, and give a usable one if it is stopped."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from mlfast._data.rows import as_doubles, rows_that_count
from mlfast._data.source import Block, Rows
from mlfast._data.types import Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.operator import KernelOperator
from mlfast._optim.control import Stopped
from mlfast._solvers.kernel_models.coordinates import (
    exact_coordinates,
    landmark_coordinates,
    require_visible_columns,
)
from mlfast._solvers.kernel_models.exact import solve_by_newton, solve_ridge_alone
from mlfast._solvers.kernel_models.lbfgs import solve_on_landmarks
from mlfast._solvers.kernel_models.losses import Loss, evaluate
from mlfast._solvers.kernel_models.objective import CurvedObjective, RidgeObjective
from mlfast._solvers.kernel_models.primal import (
    solve_primal,
    solve_primal_on,
    spans_every_feature,
    suits_primal,
)
from mlfast._solvers.kernel_models.solution import (
    KernelSolution,
    SingularError,
    SolverSettings,
)
from mlfast._solvers.kernel_models.streamed import Model
from mlfast._solvers.kernel_models.system import KernelSystem

# A fit that is stopped is compared with one of this size, which takes a few milliseconds.
QUICK_ROWS, QUICK_LANDMARKS, QUICK_STEPS, QUICK_TOL = 3000, 200, 15, 1e-2
JUDGED_ROWS = 500


def solve(
    rows: Rows,
    kernel: Formula,
    landmarks: Matrix,
    exact: bool,
    loss: Loss,
    settings: SolverSettings,
) -> KernelSolution:
    """Return the solution. The landmarks of an `exact` model are its rows."""
    block = rows.in_memory()
    if block is None:  # a pass that runs elsewhere cannot be cut short
        return _on_landmarks(rows, kernel, landmarks, loss, settings)
    found = []
    with suppress(Stopped):
        if exact:
            own = block._replace(X=landmarks)
            found.append(settings.run(_exactly, own, kernel, loss, settings))
        else:
            found.append(settings.run(_on_landmarks, rows, kernel, landmarks, loss, settings))
        if found[0].residual <= settings.tol or not settings.has_stopped():
            return found[0]
    n_iter, residual = (found[0].n_iter, found[0].residual) if found else (0, 1.0)
    best = _best_with_quick_fit(found, block, kernel, landmarks, loss, settings)
    return best._replace(n_iter=max(n_iter, 1), residual=residual)


def _exactly(rows: Block, kernel: Formula, loss: Loss, settings: SolverSettings) -> KernelSolution:
    """Solve with every row as a landmark. Those of weight 0 are left out, and get θ = 0."""
    X, y = rows.X, rows.y
    targets, weights = loss.prepare(y, rows.all_weights())
    used, threads = rows_that_count(weights), settings.threads
    if len(used) < len(y):
        X, targets, weights = X[used], targets[used], weights[used]
    if suits_primal(kernel, settings.penalty):
        return solve_primal(X, targets, weights, loss, settings).placed(used, len(y))
    coordinates = exact_coordinates(kernel, X, settings.fit_intercept)
    require_visible_columns(kernel, coordinates.points, loss.weight, settings.penalty)
    operator = KernelOperator(kernel, coordinates.points, threads)
    scores = len(loss.start())
    if loss.function.is_quadratic:
        system = KernelSystem(operator, weights, settings.penalty, scores, 1, threads)
        solution = solve_ridge_alone(RidgeObjective(system, loss, targets, weights, settings))
    else:  # it builds about four preconditioners, each class from a quarter of the rows
        system = KernelSystem(operator, weights, settings.penalty, scores, max(scores, 4), threads)
        solution = solve_by_newton(CurvedObjective(system, loss, targets, weights, settings))
    return coordinates.restore(solution, threads).placed(used, len(y))


def _on_landmarks(
    rows: Rows, kernel: Formula, landmarks: Matrix, loss: Loss, settings: SolverSettings
) -> KernelSolution:
    block = rows.in_memory()
    if (
        block is not None
        and suits_primal(kernel, settings.penalty)
        and spans_every_feature(landmarks, settings.threads)
    ):
        return solve_primal_on(landmarks, block, loss, settings)
    coordinates = landmark_coordinates(kernel, rows, landmarks, settings.fit_intercept)
    points = coordinates.points
    require_visible_columns(kernel, points, loss.weight, settings.penalty)
    solution = solve_on_landmarks(coordinates.rows(rows), kernel, points, loss, settings)
    return coordinates.restore(solution, settings.threads)


def _best_with_quick_fit(
    found: list[KernelSolution],
    rows: Block,
    kernel: Formula,
    landmarks: Matrix,
    loss: Loss,
    settings: SolverSettings,
) -> KernelSolution:
    """Fit a sample of the rows on a few of the landmarks, and return what suits another best."""
    rng, count, threads = np.random.default_rng(0), landmarks.shape[0], settings.threads
    weights = rows.all_weights()

    def sample(size: int) -> Block:
        """Draw rows by their weight in the loss, with weights that stand for all the rows."""
        odds = loss.prepare(rows.y, weights)[1]
        drawn, times = np.unique(
            rng.choice(len(odds), size, p=odds / odds.sum()), return_counts=True
        )
        shares = times * (odds.sum() / size) * (weights[drawn] / odds[drawn])
        return Block(as_doubles(rows.X[drawn]), rows.y[drawn], shares, threads)

    members = np.sort(rng.permutation(count)[:QUICK_LANDMARKS])
    # A sample is noisier than all the rows, so it needs at least a penalty of the usual size.
    penalty = max(settings.penalty, 0.01 * loss.weight / QUICK_ROWS)
    quick = settings.but(penalty=penalty, tol=QUICK_TOL, max_iter=QUICK_STEPS, watcher=None)
    try:
        fit = _on_landmarks(Rows(sample(QUICK_ROWS)), kernel, landmarks[members], loss, quick)
    except SingularError:
        if not found:
            raise
        return found[0]
    judges = sample(JUDGED_ROWS)
    X, y = judges.X, judges.y

    def judged(solution: KernelSolution) -> float:
        used = np.flatnonzero(solution.theta.any(axis=1))
        model = Model(kernel, landmarks[used], solution.theta[used], solution.intercept, loss)
        z = model.scores(X, threads) if len(used) else np.tile(solution.intercept, (len(y), 1))
        value = evaluate(loss, z, *loss.prepare(y, judges.all_weights()), threads).value
        return value if value < math.inf else math.inf

    return min([*found, fit.placed(members, count)], key=judged)
