"""The kernel matrix of an exact model: its products, and the parts that precondition it.

Every solver on these rows shares them: each Newton step, and each fold and penalty of a search.
Costs are float64 multiply-adds for each row of the matrix.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.low_rank import LowRank, pivoted_cholesky, without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._kernel.tiles.planning import DOUBLE, ESTIMATE
from mlfast._linalg.dense import product
from mlfast._runtime import costs
from mlfast._runtime.budget import budget
from mlfast._runtime.lazy import Lazy
from mlfast._solvers.kernel_models.batching import ProductKind, Request
from mlfast._solvers.kernel_models.vecchia import Neighbourhoods

# The most values that a preconditioner holds (1 GB by default), and that a stored K holds (0.5 GB).
FACTOR_VALUES = 125_000_000
STORED_VALUES = 8192**2
# An iteration's Python.
OVERHEAD = 3 * costs.PYTHON_STEP
# Below this many rows, products are too small a part of a fit for float32 to pay.
SINGLE_ROWS = 2000
# The first factor and its normal matrices cost at most this many products.
FACTOR_PRODUCTS = 12
USUAL_DIGITS = 6
SAMPLE_ROWS = 64  # their entries tell how large the others are


def iterations_per_digit(mean_unexplained: Doubles, curvature_ratio: float) -> Doubles:
    """Estimate them for a factor of each rank from 1. The ratio is Σ curvature / penalty.

    What rank r leaves out is spread over about r more directions, which gives a condition number.
    The iterations grow as its root, by a factor that was measured on several tables.
    """
    ranks = np.arange(1, len(mean_unexplained) + 1)
    return np.asarray(2 * np.sqrt(mean_unexplained * curvature_ratio / ranks))


class KernelSystem:
    """K(X, X), for rows with positive weights.

    `penalty` is the weakest that a solver will have, and `columns` is the number of its scores.
    `normals` is about how many normal matrices it will build from the factor.
    """

    def __init__(
        self,
        operator: KernelOperator,
        weights: Doubles,
        penalty: float,
        columns: int,
        normals: int,
        threads: int,
    ) -> None:
        self.operator = operator
        self.weights = weights
        self.threads = threads
        self.diagonal = operator.diagonal
        self.rows = operator.count
        self._penalty = penalty
        self.stored: Doubles | None = None
        if operator.entry_cost > costs.STORED_ENTRY and self.rows**2 <= budget(STORED_VALUES):
            self.store()
        # Float32 and symmetry each halve the cost of an entry; a column takes most of that back.
        entry = operator.entry_cost if self.stored is None else costs.STORED_ENTRY
        self.product_cost = self.rows * (entry + 3 * columns) / 4 + OVERHEAD / self.rows
        self._normals = normals
        self._products_at_rank_one = (1 + normals) / 2 / self.product_cost
        self._low_ranks: dict[int, LowRank] = {}
        self._neighbourhoods: dict[tuple[int, int], Neighbourhoods] = {}

    def store(self) -> None:
        if self.stored is None:
            self.stored = self.matrix()

    def matrix(self, members: Indices | None = None) -> Doubles:
        """Return a new K, among these rows or all of them."""
        if self.stored is not None:
            return self.stored.copy() if members is None else self.stored[np.ix_(members, members)]
        operator = self.operator if members is None else self.operator.take(members, self.threads)
        return without_subnormals(operator.kernel, operator.matrix(None, self.threads))

    def times(self, theta: Doubles, single: bool = False) -> Request:
        """Return the request for K θ; if `single`, from float32 entries."""
        if single:
            return ProductKind.SINGLE_KERNEL, self._single_product, theta
        return ProductKind.DOUBLE_KERNEL, self._double_product, theta

    def _single_product(self, theta: Doubles) -> Doubles:
        return self.operator.expansion(theta, self.threads, ESTIMATE).dot(None, self.threads)

    def _double_product(self, theta: Doubles) -> Doubles:
        if self.stored is not None:
            return product(self.stored, theta, self.threads)
        return self.operator.expansion(theta, self.threads, DOUBLE).dot(None, self.threads)

    @Lazy
    def single_error(self) -> float:
        """The usual error of a float32 entry, or infinity if float32 would save no time."""
        if not self.operator.kernel.is_radial or self.stored is not None or self.rows < SINGLE_ROWS:
            return math.inf
        sample = self.matrix(np.linspace(0, self.rows - 1, SAMPLE_ROWS).astype(np.intp))
        squares = (np.tril(sample, -1) ** 2).sum() / math.comb(SAMPLE_ROWS, 2) + 1 / self.rows
        return 2 * float(np.finfo(np.float32).eps) * math.sqrt(squares)

    def rank_at(self, effort: int) -> int:
        """Return the most pivots of the factor. Each step of `effort` doubles them."""
        usual = math.sqrt(FACTOR_PRODUCTS / self._products_at_rank_one)
        fitting = budget(FACTOR_VALUES) // (2 * self.rows) + 1
        return min(math.ceil(usual * 2**effort), self.rows, fitting)

    def low_rank(self, effort: int) -> LowRank:
        """Return the factor for this effort. Solvers take as much of it as they need."""
        rank = self.rank_at(effort)
        if rank not in self._low_ranks:
            self._low_ranks.clear()  # to free their memory first
            self._neighbourhoods.clear()
            rng = np.random.default_rng(0)  # the pivots change only the speed
            enough = partial(self._is_enough, effort)
            self._low_ranks[rank] = pivoted_cholesky(
                self.operator, rank, rng, self.threads, self.weights, enough
            )
        return self._low_ranks[rank]

    def _is_enough(self, effort: int, means: Doubles) -> bool:
        """Tell whether a factor has cost more than lengthening it could save in iterations.

        Vecchia's blocks bound the iterations, and gain only as fast as the means still fall.
        """
        curvature_ratio = self.weights.sum() / max(self._penalty, 1e-100 * self.weights.sum())
        iterations = USUAL_DIGITS * iterations_per_digit(means, curvature_ratio)[-1]
        fall = math.log2(max(means[len(means) // 2], 1e-300) / max(means[-1], 1e-300))
        if self.operator.kernel.is_radial:
            iterations = min(iterations, FACTOR_PRODUCTS * fall + 1)
        return bool(self._products_at_rank_one * len(means) ** 2 > 0.6 * iterations * 4**effort)

    def neighbourhoods(self, effort: int, block: int) -> Neighbourhoods:
        """Return the blocks of near rows, for the factor of this effort."""
        low_rank = self.low_rank(effort)
        key = (self.rank_at(effort), block)
        if key not in self._neighbourhoods:
            self._neighbourhoods[key] = Neighbourhoods(
                self.operator, low_rank.factor, block, self._normals > 1, self.threads
            )
        return self._neighbourhoods[key]
