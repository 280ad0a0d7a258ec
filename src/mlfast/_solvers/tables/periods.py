"""Find the periods with which a target follows a column, as it follows an index of hours.

A wave of many cycles looks like noise to a line of few knots, and to a kernel whose other widths
keep near rows apart. It shows as a peak of the periodogram that chance could not give, and that is
narrow, as those of a trend, a step or a random walk are not.

Where a date's clock changes, a wave that repeats each week follows that clock, unless the rows show
that it keeps to UTC, as the sun does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.optimize import minimize_scalar

from mlfast._data.dates import DAY, WEEK, Clock, date_parts
from mlfast._data.features import Waves
from mlfast._data.types import Doubles, Indices
from mlfast._linalg.vectors import inner

# A wave has at least so many cycles among the rows, and a column has at most so many waves.
FEWEST_CYCLES, MOST_WAVES = 5, 4
# No other wave is sought beside so many of its harmonics.
HARMONICS = 4
# The cycles that are tried for all the columns together, and the least for each.
ALL_CYCLES, LEAST_TRIED = 1 << 17, 500
# The rows fall in so many bins to the shortest cycle, and frequencies are tried at half cycles.
BINS, PADDING = 4, 2
# A peak's power must pass the largest that chance would give by this much.
MARGIN = 9.0
# And this share of the strongest wave's. Weaker ones are mostly changes in that wave.
LEAST_SHARE = 0.01
# It is compared with the cycles from NEAR to FAR away, on either side.
NEAR, FAR = 2, 24
# Beyond a range outside these quantiles of the distinct values, a value is an outlier.
TAIL = 0.05
# A period is a whole number of the smallest steps if that loses no more of its power than this
# share, or than so many times what chance gives.
WHOLE_LOSS, WHOLE_CHANCES = 0.01, 4.0
# A date's day of the year serves holidays and seasons, once so many years show them.
YEAR, FEWEST_YEARS = 365.25 * DAY, 3


class _Search(NamedTuple):
    most_cycles: int
    threshold: float


def find_waves(
    numbers: Doubles, clocks: dict[int, Clock], target: Doubles, weights: Doubles
) -> Waves:
    """Return two waves for each period, a quarter of it apart.

    The `numbers` may have gaps. Those that are dates have `clocks`.
    """
    rows, columns = numbers.shape
    most_cycles = min(2 * rows, max(ALL_CYCLES // max(columns, 1), LEAST_TRIED))
    search = _Search(most_cycles, math.log(1 + PADDING * most_cycles * columns) + MARGIN)
    found = [np.empty((3, 0))]
    for place, column in enumerate(numbers.T):
        is_kept = _is_inside(column)
        own = column[is_kept], target[is_kept], weights[is_kept]
        for period, shift, is_local in _waves_of_column(*own, clocks.get(place), search):
            source = columns + [*clocks].index(place) if is_local else place
            found.append(np.array([[source, source], [period, period], [shift, shift + 0.25]]))
    places, periods, shifts = np.hstack(found)
    return Waves(places.astype(np.intp), periods.copy(), shifts.copy())


def _is_inside(column: Doubles) -> Indices:
    ordered = np.unique(column[column == column])
    if not len(ordered):
        return np.empty(0, np.intp)
    tail = int(TAIL * len(ordered))
    low, high = ordered[tail] / 4, ordered[-1 - tail] / 4
    return np.flatnonzero(abs(column / 4 - (low + high) / 2) <= min(high - low, 1e300))


def _waves_of_column(
    x: Doubles, target: Doubles, weights: Doubles, clock: Clock | None, search: _Search
) -> Iterator[tuple[float, float, bool]]:
    """Yield each period, the shift that puts a crest at a whole turn, and if its time is local."""
    values = np.unique(x)
    if len(values) < 4 * FEWEST_CYCLES:
        return
    span = float(values[-1] - values[0])
    step = float(np.diff(values).min())
    # On a grid, a wave of under two steps is a longer one in disguise.
    most_cycles = min(span / step / 2, 2 * len(values), search.most_cycles)
    is_open = np.arange(int(PADDING * most_cycles) + 2) >= PADDING * FEWEST_CYCLES
    places = (x - values[0]) / span
    left = _less_cubic(target, weights, places)
    if clock and span > FEWEST_YEARS * YEAR:
        weekdays, days, _ = (part.astype(np.intp) for part in date_parts(clock(x)))
        rest = _less_means(left, weights, weekdays)
        left += _less_means(rest, weights, days) - rest
    least = 0.0
    for _ in range(MOST_WAVES):
        terms = left * weights
        cycles = _narrow_peak(places, terms, is_open, search.threshold, least)
        if cycles is None:
            return
        cycles = _refined(places, terms, cycles)
        period, times = _rounded(span / cycles, step, x, clock, terms)
        turns = times % period / period
        amplitude = _amplitude(turns, terms)
        yield period, -float(np.angle(amplitude)) / math.tau % 1, times is not x
        least = max(least, LEAST_SHARE * abs(amplitude) ** 2)
        # Its harmonics go with it.
        count = math.isqrt(len(x)) * 2
        left = _less_means(left, weights, (turns * count).astype(np.intp))
        multiples = np.arange(len(is_open)) / PADDING / cycles
        is_open &= abs(multiples - multiples.round().clip(1, HARMONICS)) * cycles > NEAR


def _less_cubic(target: Doubles, weights: Doubles, places: Doubles) -> Doubles:
    columns = [(places - 0.5) ** power for power in range(4)] + [target]
    while len(columns) > 1:
        first, *rest = columns
        dual = first * weights / (inner(first * weights, first) or 1)
        columns = [column - inner(dual, column) * first for column in rest]
    return columns[0]


def _less_means(target: Doubles, weights: Doubles, bins: Indices) -> Doubles:
    means = np.bincount(bins, target * weights) / np.maximum(np.bincount(bins, weights), 1e-300)
    return np.asarray(target - means[bins])


def _narrow_peak(
    places: Doubles, terms: Doubles, is_open: NDArray[np.bool_], threshold: float, least: float
) -> float | None:
    """Return the cycles of the highest peak that stands out, trying the best of each octave."""
    size = fft.next_fast_len(BINS * len(is_open), real=True)
    sums = np.bincount((places * (size / PADDING) + 0.5).astype(np.intp), terms, size)
    powers = np.square(abs(fft.rfft(sums)))
    tried = powers[: len(is_open)] * is_open
    floor = max(threshold * np.square(terms).sum(), least)
    while tried[peak := int(tried.argmax())] > floor:
        below = powers[max(peak - PADDING * FAR, PADDING) : peak - PADDING * NEAR + 1]
        above = powers[peak + PADDING * NEAR : peak + PADDING * FAR]
        # The median of a periodogram is log 2 of its mean.
        if tried[peak] > threshold * max(np.median(below), np.median(above)) / math.log(2):
            return peak / PADDING
        tried[int(peak / 1.4) : int(peak * 1.4)] = 0
    return None


def _amplitude(turns: Doubles, terms: Doubles) -> complex:
    return complex((terms * np.exp(1j * math.tau * turns)).sum())


def _refined(places: Doubles, terms: Doubles, cycles: float) -> float:
    def lack(change: float) -> float:
        return -abs(_amplitude(places * (cycles + change), terms))

    return cycles + float(minimize_scalar(lack, bounds=(-1 / PADDING, 1 / PADDING)).x)


def _rounded(
    period: float, step: float, x: Doubles, clock: Clock | None, terms: Doubles
) -> tuple[float, Doubles]:
    """Return a rounder period if one is as good, and the times that it is a period of."""

    def power(period: float, times: Doubles) -> float:
        return abs(_amplitude(times % period / period, terms)) ** 2

    candidates = [(max(round(period / step, 0), 2) * step, x)]
    if clock and len(clock.changes):
        candidates.insert(0, (WEEK / max(round(WEEK / period), 1), clock(x)))
    most = power(period, x)
    enough = most - max(WHOLE_LOSS * most, WHOLE_CHANCES * inner(terms, terms))
    return next((each for each in candidates if power(*each) >= enough), (period, x))
