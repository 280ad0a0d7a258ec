"""Choose a kernel and learn its embedding and penalty, while some rows are kept out of it.

Those rows show honestly how large the errors will be. A small table has too few to spare, so it is
learned several times, each without another fold, and the parameters are averaged.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import Gaussian, Laplacian, Matern12, Matern32, Matern52, RadialKernel
from mlfast._solvers.widths.descent import Descent
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.objective import Table

FOLDS = 5
# This many held-out rows fix a 90% interval's coverage to about 1.5%.
AMPLE_HELD_OUT = 400
# The shares of the steps at which the smoothness branches, and at which one kernel is chosen.
BRANCH, CHOICE = 1 / 3, 1 / 2


class Learned(NamedTuple):
    kernel: RadialKernel
    embedding: Embedding
    alpha: float


class Learning(NamedTuple):
    final: Learned
    widths: Doubles
    folds: list[tuple[Indices, Learned]]  # held-out rows, and what was learned without them


def learn(
    table: Table,
    strata: Indices,
    kind: type[RadialKernel] | None,
    steps: int,
    rng: np.random.Generator,
    threads: int,
    stop: Callable[[float], bool],
) -> Learning:
    """Learn from two or more shuffled rows. Each fold has its share of each of the `strata`.

    A copy goes where its original does. Once `stop` has returned True, it must go on doing so.
    """
    distinct = np.unique(table.originals)
    order, count = distinct[strata[distinct].argsort(kind="stable")], len(distinct)
    descents, folds = [], []
    for fold in range(min(FOLDS, count, -(-AMPLE_HELD_OUT * FOLDS // count))):
        is_held = np.isin(table.originals, order[fold::FOLDS])
        held, rows = np.flatnonzero(is_held), np.flatnonzero(~is_held)
        if kind is None:
            descent = _race(table, rows, steps, rng, threads, stop)
            kind = type(descent.kernel)
        else:
            descent = Descent(table, rows, kind, steps, rng)
        descent.advance(steps, threads, stop)
        descents.append(descent)
        folds.append((held, _outcome(descent)))
        if descent.taken < steps:
            break
    descent.vector = np.mean([each.vector for each in descents], axis=0)
    final = _outcome(descent)
    return Learning(final, table.segments.widths(final.embedding), folds)


def _race(
    table: Table,
    rows: Indices,
    steps: int,
    rng: np.random.Generator,
    threads: int,
    stop: Callable[[float], bool],
) -> Descent:
    """Start every kernel, and return the descent that leads. Euclidean ones start as one."""
    trunk = Descent(table, rows, Matern32, steps, rng)
    trunk.advance(int(BRANCH * steps), threads, stop)
    descents = [trunk.with_kernel(kind) for kind in (Matern12, Matern32, Matern52, Gaussian)]
    descents.append(Descent(table, rows, Laplacian, steps, rng))
    for descent in descents:
        descent.advance(int(CHOICE * steps), threads, stop)
    blocks = descents[0].cut()
    return min(descents, key=lambda descent: descent.loss(blocks, threads))


def _outcome(descent: Descent) -> Learned:
    return Learned(descent.kernel, descent.embedding(), descent.alpha)
