"""Fit a linear classifier under a smooth loss, by Newton's method."""

import math
from functools import partial

import numpy as np

from mlfast._data.source import Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._loss.losses import Loss
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import (
    Fitted,
    Objective,
    coarse_start,
    finite_survey,
    fit_from,
    plan_passes,
)
from mlfast._solvers.glm.drafts import fit_or_draft, sure_of_first_step
from mlfast._solvers.glm.passes import Passes
from mlfast._solvers.glm.scaling import Scaling, Survey


def fit_smooth(
    rows: Rows,
    loss: Loss,
    totals: Doubles,
    objective: Objective,
    control: Control,
    start: tuple[Doubles, Doubles] | None = None,
) -> Fitted:
    """Fit the classes, which weigh `totals`. `start` is an earlier coef and intercept."""
    rows = rows.cached()
    weight = totals.sum()
    survey = rows.reduce(finite_survey, Survey.merge)

    def solve(passes: Passes, samples: int, table: Table | Rows, control: Control) -> Fitted:
        drop_empty = isinstance(table, Table) and table.sparse and not passes.blocks
        scaling = objective.scaling(survey, weight, drop_empty)
        if start is None:
            theta = _log_odds(scaling, totals) if loss.is_log_loss else scaling.zeros(loss.scores)
            theta = coarse_start(table, scaling, passes, samples, theta, control)
        else:
            theta = scaling.from_model(*start)
        unpenalised = math.inf == objective.C
        return fit_from(theta, table, scaling, passes, weight, control, samples, unpenalised)

    passes, samples = plan_passes(survey.rows, rows.n_features, survey.values, loss)
    block = rows.in_memory()
    if block is None:  # a pass costs more there than any sum, so the Hessian samples no rows
        exact = passes.blocks == math.comb(len(totals), 2) and not passes.is_thin
        return solve(passes._replace(remember=not exact, patience=0.0), 0, rows, control)
    table = Table(block.X, block.y, block.weights, block.threads)
    if start is not None:  # if the fit is stopped, that is better than a sample's model
        return solve(passes, samples, table, control)
    control = sure_of_first_step(control, table, passes, loss.scores)
    draft = partial(solve, Passes(loss, 0, True), 0)
    return fit_or_draft(partial(solve, passes, samples), draft, table, control)


def _log_odds(scaling: Scaling, totals: Doubles) -> Doubles:
    """Return the best constant model under a log loss."""
    theta, logs = scaling.zeros(len(totals)), np.log(totals)
    theta[-1] = (logs - logs.mean()) * scaling.penalty.has_free_intercept
    return theta if len(totals) > 2 else np.diff(theta)
