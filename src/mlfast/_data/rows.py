"""The few operations on validated rows that differ between dense and CSR matrices.

The solvers call these, and so never ask which they have.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlfast._data.types import FLOAT64, Doubles, Indices, Matrix


def as_doubles(X: Matrix) -> Matrix:
    """Return the rows in contiguous float64, without a copy if they already are."""
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(X, FLOAT64)
    return X.astype(FLOAT64, copy=False)


def as_dense(X: Any) -> Doubles:
    return np.asarray(X if isinstance(X, np.ndarray) else X.toarray())


def take_rows(X: Matrix, rows: Indices) -> Matrix:
    """Return X[rows]. For short dense rows, `take` is several times as quick."""
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) else X[rows]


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
