"""Lay a column of numbers, dates or text along an axis."""

from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.dates import date2num, get_epoch
from numpy.typing import NDArray

from mlfast._data.dates import DAY
from mlfast._data.types import Doubles
from mlfast._validation.raw_columns import DATE_KINDS, DATES, TEXT, RawColumn


class Scale:
    """`places` has each value's place: a level's rank, or matplotlib's number for a date."""

    def __init__(self, column: RawColumn) -> None:
        self._kind = column.kind
        self.places: Doubles = column.values
        if column.kind == TEXT:
            self._levels = sorted(filter(None, {*column.values}))
            ranks = {level: rank for rank, level in enumerate(self._levels)}
            self.places = np.array([ranks.get(text) for text in column.values], float)
        elif column.kind in DATE_KINDS:
            dates = RawColumn(DATES, column.values).as_plain_data()
            self.places = date2num(dates)  # type: ignore[no-untyped-call]

    def values_at(self, places: Doubles) -> NDArray[Any]:
        if self._kind == TEXT:
            return np.array(self._levels).take(places.round().astype(int), mode="clip")
        if self._kind in DATE_KINDS:
            epoch: str = get_epoch()  # type: ignore[no-untyped-call]
            seconds = places * DAY + np.datetime64(epoch, "s").astype(np.int64)
            return np.asarray(RawColumn(self._kind, seconds).as_plain_data())
        return places

    def mark(self, axis: Axis) -> None:
        if self._kind == TEXT:
            axis.set_ticks(range(len(self._levels)), self._levels)
        elif self._kind in DATE_KINDS:
            axis.axis_date()
