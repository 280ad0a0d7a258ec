"""The standardised rows of a linear classifier: in memory, sparse, or in blocks elsewhere.

Each offers what a `MarginPass` does. θ has a row for each column in use, then one for the score at
the centre, and a column for each score.
"""

import math
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from mlfast._data.centring import about
from mlfast._data.rows import as_doubles
from mlfast._data.statistics import ColumnStatistics
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, Doubles, Indices
from mlfast._linalg.sparse import sparse_product
from mlfast._runtime.threads import thread_count
from mlfast._solvers.linear.margin_pass import MarginPass

# A sparse column whose mean is this many times its spread is centred in place. That adds few
# entries, and the others lose under a digit by being centred after the products.
LARGE_OFFSET = 4
# A penalty on the intercept would silence a column whose mean is this many times its spread, such
# as a timestamp. So for that penalty, such a column is measured from its mean.
SILENCING_OFFSET = 2000


def penalised_point(mean: Doubles, spread: Doubles) -> Doubles:
    """Return the x whose score a penalty on the intercept holds down: mostly 0."""
    far = (abs(mean) / SILENCING_OFFSET > spread) & (spread > EPSILON * abs(mean))
    return np.where(far, mean, 0)


class Scaling(NamedTuple):
    """The features (x − centre) scale, and the penalty on them beside the mean loss.

    That penalty is ½ Σ ridge θ² + ½ intercept_ridge (reference · θ)², where the second score is
    mostly the intercept. A column's variance and its ridge add up to 1.
    """

    n_features: int
    columns: Indices  # those in use
    centre: Doubles
    scale: Doubles
    ridge: Doubles
    intercept: bool
    intercept_ridge: float
    reference: Doubles

    @classmethod
    def of(
        cls,
        statistics: ColumnStatistics,
        damping: float,
        intercept: bool,
        intercept_scaling: float = math.inf,
        drop_empty: bool = False,
    ) -> Self:
        """Return the scaling for the penalty ½ damping² (‖coef‖² + (intercept / scaling)²)."""
        mean, spread = statistics.anchor + statistics.offset, statistics.std
        n = len(mean)
        columns = np.flatnonzero((mean != 0) | (spread != 0)) if drop_empty else np.arange(n)
        mean, spread = mean[columns], spread[columns]
        if not intercept:
            mean, spread = np.zeros_like(mean), np.hypot(mean, spread)
        live = (spread > np.maximum(EPSILON * abs(mean), 1e-300)) | (damping > 0)
        scale = live / np.where(live, np.hypot(spread, damping), 1)
        ridge = np.where(live, np.square(damping * scale), 1)
        intercept_ridge = min(damping / intercept_scaling, 1e100) ** 2 * intercept
        reference = np.append((penalised_point(mean, spread) - mean) * scale, 1)[:, None]
        return cls(n, columns, mean, scale, ridge, intercept, intercept_ridge, reference)

    def origin(self) -> Doubles:
        """Return the features of x = 0, whose score is the intercept."""
        return np.append(-self.centre * self.scale, 1)

    def to_model(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        """Return coef, with a row for each score, and the intercepts."""
        coef = np.zeros((theta.shape[1], self.n_features))
        coef[:, self.columns] = theta[:-1].T * self.scale
        return coef, np.einsum("j,jk->k", self.origin(), theta)

    def from_model(self, coef: Doubles, intercept: Doubles) -> Doubles:
        slopes = coef[:, self.columns] * (self.scale > 0)
        level = (intercept + np.einsum("kj,j->k", slopes, self.centre)) * self.intercept
        return np.vstack([(slopes / np.where(self.scale > 0, self.scale, 1)).T, level])


class Loss(NamedTuple):
    """What a `MarginPass` is to sum."""

    scores: int
    blocks: int
    hinge: bool
    positive: int
    remember: bool


class Design(Protocol):
    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]: ...

    def hessian_times(self, direction: Doubles) -> Doubles: ...

    def keep_curvatures(self) -> None:
        """Prepare for `hessian_times`, if the design does not do so anyway."""
        return None


class SparseDesign(Design):
    """A scaled copy of the rows that have weight, and its transpose, so no product scatters."""

    def __init__(self, table: Table, scaling: Scaling, loss: Loss) -> None:
        rows = slice(None) if table.weights is None else np.flatnonzero(table.weights)
        X: Any = as_doubles(table.X)
        X = X[rows][:, scaling.columns]
        self.centre = scaling.centre * scaling.scale
        if (offset := abs(self.centre) > LARGE_OFFSET * np.sqrt(abs(1 - scaling.ridge))).any():
            X = about(X, scaling.centre * offset)
            self.centre[offset] = 0
        X.data *= scaling.scale[X.indices]
        self.X, self.transposed, self.threads = X, X.T.tocsr(), table.threads
        weights = None if table.weights is None else table.weights[rows]
        labels = Table(np.empty((X.shape[0], 0)), table.y[rows], weights, table.threads)
        self.levels = MarginPass(labels, np.empty(0), np.empty(0), *loss)

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, None]:
        level, scores = self._forward(theta)
        loss, mistakes, curvature, total, _ = self.levels.evaluate(level, extra=scores)
        return loss, mistakes, curvature, self._backward(total, scores), None

    def hessian_times(self, direction: Doubles) -> Doubles:
        level, scores = self._forward(direction)
        return self._backward(self.levels.hessian_times(level, scores), scores)

    def multiply(self, theta: Doubles) -> Doubles:
        level, scores = self._forward(theta)
        return scores + level

    def combine(self, factors: Doubles) -> tuple[Doubles, None]:
        return self._backward(factors.sum(keepdims=True), factors[:, None]), None

    def _forward(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        level = theta[-1:] - np.einsum("j,jk->k", self.centre, theta[:-1])
        return level, sparse_product(self.X, theta[:-1], self.threads)

    def _backward(self, total: Doubles, derivatives: Doubles) -> Doubles:
        gradient = np.empty((len(self.centre) + 1, total.size))
        sparse_product(self.transposed, derivatives, self.threads, gradient[:-1])
        gradient[:-1] -= self.centre[:, None] * total
        gradient[-1] = total
        return gradient


def design_of(table: Table, scaling: Scaling, loss: Loss) -> SparseDesign | MarginPass:
    """Return the design of a table in memory."""
    if table.sparse and not loss.blocks:
        return SparseDesign(table, scaling, loss)
    return MarginPass(table, scaling.centre, scaling.scale, *loss)


class SplitDesign(Design):
    """Rows that are reached through `rows.sum(function, *args)`. No block keeps anything.

    `labels` turns a block's class codes and weights into those of the loss.
    """

    def __init__(
        self, rows: Any, labels: Any, n_jobs: int | None, scaling: Scaling, loss: Loss
    ) -> None:
        self.sum = partial(rows.sum, partial(_sum_block, labels, n_jobs), scaling)
        self.loss = loss

    def keep_curvatures(self) -> None:
        self.loss = self.loss._replace(remember=True)

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]:
        self.theta = theta
        sums = self.sum(self.loss, theta, hessian, threshold, None)
        loss, mistakes, curvature, gradient, *blocks = sums
        return loss, mistakes, curvature, gradient, blocks[0] if blocks else None

    def hessian_times(self, direction: Doubles) -> Doubles:
        return np.asarray(self.sum(self.loss, self.theta, False, 0.0, direction)[0])


def _sum_block(
    labels: Any,
    n_jobs: int | None,
    X: Any,
    codes: Indices,
    weights: Doubles,
    scaling: Scaling,
    loss: Loss,
    theta: Doubles,
    hessian: bool,
    threshold: float,
    direction: Doubles | None,
) -> tuple[Any, ...]:
    y, weights = labels(codes, weights)
    design = design_of(Table(X, y, weights, thread_count(n_jobs)), scaling, loss)
    sums = design.evaluate(theta, hessian, threshold)
    if direction is not None:
        return (design.hessian_times(direction),)
    return sums[: 4 + (sums[4] is not None)]
