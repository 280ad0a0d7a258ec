"""A fitted support vector machine as plain arrays, in scikit-learn's layout, and its decisions."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Indices, Matrix
from mlfast._kernel.expansion import Expansion
from mlfast._kernel.formula import Formula, Kernel, UserFunction
from mlfast._runtime.blas import blas_call

Rough: TypeAlias = tuple[list[Expansion], Doubles]

# Many classes give many sums for each row. Rows go in batches that hold this many.
BATCH_SUMS = 1 << 19
# Signs are tried in float32 if there are rows and kernel entries enough to pay for preparing that,
ROUGH_ROWS, ROUGH_ENTRIES = 256, 1 << 19
# and if few rows will be in doubt: the bounds on its error must add up to less than this. The
# decisions of the rows nearest to a boundary lie between -1 and 1.
ROUGH_DOUBT = 0.5
NO_ROUGH: Rough = [], np.empty(0)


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
    coef: Doubles | None  # the primal weights, for the linear kernel


class Machine:
    """z = θ₀ + K θ, for one decision or for every pair of classes."""

    def __init__(self, kernel: Kernel, solution: SupportVectors) -> None:
        self.kernel, self._solution = kernel, solution
        self.classes = len(solution.dual) + 1
        ends = np.cumsum(solution.counts) if self.classes > 2 else [len(solution.support)]
        self._groups = [slice(*bounds) for bounds in pairwise([0, *ends])]
        self._weights = [np.ascontiguousarray(solution.dual[:, group].T) for group in self._groups]
        self._exact = self._expansions(FLOAT64)
        self._rough: Rough | None = None

    def decide(
        self,
        X: Matrix,
        threads: int,
        reduce: Callable[[Doubles], NDArray[Any]] | None = None,
        signs: bool = False,
    ) -> NDArray[Any]:
        """Return a column of z for each decision, or what `reduce` makes of each batch of them.

        With `signs`, nothing but the sign of each z need be right.
        """
        step = BATCH_SUMS // self.classes**2 + 1
        if X.shape[0] > step:
            batches = (X[start : start + step] for start in range(0, X.shape[0], step))
            return np.concatenate([self.decide(batch, threads, reduce, signs) for batch in batches])
        rough, doubt = self._in_float32(X.shape[0]) if signs else NO_ROUGH
        z = self._sums(X, rough or self._exact, threads)
        z += self._solution.intercepts
        if rough and len(doubtful := np.flatnonzero(~(abs(z) > doubt).all(axis=1))):
            z[doubtful] = self.decide(X[doubtful], threads)
        if not self.kernel.is_radial and not np.isfinite(z).all():
            raise ValueError("The kernel overflows on X: its values are too large for this model.")
        return z if reduce is None else reduce(z)

    def _expansions(self, dtype: np.dtype[Any]) -> list[Expansion]:
        return [
            Expansion(self.kernel, self._solution.vectors[group], weights, dtype=dtype)
            for group, weights in zip(self._groups, self._weights, strict=True)
            if isinstance(self.kernel, Formula) and not self.kernel.is_linear
        ]

    def _in_float32(self, rows: int) -> Rough:
        """Return the expansions, or none if they would not pay, and each decision's error bound."""
        if rows < ROUGH_ROWS or rows * len(self._solution.support) < ROUGH_ENTRIES:
            return NO_ROUGH
        if self._rough is None and self.kernel.is_radial:
            rough = self._expansions(FLOAT32)
            error = max(expansion.dot_error() for expansion in rough)
            totals = self._by_pair([abs(weights).sum(axis=0)[None] for weights in self._weights])
            pays = error < 0.01 and error * totals.sum() < ROUGH_DOUBT
            self._rough = (rough, error * totals[0]) if pays else NO_ROUGH
        return self._rough or NO_ROUGH

    def _sums(self, X: Matrix, expansions: list[Expansion], threads: int) -> Doubles:
        solution = self._solution
        if expansions:
            sums = [expansion.dot(X, threads) for expansion in expansions]
        elif solution.coef is not None:
            with np.errstate(over="ignore", invalid="ignore"), blas_call():
                return np.asarray(X @ solution.coef.T)
        else:
            K: Matrix
            if isinstance(self.kernel, UserFunction):
                K = self.kernel(X, solution.vectors)
            else:
                K = X[:, solution.support]
            with blas_call():
                sums = [K[:, at] @ w for at, w in zip(self._groups, self._weights, strict=True)]
        return self._by_pair(sums)

    def _by_pair(self, sums: list[Doubles]) -> Doubles:
        """Turn each group's sums against the other classes into one for each pair."""
        if self.classes == 2:
            return sums[0]
        first, second = np.triu_indices(self.classes, 1)
        stacked = np.concatenate(sums, axis=1)
        others = self.classes - 1
        return stacked[:, first * others + second - 1] + stacked[:, second * others + first]
