"""Follow methods that only offer answers, and keep the best."""

from collections.abc import Iterator

from mlfast._optim.control import Control, Stopped
from mlfast._optim.newton import ROUNDED_RESIDUAL
from mlfast._solvers.hinge.problem import Answer, Iterate


class Answers:
    """One is good once its violation is within `control.tol`, and its residual within `gap_tol`.

    Attributes
    ----------
    best : the best answer so far
    n_iter : the iterations so far
    stopped : whether `control` has ended the solve
    """

    def __init__(self, start: Answer, control: Control, gap_tol: float) -> None:
        self.best = start
        self.control = control
        self.gap_tol = gap_tol
        self.n_iter = 0
        self.stopped = False
        self._latest: Iterate | None = None

    @property
    def converged(self) -> bool:
        allowed = self.gap_tol if self.stopped else max(self.gap_tol, ROUNDED_RESIDUAL)
        return self.best.residual <= allowed

    def _run(self, method: Iterator[Iterate]) -> bool:
        """Follow a method until it ends. Return whether the solve is over too."""
        try:
            return self.control.run(self._follow, method)
        except Stopped:
            self.stopped = True
            return True

    def _follow(self, method: Iterator[Iterate]) -> bool:
        iterate = None
        for iterate in method:
            self._latest = iterate
            self.n_iter += iterate.steps
            stop = self.control.must_stop(self.n_iter, iterate.progress)
            if (iterate.is_candidate or stop) and self._keep(iterate.answer()):
                return True
            if stop:
                self.stopped = True
                return True
        return iterate is not None and not iterate.is_candidate and self._keep(iterate.answer())

    def _keep(self, answer: Answer) -> bool:
        """Keep an answer if it is the best. Return whether it is good."""
        is_good = answer.residual <= self.gap_tol and answer.violation <= self.control.tol
        is_proven = min(answer.residual, self.best.residual) <= ROUNDED_RESIDUAL
        merit = "residual" if is_proven else "objective"
        if is_good or getattr(answer, merit) <= getattr(self.best, merit):
            self.best = answer
        return is_good
