"""Find the time zone of a column of dates, and list the changes of its clock."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice, pairwise
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from mlfast._data.dates import DAY, Clock

# A clock has the changes from 1970 to 2100, in seconds. Two within a week may be missed.
FIRST, LAST, WEEK = 0, 4_102_444_800, 7 * 86400
# A column's zone is told from at most this many of its values.
TRIED_MOMENTS = 1000
# If no zone has all their offsets, a few may be strays, such as sentinels in UTC.
MOST_STRAYS, READINGS_PER_STRAY = 3, 20
HOUR = timedelta(hours=1)

# Seconds since 1970, in UTC if there is an offset, and that offset.
Reading: TypeAlias = tuple[float, timedelta | None]


def named_zone(name: str | tzinfo) -> tzinfo:
    """Return the zone of a column's type, which Arrow and polars give as a name or an offset."""
    if isinstance(name, tzinfo):
        return name
    if name[0] in "+-":
        return datetime.strptime(name, "%z").tzinfo or UTC
    return UTC if name == "UTC" else ZoneInfo(name)


def tried(values: Sequence[Any]) -> Sequence[Any]:
    return values[:: len(values) // TRIED_MOMENTS + 1]


def zone_of_moments(values: Sequence[Any]) -> tzinfo:
    """Return the zone of some objects, of which one or more are times that have one."""
    moments = tried([value for value in values if getattr(value, "tzinfo", None)])
    readings = [(moment.timestamp(), moment.utcoffset()) for moment in moments]
    return zone_of_readings(readings, sorted(moments)[len(moments) // 2].tzinfo)


def zone_of_readings(readings: Sequence[Reading], likeliest: tzinfo | None = None) -> tzinfo:
    """Return a zone that had these offsets at these times, or UTC if none did."""
    known = sorted({(t, shift) for t, shift in readings if shift is not None and FIRST <= t < LAST})
    first = likeliest or (timezone(known[len(known) // 2][1]) if known else UTC)
    for strays in 0, min(MOST_STRAYS, len(known) // READINGS_PER_STRAY):
        for zone in _candidates(first):
            misses = (time for time, shift in known if _offset(zone, time) != shift)
            if not [*islice(misses, strays, strays + 1)]:
                return _for_days(zone, known)
    return UTC


def clock_of(zone: tzinfo) -> Clock:
    if (fixed := zone.utcoffset(None)) is not None:
        return Clock.fixed(fixed.total_seconds())
    weekly = [(week, _offset(zone, week)) for week in range(FIRST, LAST, WEEK)]
    changes = [_change(zone, week) for (week, old), (_, new) in pairwise(weekly) if new != old]
    offsets = [_offset(zone, time).total_seconds() for time in (FIRST, *changes)]
    return Clock(np.array(changes, float), np.array(offsets))


def _for_days(zone: tzinfo, known: list[tuple[float, timedelta]]) -> tzinfo:
    """Where midnights show only one offset, keep those of summer time in their own day too."""
    are_days = all((time + shift.total_seconds()) % DAY == 0 for time, shift in known)
    if isinstance(zone, timezone) and known and are_days:
        return timezone(min(zone.utcoffset(None) + HOUR, 23 * HOUR))
    return zone


def _candidates(first: tzinfo) -> Iterator[tzinfo]:
    yield first
    yield from map(ZoneInfo, sorted(available_timezones()))


def _change(zone: tzinfo, week: int) -> int:
    """Return the first second of a week that has another offset than its start."""
    old = _offset(zone, week)
    return week + bisect_left(range(WEEK), True, key=lambda t: _offset(zone, week + t) != old)


def _offset(zone: tzinfo, time: float) -> timedelta:
    return datetime.fromtimestamp(time, zone).utcoffset() or timedelta()
