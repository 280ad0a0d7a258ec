"""Some rows under a smooth loss, and the duality gap of an elastic net on them."""

import math
from typing import NamedTuple

import numpy as np

from mlfast._data.source import Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._linalg.vectors import inner
from mlfast._loss.losses import Loss
from mlfast._loss.penalties import SUM_ROUNDING
from mlfast._runtime import costs
from mlfast._solvers.glm.classifiers import finite_survey
from mlfast._solvers.glm.design import Design, design_of
from mlfast._solvers.glm.optimality import relative
from mlfast._solvers.glm.passes import Passes
from mlfast._solvers.glm.scaling import Scaling, Survey
from mlfast._solvers.lasso.penalty import ElasticPenalty
from mlfast._solvers.lasso.working_set import FEW_COEFFICIENTS, require_room, take_columns

# An objective that is nearer to 0 is an exact fit.
FLOOR = 1e-10
# The rounding of the pulls counts in the gap once it could hide this share of the objective.
HIDDEN_SHARE = 0.01


class Tested(NamedTuple):
    """The end of a step, with the pulls of its duals on every coefficient, and its gap."""

    theta: Doubles
    pull: Doubles
    residual: float
    gap: float
    objective: float


class LassoObjective:
    """Rows that weigh `weight` in all. An intercept that is not free is one more coefficient.

    Attributes
    ----------
    is_whole : whether every column is solved for at once, so that `design` has the Hessian
    """

    def __init__(
        self, rows: Rows, loss: Loss, weight: float, intercept: bool, is_free: bool
    ) -> None:
        self.loss, self.weight, self.intercept = loss, weight, intercept
        block = rows.in_memory()
        self.table = rows if block is None else block.table()
        self.is_whole = block is None or (rows.n_features + 1) * loss.scores <= FEW_COEFFICIENTS
        drop_empty = not self.is_whole and isinstance(self.table, Table) and self.table.sparse
        survey = rows.reduce(finite_survey, Survey.merge)
        self.scaling = Scaling.of(survey, 0.0, is_free, drop_empty=drop_empty)
        require_room(len(self.scaling.scale) * self.is_whole, loss.scores)
        passes = _exact_passes(self.table, loss) if self.is_whole else Passes(loss, 0, False)
        self.design = design_of(self.table, self.scaling, passes)

    def pull(self, theta: Doubles) -> Doubles:
        """Return minus the gradient of the mean loss."""
        return self.design.evaluate(theta, False, 0.0)[3] / -self.weight

    def part(self, working: Indices) -> tuple[Table | Rows, Scaling]:
        """Return some columns, and their scaling."""
        if self.is_whole:
            return self.table, self.scaling
        assert isinstance(self.table, Table)
        some = take_columns(self.table, self.scaling.columns[working])
        return some, self.scaling.of_columns(working)

    def design_on(self, working: Indices) -> Design:
        """Return the design of some columns, with their Hessian."""
        if self.is_whole:
            return self.design
        some, scaling = self.part(working)
        return design_of(some, scaling, _exact_passes(some, self.loss))

    def test(
        self, penalty: ElasticPenalty, theta: Doubles, step: Doubles, noise: Doubles
    ) -> Tested:
        """Measure the gap at the end of a step, whose equations are uncertain by `noise`."""
        loss, slack, sums, magnitudes, _ = self.design.dual_point(theta, step)
        theta, pull = theta + step, sums / -self.weight
        allowance = 4 * SUM_ROUNDING * magnitudes / self.weight + noise
        size = loss / self.weight + penalty.value(theta.ravel()) + FLOOR
        if self.scaling.penalty.intercept:
            # A free intercept needs duals that sum to 0. Shrinking some by this share gives that,
            # and moves each other pull by at most the same share of its magnitude.
            # Classes' sums add up to 0, so a rare one is left with the rounding of them all.
            excess = (abs(pull[-1]) - allowance[-1].sum()).clip(0)
            share = float((excess * self.weight / np.maximum(magnitudes[-1], 1e-300)).max())
            allowance -= share * magnitudes / self.weight
            slack += share * size * self.weight
        if self.scaling.penalty.intercept or not self.intercept:
            allowance[-1] = math.inf
        gap = slack / self.weight + penalty.gap(
            theta.ravel(), pull.ravel(), allowance.ravel(), size
        )
        if self.scaling.is_wide:  # the penalty alone chooses among its exact fits
            hidden = inner(abs(theta[:-1]), abs(allowance[:-1]))
            gap += hidden * (hidden > HIDDEN_SHARE * (size - FLOOR))
        return Tested(theta, pull, relative(gap, size), gap, size - FLOOR)


def _exact_passes(table: Table | Rows, loss: Loss) -> Passes:
    """Return passes that sum the whole Hessian: from stored values, if that is cheaper."""
    is_thin = False
    if isinstance(table, Table) and table.sparse and loss.scores == 1 and table.n_features:
        is_thin = costs.sparse_gram(table.X) < costs.gram(table.n_rows, table.n_features)
    return Passes(loss, max(math.comb(loss.scores, 2), 1), False, is_thin=is_thin)
