"""An interior-point method for the hinge loss and its kin, at m n² operations a step.

The steps are the predictor and corrector of Mehrotra, "On the implementation of a primal-dual
interior point method" (1992). Their number hardly depends on the scale of the columns or on C.
"""

import math
from collections.abc import Generator, Iterator
from typing import Protocol

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import Solver
from mlfast._solvers.glm.hessian import by_qr, factorise
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.hinge.interior_rows import InteriorRows
from mlfast._solvers.hinge.problem import Answer, Iterate, StandardHinge

# A step goes this share of the way to the nearest bound.
STEP_SHARE = 0.995
# A shorter predictor says little of the second-order term, which then counts only in proportion.
TRUSTED_LENGTH = 0.5
# Rounding has the last word at this gap.
LEAST_GAP = 1e-18
# No fresh start gains on an answer with this residual, whose gap is about the objective's rounding.
LEAST_RESIDUAL = 1e-7
# A run ends after this many steps in a row that make no progress.
IDLE_STEPS = 6
# A step makes progress if it leaves less than this share of the best gap.
PROGRESS = 0.8
# While the gap is above WIDE_GAP, so does any step that is longer than SHORT_STEP.
WIDE_GAP = 1e-6
SHORT_STEP = 0.02
# Each start gains at least three digits on a far row.
MOST_STARTS = 12
# The rows on the margin outweigh the others by 1 / gap, so the diagonal is barely raised.
JITTER = 1e-15
# That of a QR factor. Without it, steps along large dependent columns follow their rounding.
QR_JITTER = 1e-24
# Below this gap, the errors tell which β belong at their bounds.
SETTLED_GAP = 1e-7
# The free β make up for the others as if a move of their scores by 1 changed them by this many
# times their distance to a bound. Each correction then leaves about the inverse of it, as a share.
CORRECTION_CURVATURE = 1e4
CORRECTIONS = 4  # at most


class Betas(Protocol):
    """What the method needs of the rows' β. `InteriorRows` describes each."""

    @property
    def curvatures(self) -> Doubles: ...

    def predict(self, step: Doubles) -> tuple[float, float, Doubles, Doubles]: ...

    def correct(self, step: Doubles, product: float, trust: float) -> float: ...

    def advance(
        self, length: float, theta: Doubles | None = None
    ) -> tuple[float, float, Doubles, Doubles | None]: ...

    def recentre(self, mean_product: float) -> None: ...

    def values(self) -> Doubles: ...


class InteriorPoint:
    """Steps become short if the gap has fallen too early, or if rounding spoils them.

    The method then starts again from where it stands, and is `careful` from there on: it takes QR
    factors, as nearly dependent columns need, and computes the errors afresh. Their jitter may
    hide a real difference in the columns' last digits, so it lasts one run unless that is proven.
    """

    def __init__(self, hinge: StandardHinge, table: Table, tol: float) -> None:
        self.hinge = hinge
        self.rows = hinge.rows
        self.table = table
        self.tol = tol
        self.careful = False
        self.qr_jitter = QR_JITTER
        self.least_residual = math.inf
        self.theta = hinge.scaling.zeros()
        self.betas = self._start()

    def iterates(self) -> Iterator[Iterate]:
        """Yield each step's iterate, until rounding stops the progress."""
        for _ in range(MOST_STARTS):
            is_jammed = yield from self._follow_path()
            if self.tol < self.least_residual <= LEAST_RESIDUAL:
                return
            if self.careful and self.qr_jitter and self.least_residual > self.tol:
                self.qr_jitter = 0
            elif self.careful and not is_jammed:
                return
            self.careful = True
            self._advance(0)
            self.betas.recentre(self._size() / 2)

    def _follow_path(self) -> Generator[Iterate, None, bool]:
        """Return whether it ends on short steps, while the gap is still wide."""
        self._advance(0)
        infeasible = 1.0
        best = math.inf
        idle = 0
        while idle < IDLE_STEPS and best > LEAST_GAP:
            if (length := self._step()) is None:
                break
            infeasible *= 1 - length
            gap = max(self.products, infeasible) / self._size()
            is_moving = gap < PROGRESS * best or (gap > WIDE_GAP and length > SHORT_STEP)
            idle = 0 if is_moving else idle + 1
            best = min(best, gap)
            is_candidate = gap <= SETTLED_GAP and (gap <= max(self.tol**2, LEAST_GAP) or idle > 0)
            yield Iterate(1, math.sqrt(gap), is_candidate, self._settle)
        return best > SETTLED_GAP

    def _step(self) -> float | None:
        """Return its length, or None if rounding ruins it."""
        hinge, betas = self.hinge, self.betas
        solve = self._solver(betas.curvatures, self.block)
        right_side = self.sums - hinge.scaling.penalty.gradient(self.theta) - hinge.linear_term

        # The predictor aims at a gap of 0.
        steepest, second_order, centring, second_order_sums = betas.predict(solve(right_side))
        length = 1 / max(steepest, 1)
        left = min(max(1 - length + length**2 * second_order / self.products, 0), 1e10)

        # The corrector aims at a gap that the predictor shows to be in reach.
        product = left**3 * self.products / 2
        trust = 1 if length > TRUSTED_LENGTH else length
        step = solve(right_side + product * centring - trust * second_order_sums)
        if math.isnan(steepest := betas.correct(step, product, trust)):
            return None
        length = STEP_SHARE / max(steepest, STEP_SHARE)
        self.theta = self.theta + length * step
        self._advance(length)
        return length

    def _advance(self, length: float) -> None:
        theta = self.theta if self.careful else None
        self.products, self.loss, self.sums, self.block = self.betas.advance(length, theta)

    def _start(self) -> Betas:
        scaling = self.hinge.scaling
        return self._betas_of(self.table, scaling.centre, scaling.scale, slice(None))

    def _betas_of(self, table: Table, centre: Doubles, scale: Doubles, rows: slice) -> Betas:
        """Return those of some of the problem's rows. A regression has one on each side of 0."""
        hinge, epsilon = self.hinge, self.hinge.problem.epsilon
        target, lower, upper = (each[rows] for each in hinge.problem[:3])
        if epsilon or ((lower < 0) & (upper > 0)).any():
            zeros = np.zeros(len(target))
            target = np.vstack([target - epsilon, target + epsilon])
            lower, upper = np.vstack([zeros, lower]), np.vstack([upper, zeros])
        target, lower, upper = np.atleast_2d(target, lower, upper)
        sizes = hinge.sizes[rows]
        return InteriorRows(table, centre, scale, target, lower, upper, sizes, hinge.error_scale)

    def _size(self) -> float:
        rest = self.hinge.scaling.penalty.gradient(self.theta) / 2 + self.hinge.linear_term
        return self.hinge.size(self.loss + inner(self.theta, rest)) or 1

    def _solver(self, curvatures: Doubles, block: Doubles | None) -> Solver:
        """Return what solves with the penalty plus Σ curvature aᵀa, by QR if that is not given."""
        scaling = self.hinge.scaling
        if block is not None:
            return factorise(block, scaling.penalty, self.table.threads, JITTER).solve
        jitter = self.qr_jitter * self.rows.combine(curvatures, 2)[:-1, 0]
        penalty = scaling.penalty._replace(ridge=scaling.penalty.ridge + jitter)
        return self._by_qr(curvatures, scaling._replace(penalty=penalty))

    def _by_qr(self, curvatures: Doubles, scaling: Scaling) -> Solver:
        return by_qr(self.table, curvatures, scaling)

    def _settle(self) -> Answer:
        """Put each β that is heading for a bound or 0 there, and let the others make up for it."""
        hinge = self.hinge
        problem = self.hinge.problem
        errors = hinge.errors(self.theta)
        beta = self.betas.values()
        wanted = problem.best_beta(errors)
        way_to_go = abs(beta - wanted) * hinge.sizes / abs(beta).max(initial=1e-300)
        # With no targets to set their scale, the errors grow with the square of the columns.
        unit = max(float(np.median(abs(errors))), 1) if problem.total else 1
        off_margin = abs(abs(errors) - problem.epsilon) / (unit * hinge.sizes)
        beta = np.where(way_to_go > off_margin, beta, wanted)
        curvatures = CORRECTION_CURVATURE / unit * problem.distance_to_bound(beta)
        # QR reaches nearly dependent columns, but its long steps leave rounding in β. Cholesky's
        # shorter ones clear that.
        for is_by_qr in (True, False) if self.careful else (False,):
            solve = self._solver(curvatures, None if is_by_qr else self.rows.block(curvatures))
            for _ in range(CORRECTIONS):
                moves = self.rows.multiply(solve(hinge.imbalance(self.theta, beta)))
                beta = (beta + curvatures * moves).clip(problem.lower, problem.upper)
                answer = hinge.judge(self.theta, errors, beta)
                self.least_residual = min(self.least_residual, answer.residual)
                if answer.residual <= self.tol:
                    return answer
        return answer
