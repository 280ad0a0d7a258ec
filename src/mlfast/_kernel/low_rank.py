"""Randomly pivoted Cholesky: K ≈ FᵀF, from the kernel's values at a few well-spread rows.

Each pivot is drawn in proportion to what the earlier ones leave unexplained of its row, so a
repeated row is never drawn twice. It chooses landmarks, finds an orthonormal basis for them, and
preconditions the exact solvers.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import FLOAT64, Doubles, Matrix
from mlfast._kernel.expansion import Expansion, allocate_matrix
from mlfast._kernel.formula import Formula, Linear
from mlfast._linalg.dense import add_product, eliminate, substitute
from mlfast._solvers.kernel_models.solution import TRUSTED_RESIDUAL, SingularError

# A row is explained when this share of k(x, x) is left: the error bound of a kernel entry.
EXPLAINED = 1e-12
# Pivots proposed at a time: enough for the updates to run as matrix products.
CANDIDATES = 160
# In multiply-adds: the exponential, and a sparse row's multiply-add.
FORMULA_COST = 24
SPARSE_COST = 4


class LowRank(NamedTuple):
    """K ≈ factorᵀ factor, which is exact in the pivots' rows and columns."""

    pivots: NDArray[np.intp]
    factor: Doubles  # a row for each pivot
    unexplained: Doubles  # the diagonal of the difference


class Basis(NamedTuple):
    """The features L⁻¹ k(members, x), in which θᵀMθ is a plain sum of squares.

    The members span what all the landmarks span, and L Lᵀ is their kernel matrix.
    """

    members: NDArray[np.intp]
    root: Doubles


def pivoted_cholesky(
    kernel: Formula,
    X: Matrix,
    rank: int,
    rng: np.random.Generator,
    threads: int,
    weights: Doubles | None = None,
) -> LowRank:
    """Take `rank` pivots, or fewer if they explain every row. `weights` are positive.

    A batch of candidates is drawn at once. Accepting each with the probability by which its
    unexplained part has since shrunk gives the same distribution as drawing them one by one.
    """
    count = X.shape[0]
    rank = min(rank, count)
    unexplained = kernel_diagonal(kernel, X)
    floors = EXPLAINED * unexplained
    shares = 1.0 if weights is None else weights / weights.max()
    columns = Expansion(kernel, X, threads=threads)
    factor = allocate_matrix((rank, count), FLOAT64)
    pivots = np.empty(rank, np.intp)
    found = 0
    while found < rank and (largest := unexplained.max()) > 0:
        odds = np.cumsum(unexplained / largest * shares)
        draws = rng.random((2, min(CANDIDATES, count)))
        candidates = np.searchsorted(odds, (1 - draws[0]) * odds[-1])
        known = factor[:found, candidates]
        block = lifted(kernel, Expansion(kernel, X[candidates]).matrix(None, 1))
        add_product(known.T, known, block, threads, scale=-1)
        bars = np.maximum(draws[1] * unexplained[candidates], floors[candidates])
        unexplained[candidates] = block.diagonal()
        taken = eliminate(block, bars)[: rank - found]
        chosen = pivots[found : found + len(taken)] = candidates[taken]
        rows = factor[found : found + len(taken)]
        lifted(kernel, columns.matrix(X[chosen], threads, rows))
        add_product(known[:, taken].T, factor[:found], rows, threads, scale=-1)
        substitute(block[: len(taken), : len(taken)], rows, threads)
        rows[:, chosen] = np.tril(block[: len(taken), : len(taken)]).T
        unexplained -= np.einsum("ij,ij->j", rows, rows)
        unexplained[chosen] = 0
        unexplained[unexplained <= floors] = 0
        found += len(taken)
        if not odds[-1]:  # the weights of all that is left have underflowed
            break
    return LowRank(pivots[:found], factor[:found], unexplained)


def lifted(kernel: Formula, entries: Doubles) -> Doubles:
    """Add a negligible constant to Gaussian entries, in place.

    Their products, and a factorisation's fill, would otherwise reach subnormal numbers, which many
    processors handle tens of times more slowly.
    """
    if kernel.is_radial:
        entries += 1e-100
    return entries


def kernel_diagonal(kernel: Formula, X: Matrix) -> Doubles:
    """Return k(x, x) for each row, which bounds every entry; refuse a kernel that overflows."""
    diagonal = kernel.diagonal(X)
    if not diagonal.max() < 1e150:
        raise ValueError(f"The {kernel.name} kernel overflows on X. Rescale X, or lower degree.")
    return diagonal


def require_visible_columns(kernel: Formula, X: Matrix, weight: float, penalty: float) -> None:
    """Refuse a column that is lost in the rounding of x·y, unless the penalty would silence it.

    `weight` is that of all the training rows.
    """
    if kernel.is_radial:
        return
    strength = float(weight) / max(penalty, 1e-100)
    if isinstance(X, np.ndarray):
        spreads = np.ptp(X, axis=0)
    else:
        columns, positions = np.unique(X.indices, return_inverse=True)
        spreads = np.zeros(len(columns))
        np.maximum.at(spreads, positions, abs(X.data))
    entry, norm = (float(np.median(kernel_diagonal(k, X))) for k in (kernel, Linear()))
    lost = spreads[spreads**2 < 100 * EXPLAINED * norm]
    if len(lost) and float(lost.max()) ** 2 / norm * entry * strength > TRUSTED_RESIDUAL:
        raise SingularError


def entry_cost(X: Matrix) -> float:
    """Return roughly what a kernel entry among such rows costs, in multiply-adds."""
    if isinstance(X, np.ndarray):
        return FORMULA_COST + int(X.shape[1])
    return FORMULA_COST + min(X.shape[1], SPARSE_COST * X.nnz / max(X.shape[0], 1))


def as_doubles(X: Matrix) -> Matrix:
    """Return validated rows as the operator takes them, without a copy if they already are."""
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(X, FLOAT64)
    return X.astype(FLOAT64, copy=False)


def orthonormal_basis(kernel: Formula, landmarks: Matrix, threads: int) -> Basis:
    """Return a basis of the functions k(·, l). It depends on the landmarks alone."""
    rng = np.random.default_rng(0)
    members, factor, _ = pivoted_cholesky(kernel, landmarks, landmarks.shape[0], rng, threads)
    return Basis(members, np.tril(factor.T[members]))
