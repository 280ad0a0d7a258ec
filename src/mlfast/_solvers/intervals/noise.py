"""The size of a row's error, as an additive function of its features and its prediction."""

from __future__ import annotations

import numpy as np

from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles, Indices
from mlfast._optim.control import Control
from mlfast._solvers.intervals.conformal import design_effect
from mlfast._solvers.kernel_models.losses import TweedieLoss
from mlfast._solvers.tables.additive import AdditiveProblem
from mlfast._solvers.tables.additive_basis import Budget
from mlfast._solvers.tables.encoding import Use

# Errors say little about their own size, so their lines are coarser than the mean's.
BUDGET = Budget(coefficients=300, ramps=12)
# With fewer independent errors than this, one size serves all.
FEWEST_ROWS = 60
# The largest errors count as no more than this quantile of them.
LARGEST = 0.99


def fit_noise(
    F: Doubles,
    uses: Indices,
    means: Doubles,
    sizes: Doubles,
    weights: Doubles,
    groups: Indices,
    threads: int,
) -> tuple[Ramps, Doubles]:
    """Return the logarithm of the size, up to a constant, and its value for each of these rows.

    Its features are those of F and then the mean. It is the average of fits to two halves of the
    groups. Each row's value is from the other half, so it is as far off as a new row's will be.
    """
    distinct, places = np.unique(groups, return_inverse=True)
    largest = np.quantile(sizes, LARGEST) if len(distinct) >= FEWEST_ROWS else 0
    if not 0 < largest < np.inf:
        return Ramps.none(1), np.zeros(len(sizes))
    targets = np.minimum(sizes, largest)[:, None] / largest
    targets /= np.average(targets[:, 0], weights=weights)
    F = np.column_stack([F, means])
    # A wide table is screened by the mean, as a screen by the errors would have seen both halves.
    screen = means[:, None] / (abs(means).max() or 1)
    uses = np.append(uses, Use.CURVE)
    loss = TweedieLoss(1.0, float(weights.sum()))
    problem = AdditiveProblem(F, np.arange(len(uses)), uses, targets, weights, screen, loss, BUDGET)
    control = Control(tol=0, max_iter=1, threads=threads)
    logs = np.empty(len(sizes))
    halves = [places % 2 == half for half in (0, 1)]
    # Rows that say the same would pass for evidence, so a group keeps as many as it is worth.
    order = places.argsort(kind="stable")
    turns = (np.arange(len(order)) - places[order].searchsorted(places[order]))[order.argsort()]
    worth = np.bincount(places) / design_effect(sizes, weights, places)
    is_used = turns < np.maximum(worth.round(), 1)[places]
    fits = [
        problem.function(problem.fit(np.flatnonzero(is_used & half), control)) for half in halves
    ]
    centre = (fits[0][1] + fits[1][1]) / 2
    for half, (ramps, intercept) in zip(halves, fits, strict=True):
        logs[~half] = (ramps(F[~half]) + intercept - centre)[:, 0]
    (first, _), (second, _) = fits
    return first._replace(rises=first.rises + second.rises).times(0.5), logs
