"""The squared hinge's Hessian, from the few rows that have curvature or have just changed it."""

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import take_rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._solvers.glm.margin_pass import MarginPass
from mlfast._solvers.glm.passes import Passes, margin_pass_of
from mlfast._solvers.glm.scaling import Scaling

# With this many features and values, a Hessian costs so much more than a gradient that it is
# updated. That is done if the rows that have crossed a corner are this share of the curved ones.
UPDATED_FEATURES, UPDATED_VALUES, UPDATED_SHARE = 40, 100_000, 0.25
# Those rows are copied about this many values at a time.
UPDATED_BATCH = 1 << 19
# Below this share of the rows, the curved ones are copied for the products with the Hessian.
COPIED_SHARE = 0.4


class UpdatedHessian:
    """Rows under a loss whose curvature changes only at a corner, which few cross in one step."""

    def __init__(self, table: Table, scaling: Scaling, passes: Passes) -> None:
        self.table = table
        self.scaling = scaling
        self.passes = passes._replace(remember=True)
        self.whole = margin_pass_of(scaling, self.passes, table)
        self.hessian_moments = self.whole.hessian_moments
        self.dual_point = self.whole.dual_point
        self.may_update = True
        self.curved: MarginPass | None = None
        self.last: tuple[Doubles, NDArray[np.bool_], Doubles] | None = None

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]:
        self.theta, self.curved = theta, None
        updates = hessian and self.may_update and self.last is not None
        loss, mistakes, curvature, gradient, blocks = self.whole.evaluate(
            theta, hessian and not updates, threshold
        )
        if hessian:
            curved = self.whole.curved_rows()
            blocks = self._update(theta, curved) if blocks is None else blocks
            self.last = theta, curved, blocks.copy()
        return loss, mistakes, curvature, gradient, blocks

    def hessian_times(self, direction: Doubles) -> Doubles:
        self.curved = self.curved or self._curved_pass()
        return self.curved.hessian_times(direction)

    def _curved_pass(self) -> MarginPass:
        """Return a pass that has every curved row: a copy of them alone, if they are few."""
        curved = np.flatnonzero(self.whole.curved_rows())
        if not 0 < len(curved) < COPIED_SHARE * self.table.n_rows:
            return self.whole
        rows = self._pass_over_some(curved, 0)
        rows.evaluate(self.theta, False, 0.0)
        return rows

    def _pass_over_some(self, rows: Indices, blocks: int) -> MarginPass:
        table = self.table
        X = take_rows(table.X, rows, table.threads)
        weights = None if table.weights is None else table.weights[rows]
        passes = self.passes._replace(blocks=blocks)
        return margin_pass_of(self.scaling, passes, Table(X, table.y[rows], weights, table.threads))

    def keep_curvatures(self) -> None:
        """Those who ask for them are in trouble, and a difference can lose digits."""
        self.may_update = False

    def _update(self, theta: Doubles, curved: NDArray[np.bool_]) -> Doubles:
        assert self.last is not None
        last_theta, last_curved, blocks = self.last
        crossed = np.flatnonzero(curved != last_curved)
        if len(crossed) > UPDATED_SHARE * np.count_nonzero(curved):
            return _hessian(self.whole, theta)
        size = max(UPDATED_BATCH // self.table.n_features, self.table.n_features)
        for start in range(0, len(crossed), size):
            rows = self._pass_over_some(crossed[start : start + size], 1)
            blocks = blocks + (_hessian(rows, theta) - _hessian(rows, last_theta))
        return blocks


def _hessian(rows: MarginPass, theta: Doubles) -> Doubles:
    blocks = rows.evaluate(theta, True, 0.0)[-1]
    assert blocks is not None
    return blocks
