"""A sum of broken lines, one for each feature, as ramps that each rise between two knots."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices

# The ramps of a batch of rows stay in L2.
BATCH_VALUES = 1 << 16


class Ramps(NamedTuple):
    """A ramp is 0 up to its start and 1 from its end. `rises` has its effect on each score."""

    features: Indices
    starts: Doubles
    ends: Doubles
    rises: Doubles

    def heights(self, F: Doubles) -> Doubles:
        """Return a column for each ramp. Halves cannot overflow when they are subtracted."""
        values = F[:, self.features]
        np.maximum(values, self.starts, out=values)
        np.minimum(values, self.ends, out=values)
        values /= 2
        values -= self.starts / 2
        values /= self.ends / 2 - self.starts / 2
        return values

    def __call__(self, F: Doubles) -> Doubles:
        scores = np.empty((len(F), self.rises.shape[1]))
        step = BATCH_VALUES // max(len(self.features), 1) + 1
        for start in range(0, len(F), step):
            rows = slice(start, start + step)
            scores[rows] = np.einsum("ir,rk->ik", self.heights(F[rows]), self.rises)
        return scores

    def times(self, factor: float) -> Ramps:
        """Leave out any ramp that then has no effect."""
        rises = factor * self.rises
        kept = rises.any(axis=1)
        return Ramps(self.features[kept], self.starts[kept], self.ends[kept], rises[kept])

    def plus(self, other: Ramps) -> Ramps:
        return Ramps._make(map(np.concatenate, zip(self, other, strict=True)))

    @classmethod
    def none(cls, scores: int) -> Ramps:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0), np.empty((0, scores)))
