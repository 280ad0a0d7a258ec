"""Deal rows to folds. One set of folds serves the levels' means, the learning and the blend."""

from __future__ import annotations

import numpy as np

from mlfast._data.types import Indices

FOLDS = 5
# The fold of a class's only row, without which a fit would lack that class.
NEVER_HELD = FOLDS
# This many held-out rows fix a 90% interval's coverage to about 1.5%.
AMPLE_HELD_OUT = 400


def deal_folds(originals: Indices, strata: Indices, rng: np.random.Generator) -> Indices:
    """Give each fold its share of each stratum. A copy goes where its original does."""
    distinct = rng.permutation(np.unique(originals))
    is_lone = np.bincount(strata[distinct])[strata[distinct]] == 1
    dealt = distinct[~is_lone]
    folds = np.full(len(originals), NEVER_HELD)
    folds[dealt[strata[dealt].argsort(kind="stable")]] = np.arange(len(dealt)) % FOLDS
    return folds[originals]


def folds_by_place(places: Indices, seed: int) -> Indices:
    """Return a fold that depends only on a row's place, by a step of SplitMix64."""
    mixed = (places.astype(np.uint64) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed >> np.uint64(32)) % np.uint64(FOLDS), np.intp)


def held_out_folds(folds: Indices, originals: Indices) -> list[int]:
    """Return the folds to hold out in turn: one, or as many as a small table needs."""
    wanted = -(-AMPLE_HELD_OUT * FOLDS // len(np.unique(originals)))
    sizes = np.bincount(folds, minlength=FOLDS)[:FOLDS]
    usable = np.flatnonzero((sizes > 0) & (sizes < len(folds)))
    return [int(fold) for fold in usable[:wanted]]
