"""The linear support vector classifier: a machine for each class, or one for two.

The hinge loss goes to `LinearMachine`. Its square goes to Newton's method, though on a wide table,
or for many classes of long rows, coordinate descent is tried first.
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.rows import by_rows
from mlfast._data.table import Table
from mlfast._linalg.multiply import multiply
from mlfast._linalg.vectors import inner
from mlfast._loss.losses import SquaredHinge
from mlfast._optim.control import Control
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.glm.classifiers import (
    STALLED_FACTOR,
    Fitted,
    Objective,
    coarse_start,
    finite_survey,
    fit_from,
    hessian_is_bearable,
    plan_passes,
    stack_fits,
    total_weight,
)
from mlfast._solvers.glm.drafts import drafted, fit_or_draft, sure_of_first_step
from mlfast._solvers.glm.passes import Passes
from mlfast._solvers.hinge.interior_start import interior_start
from mlfast._solvers.hinge.problem import Answer, HingeProblem
from mlfast._solvers.hinge.row_space import RowSpace
from mlfast._solvers.hinge.support_vectors import LinearMachine

# With so many rows for each column, coordinate descent is likely to stall.
TALL_RATIO = 30
# With fewer, sparse rows overlap so little that it is likely to be quick.
SHORT_SPARSE_RATIO = 3
# Among many classes of long rows, few are near any one's margin. Coordinate descent soon reads only
# those, so it is tried on a tall table too.
LONG_ROW, MANY_CLASSES = 256, 4


class OneAgainstRest:
    """The machines of a table whose target holds the codes of so many `classes`."""

    def __init__(
        self, table: Table, classes: int, objective: Objective, squared: bool, control: Control
    ) -> None:
        shape = table.n_rows, table.n_features, table.n_values
        is_tall = squared and table.n_rows >= TALL_RATIO * table.n_features
        self.passes, _ = plan_passes(*shape, SquaredHinge(), STALLED_FACTOR if is_tall else 1)
        self.survey = cache(partial(finite_survey, table))
        if self.passes.blocks:
            self.survey()
        else:  # coordinate descent needs none
            require_finite(table.X)
        is_costly = self.passes.patience > 0 or self.passes.is_thin
        is_short = table.n_rows < table.n_features * (SHORT_SPARSE_RATIO if table.sparse else 1)
        self.is_wide = not self.passes.blocks or (is_costly and is_short)
        is_long = not table.sparse and table.n_features >= LONG_ROW and classes >= MANY_CLASSES
        self.by_newton = squared and not (self.is_wide or is_long)
        X = table.X
        descends = self.is_wide or (squared and is_long)
        if descends and isinstance(X, np.ndarray) and X.strides[1] != X.itemsize:
            X = by_rows(X, X.dtype, table.threads)  # coordinate descent reads them one by one
            table = Table(X, table.y, table.weights, table.threads)
        if not (self.by_newton or table.weights is None or table.weights.all()):
            used = np.flatnonzero(table.weights)
            table = Table(table.X[used], table.y[used], table.weights[used], table.threads)
        self.table, self.classes, self.objective = table, classes, objective
        self.squared, self.control = squared, control
        self.row_space = RowSpace(Table(table.X, None, None, table.threads))

    def fit(self, positives: Sequence[int]) -> Fitted:
        """Separate each of these classes from all the others."""
        fit = stack_fits(parallel_map(self._fit_class, positives, self.control.threads))
        return fit if fit.converged else fit._replace(extreme_column=self._extreme_column())

    def _extreme_column(self) -> int | None:
        if self.control.has_stopped():  # there is no time to look
            return None
        scaling = self.objective.scaling(self.survey(), total_weight(self.table), self.table.sparse)
        return scaling.extreme_column()

    def _fit_class(self, positive: int) -> Fitted:
        solve = partial(self._solve, positive)
        control = sure_of_first_step(self.control, self.table, self.passes, self.classes)
        return fit_or_draft(solve, solve, self.table, control, positive)

    def _solve(self, positive: int, table: Table, control: Control) -> Fitted:
        passes = self.passes._replace(loss=SquaredHinge(positive))
        if self.by_newton:
            return self._by_newton(positive, passes, table, control)
        rows, problem = Table(table.X, None, None, table.threads), self._pose(table, positive)
        machine = LinearMachine(rows, self.survey, problem, self.objective, control, control.tol)
        if not self.squared:
            machine.solve()
        elif not machine.descend(self.row_space if table is self.table else None, not self.is_wide):
            shape = table.n_rows, table.n_features, table.n_values
            if self.is_wide and not passes.is_thin and hessian_is_bearable(*shape):
                passes = Passes(passes.loss, 1, False)
            start = machine.best if machine.n_iter and not self.is_wide else None
            rest = self._by_newton(positive, passes, table, control.after(machine.n_iter), start)
            if rest.converged or rest.coef.any():  # else it was stopped before its first step
                return rest._replace(n_iter=machine.n_iter + rest.n_iter)
        best = machine.best
        if machine.stopped and self.is_wide and 2 * best.objective > problem.loss(problem.target):
            # On raw columns, coordinate descent may be no better than the model that is 0.
            newton = partial(self._by_newton, positive, Passes(passes.loss, 0, True))
            rough = drafted(newton, table, control, positive)
            scores = multiply(table.X, rough.coef[0], table.threads) + rough.intercept
            penalty = inner(rough.coef, rough.coef) / 2
            if problem.loss(problem.target - scores) + penalty < best.objective:
                return rough._replace(n_iter=machine.n_iter)
        model = best.coef[None], np.array([best.intercept])
        return Fitted(*model, machine.n_iter, best.residual, machine.converged)

    def _pose(self, table: Table, positive: int) -> HingeProblem:
        signs = np.where(table.y == positive, 1.0, -1.0)
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        with np.errstate(over="ignore"):
            bounds = np.maximum(self.objective.C * weights, 1e-300)
            if not math.isfinite(bounds.sum()):
                raise ValueError("C times sample_weight is beyond the range of float64.")
        ends = signs * (np.inf if self.squared else bounds)
        ridge = 0.5 / bounds if self.squared else None
        return HingeProblem(signs, np.minimum(ends, 0), np.maximum(ends, 0), ridge=ridge)

    def _by_newton(
        self,
        positive: int,
        passes: Passes,
        table: Table,
        control: Control,
        start: Answer | None = None,
    ) -> Fitted:
        weight = total_weight(table)
        scaling = self.objective.scaling(self.survey(), weight, table.sparse and not passes.blocks)
        if start is None or scaling.has_outliers():
            theta = coarse_start(table, scaling, passes, 0, scaling.zeros(), control)
        else:
            theta = scaling.from_model(start.coef[None], np.array([start.intercept]))
        start_again = partial(interior_start, table, positive, scaling, passes.is_thin)
        restart = start_again if passes.blocks else None
        return fit_from(theta, table, scaling, passes, weight, control, restart=restart)
