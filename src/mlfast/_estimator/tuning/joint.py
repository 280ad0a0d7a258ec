"""Fit a joint term whose kernel has been learned: exactly, on landmarks, or with cells as well.

With cells, a term on landmarks fits what is smooth. Each cell then takes one Newton step from it
under the whole kernel, which for least squares is the exact fit of what is left.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.repeats import first_equal
from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.kernel_fits import KernelProblem, report_on, squared_loss
from mlfast._estimator.records import Report
from mlfast._estimator.tuning.rows import Part, TuningRows
from mlfast._estimator.tuning.stages import Stages
from mlfast._model.cells import Cells
from mlfast._model.terms import JointTerm
from mlfast._solvers.cells.expansions import CellFitter, CellPoints
from mlfast._solvers.cells.partition import Partition, partition
from mlfast._solvers.kernel_models.losses import Loss, SquaredLoss, evaluate, hessian_diagonal
from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.learning import Learned
from mlfast._validation import check_matrix

# A fit that only measures errors, or that cells will mend, needs few digits.
ROUGH_TOL = 1e-2
# Nor does any solve stop before its residual is this share of the noise.
NOISE_SHARE = 0.1
# Under cells, more rows than this leave the term on landmarks as it was.
SMOOTH_ROWS = 100_000
# Cells have the most members up to this many rows, and then fewer, so that time grows slowly.
MOST_MEMBERS, FEWEST_MEMBERS, AMPLE_ROWS = 1200, 600, 20_000
# With this on its diagonal, a cell's matrix is definite in float64.
LEAST_RIDGE = 1e-9
# The cells' step is cut to the best of these on held-out rows. In noise they only add variance.
STEP_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0
# If a smaller share of the rows is held out, the term on landmarks does without them.
FEW_HELD = 0.05
# The watcher hears of the cells after this many for each thread.
REPORTED_CELLS = 4


class Task(NamedTuple):
    """A kernel, and whether it fits the targets that it learned from, by least squares."""

    learned: Learned
    is_by_squares: bool


class Fitted(NamedTuple):
    """A term, and the sums at some rows of one that did not see them."""

    term: JointTerm
    report: Report
    held_sums: Doubles


class Layout(NamedTuple):
    """The table's distinct rows of features, and each row's place among them.

    Held-out rows have places of their own, from `first_held` on.
    """

    rows: Doubles
    places: Indices
    first_held: int

    @classmethod
    def of(cls, F: Doubles, is_held: NDArray[np.bool_]) -> Layout:
        keys, places = np.unique(first_equal(F) + len(F) * is_held, return_inverse=True)
        return cls(F[keys % len(F)], places, int(keys.searchsorted(len(F))))


class JointSolver(NamedTuple):
    data: TuningRows
    landmarks: Doubles | None  # as features, unless they are all the rows of a fit
    stages: Stages
    threads: int

    def solve(self, rows: Rows, task: Task, tol: float) -> tuple[JointTerm, Report]:
        """Fit rows of features."""
        learned, is_by_squares = task
        settings = SolverSettings(
            penalty=self._penalty(task),
            fit_intercept=True,
            tol=min(tol, NOISE_SHARE * math.sqrt(learned.alpha)),
            max_iter=self.stages.max_iter,
            threads=self.threads,
            watcher=self.stages.watcher,
        )
        likelihood = self.data.likelihood
        read_y = likelihood.targets if is_by_squares else self.data.as_given
        rows = rows.map(partial(_as_solved, learned.embedding, read_y)).cached()
        if self.landmarks is None:
            block = rows.in_memory()
            assert block is not None
            points = block.X
        else:
            points = embed(learned.embedding, self.landmarks)
        loss = squared_loss(rows, True) if is_by_squares else likelihood.loss
        problem = KernelProblem(rows, learned.kernel, points, self.landmarks is None, settings)
        theta, intercept, n_iter, residual, _ = problem.solve(loss)
        if is_by_squares:
            assert isinstance(loss, SquaredLoss)
            theta, intercept = theta * loss.scale, intercept * loss.scale + loss.centre
        term = JointTerm(learned.kernel.name, learned.embedding, theta, intercept, 1.0)
        return term, self.stages.add_solve(report_on(n_iter, residual, settings.but(tol=tol), ""))

    def without(self, others: Part, task: Task, F: Doubles) -> Fitted:
        """Fit the `others` roughly, and score the rows F."""
        rows = Rows(Block(others.features, others.y, others.weights, self.threads))
        term, report = self.solve(rows, task, ROUGH_TOL)
        return Fitted(term, report, self._sums(term, others.features, embed(term.embedding, F)))

    def with_cells(self, layout: Layout, task: Task, judged: Indices, is_final: bool) -> Fitted:
        """Fit the whole table. Its `judged` rows are among those that the layout holds out."""
        table, order = self.data.table, self.data.order
        Z = embed(task.learned.embedding, layout.rows)
        held, is_held = layout.places[judged], layout.places[order] >= layout.first_held
        term, report = self._smooth(order[~is_held], task)
        sums = self._sums(term, layout.rows, Z[held])
        if self.stages.must_skip():
            return Fitted(term, report, sums)
        size = MOST_MEMBERS * (AMPLE_ROWS / max(len(Z), AMPLE_ROWS)) ** 0.25
        parts = partition(Z, max(int(size), FEWEST_MEMBERS), 0, self.threads)
        cells, trial = self._fit_cells(term, task, layout, Z, parts)
        if not len(held):
            return Fitted(term._replace(cells=cells), report, sums)
        steps = trial.scorer(task.learned.kernel, Z)(Z[held], self.threads)
        loss, targets = self._loss(task, table.take(judged))

        def held_loss(share: float) -> float:
            return evaluate(loss, sums + share * steps, targets, table.weights[judged], 1).value

        share = min(STEP_SHARES, key=held_loss)
        # A whole step learns from the held-out rows all that the term on landmarks could.
        if is_final and share < 1 and is_held.mean() > FEW_HELD and not self.stages.has_stopped():
            again, last_report = self._smooth(order, task)
            mended = self._fit_cells(again, task, layout, Z, parts)[0] if share else cells
            if not self.stages.has_stopped():
                term, report, cells = again, last_report, mended
        term = term._replace(cells=cells._replace(theta=share * cells.theta) if share else None)
        return Fitted(term, report, sums + share * steps)

    def _smooth(self, rows: Indices, task: Task) -> tuple[JointTerm, Report]:
        F, y, weights, _, _ = self.data.table.take(rows[:SMOOTH_ROWS])
        return self.solve(Rows(Block(F, y, weights, self.threads)), task, ROUGH_TOL)

    def _fit_cells(
        self, term: JointTerm, task: Task, layout: Layout, Z: Doubles, parts: Partition
    ) -> tuple[Cells, Cells]:
        """Return the cells that mend this term: with every row, and without those held out."""
        table, places = self.data.table, layout.places
        loss, targets = self._loss(task, table)
        z = self._sums(term, layout.rows, Z)[places]
        point = evaluate(loss, z, targets, table.weights, self.threads)
        # The classes share a factor, so each takes the largest curvature, and no step overshoots.
        curvatures = np.bincount(places, hessian_diagonal(point.curvature).max(axis=1)) + 1e-100
        steps = np.column_stack([-np.bincount(places, g) / curvatures for g in point.gradient.T])
        ridges = np.maximum(self._penalty(task) / curvatures, LEAST_RIDGE)
        points = CellPoints(task.learned.kernel, Z, parts.members)
        fitter = CellFitter(points, steps, ridges, layout.first_held, self.threads)
        count, stride = len(parts.members), REPORTED_CELLS * self.threads
        for first in range(0, count, stride):
            if self.stages.must_skip():
                break
            fitter.fit(first, min(first + stride, count))
            self.stages.report_cells(min(first + stride, count) / count)
        return Cells(parts, fitter.theta), Cells(parts, fitter.trial_theta)

    def _loss(self, task: Task, rows: Part) -> tuple[Loss, Doubles]:
        """Return the loss of the term's sums, and the rows' targets under it."""
        likelihood, (_, y, weights, _, _) = self.data.likelihood, rows
        if task.is_by_squares:
            return SquaredLoss(np.zeros(1), np.ones(1), 1.0), likelihood.targets(y)
        return likelihood.loss, likelihood.loss.prepare(self.data.as_given(y), weights)[0]

    def _penalty(self, task: Task) -> float:
        _, _, alpha, error = task.learned
        return alpha if task.is_by_squares else self.data.likelihood.penalty(alpha, error)

    def _sums(self, term: JointTerm, fitted: Doubles, Z: Doubles) -> Doubles:
        landmarks = fitted if self.landmarks is None else self.landmarks
        return term.expansion(landmarks, self.threads).scorer(self.threads)(Z, self.threads)


def _as_solved(embedding: Embedding, read_y: Callable[[Doubles], Doubles], block: Block) -> Block:
    return block._replace(X=embed(embedding, np.asarray(block.X)), y=read_y(block.y))


def embed(embedding: Embedding, F: Doubles) -> Doubles:
    """Return embedded rows that a solver may trust. A far outlier could overflow."""
    return check_matrix(embedding(F), "X")
