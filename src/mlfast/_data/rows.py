"""The few operations on validated rows that differ between dense and CSR matrices.

The solvers call these, and so never ask which they have.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, TypeVar

import numpy as np

from mlfast._data.types import FLOAT64, Doubles, Floats, Indices, Matrix
from mlfast._runtime.pages import mapped
from mlfast._runtime.pool import parallel_map

Result = TypeVar("Result")

# A band of this many values stays in L2, and NumPy takes long enough on it to hide Python's part.
BAND_VALUES = 1 << 16
# The processor keeps track of this many columns' pages at once.
TURNED_COLUMNS = 64


def in_bands(function: Callable[[slice], Result], like: Any, threads: int) -> list[Result]:
    """Return `function(band)` for each band of the rows of an array `like` this, on the pool."""
    step = BAND_VALUES * len(like) // (like.size or 1) + 1
    bands = [slice(start, start + step) for start in range(0, len(like), step)]
    return parallel_map(function, bands, threads)


def in_waves(
    function: Callable[[Any], Result], items: Sequence[Any], threads: int
) -> Iterator[Result]:
    """Do as `parallel_map`, but hold no more results than there are threads."""
    for start in range(0, len(items), threads):
        yield from parallel_map(function, items[start : start + threads], threads)


def by_rows(X: Floats, dtype: Any, threads: int) -> Floats:
    """Return a large matrix's C-contiguous copy. One that lies by columns is turned in tiles."""
    out: Floats = mapped(np.empty(X.shape, dtype), threads)
    is_turned = abs(X.strides[0]) < abs(X.strides[1])
    width = min(TURNED_COLUMNS, X.shape[1]) if is_turned else X.shape[1]
    height = BAND_VALUES // width + 1

    def fill(corner: tuple[int, int]) -> None:
        tile = slice(corner[0], corner[0] + height), slice(corner[1], corner[1] + width)
        out[tile] = X[tile]

    parallel_map(fill, product(range(0, len(X), height), range(0, X.shape[1], width)), threads)
    return out


def as_doubles(X: Matrix, threads: int = 1) -> Matrix:
    """Return the rows in contiguous float64, without a copy if they already are."""
    if not isinstance(X, np.ndarray):
        return X if X.dtype == FLOAT64 else with_values(X, X.data.astype(FLOAT64))
    if X.size <= BAND_VALUES or X.ndim != 2 or (X.dtype == FLOAT64 and X.flags.c_contiguous):
        return np.ascontiguousarray(X, FLOAT64)
    return by_rows(X, FLOAT64, threads)


def with_values(X: Any, values: Floats) -> Any:
    """Return a CSR matrix that stores these values, and shares the indices of X."""
    matrix = copy.copy(X)
    matrix.data = values
    return matrix


def as_dense(X: Any) -> Doubles:
    return np.asarray(X if isinstance(X, np.ndarray) else X.toarray())


def take_rows(X: Matrix, rows: Indices, threads: int = 1, dtype: Any = None) -> Matrix:
    """Return X[rows], in this `dtype`. For short dense rows, `take` is several times as quick."""
    if not isinstance(X, np.ndarray):
        return X[rows].astype(dtype or X.dtype, copy=False)
    if not X.flags.c_contiguous:  # `take` would first copy all of X
        return np.ascontiguousarray(X[rows], dtype)
    if len(rows) * X.shape[1] <= BAND_VALUES:
        return np.asarray(X.take(rows, axis=0), dtype)
    out = mapped(np.empty((len(rows), X.shape[1]), dtype or X.dtype), threads)
    in_bands(lambda band: np.copyto(out[band], X.take(rows[band], axis=0)), out, threads)
    return out


def stack_rows(parts: Sequence[Any]) -> Any:
    """Return the parts one below the other: CSR, if any of them is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.vstack(parts)
    from scipy.sparse import vstack

    return vstack(parts, "csr")


def values_per_row(X: Matrix) -> int:
    """Return about how many values a row stores: at least 1."""
    return int(X.shape[1] if isinstance(X, np.ndarray) else X.nnz // max(X.shape[0], 1) + 1)


def squared_norms(X: Any) -> Doubles:
    """Return ‖x‖² for each row, in float64."""
    with np.errstate(over="ignore"):
        if isinstance(X, np.ndarray):
            return np.asarray(np.einsum("ij,ij->i", X, X, dtype=FLOAT64))
        return np.ravel(X.astype(FLOAT64, copy=False).power(2).sum(axis=1))


def column_spreads(X: Matrix) -> Doubles:
    """Return about the range of each column, in any order. Columns of zeros may be left out."""
    if isinstance(X, np.ndarray):
        return np.asarray(np.ptp(X, axis=0))
    columns, positions = np.unique(X.indices, return_inverse=True)
    spreads = np.zeros(len(columns))
    np.maximum.at(spreads, positions, abs(X.data))
    return spreads


def rows_that_count(weights: Doubles) -> Indices:
    """Return the rows for a system. A smaller weight is nothing, and cannot be divided by."""
    return np.flatnonzero(weights > 1e-100 * weights.max())
