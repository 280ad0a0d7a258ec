"""Fit a linear model by descent in standardised columns, and report it in the user's units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._optim.control import Control
from mlfast._runtime.blas import blas_call
from mlfast._solvers.descent.descent_loop import ConjugateDescent, DescentLoop, TextbookDescent
from mlfast._solvers.descent.loops import descend, moments_are_cheaper
from mlfast._solvers.descent.quadratic import Cost, MomentCost, RowCost
from mlfast._solvers.moments.covariance import Moments, measure
from mlfast._solvers.moments.standard_form import LinearSolution, StandardForm

# What conjugate directions usually need, for choosing between moments and rows.
USUAL_STEPS = 100
# One scale must promise a condition number this many times smaller, since the estimate is rough.
FEWER_STEPS = 2
# The rounding of a warm start with larger standardised parameters would show in the model.
FARTHEST_START = 1e12


@dataclass(kw_only=True)
class DescentSettings(Control):
    """A `rate` of None asks for conjugate directions. `start` is a model in the user's units.

    With `any_scale`, the columns are left in their own proportions if that takes fewer steps.
    """

    intercept: bool
    alpha: float
    rate: float | None = None
    start: LinearSolution | None = None
    any_scale: bool = False


class DescentOutcome(NamedTuple):
    solution: LinearSolution
    cost_history: Doubles
    converged: bool


def descend_on_table(table: Table, settings: DescentSettings) -> DescentOutcome:
    steps = settings.max_iter if settings.rate else min(settings.max_iter, USUAL_STEPS)
    if moments_are_cheaper(table, steps * table.n_targets):
        return descend_on_moments(measure(table, rooted=False), table.n_features, settings, table)
    form = StandardForm.of_table(table, settings.intercept, settings.alpha)
    return _descend(form, None, table, settings)


def descend_on_moments(
    moments: Moments, n: int, settings: DescentSettings, table: Table | None = None
) -> DescentOutcome:
    form = StandardForm(moments, n, settings.intercept, settings.alpha)
    return _descend(form, moments, table, settings)


def descend_on_costs(
    costs: list[Cost], starts: list[Doubles | None], spreads: Doubles, settings: DescentSettings
) -> tuple[list[DescentLoop], Doubles]:
    """Return each standardised target's loop, and their total cost in the user's units by step."""
    loops: list[DescentLoop] = []
    if settings.start is not None:
        starts = [None if _is_too_far(start) else start for start in starts]
    for cost, start in zip(costs, starts, strict=True):
        if settings.rate is None:
            rows = cost.rows if isinstance(cost, MomentCost) else None
            loops.append(ConjugateDescent(cost, start, settings.tol, rows))
        else:
            loops.append(TextbookDescent(cost, start, settings.tol, settings.rate))
    values = descend(
        loops, settings.max_iter, watch=settings.report if settings.watcher else None
    ).values
    history = np.zeros(max(map(len, values)))
    with np.errstate(over="ignore"):
        for own, spread in zip(values, spreads.tolist(), strict=True):
            unscaled = own * spread * spread
            history[: len(own)] += unscaled
            history[len(own) :] += unscaled[-1]
    return loops, history


def _is_too_far(start: Doubles | None) -> bool:
    return start is not None and not abs(start).max() <= FARTHEST_START


def _descend(
    form: StandardForm, moments: Moments | None, table: Table | None, settings: DescentSettings
) -> DescentOutcome:
    n = form.n
    # Targets are standardised too. That changes no step, and keeps their squares in range.
    target_spread = np.where(form.spread[n:] > 0, form.spread[n:], 1)
    scale = np.append(form.scale(damped=settings.rate is None), 1 / target_spread)
    if settings.any_scale and table is not None and _suits_one_scale(form, table):
        scale[:n] = form.live * scale[:n][form.live].min()
    targets = range(len(target_spread))
    loops, history = descend_on_costs(
        [_cost(form, scale, target, moments, table, settings.threads) for target in targets],
        [_start(form, scale, target, settings) for target in targets],
        target_spread * form.unit[n:],
        settings,
    )
    theta = np.array([loop.theta for loop in loops]) * target_spread[:, None]
    solution = form.solution(theta[:, 1:] * scale[:n], None, theta[:, 0])
    return DescentOutcome(solution, history, all(loop.converged for loop in loops))


def _suits_one_scale(form: StandardForm, table: Table) -> bool:
    """Compare the condition numbers of a wide ridge, with and without standardised columns.

    Under one scale the steps stay in the span of the rows, where the curvature runs from about the
    variance per row up to the largest column's. Standardising evens out the columns, but lets the
    steps into the other directions, where only the penalty curves.
    """
    n = form.n
    rows = table.n_weighted
    if not (form.penalised and form.live.sum() > rows and (form.unit[:n] == 1).all()):
        return False
    variances = np.square(form.spread[:n])
    penalty = form.damping.max() ** 2
    usual = penalty + variances.sum() / rows
    return bool((usual + variances.max()) / usual * penalty < usual / FEWER_STEPS)


def _cost(
    form: StandardForm,
    scale: Doubles,
    target: int,
    moments: Moments | None,
    table: Table | None,
    threads: int,
) -> Cost:
    columns = np.append(np.arange(form.n), form.n + target)
    centre = (form.centre * form.unit)[columns]
    stored_scale = form.per_user_unit(scale)[columns]
    scale = scale[columns]
    with np.errstate(over="ignore"):
        penalty = np.minimum(np.square(form.damping * scale[:-1]), 1e300)
    rows = None
    if table is not None:
        table = table.with_targets(target)
        rows = RowCost(table, centre, stored_scale, penalty, form.intercept)
        if moments is None:
            return rows
    assert moments is not None
    correlation = moments.with_target(target) * scale * scale[:, None]
    return MomentCost(
        correlation, form.mean[columns] * scale, penalty, form.intercept, rows, threads
    )


def _start(
    form: StandardForm, scale: Doubles, target: int, settings: DescentSettings
) -> Doubles | None:
    """Return the first θ. Conjugate directions start from the mean, and textbook steps from 0."""
    n = form.n
    column = form.n + target
    if settings.start is None and settings.rate is None:
        return None
    theta = np.zeros(n + 1)
    if settings.start is not None:
        slopes = settings.start.coef[target] * form.unit[:n] / form.unit[column]
        with blas_call():
            theta[0] = (
                settings.start.intercept[target] / form.unit[column] + slopes @ form.centre[:n]
            )
        np.divide(slopes, scale[:n], out=theta[1:], where=form.live)
    theta[0] = form.intercept * (theta[0] - form.centre[column])
    theta *= scale[column]
    return theta
