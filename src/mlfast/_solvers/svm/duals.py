"""Classification, regression and the one-class problem, each posed as the one dual problem.

That is: minimise ½ βᵀKβ - targetᵀβ + ε‖β‖₁ over lower ≤ β ≤ upper, with Σβ fixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.svm.decomposition import Decomposition
from mlfast._solvers.svm.machine import SupportVectors
from mlfast._solvers.svm.pairs import members_by_class, pose_pair
from mlfast._solvers.svm.training_set import Trainer

# The automatic bound on pair updates: a few seconds of them, and far more for each row than any
# problem that converges was seen to need.
BUDGET, BUDGET_PER_ROW = 20_000_000, 500
# As a share of the support vectors. Around this, the two ways to start take about as long.
FEW_FREE = 0.25


class DualSettings(NamedTuple):
    """How hard to try."""

    tol: float
    max_iter: int  # -1 is automatic
    shrinking: bool
    cache_bytes: int
    threads: int
    watch: Callable[[int, float], bool] | None

    def shared_by(self, jobs: int) -> tuple[int, DualSettings]:
        """Return how many of `jobs` to run at once, and the settings for each."""
        # With fewer jobs than threads, the threads are better spent inside each one.
        at_once = self.threads if jobs >= self.threads else 1
        # What is cached decides the last bits, so a share must not depend on the threads.
        return at_once, self._replace(cache_bytes=self.cache_bytes // jobs)


class Dual(NamedTuple):
    """The outcome of one solve."""

    coefs: Doubles
    residuals: Doubles
    intercept: float
    steps: int
    converged: bool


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
    labels, totals = codes[trainer.rows.repeats.first], trainer.rows.repeats.totals(bounds)
    present, members = members_by_class(labels, totals)
    pairs = list(combinations(range(len(members)), 2))
    dual = np.zeros((len(members) - 1, len(labels)))
    at_once, settings = settings.shared_by(len(pairs))

    def separate(index: int) -> Dual:
        i, j = pairs[index]
        # scikit-learn's signs: the first class is positive, unless there are only two.
        positive, negative = (i, j) if len(pairs) > 1 else (j, i)
        rows, sign, lower, upper = pose_pair(members[positive], members[negative], totals)
        coefs, residuals = np.zeros(len(rows)), None
        if start is not None and (earlier := start.duals[index]).converged:
            coefs, residuals = _grown(earlier, start.growth, sign, totals[rows])
        result = _solve(trainer, rows, sign, lower, upper, coefs, 0.0, settings, residuals)
        dual[i if j - 1 == i else np.where(sign > 0, j - 1, i), rows] = result.coefs
        return result

    duals = parallel_map(separate, range(len(pairs)), at_once)
    support, dual = trainer.rows.repeats.spread(dual, bounds)
    found, groups = members_by_class(codes[support], bounds[support])
    sizes = dict(zip(found, map(len, groups), strict=True))
    counts = np.array([sizes.get(label, 0) for label in present])
    by_class = np.concatenate([support[:0], *groups])
    intercepts = np.array([result.intercept for result in duals])
    return Fit(trainer.solution(support[by_class], counts, dual[:, by_class], intercepts), duals)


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
    totals, target = trainer.rows.repeats.totals(bounds), y[trainer.rows.repeats.first]
    rows, start = np.arange(len(totals)), np.zeros(len(totals))
    # As Σβ = 0, this moves only the intercept. The median, so that an outlier costs no digits.
    offset = float(np.partition(target, len(target) // 2)[len(target) // 2])
    with np.errstate(over="ignore"):
        target = target - offset
    result = _solve(trainer, rows, target, -totals, totals, start, epsilon, settings)
    return _single(trainer, result._replace(intercept=result.intercept + offset), bounds)


def fit_one_class(trainer: Trainer, weights: Doubles, nu: float, settings: DualSettings) -> Fit:
    """Enclose all but a share `nu` of the weight."""
    totals = trainer.rows.repeats.totals(weights)
    rows, zeros = np.arange(len(totals)), np.zeros(len(totals))
    running = np.cumsum(totals)
    # The decisions are in proportion to Σβ, so where that is small, tol must be too.
    settings = settings._replace(tol=settings.tol * min(nu * running[-1], 1))
    remainder = np.maximum(nu * running[-1] - np.r_[0, running[:-1]], 0)
    start = np.where(running <= nu * running[-1], totals, np.minimum(remainder, totals))
    return _single(
        trainer, _solve(trainer, rows, zeros, zeros, totals, start, 0, settings), weights
    )


def _single(trainer: Trainer, result: Dual, bounds: Doubles) -> Fit:
    support, dual = trainer.rows.repeats.spread(result.coefs[None], bounds)
    counts, intercepts = np.array([len(support)]), np.array([result.intercept])
    return Fit(trainer.solution(support, counts, dual, intercepts), [result])


def _working_set(count: int) -> tuple[int, int]:
    """Return the most rows in a working set, and how many of them are new in each round.

    The others are rows between their bounds, kept from earlier rounds. The block of kernel entries
    for a large set would be most of the work in a small problem.
    """
    return (count, count) if count <= 512 else (512, 192) if count < 4096 else (1024, 448)


def _solve(
    trainer: Trainer,
    rows: Indices,
    target: Doubles,
    lower: Doubles,
    upper: Doubles,
    coefs: Doubles,
    epsilon: float,
    settings: DualSettings,
    residuals: Doubles | None = None,
) -> Dual:
    """Improve `coefs` in place. Their `residuals`, if known, save a pass over the kernel."""
    count, matrix, rows = len(rows), trainer.matrix, trainer.places[rows]
    budget = settings.max_iter if settings.max_iter >= 0 else BUDGET + BUDGET_PER_ROW * count
    width, fresh = _working_set(count)
    solver = Decomposition(
        rows,
        target,
        lower,
        upper,
        coefs,
        epsilon,
        width,
        fresh,
        settings.shrinking,
        budget,
        settings.watch,
    )
    if not matrix.largest * solver.bound * count + solver.largest_target < 1e300:
        raise ValueError(
            "The problem overflows float64. Scale X and y, or lower C and the weights."
        )
    operators = matrix.operators(rows, solver.bound, width, settings.cache_bytes, settings.threads)
    known = residuals is not None
    residuals = np.empty(count) if residuals is None else residuals
    intercept, rounding = solver.run(*operators, settings.tol, residuals, known)
    if not math.isfinite(intercept):
        raise ValueError("The problem has no finite solution. Check C, the weights and the kernel.")
    converged = not solver.stopped and not solver.stalled and rounding <= settings.tol
    return Dual(coefs, residuals, intercept, solver.steps, converged)
