"""Choose the features of a table's dates. They are some `places` among numbers that have gaps."""

from itertools import combinations

import numpy as np

from mlfast._data.dates import DAY, PART_PERIODS, Durations, Sentinels
from mlfast._data.types import Doubles, Indices

# A date's span leaves out this share of the rows at each end.
END_SHARE = 0.05
# A sentinel lies this far from the other dates, and so many times their range.
SENTINEL_DISTANCE, SENTINEL_RANGES = 3652 * DAY, 2.0
# Each end may have so many, if at least so many other dates are left.
MOST_SENTINELS, FEWEST_OTHERS = 2, 5
# Two dates move together if the time between them has under this share of the span of either.
CLOSE_SHARE = 0.5
# Only the closest few pairs of the first few dates get a feature.
MOST_DURATIONS, MOST_PAIRED = 6, 20


def find_sentinels(numbers: Doubles, places: Indices) -> Sentinels:
    found = [(place, *ends) for place in places for ends in _far_stretches(numbers[:, place])]
    where, starts, ends = np.reshape(found, (-1, 3)).T
    return Sentinels(where.astype(np.intp), starts.copy(), ends.copy())


def repeated_parts(numbers: Doubles, places: Indices) -> Indices:
    """Return the places of the dates' parts whose cycle the rows go round more than once.

    Within one cycle, a part only repeats the date. It would take a share of any trend, and give
    that back at once where the next cycle starts.
    """
    spans = np.array([_span(numbers[:, place]) for place in places])
    return np.flatnonzero(spans > PART_PERIODS[:, None])


def find_durations(numbers: Doubles, places: Indices) -> Durations:
    """Pair the dates that move together. Beyond the fit's rows, only their difference goes on."""
    spans = {place: _span(numbers[:, place]) for place in places[:MOST_PAIRED]}
    found = []
    for start, end in combinations(spans, 2):
        seconds = numbers[:, end] - numbers[:, start]
        least = min(spans[start], spans[end])
        if 0 < (span := _span(seconds)) < CLOSE_SHARE * least:
            found.append((span / least, start, end, np.nanmedian(seconds)))
    kept = sorted(pair[1:] for pair in sorted(found)[:MOST_DURATIONS])
    starts, ends, fills = np.reshape(kept, (-1, 3)).T
    return Durations(starts.astype(np.intp), ends.astype(np.intp), fills.copy())


def _far_stretches(column: Doubles) -> Doubles:
    """Return a row for each far value: the ends of the stretch to which it is the nearest."""
    values = np.unique(column[~np.isnan(column)])
    if len(values) < 2 * MOST_SENTINELS + FEWEST_OTHERS:
        return np.empty((0, 2))
    low, high = values[MOST_SENTINELS], values[-1 - MOST_SENTINELS]
    reach = max(SENTINEL_DISTANCE, SENTINEL_RANGES * (high - low))
    far = np.flatnonzero((values < low - reach) | (values > high + reach))
    edges = np.r_[-np.inf, np.ceil(values[:-1] / 2 + values[1:] / 2), np.inf]
    return np.column_stack([edges[far], edges[far + 1]])


def _span(seconds: Doubles) -> float:
    known = seconds[~np.isnan(seconds)]
    return float(np.ptp(np.quantile(known, [END_SHARE, 1 - END_SHARE]))) if len(known) else 0.0
