"""Minimise a linear classifier's smooth objective by Newton's method.

The slopes that a step predicts for the rows are dual variables, and their imbalance is the residual
of the step's equations. So one pass measures the duality gap at the end of a step, which alone
says that a fit has converged. The decrement √(gᵀH⁻¹g / 2f) only says when that pass is worthwhile.
For a short, exact step on a log loss, the gap has a bound that needs no pass.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._optim.line_search import Trial
from mlfast._optim.newton import ROUNDED_RESIDUAL, Ending, Newton, Step
from mlfast._solvers.glm.conjugate_gradients import Progress
from mlfast._solvers.glm.objective import Point, SmoothObjective
from mlfast._solvers.glm.optimality import duality_gap, log_loss_bound, relative

# A step squares the decrement. The last one aims this far below tol.
MARGIN = 100
# Whatever tol is, a step is tested once its decrement is this small.
LEAST_DECREMENT = 1e-7
# After a step with a smaller decrement, the Hessian is near enough to precondition the next.
SETTLED = 0.3
# A Newton step ends on no slope. One that keeps this share of it was cut short by the jitter.
STRAIGHT = 0.9
# A step that moves no score by more than this finds the curvature as it was.
HARMLESS_MOVE = 0.01
# Terms of a score up to this size leave its rounding within what a line search allows.
HARMLESS_TERMS = 1e4
# Ten steps are usual. After this many, the shortcuts are given up.
QUICK_STEPS = 20
# A solve whose decrement is still so large after this many steps has many more to go.
FAR_DECREMENT, SLOW_STEPS = 0.1, 14
# An exact step may fail the test this often before that counts as trouble, and so may one that
# spares a costly Hessian.
EXACT_FAILURES = 2
# A step is corrected if its residual is within this many times tol, and again while each
# correction leaves less than this share.
CORRECTABLE, CORRECTED_SHARE = 1000, 0.1
# Conjugate gradients cut their residual at least by this factor, and report after so many products.
LOOSEST_SOLVE, REPORTED_PRODUCTS = 0.3, 8
# After a step that had to be shortened, the quadratic model is worth no more products than this.
# Only the costly products of many classes on long rows are worth the further steps.
DOUBTFUL_PRODUCTS = 4
# An early step with a larger decrement is worth taking, whatever they have left.
LARGE_DECREMENT = 0.01
# What they leave may use this share of the rounding that the test allows.
ROUNDING_SHARE = 0.01
# They end at a slope that is this share of its terms. To follow one would lead along dependent
# columns, without end.
NOISY_SLOPE = 2 * EPSILON
# Without a penalty, a decrement that still falls this slowly at this size belongs to coefficients
# on their way to infinity: there it falls by 1/√e a step, and near a minimum it is squared.
SLOW_FALL, STEADY_FALL, SEPARATION_DECREMENT = 0.4, 0.95, 1e-6
# Each such step moves some scores by about 1.
DIVERGING_MOVE = 0.3


class Outcome(NamedTuple):
    theta: Doubles
    n_iter: int
    residual: float
    converged: bool
    separable: bool = False


def estimate(objective: SmoothObjective, theta: Doubles, control: Control) -> Doubles:
    """Step until the decrement is within `tol`, which proves nothing. It reports no steps."""
    newton = _Steps(objective, theta, control.unreported())
    if newton.run() is Ending.SOLVED:
        return newton.point.theta + newton.last_step.direction
    return newton.theta()


def minimise(
    objective: SmoothObjective,
    theta: Doubles,
    control: Control,
    unpenalised: bool = False,
    restart: Callable[[], Doubles] | None = None,
    fallback: Doubles | None = None,
) -> Outcome:
    """Step until the duality gap is within a share tol² of the objective.

    `restart` may find a better θ, at the cost of twenty Hessians, if the steps prove slow.
    The steps start from `fallback` if θ is no better.
    """
    newton = _TestedSteps(objective, theta, control, unpenalised, restart)
    newton.fallback = fallback
    ending = newton.run()
    if ending is Ending.SOLVED:
        return newton.best._replace(n_iter=newton.n_iter)
    if ending is Ending.STOPPED:
        return Outcome(newton.theta(), newton.n_iter, newton.last_step.decrement, False)
    if newton.confirmed <= ROUNDED_RESIDUAL:
        return newton.best._replace(n_iter=newton.n_iter, converged=True)
    return Outcome(newton.theta(), newton.n_iter, newton.confirmed, False)


class _Steps(Newton[Point, Doubles]):
    def __init__(self, objective: SmoothObjective, theta: Doubles, control: Control) -> None:
        super().__init__(control)
        self.objective = objective
        self.first_theta = theta
        self.fallback: Doubles | None = None
        self.last_step = Step(theta, 0.0, 1.0)
        self._wants_hessian = objective.careful or not objective.patience
        self._length = 1.0  # of the last step

    def theta(self) -> Doubles:
        """Return the model, even of a solve that was stopped in its first pass."""
        return self.point.theta if hasattr(self, "point") else self.first_theta

    def start(self) -> Point:
        """Return the point at the first θ, unless that is worse than the fallback, or else 0."""
        objective, theta, fallback = self.objective, self.first_theta, self.fallback
        scores = theta.shape[1]
        if fallback is not None:
            most = objective.evaluate(fallback, False, 1 / scores).objective
        elif objective.floor:
            return objective.evaluate(theta, self._wants_hessian, 1 / scores)
        else:  # no classifier's loss is higher at 0
            fallback, most = np.zeros_like(theta), max(1, math.log(scores))
        point = objective.evaluate(theta, self._wants_hessian, 1 / scores)
        if point.objective <= most:
            return point
        return objective.evaluate(fallback, self._wants_hessian, 1 / scores)

    def find_step(self) -> Step[Doubles]:
        step = self._solve(self._wants_hessian)
        if self.objective.is_overdue():
            step = self._solve(True)
        self.last_step = step
        self.report(step.decrement)
        return step

    def _solve(self, hessian: bool) -> Step[Doubles]:
        objective, point = self.objective, self.point
        if hessian and point.blocks is None and objective.has_hessian:
            self.point = objective.evaluate(point.theta, True, point.curvature)
        objective.precondition(self.point, self.control.threads)
        step = self._step_along(objective.solve(-self.point.gradient))
        return self._refine(step) if step.decrement and not objective.exact else step

    def attempt(self, step: Step[Doubles], length: float) -> Trial[Point]:
        objective, point = self.objective, self.point
        is_settled = point.blocks is not None and step.decrement < SETTLED
        keeps_factor = not (objective.exact or objective.careful) and (
            is_settled or objective.patience > 0
        )
        self._wants_hessian = not (self.must_stop or keeps_factor)
        self._length = length
        hessian = self._wants_hessian and length == 1  # most other trials are thrown away
        moved = objective.evaluate(point.theta + length * step.direction, hessian, point.curvature)
        return Trial(length, moved.objective, inner(moved.gradient, step.direction), moved)

    def size(self) -> float:
        """Nearly equal columns give large terms, which cancel in the scores."""
        if not self.objective.careful:
            return self._scale()
        terms = inner(abs(self.point.theta[:-1]).max(axis=1), self.objective.scaling.bulk)
        return self._scale() * max(terms / HARMLESS_TERMS, 1)

    def _scale(self) -> float:
        return abs(self.point.objective) + self.objective.floor

    def searches_closely(self) -> bool:
        return self.objective.careful

    def _step_along(self, direction: Doubles) -> Step[Doubles]:
        slope = inner(direction, self.point.gradient)
        return Step(direction, slope, relative(abs(slope) / 2, self._scale()))

    def _refine(self, rough: Step[Doubles]) -> Step[Doubles]:
        aim = max(self.control.tol / MARGIN, 1e-15)
        may_be_last = rough.decrement**2 <= aim
        share = aim / rough.decrement if may_be_last else math.sqrt(rough.decrement)
        share = min(share, LOOSEST_SOLVE)
        is_doubtful = self._length < 1 and self.objective.by_class and not self.objective.careful

        @cache
        def magnitudes() -> Doubles:
            dual, _ = self.objective.dual_point(self.point, np.zeros_like(rough.direction))
            return dual.magnitudes

        def is_noise(rest: Doubles, solved: Doubles) -> bool:
            if not self.objective.careful:
                return False
            return abs(inner(rest, solved)) < NOISY_SLOPE * inner(magnitudes(), abs(solved))

        def is_enough(state: Progress) -> bool:
            taken, left, direction, rest, solved = state
            if left <= share and self._hides_nothing(direction, rest, magnitudes):
                return True
            if is_doubtful and taken >= DOUBTFUL_PRODUCTS:
                return True
            if is_noise(rest, solved) or self.objective.is_overdue():
                return True
            is_due = taken % REPORTED_PRODUCTS == 0
            return is_due and self.control.report(self.n_iter, self.last_step.decrement)

        if is_noise(self.point.gradient, rough.direction):
            return rough
        return self._step_along(self.objective.refine(self.point, rough.direction, is_enough))

    def _hides_nothing(
        self, direction: Doubles, rest: Doubles, magnitudes: Callable[[], Doubles]
    ) -> bool:
        """Tell whether what is left of the equations can be worth little beside the step."""
        if not self.objective.careful:
            return True
        step = self._step_along(direction)
        if self.n_iter < QUICK_STEPS and step.decrement > LARGE_DECREMENT:
            return True
        allowed = max(min(self.control.tol, 1) ** 2 * self._scale() / 4, -step.slope / 10)
        return self.objective.penalty.conjugate(rest, magnitudes() * ROUNDING_SHARE) <= allowed


class _TestedSteps(_Steps):
    """`best` is the step's end that has the least gap, or else one that shows a separation."""

    def __init__(
        self,
        objective: SmoothObjective,
        theta: Doubles,
        control: Control,
        unpenalised: bool,
        restart: Callable[[], Doubles] | None,
    ) -> None:
        super().__init__(objective, theta, control)
        self.restart = restart
        self.unpenalised = unpenalised
        self.tol = min(control.tol, SEPARATION_DECREMENT) if unpenalised else control.tol
        self.best = Outcome(theta, 0, math.inf, False)
        self.failed_tests = 0
        self.previous_decrement = math.inf

    def is_solved_by(self, step: Step[Doubles]) -> bool:
        if (separating := self._separation(step)) is not None:
            self.best = Outcome(separating, 0, step.decrement, False, True)
            return True
        if self._seems_to_diverge(step):
            return False
        testable = max(math.sqrt(self.tol / MARGIN), LEAST_DECREMENT)
        if step.decrement <= (LARGE_DECREMENT if self.objective.careful else testable):
            tested = self._test(step)
            self.failed_tests += not tested.converged
            if tested.residual < self.confirmed:
                self.best = tested
                self.confirmed = tested.residual
        return self.best.converged

    def review(self, last: Point, step: Step[Doubles]) -> Ending | None:
        if self.n_iter >= SLOW_STEPS and step.decrement > FAR_DECREMENT and self._has_restarted():
            return None
        seems_to_diverge = self._seems_to_diverge(step)
        self.previous_decrement = step.decrement
        # Steps that the jitter cuts short fall steadily too. But they keep as much of their slope
        # as of their decrement, where a step toward infinity keeps about 1/e.
        kept = SLOW_FALL if seems_to_diverge else STRAIGHT
        is_straight = inner(step.direction, self.point.gradient) < kept * step.slope
        if self.objective.careful or (seems_to_diverge and not is_straight):
            return super().review(last, step)
        allowed = EXACT_FAILURES if self.objective.exact or self.objective.patience else 0
        if is_straight or self.failed_tests > allowed or self.n_iter >= QUICK_STEPS:
            self.give_up_shortcuts()
        return None

    def _has_restarted(self) -> bool:
        restart, self.restart = self.restart, None
        if restart is None:
            return False
        last = self.point
        self.point = self.objective.evaluate(restart(), True, last.curvature)
        if not self.point.objective < last.objective:  # the design has lost the last curvatures
            self.point = self.objective.evaluate(last.theta, True, last.curvature)
        return True

    def give_up_shortcuts(self) -> bool:
        if self.objective.careful:
            return False
        self.objective.turn_careful()
        self.previous_decrement = math.inf  # it understated what was left
        self.point = self.objective.evaluate(self.point.theta, True, self.point.curvature)
        return True

    def searches_closely(self) -> bool:
        return self.objective.careful and not self._may_diverge(self.last_step)

    def _separation(self, step: Step[Doubles]) -> Doubles | None:
        """Return a θ on its way to infinity, if the classes prove separable, wholly or in part."""
        if self.unpenalised and self.point.separates:
            return self.point.theta
        if step.decrement <= SEPARATION_DECREMENT and self._seems_to_diverge(step):
            return self.point.theta + step.direction
        return None

    def _seems_to_diverge(self, step: Step[Doubles]) -> bool:
        """Tell whether the decrement falls steadily but slowly, as on the way to infinity."""
        fall = step.decrement / self.previous_decrement if self.previous_decrement else 0
        return SLOW_FALL < fall < STEADY_FALL and self._may_diverge(step)

    def _may_diverge(self, step: Step[Doubles]) -> bool:
        """A far row on its way to a loss of 0 looks like a separation, but moves no other row."""
        if not self.unpenalised:
            return False
        scaling = self.objective.scaling
        is_ordinary = np.append(scaling.bulk == 1, True)[:, None]
        return scaling.longest_move(step.direction * is_ordinary) > DIVERGING_MOVE

    def _test(self, step: Step[Doubles]) -> Outcome:
        """Measure the gap at the end of a step.

        Rows of a squared hinge that cross their margins leave an imbalance. While that alone fails
        the test, the same factor corrects the step, which is cheaper than another Hessian.
        """
        objective, tol = self.objective, self.tol
        direction = step.direction
        if objective.exact and objective.is_log_loss and objective.factor_is_complete:
            move = objective.scaling.longest_move(direction)
            if move <= HARMLESS_MOVE and (residual := log_loss_bound(move, step.decrement)) <= tol:
                return Outcome(self.point.theta + direction, 0, residual, True)
        previous = CORRECTABLE * tol
        while True:
            dual, gradient = objective.dual_point(self.point, direction)
            theta = self.point.theta + direction
            value, gap = duality_gap(objective.scaling, theta, dual)
            size = abs(value) + objective.floor
            residual = relative(min(gap, value - objective.least), size)
            if residual <= tol and objective.exact and gradient is not None:
                theta = self._polish(theta, gradient)
            is_imbalanced = relative(dual.slack, size) <= tol < residual
            if not (objective.exact and is_imbalanced and residual < CORRECTED_SHARE * previous):
                return Outcome(theta, 0, residual, residual <= tol)
            direction = direction - objective.solve(dual.sums + objective.penalty.gradient(theta))
            previous = residual

    def _polish(self, theta: Doubles, gradient: Doubles) -> Doubles:
        """Take one more step with the last factor, if it is too short to do any harm unseen."""
        objective = self.objective
        step = objective.solve(objective.combine(gradient, objective.penalty.gradient(theta)))
        return theta - step if objective.scaling.longest_move(step) <= HARMLESS_MOVE else theta
