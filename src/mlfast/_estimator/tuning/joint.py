"""Fit a joint term whose kernel has been learned, exactly or on landmarks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.kernel_fits import KernelProblem, report_on, squared_loss
from mlfast._estimator.records import Report
from mlfast._estimator.tuning.rows import Part, TuningRows
from mlfast._estimator.tuning.stages import Stages
from mlfast._model.terms import JointTerm
from mlfast._solvers.kernel_models.losses import SquaredLoss
from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.learning import Learned
from mlfast._validation import check_matrix

# A fit that only measures errors, or that cells will mend, needs few digits.
ROUGH_TOL = 1e-2
# Nor does any solve stop before its residual is this share of the noise.
NOISE_SHARE = 0.1


class Task(NamedTuple):
    """A kernel, and whether it fits the targets that it learned from, by least squares."""

    learned: Learned
    is_by_squares: bool


class Fitted(NamedTuple):
    """A term, its landmarks as features, and some rows' sums under one that did not see them."""

    term: JointTerm
    landmarks: Doubles
    report: Report
    held_sums: Doubles = np.empty(0)

    def among(self, landmarks: Doubles, places: Indices) -> Fitted:
        """Return the same fit, with its own landmarks at these places among more."""
        theta = np.zeros((len(landmarks), self.term.theta.shape[1]))
        theta[places] = self.term.theta
        return self._replace(term=self.term._replace(theta=theta), landmarks=landmarks)

    def sums(self, Z: Doubles, threads: int) -> Doubles:
        """Return the sums over the landmarks, at embedded rows."""
        return self.term.expansion(self.landmarks, threads).scorer(threads)(Z, threads)


class JointSolver(NamedTuple):
    data: TuningRows
    landmarks: Doubles | None  # as features, unless they are all the rows of a fit
    stages: Stages
    threads: int

    def solve(self, rows: Rows, task: Task, tol: float) -> tuple[JointTerm, Report]:
        """Fit rows of features."""
        learned, is_by_squares = task
        settings = SolverSettings(
            penalty=self.penalty(task),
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

    def rough(self, rows: Part, task: Task) -> Fitted:
        block = Block(rows.features, rows.y, rows.weights, self.threads)
        term, report = self.solve(Rows(block), task, ROUGH_TOL)
        return Fitted(term, rows.features if self.landmarks is None else self.landmarks, report)

    def without(self, others: Part, task: Task, F: Doubles) -> Fitted:
        """Fit the `others` roughly, and score the rows F."""
        fit = self.rough(others, task)
        return fit._replace(held_sums=fit.sums(embed(fit.term.embedding, F), self.threads))

    def on_all_rows(self, task: Task, tol: float) -> Fitted:
        term, report = self.solve(self.data.rows, task, tol)
        F = self.data.table.features
        return Fitted(term, F if self.landmarks is None else self.landmarks, report)

    def penalty(self, task: Task) -> float:
        _, _, alpha, error = task.learned
        return alpha if task.is_by_squares else self.data.likelihood.penalty(alpha, error)


def _as_solved(embedding: Embedding, read_y: Callable[[Doubles], Doubles], block: Block) -> Block:
    return block._replace(X=embed(embedding, np.asarray(block.X)), y=read_y(block.y))


def embed(embedding: Embedding, F: Doubles) -> Doubles:
    """Return embedded rows that a solver may trust. A far outlier could overflow."""
    return check_matrix(embedding(F), "X")
