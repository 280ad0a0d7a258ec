"""Direct least squares for more columns than rows, in the space of the rows.

With Z the weighted, centred table, the slopes are Zᵀa, where (ZZᵀ + λI) a = y. Z is formed a block
of columns at a time, so working memory is a few matrices of rows by rows. Only a penalised problem
that is too ill-conditioned for that is held whole.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product
from mlfast._linalg.householder import triangular_root
from mlfast._linalg.pseudoinverse import Pseudoinverse, rounding_floor, solve_damped
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.moments.normal_equations import MAX_CONDITION
from mlfast._solvers.moments.standard_form import LinearSolution, StandardForm

# A block is wide enough for a matrix product's full rate, and with few rows it fills L2.
BLOCK_COLUMNS = 512
BLOCK_VALUES = 1 << 16
# Rows of ZZᵀ that a task scales: long beside Python's overhead once the matrix is large.
FILLED_ROWS = 64
# The first, and two that mend what forming ZZᵀ lost.
SOLVES = 3

Solver = Callable[[Doubles], Doubles]


def solve_wide(table: Table, intercept: bool, alpha: float) -> LinearSolution:
    """Return the solution of least norm: in standardised columns, or in the user's if penalised."""
    form = StandardForm.of_table(table, intercept, alpha)
    if not form.live.any():
        return form.solution(np.zeros((table.n_targets, form.n)), 0)
    standardised = _Columns(table, form, form.scale(damped=False))
    if not form.penalised:
        solve, rank = standardised.inverse()
        return form.solution(standardised.slopes(solve, 0.0), rank)
    largest = max(form.spread[: form.n][form.live].max(), form.damping.max())
    Z, damping = _Columns(table, form, form.live / largest), float(form.damping.max() / largest)
    gram = Z.gram()
    # Only standardised columns can show that the rank is not full.
    rank = Z.full_rank if _cholesky(gram, 0.0, table.threads) else standardised.inverse()[1]
    damped = _cholesky(gram, damping, table.threads)
    return form.solution(Z.slopes(damped, damping) if damped else Z.graded_slopes(damping), rank)


class _Columns:
    """Z: the rows of positive weight, centred, times √(w / Σw) and each column's `scale`."""

    def __init__(self, table: Table, form: StandardForm, scale: Doubles) -> None:
        self.table, self.form, self.scale = table, form, scale
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        self.rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self.roots = np.sqrt(weights[self.rows, None] / form.weight)
        self.full_rank = len(self.roots) - form.intercept
        self.X: Any = table.X if isinstance(table.X, np.ndarray) else table.X.tocsc()
        width = max(BLOCK_COLUMNS, BLOCK_VALUES // len(self.roots))
        self.slices = [slice(j, min(j + width, form.n)) for j in range(0, form.n, width)]

    def block(self, columns: slice) -> Doubles:
        values = self.X[:, columns]
        block = self._centred(values.toarray() if self.table.sparse else values, columns)
        block *= self.scale[columns]
        return block

    def blocks(self) -> Iterator[Doubles]:
        threads = self.table.threads
        for start in range(0, len(self.slices), threads):
            yield from parallel_map(self.block, self.slices[start : start + threads], threads)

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
        gram = np.zeros((len(self.roots),) * 2)
        for block in self.blocks():
            add_product(block, block.T, gram, self.table.threads, lower=True)
        if self.form.intercept:
            add_product(
                self.roots, self.roots.T, gram, self.table.threads, scale=gram.diagonal().mean()
            )
        return gram

    def inverse(self) -> tuple[Solver, int]:
        """Return what solves with ZZᵀ, by Cholesky or else from a QR factor of Zᵀ, and the rank."""
        if solve := _cholesky(self.gram(), 0.0, self.table.threads):
            return solve, self.full_rank
        root = triangular_root((block.T for block in self.blocks()), len(self.roots))
        longest = math.sqrt(np.einsum("ij,ij->j", root, root).max())
        system = Pseudoinverse(root, rounding_floor(self.form.n) * longest, self.table.threads)
        return system.solve_normal, min(system.rank, self.full_rank)

    def slopes(self, solve: Solver, damping: float) -> Doubles:
        """Return the slopes, in units, given what solves with ZZᵀ + damping² I."""
        residual, threads = self.targets(), self.table.threads
        slopes = np.zeros((self.form.n, self.table.n_targets))

        def advance(step: Doubles, columns: slice) -> Doubles:
            block = self.block(columns)
            slopes[columns] += (change := product(block.T, step, 1))
            return product(block, change, 1)

        for _ in range(SOLVES):
            step = solve(residual.T).T
            residual -= damping**2 * step
            for fitted in parallel_map(partial(advance, step), self.slices, threads):
                residual -= fitted
        return slopes.T * self.scale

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


def _cholesky(gram: Doubles, damping: float, threads: int) -> Solver | None:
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
    if not (factor.complete and factor.condition() < MAX_CONDITION):
        return None
    return lambda rows: factor.solve((rows * scale).T).T * scale
