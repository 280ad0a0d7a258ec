"""Choose the features of a raw table.

A category becomes its levels' mean targets, shrunken as a random effect's are (Micci-Barreca 2001),
and features that tell its levels apart. A training row reads the means of the other folds, so that
they are as noisy for it as they will be for a new row. An unseen level is an average one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.features import FeatureMap, Levels
from mlfast._data.source import Block, Rows, Sums
from mlfast._data.types import Doubles, Indices
from mlfast._linalg.dense import product
from mlfast._linalg.eigen import eigh
from mlfast._solvers.tables.dates import find_durations, find_sentinels, repeated_parts
from mlfast._solvers.tables.folds import NEVER_HELD
from mlfast._solvers.tables.periods import find_waves
from mlfast._validation.schema import Roles

# Up to this many levels each get a flag. More get a code of so many random bits, and their count.
FEW_LEVELS, CODE_BITS = 12, 6
# The additive term has an effect for each of up to so many levels of a column, and so many in all.
OWN_EFFECTS, MOST_OWN_EFFECTS = 100, 250
# The means of more classes than this are reduced to their principal components.
FEW_LEVEL_MEANS, MANY_LEVEL_MEANS = 3, 8
# With this many levels that lie in one fold, the fit learns what a count of 0 means.
FEWEST_RARE = 10
# A mean is shrunken as if by this many rows at the overall mean: at least, and at most.
LEAST_PRIOR, MOST_PRIOR = 0.3, 100.0


class Use(IntEnum):
    """What the additive term makes of a feature."""

    NOTHING = 0
    FLAG = 1
    CURVE = 2
    TREND = 3  # a curve that goes on beyond the training rows
    LEVELS = 4  # an effect for each value


class Encoding(NamedTuple):
    """The map for new rows, the same with entries for each fold, and each feature's `Use`."""

    features: FeatureMap
    by_fold: FeatureMap
    uses: Indices
    closed: Indices  # the columns whose training rows show nothing of a new gap or a new level


def fit_encoding(
    rows: Rows,
    block: Block,
    drawn: Indices,
    roles: Roles,
    targets_of: Callable[[Doubles], Doubles],
) -> Encoding:
    """The rows' y holds the target and the fold.

    The levels are those of a `block` of them, and the waves those of its `drawn` rows.
    """
    sample = np.asarray(block.X)
    numbers = np.flatnonzero(roles.is_number)
    if not (len(numbers) or roles.is_category.any()):
        numbers = np.zeros(1, np.intp)  # it is constant
    values = sample[:, numbers]
    missing = np.isnan(values)
    gaps = numbers[missing.any(axis=0) & ~missing.all(axis=0)]
    dates = np.flatnonzero(np.isin(numbers, [*roles.clocks]))
    clocks = {int(place): roles.clocks[numbers[place]] for place in dates}
    sentinels = find_sentinels(values, dates)
    sentinels.clear(values)
    fills = np.array([_median(column[~np.isnan(column)]) for column in values.T])
    values, target = values[drawn], _most_varied(targets_of(block.y[drawn, 0]))
    durations, calendar = find_durations(values, dates), repeated_parts(values, dates)
    waves = find_waves(values, clocks, target, block.all_weights()[drawn])
    uses = [Use.TREND] * len(numbers) + [Use.FLAG] * (len(gaps) + len(sentinels.places))
    uses += [Use.TREND] * len(durations.ends) + [Use.CURVE] * (len(calendar) + len(waves.places))

    levels = Levels.of(sample, np.flatnonzero(roles.is_category))
    lookups = []
    closed = numbers[~missing.any(axis=0)].tolist()
    tables = [np.empty((NEVER_HELD + 2, 0))]
    if len(levels.columns):
        sums, squares = rows.sum(_level_sums, levels, targets_of)
        has_effects = _with_own_effects(levels.counts)
        for index, own in enumerate(np.split(sums, (levels.counts + 1).cumsum()[:-1], axis=1)):
            column = int(levels.columns[index])
            if not (_has_rare_levels(own[:, :-1]) or roles.is_number[column]):
                closed.append(column)
            for use, table in _describe_levels(own[:, :-1], squares, column, has_effects[index]):
                lookups.append(index)
                uses.append(use)
                tables.append(np.broadcast_to(table, (NEVER_HELD + 2, own.shape[1])))
    entries = np.ascontiguousarray(np.concatenate(tables, axis=1))
    places = np.array(lookups, np.intp)
    dated = sentinels, durations, dates, [*clocks.values()], calendar
    features = FeatureMap(numbers, fills, gaps, *dated, waves, levels, places, entries[-1].copy())
    by_fold = features._replace(entries=entries[:-1])
    return Encoding(features, by_fold, np.array(uses, np.intp), np.array(closed, np.intp))


def _most_varied(targets: Doubles) -> Doubles:
    return targets[:, targets.var(axis=0).argmax()]


def _with_own_effects(counts: Indices) -> list[bool]:
    """Tell which columns of more than a few levels get them. The fewest levels come first."""
    order = counts.argsort(kind="stable")
    costs = np.where(counts > FEW_LEVELS, counts, 0)
    totals = costs[order].cumsum()[order.argsort()]
    return [*map(bool, (costs > 0) & (costs <= OWN_EFFECTS) & (totals <= MOST_OWN_EFFECTS))]


def _has_rare_levels(sums: Doubles) -> bool:
    folds = np.count_nonzero(sums[..., 0], axis=0)
    return len(folds) > FEW_LEVELS and int(np.count_nonzero(folds == 1)) >= FEWEST_RARE


def _median(values: Doubles) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0


def _level_sums(batch: Block, levels: Levels, targets_of: Callable[[Doubles], Doubles]) -> Sums:
    """Return Σ w and each Σ w t, by fold and slot; and Σ w t²."""
    weights = batch.all_weights()
    targets = targets_of(batch.y[:, 0])
    sizes = levels.counts + 1
    slots = levels.slots(np.asarray(batch.X)) + (sizes.cumsum() - sizes)
    cells = (slots + batch.y[:, 1:].astype(np.intp) * sizes.sum()).ravel()
    sums = [
        np.bincount(cells, terms.repeat(len(sizes)), (NEVER_HELD + 1) * sizes.sum())
        for terms in (weights, *(weights * targets.T))
    ]
    squares = np.einsum("i,ik,ik->", weights, targets, targets)
    return np.stack(sums, axis=1).reshape(NEVER_HELD + 1, sizes.sum(), -1), squares


def _describe_levels(
    sums: Doubles, squares: float, column: int, has_effects: bool
) -> Iterator[tuple[Use, Doubles]]:
    """Yield one column's lookups, by slot. Some have a row for each fold, and then for new rows."""
    total = sums.sum(axis=0)
    count = len(total)
    shares = total[:, 0] / (total[:, 0].sum() or 1)
    if count <= FEW_LEVELS:
        flags = np.eye(count)[: 1 if count == 2 else count]
        yield from ((Use.FLAG, np.append(flag, (flag * shares).sum())) for flag in flags)
    if count <= 2:
        return
    seen = np.pad(np.concatenate([total - sums, total[None]]), [(0, 0), (0, 1), (0, 0)])
    weights = np.maximum(seen[..., 0], 0)
    centre = total[:, 1:].sum(axis=0) / _positive(total[:, 0].sum())
    deviations = seen[..., 1:] - seen[..., :1] * centre
    squares -= total[:, 0].sum() * np.square(centre).sum()
    prior = _prior_rows(weights[-1, :-1], deviations[-1, :-1], squares)
    means = deviations / (weights + prior)[..., None]
    if count <= FEW_LEVELS:
        yield from (
            (Use.NOTHING, each) for each in _components(means, weights[-1], FEW_LEVEL_MEANS)
        )
        return
    codes = _distinct_codes(count, column)
    # The mean of the codes is far from them all. So an unseen level has a common, average one's.
    oddness = np.where(shares >= np.median(shares), np.square(means[-1, :-1]).sum(axis=1), np.inf)
    usual = oddness.argmin()
    yield from ((Use.NOTHING, np.append(bit, bit[usual])) for bit in codes.T)
    sizes = weights * (weights[-1].sum() / _positive(weights.sum(1, keepdims=True)))
    if not _has_rare_levels(sums):
        sizes[:, -1] = sizes[:, usual]
    yield Use.CURVE, sizes
    if has_effects:
        yield Use.LEVELS, np.append(np.arange(count, dtype=float), usual)
    # Beside a level's own effect, its mean in the other folds would give away that in this one.
    use = Use.NOTHING if has_effects else Use.CURVE
    yield from ((use, each) for each in _components(means, weights[-1], MANY_LEVEL_MEANS))


def _distinct_codes(count: int, seed: int) -> Doubles:
    """Return random bits for each level, which repeat only once every code is taken.

    A level keeps its code in a refit that has more of them.
    """
    runs = np.random.default_rng(seed).random(((count >> CODE_BITS) + 1, 1 << CODE_BITS))
    numbers = runs.argsort(axis=1).ravel()[:count]
    return np.asarray(numbers[:, None] >> np.arange(CODE_BITS) & 1, float)


def _positive(values: Any) -> Any:
    return np.maximum(values, 1e-300)


def _prior_rows(weights: Doubles, deviations: Doubles, squares: float) -> float:
    """Return the variance within levels over that between them, by the analysis of variance."""
    rows, count = weights.sum(), np.count_nonzero(weights)
    if rows < count + 1:
        return MOST_PRIOR
    explained = (np.square(deviations).sum(axis=1) / _positive(weights)).sum()
    within = max(squares - explained, 0) / (rows - count)
    between = (explained - (count - 1) * within) / _positive(rows - np.square(weights).sum() / rows)
    return (
        float(max(within / between, LEAST_PRIOR)) if between > within / MOST_PRIOR else MOST_PRIOR
    )


def _components(means: Doubles, weights: Doubles, most: int) -> Doubles:
    """Return the means by score, fold and slot, in the `most` directions in which they vary."""
    if means.shape[2] > most:
        _, directions = eigh(product(means[-1].T * weights, means[-1], 1), 1)
        means = np.einsum("fsk,kd->fsd", means, directions[:, -most:])
    return np.moveaxis(means, 2, 0)
