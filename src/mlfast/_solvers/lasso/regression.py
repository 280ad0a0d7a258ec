"""Least squares under the elastic net: from the moments of a tall table, or on working sets."""

from functools import partial
from typing import TypeAlias

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.statistics import column_statistics
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._loss.losses import Squared
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.glm.smooth import ConstantModel
from mlfast._solvers.lasso.on_moments import MomentLasso
from mlfast._solvers.lasso.proximal import ProximalLasso
from mlfast._solvers.moments.covariance import measure, require_finite_table
from mlfast._solvers.moments.sparse_moments import measure_covariance

# Up to this many columns for each solve, the moments cost less than working sets. Beyond the
# other limit they are never measured.
COLUMNS_PER_SOLVE, MOST_MEASURED_COLUMNS = 128, 2000
# They also cost less if this share of the columns is pulled away from 0 at the start.
CROWDED_SHARE = 0.25


def suits_moments(table: Table, solves: int) -> bool:
    most = min(COLUMNS_PER_SOLVE * solves, MOST_MEASURED_COLUMNS, table.n_rows)
    return table.n_features <= max(most, COLUMNS_PER_SOLVE)


def on_moments_of(table: Table, intercept: bool, positive: bool) -> MomentLasso:
    measure_root = partial(measure, table, rooted=True)
    return MomentLasso(measure_covariance(table), measure_root, intercept, positive)


class TableLasso:
    """One target of a table, with the methods of `MomentLasso`."""

    def __init__(self, table: Table, intercept: bool, positive: bool) -> None:
        require_finite_table(table)
        self._table, y = table, table.y.reshape(-1, 1)
        weight, _, _, anchor, offset, std, _ = (
            each.item() for each in column_statistics(y, table.weights, 1)
        )
        self._centre = (anchor + offset) * intercept
        self._unit = (std if intercept else float(np.hypot(std, anchor + offset))) or 1.0
        targets = (y[:, 0].astype(float) - self._centre) / self._unit
        rows = Rows(Block(table.X, targets, table.weights, table.threads))
        constant = ConstantModel(weight, np.zeros(1))
        self._solver = ProximalLasso(rows, Squared(), constant, intercept, positive)

    @property
    def gap(self) -> float:
        return self._solver.gap * self._unit * self._unit

    def largest_lasso(self) -> float:
        return self._solver.largest_lasso() * self._unit

    def is_crowded(self, lasso: float) -> bool:
        """Tell whether so many columns are wanted that the moments cost less than working sets."""
        table = self._table
        if table.sparse or not suits_moments(table, MOST_MEASURED_COLUMNS):
            return False
        return bool(np.mean(self._solver.strengths() > lasso / self._unit) > CROWDED_SHARE)

    def start_from(self, coef: Doubles) -> None:
        scaling = self._solver.scaling
        with np.errstate(all="ignore"):
            slopes = coef[None] / self._unit
            intercept = -(slopes[:, scaling.columns] * scaling.centre).sum(axis=1)
        self._solver.start_from(slopes, intercept)

    def solve(self, lasso: float, ridge: float, control: Control) -> Fitted:
        fit = self._solver.solve(lasso / self._unit, ridge, control)
        with np.errstate(over="ignore"):
            intercept = fit.intercept * self._unit + self._centre
            return fit._replace(coef=fit.coef * self._unit, intercept=intercept)


LassoSolver: TypeAlias = MomentLasso | TableLasso
