"""Check the shapes and the values of matrices, targets and weights."""

import math
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mlfast._data.finite import require_finite
from mlfast._data.scan import is_ready
from mlfast._data.types import Doubles, Floats, Matrix, is_sparse
from mlfast._validation.conversion import as_array, as_floats
from mlfast._validation.sparse import as_canonical_csr

# The options of a caller that reads the data where it lies, and meets NaN in its own pass.
IN_PLACE = {"keep_float32": True, "finite": False, "any_strides": True}


def check_matrix(
    X: Any,
    name: str = "X",
    *,
    keep_float32: bool = False,
    finite: bool = True,
    allow_empty: bool = False,
    any_strides: bool = False,
    n_jobs: int | None = 1,
) -> Floats:
    """Return X as a C-contiguous float64 matrix, without a copy if it already is one.

    A caller that passes `finite=False` meets NaN and inf in its own pass over X, and then calls
    `require_finite`. `allow_empty` admits a matrix with no rows. `any_strides` is for callers that
    read X in blocks: a Fortran-order or strided matrix is then not copied either.
    """
    array: Floats = X
    if is_ready(X, 2, finite, n_jobs):
        return array
    array = as_floats(X, name, keep_float32, any_strides, n_jobs)
    if array.ndim != 2 or not array.size:
        _check_shape(array.shape, name, allow_empty)
    if finite:
        require_finite(array, name, n_jobs=n_jobs)
    return array


def check_matrix_or_sparse(
    X: Any,
    name: str = "X",
    *,
    keep_float32: bool = False,
    finite: bool = True,
    allow_empty: bool = False,
    any_strides: bool = False,
    n_jobs: int | None = 1,
) -> Matrix:
    """Do as `check_matrix`, but return sparse input as CSR with sorted, distinct indices.

    Its three arrays are contiguous. `indices` and `indptr` are both int32 or both int64.
    """
    if is_ready(X, 2, finite, n_jobs):
        ready: Floats = X
        return ready
    if type(X) is np.ndarray or not is_sparse(X):
        return check_matrix(
            X,
            name,
            keep_float32=keep_float32,
            finite=finite,
            allow_empty=allow_empty,
            any_strides=any_strides,
            n_jobs=n_jobs,
        )
    _check_shape(X.shape, name, allow_empty)
    matrix: Matrix = as_canonical_csr(X, name, keep_float32, n_jobs)
    if finite:
        require_finite(matrix, name, n_jobs=n_jobs)
    return matrix


def check_vector(
    values: Any,
    name: str,
    length: int | None = None,
    *,
    allow_matrix: bool = False,
    finite: bool = True,
    keep_float32: bool = False,
    any_strides: bool = False,
) -> Floats:
    """Return targets or coefficients as a contiguous float64 vector of the given length.

    A single column is flattened. With `allow_matrix`, a matrix of `length` rows stays a matrix.
    The other options are those of `check_matrix`.
    """
    array: Floats = values
    if is_ready(values, 1, finite, 1) and length in (None, len(array)):
        return array
    array = as_floats(values, name, keep_float32, any_strides)
    if array.ndim != 1 and not (allow_matrix and array.ndim == 2 and array.shape[1]):
        array = flatten_column(array, name)
    if length is not None and len(array) != length:
        refuse_length(array, name, length)
    if finite:
        require_finite(array, name)
    return array


def check_levels(levels: Any, name: str) -> Doubles:
    """Return one or more shares, each above 0 and below 1, as a vector."""
    given = np.atleast_1d(as_array(levels, name))
    if given.ndim != 1 or not len(given):
        raise ValueError(
            f"{name} must be a list of one or more numbers, not of shape {given.shape}."
        )
    shares = check_vector(given, name, len(given))
    if len(outside := shares[(shares <= 0) | (shares >= 1)]):
        raise ValueError(f"{name} must lie between 0 and 1, not {outside[0]:g}.")
    return shares


def check_sample_weight(
    sample_weight: Any, n_rows: int, *, allow_all_zero: bool = False
) -> Doubles | None:
    """Return None, or one weight for each row: none negative, and their sum finite and positive.

    `allow_all_zero` is for one chunk of a larger table.
    """
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, float(sample_weight))
    weights = check_vector(sample_weight, "sample_weight", n_rows)
    if n_rows and weights.min() < 0:
        row = weights.argmin()
        raise ValueError(f"sample_weight must not be negative, but row {row} has {weights[row]}.")
    largest = float(weights.max(initial=0.0))
    if math.isinf(largest * n_rows):
        raise ValueError(f"sample_weight is too large to be summed: it reaches {largest}.")
    if not largest and not allow_all_zero:
        raise ValueError("sample_weight is zero for every row: at least one must be positive.")
    return weights


def realigned(value: Any) -> Any:
    """Return arrays, or tuples of them, fit for native code: a network buffer may be unaligned."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(realigned, value))
    if is_sparse(value):
        return as_canonical_csr(value, "X", keep_float32=True)
    return np.require(value, requirements="A") if isinstance(value, np.ndarray) else value


def refuse_length(array: NDArray[Any], name: str, length: int) -> NoReturn:
    raise ValueError(f"{name} has length {len(array)}, but length {length} is needed to match.")


def flatten_column(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.ndim != 2 or array.shape[1] != 1:
        raise ValueError(f"{name} should be a 1d array, but has shape {array.shape}.")
    return array[:, 0]


def _check_shape(shape: tuple[int, ...], name: str, allow_empty: bool) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must have two dimensions, rows and features, but has shape {shape}. Reshape "
            "your data: reshape(-1, 1) makes one feature, and reshape(1, -1) one row."
        )
    if not shape[1]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    if not shape[0] and not allow_empty:
        raise ValueError(f"{name} has no rows (shape={shape}); at least one is needed.")
