"""The spread of a Gaussian process: the root of alpha + 1 - kᵀ(K + alpha / w)⁻¹k."""

from __future__ import annotations

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import substitute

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
