"""Newton's method for the smooth losses of the linear classifiers, in standardised features.

Where the Hessian is affordable, a step is solved from its Cholesky factor. Otherwise conjugate
gradients find it, as in Nocedal and Wright's "Numerical Optimization".

The slopes that a step predicts for the rows are dual variables, and their imbalance is the residual
of the step's equations. So one pass measures the duality gap at the end of a step, which alone
says that a fit has converged. The decrement √(gᵀH⁻¹g / 2f) only says when that pass is worthwhile.

Most tables are solved with shortcuts: a sampled or guessed preconditioner, loose solves, and steps
no longer than Newton's. At the first sign of trouble the method turns `careful`, and takes none.
"""

import math
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control, Stopped
from mlfast._solvers.glm.conjugate_gradients import conjugate_gradients
from mlfast._solvers.glm.design import Design
from mlfast._solvers.glm.hessian import JITTER, Solver, divide_by, factorise
from mlfast._solvers.glm.line_search import ROUNDING, Trial, search
from mlfast._solvers.glm.optimality import (
    ROUNDED_RESIDUAL,
    DualPoint,
    duality_gap,
    imbalance_gap,
    relative,
)
from mlfast._solvers.glm.scaling import Scaling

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
# Ten steps are usual. After this many, the shortcuts are given up.
QUICK_STEPS = 20
# So many steps in a row that leave the objective, and this share of the decrement, end a fit.
IDLE_STEPS, IDLE_SHARE = 4, 0.8
# An exact step may fail the test this often, before that counts as trouble.
EXACT_FAILURES = 2
# A step is corrected if its residual is within this many times tol, and again while each
# correction leaves less than this share.
CORRECTABLE, CORRECTED_SHARE = 1000, 0.1
# Conjugate gradients cut their residual at least by this factor, and report after so many products.
LOOSEST_SOLVE, REPORTED_PRODUCTS = 0.3, 8
# An early step with a larger decrement is worth taking, whatever they have left.
LARGE_DECREMENT = 0.01
# What they leave may use this share of the rounding that the test allows.
ROUNDING_SHARE = 0.01
# Without a penalty, a decrement that still falls this slowly at this size belongs to coefficients
# on their way to infinity: there it falls by 1/√e a step, and near a minimum it is squared.
SLOW_FALL, SEPARATION_DECREMENT = 0.4, 1e-6


class Outcome(NamedTuple):
    theta: Doubles
    n_iter: int
    residual: float
    converged: bool
    separable: bool = False


class _Point(NamedTuple):
    theta: Doubles
    value: float
    gradient: Doubles
    curvature: float  # the mean over rows and scores
    blocks: Doubles | None
    threshold: float  # that of the blocks
    separates: bool


class Newton:
    """The mean loss of rows that weigh `weight` in all, plus the scaling's penalty.

    `exact` means that the design's blocks are its Hessian. `samples` is about how many rows those
    of the pairs of classes may take together, or 0 for all. The gap is a share of the objective's
    size, which is its magnitude plus `floor`.
    """

    def __init__(
        self,
        design: Design,
        scaling: Scaling,
        weight: float,
        control: Control,
        *,
        exact: bool = False,
        samples: int = 0,
        floor: float = 0.0,
    ) -> None:
        self.design, self.scaling, self.weight, self.control = design, scaling, weight, control
        self.exact, self.samples, self.floor = exact, samples, floor
        self.careful = self.may_diverge = False
        self.magnitudes: Doubles | None = None  # of the last dual point
        self.solve: Solver | None = None
        self.n_iter = 0
        self.is_reported = True
        self.residual = 1.0
        if scaling.has_outliers():
            self._turn_careful()

    def estimate(self, theta: Doubles) -> Doubles:
        """Step until the decrement is within `tol`, which proves nothing. It reports no steps."""
        self.theta, self.is_reported = theta, False
        try:
            return self.control.run(self._estimate)
        except Stopped:
            return self.theta

    def minimise(self, theta: Doubles, unpenalised: bool = False) -> Outcome:
        """Step until the duality gap is within a share tol² of the objective."""
        self.theta = theta
        try:
            return self.control.run(self._minimise, unpenalised)
        except Stopped:
            return Outcome(self.theta, self.n_iter, self.residual, False)

    def _estimate(self) -> Doubles:
        point = self._start(self.theta)
        while True:
            step, decrement = self._find_step(point)
            if decrement <= self.control.tol:
                return point.theta + step
            following = self._search(point, step, decrement)
            if following is None or self.n_iter >= self.control.max_iter:
                return (following or point).theta
            point = following

    def _minimise(self, unpenalised: bool) -> Outcome:
        # A far row that is on its way to a loss of 0 looks like a separation, for a while.
        self.may_diverge = unpenalised and not self.careful
        tol = min(self.control.tol, SEPARATION_DECREMENT) if unpenalised else self.control.tol
        testable = max(math.sqrt(tol / MARGIN), LEAST_DECREMENT)
        point = self._start(self.theta)
        best = Outcome(point.theta, 0, math.inf, False)
        previous, idle, failed_tests = math.inf, 0, 0
        while idle < IDLE_STEPS:
            if unpenalised and point.separates:
                return Outcome(point.theta, self.n_iter, self.residual, False, True)
            step, decrement = self._find_step(point)
            if self.may_diverge and SLOW_FALL * previous < decrement <= SEPARATION_DECREMENT:
                return Outcome(point.theta + step, self.n_iter, decrement, False, True)
            if decrement <= (LARGE_DECREMENT if self.careful else testable):
                tested = self._test(point, step, tol)
                best = tested if tested.residual < best.residual else best
                failed_tests += 1
            stop = self.control.must_stop(self.n_iter, self.residual)
            if best.converged:
                return best._replace(n_iter=self.n_iter)
            following = self._search(point, step, decrement, last=stop)
            if stop:
                return Outcome((following or point).theta, self.n_iter, self.residual, False)
            if following is None and self.careful:
                break
            following = following or point
            gained = point.value - following.value > ROUNDING * self._size(point)
            idle = 0 if gained or decrement < IDLE_SHARE * previous else idle + 1
            if not self.careful and self._is_in_trouble(point, step, following, failed_tests):
                self._turn_careful()
                following = self._evaluate(following.theta, True, following.curvature)
            point, previous = following, decrement
        if best.residual <= ROUNDED_RESIDUAL:
            return best._replace(n_iter=self.n_iter, converged=True)
        return Outcome(point.theta, self.n_iter, best.residual, False)

    def _test(self, point: _Point, step: Doubles, tol: float) -> Outcome:
        """Measure the gap at the end of a step.

        Rows of a squared hinge that cross their margins leave an imbalance. While that alone fails
        the test, the same factor corrects the step, which is cheaper than another Hessian.
        """
        previous = CORRECTABLE * tol
        while True:
            dual, gradient = self._dual_point(point, step)
            theta = point.theta + step
            objective, gap = duality_gap(self.scaling, theta, dual)
            size = abs(objective) + self.floor
            residual = relative(gap, size)
            if residual <= tol and self.exact and gradient is not None:
                theta = self._polish(theta, gradient)
            is_imbalanced = relative(dual.slack, size) <= tol < residual
            if not (self.exact and is_imbalanced and residual < CORRECTED_SHARE * previous):
                return Outcome(theta, 0, residual, residual <= tol)
            assert self.solve is not None
            step = step - self.solve(dual.sums + self.scaling.penalty_gradient(theta))
            previous = residual

    def _is_in_trouble(
        self, point: _Point, step: Doubles, following: _Point, failed_tests: int
    ) -> bool:
        is_straight = inner(step, following.gradient) < STRAIGHT * inner(step, point.gradient)
        allowed = EXACT_FAILURES if self.exact else 0
        return is_straight or failed_tests > allowed or self.n_iter >= QUICK_STEPS

    def _turn_careful(self) -> None:
        """Products with the rows see a curvature that the Hessian's own rounding hides."""
        self.design.keep_curvatures()
        self.careful = True
        self.exact = False
        self.samples = 0

    def _start(self, theta: Doubles) -> _Point:
        """Return the point at θ, or at 0 if θ is worse than any loss there."""
        scores = theta.shape[1]
        point = self._evaluate(theta, True, 1 / scores)
        if point.value <= max(1, math.log(scores)) or self.floor:
            return point
        return self._evaluate(np.zeros_like(theta), True, 1 / scores)

    def _size(self, point: _Point) -> float:
        return abs(point.value) + self.floor

    def _evaluate(self, theta: Doubles, hessian: bool, curvature: float) -> _Point:
        threshold = curvature * theta.shape[1] / 2 / self.samples if self.samples else 0.0
        loss, mistakes, curvature, gradient, blocks = self.design.evaluate(
            theta, hessian, threshold * self.weight
        )
        penalty = self.scaling.penalty_gradient(theta)
        value = loss / self.weight + inner(penalty, theta) / 2
        gradient = self._add(gradient, penalty)
        blocks = None if blocks is None else blocks / self.weight
        return _Point(
            theta, value, gradient, curvature / self.weight, blocks, threshold, not mistakes
        )

    def _add(self, sums: Doubles, penalty: Doubles) -> Doubles:
        sums /= self.weight
        penalty += sums
        penalty[-1] *= self.scaling.intercept
        if self.careful and penalty.shape[1] > 1:
            # Over the classes it sums to 0 but for rounding, which would swamp a class of no
            # curvature. So each class takes a share of the correction that follows its size.
            sizes = abs(penalty)
            shares = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
            penalty -= shares * penalty.sum(axis=1, keepdims=True)
        return penalty

    def _dual_point(self, point: _Point, step: Doubles) -> tuple[DualPoint, Doubles | None]:
        """Return it with the loss's summed gradient at the end of the step, if that is known."""
        loss, slack, sums, magnitudes, gradient = self.design.dual_point(point.theta, step)
        weight = self.weight
        self.magnitudes = magnitudes / weight
        return DualPoint(loss / weight, slack / weight, sums / weight, self.magnitudes), gradient

    def _polish(self, theta: Doubles, gradient: Doubles) -> Doubles:
        """Take one more step with the last factor, if it is too short to do any harm unseen."""
        assert self.solve is not None
        step = self.solve(self._add(gradient, self.scaling.penalty_gradient(theta)))
        if theta.shape[1] > 1:
            step -= step.mean(axis=1, keepdims=True)
        move = inner(abs(step[:-1]).max(axis=1), self.scaling.reach) + abs(step[-1]).max()
        return theta - step if move <= HARMLESS_MOVE else theta

    def _find_step(self, point: _Point) -> tuple[Doubles, float]:
        """Return the step and the decrement."""
        self.theta = point.theta  # the model, if the fit is stopped during this step
        solve = self._preconditioner(point)
        step = solve(-point.gradient)
        decrement = self._decrement(point, step)
        if not self.exact and decrement:
            step = self._conjugate_gradients(point, step, solve, decrement)
            decrement = self._decrement(point, step)
        self.n_iter += 1
        self.residual = decrement
        return step, decrement

    def _decrement(self, point: _Point, step: Doubles) -> float:
        return relative(abs(inner(step, point.gradient)) / 2, self._size(point))

    def _preconditioner(self, point: _Point) -> Solver:
        if point.blocks is not None:
            point.blocks[:, -1, -1] += point.threshold / 2  # what a pair has saved up, on average
            solve = self.solve = factorise(point.blocks, self.scaling, self.control.threads)
        elif self.solve is not None:
            solve = self.solve
        elif self.careful:
            solve = divide_by(
                self.design.hessian_diagonal(point.theta) / self.weight, self.scaling, True
            )
        else:
            variances = np.append(1 - self.scaling.ridge, 1)[:, None]
            return divide_by(variances * max(point.curvature, JITTER), self.scaling, False)
        if point.theta.shape[1] == 1:
            return solve

        def solve_centred(values: Doubles) -> Doubles:  # moving all classes alike gains nothing
            step = solve(values)
            step -= step.mean(axis=1, keepdims=True)
            return step

        return solve_centred

    def _conjugate_gradients(
        self, point: _Point, direction: Doubles, solve: Solver, decrement: float
    ) -> Doubles:
        """Solve H step = −gradient. `direction` is the preconditioner's solution."""
        aim = max(self.control.tol / MARGIN, 1e-15)
        share = aim / decrement if decrement**2 <= aim else math.sqrt(decrement)
        share = min(share, LOOSEST_SOLVE)

        def times(vector: Doubles) -> Doubles:
            sums = self.design.hessian_times(vector)
            return self._add(sums, self.scaling.penalty_gradient(vector))

        def is_enough(taken: int, left: float, step: Doubles, rest: Doubles) -> bool:
            if left <= share and self._hides_nothing(point, step, rest):
                return True
            is_due = self.is_reported and taken % REPORTED_PRODUCTS == 0
            return is_due and self.control.report(self.n_iter, self.residual)

        return conjugate_gradients(times, solve, -point.gradient, direction, is_enough)

    def _hides_nothing(self, point: _Point, step: Doubles, rest: Doubles) -> bool:
        """Tell whether what is left of the equations can be worth little beside the step."""
        if not self.careful:
            return True
        if self.n_iter < QUICK_STEPS and self._decrement(point, step) > LARGE_DECREMENT:
            return True
        if self.magnitudes is None:
            self._dual_point(point, step)
        assert self.magnitudes is not None
        allowed = max(
            self.control.tol**2 * self._size(point) / 4, -inner(step, point.gradient) / 10
        )
        return imbalance_gap(self.scaling, rest, self.magnitudes * ROUNDING_SHARE) <= allowed

    def _search(
        self, point: _Point, step: Doubles, decrement: float, last: bool = False
    ) -> _Point | None:
        """Return a better point along the step, with the Hessian's blocks if they are wanted."""
        fresh = point.blocks is not None
        hessian = not last and (self.exact or self.careful or not fresh or decrement >= SETTLED)
        latest = point

        def attempt(length: float) -> Trial:
            nonlocal latest
            latest = self._evaluate(point.theta + length * step, hessian, point.curvature)
            return Trial(length, latest.value, inner(latest.gradient, step))

        start = Trial(0.0, point.value, inner(point.gradient, step))
        found = search(attempt, start, self._size(point), self.careful and not self.may_diverge)
        return None if found is None else latest
