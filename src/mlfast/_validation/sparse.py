"""Read any SciPy sparse format as CSR whose indices native code may trust."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import with_values
from mlfast._validation.conversion import as_floats, check_kind
from mlfast._validation.indices import scan_indices


def as_canonical_csr(X: Any, name: str, keep_float32: bool, n_jobs: int | None = 1) -> Any:
    """Return a sparse matrix of any size as CSR, without looking at its values."""
    check_kind(X.dtype, name)
    # SciPy's own conversions trust the indices, so they are checked first.
    if X.format in ("csc", "bsr"):
        _checked_indices(X, name, n_jobs)
    elif X.format != "csr" and not _is_well_formed(X):
        _refuse(name)
    X = X.tocsr()
    # The caller's matrix may remember being sorted when it no longer is.
    starts, indices, is_canonical = _checked_indices(X, name, n_jobs)
    matrix = with_values(
        X, np.require(X.data[: len(indices)], X.dtype.newbyteorder("="), ["A", "C"])
    )
    matrix.indptr, matrix.indices = starts, indices
    if is_canonical:
        matrix.has_canonical_format = True
    else:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = as_floats(matrix.data, name, keep_float32, False)
    return matrix


def _checked_indices(
    X: Any, name: str, n_jobs: int | None
) -> tuple[NDArray[Any], NDArray[Any], bool]:
    """Return a compressed format's two arrays in one type, and whether each row's indices rise."""
    rows, columns = X.shape[::-1] if X.format == "csc" else X.shape
    if X.data.ndim != (3 if X.format == "bsr" else 1):
        _refuse(name)
    if X.format == "bsr":
        rows, columns = rows // X.blocksize[0], columns // X.blocksize[1]
    if not (_is_index(X.indptr) and _is_index(X.indices) and len(X.indptr) == rows + 1):
        _refuse(name)
    is_short = X.indptr.dtype == X.indices.dtype == np.int32 and max(X.shape) < 2**31
    starts, indices = (
        np.require(part, np.int32 if is_short else np.int64, ["A", "C"])
        for part in (X.indptr, X.indices[: len(X.data)])
    )
    fits, is_canonical = scan_indices(starts, indices, columns, n_jobs)
    if not fits:
        _refuse(name)
    return starts, indices[: starts[-1]], is_canonical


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
    return True  # DOK is converted through COO, whose constructor checks the indices


def _is_index(index: NDArray[Any]) -> bool:
    return index.ndim == 1 and index.dtype.kind in "iu"


def _within(index: NDArray[Any], size: int) -> bool:
    return _is_index(index) and (not index.size or bool(index.min() >= 0 and index.max() < size))


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name} is a malformed sparse matrix: its indices do not fit its shape.")
