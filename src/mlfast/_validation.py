"""Turn whatever a caller passes into what native code may trust, or say what is wrong with it.

Every array that leaves this module is aligned, in native byte order and of the stated type. It may
be the caller's own array, so it is never written to, and is copied before a model keeps it. Only
NumPy is imported. Several messages contain a phrase that scikit-learn's estimator checks look for.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[Any]  # float64, or float32 where the caller asked to keep it
Doubles: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = "Floats | csr_array[Any, tuple[int, int]]"
Option = TypeVar("Option")

FLOAT64 = np.dtype(np.float64)
FLOAT32 = np.dtype(np.float32)

# Entries tested for finiteness at a time: the mask of a block stays in L2.
FINITE_BLOCK = 1 << 17
# One-against-one training needs half a million models at this many classes.
MAX_CLASSES = 1024
# Up to this many, even a class for each row is cheap to fit and may be what the user meant.
FEW_CLASSES = 100


def is_sparse(X: object) -> bool:
    """Tell whether X is a SciPy sparse matrix or array."""
    return hasattr(type(X), "tocsr")


def check_matrix(
    X: Any,
    name: str = "X",
    *,
    keep_float32: bool = False,
    finite: bool = True,
    allow_empty: bool = False,
    any_strides: bool = False,
) -> Floats:
    """Return X as a C-contiguous float64 matrix, without a copy if it already is one.

    A caller that passes `finite=False` meets NaN and inf in its own pass over X, and then calls
    `require_finite`. `allow_empty` admits a matrix with no rows. `any_strides` is for callers that
    read X in blocks: a Fortran-order or strided matrix is then not copied either.
    """
    array = _as_floats(X, name, keep_float32, any_strides)
    if array.ndim != 2 or not array.size:
        _check_shape(array.shape, name, allow_empty)
    if finite:
        require_finite(array, name)
    return array


def check_matrix_or_sparse(
    X: Any,
    name: str = "X",
    *,
    keep_float32: bool = False,
    finite: bool = True,
    allow_empty: bool = False,
    any_strides: bool = False,
) -> Matrix:
    """Do as `check_matrix`, but return sparse input as CSR with sorted, distinct indices.

    Its three arrays are contiguous. `indices` and `indptr` are both int32 or both int64.
    """
    if type(X) is np.ndarray or not is_sparse(X):
        return check_matrix(
            X,
            name,
            keep_float32=keep_float32,
            finite=finite,
            allow_empty=allow_empty,
            any_strides=any_strides,
        )
    _check_shape(X.shape, name, allow_empty)
    matrix: Matrix = as_canonical_csr(X, name, keep_float32)
    if finite:
        require_finite(matrix, name)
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
    array = _as_floats(values, name, keep_float32, any_strides)
    if array.ndim != 1 and not (allow_matrix and array.ndim == 2 and array.shape[1]):
        array = _flatten_column(array, name)
    if length is not None and len(array) != length:
        _refuse_length(array, name, length)
    if finite:
        require_finite(array, name)
    return array


def require_finite(X: Matrix, name: str = "X", *, allow_nan: bool = False) -> None:
    """Raise a ValueError that locates the first NaN or inf in X; return if there is none."""
    values = X if isinstance(X, np.ndarray) else X.data
    if values.size <= FINITE_BLOCK and b"\0" not in np.isfinite(values).tobytes():
        return
    step = max(1, FINITE_BLOCK * len(values) // values.size)
    for start in range(0, len(values), step):
        block = values[start : start + step]
        good = ~np.isinf(block) if allow_nan else np.isfinite(block)
        if good.all():
            continue
        first = np.argwhere(~good)[0]
        cause = "NaN (a missing value)" if np.isnan(block[tuple(first)]) else "infinity"
        first[0] += start
        where = first.tolist()
        if not isinstance(X, np.ndarray):
            where = [
                int(np.searchsorted(X.indptr, where[0], "right")) - 1,
                int(X.indices[where[0]]),
            ]
        raise ValueError(f"{name} contains {cause}, first at {name}{where}.")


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


def check_labels(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted classes in y, of which there are at least two, and each row's index."""
    _refuse_sparse(y, "y")
    if _has_masked_entries(y):
        raise ValueError("y contains masked entries (missing values).")
    labels = _as_array(y, "y")
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        _check_object_labels(np.array(y, dtype=object).ravel())  # NumPy would spell NaN "nan"
    if labels.ndim != 1:
        labels = _flatten_column(labels, "y")
    if len(labels) != n_rows:
        _refuse_length(labels, "y", n_rows)
    if labels.dtype.kind == "O":
        labels = _check_object_labels(labels)
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError("y contains NaT (a missing value).")
    if labels.dtype.kind == "f":
        require_finite(labels, "y")
        if (labels != np.trunc(labels)).any():
            raise ValueError("y looks continuous: it holds fractions, not class labels.")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}; a classifier needs at least two.")
    if len(classes) > min(MAX_CLASSES, max(FEW_CLASSES, n_rows // 2)):
        raise ValueError(
            f"y looks continuous: it has {len(classes)} distinct values in {n_rows} rows. A "
            f"classifier takes at most {MAX_CLASSES} classes, and beyond {FEW_CLASSES} needs two "
            "rows a class on average. Use a regressor to predict a quantity."
        )
    return classes.astype(classes.dtype.newbyteorder("="), copy=False), codes


def check_class_weight(
    class_weight: Any, classes: NDArray[Any], codes: NDArray[np.intp], weights: Doubles | None
) -> Doubles:
    """Return the factor for each class. "balanced" gives every class the same total weight."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes)).astype(np.float64)
        present = totals > 0
        factors = np.zeros(len(classes))
        factors[present] = totals[present].mean() / totals[present]
        return factors
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold of a cross-validation may lack a class, so spare keys alone are no fault.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {labels}.")
    return np.array(
        [
            check_real(class_weight.get(label, 1.0), f"class_weight[{label!r}]", at_least=0)
            for label in labels
        ]
    )


def check_real(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return a parameter as a finite float within the given bounds."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise ParameterTypeError(f"{name} must be a number, not {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}.")
    if above is not None and number <= above:
        raise ValueError(f"{name} must be greater than {above}, not {value}.")
    if at_least is not None and number < at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {value}.")
    if at_most is not None and number > at_most:
        raise ValueError(f"{name} must be at most {at_most}, not {value}.")
    return number


def check_integer(value: Any, name: str, *, at_least: int = 0, at_most: int = 2**63 - 1) -> int:
    """Return a parameter as an int within the given bounds, which by default fit 64 bits."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise ParameterTypeError(f"{name} must be an integer, not {value!r}.")
    number = int(value)
    if number < at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {number}.")
    if number > at_most:
        raise ValueError(f"{name} must be at most {at_most}, not {number}.")
    return number


def check_flag(value: Any, name: str) -> bool:
    """Return a parameter as a bool. Text is refused, because "False" would count as true."""
    if not isinstance(value, (bool, np.bool_)):
        raise ParameterTypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_option(value: Any, name: str, options: Collection[Option]) -> Option:
    """Return a parameter that is one of some strings, or None if that is among them."""
    if (value is None or isinstance(value, str)) and value in options:
        option: Option = value  # type: ignore[assignment]
        return option
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def check_random_state(random_state: Any) -> np.random.Generator:
    """Return a generator for None, a seed, a RandomState or a Generator; never the global one."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_integer(random_state, "random_state"))


class ParameterTypeError(ValueError, TypeError):
    """A parameter of the wrong type. Code written for scikit-learn catches either base."""


def _as_floats(values: Any, name: str, keep_float32: bool, any_strides: bool) -> Floats:
    if type(values) is np.ndarray and (
        values.dtype == FLOAT64 or (keep_float32 and values.dtype == FLOAT32)
    ):
        flags = values.flags
        if flags.aligned and (flags.c_contiguous or any_strides):
            return values
    if values is None:
        raise ValueError(f"{name} must be an array, not None.")
    _refuse_sparse(values, name)
    array = _frame_values(values, name) if hasattr(values, "dtypes") else _as_array(values, name)
    if array.dtype.kind == "O":
        array = _objects_as_floats(array, name)
    _check_kind(array.dtype, name)
    single = keep_float32 and array.dtype.type is np.float32
    with np.errstate(over="ignore"):  # a long double beyond float64 is reported as infinity
        array = np.asarray(array, FLOAT32 if single else FLOAT64, "K" if any_strides else "C")
    if not array.flags.aligned:
        array = array.copy()
    if _has_masked_entries(values):
        array = array.copy()
        array[values.mask] = np.nan
    return array


def _as_array(values: Any, name: str) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error


def _frame_values(frame: Any, name: str) -> NDArray[Any]:
    """Return the values of a pandas or polars frame, with NaN for what is missing."""
    dtypes = list(frame.dtypes) if hasattr(frame, "columns") else [frame.dtypes]
    if hasattr(frame, "iloc") and hasattr(frame, "to_numpy"):
        # Mixed or nullable columns would otherwise come as Python objects, a hundred times slower.
        if all(dtype.kind in "biuf" for dtype in dtypes):
            single = all(dtype.type is np.float32 for dtype in dtypes)
            return np.asarray(frame.to_numpy(FLOAT32 if single else FLOAT64))
    elif any(hasattr(dtype, "is_temporal") and dtype.is_temporal() for dtype in dtypes):
        raise TypeError(f"{name} holds dates or durations; convert them to numbers.")
    return _as_array(frame, name)


def _objects_as_floats(array: NDArray[Any], name: str) -> Doubles:
    types = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in types):
        text = next(value for value in array.flat if isinstance(value, str | bytes))
        raise ValueError(f"{name} holds text, such as {text!r}; encode it as numbers.")
    for kind in types:
        if issubclass(kind, complex | np.complexfloating | np.datetime64 | np.timedelta64):
            _check_kind(np.dtype(kind), name)
    missing = {kind for kind in types if kind.__name__ == "NAType"}
    if missing:
        is_missing = np.reshape([type(value) in missing for value in array.flat], array.shape)
        array = np.where(is_missing, np.nan, array)
    try:
        return array.astype(np.float64)
    except TypeError as error:
        raise TypeError(f"{name} holds something other than numbers: {error}") from error
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} cannot be read as float64: {error}") from error


def _check_kind(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if dtype.kind in "UST":
        raise ValueError(f"{name} holds text; encode it as numbers.")
    if dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations; convert them to numbers.")
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {dtype}.")


def _check_object_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Return text labels as they are, and numbers in a numeric array; refuse any mixture."""
    types = set(map(type, labels))
    if any(all(issubclass(kind, text) for kind in types) for text in (str, bytes)):
        return labels
    if all(issubclass(kind, Real | np.bool_) for kind in types):
        return np.array(labels.tolist())
    for row, label in enumerate(labels):
        is_nan = isinstance(label, float | np.floating) and math.isnan(label)
        if label is None or is_nan or type(label).__name__ in ("NAType", "NaTType"):
            raise ValueError(f"y contains NaN (a missing value), first at y[{row}].")
    try:
        np.unique(labels)
    except (TypeError, ValueError) as error:
        names = ", ".join(sorted(kind.__name__ for kind in types))
        raise ValueError(f"Unknown label type: y holds {names}, which cannot be sorted.") from error
    return labels


def _has_masked_entries(values: Any) -> bool:
    return isinstance(values, np.ndarray) and bool(np.any(getattr(values, "mask", False)))


def _refuse_sparse(values: Any, name: str) -> None:
    if is_sparse(values):
        raise TypeError(f"{name} is sparse, but dense data is needed here: pass {name}.toarray().")


def _refuse_length(array: NDArray[Any], name: str, length: int) -> NoReturn:
    raise ValueError(f"{name} has length {len(array)}, but length {length} is needed to match.")


def _flatten_column(array: NDArray[Any], name: str) -> NDArray[Any]:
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


def as_canonical_csr(X: Any, name: str, keep_float32: bool) -> Any:
    """Return a sparse matrix of any size as CSR, without looking at its values."""
    _check_kind(X.dtype, name)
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
    matrix.data = _as_floats(matrix.data, name, keep_float32, False)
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
