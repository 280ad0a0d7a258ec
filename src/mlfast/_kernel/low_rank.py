"""Randomly pivoted Cholesky: K ≈ FᵀF, from the kernel's values at a few well-spread rows.

Each pivot is drawn in proportion to what the earlier ones leave unexplained of its row, so a
repeated row is never drawn twice. It chooses landmarks, finds an orthonormal basis for them, and
preconditions the exact solvers. The method is from Chen, Epperly, Tropp and Webber (2022).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import take_rows
from mlfast._data.types import FLOAT64, Doubles, Indices, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.operator import KernelOperator, allocate_matrix
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product, substitute
from mlfast._runtime.pool import parallel_map

# A row is explained when this share of k(x, x) is left: the error bound of a kernel entry.
EXPLAINED = 1e-12
# Pivots proposed at a time: enough for the updates to run as matrix products.
CANDIDATES = 160
# Their rows are finished this many columns at a time, which stay in L2.
SLAB_COLUMNS = 384
# To draw the pivots of so few landmarks takes longer than to factor them, which is tried first. It
# serves up to this condition number.
FEW_LANDMARKS, UNPIVOTED_CONDITION = 400, 1e6
# More are worth trying if every fourth keeps this much beside the earlier ones, as long rows do.
APART_STRIDE, APART_PIVOT = 4, 0.01


class LowRank(NamedTuple):
    """K ≈ factorᵀ factor, which is exact in the pivots' rows and columns."""

    pivots: NDArray[np.intp]
    factor: Doubles  # a row for each pivot
    mean_unexplained: Doubles  # of the diagonal of the difference, after each pivot
    threads: int

    def project(self, values: Doubles) -> Doubles:
        return product(self.factor, values, self.threads)

    def combine(self, values: Doubles) -> Doubles:
        if values.shape[1] == 1:
            return product(self.factor.T, values, self.threads)
        return product(values.T, self.factor, self.threads).T  # the factor is read along its rows


class Basis(NamedTuple):
    """The features L⁻¹ k(members, x), in which θᵀMθ is a plain sum of squares.

    The members span what all the landmarks span, and L Lᵀ is their kernel matrix.
    """

    members: NDArray[np.intp]
    root: Doubles


def pivoted_cholesky(
    operator: KernelOperator,
    rank: int,
    rng: np.random.Generator,
    threads: int,
    weights: Doubles | None = None,
    enough: Callable[[Doubles], bool] = lambda means: False,
) -> LowRank:
    """Take `rank` pivots, or fewer if they explain every row or `mean_unexplained` is `enough`.

    A batch of candidates is drawn at once. Accepting each with the probability by which its
    unexplained part has since shrunk gives the same distribution as drawing them one by one.
    """
    kernel, count = operator.kernel, operator.count
    rank = min(rank, count)
    unexplained = operator.diagonal.copy()
    floors = EXPLAINED * unexplained
    shares = np.ones(count) if weights is None else weights / weights.max()
    factor = allocate_matrix((rank, count), FLOAT64)
    pivots, means = np.empty(rank, np.intp), np.empty(rank)
    found, slabs = 0, [slice(at, at + SLAB_COLUMNS) for at in range(0, count, SLAB_COLUMNS)]
    is_small = count <= 2 * CANDIDATES  # its matrix costs no more than a few batches
    stored = without_subnormals(kernel, operator.matrix(None, threads)) if is_small else None
    while found < rank and (largest := unexplained.max()) > 0:
        odds = np.cumsum(unexplained / largest * shares)
        draws = rng.random((2, min(CANDIDATES, count)))
        candidates = np.searchsorted(odds, (1 - draws[0]) * odds[-1])
        known = factor[:found, candidates]
        if stored is None:
            block = without_subnormals(kernel, operator.take(candidates, 1).matrix(None, 1))
        else:
            block = stored[candidates].take(candidates, axis=1)
        add_product(known.T, known, block, threads, scale=-1)
        bars = np.maximum(draws[1] * unexplained[candidates], floors[candidates])
        unexplained[candidates] = block.diagonal()
        batch = Cholesky(block, bars, 1)
        taken = np.flatnonzero(batch.kept)[: rank - found]
        root = batch.root()[: len(taken), : len(taken)]
        chosen = pivots[found : found + len(taken)] = candidates[taken]
        rows = factor[found : found + len(taken)]
        if stored is None:
            operator.matrix(operator.rows(chosen), threads, rows)
        else:
            rows[:] = stored[chosen]
        given = kernel, factor[: found + len(taken)], known.T[taken], root, shares, unexplained
        extend = partial(_extend, *given, -(-threads // len(slabs)))
        gains = np.sum(parallel_map(extend, slabs, threads), axis=0)
        rows[:, chosen] = root.T
        unexplained[chosen] = 0
        unexplained[unexplained <= floors] = 0
        later = np.cumsum(gains[::-1])[::-1] - gains + np.einsum("i,i", unexplained, shares)
        means[found : found + len(taken)] = later / shares.sum()
        found += len(taken)
        # The odds are 0 if the weights of all that is left have underflowed.
        if not odds[-1] or (len(taken) and enough(means[:found])):
            break
    return LowRank(pivots[:found], factor[:found], means[:found], threads)


def _extend(
    kernel: Formula,
    factor: Doubles,
    known: Doubles,
    root: Doubles,
    shares: Doubles,
    unexplained: Doubles,
    threads: int,
    slab: slice,
) -> Doubles:
    """Turn the last rows of a slab from kernel entries into factor. Return what each explains."""
    earlier, rows = factor[: known.shape[1], slab], factor[known.shape[1] :, slab]
    add_product(known, earlier, without_subnormals(kernel, rows), threads, scale=-1)
    substitute(root, rows, threads)
    unexplained[slab] -= np.einsum("ij,ij->j", rows, rows)
    return np.asarray(np.einsum("ij,ij,j->i", rows, rows, shares[slab]))


def pivots_by_rejection(
    kernel: Formula,
    X: Matrix,
    offered: Indices,
    rank: int,
    rng: np.random.Generator,
    threads: int,
    weights: Doubles | None = None,
) -> Indices | None:
    """Draw a radial kernel's pivots without the factor, or return None if too few are accepted.

    The rows are `offered` in a random order, and each is accepted with the probability that the
    pivots leave unexplained of it. So later rows are never read.
    """
    pivots, root = np.empty(rank, np.intp), allocate_matrix((rank, rank), FLOAT64)
    shares = np.ones(len(offered)) if weights is None else weights[offered] / weights.max()
    with np.errstate(divide="ignore", over="ignore"):
        bars = np.maximum(rng.random(len(offered)) / shares, EXPLAINED)
    found, size = 0, max(CANDIDATES, rank // 8)
    for start in range(0, len(offered), size):
        candidates = offered[start : start + size]
        operator = KernelOperator(kernel, take_rows(X, candidates, threads, FLOAT64), threads)
        block = without_subnormals(kernel, operator.matrix(None, threads))
        known = np.empty((found, len(candidates)))
        if found:
            operator.matrix(take_rows(X, pivots[:found], threads, FLOAT64), threads, known)
            substitute(root[:found, :found], without_subnormals(kernel, known), threads)
            add_product(known.T, known, block, threads, scale=-1, lower=True)
        batch = Cholesky(block, bars[start : start + size], threads)
        taken = np.flatnonzero(batch.kept)[: rank - found]
        new = slice(found, found + len(taken))
        pivots[new] = candidates[taken]
        if new.stop == rank:
            return pivots
        slowing = 2 - new.stop / rank  # fewer are accepted as the pivots grow
        if slowing * (rank - new.stop) * size > len(taken) * (len(offered) - start - size):
            break
        root[new, :found], root[new, new], found = known.T[taken], batch.root(), new.stop
    return None


def without_subnormals(kernel: Formula, entries: Doubles) -> Doubles:
    """Add a negligible constant to a radial kernel's entries, in place.

    Their products, and a factorisation's fill, would otherwise reach subnormal numbers, which many
    processors handle tens of times more slowly.
    """
    if kernel.is_radial:
        entries += 1e-100
    return entries


def _unpivoted(operator: KernelOperator, floor: float, threads: int) -> Cholesky:
    entries = without_subnormals(operator.kernel, operator.matrix(None, threads))
    return Cholesky(entries, np.full(operator.count, floor), threads)


def _are_far_apart(operator: KernelOperator, threads: int) -> bool:
    some = operator.take(np.arange(0, operator.count, APART_STRIDE), threads)
    return _unpivoted(some, APART_PIVOT, threads).complete


def orthonormal_basis(kernel: Formula, landmarks: Matrix, threads: int) -> Basis:
    """Return a basis of the functions k(·, l). It depends on the landmarks alone."""
    operator = KernelOperator(kernel, landmarks, threads)
    if kernel.is_radial and (operator.count <= FEW_LANDMARKS or _are_far_apart(operator, threads)):
        plain = _unpivoted(operator, 1 / UNPIVOTED_CONDITION, threads)
        if plain.complete and plain.condition() < UNPIVOTED_CONDITION:
            return Basis(np.arange(operator.count), plain.root())
    rng = np.random.default_rng(0)
    members, factor, *_ = pivoted_cholesky(operator, operator.count, rng, threads)
    return Basis(members, np.tril(factor.T[members]))
