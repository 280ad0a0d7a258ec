"""The rows that a support vector machine is trained on, with repeated rows merged.

Copies of a row share one coefficient, whose bound is the sum of theirs. That is the same problem
with fewer rows, and it makes whole-number weights and repeats the very same computation.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mlfast._blas import blas_call
from mlfast._kernel.centring import about, central_row
from mlfast._kernel.compress import Compressed
from mlfast._kernel.formula import Kernel
from mlfast._kernel.planning import prefers_sparse, stored_as
from mlfast._kernel.repeats import group_repeats
from mlfast._kernel.training import PrecomputedKernel, TrainingKernel
from mlfast._svm.machine import Indices, KernelFunction, Solution, call_kernel
from mlfast._validation import FLOAT64, Doubles, Matrix


class TrainingSet:
    """The distinct (row, label) pairs among the rows of X that have weight, in a shuffled order.

    Attributes
    ----------
    distinct : matrix
        Those rows, in the storage that suits them. Not for a precomputed kernel.
    first : ndarray
        The row of X at which each first occurs.
    """

    def __init__(
        self, X: Matrix, labels: Doubles, weights: Doubles, kernel: Kernel, threads: int
    ) -> None:
        self.X = X
        used = np.flatnonzero(weights)
        if kernel.name == "precomputed":
            self._order, self._starts = used, np.arange(len(used))
            self.first, self.distinct = used, X
        else:
            stored: Any = X
            if kernel.name != "callable":
                stored = stored_as(X, prefers_sparse(kernel, X, FLOAT64), threads)
            self._order, self._starts = group_repeats(stored, labels, used, threads)
            self.first = self._order[self._starts]
            if isinstance(stored, Compressed):
                stored = csr_array(stored[:3], shape=stored.shape)
            dense = isinstance(stored, np.ndarray)
            self.distinct = stored.take(self.first, axis=0) if dense else stored[self.first]
        self._copies = np.concatenate([self._starts[1:], [len(self._order)]]) - self._starts

    def totals(self, weights: Doubles) -> Doubles:
        """Return the total of `weights` over the copies of each distinct row."""
        return np.add.reduceat(weights[self._order], self._starts)

    def to_copies(self, values: Indices) -> Indices:
        """Give each row of X the value of its distinct row, or -1 if it has no weight."""
        spread = np.full(self.X.shape[0], -1)
        spread[self._order] = np.repeat(values, self._copies)
        return spread

    def spread(self, coefs: Doubles, bounds: Doubles) -> tuple[Indices, Doubles]:
        """Share out coefficients, a column for each distinct row, among the rows of X.

        Earlier copies fill up to their `bounds` first, which keeps the support small. Return the
        rows that get any, ascending, and their columns.
        """
        kept = coefs.any(axis=0)
        copies = self._copies[kept]
        rows = self._order[np.repeat(kept, self._copies)]
        coefs = np.repeat(coefs[:, kept], copies, axis=1)
        if len(rows) > len(copies):
            own, total = bounds[rows], np.repeat(self.totals(bounds)[kept], copies)
            before = np.cumsum(own / total) - own / total
            before -= np.repeat(before[np.cumsum(copies) - copies], copies)
            share = np.clip(abs(coefs) - before * total, 0, own)
            coefs = np.copysign(np.where(abs(coefs) < total, share, own), coefs)
        ascending = np.flatnonzero(coefs.any(axis=0))
        ascending = ascending[rows[ascending].argsort()]
        return rows[ascending], coefs[:, ascending]


class Trainer:
    """A training set under one kernel: what every solve on it shares.

    With `centred`, a linear kernel is taken about a central row. Coefficients that sum to 0 give
    the same model about any point, and an offset then costs no digits.
    """

    def __init__(
        self,
        rows: TrainingSet,
        kernel: Kernel,
        function: KernelFunction | None,
        centred: bool,
        threads: int,
    ) -> None:
        self.rows, self.kernel, self.function = rows, kernel, function
        self._centre: Doubles | None = None
        X = rows.distinct
        self.places = rows.first if kernel.name == "precomputed" else np.arange(len(rows.first))
        self.matrix: TrainingKernel | PrecomputedKernel
        if kernel.name == "precomputed":
            self.matrix = PrecomputedKernel(X, "X")  # type: ignore[arg-type]
        elif function is not None:
            self.matrix = PrecomputedKernel(call_kernel(function, X, X), "kernel(X, X)")
        else:
            if centred and kernel.name == "linear":
                self._centre = central_row(X)
                X = self._about_centre(X)
            self.matrix = TrainingKernel(kernel, X, threads)

    def solution(
        self, support: Indices, counts: Indices, dual: Doubles, intercepts: Doubles
    ) -> Solution:
        """Complete the arrays of a machine with its support vectors and primal weights."""
        if self.kernel.name == "precomputed":
            return Solution(support, np.empty((0, 0)), counts, dual, intercepts, None)
        vectors = self.rows.X[support].astype(FLOAT64, copy=False)
        coef = None
        if self.kernel.name == "linear":
            with blas_call():
                coef = _primal_weights(self._about_centre(vectors), counts, dual)
                if self._centre is not None:
                    intercepts = intercepts - coef @ self._centre
        return Solution(support, vectors, counts, dual, intercepts, coef)

    def _about_centre(self, X: Matrix) -> Matrix:
        return X if self._centre is None else about(X, self._centre)


def _primal_weights(vectors: Matrix, counts: Indices, dual: Doubles) -> Doubles:
    if len(dual) == 1:
        return np.asarray(dual @ vectors)
    ends = np.cumsum(counts)
    sums = np.array([dual[:, a:b] @ vectors[a:b] for a, b in zip(ends - counts, ends, strict=True)])
    first, second = np.triu_indices(len(counts), 1)
    return np.asarray(sums[first, second - 1] + sums[second, first])
