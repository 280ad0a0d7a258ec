"""The problem behind every linear support vector machine, and how near an answer is to its optimum.

With the errors e = target − (x·coef + intercept), it is to minimise

    ½ ‖coef‖² + total × intercept + Σ max (β e − ε |β| − ½ ridge β²), over lower ≤ β ≤ upper.

At the optimum coef = Σ β x, and a free intercept makes Σ β = total. But where columns are large,
that sum cancels to nothing but rounding. So an answer holds both, and only coef predicts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from mlfast._data.types import Doubles, Matrix
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import SUM_ROUNDING
from mlfast._solvers.glm.optimality import DualPoint, duality_gap, relative
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.hinge.row_terms import judge_rows


class Answer(NamedTuple):
    """A model with its β and errors. `residual` is that of the duality gap."""

    coef: Doubles
    intercept: float
    beta: Doubles
    errors: Doubles
    objective: float
    residual: float
    violation: float


def margin_share(gap_tol: float) -> float:
    """Return the share by which `with_margin` moves a corner."""
    return min(gap_tol, 0.1) ** 2 / 4


class HingeProblem(NamedTuple):
    """The hinge, its square, the ε-insensitive, pinball and one-class losses all take this form.

    The duality gap is a share of the objective's magnitude plus `floor`.
    """

    target: Doubles
    lower: Doubles
    upper: Doubles
    epsilon: float = 0.0
    total: float = 0.0
    ridge: Doubles | None = None
    floor: float = 0.0

    def span(self) -> float:
        """Return the width of all the bounds together."""
        return float((self.upper - self.lower).sum())

    def per_unit(self) -> tuple["HingeProblem", float]:
        """Return the problem of the mean loss, whose bounds span 1 in all, and their span."""
        span = self.span()
        scaled = {name: getattr(self, name) / span for name in ("lower", "upper", "total", "floor")}
        return self._replace(**scaled), span

    def with_margin(self, gap_tol: float) -> "HingeProblem":
        """Return the problem for a method that leaves rows on either side of their corners.

        Where classes are separable, or the penalty is weak, the least excess outweighs the whole
        objective. So the corners move inward, at the cost of at most half the gap that is allowed.
        """
        share = margin_share(gap_tol)
        if self.epsilon:
            return self._replace(epsilon=self.epsilon * (1 - share))
        if self.ridge is None and not (self.lower[0] and self.upper[0]):
            return self._replace(target=self.target * (1 + share))
        return self

    def best_beta(self, errors: Doubles) -> Doubles:
        """Return the β that attains each row's maximum."""
        if self.ridge is not None:
            return (errors / self.ridge).clip(self.lower, self.upper)
        return np.where(errors > self.epsilon, self.upper, (errors < -self.epsilon) * self.lower)

    def loss(self, errors: Doubles) -> float:
        return judge_rows(self, errors, np.zeros(len(errors)))[0]

    def distance_to_bound(self, beta: Doubles) -> Doubles:
        """Return each β's distance from the nearest of its bounds and, under ε, from 0."""
        distances = np.minimum(beta - self.lower, self.upper - beta).clip(0)
        return np.minimum(distances, abs(beta)) if self.epsilon else distances

    def balanced(self, beta: Doubles) -> Doubles:
        """Bring Σβ to the total, if the β between their bounds and 0 can move that far."""
        distances = self.distance_to_bound(beta)
        excess = float(beta.sum()) - self.total
        whole = float(distances.sum())
        if not 0 < abs(excess) <= whole:
            return beta
        return (beta - distances * (excess / whole)).clip(self.lower, self.upper)

    def answer(
        self, coef: Doubles, intercept: float, beta: Doubles, errors: Doubles, penalty: float
    ) -> Answer:
        """Judge a model whose coef is Σ β x, and whose Σ β is what its intercept requires."""
        loss, slack, violation = judge_rows(self, errors, beta)
        objective = loss + penalty + self.total * intercept
        residual = relative(slack, abs(objective) + self.floor)
        return Answer(coef, intercept, beta, errors, objective, residual, violation)


class Iterate(NamedTuple):
    """Where a method stands after some more steps. `answer` must be called before the next."""

    steps: int
    progress: float  # its own measure, which falls toward tol
    is_candidate: bool  # whether the answer may be good enough to be worth judging
    answer: Callable[[], Answer]


class RowProducts(Protocol):
    """Standardised rows: `DenseRows` or `SparseRows`."""

    def multiply(self, theta: Doubles) -> Doubles: ...

    def combine(self, factors: Doubles, power: int = 0) -> Doubles: ...

    def block(self, curvatures: Doubles) -> Doubles: ...


class StandardHinge:
    """The problem of the mean loss, in standardised rows."""

    def __init__(
        self, problem: HingeProblem, rows: RowProducts, scaling: Scaling, X: Matrix
    ) -> None:
        self.problem, self.span = problem.per_unit()
        self.original = problem
        self.rows = rows
        self.scaling = scaling
        self.sizes = self._row_sizes(X, np.sign(problem.lower) + np.sign(problem.upper))
        self.linear_term = self.problem.total * scaling.origin()[:, None]
        self.error_scale = self._error_scale()

    def errors(self, theta: Doubles) -> Doubles:
        return self.problem.target - self.rows.multiply(theta)

    def _row_sizes(self, X: Matrix, sides: Doubles) -> Doubles:
        return self.scaling.row_sizes(X, sides)

    def _must_balance(self) -> bool:
        """Tell whether to bring the sum of the β to the total."""
        return self.scaling.penalty.has_free_intercept

    def _error_scale(self) -> float:
        """Return about how large errors may be. With no targets, an even β's scores tell."""
        if not self.problem.total:
            return 1.0
        theta = self.rows.combine(self.problem.upper * self.problem.total) - self.linear_term
        theta[:-1] /= np.maximum(self.scaling.penalty.ridge[:, None], 1e-100)
        return max(float(abs(self.rows.multiply(theta)).mean()), 1)

    def size(self, objective: float) -> float:
        """Return what the duality gap is a share of.

        A column's offset swells the objective of one class by a term that moves every score alike.
        So no more of it counts than the errors can make up.
        """
        most = abs(self.problem.total) * self.error_scale or math.inf
        return min(abs(objective), most) + self.problem.floor

    def imbalance(self, theta: Doubles, beta: Doubles) -> Doubles:
        return self.scaling.penalty.gradient(theta) + self.linear_term - self.rows.combine(beta)

    def dual_point(self, theta: Doubles, beta: Doubles, loss: float, slack: float) -> DualPoint:
        return DualPoint(
            loss + inner(self.linear_term, theta),
            slack,
            self.linear_term - self.rows.combine(beta),
            abs(self.linear_term) + self.rows.combine(abs(beta), 1),
        )

    def judge(self, theta: Doubles, errors: Doubles, beta: Doubles) -> Answer:
        """Return the answer that θ and β make, in the units of the original problem."""
        problem = self.problem
        original = self.original
        must_balance = self._must_balance()
        beta = problem.balanced(beta) if must_balance else beta
        loss, slack, violation = judge_rows(problem, errors, beta)
        if (
            must_balance
        ):  # the test would shrink some β to mend their sum, and this is what that costs
            rate = loss / (abs(beta).sum() or math.inf) + abs(theta[-1, 0])
            slack += rate * max(abs(beta.sum() - problem.total) - SUM_ROUNDING * abs(beta).sum(), 0)
        point = self.dual_point(theta, beta, loss, slack)
        objective, gap = duality_gap(self.scaling, theta, point)
        gap = gap if problem.total else min(gap, objective)  # which is never negative
        residual = relative(gap, self.size(objective))
        coef, intercept = self.scaling.to_model(theta)
        own = np.where(beta >= problem.upper, original.upper, beta * self.span)
        own = np.where(beta <= problem.lower, original.lower, own)
        objective *= self.span
        return Answer(coef[0], float(intercept[0]), own, errors, objective, residual, violation)
