"""The watcher of a self-tuning fit, which shares the iterations and the time among its stages."""

import math

from mlfast._estimator.records import Report
from mlfast._optim.control import Control, Deadline, Watcher
from mlfast._solvers.widths.learning import Learning

# The shares of `max_time` by which the learning ends, and the fits without the held-out rows.
LEARNING_SHARE = 0.5
HELD_OUT_SHARE = 0.75
OUT_OF_TIME = "It ran out of time: raise max_time."


class Stages:
    """One count of iterations, and one verdict, for the learning and for the solves after it."""

    def __init__(self, outer: Watcher | None, max_iter: int, max_time: float | None) -> None:
        self.max_iter = max_iter
        self._outer = outer
        self._done = 0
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

    def begin_last_solve(self) -> None:
        if self._outer is not None:
            self._phase = Deadline(self._outer)

    def last_control(self, threads: int) -> Control:
        return Control(tol=0, max_iter=self.max_iter, threads=threads, watcher=self._phase)

    def report(self, n_iter: int, residual: float) -> bool:
        return self._phase is not None and self._phase.report(self._done + n_iter, residual)

    def has_stopped(self) -> bool:
        return self._phase is not None and self._phase.has_stopped()

    def add_solve(self, solve: Report) -> Report:
        self._done += int(solve.n_iter)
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
