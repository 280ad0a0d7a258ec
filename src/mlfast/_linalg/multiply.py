"""A caller's rows times a model's weights, on no more threads than the caller allows.

BLAS would use every core, so it gets none of these products.
"""

from typing import Any

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.types import FLOAT64, Doubles, Floats, Matrix
from mlfast._linalg.dense import add_product, product
from mlfast._linalg.few_rows import linear_scores
from mlfast._linalg.sparse import sparse_product
from mlfast._linalg.tiled_product import tiled_product
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count

# So many multiplications take less time in a plain loop than it takes to prepare the tiles.
PLAIN_WORK = 12_000
# Entries of X in a task: 4 MB of contiguous float64, which take long beside Python's overhead.
BLOCK_ENTRIES = 1 << 19
# Fewer rows would not pay for packing the weights.
FEWEST_BLOCK_ROWS = 128
# Ctrl-C waits for one of SciPy's sparse products, so each has about this many terms: 30 ms.
SPARSE_TERMS = 1e7


def has_few_rows(X: Matrix, weights: Doubles) -> bool:
    return isinstance(X, np.ndarray) and len(X) * weights.size <= PLAIN_WORK


def multiply(
    X: Matrix, weights: Matrix, n_jobs: int | None, offset: Doubles | float = 0.0
) -> Doubles:
    """Return X @ weights + offset, dense and in float64. `weights` may be 1-D."""
    if not isinstance(weights, np.ndarray):
        return as_dense(X @ weights) + offset
    if has_few_rows(X, weights):
        return linear_scores(X, weights, offset)
    columns = np.require(weights, FLOAT64, ["A", "E"]).reshape(len(weights), -1)
    threads = thread_count(n_jobs)
    if not isinstance(X, np.ndarray):
        result = sparse_product(X, columns, threads, offset=offset)
        return result.reshape(X.shape[0], *weights.shape[1:])
    if len(X) == 1:  # as the vector of the product, so that the weights are not packed
        result = product(columns.T, np.ascontiguousarray(X.T, FLOAT64), threads)
    elif columns.shape[1] == 1 and not (X.dtype == FLOAT64 and X.flags.c_contiguous):
        result = tiled_product(X, columns.ravel(), threads)
    elif columns.shape[1] > 1 and FEWEST_BLOCK_ROWS <= BLOCK_ENTRIES // sum(columns.shape) < len(X):
        return _in_blocks(X, columns, offset, threads)
    elif X.dtype == FLOAT64 and X.flags.f_contiguous and not X.flags.c_contiguous:
        result = product(X, columns, threads)  # a frame's values, which need no copy
    elif X.size <= BLOCK_ENTRIES:
        result = product(np.ascontiguousarray(X, FLOAT64), columns, threads)
    else:
        return _in_blocks(X, columns, offset, threads).reshape(len(X), *weights.shape[1:])
    result += offset
    return result.reshape(X.shape[0], *weights.shape[1:])


def row_products(X: Any, threads: int) -> Doubles:
    """Return XXᵀ, for rows in float64. It is symmetric bit for bit."""
    m = X.shape[0]
    gram = np.zeros((m, m))
    if isinstance(X, np.ndarray):
        add_product(X, X.T, gram, threads, lower=True)
    else:
        rows, columns = X.tocsr(), X.T.tocsr()
        terms = np.square(np.diff(columns.indptr), dtype=FLOAT64).sum()
        step = 1 + int(m * SPARSE_TERMS / (terms + m * m))
        for start in range(0, m, step):
            band = rows if step >= m else rows[start : start + step]
            (band @ columns).toarray(out=gram[start : start + step])
    return np.where(np.tri(m, dtype=bool), gram, gram.T)


def _in_blocks(X: Floats, columns: Doubles, offset: Doubles | float, threads: int) -> Doubles:
    """Convert a block of rows, multiply it and add the offset, while it is in the cache."""
    step = max(BLOCK_ENTRIES // 2 // sum(columns.shape), FEWEST_BLOCK_ROWS)
    result = np.zeros((len(X), columns.shape[1]))

    def fill(start: int) -> None:
        block, out = X[start : start + step], result[start : start + step]
        if columns.shape[1] == 1:
            out[:] = product(np.ascontiguousarray(block, FLOAT64), columns, 1)
        else:
            add_product(np.require(block, FLOAT64, "A"), columns, out, 1)
        out += offset

    parallel_map(fill, range(0, len(X), step), threads)
    return result
