"""Watch a fit: its time limit, its progress bar, scikit-learn's callbacks and its last warning.

A solver knows none of these. They reach it as the watcher of its `Control`.
"""

import inspect
import math
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning

from mlfast._optim.control import Watcher
from mlfast._runtime.pool import on_own_core
from mlfast._sklearn.protocol import CALLBACKS, hook_metadata, open_callbacks
from mlfast._validation import check_integer, check_real

BAR_WIDTH = 24
# Seconds between redrawings: smooth on a terminal, and few enough lines for a log file.
TERMINAL_INTERVAL = 0.1
LOG_INTERVAL = 2.0
# The most seconds between two calls of the callbacks.
CALLBACK_INTERVAL = 0.25


class Progress:
    """The observers of one fit.

    Attributes
    ----------
    watcher : Watcher or None
        What to hand to the solver. None when nothing watches.
    """

    def __init__(self) -> None:
        self.watcher: Watcher | None = None
        self.stopped_by: str | None = None

    def reach(self, share: float) -> None:
        """Hear how far a fit of many stages has come, which its residual would not show."""

    def conclude(self, estimator: object, converged: bool, advice: str) -> bool:
        """Return `converged`, after a warning if it is false and no callback asked to stop.

        `advice` names the likely cause and its cure, for a solver that gave up by itself.
        """
        if not converged and self.stopped_by != "callback":
            if self.stopped_by == "max_time":
                advice = "It ran out of time: raise max_time."
            warnings.warn(
                f"{type(estimator).__name__} stopped before it converged. {advice}",
                ConvergenceWarning,
                stacklevel=caller_level(),
            )
        return bool(converged)


UNWATCHED = Progress()


class WatchedProgress(Progress):
    """The progress of a fit that has a time limit, a progress bar or callbacks."""

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.watcher = self
        self._estimator = estimator
        self._lock = threading.Lock()
        max_time = getattr(estimator, "max_time", None)
        seconds = math.inf if max_time is None else check_real(max_time, "max_time", at_least=0)
        self._deadline = time.perf_counter() + seconds
        verbose = getattr(estimator, "verbose", False)
        if not isinstance(verbose, (bool, np.bool_)):
            check_integer(verbose, "verbose")
        self._bar = ProgressBar(estimator) if verbose else None
        self._context: Any = None
        self._latest = 0, math.inf
        self._told = time.perf_counter()

    def run(self, method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        """Call the estimator's `method` between the observers' openings and closings."""
        estimator = self._estimator
        try:
            if hasattr(estimator, CALLBACKS):
                with_callbacks(self._run_with_callbacks)(estimator, method, args, kwargs)
            else:
                on_own_core(method, (estimator, *args), kwargs)
        finally:
            self.watcher = None  # or the cycle would keep the fit's data alive
            if self._bar:
                self._bar.close(getattr(estimator, "converged_", False))

    def _run_with_callbacks(self, estimator: Any, method: Any, args: Any, kwargs: Any) -> None:
        """Arguments that the method does not take, such as `X_val`, are for the callbacks."""
        signature = inspect.signature(method)
        own = {name: kwargs.pop(name) for name in signature.parameters if name in kwargs}
        given = signature.bind(estimator, *args, **own).arguments
        self._at_begin, self._at_end = (
            {"estimator": estimator, "X": given.get("X"), "y": given.get("y"), "metadata": each}
            for each in hook_metadata(
                estimator, method.__name__, given.get("sample_weight"), kwargs
            )
        )
        subtasks = None if hasattr(estimator, "max_iter") else 0
        context = open_callbacks(estimator, subtasks)
        if subtasks is None:
            self._context = context
        context.call_on_fit_task_begin(**self._at_begin)
        on_own_core(method, (estimator, *args), own)
        context.call_on_fit_task_end(reconstruction_attributes={}, **self._at_end)

    def reach(self, share: float) -> None:
        if self._bar:
            self._bar.share = max(share, self._bar.share or 0.0)

    def report(self, n_iter: int, residual: float) -> bool:
        with self._lock:
            self._latest = n_iter, residual
            self._tell_observers()
        return self.has_stopped()

    def has_stopped(self) -> bool:
        """In a long iteration, callbacks hear of the last one again, so that they can stop it."""
        is_due = self._context is not None and time.perf_counter() > self._told + CALLBACK_INTERVAL
        if is_due and self._lock.acquire(blocking=False):  # a callback may itself use the pool
            try:
                self._tell_observers()
            finally:
                self._lock.release()
        if self.stopped_by is None and time.perf_counter() >= self._deadline:
            self.stopped_by = "max_time"
        return self.stopped_by is not None

    def _tell_observers(self) -> None:
        if self.stopped_by is None:
            if self._bar:
                self._bar.update(*self._latest)
            if self._context is not None and self._callbacks_stop(*self._latest):
                self.stopped_by = "callback"
            self._told = time.perf_counter()

    def _callbacks_stop(self, n_iter: int, residual: float) -> bool:
        task = self._context.subcontext(task_name="iteration")
        task.n_iter, task.residual = n_iter, residual
        task.call_on_fit_task_begin(**self._at_begin)
        return bool(task.call_on_fit_task_end(**self._at_end))


class ProgressBar:
    """A line on standard error that shows how far the residual has come on its way to `tol`."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._started = time.perf_counter()
        self._drawn = -math.inf
        self._largest = 0.0
        self.share: float | None = None  # of the fit, if it says so itself
        self._latest: tuple[int, float] | None = None
        self._in_place = sys.stderr is not None and sys.stderr.isatty()

    def update(self, n_iter: int, residual: float) -> None:
        self._latest = n_iter, residual
        if math.isfinite(residual):
            self._largest = max(self._largest, residual)
        interval = TERMINAL_INTERVAL if self._in_place else LOG_INTERVAL
        if time.perf_counter() - self._drawn >= interval:
            self._draw(self._fraction(), "" if self._in_place else "\n")

    def close(self, converged: bool) -> None:
        self._draw(1.0 if converged else self._fraction(), "\n")

    def _fraction(self) -> float:
        """Solvers gain digits at a steady rate, so progress is measured in digits."""
        if self.share is not None or self._latest is None:
            return min(self.share or 0.0, 0.99)
        n_iter, residual = self._latest
        tol, max_iter = (getattr(self._estimator, name, None) or 0 for name in ("tol", "max_iter"))
        fraction = n_iter / max_iter if max_iter > 0 else 0.0
        if 0 < tol < self._largest and 0 < residual < math.inf:
            start = math.log(self._largest)
            fraction = max(fraction, (start - math.log(residual)) / (start - math.log(tol)))
        return min(fraction, 0.99)

    def _draw(self, fraction: float, end: str) -> None:
        self._drawn = time.perf_counter()
        bar = ("#" * int(fraction * BAR_WIDTH)).ljust(BAR_WIDTH, ".")
        line = f"{type(self._estimator).__name__} [{bar}] {fraction:4.0%}"
        line += f" {self._drawn - self._started:.1f} s"
        if self._latest:
            line += ", iteration {}, residual {:.1e}".format(*self._latest)
        print(
            f"\r{line}  {end}" if self._in_place else line + end,
            end="",
            file=sys.stderr,
            flush=True,
        )


def caller_level() -> int:
    """Return the `stacklevel` at which a warning points at the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mlfast."):
        level, frame = level + 1, frame.f_back
    return level
