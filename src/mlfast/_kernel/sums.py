"""A fitted model's sums Σ weights[j] k(x, Y[j]), by whichever way suits the number of rows x."""

import numpy as np

from mlfast._data.types import FLOAT64, Doubles, Matrix
from mlfast._kernel.direct import DirectSums
from mlfast._kernel.formula import Formula
from mlfast._kernel.operator import BATCH_VALUES, Expansion, KernelOperator
from mlfast._kernel.tiles.planning import DOUBLE, Precision
from mlfast._linalg.dense import add_product

# With this many sums, the product with the weights is most of the work, and is best done apart.
MANY_SUMS = 192
FEWEST_STORED_ROWS = 192


class KernelSums:
    """The operator is prepared only when a call needs it. Any number of threads may share one."""

    _operator: KernelOperator | None = None
    _expansion: Expansion | None = None

    def __init__(
        self,
        kernel: Formula,
        Y: Matrix,
        weights: Doubles,
        threads: int,
        precision: Precision = DOUBLE,
    ) -> None:
        self._precision = precision
        self.kernel, self.Y, self.weights, self._threads = kernel, Y, weights, threads
        self._direct = DirectSums(kernel, Y, weights) if isinstance(Y, np.ndarray) else None

    def operator(self) -> KernelOperator:
        """Threads that race may each prepare one, which is better than waiting for a lock."""
        if self._operator is None:
            self._operator = KernelOperator(self.kernel, self.Y, self._threads, self._precision)
        return self._operator

    def dot(self, X: Matrix, threads: int) -> Doubles:
        """Return a column of sums for each column of the weights."""
        direct = self._direct
        if direct is not None and isinstance(X, np.ndarray) and 0 < len(X) <= direct.most_rows:
            sums = direct.dot(np.ascontiguousarray(X, FLOAT64))
            if sums is not None:
                return sums
        if self.weights.shape[1] >= MANY_SUMS:
            return self._by_stored_entries(X, threads)
        if self._expansion is None:
            self._expansion = self.operator().expansion(self.weights, self._threads)
        return self._expansion.dot(X, threads)

    def _by_stored_entries(self, X: Matrix, threads: int) -> Doubles:
        sums = np.zeros((X.shape[0], self.weights.shape[1]))
        step = max(BATCH_VALUES // max(len(self.weights), 1), FEWEST_STORED_ROWS)
        for start in range(0, len(sums), step):
            entries = self.operator().matrix(X[start : start + step], threads)
            add_product(entries, self.weights, sums[start : start + step], threads)
        return sums
