"""A caller's rows times a model's weights, on no more threads than the caller allows.

BLAS would use every core, so it gets only the products that are too small for it to thread.
"""

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.types import FLOAT64, Doubles, Floats, Matrix
from mlfast._linalg.dense import product
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count

# OpenBLAS keeps to one thread below 9,216 multiplications, and there it has the least overhead.
SERIAL_BLAS_WORK = 9000
# Entries of X in a task: 4 MB of contiguous float64, which take long beside Python's overhead.
BLOCK_ENTRIES = 1 << 19


def multiply(X: Matrix, weights: Matrix, n_jobs: int | None) -> Doubles:
    """Return X @ weights, dense and in float64. X is read in place, and `weights` may be 1-D."""
    if not (isinstance(X, np.ndarray) and isinstance(weights, np.ndarray)):
        return as_dense(X @ weights)
    if len(X) * weights.size <= SERIAL_BLAS_WORK:
        with blas_call():
            return np.ascontiguousarray(X, FLOAT64) @ weights
    columns = np.asarray(weights, FLOAT64).reshape(len(weights), -1)
    threads = thread_count(n_jobs)
    if len(X) == 1:  # as the vector of the product, so that the weights are not packed
        result = product(columns.T, np.ascontiguousarray(X.T, FLOAT64), threads)
    elif X.size <= BLOCK_ENTRIES:
        result = product(np.ascontiguousarray(X, FLOAT64), columns, threads)
    else:
        result = _in_blocks(X, columns, threads)
    return result.reshape(len(X), *weights.shape[1:])


def _in_blocks(X: Floats, columns: Doubles, threads: int) -> Doubles:
    step = 1 + BLOCK_ENTRIES // X.shape[1]
    result = np.empty((len(X), columns.shape[1]))

    def fill(start: int) -> None:
        block = np.ascontiguousarray(X[start : start + step], FLOAT64)
        result[start : start + step] = product(block, columns, 1)

    parallel_map(fill, range(0, len(X), step), threads)
    return result
