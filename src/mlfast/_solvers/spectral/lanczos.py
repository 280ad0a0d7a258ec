"""The leading eigenpairs of a symmetric matrix, from its products with blocks of vectors.

It is the block Lanczos method with thick restarts, in Davidson's form: each step adds the residuals
of the best vectors so far. See Saad, "Numerical Methods for Large Eigenvalue Problems" (2011).
Vectors are held in rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product, substitute
from mlfast._linalg.eigen import eigh
from mlfast._optim.control import Control, Stopped

# A block is a whole number of these, with at least so many spare vectors to widen the gap behind.
VECTOR_WIDTH, SPARE_VECTORS = 8, 3
# The basis holds so many blocks, or fewer if each of its two arrays would pass 128 MB.
FEWEST_BLOCKS, MOST_BLOCKS, BASIS_VALUES = 4, 8, 1 << 24
# A vector with no more than this share of its square outside the basis adds only rounding.
DEPENDENT = 1e-14


class Eigenpairs(NamedTuple):
    """Falling eigenvalues, and their vectors in rows."""

    values: Doubles
    vectors: Doubles
    n_iter: int = 1
    converged: bool = True


def block_size(count: int) -> int:
    return -(-(count + SPARE_VECTORS) // VECTOR_WIDTH) * VECTOR_WIDTH


def leading_eigenpairs(
    times: Callable[[Doubles], Doubles],
    start: Doubles,
    count: int,
    noise: float,
    control: Control,
    correct: Callable[[Doubles, Doubles], Doubles] = lambda residuals, values: residuals,
) -> Eigenpairs:
    """Step from a block until each residual is within `noise`, plus `tol` times its eigenvalue.

    `correct` may make better directions of the residuals, given their eigenvalues.
    """
    (block, size), threads = start.shape, control.threads
    capacity = block * min(max(BASIS_VALUES // start.size, FEWEST_BLOCKS), MOST_BLOCKS)
    basis, images = np.empty((2, capacity, size))
    projected, held = np.zeros((capacity, capacity)), 0
    new = _orthonormal(start, basis[:0], threads)
    best = Eigenpairs(np.zeros(count), new[:count], 1, False)
    for n_iter in range(1, control.max_iter + 1):
        added = slice(held, held + len(new))
        try:
            basis[added], images[added], held = new, control.run(times, new), added.stop
        except Stopped:
            break
        projected[added, :held] = product(images[added], basis[:held].T, threads)
        values, mixing = eigh(projected[:held, :held], threads)
        values, mixing = values[::-1], mixing.T[::-1]
        vectors = product(mixing[:block], basis[:held], threads)
        residuals = product(mixing[:block], images[:held], threads)
        residuals -= values[:block, None] * vectors
        norms = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        is_open = norms > noise + control.tol * abs(values[:block])
        best = Eigenpairs(values[:count], vectors[:count], n_iter, not is_open[:count].any())
        share = float(norms[:count].max() / (max(values[0], noise) or 1))
        if control.report(n_iter, share) or best.converged:
            break
        directions = correct(residuals[is_open], values[:block][is_open])
        if not len(new := _orthonormal(directions, basis[:held], threads)):
            break
        if held + len(new) > capacity:
            kept = capacity // 2
            for each in (basis, images):
                each[:kept] = product(mixing[:kept], each[:held], threads)
            projected[:kept, :kept], held = np.diag(values[:kept]), kept
    return best


def _orthonormal(vectors: Doubles, basis: Doubles, threads: int) -> Doubles:
    """Return unit vectors that span what these add to the basis. A second round mends them."""
    for _ in range(2):
        vectors = vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
        add_product(product(vectors, basis.T, threads), basis, vectors, threads, scale=-1)
        floors = np.full(len(vectors), DEPENDENT)
        factor = Cholesky(product(vectors, vectors.T, threads), floors, threads)
        vectors = vectors[factor.kept]
        substitute(factor.root(), vectors, threads)
    return vectors
