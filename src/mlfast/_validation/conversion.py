"""Read any dense container (array, list, frame or masked array) as a NumPy array of floats."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.finite import with_labels
from mlfast._data.rows import BAND_VALUES, by_rows
from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Floats, is_sparse
from mlfast._runtime.threads import thread_count
from mlfast._validation.frames import column_at, column_labels, read_plain_frame, unwrap_series


def refuse_sparse(values: Any, name: str) -> None:
    if is_sparse(values):
        raise TypeError(f"{name} is sparse, but dense data is needed here: pass {name}.toarray().")


def as_floats(
    values: Any, name: str, keep_float32: bool, any_strides: bool, n_jobs: int | None = 1
) -> Floats:
    # On Windows and Apple silicon a long double equals float64 as a dtype. Its `char` differs.
    if type(values) is np.ndarray and values.dtype.char in ("df" if keep_float32 else "d"):
        flags = values.flags
        if flags.aligned and values.dtype.isnative and (flags.c_contiguous or any_strides):
            return values
    if plain := read_plain_frame(values):
        matrix = _converted(
            plain.matrix, plain.matrix.dtype if keep_float32 else FLOAT64, any_strides, n_jobs
        )
        return with_labels(matrix if matrix.flags.aligned else matrix.copy(), plain.labels)
    if (unwrapped := unwrap_series(values)) is not values:
        return as_floats(unwrapped, name, keep_float32, any_strides)
    if values is None:
        raise ValueError(f"{name} must be an array, not None.")
    refuse_sparse(values, name)
    labels = column_labels(values)
    array = _numbers(values, name) if labels is None else _frame_numbers(values, name, labels)
    single = keep_float32 and array.dtype.type is np.float32
    dtype = FLOAT32 if single else FLOAT64
    with np.errstate(over="ignore"):  # a long double beyond float64 is reported as infinity
        array = _converted(array, dtype, any_strides, n_jobs)
    if array.dtype.char != dtype.char:
        array = array.view(dtype)
    if not array.flags.aligned:
        array = array.copy()
    if has_masked_entries(values):
        array = array.copy()
        array[values.mask] = np.nan
    return with_labels(array, labels) if labels and array.ndim == 2 else array


def _converted(
    array: NDArray[Any], dtype: np.dtype[Any], any_strides: bool, n_jobs: int | None
) -> Floats:
    is_turned = array.size > 4 * BAND_VALUES and array.ndim == 2 and not array.flags.c_contiguous
    if is_turned and not any_strides:
        return by_rows(np.asarray(array), dtype, thread_count(n_jobs))
    return np.asarray(array, dtype, "K" if any_strides else "C")


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Return the values, with NaN or None for a null. NumPy alone would read some as numbers."""
    values = unwrap_series(values)
    if hasattr(type(values), "__array__") and not isinstance(values, np.ndarray):
        if len(labels := column_labels(values) or []) == 1:
            return as_array(column_at(values, 0, labels), name)[:, None]
        if hasattr(getattr(values, "type", None), "index_type"):  # an Arrow dictionary
            values = values.cast(values.type.value_type)
        elif hasattr(getattr(values, "dtype", None), "na_value") and values.isna().any():
            missing = np.asarray(values.isna())  # a pandas extension type
            present = np.asarray(values[~missing])
            numeric = present.dtype.kind in "biuf"
            array = np.full(len(missing), np.nan, FLOAT64 if numeric else object)
            array[~missing] = present if numeric else list(present)
            return array
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error


def has_masked_entries(values: Any) -> bool:
    return isinstance(values, np.ndarray) and hasattr(values, "mask") and bool(np.any(values.mask))


def check_kind(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if dtype.kind in "UST":
        raise ValueError(f"{name} holds text; encode it as numbers.")
    if dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations; convert them to numbers.")
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {dtype}.")


def _numbers(values: Any, name: str) -> NDArray[Any]:
    array = as_array(values, name)
    if array.dtype.kind == "O":
        array = _objects_as_floats(array, name)
    check_kind(array.dtype, name)
    return array


def _frame_numbers(frame: Any, name: str, labels: list[Any]) -> NDArray[Any]:
    """Return the values of any frame, with NaN for what is missing, or name the column at fault."""
    dtypes = list(getattr(frame, "dtypes", ()))
    if hasattr(frame, "map_partitions") or not labels:
        return _numbers(frame, name)
    if hasattr(frame, "iloc"):
        if all(dtype.kind in "biuf" for dtype in dtypes):
            single = all(dtype.type is np.float32 for dtype in dtypes)
            return np.asarray(frame.to_numpy(FLOAT32 if single else FLOAT64))
    elif not hasattr(frame, "column_names") and (
        not dtypes or all(dtype.is_float() or dtype.is_integer() for dtype in dtypes)
    ):
        return _numbers(frame, name)
    columns = [
        _numbers(column_at(frame, j, labels), f"{name}'s column {label!r}")
        for j, label in enumerate(labels)
    ]
    single = all(column.dtype == FLOAT32 for column in columns)
    return np.array(columns, FLOAT32 if single else FLOAT64).T


def _objects_as_floats(array: NDArray[Any], name: str) -> Doubles:
    types = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in types):
        text = next(value for value in array.flat if isinstance(value, str | bytes))
        raise ValueError(f"{name} holds text, such as {text!r}; encode it as numbers.")
    for kind in types:
        if issubclass(kind, complex | np.complexfloating | np.datetime64 | np.timedelta64):
            check_kind(np.dtype(kind), name)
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
