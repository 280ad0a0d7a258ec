"""Where the training rows end: the range of their targets, and the gaps in their features."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices

# An extreme that so many rows share, and this share of them, is a bound of the target.
PILE_ROWS, PILE_SHARE = 3, 0.01
# A new target passes an extreme once in m + 1. A tail is cut there if it is this much more likely.
LIKELIER = 4.0
# A target is a count if it is whole, and has this many rows for each of its values.
ROWS_PER_VALUE = 5
# A row's depth in a gap is a share of the range of the feature that matters most. At the depth FAR
# its deviation has grown by the target's own. Past NEAR, its quantiles may leave the extremes.
NEAR, FAR, DEEPEST = 0.1, 0.5, 1.0


class Limits(NamedTuple):
    """Only `refunds` lie beyond the `bounds`. The targets seen lay within the `extremes`."""

    bounds: Doubles
    extremes: Doubles
    least_tail: float  # that the extremes may cut
    is_whole: bool
    refunds: float  # the share of the rows below the lower bound

    @classmethod
    def of(cls, y: Doubles, zero: float) -> Limits:
        """An amount that is measured from its largest refund has its own 0 at `zero`."""
        extremes, least = np.array([y.min(), y.max()]), max(PILE_ROWS, PILE_SHARE * len(y))
        ends = np.array([zero if zero and (y == zero).sum() >= least else y.min(), y.max()])
        is_pile = (y[:, None] == ends).sum(axis=0) >= least
        bounds = np.where(is_pile, ends, [0 if y.min() >= 0 else -np.inf, np.inf])
        is_whole = not (y % 1).any() and ROWS_PER_VALUE * len(np.unique(y)) <= len(y)
        refunds = float(np.mean(y < bounds[0]))
        return cls(bounds, extremes, LIKELIER / (len(y) + 1), is_whole, refunds)

    def admitting(self, y: Doubles) -> Limits:
        """Targets that have passed an extreme may go as far again."""
        own, outward = np.array([y.min(), y.max()]), np.array([-1, 1])
        is_broken = outward * own > outward * self.bounds
        refunds = self.refunds and max(self.refunds, float(np.mean(y < self.bounds[0])))
        is_broken[0] &= not self.refunds
        unbounded = [0 if min(y.min(), self.bounds[0]) >= 0 else -np.inf, np.inf]
        bounds = np.where(is_broken, unbounded, self.bounds)
        is_whole = self.is_whole and not (y % 1).any()
        return Limits(bounds, self._stretched(*own)[:, 0], self.least_tail, is_whole, refunds)

    def at_bounds(self, y: Doubles) -> NDArray[np.bool_]:
        """Return a column for each bound. Counts need none, as rounding takes them there."""
        sides = np.column_stack([y <= self.bounds[0], y == self.bounds[1]])
        return np.asarray(sides & (not self.is_whole))

    def within_extremes(self, values: Doubles, means: Doubles, level: float) -> Doubles:
        """Cut a quantile. It may pass an extreme as far as its mean does, and as far again."""
        low, high = self._stretched(means, means)
        if level >= self.least_tail:
            values = np.maximum(values, low)
        return np.minimum(values, high) if 1 - level >= self.least_tail else values

    def least(self, level: float) -> float:
        """Return the least that a quantile can be."""
        return float(self.extremes[0] if level < self.refunds else self.bounds[0])

    def possible(self, values: Doubles, level: float) -> Doubles:
        values = values.clip(self.least(level), self.bounds[1])
        return values.round() + 0.0 if self.is_whole else values

    def _stretched(self, least: Doubles, most: Doubles) -> Doubles:
        low, high = self.extremes
        return np.vstack([np.minimum(2 * least - low, low), np.maximum(2 * most - high, high)])


class Gaps(NamedTuple):
    """Stretches of features that had no rows. Far into one, a target may vary by `spread`."""

    features: Indices
    starts: Doubles
    ends: Doubles
    units: Doubles
    spread: float

    @classmethod
    def of(cls, F: Doubles, importances: Doubles, spread: float) -> Gaps:
        found = [np.empty((4, 0))]
        for j in np.flatnonzero(importances > 0):
            edges = np.r_[-np.inf, np.sort(F[:, j]), np.inf]
            unit = (edges[-2] - edges[1]) * (importances.max() / importances[j])
            wide = np.flatnonzero((np.diff(edges) > 2 * NEAR * unit) & (0 < unit < np.inf))
            found.append(np.stack(np.broadcast_arrays(j, edges[wide], edges[wide + 1], unit)))
        features, starts, ends, units = np.hstack(found)
        return cls(features.astype(np.intp), starts, ends, units, spread)

    def admitting(self, F: Doubles) -> Gaps:
        """Move the outer gaps beyond these rows, and as far again."""
        features, starts, ends, _, _ = self
        low, high = F.min(axis=0)[features], F.max(axis=0)[features]
        with np.errstate(invalid="ignore"):
            starts = np.where(np.isinf(ends) & (high > starts), 2 * high - starts, starts)
            ends = np.where(np.isinf(starts) & (low < ends), 2 * low - ends, ends)
        largest = np.finfo(float).max
        return self._replace(starts=np.minimum(starts, largest), ends=np.maximum(ends, -largest))

    def deviations(self, F: Doubles) -> tuple[Doubles, Doubles]:
        """Return what each row's depth adds to its standard deviation: up to NEAR, and past it."""
        values = F[:, self.features]
        depths = np.minimum(values - self.starts, self.ends - values) / self.units
        depths = np.minimum(depths.max(axis=1, initial=0), DEEPEST)
        near = np.minimum(depths, NEAR)
        return near / FAR * self.spread, (depths - near) / FAR * self.spread
