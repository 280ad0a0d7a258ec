"""Read any table as columns of numbers, of dates or of text, each of which may have gaps.

A column's kind follows from its values, so every container gives the same columns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.finite import require_finite
from mlfast._data.types import Doubles
from mlfast._validation.arrays import check_matrix
from mlfast._validation.conversion import as_array, check_kind, refuse_sparse
from mlfast._validation.frames import (
    FEW_ROWS,
    column_arrays,
    column_labels,
    column_zone,
    read_plain_frame,
)
from mlfast._validation.zones import named_zone, zone_of_moments

NUMBERS, TEXT = "numbers", "text"
DATES, ZONED = "dates with no time zone", "dates with a time zone"
DATE_KINDS = DATES, ZONED

EPOCH = datetime(1970, 1, 1)
# The types whose only value is a gap, by name, since pandas is not imported.
GAP_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}


class RawColumn(NamedTuple):
    """Dates are seconds since 1970, in UTC if they have a zone. Durations are numbers of seconds.

    A gap is NaN, or None among text.
    """

    kind: str
    values: Any  # Doubles, or for text a list
    is_categorical: bool = False  # by its type
    find_zone: Callable[[], tzinfo] | None = None  # only a fit needs it

    def as_plain_data(self) -> Any:
        """Return an array or a list that reads as this column."""
        if self.kind not in DATE_KINDS:
            return self.values
        dates = (self.values * 1e6).round().astype("datetime64[us]")
        if self.kind == DATES:
            return dates
        return np.array([each and each.replace(tzinfo=UTC) for each in dates.tolist()], object)

    def is_blank(self) -> bool:
        if self.kind == TEXT:
            return not any(self.values)
        return bool(np.isnan(self.values).all())


class RawTable(NamedTuple):
    """A table of nothing but numbers is a `matrix`, and any other is a list of `mixed` columns."""

    name: str
    labels: list[Any] | None
    shape: tuple[int, ...]
    matrix: Doubles | None
    mixed: list[RawColumn]
    formats: list[str | None] | None = None  # of the text in a table of which this is a part

    def columns(self) -> list[RawColumn]:
        if self.matrix is None:
            return self.mixed
        return [RawColumn(NUMBERS, column) for column in self.matrix.T]

    def column_name(self, j: int) -> str:
        return f"{self.name}'s column {self.labels[j] if self.labels else j!r}"


def read_table(X: Any, name: str = "X", allow_empty: bool = False) -> RawTable:
    """Read a frame, an array, a list of rows or a dict of columns."""
    if isinstance(X, RawTable):
        return X
    refuse_sparse(X, name)
    _refuse_records(X, name)
    labels = [*X] if isinstance(X, Mapping) else column_labels(X)
    if hasattr(X, "map_partitions"):
        X = X.compute()
    if isinstance(X, Mapping):
        sources = [*X.values()]
        shape = len(sources[0]) if sources else 0, len(sources)
    else:
        if labels is None and X is not None:
            X = _as_array(X, name)
        if _is_plain(X, labels):
            matrix = check_matrix(X, name, finite=False, allow_empty=allow_empty)
            require_finite(matrix, name, allow_nan=True)
            return RawTable(name, labels, matrix.shape, matrix, [])
        shape = X.shape
        sources = [*X.T] if labels is None and X.ndim == 2 else []
    if len(shape) != 2 or not all(shape):
        check_matrix(np.zeros(shape), name, allow_empty=allow_empty)
    table = RawTable(name, labels, shape, None, [])
    for j, source in enumerate(sources or column_arrays(X, labels or [])):
        try:
            table.mixed.append(_read_column(source))
        except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot read {table.column_name(j)}: {error}") from None
    return table


def _refuse_records(X: Any, name: str) -> None:
    is_record = isinstance(X, Mapping) and not all(
        hasattr(column, "__len__") and not isinstance(column, str) for column in X.values()
    )
    if is_record or (isinstance(X, list) and X and isinstance(X[0], Mapping)):
        raise TypeError(
            f"{name} has a dict for a row. Pass a frame, as pandas.DataFrame(rows) makes of a list "
            "of them, or a dict from each name to a whole column."
        )


def _as_array(X: Any, name: str) -> NDArray[Any]:
    array = X if isinstance(X, np.ma.MaskedArray) else as_array(X, name)
    # NumPy would spell out the numbers in a list that also has text.
    return (
        np.array(X, object) if isinstance(X, list | tuple) and array.dtype.kind in "US" else array
    )


def _is_plain(X: Any, labels: list[Any] | None) -> bool:
    if labels is None:
        return X is None or X.dtype.kind in "biufc"
    return read_plain_frame(X) is not None


def _read_column(source: Any) -> RawColumn:
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, list | tuple):
        return _from_objects(source)
    if getattr(getattr(source, "dtype", None), "storage", None) == "pyarrow":  # inside pandas
        source = source.__arrow_array__()
    if hasattr(source, "to_pylist"):
        is_categorical = hasattr(source.type, "index_type")
        is_few = len(source) <= FEW_ROWS
        column = _from_objects(source.to_pylist()) if is_few else _from_container(source)
    elif hasattr(source, "isna"):
        is_categorical = source.dtype.name == "category"
        if source.dtype.kind == "M":
            column = _from_array(source.to_numpy("datetime64[us]"))
        elif source.dtype.kind == "O":
            column = _from_objects(list(source.astype(object)))
        else:
            column = _from_container(source)
    else:  # polars, whose categories are always text
        is_categorical = False
        is_few = len(source) <= FEW_ROWS
        column = _from_objects(source.to_list()) if is_few else _from_container(source)
    if column.kind in DATE_KINDS and (zone := column_zone(source)):
        return RawColumn(ZONED, column.values, is_categorical, partial(named_zone, zone))
    return column._replace(is_categorical=is_categorical)


def _from_container(source: Any) -> RawColumn:
    return _from_array(as_array(source, "it"))


def _from_array(array: NDArray[Any]) -> RawColumn:
    kind = array.dtype.kind
    if array.ndim != 1:
        raise TypeError("its values are lists, not numbers, dates or text.")
    if kind in "OUST" or isinstance(array, np.ma.MaskedArray):
        return _from_objects(array.tolist())
    if kind in "Mm":
        micros = array.astype(f"{kind}8[us]")
        seconds = np.where(np.isnat(micros), np.nan, micros.view(np.int64) / 1e6)
        return RawColumn(DATES if kind == "M" else NUMBERS, seconds)
    if kind not in "biuf":
        check_kind(array.dtype, "it")
    return RawColumn(NUMBERS, array)


def _from_objects(values: Any) -> RawColumn:
    types = set(map(type, values))
    if str in types and types <= {str, type(None)}:
        return RawColumn(TEXT, values if type(values) is list else list(values))
    if types <= {float, int, bool, type(None)}:
        return RawColumn(NUMBERS, np.array(values, float))
    values = [None if _is_gap(value) else value for value in values]
    kinds = {_kind_of(kind) for kind in set(map(type, values)) - {type(None)}}
    if len(kinds) > 1 or TEXT in kinds:
        return RawColumn(TEXT, [None if value is None else _as_text(value) for value in values])
    numbers = np.array([None if value is None else _as_number(value) for value in values], float)
    if kinds == {DATES} and any(getattr(value, "tzinfo", None) for value in values):
        if any(isinstance(value, datetime) and not value.tzinfo for value in values):
            raise ValueError("some of its times have a time zone, and some have none.")
        return RawColumn(ZONED, numbers, find_zone=partial(zone_of_moments, values))
    return RawColumn(kinds.pop() if kinds else NUMBERS, numbers)


def _is_gap(value: Any) -> bool:
    if isinstance(value, Real | Decimal | np.datetime64):
        return bool(value != value)
    return not value if isinstance(value, str) else type(value).__name__ in GAP_TYPES


def _kind_of(kind: type) -> str:
    if issubclass(kind, Real | Decimal | np.bool_ | timedelta | time):
        return NUMBERS
    if issubclass(kind, date | np.datetime64) or kind.__name__ == "Period":
        return DATES
    if issubclass(kind, complex | np.complexfloating | list | set | dict | np.ndarray):
        raise TypeError(f"it holds a {kind.__name__}, which is no number, date or text.")
    return TEXT


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _as_number(value: Any) -> float:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_from_array(np.array([value])).values[0])
    if isinstance(value, date):
        return seconds_of(value)
    if isinstance(value, time):
        return seconds_of(datetime.combine(EPOCH, value, None))
    if isinstance(value, timedelta):
        return value.total_seconds()
    return seconds_of(value.start_time) if hasattr(value, "start_time") else float(value)


def seconds_of(moment: date) -> float:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    epoch = EPOCH if moment.tzinfo is None else EPOCH.replace(tzinfo=UTC)
    return (moment - epoch).total_seconds()
