"""How far a new observation may lie from a kernel ridge prediction.

The shape is a Gaussian process's: the variance is amplitude · (alpha + 1 - kᵀ(K + alpha / w)⁻¹k).
The amplitude and the quantiles come from errors on held-out rows, each over its own such spread.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import substitute

# The process is conditioned on at most this many rows, whose factor takes 200 MB and a second.
PROCESS_ROWS = 5000
# New rows at a time, so that memory does not grow with their number.
BATCH_ROWS = 768


class Process:
    """A Gaussian process of amplitude 1 that has seen the rows Z."""

    def __init__(
        self, kernel: Formula, Z: Doubles, weights: Doubles, alpha: float, threads: int
    ) -> None:
        self._operator, self._alpha = KernelOperator(kernel, Z, threads), alpha
        self._root = without_subnormals(kernel, self._operator.matrix(None, threads))
        self._root.flat[:: len(Z) + 1] += alpha / weights
        Cholesky(self._root, np.zeros(len(Z)), threads)

    def spreads(self, Z: Doubles, threads: int) -> Doubles:
        """Return the standard deviation of a new observation at each row."""
        explained = np.empty(len(Z))
        for start in range(0, len(Z), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            entries = self._operator.matrix(Z[rows], threads)
            whitened = np.ascontiguousarray(without_subnormals(self._operator.kernel, entries).T)
            substitute(self._root, whitened, threads)
            explained[rows] = np.einsum("ij,ij->j", whitened, whitened)
        return np.sqrt(self._alpha + np.maximum(1 - explained, 0))


class Errors:
    """The sizes of held-out errors, each over its spread. With none, nothing bounds an error."""

    def __init__(self, sizes: Doubles, weights: Doubles) -> None:
        if not len(sizes):
            self.typical = math.inf
            return
        order, shares = sizes.argsort(), weights / weights.sum()
        self._sizes, largest = sizes[order], float(sizes.max()) or 1.0
        self.typical = largest * float(np.sqrt((shares * (sizes / largest) ** 2).sum()))
        # A new error is as likely to fall in any of the n + 1 gaps that n errors leave.
        self._levels = shares[order].cumsum() / (1 + (shares**2).sum())

    def bound(self, coverage: float) -> float:
        """Return the size that this share of new errors stay within."""
        if self.typical == math.inf:
            return math.inf
        if coverage <= self._levels[-1]:
            return float(np.interp(coverage, np.r_[0, self._levels], np.r_[0, self._sizes]))
        # Beyond the evidence, the tail is taken to be normal.
        wanted, known = (NormalDist().inv_cdf((1 - p) / 2) for p in (coverage, self._levels[-1]))
        return float(self._sizes[-1] * wanted / known)
