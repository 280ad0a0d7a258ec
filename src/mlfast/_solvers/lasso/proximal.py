"""The elastic net under any smooth loss, by the proximal Newton method of Lee and others (2014).

Each step minimises the loss's quadratic model plus the penalty itself. A wide table is solved on a
working set of its columns, which grows until the duality gap over all of them has closed.
"""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.source import Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._linalg.dense import product
from mlfast._linalg.vectors import inner
from mlfast._loss.losses import Loss
from mlfast._loss.penalties import SUM_ROUNDING
from mlfast._optim.control import Control, Stopped
from mlfast._optim.line_search import Trial
from mlfast._optim.newton import ROUNDED_RESIDUAL, Ending, Newton, Step
from mlfast._runtime import costs
from mlfast._solvers.glm.assembly import assemble
from mlfast._solvers.glm.classifiers import Fitted, finite_survey
from mlfast._solvers.glm.design import Design, design_of
from mlfast._solvers.glm.optimality import relative
from mlfast._solvers.glm.passes import Passes
from mlfast._solvers.glm.scaling import Scaling, Survey
from mlfast._solvers.glm.smooth import ConstantModel
from mlfast._solvers.lasso.penalty import ElasticPenalty

# Up to this many coefficients, every column is in the working set.
FEW_COEFFICIENTS = 200
# Its Hessian and that one's factor take 1 GB at this many.
MOST_COEFFICIENTS = 8000
# It grows by at least this many columns, among those whose pull is over this share of their lasso.
FEWEST_ADDED, NEAR = 64, 0.8
# A step is tested once its decrement is this small.
TESTABLE = 2e-3
# An objective that is nearer to 0 is an exact fit.
FLOOR = 1e-10


class Point(NamedTuple):
    theta: Doubles
    objective: float
    gradient: Doubles  # of the mean loss
    blocks: Doubles | None


class Tested(NamedTuple):
    """The end of a step, with the pulls of its duals on every coefficient, and its gap."""

    theta: Doubles
    pull: Doubles
    residual: float
    gap: float


class ProximalLasso:
    """Some rows under a loss. Each solve starts from the last.

    A finite `intercept_scaling` makes the intercept a coefficient of a column of that value.

    Attributes
    ----------
    gap : the duality gap of the last solve
    """

    def __init__(
        self,
        rows: Rows,
        loss: Loss,
        constant: ConstantModel,
        intercept: bool,
        positive: bool = False,
        intercept_scaling: float = math.inf,
    ) -> None:
        self.loss, self.weight, self.intercept = loss, constant.weight, intercept
        self.positive, self.intercept_scaling, self.gap = positive, intercept_scaling, 0.0
        block = rows.in_memory()
        self.table = (
            rows if block is None else Table(block.X, block.y, block.weights, block.threads)
        )
        is_free = intercept and intercept_scaling == math.inf
        self.is_whole = block is None or (rows.n_features + 1) * loss.scores <= FEW_COEFFICIENTS
        drop_empty = not self.is_whole and isinstance(self.table, Table) and self.table.sparse
        survey = rows.reduce(finite_survey, Survey.merge)
        self.scaling = Scaling.of(survey, 0.0, is_free, drop_empty=drop_empty)
        self.theta = constant.theta(self.scaling)
        _require_room(len(self.scaling.scale) * self.is_whole, loss.scores)
        passes = _exact_passes(self.table, loss) if self.is_whole else Passes(loss, 0, False)
        self.design = design_of(self.table, self.scaling, passes)
        self._pull: Doubles | None = None

    def pull(self) -> Doubles:
        """Return minus the gradient of the mean loss, or nearly that."""
        if self._pull is None:
            self._pull = self.design.evaluate(self.theta, False, 0.0)[3] / -self.weight
        return self._pull

    def largest_lasso(self) -> float:
        """Before any solve, return the least L1 penalty that leaves every coefficient at 0."""
        pull, scale = self.pull()[:-1], self.scaling.scale
        strength = pull.clip(0) if self.positive else abs(pull)
        return float((strength / np.where(scale > 0, scale, 1)[:, None]).max(initial=0))

    def start_from(self, coef: Doubles, intercept: Doubles) -> None:
        """Take these coefficients, unless they are worse than those in hand."""
        with np.errstate(all="ignore"):
            theta = self.scaling.from_model(coef.clip(0) if self.positive else coef, intercept)
        if self.intercept and not self.scaling.penalty.intercept:
            theta[-1] = intercept
        given, held = (self.design.evaluate(each, False, 0.0)[0] for each in (theta, self.theta))
        if given < held:
            self.theta = theta

    def solve(self, lasso: float, ridge: float, control: Control) -> Fitted:
        """Minimise the mean loss, plus lasso ‖coef‖₁ + ½ ridge ‖coef‖²."""
        scale = np.append(self.scaling.scale, self.intercept / self.intercept_scaling)
        penalty = ElasticPenalty.of(lasso, ridge, scale.repeat(self.loss.scores), self.positive)
        n_iter, residual, ending = 0, math.inf, Ending.STOPPED
        with suppress(Stopped):
            working = control.run(self._grown, penalty, None)
            while True:
                steps = _Steps(self, penalty, working, control.after(n_iter))
                ending = steps.run()
                n_iter, residual = n_iter + steps.n_iter, steps.confirmed
                self.theta, self._pull = steps.result()
                is_over = residual <= control.tol or steps.must_stop
                if ending is not Ending.SOLVED or is_over:
                    break
                working = self._grown(penalty, working)
        allowed = max(control.tol, ROUNDED_RESIDUAL * (ending is Ending.STALLED))
        coef, intercept = self.scaling.to_model(self.theta)
        extreme_column = None if residual <= allowed else self.scaling.extreme_column()
        return Fitted(coef, intercept, n_iter, residual, residual <= allowed, False, extreme_column)

    def _grown(self, penalty: ElasticPenalty, working: Indices | None) -> Indices:
        """Add the columns that are pulled hardest to the working set, or else to the support."""
        n, scores = len(self.scaling.scale), self.loss.scores
        if self.is_whole:
            return np.arange(n)
        if working is None:
            working = np.flatnonzero(self.theta[:-1].any(axis=1))
        shares = penalty.strength(self.pull().ravel()) / np.maximum(penalty.lasso, 1e-150)
        shares = shares.reshape(-1, scores)[:-1].max(axis=1)
        shares[working] = 0
        near = np.flatnonzero(shares > NEAR)
        _require_room(len(working) + (shares > 1).any(), scores)
        room = MOST_COEFFICIENTS // scores - 1 - len(working)
        count = min(max(FEWEST_ADDED // scores + 1, len(working)), room)
        return np.union1d(working, near[(-shares[near]).argsort(kind="stable")[:count]])

    def design_on(self, working: Indices) -> Design:
        """Return the design of some columns, with their Hessian."""
        if self.is_whole:
            return self.design
        table: Any = self.table
        columns = self.scaling.columns[working]
        X = table.X[:, columns] if table.sparse else table.X.take(columns, axis=1)
        some = Table(X, table.y, table.weights, table.threads)
        return design_of(some, self.scaling.of_columns(working), _exact_passes(some, self.loss))

    def test(
        self, penalty: ElasticPenalty, theta: Doubles, step: Doubles, noise: Doubles
    ) -> Tested:
        """Measure the gap at the end of a step, whose equations are uncertain by `noise`."""
        loss, slack, sums, magnitudes, _ = self.design.dual_point(theta, step)
        theta, pull = theta + step, sums / -self.weight
        allowance = 4 * SUM_ROUNDING * magnitudes / self.weight + noise
        size = loss / self.weight + penalty.value(theta.ravel()) + FLOOR
        if self.scaling.penalty.intercept:
            # A free intercept needs duals that sum to 0. Shrinking some by this share gives that,
            # and moves each other pull by at most the same share of its magnitude.
            excess = (abs(pull[-1]) - allowance[-1]).clip(0)
            share = float((excess * self.weight / np.maximum(magnitudes[-1], 1e-300)).max())
            allowance -= share * magnitudes / self.weight
            slack += share * size * self.weight
        if self.scaling.penalty.intercept or not self.intercept:
            allowance[-1] = math.inf
        gap = slack / self.weight + penalty.gap(
            theta.ravel(), pull.ravel(), allowance.ravel(), size
        )
        return Tested(theta, pull, relative(gap, size), gap)


class _Steps(Newton[Point, Doubles]):
    """Newton's method on a working set. It also ends if other columns prove to be needed."""

    def __init__(
        self, owner: ProximalLasso, penalty: ElasticPenalty, working: Indices, control: Control
    ) -> None:
        super().__init__(control)
        self.owner, self.whole_penalty = owner, penalty
        self.places = np.append(working, len(owner.theta) - 1)
        shape = owner.theta.shape
        lasso, ridge = (each.reshape(shape)[self.places].ravel() for each in penalty[:2])
        self.penalty = penalty._replace(lasso=lasso, ridge=ridge)
        self.design = owner.design_on(working)
        self.best: Tested | None = None

    def result(self) -> tuple[Doubles, Doubles | None]:
        """Return θ, with its pulls if they are known."""
        if self.best is not None:
            return self.best.theta, self.best.pull
        return self._widened(self.point.theta) if self.n_iter else self.owner.theta, None

    def _widened(self, values: Doubles) -> Doubles:
        wide = np.zeros(self.owner.theta.shape)
        wide[self.places] = values
        return wide

    def _evaluate(self, theta: Doubles, hessian: bool) -> Point:
        loss, _, _, gradient, blocks = self.design.evaluate(theta, hessian, 0.0)
        weight = self.owner.weight
        value = loss / weight + self.penalty.value(theta.ravel())
        return Point(theta, value, gradient / weight, None if blocks is None else blocks / weight)

    def start(self) -> Point:
        return self._evaluate(self.owner.theta[self.places], True)

    def size(self) -> float:
        return self.point.objective + FLOOR

    def find_step(self) -> Step[Doubles]:
        if self.point.blocks is None:
            self.point = self._evaluate(self.point.theta, True)
        theta, _, gradient, blocks = self.point
        assert blocks is not None
        scores, penalty = theta.shape[1], self.penalty
        lower = assemble(blocks, scores, np.zeros(len(theta) - 1), 0.0, self.owner.intercept)
        matrix = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
        start, end = theta.ravel(), theta.flatten()
        linear = product(matrix, start[:, None], self.control.threads)[:, 0] - gradient.ravel()
        self.noise = self._minimise(matrix, linear, end).reshape(theta.shape)
        slope = inner(gradient.ravel() + penalty.ridge * start, end - start)
        slope = min(slope + inner(penalty.lasso, abs(end) - abs(start)), 0)
        step = Step((end - start).reshape(theta.shape), slope, relative(-slope / 2, self.size()))
        self.report(step.decrement)
        return step

    def _minimise(self, matrix: Doubles, linear: Doubles, theta: Doubles) -> Doubles:
        """Solve for θ in place, and return the rounding of its equations."""
        penalty, tol = self.penalty, self.control.tol
        if not (penalty.positive and (curvature := matrix[-1, -1]) > 0):
            return penalty.minimise_with(matrix, linear, theta, tol)[1]
        # The intercept may have any sign, so it is eliminated.
        shares = matrix[-1] / curvature
        reduced = matrix - np.outer(matrix[-1], shares)
        reduced[-1] = reduced[:, -1] = theta[-1] = 0
        noise = penalty.minimise_with(reduced, linear - linear[-1] * shares, theta, tol)[1]
        theta[-1] = linear[-1] / curvature - inner(shares, theta)
        return noise

    def attempt(self, step: Step[Doubles], length: float) -> Trial[Point]:
        moved = self._evaluate(self.point.theta + length * step.direction, length == 1)
        theta, direction = moved.theta.ravel(), step.direction.ravel()
        signs = np.where(theta, np.sign(theta), -np.sign(direction))
        slopes = moved.gradient.ravel() + self.penalty.ridge * theta + self.penalty.lasso * signs
        return Trial(length, moved.objective, inner(slopes, direction), moved)

    def is_solved_by(self, step: Step[Doubles]) -> bool:
        owner = self.owner
        if step.decrement > TESTABLE and not owner.loss.is_quadratic:
            return False
        given = map(self._widened, (self.point.theta, step.direction, 2 * self.noise))
        tested = owner.test(self.whole_penalty, *given)
        pulled = self.whole_penalty.strength(tested.pull.ravel()) > self.whole_penalty.lasso
        needs_columns = np.delete(pulled.reshape(tested.pull.shape), self.places, axis=0).any()
        if needs_columns or tested.residual < self.confirmed:
            self.best, self.confirmed, owner.gap = tested, tested.residual, tested.gap
        return bool(needs_columns or tested.residual <= self.control.tol)


def _exact_passes(table: Table | Rows, loss: Loss) -> Passes:
    """Return passes that sum the whole Hessian: from stored values, if that is cheaper."""
    is_thin = False
    if isinstance(table, Table) and table.sparse and loss.scores == 1 and table.n_features:
        is_thin = costs.sparse_gram(table.X) < costs.gram(table.n_rows, table.n_features)
    return Passes(loss, max(math.comb(loss.scores, 2), 1), False, is_thin=is_thin)


def _require_room(columns: int, scores: int) -> None:
    if (columns + 1) * scores > MOST_COEFFICIENTS:
        raise ValueError(
            f"This L1 fit has to solve for over {MOST_COEFFICIENTS:,} coefficients at once. "
            "Strengthen the penalty, or use the L2 penalty."
        )
