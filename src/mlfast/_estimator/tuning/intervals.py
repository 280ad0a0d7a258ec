"""Fit a regression's `ErrorModel` to the rows that were held out of its trial."""

from __future__ import annotations

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._estimator.tuning.recipe import HeldOut, Tuned
from mlfast._estimator.tuning.rows import TuningRows
from mlfast._model.errors import Anchors, ErrorModel, Predicted, residuals, score_table
from mlfast._solvers.intervals.extent import Gaps, Limits
from mlfast._solvers.intervals.noise import fit_noise
from mlfast._solvers.tables.encoding import Use

# A process on this many rows costs a new row about as much as the prediction of a small model.
ANCHOR_ROWS = 256
# A serial number has no effect if it moves the scores by under this share of their variance.
IDLE_SHARE = 0.005
# At most this many columns are tried as serial numbers.
MOST_SERIALS = 4


@np.errstate(over="ignore")
def fit_errors(tuned: Tuned, data: TuningRows, last: ErrorModel | None, threads: int) -> ErrorModel:
    """A refit that had no trial keeps the errors of the `last` fit."""
    limits, closed = Limits.of(data.table.y, -data.link.origin), data.encoding.closed
    gaps = _gaps(tuned, data, threads)
    if tuned.held is None:
        assert last is not None
        piles = last.table.piles * (last.limits.bounds == limits.bounds)
        table = last.table._replace(piles=piles)
        return last._replace(table=table, limits=limits, gaps=gaps, closed=closed)
    anchors, spreads = _anchors(tuned, tuned.held, data, threads)
    F, y, weights, _, groups = data.sample.take(tuned.held.rows)
    is_root = data.link.is_log
    means = data.link.mean(tuned.held.scores[:, 0])
    sizes = abs(residuals(is_root, y, means)) / spreads
    noise, logs = fit_noise(F, data.encoding.uses, means, sizes, weights, groups, threads)
    rows = Predicted(F, means, spreads * np.exp(logs), np.zeros(len(y)))
    table = score_table(is_root, rows, y, weights, groups, limits)
    return ErrorModel(is_root, anchors, noise, table, limits, gaps, closed)


def _anchors(
    tuned: Tuned, held: HeldOut, data: TuningRows, threads: int
) -> tuple[Anchors, Doubles]:
    """Return the anchors, and each held-out row's spread without those of its own fold."""
    sample, term = data.sample, tuned.record.terms[0]
    first = sample.take(np.arange(min(ANCHOR_ROWS, len(sample.y))))
    anchors = Anchors(first.features, first.weights, tuned.recipe.terms[0].learned.alpha, 0.0)
    folds = sample.folds[held.rows]
    spreads = np.empty(len(folds))
    for fold in np.unique(folds):
        others = sample.take(np.flatnonzero(sample.folds != fold)[:ANCHOR_ROWS])
        process = anchors._replace(rows=others.features, weights=others.weights).process(term, 1)
        Z = term.embedding(sample.features[held.rows[folds == fold]], threads)
        spreads[folds == fold] = process.spreads(Z, threads)
    if len(sample.y) <= ANCHOR_ROWS or not len(spreads):
        return anchors, spreads
    least = float(np.quantile(spreads, 1 - ANCHOR_ROWS / len(sample.y)))
    return anchors._replace(least_spread=least), np.maximum(spreads, least)


def _gaps(tuned: Tuned, data: TuningRows, threads: int) -> Gaps:
    """A number matters as far as its range takes a row under the leading kernel."""
    F, y, weights, _, _ = data.sample
    lengths = tuned.record.terms[0].embedding.rises().sum(axis=1)
    lengths[_idle_serials(tuned, data, threads)] = 0
    unit = abs(y).max() or 1
    deviations = y / unit - np.average(y / unit, weights=weights)
    spread = unit * np.sqrt(np.average(np.square(deviations), weights=weights))
    return Gaps.of(F, lengths * (data.encoding.uses == Use.TREND), float(spread))


def _idle_serials(tuned: Tuned, data: TuningRows, threads: int) -> Indices:
    """Return the features that only number the rows. Every later row lies beyond their range."""
    features = tuned.record.features
    numbers = data.sample.features[:, : len(features.numbers)]
    ordered = np.sort(numbers[:ANCHOR_ROWS], axis=0)
    is_serial = (ordered[1:] > ordered[:-1]).all(axis=0) & (ordered % 1 == 0).all(axis=0)
    is_serial[features.dates] = False
    serials = np.flatnonzero(is_serial)[:MOST_SERIALS]
    if not len(serials):
        return serials
    columns = features.numbers[serials]
    changes = tuned.record.shuffled_changes(data.codes[:ANCHOR_ROWS], columns, threads)
    return serials[changes[columns] < IDLE_SHARE]
