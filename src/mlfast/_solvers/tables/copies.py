"""Tell the copies of a row from rows that equal it by chance.

Rows of a few small integers repeat by chance, and new ones will repeat them too. Copies come from a
join or from resampling, and to predict one from another says nothing about new rows. They have one
target, but may differ in some columns, such as an id.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from mlfast._data.repeats import first_equal
from mlfast._data.types import Doubles, Indices

# Equal rows are copies if their chance of turning up is below this.
COINCIDENCE = 0.05
# Columns seldom vary independently, so no more repeats than this count as evidence.
MOST_EVIDENCE = 3
# The columns that copies share are read off ties of up to so many rows, if this share are tied.
LARGEST_TIE, LEAST_TIED = 20, 0.05
# Tied rows differ in a shared column at most this often, as a share of how often any two rows do.
MOST_DIFFERING = 0.1
COMPARED_ROWS = 2000
# Up to so many rows are common, if each has this many times the copies of the next, and this share
# of the table. More would be a sample that was repeated.
MOST_COMMON, COMMON_FACTOR, COMMON_SHARE = 3, 5, 0.005


def originals(X: Doubles, y: Doubles) -> Indices:
    """Return the index of the row that each is a copy of, or its own. X may have gaps."""
    table = np.nan_to_num(np.column_stack([X, y]), copy=False, nan=np.inf)
    shared = _shared_columns(table)
    if not shared.all():
        table = table[:, shared]
    firsts, own = first_equal(table), np.arange(len(y))
    if (is_first := firsts == own).all():
        return own
    repeats = np.bincount(firsts) - 1
    repeated = np.flatnonzero(repeats > 0)
    log_expected = np.full(len(repeated), math.log(len(y)))
    for column in table.T[:-1]:
        values, wanted = np.sort(column[is_first]), column[repeated]
        counts = values.searchsorted(wanted, "right") - values.searchsorted(wanted)
        log_expected += np.log(counts / len(values))
    # Equal values of a noisy target are evidence too. Among unlike rows they are a pay scale.
    if shared[:-1].mean() >= 1 / 2 and (first_equal(table[:, :-1]) != firsts).any():
        log_expected += math.log(_chance_of_a_tie(table[:, -1]))
    is_copied = np.zeros(len(y), bool)
    evidence = np.minimum(repeats[repeated], MOST_EVIDENCE)
    is_copied[repeated] = evidence * log_expected < math.log(COINCIDENCE)
    return np.where(is_copied[firsts], firsts, own)


def are_common(originals: Indices) -> NDArray[np.bool_]:
    """Tell the rows that repeat far more than others, as blank ones may. New ones will too."""
    sizes = np.bincount(originals)
    if np.count_nonzero(sizes) <= MOST_COMMON:
        return np.zeros(len(originals), bool)
    usual = np.sort(sizes)[-1 - MOST_COMMON]
    return np.asarray(sizes[originals] >= max(COMMON_FACTOR * usual, COMMON_SHARE * len(originals)))


def _shared_columns(table: Doubles) -> NDArray[np.bool_]:
    """Return the columns in which copies agree. The last is the target, which is one of them.

    Copies would tie in the column with the most values short of an id, in the target, and in all
    the columns but ids.
    """
    rows, width = table.shape
    values = np.array([len(np.unique(column)) for column in table.T])
    has_ties = values <= (1 - LEAST_TIED) * rows
    if has_ties[-1] and has_ties[:-1].any():
        richest = np.argmax(np.where(has_ties, values, 0)[:-1])
        keys = [np.array([richest]), np.array([-1]), np.flatnonzero(has_ties[:-1])]
        for key in keys[: 2 if has_ties.all() else 3]:
            shared = _shared_by_ties(table, first_equal(table[:, key]))
            if shared[-1] and shared[:-1].any():
                return shared
    return np.ones(width, bool)


def _shared_by_ties(table: Doubles, firsts: Indices) -> NDArray[np.bool_]:
    rows, width = table.shape
    is_small = np.bincount(firsts)[firsts] <= LARGEST_TIE
    tied = np.flatnonzero(is_small & (firsts != np.arange(rows)))
    if len(tied) < max(LEAST_TIED * rows, 1 / MOST_DIFFERING):
        return np.zeros(width, bool)
    tied = tied[:: len(tied) // COMPARED_ROWS + 1]
    strangers = np.random.default_rng(0).permutation(firsts[tied])
    differing, usual = ((table[tied] != table[each]).mean(0) for each in (firsts[tied], strangers))
    return np.asarray((differing <= MOST_DIFFERING * usual) & (usual > 0))


def _chance_of_a_tie(y: Doubles) -> float:
    """Return about the share of the values on y's grid that are taken. It is 1 for counts."""
    gaps = np.diff(np.unique(y / 2))
    return max(float(gaps.min() / np.median(gaps)), 1e-300) if len(gaps) else 1.0
