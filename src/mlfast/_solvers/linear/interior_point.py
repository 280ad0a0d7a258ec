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
from mlfast._solvers.linear.interior_rows import InteriorRows
from mlfast._solvers.linear.margin_pass import MarginPass
from mlfast._solvers.linear.newton import factorise, inner, penalty_gradient

# A step goes this share of the way to the nearest bound.
STEP_SHARE = 0.995
# Rounding has the last word at this gap, and has taken over if so many steps find no better one.
LEAST_GAP, IDLE_STEPS = 1e-14, 15
# The rows on the margin outweigh the others by 1 / gap, so the diagonal is barely raised.
JITTER = 1e-15


class Iterate(NamedTuple):
    """`room` holds each β's distances from its lower and upper bound, as shares of its range.

    The next step overwrites it, and the multipliers.
    """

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
    betas = InteriorRows(target, lower, width, table.threads)
    products, _ = betas.advance(np.zeros(table.n_rows), 0)
    infeasible, best, idle = 1.0, np.inf, 0
    while idle < IDLE_STEPS and best > LEAST_GAP:
        rest = penalty_gradient(scaling, theta) + total * origin
        sums, block = rows.combine(betas.factors, betas.curvatures)
        assert block is not None
        solve = factorise(block, scaling, table.threads, JITTER)

        # The predictor aims at a gap of 0.
        steepest, second_order = betas.predict(rows.multiply(solve(sums - rest))[:, 0])
        length = 1 / max(steepest, 1)
        left = 1 - length + length**2 * second_order / products

        # The corrector aims at a gap that the predictor shows to be in reach.
        betas.aim(min(max(left, 0), 1e10) ** 3 * products / 2)
        step = solve(rows.combine(betas.factors)[0] - rest)
        scores = rows.multiply(step)[:, 0]
        if not np.isfinite(steepest := betas.correct(scores)):
            return
        length = STEP_SHARE / max(steepest, STEP_SHARE)
        theta, infeasible = theta + length * step, infeasible * (1 - length)
        products, loss = betas.advance(scores, length)

        objective = loss + inner(theta, penalty_gradient(scaling, theta)) / 2
        gap = max(products, infeasible) / (objective + LEAST_GAP)
        best, idle = min(best, gap), 0 if gap < best or (length > 0.01 and gap > 1e-6) else idle + 1
        yield Iterate(theta, betas.room, betas.multipliers, gap)
