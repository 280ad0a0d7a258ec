"""An interior-point method for losses like the hinge, at m n² operations a step.

It minimises penalty(θ) + total × intercept + Σ max β (target − score), where each β lies between
its bounds. The steps are Mehrotra's predictor and corrector. Their number hardly depends on the
scale of the columns or on C.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._solvers.linear.design import Scaling
from mlfast._solvers.linear.margin_pass import MarginPass
from mlfast._solvers.linear.newton import factorise, inner, penalty_gradient

# A step goes this share of the way to the nearest bound.
STEP_SHARE = 0.995
# Rounding has the last word at this gap, and has taken over if so many steps find no better one.
LEAST_GAP, IDLE_STEPS = 1e-14, 15
# The rows on the margin outweigh the others by 1 / gap, so the diagonal is barely raised.
JITTER = 1e-15


class Iterate(NamedTuple):
    """`room` holds each β's distances from its lower and upper bound, as shares of its range."""

    theta: Doubles
    room: Doubles
    multipliers: Doubles  # of those bounds
    gap: float  # about how far the objective is above its least, as a share of it


def iterates(
    table: Table, scaling: Scaling, target: Doubles, lower: Doubles, width: Doubles, total: float
) -> Iterator[Iterate]:
    """Yield each step's iterate, until rounding stops the progress.

    The table has no weights. A row may have several β, so the arrays have a column for each row.
    `width` is upper − lower, and sums to 1.
    """
    rows = MarginPass(table, scaling.centre, scaling.scale)
    theta, origin = np.zeros((len(scaling.scale) + 1, 1)), scaling.origin()[:, None]
    room, errors = np.full((2, *target.shape), 0.5), target.copy()
    multipliers = np.maximum([-errors, errors], 0) + 1
    signs = np.array([1.0, -1.0])[:, None, None]
    infeasible, best, idle = 1.0, np.inf, 0
    while idle < IDLE_STEPS and best > LEAST_GAP:
        beta, ratios = lower + width * room[0], multipliers / room
        softness = 1 / (ratios[0] + ratios[1])
        curvature, rest = width * softness, penalty_gradient(scaling, theta) + total * origin
        sums, block = rows.combine(_by_row(beta + curvature * errors), _by_row(curvature))
        assert block is not None
        solve = factorise(block, scaling, table.threads, JITTER)
        products = room * multipliers
        mean = _weigh(width, products) / 2

        # The predictor aims at a gap of 0.
        move = signs * ((errors - rows.multiply(solve(sums - rest))[:, 0]) * softness)
        shares = move / room
        length = 1 / max(-shares.min(), 1 + shares.max(), 1)
        second_order = -products * shares * (1 + shares)
        left = 1 - length + length**2 * _weigh(width, second_order) / 2 / mean

        # The corrector aims at a gap that the predictor shows to be in reach.
        aims = (max(left, 0) ** 3 * mean - second_order) / room
        wanted = errors + aims[0] - aims[1]
        step = solve(rows.combine(_by_row(beta + curvature * wanted))[0] - rest)
        scores = rows.multiply(step)[:, 0]
        move = signs * ((wanted - scores) * softness)
        change = aims - multipliers - ratios * move
        steepest = -min((move / room).min(), (change / multipliers).min())
        if not np.isfinite(steepest):
            return
        length = STEP_SHARE / max(steepest, STEP_SHARE)
        theta, errors = theta + length * step, errors - length * scores
        room, multipliers = room + length * move, multipliers + length * change

        infeasible *= 1 - length
        objective = inner(width, abs(errors * (lower / width + (errors > 0))))
        objective += inner(theta, penalty_gradient(scaling, theta)) / 2
        gap = max(_weigh(width, room * multipliers), infeasible) / (objective + LEAST_GAP)
        best, idle = min(best, gap), 0 if gap < best or (length > 0.01 and gap > 1e-6) else idle + 1
        yield Iterate(theta, room, multipliers, gap)


def _by_row(values: Doubles) -> Doubles:
    return np.asarray(values[0] if len(values) == 1 else values.sum(axis=0))


def _weigh(width: Doubles, pairs: Doubles) -> float:
    return inner(width, pairs[0]) + inner(width, pairs[1])
