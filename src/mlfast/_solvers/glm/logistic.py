"""Logistic regression by Newton's method, on a table in memory or on blocks elsewhere."""

import math
from functools import partial

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import (
    Fitted,
    Objective,
    coarse_start,
    finite_survey,
    fitted,
    plan_passes,
)
from mlfast._solvers.glm.design import Passes, SplitDesign, design_of
from mlfast._solvers.glm.drafts import fit_or_draft
from mlfast._solvers.glm.margin_losses import Logistic, MarginLoss, Multinomial
from mlfast._solvers.glm.newton import Newton
from mlfast._solvers.glm.scaling import Scaling, Survey


def fit_logistic(
    table: Table,
    totals: Doubles,
    objective: Objective,
    control: Control,
    start: tuple[Doubles, Doubles] | None = None,
) -> Fitted:
    """Fit the classes, which weigh `totals`. `start` is an earlier coef and intercept."""
    loss, weight, survey = _loss(totals), totals.sum(), finite_survey(table)

    def solve(passes: Passes, samples: int, table: Table, control: Control) -> Fitted:
        drop_empty = table.sparse and not passes.blocks
        scaling = objective.scaling(survey, weight, drop_empty)
        if start is None:
            theta = _constant_model(scaling, totals)
            theta = coarse_start(table, scaling, passes, samples, theta, control)
        else:
            theta = scaling.from_model(*start)
        design, exact = design_of(table, scaling, passes), not passes.remember
        newton = Newton(design, scaling, weight, control, exact=exact, samples=samples)
        return fitted(scaling, newton.minimise(theta, math.inf == objective.C))

    whole = partial(solve, *plan_passes(table.n_rows, table.n_features, table.n_values, loss))
    return fit_or_draft(whole, partial(solve, Passes(loss, 0, True), 0), table, control)


def fit_logistic_in_blocks(
    design: partial[SplitDesign],
    survey: Survey,
    totals: Doubles,
    objective: Objective,
    control: Control,
    start: tuple[Doubles, Doubles] | None,
) -> Fitted:
    """Do as `fit_logistic`. `design` awaits the scaling and the passes."""
    passes, _ = plan_passes(survey.rows, survey.sample.shape[1], survey.values, _loss(totals))
    exact = passes.blocks == math.comb(len(totals), 2)  # passes cost more here than sums do
    scaling = objective.scaling(survey, totals.sum(), False)
    theta = _constant_model(scaling, totals) if start is None else scaling.from_model(*start)
    rows = design(scaling, passes._replace(remember=not exact))
    newton = Newton(rows, scaling, totals.sum(), control, exact=exact)
    return fitted(scaling, newton.minimise(theta, math.inf == objective.C))


def _loss(totals: Doubles) -> MarginLoss:
    return Multinomial(len(totals)) if len(totals) > 2 else Logistic()


def _constant_model(scaling: Scaling, totals: Doubles) -> Doubles:
    theta, logs = scaling.zeros(len(totals)), np.log(totals)
    theta[-1] = (logs - logs.mean()) * (scaling.intercept and not scaling.intercept_ridge)
    return theta if len(totals) > 2 else np.diff(theta)
