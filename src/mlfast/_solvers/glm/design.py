"""A linear classifier's standardised rows with their loss: in memory, sparse, or in blocks."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.centring import about
from mlfast._data.rows import as_doubles, take_rows
from mlfast._data.source import Block, Rows, Sums
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._linalg.dense import add_product
from mlfast._linalg.sparse import sparse_product
from mlfast._linalg.stored_products import mean_products
from mlfast._loss.losses import Loss
from mlfast._solvers.glm.margin_pass import MarginPass
from mlfast._solvers.glm.scaling import OUTLYING, Scaling

# A sparse column whose centre is this many times its spread is centred in place. That adds few
# entries, and the others lose under a digit by being centred after the products.
LARGE_OFFSET = 4
# With this many features and values, a Hessian costs so much more than a gradient that it is
# updated. That is done if the rows that have crossed a corner are this share of the curved ones.
UPDATED_FEATURES, UPDATED_VALUES, UPDATED_SHARE = 40, 100_000, 0.25
# Those rows are copied about this many values at a time.
UPDATED_BATCH = 1 << 19
# Below this share of the rows, the curved ones are copied for the products with the Hessian.
COPIED_SHARE = 0.4

# As `MarginPass.dual_point` gives them. Any design may leave out the gradient.
DualSums: TypeAlias = tuple[float, float, Doubles, Doubles, Doubles | None]


class Passes(NamedTuple):
    """What a `MarginPass` is to sum."""

    loss: Loss
    blocks: int
    remember: bool
    patience: float = 0.0  # as in `SmoothObjective`
    omits_far_rows: bool = False
    is_thin: bool = False  # whether the one block is quicker to sum from stored values


class Design(Protocol):
    """What Newton's method needs of a loss on some rows. `MarginPass` describes each method."""

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]: ...

    def keep_curvatures(self) -> None: ...

    def hessian_times(self, direction: Doubles) -> Doubles: ...

    def hessian_diagonal(self, theta: Doubles) -> Doubles: ...

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums: ...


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
        """Return Σ factor a, given Σ factor. A `power` gives about Σ factor |a|^power."""
        matrix, centre = self.transposed, -self.centre
        if power:
            values = abs(matrix.data) if power == 1 else np.square(matrix.data)
            matrix = type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
            centre = abs(centre) ** power
        sums = np.empty((len(centre) + 1, totals.size))
        sparse_product(matrix, factors, self.threads, sums[:-1])
        sums[:-1] += centre[:, None] * totals
        sums[-1] = totals
        return sums

    def block(self, curvatures: Doubles) -> Doubles:
        """Return Σ curvature aᵀa. It is centred afterwards, and so serves only to precondition."""
        n, total = len(self.centre), curvatures.sum()
        block = np.zeros((n + 1, n + 1))
        if total:
            means, products = mean_products(Table(self.X, None, curvatures, 1))
            block[:n, :n] = products[:n]
            sides = np.array([np.append(means - self.centre, 1), np.append(means, 0)])
            add_product(sides.T, sides, block, 1, weights=np.array([1.0, -1.0]))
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
        labels = Table(np.empty((len(y), 0)), y, weights, table.threads)
        self.losses = MarginPass(labels, np.empty(0), np.empty(0), passes.loss, 0, True)
        self.dense = cache(partial(_margin_pass, scaling, passes, table))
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
            return self.rows.block(np.ascontiguousarray(self._curvatures(theta)[0][:, 0]))
        return self.dense().evaluate(theta, True, threshold)[-1]

    def _curvatures(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        """Return each row's in the mean block, as a column, and their sum."""
        constant, values = self.rows.split_scores(theta)
        total = self.losses.hessian_diagonal(constant, values)
        return values[:, :1], total

    def keep_curvatures(self) -> None:
        self.losses.keep_curvatures()

    def hessian_times(self, direction: Doubles) -> Doubles:
        constant, values = self.rows.split_scores(direction)
        totals = self.losses.hessian_times(constant, values)
        return self.rows.sum_rows(values, totals)

    def hessian_diagonal(self, theta: Doubles) -> Doubles:
        return self.rows.sum_rows(*self._curvatures(theta), 2)

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums:
        constant, values = self.rows.split_scores(theta)
        constant_move, moves = self.rows.split_scores(step)
        loss, slack, totals, sizes, _ = self.losses.dual_point(
            constant, constant_move, values, moves
        )
        sums = self.rows.sum_rows(values, totals)
        return loss, slack, sums, self.rows.sum_rows(abs(values), sizes, 1), None


class UpdatedHessian:
    """Rows under a loss whose curvature changes only at a corner, which few cross in one step."""

    def __init__(self, table: Table, scaling: Scaling, passes: Passes) -> None:
        self.table = table
        self.scaling = scaling
        self.passes = passes._replace(remember=True)
        self.whole = _margin_pass(scaling, self.passes, table)
        self.hessian_diagonal = self.whole.hessian_diagonal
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
            self.last = theta, curved, blocks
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
        return _margin_pass(self.scaling, passes, Table(X, table.y[rows], weights, table.threads))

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


def _margin_pass(scaling: Scaling, passes: Passes, table: Table) -> MarginPass:
    return MarginPass(table, scaling.centre, scaling.scale, *passes[:3])


def design_of(table: Table | Rows, scaling: Scaling, passes: Passes) -> Design:
    """Return the design of a table in memory, or of rows that are held elsewhere."""
    if isinstance(table, Rows):
        return SummedDesign(table, scaling, passes)
    if passes.omits_far_rows:
        table = _without_far_rows(table, scaling)
    spares_dense = passes.is_thin or (passes.patience and not scaling.has_outliers())
    if table.sparse and (not passes.blocks or spares_dense):
        return SparseDesign(table, scaling, passes)
    is_large = table.n_features >= UPDATED_FEATURES and table.n_values >= UPDATED_VALUES
    has_zeros = table.weights is not None and not table.weights.all()
    is_whole = passes.blocks and (passes.patience or not passes.remember)
    if passes.loss.has_corner and is_large and is_whole and not has_zeros:
        return UpdatedHessian(table, scaling, passes)
    return _margin_pass(scaling, passes, table)


def _without_far_rows(table: Table, scaling: Scaling) -> Table:
    weights = np.where(scaling.row_sizes(table.X) > OUTLYING, 0.0, 1.0)
    if table.weights is not None:
        weights *= table.weights
    return Table(table.X, table.y, weights, table.threads) if weights.any() else table


class SummedDesign:
    """The sum of a design for each batch of rows. None of those outlasts a pass."""

    def __init__(self, rows: Rows, scaling: Scaling, passes: Passes) -> None:
        self.sum = partial(rows.sum, _ask_batch, scaling)
        self.passes = passes

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]:
        self.theta = theta
        return self.sum(self.passes, _evaluate, theta, hessian, threshold)

    def keep_curvatures(self) -> None:
        self.passes = self.passes._replace(remember=True)

    def hessian_times(self, direction: Doubles) -> Doubles:
        return np.asarray(self.sum(self.passes, _hessian_times, self.theta, direction)[0])

    def hessian_diagonal(self, theta: Doubles) -> Doubles:
        return np.asarray(self.sum(self.passes, _hessian_diagonal, theta)[0])

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums:
        return self.sum(self.passes, _dual_point, theta, step)


def _ask_batch(
    batch: Block, scaling: Scaling, passes: Passes, ask: Callable[..., Sums], *args: Any
) -> Sums:
    table = Table(batch.X, batch.y, batch.weights, batch.threads)
    return ask(design_of(table, scaling, passes), *args)


def _evaluate(design: Design, theta: Doubles, hessian: bool, threshold: float) -> Sums:
    return design.evaluate(theta, hessian, threshold)


def _hessian_times(design: Design, theta: Doubles, direction: Doubles) -> Sums:
    design.evaluate(theta, False, 0.0)
    return (design.hessian_times(direction),)


def _hessian_diagonal(design: Design, theta: Doubles) -> Sums:
    return (design.hessian_diagonal(theta),)


def _dual_point(design: Design, theta: Doubles, step: Doubles) -> Sums:
    return design.dual_point(theta, step)
