"""Take the key columns out of a table, and number their distinct values.

A key becomes a plain Python value, so that it is the same whichever container it came in. Dates
and times become `datetime`, in UTC if they had a zone, unless that would lose nanoseconds. The
names of each column's types keep what that forgets: whether it had a zone, and a float's precision.
"""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Indices
from mlfast._validation.conversion import as_array, refuse_sparse
from mlfast._validation.frames import column_at, column_labels, column_zone

# Whole numbers are numbered through a table with up to this many places for each row.
TABLE_PLACES = 4
# Honest keys share a hash too, as -1 and -2 do, and tuples of those. But not this many on average.
MOST_WITH_ONE_HASH = 64
FLOATS = ("float16", "float32", "float64")  # the narrowest first
NUMBERS = {"int", "Decimal", "Fraction", *FLOATS}


class KeyColumn(NamedTuple):
    """A column's distinct keys, sorted, and the names of the types that they came as."""

    name: str
    keys: list[Any]
    types: list[str]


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


def read_keys(table: Any, places: list[int]) -> tuple[list[Any], Indices, list[KeyColumn]]:
    """Return the distinct keys, sorted, each row's index, and the columns. Several give tuples."""
    labels, columns = column_labels(table), []
    keys: list[Any] = [()] if table.shape[0] else []
    codes = np.zeros(table.shape[0], np.intp)
    for j in places:
        given = table[:, j] if labels is None else column_at(table, j, labels)
        column, own = _number(given, f"The key column {j if labels is None else labels[j]!r}")
        columns.append(column)
        values = column.keys
        if len(places) == 1:
            return values, own, columns
        pairs, codes = _number_array(codes * len(values) + own)
        keys = [(*keys[i // len(values)], values[i % len(values)]) for i in pairs.tolist()]
    return keys, codes, columns


def check_key_types(column: KeyColumn, fitted: list[str]) -> None:
    """Refuse keys of a type in which they would miss their groups, or find others."""
    for given in column.types:
        if given in fitted:
            continue
        if given not in NUMBERS or NUMBERS.isdisjoint(fitted):
            cause = ""
        elif (key := _rounded_key(column.keys, {given, *fitted})) is not None:
            cause = f", and {key!r} need not be the same number in both"
        else:
            continue
        raise ValueError(
            f"{column.name} holds {given}, but the fit had {' or '.join(fitted)}{cause}. Convert "
            "it to the type that the fit had."
        )


def hashes_collide(keys: Collection[Any]) -> bool:
    """Tell whether so many keys share a hash that a dict of them would take quadratic time."""
    counts = Counter(map(hash, keys)).values()
    return sum(count * count for count in counts) > MOST_WITH_ONE_HASH * len(keys)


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


def _type_name(key: Any) -> str:
    """Name a key's type, alike for all the containers in which it may come."""
    if isinstance(key, tuple):
        return f"tuple of ({', '.join(map(_part_name, key))})"
    if isinstance(key, date | np.datetime64 | time):
        zoned = isinstance(key, datetime | time) and key.tzinfo is not None
        return f"{'zoned' if zoned else 'naive'} {'time' if isinstance(key, time) else 'datetime'}"
    if isinstance(key, timedelta | np.timedelta64):
        return "timedelta"
    if isinstance(key, Integral | np.bool_):
        return "int"
    if isinstance(key, float | np.floating):
        return FLOATS[min(np.asarray(key).itemsize // 4, 2)]
    if isinstance(key, str | bytes):
        return "str" if isinstance(key, str) else "bytes"
    if hasattr(key, "freqstr"):  # a pandas Period
        return f"Period[{key.freqstr}]"
    if hasattr(key, "closed_left"):  # a pandas Interval
        return f"Interval[{_part_name(key.left)}, {key.closed}]"
    return type(key).__name__


def _part_name(part: Any) -> str:
    name = _type_name(part)
    return "number" if name in NUMBERS else name


def _type_names(keys: Collection[Any] | NDArray[Any]) -> list[str]:
    # One of each will do, unless its value has a part in its name.
    by_type = {type(key): key for key in keys}
    plain = all(issubclass(kind, str | bytes | Number) for kind in by_type)
    return sorted({*map(_type_name, by_type.values() if plain else keys)})


def _rounded_key(keys: list[Any], types: set[str]) -> Any:
    """Return a key that the narrowest float among `types` may have rounded, or would round."""
    narrowest = next((np.dtype(name).type for name in FLOATS if name in types), None)
    if narrowest is None:
        return None
    limit = 2 ** (np.finfo(narrowest).nmant + 1)  # beyond this, whole numbers are rounded too

    def is_exact(key: int | float | Decimal) -> bool:
        if not abs(key) < limit:
            return False
        return key == int(key) or Decimal(str(narrowest(key))) == float(narrowest(key)) == key

    numbers = (key for key in keys if isinstance(key, int | float | Decimal))
    return next((key for key in numbers if not is_exact(key)), None)


def _number(column: Any, name: str) -> tuple[KeyColumn, Indices]:
    if isinstance(column, np.ma.MaskedArray) and not np.ma.is_masked(column):
        column = column.data
    elif isinstance(column, np.ma.MaskedArray):
        column = np.where(np.ma.getmaskarray(column), np.array(None), column.data)
    places = None
    if hasattr(column, "factorize") and not isinstance(column.dtype, np.dtype):
        # pandas numbers its own text and categories without making an object for each row.
        places, column = column.factorize(use_na_sentinel=False)
    values = as_array(column, name)
    if values.dtype.kind in "biufmM":
        distinct, codes = _number_array(values)
        keys = [*map(plain_key, distinct)] if values.dtype.kind in "mM" else distinct.tolist()
        types = ["zoned datetime"] if keys and column_zone(column) else _type_names(distinct[:1])
    else:
        keys, codes, types = _number_objects(values.tolist(), name)
    codes = codes if places is None else codes.take(places)
    for code, key in enumerate(keys if values.dtype.kind not in "biu" else ()):
        if key is None or type(key).__name__ == "NAType" or key != key:
            row = (codes == code).argmax()
            raise ValueError(f"{name} has a missing value (NaN or null) in row {row}.")
    return KeyColumn(name, keys, types), codes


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


def _number_objects(values: list[Any], name: str) -> tuple[list[Any], Indices, list[str]]:
    try:
        plain = {value: plain_key(value) for value in dict.fromkeys(values)}
    except TypeError as error:
        raise TypeError(f"{name} holds a value that cannot be a key: {error}.") from error
    types = _type_names(plain)
    if any("zoned datetime" in kind for kind in types):
        # Within one zone, Python takes the two passes through a repeated hour for equal.
        values = [*map(plain_key, values)]
        plain = {value: value for value in values}
    keys = [*dict.fromkeys(plain.values())]
    try:
        keys = sorted(keys)
    except (TypeError, ValueError, ArithmeticError):
        keys.sort(key=repr)
    code_of = {key: code for code, key in enumerate(keys)}
    codes = {value: code_of[key] for value, key in plain.items()}
    return keys, np.fromiter(map(codes.__getitem__, values), np.intp, len(values)), types
