"""Read the frames and series of pandas, polars and Arrow, at little more than an array's cost.

Each library has a reader for frames of plain numbers and flags. It refuses nothing: it returns None
for any other frame, which `conversion` then reads through the library's general methods. Both ways
give the same values, type and layout. Small frames are read without giving up the GIL and without
polars' threads, either of which costs more than the reading when other threads are busy.

No library is imported until one of its objects has been passed.
"""

from collections.abc import Callable, Collection, Iterable
from datetime import tzinfo
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import FLOAT32, FLOAT64, Floats

# NumPy's codes for flags, integers, float32 and float64.
PLAIN_CODES = "?bBhHiIlLqQfd"
NULLABLE = {"pandas.BooleanArray", "pandas.IntegerArray", "pandas.FloatingArray"}
# Up to this many rows, a Python object for each value is cheaper than an array for each column.
FEW_ROWS = 8
# NumPy keeps the GIL while it copies a column of up to this many rows.
SHORT_COLUMN = 500
# To copy this many columns one by one takes at most about 30 µs more than to copy them together.
FEW_COLUMNS = 40


class Numbers(NamedTuple):
    """A frame's values, with NaN for a null, and its labels in the form that is cheapest to get."""

    matrix: Floats
    labels: Collection[Any]


def column_labels(X: Any) -> list[Any] | None:
    """Return the labels of a pandas, polars, Arrow or Dask frame, and None for anything else."""
    kind = _class_name(type(X))
    if kind == "pandas.DataFrame":
        return _pandas_labels(X.columns)
    if kind == "polars.DataFrame":
        return list(X.columns)
    if kind in ("pyarrow.Table", "pyarrow.RecordBatch"):
        return list(X.schema.names)
    if kind == "polars.LazyFrame":
        raise TypeError("A polars LazyFrame has no rows yet: call its collect() first.")
    if not hasattr(X, "columns") or getattr(X, "ndim", 2) != 2:
        return None
    # An Arrow table's `columns` are its values.
    return list(X.column_names if hasattr(type(X), "column_names") else X.columns)


def column_at(frame: Any, j: int, labels: list[Any]) -> Any:
    if hasattr(frame, "iloc"):
        return frame.iloc[:, j]
    return frame.column(j) if hasattr(frame, "column_names") else frame[labels[j]]


def column_arrays(frame: Any, labels: list[Any]) -> Iterable[Any]:
    """Return each column. pandas takes ten times as long to wrap one in a series."""
    if hasattr(frame, "_iter_column_arrays"):
        return frame._iter_column_arrays()  # type: ignore[no-any-return]
    if hasattr(frame, "get_columns"):
        return frame.get_columns()  # type: ignore[no-any-return]
    return [column_at(frame, j, labels) for j in range(len(labels))]


def read_plain_frame(values: Any) -> Numbers | None:
    """Return the values of a frame of plain numbers and flags, and None for anything else."""
    reader = READERS.get(_class_name(type(values)))
    return reader(values) if reader else None


def unwrap_series(values: Any) -> Any:
    """Return the array inside a series, which is quicker to inspect, and anything else as it is."""
    kind = _class_name(type(values))
    if kind == "pandas.Series":
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if kind == "polars.Series" and type(values.dtype) in _polars_types():
        return values.to_numpy()
    return values


def _name_of(kind: type) -> str:
    """Name a class by its package. A subclass has another name, and so takes the general way."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


_class_name: Callable[[type], str] = lru_cache(_name_of)


def _pandas_labels(index: Any) -> list[Any]:
    if getattr(index.dtype, "storage", None) == "pyarrow" and index.dtype.type is str:
        labels: list[Any] = index.array.__arrow_array__().to_pylist()  # `tolist` gives up the GIL
        if None not in labels:
            return labels
    return list(index)


def _read_pandas(frame: Any) -> Numbers | None:
    """Read the blocks in which pandas keeps the columns of each type.

    This uses pandas' private attributes: `_mgr`, and a nullable column's `_data`
    and `_mask`. The public `dtypes` and `to_numpy` take four to five times as long on a small
    frame, and give up the GIL. A pandas that lacks those attributes takes the general way.
    """
    parts = []
    dtype: np.dtype[Any] = FLOAT32
    try:
        for block in frame._mgr.blocks:
            values = block.values
            own = values.dtype
            if type(values) is np.ndarray:
                if own.char not in PLAIN_CODES:
                    return None
            elif _class_name(type(values)) in NULLABLE:
                mask = values._mask
                values = values._data
                if np.count_nonzero(mask):
                    values = np.where(mask, np.nan, values)
            elif hasattr(own, "pyarrow_dtype") and own.pyarrow_dtype.id in _arrow_types():
                values = _arrow_column(values.__arrow_array__())
            else:
                return None
            if own.type is not np.float32:
                dtype = FLOAT64
            parts.append((block.mgr_locs.indexer, values))
    except AttributeError:
        return None
    if not parts:
        return None
    labels = frame.columns
    if len(parts) == 1 and isinstance(own, np.dtype):
        return Numbers(frame.to_numpy(dtype), labels)  # no copy, if it has that type
    n_rows = len(frame.index)
    columns = np.empty((len(labels), n_rows), dtype)
    for places, values in parts:
        if isinstance(places, slice) or n_rows > SHORT_COLUMN or len(places) > FEW_COLUMNS:
            columns[places] = values
        else:  # to assign through an array of places would give up the GIL
            for j, place in enumerate(places.tolist()):
                columns[place] = values[j]
    return Numbers(columns.T, labels)


def _read_polars(frame: Any) -> Numbers | None:
    dtype = _polars_precision(frozenset(map(type, frame.dtypes)))
    if dtype is None:
        return None
    n_rows, n_columns = frame.shape
    if 0 < n_rows <= FEW_ROWS:
        matrix = np.array(frame.rows(), dtype, order="F")
    elif n_rows <= SHORT_COLUMN and n_columns <= FEW_COLUMNS:
        matrix = np.array([column.to_numpy() for column in frame.get_columns()], dtype).T
    else:
        matrix = np.asarray(frame.to_numpy(), dtype)
    return Numbers(matrix, frame.columns)


@cache
def _polars_types() -> dict[type, np.dtype[Any]]:
    import polars as pl

    return {type(pl.Series(np.empty(0, code)).dtype): np.dtype(code) for code in PLAIN_CODES}


@cache
def _polars_precision(kinds: frozenset[type]) -> np.dtype[Any] | None:
    """Return the type in which columns of these kinds are read, or None to leave it to polars."""
    plain = _polars_types()
    if not kinds <= plain.keys():
        return None
    dtypes = {plain[kind] for kind in kinds}
    if dtypes == {FLOAT32}:
        return FLOAT32
    # polars gives short integers as float32 if they have nulls, or lie beside float32.
    short = all(dtype == FLOAT32 or (dtype.kind in "iu" and dtype.itemsize < 4) for dtype in dtypes)
    return None if short else FLOAT64


def _read_arrow(table: Any) -> Numbers | None:
    plain = _arrow_types()
    columns = table.columns
    kinds = {column.type.id for column in columns}
    if not kinds or not kinds <= plain.keys():
        return None
    dtype = FLOAT32 if all(plain[kind] == FLOAT32 for kind in kinds) else FLOAT64
    return Numbers(np.array([*map(_arrow_column, columns)], dtype).T, table.schema.names)


@cache
def _arrow_types() -> dict[int, np.dtype[Any]]:
    import pyarrow as pa  # type: ignore[import-untyped]

    return {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, PLAIN_CODES)}


def _arrow_column(column: Any) -> NDArray[Any] | list[Any]:
    """Return a plain column, with NaN or None for a null. Arrow's `to_numpy` gives up the GIL."""
    n_rows = len(column)
    if n_rows == 1:
        return [column[0].as_py()]
    if n_rows > FEW_ROWS and not column.null_count and getattr(column, "num_chunks", 1) == 1:
        dtype = _arrow_types()[column.type.id]
        if dtype.kind != "b":  # flags are packed as bits
            [chunk] = getattr(column, "chunks", [column])
            return np.frombuffer(chunk.buffers()[1], dtype, n_rows, chunk.offset * dtype.itemsize)
    return np.asarray(column) if n_rows > SHORT_COLUMN else list(column.to_pylist())


READERS: dict[str, Callable[[Any], Numbers | None]] = {
    "pandas.DataFrame": _read_pandas,
    "polars.DataFrame": _read_polars,
    "pyarrow.Table": _read_arrow,
    "pyarrow.RecordBatch": _read_arrow,
}


def column_zone(column: Any) -> str | tzinfo | None:
    """Return the time zone in the type of a column of Arrow, pandas or polars."""
    kind = column.type if hasattr(column, "to_pylist") else getattr(column, "dtype", None)
    kind = getattr(kind, "value_type", kind)  # of a dictionary
    return getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
