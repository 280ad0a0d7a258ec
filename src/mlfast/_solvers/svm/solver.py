"""Solve one dual problem: arrange its rows, choose a start, and run the decomposition."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.gram import Gram
from mlfast._kernel.operator import GivenOperator, KernelOperator
from mlfast._runtime.pool import with_alarm
from mlfast._solvers.svm.coarse import FEWEST_ROWS, coarse_start
from mlfast._solvers.svm.decomposition import Decomposition, Stopped, extent
from mlfast._solvers.svm.problem import Dual, DualSettings, Problem

# The automatic bound on pair updates: a few seconds of them, and far more for each row than any
# problem that converges was seen to need.
BUDGET, BUDGET_PER_ROW = 20_000_000, 500
# The most rows in a working set. Their float32 block, of 4 MB, stays in the last cache.
WIDEST_BLOCK = 1024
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
    count = len(problem.rows)
    bound, largest_target = extent(problem.target, problem.lower, problem.upper)
    if not matrix.largest * bound * count + largest_target < 1e300:
        raise ValueError(
            "The problem overflows float64. Scale X and y, or lower C and the weights."
        )
    cutoff = SKIPPED_SHARE * settings.tol / (bound * count)
    width = _working_set(count)[0]
    single, exact, places = matrix.grams(
        problem.rows, bound, cutoff, width, settings.cache_bytes, settings.threads
    )
    if places is None:
        return _Runs(single, exact, settings, count).solve(problem, coefs, residuals)
    order = places.argsort()
    coefs, residuals = (None if each is None else each[order] for each in (coefs, residuals))
    problem = problem._replace(rows=places).take(order)
    dual = _Runs(single, exact, settings, count).solve(problem, coefs, residuals)
    dual.coefs[order], dual.residuals[order] = dual.coefs.copy(), dual.residuals.copy()
    return dual


class _Runs:
    """The runs of the decomposition that make up one solve. They share its budget of steps."""

    def __init__(
        self, single: Gram | None, exact: Gram, settings: DualSettings, count: int
    ) -> None:
        self.single, self.exact, self.settings, self.steps = single, exact, settings, 0
        automatic = BUDGET + BUDGET_PER_ROW * count
        self.budget = settings.max_iter if settings.max_iter >= 0 else automatic

    def solve(self, problem: Problem, coefs: Doubles | None, residuals: Doubles | None) -> Dual:
        count, tol = len(problem.rows), self.settings.tol
        is_cold, known = coefs is None, residuals is not None
        coefs = np.zeros(count) if coefs is None else coefs
        residuals = np.empty(count) if residuals is None else residuals
        try:
            if is_cold and self.single is not None and count >= FEWEST_ROWS:
                start = with_alarm(self._check, coarse_start, self.single, problem, self._estimate)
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
        assert self.single is not None
        coefs, left = np.zeros(len(sample.rows)), self.budget - self.steps
        budget = min(STEPS_PER_SAMPLED_ROW * len(coefs), left)
        solver = self._decomposition(
            sample, coefs, budget, lambda steps, _: self._report(steps, math.inf)
        )
        try:
            solver.run(
                None, self.single, max(SAMPLE_TOL, self.settings.tol), np.empty(len(coefs)), False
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
        shrinking, watcher = self.settings.shrinking, self.settings.watch and watch
        return Decomposition(
            rows, target, lower, upper, coefs, epsilon, width, fresh, shrinking, budget, watcher
        )

    def _report(self, steps: int, gap: float) -> bool:
        watch = self.settings.watch
        return watch is not None and watch(self.steps + steps, gap)

    def _check(self) -> None:
        if self._report(0, math.inf):
            raise Stopped


def _working_set(count: int) -> tuple[int, int]:
    """Return the most rows in a working set, and how many of them are new in each round.

    The others are rows between their bounds, kept from earlier rounds. The block of kernel entries
    for a large set would be most of the work in a small problem.
    """
    return (count, count) if count <= 512 else (512, 192) if count < 4096 else (WIDEST_BLOCK, 448)
