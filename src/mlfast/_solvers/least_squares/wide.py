"""Direct least squares for more columns than rows, in the space of the rows.

With Z the weighted, centred table, the slopes are Zᵀa, where (ZZᵀ + λI) a = y. Z is formed a block
of columns at a time, so working memory is a few matrices of rows by rows. Only a penalised problem
that is too ill-conditioned for that is held whole.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.centring import about
from mlfast._data.rows import in_waves
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product
from mlfast._linalg.householder import triangular_root
from mlfast._linalg.multiply import row_products
from mlfast._linalg.pseudoinverse import Pseudoinverse, rounding_floor, solve_damped
from mlfast._runtime import costs
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.moments.normal_equations import MAX_CONDITION, MAX_GROWTH
from mlfast._solvers.moments.standard_form import LinearSolution, StandardForm

# A block is wide enough for a matrix product's full rate, and with few rows it fills L2.
BLOCK_COLUMNS = 512
BLOCK_VALUES = 1 << 16
# Rows of ZZᵀ that a task scales: long beside Python's overhead once the matrix is large.
FILLED_ROWS = 64
# A table of up to this many values is standardised once, and kept.
KEPT_VALUES = 1 << 21


class _Inverse(NamedTuple):
    solve: Callable[[Doubles], Doubles]  # for rows
    condition: float


def solve_wide(table: Table, intercept: bool, alpha: float, needs_rank: bool) -> LinearSolution:
    """Return the solution of least norm: in standardised columns, or in the user's if penalised."""
    form = StandardForm.of_table(table, intercept, alpha)
    if not form.live.any():
        return form.solution(np.zeros((table.n_targets, form.n)), 0)
    X: Any = table.X if isinstance(table.X, np.ndarray) else table.X.tocsc()
    is_thin = table.sparse and costs.sparse_gram(X) < costs.gram(form.n, table.n_rows)
    scaled = partial(_SparseColumns if is_thin else _Columns, table, X, form)
    if not form.penalised:
        Z = scaled(form.scale(damped=False))
        inverse, found = Z.inverse()
        return form.solution(Z.slopes(inverse, 0.0), found)
    largest = max(form.spread[: form.n][form.live].max(), form.damping.max())
    Z, damping = scaled(form.live / largest), float(form.damping.max() / largest)
    gram = Z.gram()
    rank = None
    if needs_rank:  # only standardised columns can show that it is not full
        is_full = _cholesky(gram, 0.0, table.threads)
        rank = Z.full_rank if is_full else scaled(form.scale(damped=False)).inverse()[1]
    damped = _cholesky(gram, damping, table.threads)
    return form.solution(Z.slopes(damped, damping) if damped else Z.graded_slopes(damping), rank)


class _Columns:
    """Z: the rows of positive weight, centred, times √(w / Σw) and each column's `scale`."""

    def __init__(self, table: Table, X: Any, form: StandardForm, scale: Doubles) -> None:
        self.table, self.X, self.form, self.scale = table, X, form, scale
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        self.rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self.roots = np.sqrt(weights[self.rows, None] / form.weight)
        self.full_rank = len(self.roots) - form.intercept
        self._kept: dict[int, Doubles] = {}
        width = max(BLOCK_COLUMNS, BLOCK_VALUES // len(self.roots))
        self.slices = [slice(j, min(j + width, form.n)) for j in range(0, form.n, width)]

    def block(self, columns: slice) -> Doubles:
        if columns.start in self._kept:
            return self._kept[columns.start]
        values = self.X[:, columns]
        block = self._centred(values.toarray() if self.table.sparse else values, columns)
        block *= self.scale[columns]
        if len(self.roots) * self.form.n <= KEPT_VALUES:
            self._kept[columns.start] = block
        return block

    def blocks(self) -> Iterator[Doubles]:
        return in_waves(self.block, self.slices, self.table.threads)

    def targets(self) -> Doubles:
        return self._centred(self.table.y.reshape(self.table.n_rows, -1), slice(self.form.n, None))

    def _centred(self, values: Doubles, columns: slice) -> Doubles:
        block: Doubles = np.subtract(values[self.rows], self.form.centre[columns], order="C")
        if self.form.intercept:
            block -= self.form.mean[columns]
        block *= self.roots
        return block

    def gram(self) -> Doubles:
        """Return ZZᵀ, below its diagonal, with the direction that centring empties filled in."""
        gram = self.products()
        if self.form.intercept:
            add_product(
                self.roots, self.roots.T, gram, self.table.threads, scale=gram.diagonal().mean()
            )
        return gram

    def products(self) -> Doubles:
        gram = np.zeros((len(self.roots),) * 2)
        for block in self.blocks():
            add_product(block, block.T, gram, self.table.threads, lower=True)
        return gram

    def inverse(self) -> tuple[_Inverse, int]:
        """Return what solves with ZZᵀ, by Cholesky or else from a QR factor of Zᵀ, and the rank."""
        if solve := _cholesky(self.gram(), 0.0, self.table.threads):
            return solve, self.full_rank
        root = triangular_root((block.T for block in self.blocks()), len(self.roots))
        longest = math.sqrt(np.einsum("ij,ij->j", root, root).max())
        system = Pseudoinverse(root, rounding_floor(self.form.n) * longest, self.table.threads)
        return _Inverse(system.solve_normal, math.inf), min(system.rank, self.full_rank)

    def slopes(self, inverse: _Inverse, damping: float) -> Doubles:
        """Return the slopes, in units, given what solves with ZZᵀ + damping² I.

        Up to two more solves mend what forming ZZᵀ has lost.
        """
        residual = self.targets()
        slopes = np.zeros((self.table.n_targets, self.form.n))
        growth = inverse.condition * math.sqrt(len(residual))  # the matrix's norm is at most that
        for left in reversed(range(1 + (growth > MAX_GROWTH) + (growth > MAX_GROWTH**2))):
            step = inverse.solve(residual.T)
            if left:
                residual -= damping**2 * step.T
            self.advance(step, slopes, residual if left else None)
        slopes *= self.scale
        return slopes

    def advance(self, step: Doubles, slopes: Doubles, residual: Doubles | None) -> None:
        """Add step Z to the slopes, and take what that fits from any `residual`."""
        threads = self.table.threads

        def add(columns: slice) -> Doubles | None:
            block = self.block(columns)
            if residual is None:
                add_product(step, block, slopes[:, columns], threads)
                return None
            slopes[:, columns] += (change := product(block.T, step.T, threads)).T
            return product(block, change, threads)

        for fitted in in_waves(add, self.slices, threads):
            if residual is not None and fitted is not None:
                residual -= fitted

    def graded_slopes(self, damping: float) -> Doubles:
        """Return them from the whole of Z, however its columns differ in size."""
        live = self.form.live
        Z = np.hstack([self.block(columns)[:, live[columns]] for columns in self.slices])
        solution = solve_damped(
            Z, np.full(Z.shape[1], damping), self.targets().T, self.table.threads
        )
        slopes = np.zeros((self.table.n_targets, self.form.n))
        slopes[:, live] = solution * self.scale[live]
        return slopes


class _SparseColumns(_Columns):
    """Z = S − roots meanᵀ, where S is sparse. Columns that are mostly stored are centred in S."""

    def __init__(self, table: Table, X: Any, form: StandardForm, scale: Doubles) -> None:
        super().__init__(table, X, form, scale)
        rows: Any = table.X if isinstance(self.rows, slice) else table.X[self.rows]
        is_offset = abs(form.centre[: form.n]) > form.spread[: form.n]
        origin = form.centre[: form.n] * is_offset
        rows = about(rows, origin) if is_offset.any() else rows.astype(np.float64)
        self.S: Any = rows
        self.S.data *= scale[self.S.indices] * self.roots.repeat(np.diff(self.S.indptr))
        self.mean = ((form.centre[: form.n] - origin + form.mean[: form.n]) * scale)[None]
        self.mean *= form.intercept

    def products(self) -> Doubles:
        gram = row_products(self.S, self.table.threads)
        overlaps = self.S @ self.mean.T - self.roots * np.square(self.mean).sum() / 2
        left, right = np.hstack([overlaps, self.roots]), np.hstack([self.roots, overlaps])
        add_product(left, right.T, gram, self.table.threads, scale=-1, lower=True)
        return gram

    def advance(self, step: Doubles, slopes: Doubles, residual: Doubles | None) -> None:
        threads = self.table.threads
        change = self.S.T @ step.T - self.mean.T * product(step, self.roots, threads).T
        slopes += change.T
        if residual is not None:
            residual -= self.S @ change - self.roots * product(self.mean, change, threads)


def _cholesky(gram: Doubles, damping: float, threads: int) -> _Inverse | None:
    """Return what solves with gram + damping² I, or None if that is ill-conditioned."""
    size, diagonal = len(gram), gram.diagonal() + damping**2
    if not diagonal.all():
        return None
    scale, system = 1 / np.sqrt(diagonal), np.zeros_like(gram)

    def fill(start: int) -> None:
        rows, columns = slice(start, start + FILLED_ROWS), slice(start + FILLED_ROWS)
        system[rows, columns] = gram[rows, columns] * scale[columns] * scale[rows, None]

    parallel_map(fill, range(0, size, FILLED_ROWS), threads)
    np.fill_diagonal(system, 1)
    factor = Cholesky(system, np.full(size, 1 / MAX_CONDITION), threads)
    if not (factor.complete and (condition := factor.condition()) < MAX_CONDITION):
        return None
    return _Inverse(lambda rows: factor.solve((rows * scale).T).T * scale, condition)
