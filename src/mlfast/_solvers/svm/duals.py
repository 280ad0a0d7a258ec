"""Classification, regression and the one-class problem, each posed as the one dual problem.

The last is from Schölkopf and others, "Estimating the support of a high-dimensional distribution"
(2001).
"""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.types import EPSILON, Doubles, Indices
from mlfast._linalg.hypothesis import hypothesis
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.svm.machine import Machine, SupportVectors
from mlfast._solvers.svm.pairs import members_by_class, pose_pair
from mlfast._solvers.svm.posing import one_class_start, target_frame
from mlfast._solvers.svm.problem import Dual, DualSettings, Problem
from mlfast._solvers.svm.solver import WIDEST_BLOCK, prepare, solve, solved_at_once
from mlfast._solvers.svm.stopping import best_so_far, judge, make_drafts
from mlfast._solvers.svm.training_set import Trainer

# As a share of the support vectors. Around this, the two ways to start take about as long.
FEW_FREE = 0.25
# The most that a float64 kernel entry differs between a fit and a prediction, as a share of the
# largest: each is within 1e-12 of the truth.
ENTRY_ERRORS = 2e-12
# A row whose decision has this many times the usual rounding must not move the boundary of all.
FAR_ERRORS = 1000


class Start(NamedTuple):
    """An earlier fit to the same rows, and the factor by which C has grown since."""

    duals: list[Dual]
    growth: float


class Fit(NamedTuple):
    """A machine, and the solves that made it."""

    solution: SupportVectors
    duals: list[Dual]


def fit_classes(
    trainer: Trainer,
    codes: Indices,
    bounds: Doubles,
    settings: DualSettings,
    start: Start | None = None,
) -> Fit:
    """Separate each pair of the classes that have weight. `bounds` is C times each row's weight."""
    labels = codes[trainer.rows.repeats.first]
    totals = trainer.rows.repeats.totals(bounds)
    present, members = members_by_class(labels, totals)
    pairs = list(combinations(range(len(members)), 2))
    dual = np.zeros((len(members) - 1, len(labels)))

    def pose(index: int) -> tuple[Indices, Problem]:
        i, j = pairs[index]
        # scikit-learn's signs: the first class is positive, unless there are only two.
        positive, negative = (i, j) if len(pairs) > 1 else (j, i)
        rows, sign, lower, upper = pose_pair(members[positive], members[negative], totals)
        return rows, Problem(trainer.places[rows], sign, lower, upper)

    def separate(index: int) -> Dual:
        i, j = pairs[index]
        rows, problem = pose(index)
        coefs = residuals = None
        if start is not None and (earlier := start.duals[index]).converged:
            coefs, residuals = _grown(earlier, start.growth, problem.target, totals[rows])
        result = solve(trainer.matrix, problem, settings, coefs, residuals)
        if result.stopped:
            drafted = drafts.get(index)
            result = best_so_far(trainer.matrix, problem, result, drafted, settings, len(pairs))
        # Class i's coefficients go to row j - 1, and class j's to row i: see `SupportVectors`.
        used = np.flatnonzero(result.coefs) if len(pairs) > 1 else slice(None)
        places = i if j - 1 == i else np.where(problem.target[used] > 0, j - 1, i)
        dual[places, rows[used]] = result.coefs[used]
        return result

    lengths = [len(members[i]) + len(members[j]) for i, j in pairs]
    at_once = solved_at_once(trainer.matrix, lengths, settings)
    settings = settings.shared_by(at_once)
    if len(pairs) > 1 and max(lengths) > WIDEST_BLOCK:  # or each thread would make its own copy
        largest = pose(lengths.index(max(lengths)))[1]
        prepare(trainer.matrix, largest, settings.but(cache_bytes=0))
    drafts = make_drafts(trainer.matrix, lambda index: pose(index)[1], lengths, settings)
    duals = parallel_map(separate, range(len(pairs)), settings.threads, at_once)
    support, dual = trainer.rows.repeats.spread(dual, bounds)
    found, groups = members_by_class(codes[support], bounds[support])
    sizes = dict(zip(found, map(len, groups), strict=True))
    counts = np.array([sizes.get(label, 0) for label in present])
    by_class = np.concatenate([support[:0], *groups])
    return Fit(trainer.solution(support[by_class], counts, dual[:, by_class], duals), duals)


def _grown(earlier: Dual, growth: float, sign: Doubles, limits: Doubles) -> tuple[Doubles, Doubles]:
    """Return β and its residuals to start from, now that the bounds have grown to `limits`.

    Scaling β keeps the rows that were at a bound there. It throws the others far from their
    margins, so it is done only if they are few.
    """
    scaled = earlier.coefs * growth
    is_within = abs(scaled) < limits * (1 - 1e-14)
    if np.count_nonzero(scaled[is_within]) > FEW_FREE * np.count_nonzero(scaled):
        return np.clip(earlier.coefs, -limits, limits), earlier.residuals.copy()
    return np.where(is_within, scaled, sign * limits), sign - (sign - earlier.residuals) * growth


def fit_regression(
    trainer: Trainer, y: Doubles, bounds: Doubles, epsilon: float, settings: DualSettings
) -> Fit:
    """Fit y, with no loss on errors up to `epsilon`. `bounds` is C times each row's weight."""
    totals = trainer.rows.repeats.totals(bounds)
    target = y[trainer.rows.repeats.first]
    offset, scale = target_frame(target, totals, epsilon)  # as Σβ = 0, only the intercept moves
    with np.errstate(over="ignore", invalid="ignore"):
        target = target - offset
        # The solver is tuned for targets near 1. A power of two brings them there exactly.
        unit = math.ldexp(1, math.frexp(scale * math.sqrt(0.5))[1])
        target, totals = target / unit, totals / unit
    settings = settings.but(tol=settings.tol * (scale / unit))
    problem = Problem(trainer.places, target, -totals, totals, epsilon / unit)
    drafts = make_drafts(trainer.matrix, lambda _: problem, [len(target)], settings)
    result = solve(trainer.matrix, problem, settings)
    if result.stopped:
        result = best_so_far(trainer.matrix, problem, result, drafts.get(0), settings)
    result = result._replace(
        coefs=result.coefs * unit,
        intercept=result.intercept * unit + offset,
        slopes=None if result.slopes is None else result.slopes * unit,
    )
    return _single(trainer, result, bounds)


def fit_one_class(trainer: Trainer, weights: Doubles, nu: float, settings: DualSettings) -> Fit:
    """Enclose all but at most a share `nu` of the weight."""
    totals = trainer.rows.repeats.totals(weights)
    zeros = np.zeros(len(totals))
    start, outside = one_class_start(totals, nu)
    # The decisions are in proportion to Σβ, so where that is small, tol must be too.
    settings = settings.but(tol=settings.tol * min(outside, 1))
    problem = Problem(trainer.places, zeros, zeros, totals)
    result = solve(trainer.matrix, problem, settings, start)
    # A row's decision is the intercept less its residual. The rows on the margin would take the
    # sign of the solver's error, so the boundary moves out past the last of them.
    edge = result.intercept
    errors = _decision_errors(trainer, result, outside)
    if result.converged:  # the rows at their bounds weigh at most Σβ
        is_usual = errors <= max(settings.tol, FAR_ERRORS * float(np.median(errors)))
        inside = (result.coefs < totals) & is_usual
        highest = _predicted_residuals(trainer, result) + errors
        edge = highest[inside].max(initial=edge + errors.min())
        if totals[highest > edge].sum() > outside:  # Σβ is only within tol, or far rows are many
            edge = _cutoff(highest, totals, outside)
    elif result.interrupted:  # the start is a density estimate, so any later step is usable too
        edge = judge(trainer.matrix, problem, result, settings.threads, outside)[1] + errors.min()
    else:
        machine = Machine(trainer.kernel, _single(trainer, result, weights).solution)
        z = machine.decide(trainer.rows.X[trainer.rows.repeats.first], settings.threads)[:, 0]
        edge += _cutoff(-z, totals, outside) + errors.min()
    return _single(trainer, result._replace(intercept=float(edge)), weights)


def _cutoff(values: Doubles, weights: Doubles, outside: float) -> float:
    """Return the least of the values for which those above it weigh at most `outside`."""
    order = (-values).argsort()
    return float(values[order[np.cumsum(weights[order])[:-1].searchsorted(outside, "right")]])


def _predicted_residuals(trainer: Trainer, result: Dual) -> Doubles:
    """Return them as a prediction will find them: slopes of nearly 0 are all rounding."""
    if result.slopes is None:
        return result.residuals
    return -hypothesis(trainer.rows.distinct, as_dense(result.slopes)[0], 0.0)


def _decision_errors(trainer: Trainer, result: Dual, total: float) -> Doubles:
    """Return a bound on the rounding of each row's decision, or one for all."""
    if result.slopes is None:
        return np.array([ENTRY_ERRORS * trainer.matrix.largest * total])
    X: Any = trainer.rows.distinct
    share = min(2 * (X.shape[1] + 1) * EPSILON, ENTRY_ERRORS)
    return share * hypothesis(abs(X), abs(as_dense(result.slopes)[0]), 0.0)


def _single(trainer: Trainer, result: Dual, bounds: Doubles) -> Fit:
    support, dual = trainer.rows.repeats.spread(result.coefs[None], bounds)
    return Fit(trainer.solution(support, np.array([len(support)]), dual, [result]), [result])
