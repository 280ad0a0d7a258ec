"""Kernel principal components, as in Schölkopf, Smola and Müller (1998), with weights.

With r the roots of the weights, they are the eigenvectors of r K r among those orthogonal to r.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.rows import take_rows
from mlfast._data.types import EPSILON, Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import pivoted_cholesky
from mlfast._kernel.operator import KernelOperator, finite_diagonal
from mlfast._linalg.dense import add_product, product
from mlfast._linalg.eigen import eigh
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control, Stopped
from mlfast._runtime import costs
from mlfast._runtime.budget import budget
from mlfast._solvers.kernel_models.system import STORED_VALUES
from mlfast._solvers.spectral.lanczos import Eigenpairs, block_size, leading_eigenpairs
from mlfast._solvers.spectral.sketch import Sketch

# What stands for a tolerance of 0, and for no bound on the steps.
LEAST_TOL, MOST_STEPS = 1e-10, 1000
# With fewer rows than this for each vector of a block, the whole decomposition is quicker.
ROWS_PER_VECTOR = 16
# A sketch costs about a product with so many vectors, and holds at most 256 MB.
SKETCH_PRODUCTS, SKETCH_VALUES = 12, 1 << 25
# Its vectors get this much noise, which holds a part of any eigenvector that it has missed.
RANDOM_SHARE = 1e-4
# A product's rounding, as a share of the trace of r K r.
NOISE = 64 * EPSILON
# An eigenvalue under this share of the largest counts as 0, as in scikit-learn.
NEGLIGIBLE = 1e-12
# A fit that is stopped centres the kernel on so many rows.
SAMPLED_ROWS = 1024


class Components(NamedTuple):
    """Falling eigenvalues, and vectors in columns whose weighted squares sum to 1.

    `means` has each row's weighted mean of the kernel with all the rows.
    """

    values: Doubles
    vectors: Doubles
    means: Doubles
    n_iter: int
    converged: bool

    def without_zeros(self) -> "Components":
        kept = self.values > 0
        return self._replace(values=self.values[kept], vectors=self.vectors[:, kept])


def principal_components(
    kernel: Formula, X: Matrix, weights: Doubles, count: int, control: Control
) -> Components:
    """Return so many, or one for each row. The weights are positive."""
    total = float(weights.sum())
    noise = NOISE * inner(finite_diagonal(kernel, X), weights / total)
    matrix = _Centred(kernel, X, np.sqrt(weights / total), count, control.threads)
    if matrix.is_small:
        values, vectors = eigh(matrix.whole(), control.threads)
        found = Eigenpairs(values[::-1][:count], vectors.T[::-1][:count])
    else:
        found = _search(matrix, count, noise, control)
    is_real = found.values > max(NEGLIGIBLE * found.values[0], noise)
    vectors = found.vectors / matrix.roots / math.sqrt(total)
    largest = vectors[np.arange(len(vectors)), abs(vectors).argmax(axis=1)]
    vectors = np.ascontiguousarray(vectors.T * np.sign(largest))
    try:
        means = control.run(matrix.kernel_times, weights[None] / total)[0]
    except Stopped:
        means = _means_over_sample(kernel, X, weights / total, control.threads)
        found = found._replace(converged=False)
    return Components(found.values * total * is_real + 0.0, vectors, means, *found[2:])


def _means_over_sample(kernel: Formula, X: Matrix, shares: Doubles, threads: int) -> Doubles:
    drawn = np.random.default_rng(0).choice(len(shares), SAMPLED_ROWS, p=shares)
    operator = KernelOperator(kernel, take_rows(X, drawn, threads), threads)
    weights = np.full((SAMPLED_ROWS, 1), 1 / SAMPLED_ROWS)
    return operator.expansion(weights, threads).dot(X, threads)[:, 0]


def _search(matrix: "_Centred", count: int, noise: float, control: Control) -> Eigenpairs:
    rows, block, rng = len(matrix.roots), block_size(count), np.random.default_rng(0)
    rank = max(min(math.isqrt(SKETCH_PRODUCTS * rows), SKETCH_VALUES // rows), 2 * block)
    sketch = matrix.sketch(rank, rng, lambda means: len(means) >= block and control.has_stopped())
    start = matrix.centre(rng.standard_normal((block, rows)))
    length = min(sketch.rank(noise), block)
    rough = Eigenpairs(sketch.values[:length], sketch.leading(length))
    if sketch.is_useful(block, noise):
        start = rough.vectors + start * (RANDOM_SHARE / math.sqrt(rows))
        correct = sketch.corrector(block)
        found = leading_eigenpairs(matrix.times, start, count, noise, control, correct)
    else:
        del sketch
        found = leading_eigenpairs(matrix.times, start, count, noise, control)
    return found if found.converged else _better_of(found, rough)


def _better_of(found: Eigenpairs, rough: Eigenpairs) -> Eigenpairs:
    """Choose between an unfinished search and the sketch. The values of both are too low."""
    length = min(len(found.values), len(rough.values))
    if found.values.sum() >= rough.values[:length].sum():
        return found
    values, vectors = np.zeros_like(found.values), found.vectors.copy()
    values[:length], vectors[:length] = rough.values[:length], rough.vectors[:length]
    return found._replace(values=values, vectors=vectors)


class _Centred:
    """r K r, without its part along r, which has length 1. Vectors are held in rows."""

    def __init__(
        self, kernel: Formula, X: Matrix, roots: Doubles, count: int, threads: int
    ) -> None:
        self.operator, self.roots, self.threads = KernelOperator(kernel, X, threads), roots, threads
        self.is_small = len(roots) <= ROWS_PER_VECTOR * block_size(count)
        is_costly = self.operator.entry_cost > costs.STORED_ENTRY
        is_stored = self.is_small or (is_costly and len(roots) ** 2 <= budget(STORED_VALUES))
        self.stored = self.operator.matrix(None, threads) if is_stored else None

    def centre(self, vectors: Doubles) -> Doubles:
        """Take their parts along r out, in place."""
        along = product(vectors, self.roots[:, None], self.threads)
        add_product(along, self.roots[None], vectors, self.threads, scale=-1)
        return vectors

    def sketch(
        self, rank: int, rng: np.random.Generator, enough: Callable[[Doubles], bool]
    ) -> Sketch:
        found = pivoted_cholesky(self.operator, rank, rng, self.threads, self.roots**2, enough)
        factor = self.centre(np.multiply(found.factor, self.roots, out=found.factor))
        return Sketch(factor, float(found.mean_unexplained[-1:].sum()), self.threads)

    def kernel_times(self, vectors: Doubles) -> Doubles:
        if self.stored is not None:
            return product(self.stored, vectors.T, self.threads).T
        return self.operator.expansion(vectors.T, self.threads).dot(None, self.threads).T

    def times(self, vectors: Doubles) -> Doubles:
        scaled = self.centre(vectors.copy()) * self.roots
        return self.centre(np.multiply(self.kernel_times(scaled), self.roots, order="C"))

    def whole(self) -> Doubles:
        assert self.stored is not None
        half = self.centre(self.stored * self.roots)
        return self.centre(np.multiply(half.T, self.roots, order="C"))
