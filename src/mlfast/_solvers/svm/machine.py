"""A fitted support vector machine as plain arrays, in scikit-learn's layout, and its decisions.

The layout is LIBSVM's (Chang and Lin, 2011), which separates many classes one against one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.finite import is_finite
from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._kernel.formula import Formula, Kernel, UserFunction
from mlfast._kernel.operator import SINGLE_ROWS, Expansion
from mlfast._kernel.sums import KernelSums
from mlfast._kernel.tiles.planning import ESTIMATE, PAIRED, SINGLE, Precision
from mlfast._linalg.multiply import multiply
from mlfast._runtime.lazy import Lazy
from mlfast._solvers.svm.tally import count_votes, join_pairs

Reduction: TypeAlias = Callable[[Doubles], NDArray[Any]]

# Many classes give many sums for each row. Rows go in batches that hold this many.
BATCH_SUMS = 1 << 19
# Signs are tried in float32 only if few rows will be left unsettled: no bound on its error may pass
# this. The decisions of the rows nearest to a boundary lie between -1 and 1. A looser precision
# recomputes fewer entries, so it is tried first.
MOST_ERRORS = {PAIRED: 0.6, ESTIMATE: 0.2, SINGLE: 0.5}
# Sparse weights are made dense for predictions if that multiplies their entries by at most this.
DENSE_GROWTH = 8


class SupportVectors(NamedTuple):
    """The arrays of a machine.

    The support vectors come in groups of `counts`. With three or more classes there is a group for
    each, and `dual[j - (j > i)]` holds the coefficients of class i's vectors against class j.
    Otherwise `dual` has one row.
    """

    support: Indices
    vectors: Matrix
    counts: Indices
    dual: Doubles
    intercepts: Doubles
    coef: Matrix | None  # the primal weights, for the linear kernel


def pair_columns(classes: int) -> tuple[Indices, Indices]:
    """Return where the two halves of each pair's decision lie, among the groups' sums in a row."""
    first, second = np.triu_indices(classes, 1)
    others = classes - 1
    return first * others + second - 1, second * others + first


class Machine:
    """z = θ₀ + K θ, for one decision or for every pair of classes."""

    def __init__(self, kernel: Kernel, solution: SupportVectors) -> None:
        self.kernel = kernel
        self._solution = solution
        self.classes = len(solution.dual) + 1
        ends = accumulate(solution.counts.tolist()) if self.classes > 2 else [len(solution.support)]
        self._groups = [slice(*bounds) for bounds in pairwise([0, *ends])]
        self._weights = [solution.dual[:, group].T.copy() for group in self._groups]
        self._rough: dict[Precision, tuple[list[Expansion], Doubles]] = {}
        self._exact = [
            KernelSums(kernel, solution.vectors[group], weights, 1)
            for group, weights in zip(self._groups, self._weights, strict=True)
            if isinstance(kernel, Formula) and not kernel.is_linear
        ]

    def decide(
        self,
        X: Matrix,
        threads: int,
        reduce: Reduction | None = None,
        signs: bool = False,
    ) -> NDArray[Any]:
        """Return a column of z for each decision, or what `reduce` makes of each batch of them.

        With `signs`, only the sign of a lone z need be right, or the class with the most votes.
        """
        step = BATCH_SUMS // self.classes**2 + 1
        if X.shape[0] > step:
            batches = (X[start : start + step] for start in range(0, X.shape[0], step))
            return np.concatenate([self.decide(batch, threads, reduce, signs) for batch in batches])
        z = self._settled(X, threads, list(MOST_ERRORS) if signs else [])
        if not self.kernel.is_radial and not is_finite(z):
            raise ValueError("The kernel overflows on X: its values are too large for this model.")
        return z if reduce is None else reduce(z)

    def _settled(self, X: Matrix, threads: int, precisions: list[Precision]) -> Doubles:
        """Try each precision on the rows that the earlier ones leave in doubt, and then float64."""
        for place, precision in enumerate(precisions if self._float32_pays(X.shape[0]) else []):
            expansions, errors = self._rough_sums(precision)
            if not expansions:
                continue
            z = self._sums(X, expansions, threads) + self._solution.intercepts
            if len(unsettled := np.flatnonzero(~self._is_settled(z, errors))):
                finer = precisions[place + 1 :] if precision.paired else []
                z[unsettled] = self._settled(X[unsettled], threads, finer)
            return z
        z = self._sums(X, self._exact, threads)
        z += self._solution.intercepts
        return z

    def _is_settled(self, z: Doubles, errors: Doubles | float) -> NDArray[np.bool_]:
        """A class that surely wins all its pairs has the most votes, whatever the others do."""
        is_sure = abs(z) > errors
        settled: NDArray[np.bool_] = np.asarray(is_sure.all(axis=1))
        if self.classes > 2 and len(rows := np.flatnonzero(~settled)):
            # With each doubtful pair given one way and then the other, it is unbeaten both times.
            first, second = (
                count_votes(np.where(is_sure[rows], z[rows], side), self.classes)
                for side in (1.0, -1.0)
            )
            settled[rows] = (np.minimum(first, second) == self.classes - 1).any(axis=1)
        return settled

    def _float32_pays(self, rows: int) -> bool:
        if rows < SINGLE_ROWS or not self.kernel.is_radial:
            return False
        return any(sums.operator().single_pays(rows) for sums in self._exact)

    def _rough_sums(self, precision: Precision) -> tuple[list[Expansion], Doubles]:
        """Return the expansions, or none if they would settle too little, and each z's error."""
        if precision not in self._rough:
            self._rough[precision] = self._expand(precision)
        return self._rough[precision]

    def _expand(self, precision: Precision) -> tuple[list[Expansion], Doubles]:
        totals = [abs(weights).sum(axis=0)[None] for weights in self._weights]
        operators = [sums.operator() for sums in self._exact]
        if precision.paired:
            pays = all(operator.pairs_pay(BATCH_SUMS) for operator in operators)
        else:
            pays = not any(operator.recomputes_often(precision, 1) for operator in operators)
        if not pays:
            return [], np.empty(0)
        parts = zip(operators, self._weights, strict=True)
        expansions = [operator.expansion(weights, 1, precision) for operator, weights in parts]
        bounds = zip(expansions, totals, strict=True)
        errors = self._by_pair([min(each.error(), 1e100) * total for each, total in bounds])[0]
        return expansions if errors.max() < MOST_ERRORS[precision] else [], errors

    @Lazy
    def _slopes(self) -> Matrix:
        """The primal weights by column: dense, which is quicker, unless that is far larger."""
        coef: Any = self._solution.coef
        is_dense = coef.shape[0] * coef.shape[1] <= DENSE_GROWTH * coef.size
        return as_dense(coef).T if is_dense else coef.T.tocsr()

    def _sums(
        self, X: Matrix, expansions: Sequence[Expansion | KernelSums], threads: int
    ) -> Doubles:
        solution = self._solution
        if expansions:
            sums = [expansion.dot(X, threads) for expansion in expansions]
        elif solution.coef is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                return multiply(X, self._slopes, threads)
        else:
            K: Matrix
            if isinstance(self.kernel, UserFunction):
                K = self.kernel(X, solution.vectors)
            else:
                K = X[:, solution.support]
            groups = zip(self._groups, self._weights, strict=True)
            sums = [multiply(K[:, at], weights, threads) for at, weights in groups]
        return self._by_pair(sums)

    def _by_pair(self, sums: list[Doubles]) -> Doubles:
        """Turn each group's sums against the other classes into one for each pair."""
        if self.classes == 2:
            return sums[0]
        return join_pairs(np.concatenate(sums, axis=1), self.classes)
