"""Fit a joint term to a large table, in time that is linear in its rows.

A global fit on landmarks takes what is smooth. Each cell then takes one Newton step from it under
the whole kernel, which for least squares is the exact fit of what is left.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.repeats import first_equal
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.tuning.joint import Fitted, JointSolver, Task, embed
from mlfast._estimator.tuning.rows import Part
from mlfast._model.cells import Cells
from mlfast._solvers.cells.expansions import CellFitter, CellPoints
from mlfast._solvers.cells.partition import partition
from mlfast._solvers.kernel_models.losses import (
    Evaluation,
    SquaredLoss,
    evaluate,
    hessian_diagonal,
)

# More rows than this leave a fit on landmarks as it was.
GLOBAL_ROWS = 100_000
# Cells have the most members up to this many rows, and then fewer, so that time grows slowly.
MOST_MEMBERS, FEWEST_MEMBERS, AMPLE_ROWS = 1200, 600, 20_000
# With this on its diagonal, a cell's matrix is definite in float64.
LEAST_RIDGE = 1e-9
# The cells' step is cut to the best of these on held-out rows. In noise they only add variance.
STEP_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0
# If a smaller share of the rows is held out, the global fit does without them.
FEW_HELD = 0.05
# Cells see too little of a smooth target if their disagreement is this share of the loss. It was
# under 0.06 on real tables, and 0.08 to 0.24 where an exact fit had a tenth to a third less error.
MOST_DISAGREEMENT = 0.07
# The watcher hears of the cells after this many for each thread.
REPORTED_CELLS = 4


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


class _Attempt(NamedTuple):
    """A global fit and its cells, whose `share` of a step gives this loss on the judged rows."""

    fit: Fitted
    cells: Cells
    share: float = 1.0
    loss: float = 0.0
    disagreement: float = 0.0

    def result(self) -> Fitted:
        cells = self.cells._replace(theta=self.share * self.cells.theta) if self.share else None
        return self.fit._replace(term=self.fit.term._replace(cells=cells))


class CellFit:
    """The fit of one term. The table's `judged` rows are among those that the layout holds out."""

    def __init__(self, solver: JointSolver, layout: Layout, task: Task, judged: Indices) -> None:
        self.solver, self.layout, self.task = solver, layout, task
        self.data, self.stages, self.threads = solver.data, solver.stages, solver.threads
        self.Z = embed(task.learned.embedding, layout.rows)
        self.judged = self.data.table.take(judged)
        self.judged_points = self.Z[layout.places[judged]]
        self.is_held = layout.places[self.data.order] >= layout.first_held

    def run(self, is_final: bool) -> Fitted:
        """Unless it `is_final`, only the held-out sums will be used."""
        fit = self._on_landmarks(~self.is_held)
        if self.stages.must_skip():
            return fit._replace(held_sums=fit.sums(self.judged_points, self.threads))
        size = MOST_MEMBERS * (AMPLE_ROWS / max(len(self.Z), AMPLE_ROWS)) ** 0.25
        self.parts = partition(self.Z, max(int(size), FEWEST_MEMBERS), 0, self.threads)
        best, fit_globally = self._attempt(fit), self._on_landmarks
        if best.disagreement > MOST_DISAGREEMENT and not self.task.learned.kernel.has_corner:
            other = self._attempt(self._on_sample(~self.is_held))
            if other.loss < best.loss:
                best, fit_globally = other, self._on_sample
        is_exact = best.fit.landmarks is self.data.sample.features
        # A whole step learns from the held-out rows all that a fit on landmarks could.
        lacks_rows = self.is_held.mean() > FEW_HELD and (is_exact or best.share < 1)
        if is_final and lacks_rows and not self.stages.has_stopped():
            fit = fit_globally(np.ones_like(self.is_held))._replace(held_sums=best.fit.held_sums)
            share = 0 if is_exact and len(fit.landmarks) == len(self.is_held) else best.share
            cells = self._fit_cells(fit)[0] if share else best.cells
            best = best if self.stages.has_stopped() else _Attempt(fit, cells, share)
        return best.result()

    def _on_landmarks(self, is_used: NDArray[np.bool_]) -> Fitted:
        """`is_used` follows the order of the shuffled table."""
        rows = self.data.order[is_used][:GLOBAL_ROWS]
        return self.solver.rough(self.data.table.take(rows), self.task)

    def _on_sample(self, is_used: NDArray[np.bool_]) -> Fitted:
        """Fit those of the sample exactly. All its rows count as landmarks."""
        sample = self.data.sample
        rows = np.flatnonzero(is_used[: len(sample.y)])
        fit = self.solver._replace(landmarks=None).rough(sample.take(rows), self.task)
        return fit.among(sample.features, rows)

    def _attempt(self, fit: Fitted) -> _Attempt:
        cells, trial = self._fit_cells(fit)
        sums = fit.sums(self.judged_points, self.threads)
        if not len(sums):
            return _Attempt(fit._replace(held_sums=sums), cells)
        votes = trial.votes(self.task.learned.kernel, self.Z)(self.judged_points, self.threads)
        steps = votes.means()
        points = {share: self._evaluate(self.judged, sums + share * steps) for share in STEP_SHARES}
        share = min(points, key=lambda share: points[share].value)
        loss, _, curvature = points[share]
        scatter = (hessian_diagonal(curvature) * votes.variances()).sum() * share**2 / 2
        fit = fit._replace(held_sums=sums + share * steps)
        return _Attempt(fit, cells, share, loss, scatter / (loss or 1))

    def _fit_cells(self, fit: Fitted) -> tuple[Cells, Cells]:
        """Return the cells that mend a global fit: with every row, and without those held out."""
        _, places, first_held = self.layout
        point = self._evaluate(self.data.table, fit.sums(self.Z, self.threads)[places])
        # The classes share a factor, so each takes the largest curvature, and no step overshoots.
        curvatures = np.bincount(places, hessian_diagonal(point.curvature).max(axis=1)) + 1e-100
        steps = np.column_stack([-np.bincount(places, g) / curvatures for g in point.gradient.T])
        ridges = np.maximum(self.solver.penalty(self.task) / curvatures, LEAST_RIDGE)
        points = CellPoints(self.task.learned.kernel, self.Z, self.parts.members)
        fitter = CellFitter(points, steps, ridges, first_held, self.threads)
        count, stride = len(self.parts.members), REPORTED_CELLS * self.threads
        for first in range(0, count, stride):
            if self.stages.must_skip():
                break
            fitter.fit(first, min(first + stride, count))
            self.stages.report_cells(min(first + stride, count) / count)
        return Cells(self.parts, fitter.theta), Cells(self.parts, fitter.trial_theta)

    def _evaluate(self, rows: Part, sums: Doubles) -> Evaluation:
        likelihood = self.data.likelihood
        if self.task.is_by_squares:
            squares = SquaredLoss(np.zeros(1), np.ones(1), 1.0)
            return evaluate(squares, sums, likelihood.targets(rows.y), rows.weights, self.threads)
        targets, _ = likelihood.loss.prepare(self.data.as_given(rows.y), rows.weights)
        return evaluate(likelihood.loss, sums, targets, rows.weights, self.threads)
