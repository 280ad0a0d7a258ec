"""A fitted model's sums Σ weights[j] k(x, Y[j]), by whichever way suits the number of rows x."""

import numpy as np

from mlfast._data.types import FLOAT64, Doubles, Matrix
from mlfast._kernel.direct import DirectSums
from mlfast._kernel.formula import Formula
from mlfast._kernel.operator import Expansion, KernelOperator


class KernelSums:
    """The operator is prepared only when a call needs it. Any number of threads may share one."""

    _operator: KernelOperator | None = None
    _expansion: Expansion | None = None

    def __init__(self, kernel: Formula, Y: Matrix, weights: Doubles, threads: int) -> None:
        self.kernel, self.Y, self.weights, self._threads = kernel, Y, weights, threads
        self._direct = DirectSums(kernel, Y, weights) if isinstance(Y, np.ndarray) else None

    def operator(self) -> KernelOperator:
        """Threads that race may each prepare one, which is better than waiting for a lock."""
        if self._operator is None:
            self._operator = KernelOperator(self.kernel, self.Y, self._threads)
        return self._operator

    def dot(self, X: Matrix, threads: int) -> Doubles:
        """Return a column of sums for each column of the weights."""
        direct = self._direct
        if direct is not None and isinstance(X, np.ndarray) and 0 < len(X) <= direct.most_rows:
            sums = direct.dot(np.ascontiguousarray(X, FLOAT64))
            if sums is not None:
                return sums
        if self._expansion is None:
            self._expansion = self.operator().expansion(self.weights, self._threads)
        return self._expansion.dot(X, threads)
