"""Solve a linear support vector machine in the space of its features, by the method that suits it.

| Table | Method |
|---|---|
| Its Hessian is affordable | The interior-point method |
| Wide | Coordinate descent |
| Wide, if that stalls | The interior-point method after all, or else the method of multipliers |

Each method only offers answers. One counts when its duality gap and its violation are small.
"""

import math
from collections.abc import Callable

import numpy as np

from mlfast._data.centring import stored_majority
from mlfast._data.table import Table
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Objective, hessian_is_affordable, hessian_is_bearable
from mlfast._solvers.glm.scaling import Scaling, Survey, penalised_point
from mlfast._solvers.glm.sparse_design import SparseRows
from mlfast._solvers.glm.standard_rows import DenseRows
from mlfast._solvers.hinge.answers import Answers
from mlfast._solvers.hinge.coordinate_descent import descend
from mlfast._solvers.hinge.interior_point import InteriorPoint
from mlfast._solvers.hinge.problem import Answer, HingeProblem, RowProducts, StandardHinge
from mlfast._solvers.hinge.row_space import RowSpace
from mlfast._solvers.hinge.smoothed_hinge import solve_by_multipliers


class LinearMachine(Answers):
    """One solve, on a table without weights. `objective` gives only the kind of intercept."""

    def __init__(
        self,
        table: Table,
        survey: Callable[[], Survey],
        problem: HingeProblem,
        objective: Objective,
        control: Control,
        gap_tol: float,
    ) -> None:
        self.table = table
        self.survey = survey
        self.problem = problem
        self.objective = objective._replace(C=1.0)
        start = Answer(
            coef=np.zeros(table.n_features),
            intercept=0.0,
            beta=np.zeros(table.n_rows),
            errors=problem.target,
            objective=math.inf,  # one far row can make a good model's worse than this one's
            residual=math.inf,
            violation=math.inf,
        )
        super().__init__(start, control, gap_tol)

    def solve(self) -> None:
        if self.has_cheap_hessian() or not self.descend():
            self.finish()

    def has_cheap_hessian(self) -> bool:
        return hessian_is_affordable(self.table.n_rows, self.table.n_features, self.table.n_values)

    def finish(self) -> None:
        """Solve by a method that takes columns of any sizes."""
        if hessian_is_bearable(self.table.n_rows, self.table.n_features, self.table.n_values):
            self._follow_central_path()
        else:
            self._use_multipliers()

    def _follow_central_path(self) -> None:
        table = self.table
        scaling = self._scaling(drop_empty=False)
        rows = DenseRows(table, scaling.centre, scaling.scale, True)
        hinge = StandardHinge(self.problem, rows, scaling, table.X)
        self._run(InteriorPoint(hinge, table, self.gap_tol).iterates())

    def _use_multipliers(self) -> None:
        table = self.table
        scaling = self._scaling(drop_empty=self.table.sparse)
        hinge = StandardHinge(self.problem, rows_of(table, scaling), scaling, table.X)
        self._run(solve_by_multipliers(hinge, self.control.after(self.n_iter), self.gap_tol))

    def descend(self, shared: RowSpace | None = None, is_tall: bool = False) -> bool:
        """Try coordinate descent. Return whether the solve is over."""
        scaling = self.objective.intercept_scaling if self.objective.intercept else 0.0
        if 0 < scaling < math.inf and self._has_silenced_column():
            return False
        rows = shared or RowSpace(self.table)
        is_over = self._run(
            descend(rows, self.problem, scaling, self.control.tol, self.gap_tol, is_tall)
        )
        if self.stopped and self.best.objective == math.inf and self._latest is not None:
            self._keep(self._latest.answer())  # a sweep that was cut short leaves a model too
        return is_over

    def _scaling(self, drop_empty: bool) -> Scaling:
        return self.objective.scaling(self.survey(), self.problem.span(), drop_empty)

    def _has_silenced_column(self) -> bool:
        """Tell whether the penalised score is not the intercept, which descent takes it to be."""
        # Such a column has no zeros to speak of, so a few sparse rows mostly rule it out.
        if not (stored_majority(self.table.X[:: self.table.n_rows // 3 + 1]) > 0).any():
            return False
        statistics = self.survey().statistics
        return bool(penalised_point(statistics.anchor + statistics.offset, statistics.std).any())


def rows_of(table: Table, scaling: Scaling) -> RowProducts:
    if table.sparse:
        return SparseRows(table.X, scaling, table.threads)
    return DenseRows(table, scaling.centre, scaling.scale, False)
