"""Read any SciPy sparse format as CSR whose indices native code may trust."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._validation.conversion import as_floats, check_kind


def as_canonical_csr(X: Any, name: str, keep_float32: bool) -> Any:
    """Return a sparse matrix of any size as CSR, without looking at its values."""
    check_kind(X.dtype, name)
    # SciPy's own conversions trust the indices, so they are checked first.
    if not _is_well_formed(X):
        raise ValueError(f"{name} is a malformed sparse matrix: its indices do not fit its shape.")
    X = X.tocsr()
    count = X.indptr[-1]
    values = np.require(X.data[:count], X.dtype.newbyteorder("="), ["A", "C"])
    indices = [np.require(part, None, ["A", "C"]) for part in (X.indices[:count], X.indptr)]
    # A new matrix, because the caller's may remember being sorted when it no longer is.
    matrix = type(X)((values, *indices), shape=X.shape)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = as_floats(matrix.data, name, keep_float32, False)
    return matrix


def _is_well_formed(X: Any) -> bool:
    rows, columns = X.shape
    if X.format == "coo":
        return all(
            _within(index, size) and index.shape == X.data.shape
            for index, size in zip(X.coords, X.shape, strict=True)
        )
    if X.format == "lil":
        return len(X.rows) == len(X.data) == rows and all(
            len(index) == len(values) and all(0 <= column < columns for column in index)
            for index, values in zip(X.rows, X.data, strict=True)
        )
    if X.format == "dia":
        return bool(X.data.ndim == 2 and X.offsets.shape == X.data.shape[:1])
    if X.format == "dok":
        return True  # converted through COO, whose constructor checks the indices
    if X.data.ndim != (3 if X.format == "bsr" else 1):
        return False
    if X.format == "csc":
        rows, columns = columns, rows
    elif X.format == "bsr":
        rows, columns = rows // X.blocksize[0], columns // X.blocksize[1]
    starts = X.indptr
    return bool(
        starts.shape == (rows + 1,)
        and _within(starts, min(len(X.indices), len(X.data)) + 1)
        and starts[0] == 0
        and (starts[:-1] <= starts[1:]).all()
        and _within(X.indices[: starts[-1]], columns)
    )


def _within(index: NDArray[Any], size: int) -> bool:
    if index.ndim != 1 or index.dtype.kind not in "iu":
        return False
    return not index.size or bool(index.min() >= 0 and index.max() < size)
