"""A linear classifier's sparse rows, which are multiplied through their stored values."""

from functools import cache, partial
from typing import Any

import numpy as np

from mlfast._data.centring import about
from mlfast._data.rows import as_doubles, with_values
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.dense import add_product
from mlfast._linalg.sparse import sparse_product
from mlfast._linalg.stored_products import mean_products
from mlfast._solvers.glm.margin_pass import MarginPass
from mlfast._solvers.glm.passes import DualSums, Passes, margin_pass_of
from mlfast._solvers.glm.scaling import Scaling

# A sparse column whose centre is this many times its spread is centred in place. That adds few
# entries, and the others lose under a digit by being centred after the products.
LARGE_OFFSET = 4


class SparseRows:
    """A scaled copy of sparse rows, and its transpose, so that no product scatters.

    It has the methods of `DenseRows`.
    """

    def __init__(self, X: Any, scaling: Scaling, threads: int) -> None:
        X = as_doubles(X)[:, scaling.columns]
        self.centre = scaling.centre * scaling.scale
        spread = np.minimum(np.sqrt(abs(1 - scaling.penalty.ridge)), scaling.bulk)
        if (offset := abs(self.centre) > LARGE_OFFSET * spread).any():
            X = about(X, scaling.centre * offset)
            self.centre[offset] = 0
        X.data *= scaling.scale[X.indices]
        X.sort_indices()
        self.X, self.transposed, self.threads = X, X.T.tocsr(), threads

    def multiply(self, theta: Doubles) -> Doubles:
        constant, scores = self.split_scores(theta)
        return np.asarray(scores + constant)[:, 0]

    def combine(self, factors: Doubles, power: int = 0) -> Doubles:
        return self.sum_rows(factors[:, None], factors.sum(keepdims=True), power)

    def split_scores(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        """Return the part of the scores that all rows share, and the rest."""
        constant = theta[-1:] - np.einsum("j,jk->k", self.centre, theta[:-1])
        return constant, sparse_product(self.X, theta[:-1], self.threads)

    def sum_rows(self, factors: Doubles, totals: Doubles, power: int = 0) -> Doubles:
        """Return Σ factor a, given Σ factor. A `power` of 2 squares a, and 1 bounds |a|."""
        matrix, centre = self.transposed, -self.centre
        if power:
            values = abs(matrix.data) if power == 1 else np.square(matrix.data)
            matrix = with_values(matrix, values)
            centre = abs(centre) ** power
        sums = np.empty((len(centre) + 1, totals.size))
        sparse_product(matrix, factors, self.threads, sums[:-1])
        sums[:-1] += centre[:, None] * totals
        if power == 2:
            stored = sparse_product(self.transposed, factors, self.threads)
            sums[:-1] -= 2 * self.centre[:, None] * stored
        sums[-1] = totals
        return sums

    def block(self, curvatures: Doubles) -> Doubles:
        """Return Σ curvature aᵀa. It is centred afterwards, and so serves only to precondition."""
        n, total = len(self.centre), curvatures.sum()
        if not total:
            return np.zeros((1, n + 1, n + 1))
        # A target of zeros leaves room for the intercept's row and column.
        means, block = mean_products(Table(self.X, np.zeros(len(curvatures)), curvatures, 1))
        sides = np.array([means - np.append(self.centre, -1), means])
        add_product(sides.T, sides, block, self.threads, weights=np.array([1.0, -1.0]))
        block *= total
        return block[None]


class SparseDesign:
    """Sparse products, around a pass that has no features of its own.

    A Hessian, if the passes have one, comes from a pass that reads the rows as dense ones, unless
    they are thin.
    """

    def __init__(self, table: Table, scaling: Scaling, passes: Passes) -> None:
        X, y, weights = table.X, table.y, table.weights
        if weights is not None and not weights.all():
            used = np.flatnonzero(weights)
            X, y, weights = X[used], y[used], weights[used]
        self.rows = SparseRows(X, scaling, table.threads)
        self.labels = Table(np.empty((len(y), 0)), y, weights, table.threads)
        self.losses = MarginPass(self.labels, np.empty(0), np.empty(0), passes.loss, 0, True)
        self.dense = cache(partial(margin_pass_of, scaling, passes, table))
        self.passes = passes

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]:
        blocks = self._blocks(theta, threshold) if hessian and self.passes.blocks else None
        constant, values = self.rows.split_scores(theta)
        loss, mistakes, curvature, totals, _ = self.losses.evaluate(constant, False, 0, values)
        return loss, mistakes, curvature, self.rows.sum_rows(values, totals), blocks

    def _blocks(self, theta: Doubles, threshold: float) -> Doubles | None:
        if self.passes.is_thin:
            by_score = np.ascontiguousarray(self._curvatures(theta)[0].T)
            stacks = [self.rows.block(curvatures) for curvatures in by_score]
            return np.stack(stacks) if len(stacks) > 1 else stacks[0]
        return self.dense().evaluate(theta, True, threshold)[-1]

    def _curvatures(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        """Return those of each row's scores, and their sums."""
        constant, values = self.rows.split_scores(theta)
        total, _ = self.losses.hessian_moments(constant, values)
        return values, total

    def keep_curvatures(self) -> None:
        self.losses.keep_curvatures()

    def hessian_times(self, direction: Doubles) -> Doubles:
        constant, values = self.rows.split_scores(direction)
        totals = self.losses.hessian_times(constant, values)
        return self.rows.sum_rows(values, totals)

    def hessian_moments(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        curvatures = self._curvatures(theta)
        return self.rows.sum_rows(*curvatures), self.rows.sum_rows(*curvatures, 2)

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums:
        constant, values = self.rows.split_scores(theta)
        constant_move, moves = self.rows.split_scores(step)
        loss, slack, totals, sizes, _ = self.losses.dual_point(
            constant, constant_move, values, moves
        )
        sums = self.rows.sum_rows(values, totals)
        return loss, slack, sums, self.rows.sum_rows(abs(values), sizes, 1), None
