"""The features of a raw table, from its matrix of codes: finite numbers with no gaps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.dates import PART_PERIODS, Clock, Durations, Sentinels, date_parts
from mlfast._data.types import Doubles, Indices


class Levels(NamedTuple):
    """The codes that some columns had in the fit, in one ascending run for each. A gap is infinite.

    Each column has a slot for each of its levels, and then one for any unseen level.
    """

    columns: Indices
    counts: Indices
    codes: Doubles

    @classmethod
    def of(cls, X: Doubles, columns: Indices) -> Levels:
        runs = [np.unique(np.nan_to_num(X[:, j], nan=np.inf)) for j in columns]
        return cls(columns, np.array([*map(len, runs)], np.intp), np.concatenate([[], *runs]))

    def slots(self, X: Doubles) -> Indices:
        """Return each cell's slot in its column. Complex numbers sort as (column, code) does."""
        if not len(self.columns):
            return np.empty((len(X), 0), np.intp)
        numbers = np.arange(len(self.columns))
        codes = X[:, self.columns]
        keys = _pairs(numbers.repeat(self.counts), self.codes)
        wanted = _pairs(numbers, np.where(np.isnan(codes), np.inf, codes))
        places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        firsts = self.counts.cumsum() - self.counts
        return np.where(keys[places] == wanted, places - firsts, self.counts)


class Waves(NamedTuple):
    """Triangle waves of some numbers, from ½ at each whole turn down to 0 half way to the next."""

    places: Indices  # among the numbers, and after them the dates' local times
    periods: Doubles
    shifts: Doubles  # in turns

    @classmethod
    def none(cls) -> Waves:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0))

    def __call__(self, numbers: Doubles) -> Doubles:
        turns = numbers[:, self.places] % self.periods / self.periods + self.shifts
        return np.asarray(abs(turns % 1 - 0.5))


class FeatureMap(NamedTuple):
    """In order: filled `numbers`, flags of `gaps` and sentinels, durations, the parts of `dates`,
    waves and lookups.

    A date's number is in UTC, and its parts are those of its local time.

    Lookup f reads the slots of the column `levels.columns[lookups[f]]`. Its entry for each slot
    follows those of the lookups before it, in `entries`.
    """

    numbers: Indices
    fills: Doubles
    gaps: Indices
    sentinels: Sentinels
    durations: Durations
    dates: Indices  # places among the numbers
    clocks: list[Clock]  # of the dates
    calendar: Indices  # the places in use, among the columns that `date_parts` gives for those
    waves: Waves
    levels: Levels
    lookups: Indices
    entries: Doubles

    @classmethod
    def plain(cls, fills: Doubles) -> FeatureMap:
        """Return the map whose features are the first columns, as numbers."""
        none, empty = np.empty(0, np.intp), np.empty(0)
        dated = Sentinels.none(), Durations.none()
        levels = Levels(none, none, empty)
        numbers = np.arange(len(fills))
        return cls(numbers, fills, none, *dated, none, [], none, Waves.none(), levels, none, empty)

    @property
    def sources(self) -> Indices:
        """The column that each feature comes from."""
        parts = np.tile(self.numbers[self.dates], len(PART_PERIODS))[self.calendar]
        waves = np.r_[self.numbers, self.numbers[self.dates]][self.waves.places]
        lookups = self.levels.columns[self.lookups]
        dated = self.numbers[np.r_[self.sentinels.places, self.durations.ends]]
        return np.concatenate([self.numbers, self.gaps, dated, parts, waves, lookups])

    @property
    def lookup_sizes(self) -> Indices:
        return self.levels.counts[self.lookups] + 1

    def has_layout_of(self, other: FeatureMap) -> bool:
        """Tell whether each feature has the same part in the same column."""
        fields = "numbers", "gaps", "dates", "calendar", "sources"
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in fields)

    def unknown(self, X: Doubles) -> NDArray[np.bool_]:
        """Tell which cells are gaps among numbers, or unseen levels of any other column."""
        is_unknown = np.zeros(X.shape, bool)
        is_unknown[:, self.levels.columns] = self.levels.slots(X) == self.levels.counts
        is_unknown[:, self.numbers] = np.isnan(X[:, self.numbers])
        return is_unknown

    def __call__(self, X: Doubles, folds: Indices | None = None) -> Doubles:
        """With `folds`, `entries` has a row for each fold, and a row of X reads its own fold's."""
        numbers = X[:, self.numbers]
        dated = [self.sentinels.clear(numbers), self.durations(numbers)] if len(self.dates) else []
        parts = [
            np.where(np.isnan(numbers), self.fills, numbers),
            np.isnan(X[:, self.gaps]),
            *dated,
        ]
        dates = zip(self.dates, self.clocks, strict=True)
        local = [clock(parts[0][:, [j]]) for j, clock in dates]
        if len(self.calendar):
            parts.append(np.hstack(date_parts(np.hstack(local)))[:, self.calendar])
        if len(self.waves.places):
            parts.append(self.waves(np.hstack([parts[0], *local])))
        if len(self.lookups):
            sizes = self.lookup_sizes
            places = self.levels.slots(X)[:, self.lookups] + (sizes.cumsum() - sizes)
            if folds is not None:
                places += folds[:, None] * self.entries.shape[1]
            parts.append(self.entries.take(places))
        features = np.empty((len(X), sum(part.shape[1] for part in parts)))
        return np.concatenate(parts, axis=1, out=features)


def _pairs(first: Indices, second: Doubles) -> NDArray[np.complex128]:
    pairs = np.empty(second.shape, complex)
    pairs.real = first
    pairs.imag = second
    return pairs
