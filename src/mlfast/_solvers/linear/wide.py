"""Direct least squares for more columns than rows, in the space of the rows.

With Z the weighted, centred table, the slopes are Zᵀa, where (ZZᵀ + λI) a = y. Z is formed a block
of columns at a time, so working memory is a few matrices of rows by rows.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack

from mlfast._blas import blas_call
from mlfast._solvers.kernel_models.dense import add_product
from mlfast._solvers.linear.cholesky import Cholesky
from mlfast._solvers.linear.least_squares import rounding_floor
from mlfast._solvers.linear.standard_form import Solution, StandardForm
from mlfast._solvers.linear.table import Table
from mlfast._validation import Doubles

# Wide enough for a matrix product's full rate.
BLOCK_COLUMNS = 512
# The first, and two that mend what forming ZZᵀ lost.
SOLVES = 3

Solver = Callable[[Doubles], Doubles]


def solve_wide(table: Table, intercept: bool, alpha: float) -> Solution:
    """Return the solution of least norm: in standardised columns, or in the user's if penalised."""
    form = StandardForm.of_table(table, intercept, alpha)
    n, live = form.n, form.live
    if not live.any():
        return form.solution(np.zeros((table.n_targets, n)), 0)
    Z = _Columns(table, form, form.scale(damped=False))
    if form.penalised:
        largest = max(form.spread[:n][live].max(), form.damping.max())
        standardised, Z = Z, _Columns(table, form, live / largest)
        ridge = float(form.damping.max() / largest) ** 2
        gram = Z.gram()
        full = _cholesky(gram, 0) or _cholesky(standardised.gram(), 0)
        rank = Z.full_rank if full else standardised.rank_by_svd()[0]
        solve = _cholesky(gram, ridge) or _filtered(*Z.singular_vectors(), rank, ridge)
    elif found := _cholesky(Z.gram(), 0):
        ridge, rank, solve = 0.0, Z.full_rank, found
    else:
        ridge, (rank, values, vectors) = 0.0, Z.rank_by_svd()
        solve = _filtered(values, vectors, rank, ridge)

    residual = Z.targets()
    slopes = np.zeros((n, table.n_targets))
    for _ in range(SOLVES):
        with blas_call():
            step = solve(residual)
        residual -= ridge * step
        for columns, block in Z.blocks():
            with blas_call():
                change = block.T @ step
                slopes[columns] += change
                residual -= block @ change
    return form.solution(slopes.T * Z.scale, rank)


class _Columns:
    """Z: the rows of positive weight, centred, times √(w / Σw) and each column's `scale`."""

    def __init__(self, table: Table, form: StandardForm, scale: Doubles) -> None:
        self.table, self.form, self.scale = table, form, scale
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        self.rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self.roots = np.sqrt(weights[self.rows, None] / form.weight)
        self.full_rank = len(self.roots) - form.intercept

    def blocks(self) -> Iterator[tuple[slice, Doubles]]:
        X: Any = self.table.X
        X = X.tocsc() if self.table.sparse else X
        for start in range(0, self.form.n, BLOCK_COLUMNS):
            columns = slice(start, min(start + BLOCK_COLUMNS, self.form.n))
            values = X[:, columns].toarray() if self.table.sparse else X[:, columns]
            block = self._centred(values, columns)
            block *= self.scale[columns]
            yield columns, block

    def targets(self) -> Doubles:
        return self._centred(self.table.y.reshape(self.table.n_rows, -1), slice(self.form.n, None))

    def _centred(self, values: Doubles, columns: slice) -> Doubles:
        block: Doubles = np.subtract(values[self.rows], self.form.centre[columns], order="C")
        if self.form.intercept:
            block -= self.form.mean[columns]
        block *= self.roots
        return block

    def gram(self) -> Doubles:
        """Return ZZᵀ. Centring empties one direction, which no target has; it is filled in."""
        gram = np.zeros((len(self.roots),) * 2)
        for _, block in self.blocks():
            add_product(block, block.T, gram, self.table.threads, lower=True)
        gram = np.tril(gram)
        gram += np.tril(gram, -1).T
        if self.form.intercept:
            gram += self.roots * (self.roots.T * gram.diagonal().mean())
        return gram

    def singular_vectors(self) -> tuple[Doubles, Doubles]:
        """Return Z's singular values and left vectors, as rows, from a QR factor of Zᵀ."""
        size = len(self.roots)
        root = np.zeros((size, size), order="F")
        for _, block in self.blocks():
            with blas_call():
                root = lapack.dtpqrt(0, min(size, 32), root, block.T, overwrite_a=True)[0]
        with blas_call():
            _, values, vectors = np.linalg.svd(root)
        return values, vectors

    def rank_by_svd(self) -> tuple[int, Doubles, Doubles]:
        values, vectors = self.singular_vectors()
        floor = rounding_floor(values, self.form.n)
        return min(int((values > floor).sum()), self.full_rank), values, vectors


def _cholesky(gram: Doubles, ridge: float) -> Solver | None:
    """Return what solves with gram + ridge I, or None if that is ill-conditioned."""
    size = len(gram)
    frame = np.repeat([[1.0], [0.0], [0.0]], size, axis=1)
    system = Cholesky(frame, gram, size, False, math.sqrt(ridge))
    if not system.usable or system.rank < size:
        return None
    return lambda residual: system.solve(residual.T).T


def _filtered(values: Doubles, vectors: Doubles, rank: int, ridge: float) -> Solver:
    basis = vectors[:rank] / np.sqrt(values[:rank, None] ** 2 + ridge)
    return lambda residual: basis.T @ (basis @ residual)
