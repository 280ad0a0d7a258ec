"""Take the key columns out of a table, and number their distinct values.

A key becomes a plain Python value, so that it is the same whichever container it came in. Dates
and times become `datetime`, in UTC if they had a zone, unless that would lose nanoseconds.
"""

from datetime import UTC, date, datetime, timedelta
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Indices
from mlfast._validation.columns import column_labels
from mlfast._validation.conversion import as_array, column_at, refuse_sparse

# Whole numbers are numbered through a table with up to this many places for each row.
TABLE_PLACES = 4


def as_table(X: Any) -> Any:
    """Return a frame as it is, and anything else as a matrix, in which keys keep their types."""
    refuse_sparse(X, "X")
    if column_labels(X) is not None:
        return X
    table = X if isinstance(X, np.ma.MaskedArray) else as_array(X, "X")
    if isinstance(X, list | tuple):
        table = np.array(X, object)
    if table.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, not {table.ndim}. Reshape your data to a row for each "
            "sample, with a column for the key."
        )
    return table


def key_positions(by: Any, table: Any) -> list[int]:
    """Return the places of the columns that `by` gives, as labels or else as positions."""
    labels, width, places = column_labels(table) or [], table.shape[1], []
    for name in by if isinstance(by, list | tuple | np.ndarray) else [by]:
        if name in labels:
            places.append(labels.index(name))
        elif isinstance(name, Integral) and -width <= int(name) < width:
            places.append(int(name) % width)
        else:
            known = f"are {labels}" if labels else f"have the positions 0 to {width - 1}"
            raise ValueError(f"by has {name!r}, but X's columns {known}.")
    if len({*places}) < len(places) or 0 < len(places) == width:
        raise ValueError(f"by must give distinct columns, and leave X a feature, not be {by!r}.")
    return places


def without_columns(table: Any, places: list[int]) -> Any:
    rest = [j for j in range(table.shape[1]) if j not in places]
    if not places:
        return table
    if isinstance(table, np.ndarray):
        in_a_run = rest[-1] - rest[0] + 1 == len(rest)
        return table[:, slice(rest[0], rest[-1] + 1) if in_a_run else rest]
    if hasattr(table, "iloc"):
        return table.iloc[:, rest]
    return table.select(rest) if hasattr(table, "column_names") else table[:, rest]


def read_keys(table: Any, places: list[int]) -> tuple[list[Any], Indices]:
    """Return the distinct keys, sorted, and each row's index. Several columns give tuples."""
    labels = column_labels(table)
    keys: list[Any] = [()] if table.shape[0] else []
    codes = np.zeros(table.shape[0], np.intp)
    for j in places:
        column = table[:, j] if labels is None else column_at(table, j, labels)
        values, own = _number(column, f"The key column {j if labels is None else labels[j]!r}")
        if len(places) == 1:
            return values, own
        pairs, codes = _number_array(codes * len(values) + own)
        keys = [(*keys[i // len(values)], values[i % len(values)]) for i in pairs.tolist()]
    return keys, codes


def plain_key(key: Any) -> Any:
    if type(key) in (str, int):
        return key
    if isinstance(key, tuple):
        return tuple(map(plain_key, key))
    if isinstance(key, date | timedelta) and hasattr(key, "to_numpy"):  # pandas' own
        key = key.to_numpy()
    elif isinstance(key, datetime):
        return key.astimezone(UTC).replace(tzinfo=None) if key.tzinfo else key
    elif isinstance(key, date):
        return datetime(key.year, key.month, key.day)
    if isinstance(key, np.datetime64 | np.timedelta64):
        coarse = key.astype(f"{key.dtype.kind}8[us]")
        return coarse.item() if coarse == key else key
    return key.item() if isinstance(key, np.generic) else key


def _number(column: Any, name: str) -> tuple[list[Any], Indices]:
    if isinstance(column, np.ma.MaskedArray):
        column = np.where(np.ma.getmaskarray(column), np.array(None), column.data)
    places = None
    if hasattr(column, "factorize") and not isinstance(column.dtype, np.dtype):
        # pandas numbers its own text and categories without making an object for each row.
        places, column = column.factorize(use_na_sentinel=False)
    values = as_array(column, name)
    if values.dtype.kind in "biufmM":
        distinct, codes = _number_array(values)
        keys = [*map(plain_key, distinct)] if values.dtype.kind in "mM" else distinct.tolist()
    else:
        keys, codes = _number_objects(values.tolist(), name)
    codes = codes if places is None else codes.take(places)
    for code, key in enumerate(keys if values.dtype.kind not in "biu" else ()):
        if key is None or type(key).__name__ == "NAType" or key != key:
            row = (codes == code).argmax()
            raise ValueError(f"{name} has a missing value (NaN or null) in row {row}.")
    return keys, codes


def _number_array(values: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """Do as `np.unique`, but in linear time for whole numbers that are not far apart."""
    if values.dtype.kind in "iuf" and len(values):
        values = np.ascontiguousarray(values)
        low, high = values.min().item(), values.max().item()
        if -(2**53) < low <= high < min(low + TABLE_PLACES * len(values), 2**53):
            places = values.astype(np.intp)
            if values.dtype.kind != "f" or (places == values).all():
                places -= int(low)
                present = np.bincount(places) > 0
                distinct = np.flatnonzero(present) + int(low)
                codes = places if present.all() else (np.cumsum(present) - 1).take(places)
                return distinct.astype(values.dtype), codes
    return np.unique(values, return_inverse=True)


def _number_objects(values: list[Any], name: str) -> tuple[list[Any], Indices]:
    try:
        plain = {value: plain_key(value) for value in dict.fromkeys(values)}
    except TypeError as error:
        raise TypeError(f"{name} holds a value that cannot be a key: {error}.") from error
    keys = [*dict.fromkeys(plain.values())]
    try:
        keys = sorted(keys)
    except (TypeError, ArithmeticError):
        keys.sort(key=repr)
    code_of = {key: code for code, key in enumerate(keys)}
    codes = {value: code_of[key] for value, key in plain.items()}
    return keys, np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
