"""Learn kernels' embeddings and penalties, while some rows are kept out of it.

Those rows show honestly how large the errors will be. A small table has too few to spare, so it is
learned several times, each without another fold, and the parameters are averaged.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import Gaussian, Laplacian, Matern12, Matern32, Matern52, RadialKernel
from mlfast._optim.control import Control
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.widths.descent import Descent
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.table import Table

Item = TypeVar("Item")
Result = TypeVar("Result")

# The shares of the steps at which the smoothness branches, and at which one is chosen.
BRANCH, CHOICE = 1 / 3, 1 / 2
# A smoother kernel overshoots on unusual rows. It must lower the error by this share to be chosen.
SMOOTHER_GAIN = 0.03
# With one fold, the last of the steps are taken again.
FINISHING_SHARE = 0.35
# A descent's workspace takes about 32 KB a feature. With more than this, they share one in turn.
MANY_FEATURES = 500


class Learned(NamedTuple):
    kernel: RadialKernel
    embedding: Embedding
    alpha: float
    error: float  # the mean squared error, as a share of the targets' variance


class LearnedTerm(NamedTuple):
    final: Learned
    widths: Doubles
    by_fold: list[Learned]  # from each set of training rows


class Learning(NamedTuple):
    terms: list[LearnedTerm]
    n_iter: int  # the steps of all descents
    finished: bool


class _Runner:
    """Runs descents of `steps` under one control. When one has to stop, they all do."""

    def __init__(self, steps: int, control: Control, features: int) -> None:
        self.steps = steps
        self.control = control
        self.n_iter = 0
        self.stopped = False
        self._lock = threading.Lock()
        # Descents that may be stopped run in turn, so that the first ones get furthest.
        may_stop = control.watcher is not None or control.max_iter < steps
        self._at_once = 1 if may_stop or features > MANY_FEATURES else control.threads
        self._stride = 1 if may_stop else steps

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return parallel_map(function, items, self._at_once)

    def advance(self, descent: Descent, share: float) -> Descent:
        until = int(share * self.steps)
        while descent.taken < until:
            taken = descent.advance(until, self._stride, self.control.threads)
            if self._must_stop(descent, taken):
                break
        return descent

    def _must_stop(self, descent: Descent, taken: int) -> bool:
        """`max_iter` bounds each descent, but the watcher hears of the steps of all."""
        if not self.stopped:
            with self._lock:
                self.n_iter += taken
            is_cut_short = self.control.max_iter <= descent.taken < self.steps
            self.stopped = self.control.report(self.n_iter, descent.error**0.5) or is_cut_short
        return self.stopped


def learn(
    table: Table,
    training_sets: list[Indices],
    kind: type[RadialKernel] | None,
    steps: int,
    is_final: bool,
    control: Control,
    rng: np.random.Generator,
) -> Learning:
    """Learn a kernel of this kind. With none, learn the Laplacian and a Euclidean one.

    The last steps see the held-out rows too, unless the fit without them `is_final`.
    After a stop, only the first training sets may have been learned from.
    """
    runner = _Runner(steps, control, table.features)
    first, *others = training_sets

    def lead(descent: Descent) -> Descent:
        if kind is None and descent.kernel.power == 2:
            descent = _choose_smoothness(descent, runner)
        return runner.advance(descent, 1)

    kinds = [kind] if kind else [Laplacian, Matern32]
    leaders = runner.each(lead, [Descent(table, first, each, steps, rng) for each in kinds])
    folds = [leaders]
    for rows in [] if runner.stopped else others:
        folds.append([Descent(table, rows, type(each.kernel), steps, rng) for each in leaders])
    runner.each(partial(runner.advance, share=1), [each for fold in folds[1:] for each in fold])
    folds[1:] = [fold for fold in folds[1:] if all(each.taken == steps for each in fold)]

    def finish(rows: Indices) -> None:
        if not (others or runner.stopped):
            for descent in leaders:
                descent.rewind(rows, int(FINISHING_SHARE * steps))
            runner.each(partial(runner.advance, share=1), leaders)

    if is_final:
        finish(first)
    by_fold = [[*map(_outcome, descents)] for descents in zip(*folds, strict=True)]
    finals = [_averaged(descents) for descents in zip(*folds, strict=True)]
    if not is_final:
        finish(np.arange(len(table.weights)))
    terms = [
        LearnedTerm(final, table.segments.widths(final.embedding), own)
        for final, own in zip(map(_outcome, finals), by_fold, strict=True)
    ]
    return Learning(terms, runner.n_iter, not runner.stopped)


def _choose_smoothness(trunk: Descent, runner: _Runner) -> Descent:
    """The Euclidean kernels start as one. Return the branch that leads half way."""
    runner.advance(trunk, BRANCH)
    if runner.stopped:
        return trunk
    branches = [trunk.with_kernel(kind) for kind in (Matern12, Matern32, Matern52, Gaussian)]
    runner.each(partial(runner.advance, share=CHOICE), branches)
    steps, threads = branches[0].cut(), runner.control.threads
    losses = runner.each(lambda branch: branch.evaluate(steps, threads)[0], branches)
    best = int(np.argmin(losses))
    gain = (losses[0] - losses[best]) / (trunk.rows / 2)
    return branches[best if gain > SMOOTHER_GAIN else 0]


def _averaged(descents: Sequence[Descent]) -> Descent:
    leader = descents[0]
    vectors = [each.vector_for(leader) for each in descents]
    leader.vector[:] = np.mean(vectors, axis=0)
    leader.error = float(np.mean([each.error for each in descents]))
    return leader


def _outcome(descent: Descent) -> Learned:
    return Learned(descent.kernel, descent.embedding(), descent.alpha, descent.error)
