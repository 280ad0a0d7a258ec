"""The linear system of the exact kernel models, solved by preconditioned conjugate gradients.

    K θ + penalty D⁻¹ θ + b = r,  and Σ θ = 0 if there is an intercept b.

D is the curvature of the loss: the weights for ridge, and those of one Newton step for logistic
regression. The preconditioner solves the same system with K replaced by a low-rank factor.
Every direction it gives has Σ θ = 0, so the constraint never enters the iteration.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._kernel.low_rank import (
    LowRank,
    pivoted_cholesky,
    without_subnormals,
)
from mlfast._kernel.operator import KernelOperator
from mlfast._kernel.tiles.planning import DOUBLE, SINGLE
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.kernel_models.solution import SingularError, SolverSettings

# From a residual to an approximate θ and b.
Preconditioner: TypeAlias = Callable[[Doubles], tuple[Doubles, Doubles]]

# The most values that a factor holds (1 GB), and that a stored K holds (0.5 GB).
FACTOR_VALUES = 125_000_000
STORED_VALUES = 8192**2
# Reading a stored entry takes as long as this many multiply-adds.
READ_COST = 48
# An iteration's Python takes about 0.1 ms, in the units of `plan`.
OVERHEAD = 1e7
# Below this many rows, products are too small a part of a fit for float32 to pay.
ROUGH_ROWS = 2000
# A hundred times a float32 entry's usual error. Those of a row add up as the root of their number.
ROUGH_NOISE = 1e-5
# A preconditioner's condition number is held below this, which leaves it three digits.
CONDITION = 1e13
# A column rests once its squared residual has shrunk this much, before it can turn subnormal.
SOLVED = 1e-40


class Iterate(NamedTuple):
    theta: Doubles
    intercept: Doubles
    scores: Doubles  # K θ
    squared_norms: Doubles  # of the residual under D: one for each independent problem


def weigh(curvature: Doubles, values: Doubles) -> Doubles:
    """Return D values. With a column for each class, a row's D is diag(c) - c cᵀ / Σ c."""
    if curvature.shape[1] > 1:
        means = np.einsum("ik,ik->i", curvature, values) / curvature.sum(axis=1)
        values = values - means[:, None]
    return curvature * values


def rows_that_count(weights: Doubles) -> NDArray[np.intp]:
    """Return the rows for a system. A smaller weight is nothing, and cannot be divided by."""
    return np.flatnonzero(weights > 1e-100 * weights.max())


class KernelSystem:
    """K(X, X) as an operator, with positive weights for its rows and a low-rank factor."""

    def __init__(self, operator: KernelOperator, weights: Doubles, threads: int) -> None:
        self.operator, self.weights, self.threads = operator, weights, threads
        self.diagonal, self.rows = operator.diagonal, operator.count
        self.entry_cost = operator.entry_cost
        self._stored: Doubles | None = None
        self._low_rank: LowRank | None = None
        self._rank = 0

    def matrix(self) -> Doubles:
        """Return a new K."""
        if self._stored is not None:
            return self._stored.copy()
        return without_subnormals(self.operator.kernel, self.operator.matrix(None, self.threads))

    def store_if_cheaper(self) -> None:
        """Keep K if it is small enough, and its entries take longer to compute than to read."""
        if self.entry_cost > READ_COST and self.rows**2 <= STORED_VALUES:
            self._stored, self.entry_cost = self.matrix(), READ_COST

    def dot(self, theta: Doubles, rough: bool = False) -> Doubles:
        """Return K θ; if `rough`, perhaps from float32 entries, which takes half the time."""
        if self._stored is not None:
            return product(self._stored, theta, self.threads)
        expansion = self.operator.expansion(theta, self.threads, SINGLE if rough else DOUBLE)
        return expansion.dot(None, self.threads)

    def gains_by_rough_products(self, penalty: float) -> bool:
        """Tell whether they would save time, and their error be small beside the penalty."""
        if not self.operator.kernel.is_radial or self._stored is not None or self.rows < ROUGH_ROWS:
            return False
        return bool(ROUGH_NOISE * math.sqrt(self.rows) * self.weights.max() < penalty)

    def plan(self, products: float, columns: int, classes: int = 1) -> None:
        """Prepare to iterate, with a normal matrix that costs about as much as `products`."""
        self.store_if_cheaper()
        # Twice the multiply-adds for each row, of one product and of a normal matrix of rank 1.
        product_cost = self.rows * (self.entry_cost + 2 * columns) + OVERHEAD / self.rows
        self._products_at_rank_one = classes**2 / product_cost
        by_memory = min(FACTOR_VALUES / self.rows, math.sqrt(STORED_VALUES) / classes)
        self._largest_rank = min(self.rows, int(by_memory))
        self._rank = min(
            math.ceil(math.sqrt(products * product_cost) / classes), self._largest_rank
        )

    def low_rank(self) -> LowRank:
        """Return the factor, which is built on first use."""
        if self._low_rank is None:
            rng = np.random.default_rng(0)  # the pivots change only the speed
            self._low_rank = pivoted_cholesky(
                self.operator, self._rank, rng, self.threads, self.weights
            )
        return self._low_rank

    def price_of_improving(self) -> float:
        """Return the products that `improve` and a new normal matrix cost; inf if it is no use."""
        pivots, _, unexplained = self.low_rank()
        if len(pivots) == self._largest_rank or not unexplained.any():
            return math.inf
        return 2 * self._products_at_rank_one * min(2 * self._rank, self._largest_rank) ** 2

    def price_of_factorising(self) -> float:
        """Return the products that Cholesky costs; inf if its matrix would be too large."""
        fits = self.rows**2 <= FACTOR_VALUES
        return self._products_at_rank_one * self.rows**2 / 3 if fits else math.inf

    def improve(self) -> None:
        """Double the rank of the factor."""
        self._rank, self._low_rank = min(2 * self._rank, self._largest_rank), None


class Subsystem(KernelSystem):
    """Some rows of another system, whose stored matrix and factor it shares with the others."""

    def __init__(self, whole: KernelSystem, members: NDArray[np.intp], weights: Doubles) -> None:
        super().__init__(whole.operator.take(members, whole.threads), weights, whole.threads)
        self._whole, self._members = whole, members
        whole.store_if_cheaper()
        if whole._stored is not None:
            self._stored = whole._stored[np.ix_(members, members)]

    def plan(self, products: float, columns: int, classes: int = 1) -> None:
        if not self._whole._rank:
            self._whole.plan(products, columns, classes)
        self._products_at_rank_one = self._whole._products_at_rank_one

    def low_rank(self) -> LowRank:
        if self._low_rank is None:
            pivots, factor, unexplained = self._whole.low_rank()
            members = self._members
            self._low_rank = LowRank(pivots, factor.take(members, axis=1), unexplained[members])
        return self._low_rank

    def price_of_improving(self) -> float:
        return self._whole.price_of_improving()

    def improve(self) -> None:
        self._whole.improve()
        self._low_rank = None


def cholesky_preconditioner(
    system: KernelSystem, curvature: Doubles, penalty: float, settings: SolverSettings
) -> Preconditioner:
    """Solve the system itself, by a factorisation of its matrix."""
    matrix = system.matrix()
    matrix.flat[:: system.rows + 1] += penalty / curvature[:, 0]
    factor = Cholesky(matrix, np.finfo(float).eps * matrix.diagonal(), settings.threads)
    if not factor.complete:
        raise SingularError
    of_ones = factor.solve(np.ones((system.rows, 1)))

    def solve(residual: Doubles) -> tuple[Doubles, Doubles]:
        theta = factor.solve(residual)
        intercept = theta.sum(axis=0) / of_ones.sum() * settings.fit_intercept
        return theta - of_ones * intercept, intercept

    return solve


def low_rank_preconditioner(
    system: KernelSystem, curvature: Doubles, penalties: Doubles, settings: SolverSettings
) -> Preconditioner:
    """Solve with K ≈ FᵀF, by Woodbury's identity: a ridge regression on the columns of F.

    The columns of a residual are in equal groups, one for each of `penalties`.
    """
    _, factor, unexplained = system.low_rank()
    threads, classes = settings.threads, curvature.shape[1]
    # What F leaves out acts like more penalty. Its mean takes fewer iterations than its diagonal.
    trace = (curvature * system.diagonal[:, None]).sum()
    ridges = np.maximum(penalties + (curvature * unexplained[:, None]).mean(), trace / CONDITION)
    normal, roots = _normal_matrix(factor, curvature, settings), []
    penalised = np.flatnonzero(np.arange(1, len(normal) + 1) % (len(factor) + 1))
    for ridge in ridges:
        matrix = normal.copy() if len(ridges) > 1 else normal
        matrix[penalised, penalised] += ridge
        roots.append(Cholesky(matrix, np.zeros(len(matrix)), threads))
        if not (ridge and roots[-1].complete):
            raise SingularError

    def solve(residual: Doubles) -> tuple[Doubles, Doubles]:
        weighted = weigh(curvature, residual)
        sums = weighted.sum(axis=0) * settings.fit_intercept
        moments = np.vstack([product(factor, weighted, threads), sums])
        if classes > 1:  # one vector, class after class
            fit = roots[0].solve(moments.T.reshape(-1, 1)).reshape(classes, -1).T
        else:
            groups = zip(roots, np.hsplit(moments, len(roots)), strict=True)
            fit = np.hstack([root.solve(group) for root, group in groups])
        rest = residual - fit[-1] - product(factor.T, fit[:-1], threads)
        return weigh(curvature, rest) / ridges.repeat(rest.shape[1] // len(ridges)), fit[-1]

    return solve


def _normal_matrix(factor: Doubles, curvature: Doubles, settings: SolverSettings) -> Doubles:
    """Return the lower triangle of F D Fᵀ, class after class, with a row of ones below F."""
    size, classes = len(factor) + 1, curvature.shape[1]
    matrix = np.zeros((size * classes, size * classes))
    totals = curvature.sum(axis=1)

    def fill(pair: tuple[int, int]) -> None:
        i, j = pair
        if classes == 1:
            weights = totals
        elif i == j:  # Σ c - cᵢ would cancel where class i is all but certain
            weights = curvature[:, i] / totals * np.delete(curvature, i, axis=1).sum(axis=1)
        else:
            weights = -curvature[:, i] / totals * curvature[:, j]
        block = matrix[i * size : (i + 1) * size, j * size : (j + 1) * size]
        square = block[:-1, :-1]
        add_product(factor, factor.T, square, settings.threads, weights=weights, lower=True)
        if i != j:
            square[...] = np.tril(square) + np.tril(square, -1).T
        if settings.fit_intercept:
            block[-1, :-1] = block[:-1, -1] = product(factor, weights[:, None], settings.threads).T
        block[-1, -1] = weights.sum()

    parallel_map(fill, [(i, j) for i in range(classes) for j in range(i + 1)], settings.threads)
    if classes > 1:
        # Moving all the intercepts alike changes nothing, so their sum is held at 0.
        intercepts = matrix[size - 1 :: size, size - 1 :: size]
        intercepts += intercepts.diagonal().min()
    return matrix


def conjugate_gradients(
    system: KernelSystem,
    curvature: Doubles,
    penalties: Doubles,
    precondition: Preconditioner,
    residual: Doubles,
    rough: bool = False,
) -> Iterator[Iterate]:
    """Yield ever better solutions for the right-hand side `residual`, one for each product K·v.

    Each column is a problem with its own penalty, unless D couples them. What is yielded is the
    blend of the iterates with the least residual so far, since their own residuals rise and fall.
    """

    def inner(a: Doubles, b: Doubles) -> Doubles:
        sums: Doubles = np.einsum("ik,ik->k", a, b)
        return sums.sum(keepdims=True) if curvature.shape[1] > 1 else sums

    def ratio(a: Doubles, b: Doubles) -> Doubles:
        return np.divide(a, b, out=np.zeros_like(a), where=b > 0)

    theta = scores = direction = image = np.zeros_like(residual)
    intercept = np.zeros(residual.shape[1])
    best = [theta, intercept, scores, residual]
    energy = np.zeros(1)
    norms = first = inner(residual, weigh(curvature, residual))
    guess, shift = precondition(residual)
    intercept, residual = intercept + shift, residual - shift
    while True:
        # Conjugate to the last direction by construction, however inexact the preconditioner.
        direction = guess - ratio(inner(guess, image), energy) * direction
        direction *= norms > SOLVED * first
        moved = system.dot(direction, rough)
        image = moved + penalties / curvature * direction
        energy = inner(direction, image)
        step = ratio(inner(direction, residual), energy)
        theta, scores, residual = (
            theta + step * direction,
            scores + step * moved,
            residual - step * image,
        )
        guess, shift = precondition(residual)
        intercept, residual = intercept + shift, residual - shift
        change = weigh(curvature, residual - best[-1])
        share = ratio(-inner(best[-1], change), inner(residual - best[-1], change))
        latest = theta, intercept, scores, residual
        best = [old + share * (new - old) for old, new in zip(best, latest, strict=True)]
        norms = inner(best[-1], weigh(curvature, best[-1]))
        yield Iterate(best[0], best[1], best[2], norms)
