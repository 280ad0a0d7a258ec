"""The support vector dual under the linear kernel, solved without the kernel's entries.

That is: minimise ½ ‖Xᵀβ‖² − targetᵀβ + ε‖β‖₁ over lower ≤ β ≤ upper, with Σβ = total. A tall table
goes to the interior-point method, and a wide sparse one to coordinate descent. Either answer is
made exactly feasible, and counts only if its optimality gap, measured afresh, is within tol.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.rows import as_doubles, take_rows
from mlfast._data.statistics import column_statistics
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._linalg.dense import product
from mlfast._solvers.linear.classifiers import TRIAL_SWEEPS, hessian_is_affordable
from mlfast._solvers.linear.design import Scaling
from mlfast._solvers.linear.dual_descent import DualDescent
from mlfast._solvers.linear.interior_point import iterates
from mlfast._solvers.linear.newton import Limits

# With fewer rows, pair updates on the kernel's entries take less than these methods' overhead.
FEWEST_TALL_ROWS, FEWEST_WIDE_ROWS = 2000, 200
# Below this duality gap, the multipliers tell which β belong at their bounds.
SETTLED_GAP = 1e-7
# The penalty on Σβ, as a share of the mean ‖x‖². More would shorten every step.
STIFFNESS = 0.05


class LinearDual(NamedTuple):
    """The problem on some `rows` of X."""

    X: Matrix
    rows: Indices
    target: Doubles
    lower: Doubles
    upper: Doubles
    epsilon: float
    total: float

    def solve(self, limits: Limits) -> tuple[Doubles, Doubles, float, int] | None:
        """Return β, its residuals, the intercept and the steps; or None, to leave it to pairs."""
        m, n = len(self.rows), self.X.shape[1]
        values = self.X.size * m // self.X.shape[0]
        if hessian_is_affordable(m, n, values):
            route = self._central_path if m >= max(FEWEST_TALL_ROWS, 2 * n) else None
        else:
            is_sparse = not isinstance(self.X, np.ndarray)
            route = self._coordinates if is_sparse and m >= FEWEST_WIDE_ROWS else None
        if route is None:
            return None
        X = as_doubles(take_rows(self.X, self.rows))
        for steps, (gap, beta) in enumerate(route(X, limits), 1):
            if beta is not None and (found := self._confirm(X, beta, limits)):
                return *found, steps
            if limits.must_stop(steps, gap):
                break
        return None

    def _central_path(self, X: Matrix, limits: Limits) -> Iterator[tuple[float, Doubles | None]]:
        target, lower, upper = self.target[None], self.lower[None], self.upper[None]
        if self.epsilon:  # a row has one β on each side of 0
            target = np.vstack([target - self.epsilon, target + self.epsilon])
            lower, upper = lower * [[0], [1]], upper * [[1], [0]]
        width, table = upper - lower, Table(X, None, None, limits.threads)
        weight = float(width.sum())
        statistics = column_statistics(X, None, limits.threads)
        scaling = Scaling.of(statistics, 1 / math.sqrt(weight), True)
        shares = lower / weight, width / weight, self.total / weight
        for point in iterates(table, scaling, target, *shares):
            if point.gap > SETTLED_GAP:
                yield math.sqrt(point.gap), None
                continue
            at_bounds = point.room < point.multipliers
            beta = np.select(list(at_bounds), [lower, upper], lower + width * point.room[0])
            yield math.sqrt(point.gap), beta.sum(axis=0)

    def _coordinates(self, X: Matrix, limits: Limits) -> Iterator[tuple[float, Doubles | None]]:
        rows, tol = np.arange(len(self.rows)), limits.tol / 2
        arrays = rows, self.target, self.lower, self.upper, np.zeros(len(rows))
        descent = DualDescent(Table(X, None, None, 1), *arrays, self.epsilon, STIFFNESS, self.total)
        for _ in range(TRIAL_SWEEPS):
            violation = descent.sweep(tol)
            yield violation, descent.beta.copy() if violation <= tol else None
            tol /= 2 if violation <= tol else 1

    def _confirm(
        self, X: Any, beta: Doubles, limits: Limits
    ) -> tuple[Doubles, Doubles, float] | None:
        """Mend Σβ, and measure the gap between the most violating pair."""
        # Each β moves in proportion to its room, so those at a bound or at 0 stay there.
        room = np.minimum(np.minimum(beta - self.lower, self.upper - beta), abs(beta)).clip(0)
        excess, free = float(beta.sum()) - self.total, room > 0
        if abs(excess) > room.sum() + 1e-14 * abs(beta).sum():
            return None
        if free.any():
            beta = (beta - room * (excess / room.sum())).clip(self.lower, self.upper)
        if isinstance(X, np.ndarray):
            scores = product(X, product(X.T, beta[:, None], limits.threads), limits.threads)[:, 0]
        else:
            scores = X @ (beta @ X)
        residuals = self.target - scores
        rising = residuals - np.where(beta >= 0, self.epsilon, -self.epsilon)
        falling = residuals - np.where(beta > 0, self.epsilon, -self.epsilon)
        top = rising[beta < self.upper].max(initial=-np.inf)
        bottom = falling[beta > self.lower].min(initial=np.inf)
        if not (top - bottom <= limits.tol and math.isfinite(top - bottom)):
            return None
        return beta, residuals, float(rising[free].mean() if free.any() else (top + bottom) / 2)
