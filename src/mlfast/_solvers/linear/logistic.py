"""Logistic regression by Newton's method, on a table in memory or on blocks elsewhere."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.statistics import ColumnStatistics, column_statistics, merge_statistics
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._solvers.linear.classifiers import (
    Fitted,
    Objective,
    coarse_start,
    finite_statistics,
    fitted,
    plan_passes,
)
from mlfast._solvers.linear.design import Scaling, SplitDesign, design_of
from mlfast._solvers.linear.newton import Limits, Newton


def fit_logistic(
    table: Table,
    totals: Doubles,
    objective: Objective,
    limits: Limits,
    start: tuple[Doubles, Doubles] | None = None,
) -> Fitted:
    """Fit the classes, which weigh `totals`. `start` is an earlier coef and intercept."""
    loss, samples = plan_passes(table.n_rows, table.n_features, table.n_values, len(totals))
    scaling = objective.scaling(
        finite_statistics(table), totals.sum(), table.sparse and not loss.blocks
    )
    if start is None:
        theta = _constant_model(scaling, totals)
        theta = coarse_start(table, scaling, loss, samples, theta, limits)
    else:
        theta = scaling.from_model(*start)
    design = design_of(table, scaling, loss)
    newton = Newton(design, scaling, totals.sum(), not loss.remember, samples)
    return fitted(scaling, newton.minimise(theta, limits, math.inf == objective.C))


class Survey(NamedTuple):
    """What a first pass learns of rows that are held in blocks."""

    statistics: ColumnStatistics
    rows: int
    values: int

    @staticmethod
    def of(X: Any, weights: Doubles | None) -> "Survey":
        return Survey(column_statistics(X, weights, 1), X.shape[0], X.size)

    @staticmethod
    def merge(parts: list["Survey"]) -> "Survey":
        statistics, rows, values = zip(*parts, strict=True)
        return Survey(merge_statistics(statistics), sum(rows), sum(values))


def fit_logistic_in_blocks(
    design: partial[SplitDesign],
    survey: Survey,
    totals: Doubles,
    objective: Objective,
    limits: Limits,
    start: tuple[Doubles, Doubles] | None,
) -> Fitted:
    """Do as `fit_logistic`. `design` awaits the scaling and the loss."""
    loss, _ = plan_passes(survey.rows, len(survey.statistics.std), survey.values, len(totals))
    exact = loss.blocks == math.comb(len(totals), 2)  # passes cost more here than sums do
    scaling = objective.scaling(survey.statistics, totals.sum(), False)
    theta = _constant_model(scaling, totals) if start is None else scaling.from_model(*start)
    newton = Newton(
        design(scaling, loss._replace(remember=not exact)), scaling, totals.sum(), exact
    )
    return fitted(scaling, newton.minimise(theta, limits, math.inf == objective.C))


def _constant_model(scaling: Scaling, totals: Doubles) -> Doubles:
    theta, logs = np.zeros((len(scaling.scale) + 1, len(totals))), np.log(totals)
    theta[-1] = (logs - logs.mean()) * (scaling.intercept and not scaling.intercept_ridge)
    return theta if len(totals) > 2 else np.diff(theta)
