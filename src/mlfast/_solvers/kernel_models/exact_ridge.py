"""Exact kernel ridge: K θ + alpha θ / w + b = y, with Σ θ = 0.

The residual is ‖y - z - alpha θ / w‖ / ‖y‖ in the weighted norm, for the worst target. The error of
the fitted values is never larger than that.
"""

from __future__ import annotations

import math
import sys

import numpy as np

from mlfast._data.types import Doubles
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.kernel_models.kernel_system import (
    FACTOR_VALUES,
    STORED_VALUES,
    Iterate,
    KernelSystem,
    cholesky_preconditioner,
    conjugate_gradients,
    low_rank_preconditioner,
)
from mlfast._solvers.kernel_models.solution import (
    TRUSTED_RESIDUAL,
    KernelSolution,
    SingularError,
    SolverSettings,
    stalled,
)

# The first preconditioner costs as much as this many products, and leaves about ten to do.
PRECONDITIONER_PRODUCTS = 3
# Cholesky costs m³/6. It beats iterating up to about this many rows, and more for costly entries.
DIRECT_ROWS = 2000
DIRECT_ROWS_PER_COST = 30
# The rate of convergence is judged over this many iterations.
RATE_ITERATIONS = 8


def solves_directly(system: KernelSystem) -> bool:
    rows = DIRECT_ROWS + DIRECT_ROWS_PER_COST * system.operator.entry_cost
    return system.rows <= rows and system.rows**2 <= STORED_VALUES


def solve_ridge(system: KernelSystem, targets: Doubles, settings: SolverSettings) -> KernelSolution:
    """Fit each column of `targets`. They are centred, if there is an intercept."""
    problem = _Problem(system, targets, np.array([settings.penalty]), settings)
    system.store_if_cheaper()
    return (not solves_directly(system) and problem.iterate()) or problem.factorise()


def solve_path(
    system: KernelSystem, targets: Doubles, alphas: list[float], settings: SolverSettings
) -> list[KernelSolution | None]:
    """Fit for each of the ascending `alphas`. None marks one that is too small to solve for.

    When they iterate, all the alphas share each kernel product and the normal matrix.
    """

    def directly(alpha: float) -> KernelSolution | None:
        try:
            return _Problem(system, targets, np.array([alpha]), settings).factorise()
        except SingularError:
            return None

    skipped = 0
    while skipped < len(alphas) and not solves_directly(system):
        count = len(alphas) - skipped
        problem = _Problem(system, np.tile(targets, count), np.array(alphas[skipped:]), settings)
        try:
            if (solution := problem.iterate()) is None:
                break
        except SingularError:
            skipped += 1
            continue
        theta, intercept, n_iter, residual, _ = solution
        parts = zip(np.hsplit(theta, count), np.split(intercept, count), strict=True)
        return [*[None] * skipped, *(KernelSolution(*part, n_iter, residual) for part in parts)]
    at_once = min(settings.threads, FACTOR_VALUES // system.rows**2)
    return [*[None] * skipped, *parallel_map(directly, alphas[skipped:], at_once)]


class _Problem:
    """A solution that is corrected until its true residual is small.

    The columns of `targets` are in equal groups, one for each of `alphas`.
    """

    def __init__(
        self, system: KernelSystem, targets: Doubles, alphas: Doubles, settings: SolverSettings
    ) -> None:
        self.system, self.targets, self.alphas, self.settings = system, targets, alphas, settings
        self.weights = system.weights[:, None]
        self.penalties = alphas.repeat(targets.shape[1] // len(alphas))
        self.sizes = np.einsum("ik,ik->k", self.weights * targets, targets)
        self.sizes[self.sizes == 0] = 1
        self.residual = targets
        self.solution = KernelSolution(np.zeros_like(targets), np.zeros(targets.shape[1]), 0, 1.0)

    def factorise(self) -> KernelSolution:
        solve = cholesky_preconditioner(self.system, self.weights, self.alphas[0], self.settings)
        n_iter = self.solution.n_iter + 1
        while True:
            halved = self._correct(*solve(self.residual), n_iter)
            if self.solution.residual <= self.settings.tol:
                return self.solution
            if not halved:
                return stalled(self.solution)

    def iterate(self) -> KernelSolution | None:
        """Return the solution, or None on finding that `factorise` is the quicker way to it."""
        self.system.plan(PRECONDITIONER_PRODUCTS, self.targets.shape[1])
        while True:
            outcome, step, n_iter = self._run()
            halved = self._correct(step.theta, step.intercept, n_iter)
            if self.solution.residual <= self.settings.tol or outcome == "stopped":
                return self.solution
            if outcome == "factorise":
                return None
            if outcome == "improve":
                self.system.improve()
            elif not halved:
                return stalled(self.solution)

    def _run(self) -> tuple[str, Iterate, int]:
        """Iterate on the residual until that is "done" or "stopped", or another way is quicker."""
        system, settings, (_, _, n_iter, start, _) = self.system, self.settings, self.solution
        precondition = low_rank_preconditioner(system, self.weights, self.alphas, settings)
        steps = conjugate_gradients(
            system, self.weights, self.penalties, precondition, self.residual
        )
        # A better factor leaves about as much again to do, in iterations or further doublings.
        price, way = min(
            (2 * system.price_of_improving(), "improve"),
            (len(self.alphas) * system.price_of_factorising(), "factorise"),
        )
        estimates = [start]
        while True:
            step, n_iter = next(steps), n_iter + 1
            estimates.append(estimate := self._relative(step.squared_norms))
            goal = 0.9 * max(settings.tol, self._rounding(step.theta))
            if settings.must_stop(n_iter, estimate):
                return "stopped", step, n_iter
            if not estimate > goal:
                return "done", step, n_iter
            if len(estimates) > RATE_ITERATIONS and price < math.inf:
                # At the present rate, would it finish for that price?
                affordable = min(price, settings.max_iter - n_iter)
                rate = min(estimate / estimates[-1 - RATE_ITERATIONS], 1)
                if estimate * rate ** (affordable / RATE_ITERATIONS) > goal:
                    return way, step, n_iter

    def _correct(self, theta: Doubles, intercept: Doubles, n_iter: int) -> bool:
        """Add to the solution, measure its residual, and tell whether that has halved."""
        earlier, weights = self.solution, self.weights
        theta, intercept = earlier.theta + theta, earlier.intercept + intercept
        self._rounding(theta)
        if self.settings.fit_intercept:  # undo the drift of Σ θ
            theta -= weights / weights.sum() * theta.sum(axis=0)
        scores = self.system.dot(theta) + intercept
        self.residual = self.targets - scores - self.penalties / weights * theta
        error = self._relative(np.einsum("ik,ik->k", weights * self.residual, self.residual))
        self.solution = KernelSolution(theta, intercept, n_iter, error)
        return error < earlier.residual / 2

    def _rounding(self, theta: Doubles) -> float:
        """Return the residual that rounding alone leaves in K θ, unless it is beyond trust."""
        diagonal = self.system.diagonal
        terms = (
            np.einsum("ik,ik,i->k", theta, theta, diagonal) * (self.system.weights * diagonal).sum()
        )
        noise = sys.float_info.epsilon * self._relative(terms)
        if not noise <= TRUSTED_RESIDUAL:
            raise SingularError
        return noise

    def _relative(self, squared_norms: Doubles) -> float:
        return float(np.sqrt((squared_norms / self.sizes).max()))
