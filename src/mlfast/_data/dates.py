"""What a date says beside its place in time. It is given in seconds since 1970."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices

DAY = 86400.0
WEEK = 7 * DAY
# The periods of `date_parts`, in seconds.
PART_PERIODS = np.array([WEEK, 365 * DAY, DAY])
# From 1 March 1968 to 1970, in a leap year's cycle, and from 1 January to 1 March.
DAYS_SINCE_LEAP, CYCLE_DAYS, DAYS_TO_MARCH = 671.0, 1461.0, 59.0
# 1970 began on a Thursday.
FIRST_WEEKDAY = 3.0


class Clock(NamedTuple):
    """The offsets of a time zone from UTC, in seconds: before its `changes`, and from each on."""

    changes: Doubles
    offsets: Doubles

    @classmethod
    def fixed(cls, offset: float = 0.0) -> Clock:
        return cls(np.empty(0), np.array([offset]))

    def __call__(self, seconds: Doubles) -> Doubles:
        """Return the local times."""
        return np.asarray(seconds + self.offsets[self.changes.searchsorted(seconds, "right")])


class Sentinels(NamedTuple):
    """Dates such as 9999-12-31, which stand for none. Each is a gap with a flag of its own."""

    places: Indices  # among the numbers
    starts: Doubles  # of the dates that are nearest to each
    ends: Doubles

    @classmethod
    def none(cls) -> Sentinels:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0))

    def clear(self, numbers: Doubles) -> NDArray[np.bool_]:
        """Replace them by NaN, in place, and return their flags."""
        seconds = numbers[:, self.places]
        flags: NDArray[np.bool_] = (self.starts <= seconds) & (seconds < self.ends)
        for place, flag in zip(self.places, flags.T, strict=True):
            numbers[flag, place] = np.nan
        return flags


class Durations(NamedTuple):
    """The times between some pairs of dates, or `fills` where either has a gap."""

    starts: Indices  # places among the numbers
    ends: Indices
    fills: Doubles

    @classmethod
    def none(cls) -> Durations:
        return cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))

    def __call__(self, numbers: Doubles) -> Doubles:
        seconds = numbers[:, self.ends] - numbers[:, self.starts]
        return np.where(np.isnan(seconds), self.fills, seconds)


def date_parts(seconds: Doubles) -> list[Doubles]:
    """Return the weekday, the day of the year and the time of day.

    29 February counts as 1 March, so a holiday has one day in every year from 1901 to 2099.
    """
    days = np.floor(seconds / DAY)
    since_march = (days + DAYS_SINCE_LEAP) % CYCLE_DAYS
    return [(days + FIRST_WEEKDAY) % 7, (since_march + DAYS_TO_MARCH) % 365, seconds - days * DAY]
