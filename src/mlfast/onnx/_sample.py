"""The sample that `to_onnx` is given: the graph's inputs, and rows on which to check the graph."""

from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing  # documented as public, despite its name

from mlfast._data.types import is_sparse
from mlfast._validation import as_array, column_labels
from mlfast._validation.conversion import as_floats
from mlfast._validation.frames import column_at
from mlfast._validation.raw_columns import RawColumn, read_table
from mlfast.onnx._graph import DOUBLE, SINGLE, TEXT
from mlfast.onnx._table import Input

SAMPLED_ROWS = 1000
INVENTED_ROWS = 64
# A wide table gets fewer rows, so that they take 32 MB when dense.
MOST_CELLS = 1 << 22
FEWEST_ROWS = 8
# Invented numbers lie from 1e-5 to 3 times their size away from the sample's. Whatever the scale
# of the model, some are then far enough to change its answer, and near enough not to saturate it.
SHORTEST_STEP = 1e-5
LONGEST_STEP = 3
SHARE_OF_GAPS = 0.15
# A nudge moves a number by up to about ten units in its last place.
LONGEST_NUDGE = 2e-15


class Sample:
    """Some rows of X, in its own container, and the inputs that its columns call for.

    An array of objects may show no text only because it has gaps there. `takes_text` settles that.
    """

    def __init__(self, X: Any, takes_text: bool = False) -> None:
        self.labels = column_labels(X)
        if is_sparse(X):
            X = X.tocsr()
        elif self.labels is None:
            array = as_array(X, "X")
            X = np.array(X, TEXT) if isinstance(X, list) and array.dtype.kind == "U" else array
        if len(X.shape) != 2:
            raise ValueError(f"X must have two dimensions, not {len(X.shape)}.")
        length, self.width = X.shape
        self._most_rows = max(MOST_CELLS // max(self.width, 1), FEWEST_ROWS)
        count = min(length, SAMPLED_ROWS, self._most_rows)
        self.rows = X if count == length else take(X, np.linspace(0, length - 1, count).astype(int))

        if self.labels is not None:
            self.inputs = [
                _input(str(label), column_at(X, j, self.labels))
                for j, label in enumerate(self.labels)
            ]
        elif is_sparse(X) or not (_is_text(X) or (X.dtype == TEXT and takes_text)):
            self.inputs = [Input("X", (self.width,), SINGLE if X.dtype == SINGLE else DOUBLE)]
        else:
            self.inputs = [_input(f"x{j}", column) for j, column in enumerate(X.T)]

    def feed(self, rows: Any) -> dict[str, NDArray[Any]]:
        """Return rows of the sample's kind as a service would send them."""
        feed = {}
        for each, values in zip(self.inputs, self._split(rows), strict=True):
            if each.dtype == TEXT:
                texts = [
                    str(v) if each.spells_gaps or not _is_gap(v) else "nan" for v in values.flat
                ]
                feed[each.name] = np.array(texts, TEXT).reshape(-1, 1)
            else:
                feed[each.name] = _as_numbers(values).astype(each.dtype)
        return feed

    def invented_rows(self) -> Any:
        """Return rows that differ in every column, with the levels and gaps that the steps know."""
        random = np.random.default_rng(0)
        count = min(INVENTED_ROWS, self._most_rows)
        columns = []
        for each, values in zip(self.inputs, self._split(self.rows), strict=True):
            if each.dtype == TEXT:
                block = random.choice(np.array([*map(str, values.flat), "other"], TEXT), (count, 1))
            else:
                block = _near(_as_numbers(values), count, random).astype(each.dtype)
            for j, column in enumerate(block.T):
                if j in each.levels:
                    levels = random.permutation(np.array(each.levels[j], TEXT))
                    column = np.resize(levels, count)
                    if not any(level is None for level in levels):
                        column = column.astype(each.dtype)
                if j in each.gaps:
                    column[random.random(count) < SHARE_OF_GAPS] = _gap(each.gaps[j], each.dtype)
                columns.append(column)
        return self._join(columns)

    def nudged_rows(self, rows: Any) -> Any:
        """Return copies of float64 rows in turn, which differ from them in their last bits."""
        random = np.random.default_rng(0)
        count = min(INVENTED_ROWS, self._most_rows)
        copies = take(rows, np.arange(count) % rows.shape[0])
        columns = []
        for each, values in zip(self.inputs, self._split(copies), strict=True):
            block = values.astype(TEXT) if each.dtype == TEXT else _as_numbers(values)
            for j, column in enumerate(block.T):
                if each.dtype != TEXT and j not in each.levels:
                    column = column * (1 + random.uniform(-LONGEST_NUDGE, LONGEST_NUDGE, count))
                columns.append(column)
        return self._join(columns)

    def _split(self, rows: Any) -> list[NDArray[Any]]:
        """Return a matrix for each input."""
        if self.labels is not None:
            columns = (column_at(rows, j, self.labels) for j in range(self.width))
            parts = [as_array(column, "X")[:, None] for column in columns]
        else:
            parts = np.split(rows.toarray() if is_sparse(rows) else rows, len(self.inputs), axis=1)
        return [
            _seconds(part, each.name) if each.in_seconds else part
            for each, part in zip(self.inputs, parts, strict=True)
        ]

    def _join(self, columns: list[NDArray[Any]]) -> Any:
        """Return the columns in the sample's kind of container."""
        kind = type(self.rows)
        for j, each in enumerate(self.inputs):
            if each.date_kind:
                dates = RawColumn(each.date_kind, columns[j]).as_plain_data()
                columns[j] = dates if self.labels else dates.astype(TEXT)
        if self.labels is None:
            array = np.column_stack(columns)
            return kind(array) if is_sparse(self.rows) else array
        if hasattr(self.rows, "iloc"):
            return kind(dict(enumerate(columns))).set_axis(self.labels, axis=1)
        # polars and Arrow hold a gap in text as None.
        by_label = {
            label: [None if _is_gap(v) else v for v in column] if column.dtype == TEXT else column
            for label, column in zip(self.labels, columns, strict=True)
        }
        return getattr(kind, "from_pydict", kind)(by_label)


def take(rows: Any, indices: Any, axis: int = 0) -> Any:
    return _safe_indexing(rows, indices, axis=axis)


def _input(name: str, column: Any) -> Input:
    values = as_array(column, name)
    blank = all(map(_is_gap, values))
    if _is_text(values) or (blank and _has_text_type(column)):
        return Input(name, (1,), TEXT)
    return Input(name, (1,), SINGLE if values.dtype == SINGLE else DOUBLE, blank)


def _is_text(values: NDArray[Any]) -> bool:
    """Whatever is not a number, such as a date, is sent as text."""
    if values.dtype == TEXT:
        return not all(isinstance(v, Number | np.bool_) or _is_gap(v) for v in values.flat)
    return values.dtype.kind not in "biuf"


def _has_text_type(column: Any) -> bool:
    """Tell whether a column of pandas, polars or Arrow is declared as text."""
    dtype = column.dtype if hasattr(column, "dtype") else column.type
    if hasattr(column, "iloc") and hasattr(dtype, "categories"):
        return _is_text(np.asarray(dtype.categories))
    return str(dtype).lower().startswith(("str", "large_string", "categorical", "enum"))


def _is_gap(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("nan", "None", "<NA>")


def _gap(marker: Any, dtype: np.dtype[Any]) -> Any:
    """Return an imputer's marker as a value that a column of this type can hold."""
    if dtype == TEXT:
        return marker if marker is None or isinstance(marker, str) else np.nan
    return np.nan if _is_gap(marker) or isinstance(marker, str) else marker


def _seconds(values: NDArray[Any], name: str) -> NDArray[Any]:
    [column] = read_table(values, allow_empty=True).columns()
    if isinstance(column.values, list):
        raise TypeError(f"The sample has text in {name}, and the model was not fitted on that.")
    return np.asarray(column.values)[:, None]


def _as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    return as_floats(values, "X", keep_float32=False, any_strides=False)


def _near(values: NDArray[Any], count: int, random: np.random.Generator) -> NDArray[Any]:
    """Return rows near the given ones. Half are positive, for the steps that need that."""
    if not len(values):
        values = np.zeros((1, values.shape[1]))
    rows = np.nan_to_num(random.choice(values, count), posinf=0, neginf=0)
    moves = random.uniform(0.5, 1, rows.shape) * random.choice([-1, 1], rows.shape)
    steps = random.permutation(np.geomspace(SHORTEST_STEP, LONGEST_STEP, count))
    rows += steps[:, None] * moves * (np.abs(rows) + 1)
    rows[::2] = np.abs(rows[::2])
    return rows  # type: ignore[no-any-return]
