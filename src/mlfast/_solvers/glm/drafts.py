"""A usable linear classifier from a fit that is stopped before its first step: that of a sample."""

import math
from collections.abc import Callable

import numpy as np

from mlfast._data.table import Table
from mlfast._optim.control import Control, Watcher
from mlfast._solvers.glm.classifiers import COARSE_TOL, Fitted
from mlfast._solvers.glm.passes import Passes

# So many steps on about so many rows take a few milliseconds. No class has fewer than the last.
DRAFT_STEPS, DRAFT_ROWS, FEWEST_DRAFTED = 4, 1000, 20
# A wide table says little in so few rows. Up to this many values times scores, a first step on all
# of it takes under a second, and is never cut short.
FIRST_STEP_VALUES = 100_000_000

# As `positive`, this makes one stratum of a quantity's rows.
NO_CLASS = -math.inf

Fit = Callable[[Table, Control], Fitted]


class _AfterFirstStep:
    """A watcher that stops a fit only at its reports, until one shows that a step is complete."""

    def __init__(self, outer: Watcher) -> None:
        self._outer = outer
        self._has_stepped = False

    def report(self, n_iter: int, residual: float) -> bool:
        self._has_stepped = n_iter > 1
        return self._outer.report(n_iter, residual)

    def has_stopped(self) -> bool:
        return self._has_stepped and self._outer.has_stopped()


def sure_of_first_step(control: Control, table: Table, passes: Passes, scores: int) -> Control:
    """Return the control for one fit to a table, whose model has `scores` in all."""
    if control.watcher is None or passes.blocks or table.n_values * scores > FIRST_STEP_VALUES:
        return control
    return control.but(watcher=_AfterFirstStep(control.watcher))


def fit_or_draft(
    fit: Fit, draft: Fit, table: Table, control: Control, positive: float | None = None
) -> Fitted:
    """Return `fit` of the table, or else `draft` of a sample.

    The sample has a share of each class, or of the `positive` one and of all the others.
    """
    is_small = table.n_rows <= 4 * DRAFT_ROWS
    if is_small or not control.has_stopped():
        whole = fit(table, control)
        if is_small or whole.converged or whole.coef.any():
            return whole
    return drafted(draft, table, control, positive)


def drafted(draft: Fit, table: Table, control: Control, positive: float | None) -> Fitted:
    quick = Control(tol=COARSE_TOL, max_iter=DRAFT_STEPS, threads=table.threads)
    rough = draft(_sample(table, positive), quick)
    n_iter = min(rough.n_iter, control.max_iter)
    return rough._replace(n_iter=n_iter, residual=math.inf, converged=False, separable=False)


def _sample(table: Table, positive: float | None) -> Table:
    """Take evenly spaced rows of each stratum, with weights that stand for all of its rows."""
    strata = table.y if positive is None else table.y == positive
    if table.weights is not None:
        strata = np.where(table.weights > 0, strata, -1)
    count = int(strata.max()) + 1
    members = [np.flatnonzero(strata == stratum) for stratum in range(count)]
    size = max(DRAFT_ROWS // count, FEWEST_DRAFTED)
    taken = [rows[:: len(rows) // size + 1] for rows in members]
    pairs = zip(members, taken, strict=True)
    weights = np.concatenate(
        [np.full(len(few), len(rows) / (len(few) or 1)) for rows, few in pairs]
    )
    rows = np.concatenate(taken)
    if table.weights is not None:
        weights *= table.weights[rows]
    return Table(table.X[rows], table.y[rows], weights, table.threads)
