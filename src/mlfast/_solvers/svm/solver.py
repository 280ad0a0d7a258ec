"""Solve one dual problem: arrange its rows, choose a start, and run the decomposition."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.cache import CachedGram
from mlfast._kernel.gram import Gram
from mlfast._kernel.operator import GivenOperator, KernelOperator
from mlfast._optim.control import Stopped
from mlfast._solvers.svm.coarse import FEWEST_ROWS, coarse_start
from mlfast._solvers.svm.decomposition import Decomposition, extent
from mlfast._solvers.svm.linear_kernel import as_row, solve_linear
from mlfast._solvers.svm.problem import Dual, DualSettings, Problem

# The automatic bound on pair updates: a few seconds of them, and far more for each row than any
# problem that converges was seen to need.
BUDGET, BUDGET_PER_ROW = 20_000_000, 500
# The most rows in a working set. Their float32 block, of 4 MB, stays in the last cache.
WIDEST_BLOCK = 1024
# So many solves keep a large machine busy.
FEWEST_AT_ONCE = 4
# From this cost of an entry, a cache saves more than solves lose by taking turns.
COSTLY_ENTRY = 512
# Skipped entries may move a residual by this share of the tolerance. The final check counts that.
SKIPPED_SHARE = 0.01
# A closer solve of a sample gives no better start.
SAMPLE_TOL = 0.1
# A sample that gives a good start takes up to about ten.
STEPS_PER_SAMPLED_ROW = 20


def solve(
    matrix: KernelOperator | GivenOperator,
    problem: Problem,
    settings: DualSettings,
    coefs: Doubles | None = None,
    residuals: Doubles | None = None,
) -> Dual:
    """Solve from feasible `coefs`, or with Σβ = 0. Their `residuals`, if known, save a pass."""
    if isinstance(matrix, KernelOperator) and matrix.kernel.is_linear:
        if coefs is None and settings.has_stopped():  # a draft will do better than one step
            zeros = np.zeros(len(problem.rows))
            slopes = as_row(np.zeros(matrix.Y.shape[1]), matrix.Y)
            return Dual(zeros, problem.target, 0.0, 0, False, True, True, slopes)
        _checked_bound(matrix, problem)
        by_pairs = partial(_solve_by_pairs, matrix)
        return solve_linear(matrix.Y, problem, settings, by_pairs, coefs, residuals)
    return _solve_by_pairs(matrix, problem, settings, coefs, residuals)


def _solve_by_pairs(
    matrix: KernelOperator | GivenOperator,
    problem: Problem,
    settings: DualSettings,
    coefs: Doubles | None,
    residuals: Doubles | None,
) -> Dual:
    single, exact, places = prepare(matrix, problem, settings)
    # The first columns that a cache meets stay in it, and a sample's would be the wrong ones.
    caches = isinstance(single, CachedGram) and len(problem.rows) >= FEWEST_ROWS
    uncached = prepare(matrix, problem, settings.but(cache_bytes=0))[0] if caches else single
    runs = _Runs(single, uncached, exact, settings, len(problem.rows))
    if places is None:
        return runs.solve(problem, coefs, residuals)
    order = places.argsort()
    coefs, residuals = (None if each is None else each[order] for each in (coefs, residuals))
    dual = runs.solve(problem._replace(rows=places).take(order), coefs, residuals)
    dual.coefs[order], dual.residuals[order] = dual.coefs.copy(), dual.residuals.copy()
    return dual


def prepare(
    matrix: KernelOperator | GivenOperator, problem: Problem, settings: DualSettings
) -> tuple[Gram | None, Gram, Indices | None]:
    """Return the problem's `grams`. The operator keeps what other problems can use again."""
    count, bound = len(problem.rows), _checked_bound(matrix, problem)
    cutoff, width = SKIPPED_SHARE * settings.tol / max(bound * count, 1), _working_set(count)[0]
    return matrix.grams(problem.rows, bound, cutoff, width, settings.cache_bytes, settings.threads)


def solved_at_once(
    matrix: KernelOperator | GivenOperator, counts: list[int], settings: DualSettings
) -> int:
    """Return how many problems of these rows may share the cache. Each takes many threads."""
    largest = max(counts, default=0)
    if not isinstance(matrix, KernelOperator) or largest <= WIDEST_BLOCK:
        return len(counts)
    if matrix.kernel.is_linear or matrix.entry_cost < COSTLY_ENTRY:
        return len(counts)
    wanted = 4 * largest * max(largest // 4, WIDEST_BLOCK)  # most solves meet fewer columns
    return min(max(settings.cache_bytes // wanted, FEWEST_AT_ONCE), len(counts))


def _checked_bound(matrix: KernelOperator | GivenOperator, problem: Problem) -> float:
    """Return the largest bound on a coefficient."""
    count = len(problem.rows)
    bound, largest_target = extent(problem.target, problem.lower, problem.upper)
    if not matrix.largest * bound * count + largest_target < 1e300:
        raise ValueError(
            "The problem overflows float64. Scale X and y, or lower C and the weights."
        )
    return bound


class _Runs:
    """The runs of the decomposition that make up one solve. They share its budget of steps."""

    def __init__(
        self,
        single: Gram | None,
        uncached: Gram | None,
        exact: Gram,
        settings: DualSettings,
        count: int,
    ) -> None:
        self.single, self.uncached, self.exact = single, uncached, exact
        self.settings, self.steps = settings, 0
        automatic = BUDGET + BUDGET_PER_ROW * count
        self.budget = settings.max_iter if settings.max_iter >= 0 else automatic

    def solve(self, problem: Problem, coefs: Doubles | None, residuals: Doubles | None) -> Dual:
        count, tol = len(problem.rows), self.settings.tol
        is_cold, known = coefs is None, residuals is not None
        coefs = np.zeros(count) if coefs is None else coefs
        residuals = np.empty(count) if residuals is None else residuals
        try:
            if is_cold and self.uncached is not None and count >= FEWEST_ROWS:
                start = self.settings.run(coarse_start, self.uncached, problem, self._estimate)
                if start is not None:
                    (coefs, residuals), known = start, True
            solver = self._decomposition(problem, coefs, self.budget - self.steps, self._report)
            try:
                intercept, rounding = solver.run(self.single, self.exact, tol, residuals, known)
            finally:
                self.steps += solver.steps
        except Stopped:
            return Dual(coefs, residuals, 0.0, self.steps, False, True, self.steps < self.budget)
        if not math.isfinite(intercept):
            raise ValueError(
                "The problem has no finite solution. Check C, the weights and the kernel."
            )
        converged = not solver.stalled and rounding <= tol
        return Dual(coefs, residuals, intercept, self.steps, converged, False, False)

    def _estimate(self, sample: Problem) -> Doubles | None:
        assert self.uncached is not None
        coefs, left = np.zeros(len(sample.rows)), self.budget - self.steps
        budget = min(STEPS_PER_SAMPLED_ROW * len(coefs), left)
        solver = self._decomposition(
            sample, coefs, budget, lambda steps, _: self._report(steps, math.inf)
        )
        try:
            solver.run(
                None, self.uncached, max(SAMPLE_TOL, self.settings.tol), np.empty(len(coefs)), False
            )
        except Stopped:  # if the fit itself must stop, its own run will find that out
            return None
        finally:
            self.steps += solver.steps
        return coefs

    def _decomposition(
        self, problem: Problem, coefs: Doubles, budget: int, watch: Callable[[int, float], bool]
    ) -> Decomposition:
        rows, target, lower, upper, epsilon = problem
        width, fresh = _working_set(len(rows))
        shrinking, watcher = self.settings.shrinking, watch if self.settings.watcher else None
        return Decomposition(
            rows, target, lower, upper, coefs, epsilon, width, fresh, shrinking, budget, watcher
        )

    def _report(self, steps: int, gap: float) -> bool:
        return self.settings.report(self.steps + steps, gap)


def _working_set(count: int) -> tuple[int, int]:
    """Return the most rows in a working set, and how many of them are new in each round.

    The others are rows between their bounds, kept from earlier rounds. The block of kernel entries
    for a large set would be most of the work in a small problem.
    """
    return (count, count) if count <= 512 else (512, 192) if count < 4096 else (WIDEST_BLOCK, 448)
