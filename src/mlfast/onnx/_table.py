"""What passes between steps: a list of columns, each of which lies in some matrix of the graph.

Selecting and joining columns is done on the list, and adds no node until a step reads them.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from mlfast.onnx._graph import DOUBLE, SINGLE, TEXT, Graph, Tensor


@dataclass(eq=False)
class Input(Tensor):
    """An input of the graph, with what the steps know of its columns, for the check to try.

    Attributes
    ----------
    blank : whether the sample had only gaps here, so that a step may yet find it to be text
    levels : the values that an encoder takes, by column
    gaps : the value that an imputer fills, by column
    in_seconds, date_kind : whether it takes durations or dates, as seconds; which kind of dates
    spells_gaps : whether a gap in its text is sent as Python prints it, and not always as "nan"
    """

    blank: bool = False
    levels: dict[int, list[Any]] = field(default_factory=dict)
    gaps: dict[int, Any] = field(default_factory=dict)
    in_seconds: bool = False
    date_kind: str | None = None
    spells_gaps: bool = True


class Column(NamedTuple):
    """`tensor[:, place]`. If that is an input's column with its gaps filled, `source` is that.

    `rounded_by` names a step that may have left its last bits different from the model's.
    """

    tensor: Tensor
    place: int
    source: "Column | None" = None
    rounded_by: str = ""

    @property
    def is_text(self) -> bool:
        return self.tensor.dtype == TEXT

    def expect(self, values: Any) -> None:
        """Take the type of a blank input from values that a step was fitted on."""
        blank = isinstance(self.tensor, Input) and self.tensor.blank
        if blank and any(isinstance(value, str) for value in values):
            self.tensor.dtype = TEXT

    def expect_text(self) -> None:
        self.expect(["text"])
        if isinstance(self.tensor, Input):
            self.tensor.spells_gaps = False

    def expect_seconds(self, date_kind: str | None = None) -> None:
        if not isinstance(self.tensor, Input):
            raise TypeError("its dates and durations must come straight from the input.")
        self.tensor.dtype = DOUBLE
        self.tensor.in_seconds = True
        self.tensor.date_kind = date_kind

    def expect_dates(self, kind: str, examples: Any) -> None:
        self.expect_seconds(kind)
        self.note_levels([*examples])

    def note_levels(self, levels: list[Any]) -> None:
        origin = self.source or self
        if isinstance(origin.tensor, Input):
            origin.tensor.levels.setdefault(origin.place, levels)

    def note_gap(self, marker: Any) -> None:
        if isinstance(self.tensor, Input):
            self.tensor.gaps[self.place] = marker


Table = list[Column]


def columns_of(*tensors: Tensor) -> Table:
    return [Column(tensor, place) for tensor in tensors for place in range(tensor.shape[0])]


def float_type(table: Table) -> np.dtype[Any]:
    """Return the type that NumPy would join the columns' numbers in."""
    floats = {column.tensor.dtype for column in table} & {SINGLE, DOUBLE}
    return SINGLE if floats == {SINGLE} else DOUBLE


def numbers(graph: Graph, table: Table, dtype: Any = DOUBLE) -> str:
    """Return the columns as one matrix of numbers."""
    if any(column.is_text for column in table):
        raise TypeError("it needs numbers, and is given text.")
    return joined(graph, table, dtype).name


def joined(graph: Graph, table: Table, dtype: Any = DOUBLE) -> Tensor:
    """Return the columns as one matrix: of text if they are that, and otherwise of `dtype`."""
    if not table:
        raise TypeError("it has no columns.")
    if len({column.is_text for column in table}) > 1:
        raise TypeError("it has columns of both text and numbers.")
    if table[0].is_text:
        dtype = TEXT
    parts = []
    for tensor, run in groupby(table, lambda column: column.tensor):
        places = [column.place for column in run]
        whole = places == [*range(tensor.shape[0])]
        part = tensor.name if whole else graph.columns(tensor.name, places)
        parts.append(part if tensor.dtype == dtype else graph.cast(part, dtype))
    return Tensor(graph.side_by_side(parts), (len(table),), dtype)
