"""The watcher of a self-tuning fit, which shares the iterations and the time among its stages."""

import math
from collections.abc import Iterable
from typing import TypeVar

from mlfast._estimator.progress import Progress
from mlfast._estimator.records import Report
from mlfast._optim.control import Control, Deadline, Watcher
from mlfast._solvers.widths.learning import Learning

Result = TypeVar("Result")

# The shares of `max_time` by which the learning ends, and a trial that other fits must follow.
LEARNING_SHARE = 0.5
HELD_OUT_SHARE = 0.75
# About the shares of a long fit that are done after the learning, and after such a trial.
LEARNED, TRIED = 0.2, 0.55
OUT_OF_TIME = "It ran out of time: raise max_time."


class Stages:
    """One count of iterations, and one verdict, for the learning and for the solves after it."""

    def __init__(self, progress: Progress, max_iter: int, max_time: float | None) -> None:
        self.max_iter = max_iter
        self._progress = progress
        self._outer = outer = progress.watcher
        self._done = 0
        self._residual = math.inf
        self._reached = self._stride = 0.0  # shares of the whole: so far, and of one term's fit
        progress.reach(0.0)
        self._advice: str | None = None
        self._learning = self._phase = None
        if outer is not None:
            seconds = math.inf if max_time is None else max_time
            self._learning = Deadline(outer, LEARNING_SHARE * seconds)
            self._phase = Deadline(outer, HELD_OUT_SHARE * seconds)

    @property
    def watcher(self) -> Watcher | None:
        """What to hand to a solve."""
        return None if self._outer is None else self

    def learning_control(self, threads: int) -> Control:
        return Control(tol=0, max_iter=self.max_iter, threads=threads, watcher=self._learning)

    def add_learning(self, learning: Learning) -> None:
        self._done += learning.n_iter
        if self._learning is not None and self._learning.has_said_stop:
            self._advice = OUT_OF_TIME
        elif not learning.finished:
            self._advice = "It was still learning its kernel: raise max_iter."

    def begin_trial(self, fits: int, is_final: bool) -> None:
        self._reach(LEARNED)
        self._stride = (TRIED - LEARNED) / max(fits, 1)
        if is_final:
            self.begin_last_solves(fits)

    def begin_last_solves(self, fits: int) -> None:
        self._stride = (1 - self._reached) / max(fits, 1)
        if self._outer is not None:
            self._phase = Deadline(self._outer)

    def each(self, fits: Iterable[Result]) -> list[Result]:
        """Run through fits of terms, and show the progress of each."""
        results = []
        for fit in fits:
            results.append(fit)
            self._reach(self._reached + self._stride)
        return results

    def _reach(self, share: float) -> None:
        self._reached = share
        self._progress.reach(share)

    def report_cells(self, share: float) -> None:
        """Hear that this share of a term's cells are fitted."""
        self._progress.reach(self._reached + share * self._stride)
        self.report(0, self._residual)

    def must_skip(self) -> bool:
        """Tell whether there is no time for cells. If so, the fit has not converged."""
        if is_late := self.has_stopped():
            self._advice = OUT_OF_TIME
        return is_late

    def last_control(self, threads: int) -> Control:
        return Control(tol=0, max_iter=self.max_iter, threads=threads, watcher=self._phase)

    def report(self, n_iter: int, residual: float) -> bool:
        return self._phase is not None and self._phase.report(self._done + n_iter, residual)

    def has_stopped(self) -> bool:
        return self._phase is not None and self._phase.has_stopped()

    def add_solve(self, solve: Report) -> Report:
        self._done += int(solve.n_iter)
        self._residual = solve.residual
        if not solve.converged and self.has_stopped():
            self._advice = OUT_OF_TIME
        return solve

    def report_on(self, last_solves: list[Report]) -> Report:
        """Return the report of the whole fit."""
        residual = max(solve.residual for solve in last_solves)
        advice = self._advice
        if advice is None and not all(solve.converged for solve in last_solves):
            advice = f"Its residual is {residual:.1e}. Raise max_iter or tol."
        return Report(self._done, residual, advice)
