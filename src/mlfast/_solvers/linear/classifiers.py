"""What the fits of the linear classifiers share: the objective, the costs and the start.

They minimise C Σ w loss + ½ ‖coef‖². A table's target holds the class codes, all of them in use.
"""

import math
from typing import NamedTuple

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.statistics import ColumnStatistics, column_statistics
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._solvers.linear.design import Loss, Scaling, design_of
from mlfast._solvers.linear.newton import Limits, Newton, Outcome

# Reading a value from memory takes as long as this many multiply-adds, and a sparse one this many.
DENSE_WORK, SPARSE_WORK = 16, 60
# A Hessian is worth this many passes, since raw columns can take conjugate gradients hundreds.
# One that takes under 10 ms is always formed, and none of more than 72 MB.
HESSIAN_PASSES, CHEAP_WORK, MAX_HESSIAN_SIZE = 60, 2e8, 3000
# The pairs of classes sample at least this many rows for each coefficient.
SAMPLES_PER_COEFFICIENT = 30
# A tall table starts from a rough fit to every seventh row: a stride that few patterns share. That
# needs this many of them for each feature and class, and enough to outweigh Python's overhead.
COARSE_STRIDE, COARSE_ROWS_EACH, FEWEST_COARSE_ROWS, COARSE_TOL = 7, 20, 2000, 0.05


class Objective(NamedTuple):
    """The intercept is penalised like a column of value `intercept_scaling`, if that is finite."""

    C: float
    intercept: bool
    intercept_scaling: float = math.inf

    def scaling(self, statistics: ColumnStatistics, weight: float, drop_empty: bool) -> Scaling:
        damping = min(1 / math.sqrt(self.C) / math.sqrt(weight), 1e300)
        return Scaling.of(statistics, damping, self.intercept, self.intercept_scaling, drop_empty)


class Fitted(NamedTuple):
    """`coef` has a row for each score."""

    coef: Doubles
    intercept: Doubles
    n_iter: int
    residual: float
    converged: bool
    separable: bool = False


def hessian_is_affordable(rows: int, n: int, values: int, scores: int = 1, joint: int = 1) -> bool:
    """Tell whether to form a Hessian that couples `joint` of the scores."""
    one_pass = values * ((SPARSE_WORK if values < rows * n else DENSE_WORK) + 4 * scores)
    size = (n + 1) * joint
    work = rows * (n * n / 2 + 10 * joint**2) + size**3 / 3
    return size <= MAX_HESSIAN_SIZE and work <= max(HESSIAN_PASSES * one_pass, CHEAP_WORK)


def plan_passes(
    rows: int, n: int, values: int, classes: int, hinge: bool = False
) -> tuple[Loss, int]:
    """Return what the passes sum, and how many rows the Hessian samples, or 0 for all."""
    scores, pairs, samples = 1 if classes == 2 else classes, math.comb(classes, 2), 0
    if not hessian_is_affordable(rows, n, values, scores, scores):
        blocks = int(hessian_is_affordable(rows, n, values, scores))
        return Loss(scores, blocks, hinge, 1, True), 0
    if pairs > 3 and rows * pairs * (n + 8) ** 2 > CHEAP_WORK / 10:
        samples = max(rows, SAMPLES_PER_COEFFICIENT * (n + 1) * scores)
    return Loss(scores, pairs, hinge, 1, samples > 0), samples


def finite_statistics(table: Table) -> ColumnStatistics:
    statistics = column_statistics(table.X, table.weights, table.threads)
    if table.weights is not None or statistics.weight.min() < table.n_rows:  # it passes over NaN
        require_finite(table.X)
    return statistics


def fitted(scaling: Scaling, outcome: Outcome) -> Fitted:
    return Fitted._make([*scaling.to_model(outcome.theta), *outcome[1:]])


def total_weight(table: Table) -> float:
    return float(table.n_rows if table.weights is None else table.weights.sum())


def coarse_start(
    table: Table, scaling: Scaling, loss: Loss, samples: int, theta: Doubles, limits: Limits
) -> Doubles:
    """Improve θ on a sample of a tall table, which saves about half the steps on all its rows."""
    fewest = max(COARSE_ROWS_EACH * max(theta.shape), FEWEST_COARSE_ROWS)
    if not loss.blocks or table.n_rows < COARSE_STRIDE * fewest:
        return theta
    rows = slice(None, None, COARSE_STRIDE)
    weights = None if table.weights is None else table.weights[rows].copy()
    sample = Table(table.X[rows], table.y[rows], weights, table.threads)
    if not (weight := total_weight(sample)):
        return theta
    # A stronger penalty keeps what the sample shows by chance from going far.
    stronger = scaling._replace(ridge=np.maximum(scaling.ridge * 3, 1e-2 / sample.n_rows))
    theta = coarse_start(sample, stronger, loss, samples // COARSE_STRIDE, theta, limits)
    design = design_of(sample, stronger, loss)
    newton = Newton(design, stronger, weight, not loss.remember, samples // COARSE_STRIDE)
    return newton.minimise(theta, Limits(COARSE_TOL, 10, limits.threads, None)).theta
