"""Prepare a self-tuning fit's rows: their weights, their folds, a sample, and their features."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.features import FeatureMap
from mlfast._data.repeats import first_equal
from mlfast._data.source import Block, Rows, Sums
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.kernel_fits import squared_loss
from mlfast._estimator.sampling import sample_rows
from mlfast._model.terms import Link
from mlfast._solvers.kernel_models.losses import LogisticLoss, TweedieLoss
from mlfast._solvers.tables.copies import are_common, originals
from mlfast._solvers.tables.encoding import Encoding, fit_encoding
from mlfast._solvers.tables.folds import NEVER_HELD, deal_folds, folds_by_place
from mlfast._solvers.tables.likelihood import Amount, Classes, Likelihood, Quantity, is_skewed
from mlfast._solvers.tables.outliers import without_outliers
from mlfast._validation.schema import Roles

# Lighter rows than this, against the mean, count as this heavy, so that their noise is finite.
LIGHTEST = 1e-100
# A row weighs at most this many times the lightest of the √m / 4 heaviest rows. One that outweighs
# the rest of the table would leave nothing to learn a kernel from, or to judge it by.
HEAVIEST = 5.0
# A mean under the log link is at most this many times the sample's largest target.
LARGEST_MEAN = 2.0
# An amount may be negative in this share of the rows, by as much as this quantile is positive.
REFUND_SHARE, REFUND_QUANTILE = 0.02, 0.9
# If fewer than this share of the rows are originals, each takes its copies' weight and their place.
# Otherwise they stay, since new rows may repeat the old ones too.
FEW_ORIGINALS = 0.7


class Part(NamedTuple):
    """Rows in memory, whose weights have a mean of about 1. A classifier's y holds class codes."""

    features: Doubles
    y: Doubles
    weights: Doubles
    folds: Indices
    groups: Indices  # rows that are held out together have one number

    def take(self, rows: Indices) -> Part:
        return Part._make(values[rows] for values in self)


class TuningRows(NamedTuple):
    """`rows` and `sample` hold features that were fitted without each row's fold."""

    rows: Rows
    table: Part  # all the rows, or the sample of those that are held elsewhere
    order: Indices  # the table's rows, shuffled
    sample: Part  # the first of them
    codes: Doubles  # of the sample
    originals: Indices  # in the sample
    has_groups: bool  # of the user's
    encoding: Encoding
    likelihood: Likelihood
    link: Link

    @property
    def as_given(self) -> partial[Doubles]:
        """What turns y into the type that the loss takes."""
        return partial(np.asarray, dtype=np.intp if isinstance(self.likelihood, Classes) else float)


def prepare_rows(
    rows: Rows,
    roles: Roles,
    classes: int,
    groups: Indices | None,
    sample_size: int,
    rng: np.random.Generator,
) -> TuningRows:
    """Take a matrix of codes, with weights of any size or 0. A regression has no `classes`."""
    has_groups = groups is not None
    is_remote = rows.in_memory() is None
    if is_remote:
        seed = int(rng.integers(2**62))
        rows = rows.map(partial(_with_folds_by_place, seed)).map(Block.weighted_rows)
        block = sample_rows(rows, sample_size, seed)
        groups = copies = originals(np.asarray(block.X), block.y[:, 0])
    else:
        block, copies, groups = _with_dealt_folds(rows, classes, groups, rng)
        rows = Rows(block)
    reweigh = partial(_reweigh, *_weight_limits(block.all_weights()))
    rows, block = rows.map(reweigh).cached(), reweigh(block)
    least = 0.0 if classes else float(rows.reduce(_least_target, np.min))
    if origin := least if _are_refunds(least, block) else 0.0:
        rows, block = rows.map(partial(_from_origin, origin)).cached(), _from_origin(origin, block)
    order = rng.permutation(len(block.y))
    drawn = order[:sample_size]
    X = np.asarray(block.X)
    y, folds, weights = block.y[:, 0], block.y[:, 1].astype(np.intp), block.all_weights()
    likelihood, link = _likelihood(rows.map(_without_folds), y, weights, classes, least < origin)
    link = link._replace(origin=origin)
    encoding = fit_encoding(rows, block, drawn, roles, likelihood.targets)
    table = Part(encoding.by_fold(X, folds), y, weights, folds, groups)
    if is_remote:
        rows = rows.map(partial(_as_features, encoding.by_fold))
    else:
        rows = Rows(block._replace(X=table.features, y=y))
    sample, copies = table.take(drawn), first_equal(copies[drawn, None])
    return TuningRows(
        rows, table, order, sample, X[drawn], copies, has_groups, encoding, likelihood, link
    )


def _with_dealt_folds(
    rows: Rows, classes: int, groups: Indices | None, rng: np.random.Generator
) -> tuple[Block, Indices, Indices]:
    """Return the rows that have weight, their originals, and their groups: by default, copies."""
    given = rows.in_memory()
    assert given is not None
    block = given.weighted_rows()
    groups = None if groups is None else groups[given.all_weights() != 0]
    copies = originals(np.asarray(block.X), block.y.astype(float))
    # Among classes, such rows may be the few of a rare one that was oversampled.
    own, is_common = np.arange(len(copies)), are_common(copies) & (not classes)
    merged = np.where(is_common, own, copies)
    kept = np.flatnonzero(merged == own)
    if len(kept) < FEW_ORIGINALS * len(copies):
        shares = block.all_weights() / block.all_weights().max()
        weights = np.asarray(np.bincount(merged, shares)[kept], float)
        block = block._replace(X=block.X[kept], y=block.y[kept], weights=weights)
        copies, is_common = kept.searchsorted(copies[kept]), is_common[kept]
        groups = None if groups is None else groups[kept]
    if not classes:
        block = block._replace(
            y=without_outliers(np.asarray(block.X), block.y, block.all_weights())
        )
    groups = copies if groups is None else first_equal(groups[:, None])
    codes = block.y.astype(np.intp) if classes else np.zeros(len(block.y), np.intp)
    folds = deal_folds(groups, codes, rng)
    folds[is_common] = NEVER_HELD  # one such row's error would outweigh all the others'
    return block._replace(y=np.column_stack([block.y, folds]).astype(float)), copies, groups


def _with_folds_by_place(seed: int, block: Block) -> Block:
    places = (block.number << 40) + block.first_row + np.arange(len(block.y))
    return block._replace(y=np.column_stack([block.y, folds_by_place(places, seed)]).astype(float))


def _without_folds(block: Block) -> Block:
    return block._replace(y=block.y[:, 0])


def _as_features(features: FeatureMap, block: Block) -> Block:
    F = features(np.asarray(block.X), block.y[:, 1].astype(np.intp))
    return block._replace(X=F, y=block.y[:, 0])


def _weight_limits(weights: Doubles) -> tuple[float, float]:
    """Return the most that a row may weigh, and the mean weight under that limit."""
    rank = min(max(int(math.sqrt(len(weights)) / 4), 2), len(weights))
    most = min(HEAVIEST * float(np.partition(weights, -rank)[-rank]), np.finfo(float).max)
    largest = min(most, float(weights.max()))
    return most, float((np.minimum(weights, most) / largest).mean()) * largest


def _reweigh(most: float, unit: float, block: Block) -> Block:
    weights = np.maximum(np.minimum(block.all_weights(), most) / unit, LIGHTEST)
    return block._replace(weights=weights)


def _are_refunds(least: float, sample: Block) -> bool:
    """Tell whether the target is an amount with a few negative values, down to `least`."""
    y, weights = sample.y[:, 0], sample.all_weights()
    if not least or np.count_nonzero(y < 0) > max(REFUND_SHARE * len(y), 1):
        return False
    is_small = -np.quantile(y, REFUND_QUANTILE) <= least and y.max() < np.finfo(float).max / 2
    return bool(is_small and is_skewed(y - least, weights))


def _least_target(block: Block) -> Any:
    return block.y[:, 0].min(initial=0)


def _from_origin(origin: float, block: Block) -> Block:
    return block._replace(y=block.y - [origin, 0])


def _likelihood(
    rows: Rows, y: Doubles, weights: Doubles, classes: int, has_negatives: bool
) -> tuple[Likelihood, Link]:
    if classes:
        (totals,) = rows.sum(_class_totals, classes)
        return Classes(LogisticLoss(np.ones(classes), totals)), Link()
    loss = squared_loss(rows, True)
    if has_negatives:
        return Quantity(loss), Link()
    if not is_skewed(y, weights):
        return Quantity(loss), Link(False, 0.0)
    high = min(LARGEST_MEAN * float(y.max()), np.finfo(float).max / 2)
    return Amount(TweedieLoss(float(loss.centre), loss.weight)), Link(True, 0.0, float(high))


def _class_totals(batch: Block, classes: int) -> Sums:
    return (np.bincount(batch.y.astype(np.intp), batch.all_weights(), classes),)
