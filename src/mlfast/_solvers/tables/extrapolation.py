"""What a model does beyond its rows: the joint terms are held, and straight lines go on."""

import numpy as np

from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles, Indices
from mlfast._solvers.tables.encoding import Use

# A trend goes on for this many interquartile ranges, if the feature has more than a few values.
REACH, FEW_VALUES = 2.0, 8
# A tail is long if it goes this many of them beyond its quartile. A normal one reaches about 2.3.
LONG_TAIL = 3.0
# A trend's slope is measured on about this many rows.
SLOPE_ROWS = 512
# It is at most this many times the median slope of so many stretches. A step is then no trend.
STEEPER, STRETCHES = 1.5, 7
# A new row of the same kind seldom passes an end by more than so many of the last rows span.
MARGIN_ROWS = 8


def tail_margins(F: Doubles) -> Doubles:
    """Return how far below and above each feature's range the joint terms go on.

    That is next to nothing for a date, and never more than an interquartile range.
    """
    ordered, last = np.sort(F, axis=0) / 4, len(F) - 1
    inner = min(MARGIN_ROWS, last // 4)
    spans = np.stack([ordered[inner] - ordered[0], ordered[last] - ordered[last - inner]])
    most = np.minimum(ordered[last - last // 4] - ordered[last // 4], 1e290)
    return np.asarray(np.minimum(spans, most) * [[-4], [4]])


def beyond_margins(trend: Ramps, row: Doubles, margins: Doubles) -> Ramps:
    """Return the trend from the margins on. Any training `row` tells its sides apart."""
    is_above = trend.starts >= row[trend.features]
    shifts = margins[is_above.astype(np.intp), trend.features]
    starts, ends = trend.starts + shifts, trend.ends + shifts
    is_kept = starts / 2 < ends / 2
    return Ramps(trend.features[is_kept], starts[is_kept], ends[is_kept], trend.rises[is_kept])


def trend_of(ramps: Ramps, F: Doubles, uses: Indices) -> Ramps:
    """Return ramps that go on from each end of the rows, as far as each line is straight."""
    trend = Ramps.none(ramps.rises.shape[1])
    for j in np.unique(ramps.features[uses[ramps.features] == Use.TREND]):
        own = Ramps(*(field[ramps.features == j] for field in ramps))
        trend = trend.plus(_trend_of_line(own, np.sort(F[:, j])))
    return trend


def _trend_of_line(line: Ramps, values: Doubles) -> Ramps:
    """In a long tail, the next value may lie anywhere, and a trend is not to follow it there."""
    low, first, third, high = values[[0, len(values) // 4, 3 * len(values) // 4, -1]]
    with np.errstate(over="ignore", invalid="ignore"):
        reach = REACH * (third - first)
        starts, ends = np.array([low - reach, high]), np.array([low, high + reach])
        is_open = np.array([first - low, high - third]) <= LONG_TAIL * (third - first)
        is_open &= np.isfinite(ends - starts) & (starts / 2 < ends / 2)
    if not is_open.any() or np.count_nonzero(values[1:] > values[:-1]) < FEW_VALUES:
        return Ramps.none(line.rises.shape[1])
    x = values[:: len(values) // SLOPE_ROWS + 1].clip(line.starts[0], line.ends[-1])
    effect = line._replace(features=np.zeros_like(line.features))(x[:, None])
    x = (x / 2 - first / 2) / (reach / 2)
    usual = STEEPER * _median_rise(x, effect)
    rise = _straight_rise(x, effect).clip(np.minimum(usual, 0), np.maximum(usual, 0))
    rises = np.tile(rise, (is_open.sum(), 1))
    return Ramps(np.full(len(rises), line.features[0]), starts[is_open], ends[is_open], rises)


def _median_rise(x: Doubles, effect: Doubles) -> Doubles:
    """Return the median slope of each score's effect, over stretches of the ascending x."""
    edges = np.arange(STRETCHES + 1) * (len(x) - 1) // STRETCHES
    lengths, rises = np.diff(x[edges]), np.diff(effect[edges], axis=0)
    slopes = rises[lengths > 0] / lengths[lengths > 0, None]
    return np.median(slopes, axis=0) if len(slopes) else np.zeros(effect.shape[1])


def _straight_rise(x: Doubles, effect: Doubles) -> Doubles:
    """Return the slope of each score's effect, times the share of it that a line explains."""
    x = x - x.mean()
    effect = effect - effect.mean(axis=0)
    with np.errstate(all="ignore"):
        covariance, variance = np.einsum("i,ik->k", x, effect), np.square(x).sum()
        rise = covariance / variance * (covariance**2 / variance / np.square(effect).sum(axis=0))
    return np.where(np.isfinite(rise), rise, 0)
