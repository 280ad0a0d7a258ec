"""Deal rows to folds. One set of folds serves the levels' means, the learning and the blend."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Indices

FOLDS = 5
# The fold of rows without which a fit would lack a class.
NEVER_HELD = FOLDS
# This many held-out rows fix a 90% interval's coverage to about 1.5%.
AMPLE_HELD_OUT = 400


def deal_folds(groups: Indices, classes: Indices, rng: np.random.Generator) -> Indices:
    """Deal whole groups, each known by its first row. Each fold gets its share of each class.

    A group of several classes counts for the rarest.
    """
    rarity = np.bincount(classes).argsort(kind="stable").argsort()[classes]
    strata = rarity.copy()
    np.minimum.at(strata, groups, rarity)
    firsts = rng.permutation(np.unique(groups))
    folds = np.empty(len(groups), np.intp)
    folds[firsts[strata[firsts].argsort(kind="stable")]] = np.arange(len(firsts)) % FOLDS
    sizes = np.bincount(classes * FOLDS + folds[groups], minlength=(classes.max() + 1) * FOLDS)
    is_lone = np.count_nonzero(sizes.reshape(-1, FOLDS), axis=1) == 1
    folds[groups[is_lone[classes]]] = NEVER_HELD
    return folds[groups]


def folds_by_place(places: Indices, seed: int) -> Indices:
    """Return a fold that depends only on a row's place."""
    hashes = mixed(places.astype(np.uint64) + np.uint64(seed))
    return np.asarray(hashes % np.uint64(FOLDS), np.intp)


def mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a hash of each value, by steps of SplitMix64."""
    values = values * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(values ^ values >> np.uint64(31))


def held_out_folds(folds: Indices, groups: Indices) -> list[int]:
    """Return the folds to hold out in turn: one, or as many as a small table needs."""
    wanted = -(-AMPLE_HELD_OUT * FOLDS // len(np.unique(groups)))
    sizes = np.bincount(folds, minlength=FOLDS)[:FOLDS]
    usable = np.flatnonzero((sizes > 0) & (sizes < len(folds)))
    return [int(fold) for fold in usable[:wanted]]
