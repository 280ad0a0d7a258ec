"""A start for Newton's method on the squared hinge, where the classes are nearly separable.

There the loss is almost a wall, and each Newton step finds only a few of the rows that lean on it.
Mehrotra's predictor and corrector, as in interior_point.py, find them all in about twenty steps.
With α a row's dual variable and c its share of the weight, its slack is margin − 1 + α / 2c.
"""

import numpy as np

from mlfast._data.rows import take_rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import Solver
from mlfast._solvers.glm.hessian import factorise
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.glm.sparse_design import SparseRows
from mlfast._solvers.glm.standard_rows import DenseRows
from mlfast._solvers.hinge.interior_point import JITTER, STEP_SHARE

MOST_STEPS = 40
# At this share of the objective, the gap leaves each row on its own side of the corner.
SETTLED_GAP = 1e-11


def interior_start(table: Table, positive: int, scaling: Scaling, is_thin: bool) -> Doubles:
    """Return about the best θ for one class against the rest. It proves nothing."""
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    used = np.flatnonzero(weights)
    X = table.X if weights.all() else take_rows(table.X, used)
    rows: DenseRows | SparseRows
    if is_thin:
        rows = SparseRows(X, scaling, table.threads)
    else:
        rows = DenseRows(Table(X, None, None, table.threads), scaling.centre, scaling.scale, True)
    signs = np.where(table.y[used] == positive, 1.0, -1.0)
    path = _Path(rows, signs, weights[used] / weights.sum(), scaling, table.threads)
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):
            if not path.step():
                break
    return path.theta


class _Path:
    def __init__(
        self,
        rows: DenseRows | SparseRows,
        signs: Doubles,
        shares: Doubles,
        scaling: Scaling,
        threads: int,
    ) -> None:
        self.rows = rows
        self.signs = signs
        self.shares = shares
        self.penalty = scaling.penalty
        self.threads = threads
        self.theta = scaling.zeros()
        self.alpha = np.full(len(signs), 1 / len(signs))
        self.slack = np.ones(len(signs))
        self.margins = np.zeros(len(signs))

    def step(self) -> bool:
        """Return whether another may gain anything."""
        alpha, slack = self.alpha, self.slack
        gap = inner(alpha, slack)
        curvatures = 1 / (0.5 / self.shares + slack / alpha)
        if not (gap > SETTLED_GAP * alpha.sum() and np.isfinite(curvatures).all()):
            return False
        solve = factorise(self.rows.block(curvatures), self.penalty, self.threads, JITTER).solve
        _, _, in_alpha, in_slack, length = self._direction(solve, curvatures, np.zeros(len(alpha)))
        left = inner(alpha + length * in_alpha, slack + length * in_slack) / gap
        products = left**3 * gap / len(alpha) - length * in_alpha * in_slack
        *changes, length = self._direction(solve, curvatures, products)
        if not all(np.isfinite(change).all() for change in changes):
            return False
        for values, change in zip((self.theta, self.margins, alpha, slack), changes, strict=True):
            values += length * change
        return True

    def _direction(
        self, solve: Solver, curvatures: Doubles, products: Doubles
    ) -> tuple[Doubles, Doubles, Doubles, Doubles, float]:
        """Aim α × slack at `products`.

        Return the changes in θ, the margins, α and the slack, and how much of them can be taken.
        """
        alpha, slack = self.alpha, self.slack
        shortfall = 1 - self.margins - 0.5 * alpha / self.shares + products / alpha
        sums = self.rows.combine(self.signs * (alpha + curvatures * shortfall))
        in_theta = solve(sums - self.penalty.gradient(self.theta))
        in_margins = self.signs * self.rows.multiply(in_theta)
        in_alpha = curvatures * (shortfall - in_margins)
        in_slack = (products - slack * in_alpha) / alpha - slack
        steepest = -min((in_alpha / alpha).min(), (in_slack / slack).min())
        return in_theta, in_margins, in_alpha, in_slack, STEP_SHARE / max(steepest, STEP_SHARE)
