"""Fit a linear model under a smooth loss, by Newton's method."""

import math
from functools import partial
from typing import NamedTuple, Self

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
from mlfast._solvers.glm.drafts import NO_CLASS, fit_or_draft, sure_of_first_step
from mlfast._solvers.glm.passes import Passes
from mlfast._solvers.glm.scaling import Scaling, Survey


class ConstantModel(NamedTuple):
    """The total weight of the rows, and the scores that suit them best without any feature."""

    weight: float
    scores: Doubles

    @classmethod
    def of_classes(cls, totals: Doubles) -> Self:
        """Return that of a log loss, for classes that weigh `totals`."""
        logs = np.log(totals)
        return cls(totals.sum(), logs - logs.mean() if len(totals) > 2 else np.diff(logs))

    def theta(self, scaling: Scaling) -> Doubles:
        theta = scaling.zeros(len(self.scores))
        theta[-1] = self.scores * scaling.penalty.has_free_intercept
        return theta


def fit_smooth(
    rows: Rows,
    loss: Loss,
    constant: ConstantModel,
    objective: Objective,
    control: Control,
    start: tuple[Doubles, Doubles] | None = None,
) -> Fitted:
    """Fit from the best constant model, or from `start`, which is an earlier coef and intercept."""
    rows = rows.cached()
    weight = constant.weight
    survey = rows.reduce(finite_survey, Survey.merge)

    def solve(passes: Passes, samples: int, table: Table | Rows, control: Control) -> Fitted:
        drop_empty = isinstance(table, Table) and table.sparse and not passes.blocks
        scaling = objective.scaling(survey, weight, drop_empty)
        plain = constant.theta(scaling)
        if start is None:
            theta = coarse_start(table, scaling, passes, samples, plain, control)
        else:
            theta = scaling.from_model(*start)
        unpenalised = math.inf == objective.C
        # Under an exponential, one row that a start has not seen can have any loss.
        fallback = None if loss.is_log_loss or theta is plain else plain
        return fit_from(
            theta, table, scaling, passes, weight, control, samples, unpenalised, fallback=fallback
        )

    passes, samples = plan_passes(survey.rows, rows.n_features, survey.values, loss)
    block = rows.in_memory()
    if block is None:  # a pass costs more there than any sum, so the Hessian samples no rows
        exact = passes.blocks == max(math.comb(loss.scores, 2), 1) and not passes.is_thin
        return solve(passes._replace(remember=not exact, patience=0.0), 0, rows, control)
    table = block.table()
    if start is not None:  # if the fit is stopped, that is better than a sample's model
        return solve(passes, samples, table, control)
    control = sure_of_first_step(control, table, passes, loss.scores)
    draft = partial(solve, Passes(loss, 0, True), 0)
    return fit_or_draft(
        partial(solve, passes, samples),
        draft,
        table,
        control,
        None if loss.is_log_loss else NO_CLASS,
    )
