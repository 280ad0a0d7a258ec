"""The additive term's coefficients: where its lines have knots, and how the rises may vary."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles, Indices
from mlfast._solvers.tables.encoding import Use

# However many the scores or few the rows, the term may have this many coefficients.
FEWEST_COEFFICIENTS = 150
# A ramp spans at least this many rows.
RAMP_ROWS = 2
# Beyond a spread outside these quantiles, a value is an outlier, and its line is level.
TAIL = 0.005


class Budget(NamedTuple):
    """About the most coefficients for one score, and the most ramps of a line.

    More scores get fewer coefficients, and so take no longer.
    """

    coefficients: int
    ramps: int


class Basis(NamedTuple):
    """`mixing` turns coefficients into the ramps' rises. Those of a group share a variance."""

    ramps: Ramps
    mixing: sparse.csr_array
    groups: Indices


def choose_basis(
    F: Doubles, sources: Indices, uses: Indices, learned: Doubles, scores: int, size: Budget
) -> Basis:
    """Too many features are screened, by how much of the targets in `learned` each explains."""
    budget = max(int(size.coefficients / math.sqrt(scores)), FEWEST_COEFFICIENTS)
    ordered = {j: np.sort(F[:, j]) for j in np.flatnonzero(uses).tolist()}
    distinct = {j: 1 + int((each[1:] > each[:-1]).sum()) for j, each in ordered.items()}
    chosen = [j for j, count in distinct.items() if count > 1 and uses[j] != Use.LEVELS]
    costs = np.array([1 if distinct[j] == 2 else 4 for j in chosen])
    if costs.sum() > budget:
        best = np.argsort(
            [-_relevance(F[:, j], ordered[j], learned) for j in chosen], kind="stable"
        )
        chosen = [chosen[place] for place in np.sort(best[costs[best].cumsum() <= budget])]
    most = _most_ramps([distinct[j] - 1 for j in chosen], budget, size.ramps, len(F))
    ramps = Ramps.none(scores)
    blocks: list[Any] = [sparse.coo_array((0, 0))]  # among dense ones alone, SciPy 1.18 warns
    groups: dict[tuple[int, int], int] = {}
    members = []
    for j in chosen + np.flatnonzero(uses == Use.LEVELS).tolist():
        knots = _knots(ordered[j], distinct[j], distinct[j] if uses[j] == Use.LEVELS else most)
        if len(knots) < 2:
            continue
        count = len(knots) - 1
        own = Ramps(np.full(count, j), knots[:-1], knots[1:], np.zeros((count, scores)))
        ramps = ramps.plus(own)
        if uses[j] == Use.FLAG:  # the levels of one column vary alike
            blocks.append(np.ones((count, 1)) / count)
            parts = [(-1, int(sources[j]))]
        elif uses[j] == Use.LEVELS:
            blocks.append(np.diff(np.eye(count + 1), axis=0))
            parts = [(j, 0)] * (count + 1)
        else:
            blocks.append(_parts_of_line(ordered[j], knots))
            parts = [(j, min(part, 2)) for part in range(blocks[-1].shape[1])]
        members += [groups.setdefault(part, len(groups)) for part in parts]
    matrix = sparse.csr_array(sparse.block_diag(blocks))
    return Basis(ramps, matrix, np.array(members, np.intp))


def _relevance(values: Doubles, ordered: Doubles, targets: Doubles) -> float:
    """Return how much of the targets the feature's quartiles explain, beyond chance."""
    edges = np.unique(ordered[np.arange(4) * len(ordered) // 4])
    bins = edges.searchsorted(values)
    sizes = np.bincount(bins)
    centred = targets - targets.mean(axis=0)
    explained = sum((np.bincount(bins, t) ** 2 / np.maximum(sizes, 1)).sum() for t in centred.T)
    return float(explained - (np.count_nonzero(sizes) - 1) * centred.var(axis=0).sum())


def _most_ramps(wanted: list[int], budget: int, most: int, rows: int) -> int:
    """Return the most ramps that one line may have, so that all the lines fit the budget."""
    limits = np.arange(2, max(min(most, rows // RAMP_ROWS), 2) + 1)
    sizes = np.minimum(np.array(wanted, np.intp)[:, None], limits)
    # A small table gains nothing from more coefficients than rows.
    fits = (sizes + 2 * (sizes > 1)).sum(axis=0) <= min(budget, max(rows, FEWEST_COEFFICIENTS))
    return int(limits[fits].max(initial=2))


def _knots(ordered: Doubles, distinct: int, most: int) -> Doubles:
    """Return quantiles. Half are those of the distinct values, so that a spike hides no tail."""
    values = np.unique(ordered)
    if distinct > most + 1:
        low, first, third, high = _quantiles(ordered, np.array([TAIL, 0.25, 0.75, 1 - TAIL]))
        shares = np.linspace(0, 1, most + 1)
        knots = np.r_[
            _quantiles(ordered, shares[::2]), _quantiles(values, shares[1::2]), values[-1]
        ]
        with np.errstate(over="ignore"):
            spread = third - first or np.inf
            values = np.unique(knots.clip(low - spread, high + spread))
    return values[np.r_[True, np.diff(values / 2) > 0]]


def _quantiles(ordered: Doubles, shares: Doubles) -> Doubles:
    return ordered[np.round(shares * (len(ordered) - 1)).astype(np.intp)]


def _parts_of_line(ordered: Doubles, knots: Doubles) -> Doubles:
    """Return the rises for a unit of each coefficient: of the values, the ranks and the walk."""
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / 2 / len(ordered)
    halves = knots / 2
    places = (halves - halves[0]) / (halves[-1] - halves[0])
    values = (ordered.clip(knots[0], knots[-1]) / 2 - halves[0]) / (halves[-1] - halves[0])
    straight: Doubles = np.diff(places) / max(values.std(), 1e-100)
    if len(knots) == 2:
        return straight[:, None]
    masses = np.diff(ranks)
    walk = np.diag(2 * np.sqrt(masses + 0.3 / len(masses)))
    return np.column_stack([straight, masses * math.sqrt(12), walk])
