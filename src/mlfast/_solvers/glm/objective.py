"""A linear classifier's smooth objective in standardised features, and Newton's step on it.

Where the Hessian is affordable, a step is solved from its Cholesky factor. Otherwise conjugate
gradients find it, as in Nocedal and Wright's "Numerical Optimization".

Most tables are solved with shortcuts: a sampled or guessed preconditioner, and loose solves. An
objective that has turned `careful` takes none.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import Solver
from mlfast._solvers.glm.conjugate_gradients import Progress, conjugate_gradients
from mlfast._solvers.glm.design import Design
from mlfast._solvers.glm.hessian import JITTER, Factor, by_moments, divide_by, factorise
from mlfast._solvers.glm.optimality import DualPoint
from mlfast._solvers.glm.scaling import Scaling

# A table that has needed one Hessian is likely to need the next, so each leaves this much patience.
IMPATIENCE = 0.6
# Once a step has taken more products than this, the Hessian's diagonal is worth a pass.
# A wide table gains less from it.
SLOW_PRODUCTS, WIDE_PRODUCTS = 6, 30


class Point(NamedTuple):
    theta: Doubles
    objective: float
    gradient: Doubles
    curvature: float  # the mean over rows and scores
    blocks: Doubles | None
    threshold: float  # that of the blocks
    separates: bool


class SmoothObjective:
    """The mean loss of rows that weigh `weight` in all, plus the scaling's penalty.

    `exact` means that the design's blocks are its Hessian. `samples` is about how many rows those
    of the pairs of classes may take together, or 0 for all. The objective's size, of which its gap
    is a share, is its magnitude plus `floor`. It is never below `least`. `by_class` is as in
    `Passes`.

    With `patience`, a Hessian costs that many products. It is then formed only once conjugate
    gradients have taken as many for one step, and serves for as long as they take fewer.
    """

    solve: Solver  # with the last Hessian, or with what stands for it

    def __init__(
        self,
        design: Design,
        scaling: Scaling,
        weight: float,
        *,
        exact: bool = False,
        is_log_loss: bool = False,
        by_class: bool = False,
        samples: int = 0,
        patience: float = 0.0,
        floor: float = 0.0,
        least: float = -math.inf,
    ) -> None:
        self.design, self.scaling, self.weight = design, scaling, weight
        self.exact, self.samples, self.floor, self.least = exact, samples, floor, least
        self.penalty = scaling.penalty
        self.is_log_loss, self.by_class = is_log_loss, by_class
        self.careful = False
        self.has_hessian = True  # until a pass gives none
        self.patience = patience
        self._products = 0  # in this step
        self._is_slow = False
        self._is_fresh = False
        self._factor: Factor | None = None
        if scaling.has_outliers():
            self.turn_careful()

    @property
    def factor_is_complete(self) -> bool:
        return self._factor is not None and self._factor.is_complete

    def is_overdue(self) -> bool:
        """Tell whether conjugate gradients have spent what a new Hessian would cost."""
        return 0 < self.patience <= self._products and not self._is_fresh

    def turn_careful(self) -> None:
        """Products with the rows see a curvature that the Hessian's own rounding hides."""
        self.design.keep_curvatures()
        self.careful = True
        self.exact = False
        self.samples = 0
        self.patience = 0.0

    def evaluate(self, theta: Doubles, hessian: bool, curvature: float) -> Point:
        """`curvature` is that of a point nearby, by which the Hessian's rows are sampled."""
        threshold = curvature * theta.shape[1] / 2 / self.samples if self.samples else 0.0
        loss, mistakes, curvature, gradient, blocks = self.design.evaluate(
            theta, hessian, threshold * self.weight
        )
        if hessian:
            self.has_hessian = blocks is not None
        penalty = self.penalty.gradient(theta)
        value = loss / self.weight + inner(penalty, theta) / 2
        gradient = self.combine(gradient, penalty)
        if blocks is not None:
            blocks /= self.weight
        return Point(
            theta, value, gradient, curvature / self.weight, blocks, threshold, not mistakes
        )

    def combine(self, sums: Doubles, penalty: Doubles) -> Doubles:
        """Return the objective's derivative from the rows' and the penalty's, in their place."""
        sums /= self.weight
        penalty += sums
        penalty[-1] *= self.penalty.intercept
        if self.careful and penalty.shape[1] > 1:
            # Over the classes it sums to 0 but for rounding, which would swamp a class of no
            # curvature. So each class takes a share of the correction that follows its size.
            sizes = abs(penalty)
            shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
            penalty -= shares * penalty.sum(axis=1, keepdims=True)
        return penalty

    def dual_point(self, point: Point, step: Doubles) -> tuple[DualPoint, Doubles | None]:
        """Return it with the loss's summed gradient at the end of the step, if that is known."""
        loss, slack, sums, magnitudes, gradient = self.design.dual_point(point.theta, step)
        weight = self.weight
        return DualPoint(
            loss / weight, slack / weight, sums / weight, magnitudes / weight
        ), gradient

    def precondition(self, point: Point, threads: int) -> None:
        """Set `solve` for a point. One that has no blocks keeps the last factor."""
        self._is_fresh = point.blocks is not None
        self._is_slow |= self._products > (WIDE_PRODUCTS if self.scaling.is_wide else SLOW_PRODUCTS)
        self._products = 0
        if point.blocks is not None:
            self.patience *= IMPATIENCE
            point.blocks[..., -1, -1] += point.threshold / 2  # a pair's savings, on average
            self._factor = None  # to free its memory first
            self._factor = factorise(point.blocks, self.penalty, threads)
        if self._factor is not None:
            solve = self._factor.solve
        elif self.careful or self._is_slow:
            sums, squares = (
                each / self.weight for each in self.design.hessian_moments(point.theta)
            )
            solve = by_moments(sums, squares, self.penalty, self.scaling.is_wide)
        else:
            variances = 1 - self.penalty.diagonal()[:, None]
            self.solve = divide_by(variances * max(point.curvature, JITTER), self.penalty, False)
            return

        def solve_centred(values: Doubles) -> Doubles:  # moving all classes alike gains nothing
            step = solve(values)
            step -= step.mean(axis=1, keepdims=True)
            return step

        self.solve = solve if point.theta.shape[1] == 1 else solve_centred

    def refine(
        self,
        point: Point,
        direction: Doubles,
        is_enough: Callable[[Progress], bool],
    ) -> Doubles:
        """Solve H step = −gradient by `conjugate_gradients`, from `solve`'s direction."""

        def times(vector: Doubles) -> Doubles:
            self._products += 1
            return self.combine(self.design.hessian_times(vector), self.penalty.gradient(vector))

        step, rest = conjugate_gradients(times, self.solve, -point.gradient, direction, is_enough)
        # A factor of the whole Hessian never overshoots. Its step clears the directions that are
        # well determined, where a nearly dependent one has taken all of the solver's attention.
        pairs = max(math.comb(step.shape[1], 2), 1)
        is_whole = self.careful and point.blocks is not None and point.blocks.shape[:-2] == (pairs,)
        return step + rest if is_whole else step
