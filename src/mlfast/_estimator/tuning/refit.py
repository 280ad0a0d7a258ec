"""Decide how much of the last fit a warm refit may keep: its kernels, and its trial too."""

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices
from mlfast._estimator.landmark_parameter import Landmarks
from mlfast._estimator.tuning.recipe import Recipe, Tuned
from mlfast._estimator.tuning.rows import Part, TuningRows
from mlfast._kernel.formula import RadialKernel
from mlfast._solvers.kernel_models.losses import evaluate
from mlfast._solvers.tables.folds import mixed
from mlfast._solvers.tables.likelihood import Classes

# A refit has a new trial once fewer than this share of the rows are in both its table and the last
# trial's, or once the last model's error on so many rows has grown by this factor. If the
# new trial's has too, the kernels are learned again.
LEAST_SHARED, CHECKED_ROWS, MORE_ERROR = 0.75, 256, 1.25
HASHED_COLUMNS = 16
# So they are once there are this many times the rows to learn them from.
MOST_GROWTH = 2


def purpose_of(
    kind: type[RadialKernel] | None, landmarks: Landmarks | None, data: TuningRows
) -> str:
    """Return what must be the same in two fits, for one's kernels to serve the other."""
    kernel = "auto" if kind is None else kind.name
    size = landmarks and (landmarks.number if landmarks.points is None else landmarks.points.shape)
    target = type(data.likelihood).__name__, len(data.likelihood.loss.start())
    return str([kernel, size, *target, data.has_groups, data.link.origin])


def suits(last: Tuned, purpose: str, data: TuningRows) -> bool:
    same_features = data.encoding.features.has_layout_of(last.record.features)
    has_grown = len(data.sample.y) > MOST_GROWTH * last.recipe.learned_rows
    return last.recipe.purpose == purpose and same_features and not has_grown


def evidence_of(
    data: TuningRows, held: Indices, scores: Doubles
) -> tuple[int, float, NDArray[np.int64]]:
    """Return a trial's rows, its error and some fingerprints, for `is_stale` to compare."""
    marks = _fingerprints(data, data.sample)[:CHECKED_ROWS].copy()
    return len(data.table.y), _error(data, held, scores), marks


def is_stale(last: Tuned, data: TuningRows, threads: int) -> bool:
    """Tell whether the last trial's weights and errors can no longer be trusted."""
    recipe, rows = last.recipe, len(data.table.y)
    kept = np.isin(recipe.fingerprints, _fingerprints(data, data.table)).mean() * recipe.rows
    if min(kept, rows) < LEAST_SHARED * max(recipe.rows, rows):
        return True
    scores = last.record.scorer(threads)(data.codes[:CHECKED_ROWS], threads)
    if scores.shape[1] != len(data.likelihood.loss.start()):
        return True
    return has_worsened(_error(data, np.arange(len(scores)), scores), recipe)


def has_worsened(error: float, recipe: Recipe) -> bool:
    return not error <= MORE_ERROR * recipe.error


def _error(data: TuningRows, rows: Indices, scores: Doubles) -> float:
    """Return the mean log loss of classes, or else the mean absolute error. No rows give 0."""
    if not len(rows):
        return 0.0
    y, weights = data.sample.y[rows], data.sample.weights[rows]
    shares = weights / weights.sum()
    if isinstance(data.likelihood, Classes):
        targets, _ = data.likelihood.loss.prepare(data.as_given(y), shares)
        return evaluate(data.likelihood.loss, scores, targets, shares, 1).value
    return 2 * float((shares * abs(y / 2 - data.link.mean(scores[:, 0]) / 2)).sum())


def _fingerprints(data: TuningRows, rows: Part) -> NDArray[np.int64]:
    """Return a hash of each row's target and numbers, which no fold or filled gap changes."""
    features = data.encoding.features
    whole = np.flatnonzero(~np.isin(features.numbers, features.gaps))[:HASHED_COLUMNS]
    hashes = np.zeros(len(rows.y), np.uint64)
    for column in rows.y, *rows.features[:, whole].T:
        hashes = mixed(hashes + np.ascontiguousarray(column).view(np.uint64))
    return hashes.view(np.int64)
