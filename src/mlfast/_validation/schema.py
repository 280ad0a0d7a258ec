"""What a fit learned of a raw table's columns, and the matrix of codes that any such table gives.

The matrix has one number for each cell: the number itself, a date's seconds, or the index of a
level of text. Levels are numbered as they first appear, so their names change nothing. A gap is
NaN, and an unseen level is -1.
"""

from __future__ import annotations

import math
from collections import Counter
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.dates import Clock
from mlfast._data.finite import require_finite, with_labels
from mlfast._data.types import Doubles
from mlfast._validation.parsing import (
    are_padded,
    find_format,
    is_date_format,
    is_written_otherwise,
    kinds_of,
    parser_of,
    unread,
)
from mlfast._validation.raw_columns import DATE_KINDS, NUMBERS, TEXT, RawColumn, RawTable
from mlfast._validation.written_dates import zone_of_texts
from mlfast._validation.written_numbers import COMMA, unit_and_signs
from mlfast._validation.zones import clock_of

# The kind of a column that had only gaps. It may then hold anything, and is not used.
BLANK = "blank"
KINDS = NUMBERS, *DATE_KINDS, TEXT, BLANK
UNSEEN = -1.0
# What a gap becomes when it is turned into text. The first two are never levels.
GAP_WORDS = "", "nan", "None", "<NA>"
# Text is an id or free text, and is not used, if less than this share of its rows repeat a value.
LEAST_REPEATED = 0.05
# Whole numbers in text may be codes. They are levels too, if this share of the rows repeat one.
REPEATED_CODES = 0.3


class Roles(NamedTuple):
    """How the fit is to use each column of the matrix. One may have several roles, or none."""

    is_number: NDArray[np.bool_]
    is_category: NDArray[np.bool_]
    clocks: dict[int, Clock]  # of the columns that are dates


class Schema:
    """Each column's kind. Text has a format if it is numbers or dates, and then its `levels` are
    the words that stood for gaps.
    """

    def __init__(self, kinds: list[str], formats: list[str | None], levels: list[list[str]]):
        self.kinds = kinds
        self.formats = formats
        self.levels = levels
        self._is_plain = {*kinds} == {NUMBERS}
        self._codes = [_codes_of(each) if each else {} for each in levels]

    @classmethod
    def infer(cls, table: RawTable, named: NDArray[np.bool_]) -> tuple[Schema, Roles]:
        """Read the kinds off a table. The `named` columns are categories, whatever they hold."""
        columns = table.columns()
        kinds = [BLANK if column.is_blank() else column.kind for column in columns]
        formats: list[str | None] = [None] * len(columns)
        levels: list[list[str]] = [[] for _ in columns]
        roles = Roles(np.zeros(len(columns), bool), np.zeros(len(columns), bool), {})
        for j, column in enumerate(columns):
            is_category = named[j] or column.is_categorical
            if kinds[j] != TEXT:
                roles.is_number[j] = not (is_category and kinds[j] == NUMBERS)
                if kinds[j] in DATE_KINDS:
                    roles.clocks[j] = clock_of(column.find_zone() if column.find_zone else UTC)
                is_level = is_category if kinds[j] == NUMBERS else named[j]
                roles.is_category[j] = is_level and kinds[j] != BLANK
                continue
            counts = Counter(column.values)
            for gap in (None, *GAP_WORDS[:2]):
                del counts[gap]
            repeated = sum(count for count in counts.values() if count > 1) / max(counts.total(), 1)
            is_id = repeated < LEAST_REPEATED and are_padded([*counts])
            likeliest = table.formats[j] if table.formats else None
            formats[j] = name = None if named[j] or is_id else find_format([*counts], likeliest)
            if name is None:
                levels[j] = [*counts] if repeated >= LEAST_REPEATED else []
                roles.is_category[j] = bool(levels[j])
            else:
                levels[j] = unread(name, [*counts])
                roles.is_number[j] = True
                if is_date_format(name):
                    roles.clocks[j] = clock_of(zone_of_texts(name, [*counts]))
                else:
                    roles.is_category[j] = is_category or _are_codes(name, [*counts], repeated)
        return cls(kinds, formats, levels), roles

    def after(self, earlier: Schema) -> Schema | None:
        """Return this schema with the codes of an earlier one, if their columns are alike."""
        if (self.kinds, self.formats) != (earlier.kinds, earlier.formats):
            return None
        pairs = zip(earlier.levels, self.levels, strict=True)
        return Schema(self.kinds, self.formats, [[*dict.fromkeys(a + b)] for a, b in pairs])

    def state(self) -> dict[str, Any]:
        return {"kinds": self.kinds, "formats": self.formats, "levels": self.levels}

    def code(self, table: RawTable) -> Doubles:
        """Return the matrix of a table with as many columns as the fit's."""
        if self._is_plain and table.matrix is not None:
            return table.matrix
        matrix = np.empty(table.shape)
        for j, column in enumerate(table.columns()):
            kind, name = self.kinds[j], self.formats[j]
            if column.kind == kind == TEXT:
                matrix[:, j] = self._code_text(table, j, column.values)
            elif column.kind == kind or _may_be_parsed(name, column.kind):
                matrix[:, j] = column.values
            elif kind == BLANK or _has_no_value(column):
                matrix[:, j] = np.nan
            else:
                held = kind if name is None else f"{kinds_of(name)[0]}, as text,"
                raise ValueError(
                    f"{table.column_name(j)} holds {column.kind}, but it held {held} in the fit."
                )
        labelled = with_labels(matrix, table.labels) if table.labels else matrix
        require_finite(labelled, table.name, allow_nan=True)
        return matrix

    def _code_text(self, table: RawTable, j: int, texts: list[str | None]) -> list[float]:
        name = self.formats[j]
        if name is None:
            find = self._codes[j].get
            return [find(text, UNSEEN) for text in texts]
        parse = parser_of(name)
        values = {text: math.nan if text is None else parse(text) for text in {*texts}}
        gaps = [text for text, value in values.items() if text and math.isnan(value)]
        new = (text for text in gaps if text not in self._codes[j])
        if written := [text for text in new if is_written_otherwise(name, text)]:
            raise ValueError(
                f"{table.column_name(j)} has {min(written)!r}, which is not written as the "
                f"{kinds_of(name)[0]} in the fit were. Parse the column first."
            )
        return [values[text] for text in texts]


def _are_codes(name: str, texts: list[str], repeated: float) -> bool:
    _, signs = unit_and_signs(name)
    if repeated < REPEATED_CODES or signs:
        return False
    return not any(value % 1 > 0 for value in map(parser_of(name), texts))


def _codes_of(levels: list[str]) -> dict[str | None, float]:
    gaps: dict[str | None, float] = dict.fromkeys([None, *GAP_WORDS], math.nan)
    return gaps | {level: float(code) for code, level in enumerate(levels)}


def _may_be_parsed(name: str | None, kind: str) -> bool:
    """Tell whether text in this format may come parsed. Readers take 1.200 for a decimal."""
    return name is not None and kind in kinds_of(name) and not name.startswith(COMMA)


def _has_no_value(column: RawColumn) -> bool:
    return not len(column.values) or column.is_blank()


def named_categories(names: Any, table: RawTable) -> NDArray[np.bool_]:
    """Return which columns `categorical_features` names: by label, by position or by a mask."""
    count = table.shape[1]
    named = np.zeros(count, bool)
    if names is None or (isinstance(names, str) and names == "from_dtype"):
        return named
    given = [] if isinstance(names, str) or np.ndim(names) != 1 else [*names]
    labels = [*map(str, table.labels or ())]
    if all(isinstance(name, bool | np.bool_) for name in given) and len(given) == count:
        return np.array(given)
    for name in given:
        if isinstance(name, str) and name in labels:
            named[labels.index(name)] = True
        elif isinstance(name, int | np.integer) and type(name) is not bool and 0 <= name < count:
            named[name] = True
        else:
            raise ValueError(f"categorical_features has {name!r}, which is not a column of X.")
    if isinstance(names, str) or np.ndim(names) != 1:
        raise ValueError(
            "categorical_features must be 'from_dtype', or a list of the names of columns, of "
            f"their positions, or of a flag for each; not {names!r}."
        )
    return named
