"""The support vector dual under the linear kernel, solved without the kernel's entries.

That is: minimise ½ ‖Xᵀβ‖² − targetᵀβ + ε‖β‖₁ over lower ≤ β ≤ upper, with Σβ = total. A tall table
goes to the interior-point method, and a wide sparse one to coordinate descent. Either answer is
made exactly feasible, and counts only if its optimality gap, measured afresh, is within tol.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.rows import as_dense, as_doubles, squared_norms, take_rows
from mlfast._data.statistics import column_statistics
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._linalg.dense import product
from mlfast._linalg.pseudoinverse import rounding_floor
from mlfast._runtime.blas import blas_call
from mlfast._solvers.linear.classifiers import hessian_is_affordable
from mlfast._solvers.linear.design import Scaling
from mlfast._solvers.linear.dual_descent import DualDescent
from mlfast._solvers.linear.interior_point import iterates
from mlfast._solvers.linear.newton import Limits, inner

# With fewer rows, pair updates on the kernel's entries take less than these methods' overhead.
FEWEST_TALL_ROWS, FEWEST_WIDE_ROWS = 2000, 200
# But their number grows with Σ bound ‖x‖², and at this much they take 10 ms on any number of rows.
MOST_PAIR_STIFFNESS = 1e5
# Below this duality gap, the multipliers tell which β belong at their bounds.
SETTLED_GAP = 1e-7
# Coordinate descent converges in tens of sweeps, or else very slowly.
TRIAL_SWEEPS = 200
# Each refinement of the free β gains about as many digits as the columns' sizes leave.
REFINEMENTS = 3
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
            slow = m >= FEWEST_TALL_ROWS or self._stiffness() > MOST_PAIR_STIFFNESS
            route = self._central_path if slow and m >= 2 * n else None
        else:
            is_sparse = not isinstance(self.X, np.ndarray)
            route = self._coordinates if is_sparse and m >= FEWEST_WIDE_ROWS else None
        if route is None:
            return None
        whole = np.array_equal(self.rows, np.arange(self.X.shape[0]))
        X = as_doubles(self.X if whole else take_rows(self.X, self.rows))
        refine = route == self._central_path
        for steps, (gap, beta) in enumerate(route(X, limits), 1):
            if beta is not None and (found := self._confirm(X, beta, limits, refine)):
                return *found, steps
            if limits.must_stop(steps, gap):
                break
        return None

    def _stiffness(self) -> float:
        return inner(self.upper - self.lower, squared_norms(take_rows(self.X, self.rows)))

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
        self, X: Any, beta: Doubles, limits: Limits, refine: bool
    ) -> tuple[Doubles, Doubles, float] | None:
        """Mend Σβ, perhaps refine β, and measure the gap between the most violating pair."""
        # Each β moves in proportion to its room, so those at a bound or at 0 stay there.
        room = np.minimum(np.minimum(beta - self.lower, self.upper - beta), abs(beta)).clip(0)
        excess, free = float(beta.sum()) - self.total, room > 0
        if abs(excess) > room.sum() + 1e-14 * abs(beta).sum():
            return None
        if free.any():
            beta = (beta - room * (excess / room.sum())).clip(self.lower, self.upper)
        for left in reversed(range(1 + REFINEMENTS * refine)):
            residuals = self.target - _scores(X, beta, limits.threads)
            rising = residuals - np.where(beta >= 0, self.epsilon, -self.epsilon)
            falling = residuals - np.where(beta > 0, self.epsilon, -self.epsilon)
            top = rising[beta < self.upper].max(initial=-np.inf)
            bottom = falling[beta > self.lower].min(initial=np.inf)
            if top - bottom <= limits.tol and math.isfinite(top - bottom):
                level = rising[free].mean() if free.any() else (top + bottom) / 2
                return beta, residuals, float(level)
            if left and free.any():
                beta[free] += _levelling_step(as_dense(X[free]), rising[free])
                if (beta < self.lower).any() or (beta > self.upper).any():
                    break
        return None


def _scores(X: Any, beta: Doubles, threads: int) -> Doubles:
    if isinstance(X, np.ndarray):
        return product(X, product(X.T, beta[:, None], threads), threads)[:, 0]
    return np.asarray(X @ (beta @ X))


def _levelling_step(rows: Doubles, residuals: Doubles) -> Doubles:
    """Return the change in these rows' β, of sum 0, that makes their residuals equal.

    Where columns are large, moving the other β onto their bounds has shifted every score.
    """
    with blas_call():
        left, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
        kept = sizes > rounding_floor(len(sizes)) * sizes[0]
        step = left[:, kept] @ ((residuals - residuals.mean()) @ left[:, kept] / sizes[kept] ** 2)
    return np.asarray(step - step.mean())
