"""Ridge fits for every fold and penalty of a search, which share nearly all of their work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

import numpy as np

from mlfast._data.rows import rows_that_count, values_per_row
from mlfast._data.source import Block, Rows, rows_per_batch
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import orthonormal_basis
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.dense import substitute
from mlfast._runtime.budget import budget
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.kernel_models.batching import Batched, run_alone, run_together
from mlfast._solvers.kernel_models.coordinates import exact_coordinates, landmark_coordinates
from mlfast._solvers.kernel_models.exact import solve_ridge, solves_directly
from mlfast._solvers.kernel_models.landmark_choice import sample_size
from mlfast._solvers.kernel_models.lbfgs import HESSIAN_VALUES, factorise_hessian
from mlfast._solvers.kernel_models.losses import SquaredLoss
from mlfast._solvers.kernel_models.objective import RidgeObjective
from mlfast._solvers.kernel_models.preconditioners import block_rows, woodbury_values
from mlfast._solvers.kernel_models.primal import solve_primal, suits_primal
from mlfast._solvers.kernel_models.solution import KernelSolution, SingularError, SolverSettings
from mlfast._solvers.kernel_models.streamed import Model, SketchPlan, gradient_sums, hessian_sums
from mlfast._solvers.kernel_models.system import FACTOR_VALUES, KernelSystem

# The index of a penalty, that of a fold, and their solution, unless it is too near singular.
Fits: TypeAlias = Iterator[tuple[int, int, KernelSolution]]

MOST_TOGETHER = 32  # with more columns than this, a product's entries are a small part of its cost
# A search holds about this many copies of the rows that it works on: centred, packed and held out.
ROW_COPIES = 5
# Direct fits are made in batches whose solutions take about 1 MB.
WAITING_VALUES = 1 << 17


def exact_searches_at_once(operator: KernelOperator, targets: int, fits: int) -> int:
    """Return how many searches of so many `fits` have room in the memory of a large one."""
    rows, direct = operator.count, solves_directly(operator, targets, MOST_TOGETHER)
    each = rows**2 if direct else woodbury_values(rows, targets)
    copies = ROW_COPIES * rows * values_per_row(operator.Y)
    return budget(FACTOR_VALUES) // (rows**2 + copies + min(fits, MOST_TOGETHER) * each) or 1


def landmark_searches_at_once(X: Matrix, landmarks: int, penalties: int) -> int:
    """Return the same on landmarks. A search holds a Hessian for each penalty, and three more."""
    width = values_per_row(X)
    rows = min(X.shape[0], max(rows_per_batch(X), sample_size(landmarks)))
    each = (penalties + 3) * landmarks**2 + ROW_COPIES * rows * width
    return budget(HESSIAN_VALUES) // each or 1


def exact_fits(
    kernel: Formula,
    rows: Block,
    loss: SquaredLoss,
    folds: Iterable[Doubles],
    penalties: list[float],
    settings: SolverSettings,
) -> Fits:
    """Yield the exact fits. A fold is the weight that each row has in training.

    Each is a fit to all the rows, with some weights at 0, so they can share every product.
    """
    targets, weights = loss.prepare(rows.y, rows.all_weights())
    if suits_primal(kernel, min(penalties)):
        yield from _primal_fits(rows.X, targets, loss, folds, penalties, settings)
        return
    used, threads = rows_that_count(weights), settings.threads
    coordinates = exact_coordinates(kernel, rows.X[used], settings.fit_intercept)
    operator, targets = KernelOperator(kernel, coordinates.points, threads), targets[used]
    normals = len(penalties) + 1  # each fold adds about the cost of one more product
    system = KernelSystem(
        operator, weights[used], min(penalties), targets.shape[1], normals, threads
    )

    def fit(job: tuple[int, int, Doubles], sharing: int) -> Batched[KernelSolution | None]:
        own = settings.but(penalty=penalties[job[0]])
        objective = RidgeObjective(system, loss, targets, job[2], own)
        with suppress(SingularError):
            solution = yield from solve_ridge(objective, sharing)
            return coordinates.restore(solution, threads).placed(used, len(weights))
        return None

    def alone(job: tuple[int, int, Doubles]) -> KernelSolution | None:
        return run_alone(fit(job, MOST_TOGETHER))

    trained = enumerate(fold[used] for fold in folds)
    jobs = ((index, fold, own) for fold, own in trained for index in range(len(penalties)))
    if direct := solves_directly(operator, targets.shape[1], MOST_TOGETHER):
        system.store()
    sizes = system.rows, targets.shape[1], system.rank_at(0), block_rows(system, 0, 1)
    values = system.rows**2 if direct else woodbury_values(*sizes)
    together = min(budget(FACTOR_VALUES) // values, MOST_TOGETHER) or 1
    if direct:  # they share nothing, and their solutions wait for one another
        together = min(together, max(WAITING_VALUES // targets.size, threads))
    while batch := list(islice(jobs, together)):
        if direct:
            solutions = parallel_map(alone, batch, threads)
        else:
            solutions = run_together([fit(job, len(batch)) for job in batch])
        for job, solution in zip(batch, solutions, strict=True):
            if solution is not None:
                yield job[0], job[1], solution


def _primal_fits(
    X: Matrix,
    targets: Doubles,
    loss: SquaredLoss,
    folds: Iterable[Doubles],
    penalties: list[float],
    settings: SolverSettings,
) -> Fits:
    for fold, weights in enumerate(folds):
        for index, penalty in enumerate(penalties):
            with suppress(SingularError):
                own = settings.but(penalty=penalty)
                yield index, fold, solve_primal(X, targets, weights, loss, own)


def landmark_fits(
    kernel: Formula,
    rows: Block,
    loss: SquaredLoss,
    folds: Iterable[Doubles],
    penalties: list[float],
    settings: SolverSettings,
    landmarks: Matrix,
) -> Fits:
    """Yield the fits on these landmarks, from the normal equations in their orthonormal basis.

    A fold's equations are those of all the rows, less those of the rows that it holds out.
    """
    coordinates = landmark_coordinates(kernel, Rows(rows), landmarks, settings.fit_intercept)
    members, root = orthonormal_basis(kernel, coordinates.points, settings.threads)
    zeros = np.zeros((len(members) + 1, loss.centre.size))
    model = Model(kernel, coordinates.points[members], zeros[:-1], zeros[-1], loss)

    def equations(weights: Doubles) -> Doubles:
        """Return the Hessian, with the gradient at θ = 0 beside it."""
        part = coordinates.rows(Rows(rows._replace(weights=weights)))
        gradient = np.array(part.sum(gradient_sums, model)[1], order="C")
        substitute(root, gradient[:-1], settings.threads)
        gradient[-1] *= settings.fit_intercept
        return np.hstack([part.sum(hessian_sums, model, SketchPlan(root, 1, 1))[0][0], gradient])

    def fit(penalty: float) -> KernelSolution | None:
        hessian = own[:, : len(own)].copy()
        hessian.flat[: -1 : len(own) + 1] += penalty
        with suppress(SingularError):
            position = factorise_hessian(hessian, settings).solve(-own[:, len(own) :])
            substitute(root, position[:-1], settings.threads, transposed=True)
            solution = KernelSolution(position[:-1], position[-1], 1, 0.0)
            return coordinates.restore(solution.placed(members, landmarks.shape[0]), 1)
        return None

    weights, at_once = rows.all_weights(), budget(HESSIAN_VALUES) // len(zeros) ** 2 + 1
    whole = equations(weights)
    for fold, trained in enumerate(folds):
        held = weights - trained
        subtracts = held.min() >= 0 and 0 < held.sum() < trained.sum()
        own = whole - equations(held) if subtracts else equations(trained)
        for index, solution in enumerate(parallel_map(fit, penalties, settings.threads, at_once)):
            if solution is not None:
                yield index, fold, solution
