"""Newton's method for the logistic and squared hinge losses, in standardised features.

Where the Hessian is affordable, a step is solved from its Cholesky factor. Otherwise conjugate
gradients find it, preconditioned by a sampled Hessian, by one block for all classes, or by a
diagonal. With g the gradient and H that matrix, gᵀH⁻¹g / 2 is about what is left to gain. The
residual is the square root of its ratio to the objective, so no change of units affects it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._solvers.linear.design import Design, Scaling

# A line search wants this share of the gain that the slope promises, and gives up at this length.
ENOUGH_GAIN, SHORTEST_STEP = 1e-2, 1e-12
# A change in the objective below this share of it, or of a row's loss, may be rounding.
ROUNDING = 1e-14
# A residual that rounding keeps from falling counts as converged below this.
ROUNDED_RESIDUAL = 1e-8
# This share of the Hessian's diagonal is added to it, so that dependent columns get a bounded step.
JITTER = 1e-12
# After a step with a smaller residual, the Hessian has hardly changed, and is used once more.
# For a preconditioner, the second bound is enough.
SETTLED, ROUGHLY = 5e-3, 0.3
# A Newton step gains half of what its slope promises. One that gains this share, and leaves this
# share of the residual, was cut short by the jitter: the columns are nearly dependent.
STALLED = 0.9
# Conjugate gradients cut their residual at least by this factor, in at most this many steps.
LOOSEST_SOLVE, MAX_CONJUGATE_STEPS = 0.3, 500
# Without a penalty, a residual that still falls this slowly at this size belongs to coefficients
# on their way to infinity: there it falls by 1/√e a step, and near a minimum it is squared.
SLOW_FALL, SEPARATION_RESIDUAL = 0.4, 1e-6

Solver = Callable[[Doubles], Doubles]


class Limits(NamedTuple):
    tol: float
    max_iter: int
    threads: int
    watch: Callable[[int, float], bool] | None

    def must_stop(self, n_iter: int, residual: float) -> bool:
        """Report an iteration, and tell whether it has to be the last."""
        return bool(self.watch and self.watch(n_iter, residual)) or n_iter >= self.max_iter

    def after(self, done: int) -> "Limits":
        """Return the limits for a method that takes over after `done` iterations."""
        watch = self.watch
        later = None if watch is None else lambda n_iter, residual: watch(done + n_iter, residual)
        return self._replace(max_iter=self.max_iter - done, watch=later)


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

    def residual(self, step: Doubles) -> float:
        return math.sqrt(abs(inner(step, self.gradient)) / (2 * self.value or 1))


def inner(a: Doubles, b: Doubles) -> float:
    """Return the sum of a * b. Not by `@`: BLAS would wake its threads, which spin beside ours."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))


def penalty_gradient(scaling: Scaling, theta: Doubles) -> Doubles:
    gradient: Doubles = theta * np.append(scaling.ridge, 0)[:, None]
    if scaling.intercept_ridge:
        origin = scaling.reference
        gradient += origin * (scaling.intercept_ridge * inner(origin, theta))
    return gradient


def factorise(blocks: Doubles, scaling: Scaling, threads: int, jitter: float = JITTER) -> Solver:
    """Return what solves with the penalty plus one block, or plus those of all pairs of classes."""
    pairs, p = blocks.shape[:2]
    ridge, k = np.append(scaling.ridge, 0), 1
    if pairs == 1:
        matrix = blocks[0].T.copy()
    else:
        k = math.isqrt(2 * pairs) + 1
        first, second = np.triu_indices(k, 1)
        grid = np.zeros((k, k, p, p))
        grid[first, second] = grid[second, first] = -(np.triu(blocks) + np.triu(blocks, 1).mT)
        grid[range(k), range(k)] = -grid.sum(axis=1)
        matrix = grid.transpose(2, 0, 3, 1).reshape(p * k, p * k)
    diagonal = matrix.reshape(-1)[:: p * k + 1]
    diagonal += ridge.repeat(k)
    diagonal += jitter * np.maximum(diagonal, diagonal[:-k].min(initial=1))
    if not scaling.intercept:
        diagonal[-k:] = 0  # which leaves those rows out
    factor = Cholesky(matrix, np.zeros(p * k), threads)
    return _with_intercept_ridge(
        lambda values: factor.solve(values.reshape(p * k, -1)).reshape(values.shape), scaling
    )


def _with_intercept_ridge(solve: Solver, scaling: Scaling) -> Solver:
    """Add that term by Sherman and Morrison's formula: with an offset in X it dwarfs the rest."""
    if not scaling.intercept_ridge:
        return solve
    origin = scaling.reference
    solved = solve(origin)
    divisor = 1 / scaling.intercept_ridge + inner(origin, solved)

    def solve_whole(values: Doubles) -> Doubles:
        return solve(values - origin * (inner(solved, values) / divisor))

    return solve_whole


class Newton:
    """The mean loss of rows that weigh `weight` in all, plus the scaling's penalty.

    `exact` means that the design's blocks are its Hessian. `samples` is about how many rows those
    of the pairs of classes may take together, or 0 for all.
    """

    def __init__(
        self, design: Design, scaling: Scaling, weight: float, exact: bool, samples: int = 0
    ) -> None:
        self.design, self.scaling, self.weight = design, scaling, weight
        self.exact, self.samples = exact, samples

    def minimise(self, theta: Doubles, limits: Limits, unpenalised: bool = False) -> Outcome:
        """Step until the residual is within `tol`. The step that is then in hand is still taken."""
        tol = min(limits.tol, SEPARATION_RESIDUAL) if unpenalised else limits.tol
        point = self._evaluate(theta, True, 1 / theta.shape[1])
        if not point.value <= max(1, math.log(theta.shape[1])):  # then θ = 0 is a better start
            point = self._evaluate(np.zeros_like(theta), True, 1 / theta.shape[1])
        previous, n_iter, measured = math.inf, 0, point.blocks is not None
        idle = stalled = False
        while True:
            if unpenalised and point.separates:
                return Outcome(point.theta, n_iter, previous, False, True)
            if fresh := point.blocks is not None or not measured:
                solve = self._preconditioner(point, limits.threads)
            step = solve(-point.gradient)
            self.residual = residual = point.residual(step)
            if idle and residual > previous / 2:
                return Outcome(point.theta, n_iter, residual, residual <= ROUNDED_RESIDUAL)
            if not self.exact and residual:
                # Aim at what an exact last step would reach, and no further.
                share = min(max(math.sqrt(residual), tol**1.5 / residual), LOOSEST_SOLVE)
                step = self._conjugate_gradients(point.gradient, step, solve, share, limits, n_iter)
                residual = point.residual(step) if stalled else residual
            n_iter += 1
            stop = limits.must_stop(n_iter, residual)
            if residual <= tol and (fresh or not unpenalised):
                separable = unpenalised and residual > SLOW_FALL * previous
                return Outcome(point.theta + step, n_iter, residual, not separable, separable)
            hessian = unpenalised or not (fresh and residual < (SETTLED if self.exact else ROUGHLY))
            following = self._search(point, step, hessian and not stop)
            if stop or following is None:
                converged = not stop and residual <= ROUNDED_RESIDUAL
                return Outcome((following or point).theta, n_iter, residual, converged)
            gain = point.value - following.value
            idle = fresh and gain <= ROUNDING * point.value
            straight = gain > -STALLED * inner(step, point.gradient)
            if self.exact and straight and residual > STALLED * previous:
                # Products with the rows see a curvature that the Hessian's own rounding hides.
                self.design.keep_curvatures()
                self.exact, stalled = False, True
                following = self._evaluate(following.theta, True, following.curvature)
            point, previous = following, residual

    def _evaluate(self, theta: Doubles, hessian: bool, curvature: float) -> _Point:
        threshold = curvature * theta.shape[1] / 2 / self.samples if self.samples else 0.0
        loss, mistakes, curvature, gradient, blocks = self.design.evaluate(
            theta, hessian, threshold * self.weight
        )
        penalty = penalty_gradient(self.scaling, theta)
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
        return penalty

    def _preconditioner(self, point: _Point, threads: int) -> Solver:
        if point.blocks is None:
            ridge = np.append(self.scaling.ridge, 0)[:, None]
            inverse = 1 / (ridge + (1 - ridge) * max(point.curvature, JITTER))
            return _with_intercept_ridge(lambda values: values * inverse, self.scaling)
        point.blocks[:, -1, -1] += point.threshold / 2  # what a pair has saved up, on average
        solve = factorise(point.blocks, self.scaling, threads)
        if point.theta.shape[1] == 1:
            return solve

        def solve_centred(values: Doubles) -> Doubles:  # moving all classes alike gains nothing
            step = solve(values)
            step -= step.mean(axis=1, keepdims=True)
            return step

        return solve_centred

    def _conjugate_gradients(
        self,
        gradient: Doubles,
        direction: Doubles,
        solve: Solver,
        share: float,
        limits: Limits,
        n_iter: int,
    ) -> Doubles:
        """Solve H step = −gradient to this share. `direction` is the preconditioner's solution."""
        rest, step = -gradient, np.zeros_like(gradient)
        first = size = inner(rest, direction)
        for taken in range(MAX_CONJUGATE_STEPS):
            sums = self.design.hessian_times(direction)
            change = self._add(sums, penalty_gradient(self.scaling, direction))
            curvature = inner(direction, change)
            if not (curvature > 0 and size > 0):
                return step if taken else direction
            step += np.multiply(direction, size / curvature, out=sums)
            rest -= np.multiply(change, size / curvature, out=change)
            solved = solve(rest)
            size, before = inner(rest, solved), size
            if size <= share**2 * first:
                break
            if limits.watch and taken % 8 == 7 and limits.watch(n_iter, self.residual):
                break
            direction *= size / before
            direction += solved
        return step

    def _search(self, point: _Point, step: Doubles, hessian: bool) -> _Point | None:
        slope, length = inner(point.gradient, step), 1.0
        allowance = ROUNDING * (point.value + (step.shape[1] > 1))
        while length > SHORTEST_STEP:
            trial = self._evaluate(point.theta + length * step, hessian, point.curvature)
            change = trial.value - point.value
            if change <= ENOUGH_GAIN * length * slope + allowance:
                return trial
            # The least of the parabola through the two values, kept within bounds.
            least = -length * slope / 2 / (change - length * slope)
            length *= min(least, 0.5) if least > 0.1 else 0.1
        return None
