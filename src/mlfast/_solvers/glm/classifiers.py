"""What the fits of the linear classifiers share: the objective, the costs and the start.

They minimise C Σ w loss + ½ ‖coef‖². A table's target holds the class codes, all of them in use.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._loss.losses import Loss
from mlfast._optim.control import Control
from mlfast._runtime import costs
from mlfast._solvers.glm.class_hessians import ROWS_PER_COEFFICIENT
from mlfast._solvers.glm.design import design_of
from mlfast._solvers.glm.newton import estimate, minimise
from mlfast._solvers.glm.objective import SmoothObjective
from mlfast._solvers.glm.passes import Passes
from mlfast._solvers.glm.scaling import Scaling, Survey

# A Hessian is worth this many passes, since raw columns can take conjugate gradients hundreds.
# One that takes under 10 ms is always formed, and none of more than 72 MB.
HESSIAN_PASSES, CHEAP_WORK, MAX_HESSIAN_SIZE = 60, 2e8, 3000
# Conjugate gradients take about this many products for a step on an easy table, and more where
# some columns are rare. A Hessian that costs less is formed for every step.
FEWEST_PRODUCTS, FEWEST_SPARSE_PRODUCTS = 5, 15
# Hessians by class serve for several steps, but none pays on a table whose steps take fewer.
FEWEST_CLASS_PRODUCTS = 12
# A Hessian from stored values only preconditions, so its steps take more passes than exact ones.
THIN_MARGIN = 3
# Once the methods without a Hessian have stalled, it is worth this many times as much.
STALLED_FACTOR = 20
# The pairs of classes sample at least this many rows for each coefficient.
SAMPLES_PER_COEFFICIENT = 30
# A tall table starts from a rough fit to every seventh row: a stride that few patterns share. That
# needs this many of them for each feature and class, and enough to outweigh Python's overhead.
COARSE_STRIDE, COARSE_ROWS_EACH, FEWEST_COARSE_ROWS = 7, 20, 2000
COARSE_TOL, COARSE_STEPS = 0.05, 10
# The square of this is the most that an intercept can be, and add to the scores, to count as 0.
PINNED_INTERCEPT = 1e-5


class Objective(NamedTuple):
    """The intercept is penalised like a column of value `intercept_scaling`, if that is finite."""

    C: float
    intercept: bool
    intercept_scaling: float = math.inf

    def scaling(self, survey: Survey, weight: float, drop_empty: bool) -> Scaling:
        damping = min(1 / math.sqrt(self.C) / math.sqrt(weight), 1e300)
        intercept = self.intercept and not self._pins_intercept(survey, weight)
        return Scaling.of(survey, damping, intercept, self.intercept_scaling, drop_empty)

    def _pins_intercept(self, survey: Survey, weight: float) -> bool:
        """Tell whether its penalty holds it so near 0 that centred columns would lose it."""
        scaling = self.intercept_scaling
        if not scaling * math.sqrt(self.C * weight) < PINNED_INTERCEPT:
            return False
        return bool(scaling < PINNED_INTERCEPT * abs(survey.statistics.anchor).max(initial=0))


class Fitted(NamedTuple):
    """`coef` has a row for each score."""

    coef: Doubles
    intercept: Doubles
    n_iter: int
    residual: float
    converged: bool
    separable: bool = False
    extreme_column: int | None = None  # the likely cause, if it has not converged


def stack_fits(fits: list[Fitted]) -> Fitted:
    """Return the fit that has the scores of all these."""
    suspects = [fit.extreme_column for fit in fits if fit.extreme_column is not None]
    return Fitted(
        coef=np.vstack([fit.coef for fit in fits]),
        intercept=np.hstack([fit.intercept for fit in fits]),
        n_iter=max(fit.n_iter for fit in fits),
        residual=max(fit.residual for fit in fits),
        converged=all(fit.converged for fit in fits),
        extreme_column=suspects[0] if suspects else None,
    )


def hessian_is_affordable(rows: int, n: int, values: int) -> bool:
    """Tell whether to form a Hessian for every step."""
    return _hessian_cost(rows, n, values, 1, 1) <= 1


def hessian_is_bearable(rows: int, n: int, values: int) -> bool:
    """Tell whether to form one for a table on which the methods without it have stalled."""
    return _hessian_cost(rows, n, values, 1, 1) <= STALLED_FACTOR


def _hessian_cost(rows: int, n: int, values: int, scores: int, joint: int) -> float:
    """Return the work of one that couples `joint` scores, as a multiple of its usual worth."""
    if (n + 1) * joint > MAX_HESSIAN_SIZE:
        return math.inf
    worth = max(HESSIAN_PASSES * costs.one_pass(rows, n, values, scores), CHEAP_WORK)
    return _hessian_work(rows, n, joint) / worth


def _hessian_work(rows: int, n: int, joint: int) -> float:
    return costs.gram(rows, n) + 10 * rows * joint**2 + costs.factor((n + 1) * joint)


def plan_passes(
    rows: int, n: int, values: int, loss: Loss, allowance: float = 1
) -> tuple[Passes, int]:
    """Return what the passes sum, and how many rows the Hessian samples, or 0 for all.

    A Hessian may cost `allowance` times what it is usually worth.
    """
    scores, is_sparse = loss.scores, values < rows * n
    # Sparse rows have rare columns, on which only a Hessian of all the classes ends a stall.
    joint_allowance = STALLED_FACTOR if is_sparse else 1
    joint = scores if _hessian_cost(rows, n, values, scores, scores) <= joint_allowance else 1
    work = _hessian_work(rows, n, joint)
    product = costs.one_pass(rows, n, values, scores) + costs.PYTHON_STEP * (1 + 2 * is_sparse)
    thin = costs.stored_products(values * (values / rows / 2 + 1), n) + costs.factor(n + 1)
    is_thin = is_sparse and joint == 1 and THIN_MARGIN * (thin + product) < work
    if is_thin:
        thin *= scores if scores * (n + 1) ** 2 <= MAX_HESSIAN_SIZE**2 else math.inf
    cost = _hessian_cost(rows, n, values, scores, joint) * (thin / work if is_thin else 1)
    if cost > (STALLED_FACTOR if is_thin or joint > 1 else allowance):
        return Passes(loss, 0, True), 0
    blocks, samples = max(math.comb(joint, 2), 1), 0
    if blocks > 3 and rows * blocks * (n + 8) ** 2 > CHEAP_WORK / 10:
        samples = max(rows, SAMPLES_PER_COEFFICIENT * (n + 1) * scores)
    by_class = joint < scores and not is_sparse and scores * (n + 1) ** 2 <= MAX_HESSIAN_SIZE**2
    if by_class:
        work = scores * _hessian_work(min(rows, ROWS_PER_COEFFICIENT * n), n, 1)
    patience = (thin if is_thin else work) / product
    if loss.has_corner:  # its Hessian leaves out many rows, and can be updated
        patience /= 2
    if patience < (FEWEST_SPARSE_PRODUCTS if is_sparse else FEWEST_PRODUCTS):
        patience = 0.0
    if by_class:
        patience = max(patience / 2, FEWEST_CLASS_PRODUCTS)
    is_rough = joint < scores or samples > 0 or patience > 0 or is_thin
    return Passes(loss, blocks, is_rough, patience, is_thin=is_thin, by_class=by_class), samples


def finite_survey(table: Table | Block) -> Survey:
    survey = Survey.of(table.X, table.weights, table.threads)
    if table.weights is not None or survey.statistics.weight.min() < survey.rows:
        require_finite(table.X)  # the statistics pass over NaN
    return survey


def fit_from(
    theta: Doubles,
    table: Table | Rows,
    scaling: Scaling,
    passes: Passes,
    weight: float,
    control: Control,
    samples: int = 0,
    unpenalised: bool = False,
    restart: Callable[[], Doubles] | None = None,
    fallback: Doubles | None = None,
) -> Fitted:
    """Minimise the passes' loss on rows that weigh `weight` in all."""
    objective = _objective_of(table, scaling, passes, weight, samples)
    outcome = minimise(objective, theta, control, unpenalised, restart, fallback)
    coef, intercept = scaling.to_model(outcome.theta)
    extreme_column = None if outcome.converged else scaling.extreme_column()
    return Fitted(coef, intercept, *outcome[1:], extreme_column)


def total_weight(table: Table | Block | Rows) -> float:
    if isinstance(table, Rows):
        return table.reduce(total_weight, math.fsum)
    return float(table.X.shape[0] if table.weights is None else table.weights.sum())


def _objective_of(
    table: Table | Rows, scaling: Scaling, passes: Passes, weight: float, samples: int
) -> SmoothObjective:
    return SmoothObjective(
        design_of(table, scaling, passes),
        scaling,
        weight,
        exact=not passes.remember,
        is_log_loss=passes.loss.is_log_loss,
        by_class=passes.by_class,
        samples=samples,
        patience=passes.patience,
        floor=passes.loss.floor,
        least=0.0 if passes.loss.floor else -math.inf,  # only such a loss can reach 0
    )


def coarse_start(
    table: Table | Rows,
    scaling: Scaling,
    passes: Passes,
    samples: int,
    theta: Doubles,
    control: Control,
) -> Doubles:
    """Improve θ on a sample of a tall table, which saves about half the steps on all its rows.

    If some rows lie far out, improve it on the others. A far row that their model suits has no loss
    there, and so never swamps a Hessian.
    """
    if scaling.has_outliers():
        near = design_of(table, scaling, passes._replace(omits_far_rows=True))
        return _roughly(
            SmoothObjective(near, scaling, total_weight(table), floor=passes.loss.floor),
            theta,
            control,
        )
    fewest = max(COARSE_ROWS_EACH * max(theta.shape), FEWEST_COARSE_ROWS)
    if isinstance(table, Rows) or not passes.blocks or table.n_rows < COARSE_STRIDE * fewest:
        return theta
    rows = slice(None, None, COARSE_STRIDE)
    weights = None if table.weights is None else table.weights[rows].copy()
    sample = Table(table.X[rows], table.y[rows], weights, table.threads)
    if not (weight := total_weight(sample)):
        return theta
    # A stronger penalty keeps what the sample shows by chance from going far.
    ridge = (scaling.penalty.ridge * 3).clip(1e-2 / sample.n_rows)
    stronger = scaling._replace(penalty=scaling.penalty._replace(ridge=ridge))
    samples //= COARSE_STRIDE
    theta = coarse_start(sample, stronger, passes, samples, theta, control)
    if control.has_stopped():
        return theta
    objective = _objective_of(sample, stronger, passes, weight, samples)
    return _roughly(objective, theta, control)


def _roughly(objective: SmoothObjective, theta: Doubles, control: Control) -> Doubles:
    return estimate(objective, theta, control.but(tol=COARSE_TOL, max_iter=COARSE_STEPS))
