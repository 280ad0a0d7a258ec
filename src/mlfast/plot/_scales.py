"""Lay a column of numbers, dates or text along an axis."""

from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.dates import date2num, get_epoch
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._validation.raw_columns import DATES, TEXT, RawColumn

MICROSECONDS_PER_DAY = 86400e6


class Scale:
    """`places` has each value's place: a level's rank, or matplotlib's number for a date."""

    def __init__(self, column: RawColumn) -> None:
        self._kind = column.kind
        self.places: Doubles = column.values
        if column.kind == TEXT:
            self._levels = sorted(filter(None, {*column.values}))
            ranks = {level: rank for rank, level in enumerate(self._levels)}
            self.places = np.array([ranks.get(text) for text in column.values], float)
        elif column.kind == DATES:
            self.places = date2num(column.as_plain_data())  # type: ignore[no-untyped-call]

    def values_at(self, places: Doubles) -> NDArray[Any]:
        if self._kind == TEXT:
            return np.array(self._levels).take(places.round().astype(int), mode="clip")
        if self._kind == DATES:
            since = (places * MICROSECONDS_PER_DAY).astype("timedelta64[us]")
            epoch: str = get_epoch()  # type: ignore[no-untyped-call]
            return np.asarray(np.datetime64(epoch) + since)
        return places

    def mark(self, axis: Axis) -> None:
        if self._kind == TEXT:
            axis.set_ticks(range(len(self._levels)), self._levels)
        elif self._kind == DATES:
            axis.axis_date()
