"""The additive term: a broken line for each feature, under the target's own likelihood.

Each line is a straight part in the feature's values, one in its ranks, and a random walk. Each part
has a variance of its own, which MacKay's updates ("Bayesian interpolation", 1992) learn between
Newton's steps. So a feature that does not matter costs next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles, Indices
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, invert_triangle, product
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control
from mlfast._optim.line_search import Trial, search
from mlfast._solvers.kernel_models.losses import Evaluation, Loss, evaluate, hessian_diagonal
from mlfast._solvers.tables.additive_basis import Budget, choose_basis
from mlfast._solvers.tables.encoding import Use
from mlfast._solvers.tables.interactions import joint_effects, level_effects

# The term learns from at most this many rows. Its errors are by then small beside its bias.
MOST_ROWS = 10_000
BUDGET = Budget(coefficients=800, ramps=128)
# Newton's steps: from nothing, from another table's variances, and from a fit to most of the rows.
STEPS, WARM_STEPS, FINISHING_STEPS = 10, 4, 2
# Given variances are kept until Newton's decrement is under this, for each row.
SETTLED = 0.01
# A part lives if its effect's z² is above 1 + this. At 1, a third of the useless ones would.
DOUBT = 1.0
# A column's effect is measured on about this many rows.
EFFECT_ROWS = 512
# So many rows of the design stay in the cache while they are built.
CACHED_ROWS = 128
# With no less than these, in units of the targets' variance, the system stays definite in float64.
LEAST_VARIANCE, LEAST_NOISE = 1e-12, 1e-9


class Additive(NamedTuple):
    """A fit, which another may go on from. The last row of `coef` is the intercept."""

    coef: Doubles
    variances: Doubles
    dispersion: float


class AdditiveProblem:
    """Rows of features, with targets and weights as `loss.prepare` gives them."""

    def __init__(
        self,
        F: Doubles,
        sources: Indices,
        uses: Indices,
        targets: Doubles,
        weights: Doubles,
        learned: Doubles,
        loss: Loss,
        budget: Budget = BUDGET,
    ) -> None:
        """`learned` holds the targets as the kernels see them, by which features are screened."""
        self.F = F[:MOST_ROWS]
        self.sources, self.uses, self.loss = sources, uses, loss
        self.targets, self.weights = targets[:MOST_ROWS], weights[:MOST_ROWS]
        self.start = loss.start()
        scores = len(self.start)
        self.basis = choose_basis(self.F, sources, uses, learned[:MOST_ROWS], scores, budget)
        self.design = np.empty((len(self.F), len(self.basis.groups) + 1))
        for first in range(0, len(self.F), CACHED_ROWS):
            rows = slice(first, first + CACHED_ROWS)
            self.design[rows, :-1] = self.basis.ramps.heights(self.F[rows]) @ self.basis.mixing
        self.means = self.design[:, :-1].mean(axis=0)
        self.design[:, :-1] -= self.means
        self.design[:, -1] = 1

    def fit(
        self, rows: Indices, control: Control, start: Additive | Doubles | None = None
    ) -> Additive:
        """Fit those of these rows that the problem has kept, from a fit or from its variances."""
        rows = rows[rows < MOST_ROWS]
        design, targets, weights = self.design[rows], self.targets[rows], self.weights[rows]
        groups, threads = self.basis.groups, control.threads
        count = groups.max(initial=-1) + 1
        coef = np.zeros((design.shape[1], len(self.start)))
        variances, dispersion, steps = np.full(count, 0.5 / max(count, 1)), 1.0, STEPS
        settling = 0
        if isinstance(start, Additive):
            (coef, variances, dispersion), steps = start, FINISHING_STEPS
        elif start is not None and len(start) == count:
            variances, steps = start, WARM_STEPS
            settling = 0 if self.loss.function.is_quadratic else STEPS
        grams: list[Doubles] = []

        def loss_at(coef: Doubles) -> Evaluation:
            z = product(design, coef, threads) + self.start
            return evaluate(self.loss, z, targets, weights, threads)

        point = loss_at(coef)
        while steps and not control.has_stopped():
            # The intercept is held only enough to stay finite for a class that these rows lack.
            ridge = np.append(dispersion / variances[groups], 1e-3 * dispersion)[:, None]
            if not (grams and self.loss.function.is_quadratic):
                grams = [_gram(design, h, threads) for h in hessian_diagonal(point.curvature).T]
            gradient = product(design.T, point.gradient, threads) + ridge * coef
            direction, freedom = _newton_step(grams, ridge[:, 0], gradient, threads)
            coef, point = _search(loss_at, design, ridge, coef, point, direction, threads)
            # Coefficients that are still far from the optimum would shrink the given variances.
            if settling and -inner(gradient, direction) > SETTLED * len(rows):
                settling -= 1
                continue
            settling, steps = 0, steps - 1
            if steps:
                by_group = np.bincount(groups, freedom[:-1], count)
                squares = np.bincount(groups, np.square(coef[:-1]).sum(axis=1), count)
                doubted = by_group + DOUBT * np.minimum(by_group, 1) + 1e-12
                variances = np.maximum(squares / doubted, LEAST_VARIANCE)
                dispersion = _dispersion(self.loss, point, weights, freedom.sum())
        return Additive(coef, variances, dispersion)

    def function(self, fit: Additive) -> tuple[Ramps, Doubles]:
        """Return the ramps and the intercept."""
        intercept = self.start + fit.coef[-1] - np.einsum("p,pk->k", self.means, fit.coef[:-1])
        return self.basis.ramps._replace(rises=self.basis.mixing @ fit.coef[:-1]), intercept

    def emphasis(self, fit: Additive, threads: int) -> Doubles:
        """Return a factor for each feature's first width: above 1 if its column has an effect.

        They are all about 1 unless the signal is weak, and a kernel could hardly find it alone.
        """
        ramps, _ = self.function(fit)
        heights = ramps.heights(self.F[:EFFECT_ROWS])
        sources = self.sources[ramps.features]
        effects = np.zeros(self.sources.max() + 1)
        for source in np.unique(sources):
            own = sources == source
            effects[source] = np.einsum("ir,rk->ik", heights[:, own], ramps.rises[own]).var(0).sum()
        shares = (effects / np.maximum(np.bincount(self.sources), 1))[self.sources]
        changes = product(self.design, fit.coef, threads)
        left, whole = (
            evaluate(self.loss, z + self.start, self.targets, self.weights, threads)
            for z in (changes, np.zeros_like(changes))
        )
        derivatives = left.gradient, hessian_diagonal(left.curvature)
        shares += joint_effects(self.F, *derivatives, threads)
        flagged = np.where(self.uses == Use.FLAG, self.sources, -1)
        levelled = np.flatnonzero(np.bincount(flagged + 1)[1:] > 2).tolist()
        levels = {each: self.F[:, flagged == each].argmax(axis=1) for each in levelled}
        for source, effect in level_effects(levels, *derivatives).items():
            shares[flagged == source] += effect
        power = (left.value / whole.value if left.value < whole.value else 1) ** 3
        return np.asarray((shares / (shares.mean() or 1) + 0.1) ** power)


def _gram(design: Doubles, curvatures: Doubles, threads: int) -> Doubles:
    gram = np.zeros((design.shape[1],) * 2)
    add_product(design.T, design, gram, threads, weights=curvatures.copy(), lower=True)
    return gram


def _newton_step(
    grams: list[Doubles], ridge: Doubles, gradient: Doubles, threads: int
) -> tuple[Doubles, Doubles]:
    """Return the step for each score alone, and each coefficient's degrees of freedom."""
    direction = np.empty_like(gradient)
    freedom = np.zeros(len(ridge))
    for score, gram in enumerate(grams):
        system = gram.copy()
        own = np.maximum(ridge, 1e-12 * gram.diagonal())
        system.flat[:: len(ridge) + 1] += own
        factor = Cholesky(system, np.zeros(len(ridge)), threads)
        direction[:, [score]] = -factor.solve(gradient[:, [score]])
        inverse = invert_triangle(system, threads)
        freedom += np.maximum(1 - own * np.einsum("ij,ij->j", inverse, inverse), 0)
    return direction, freedom


def _search(
    loss_at: Callable[[Doubles], Evaluation],
    design: Doubles,
    ridge: Doubles,
    coef: Doubles,
    point: Evaluation,
    direction: Doubles,
    threads: int,
) -> tuple[Doubles, Evaluation]:
    moves = product(design, direction, threads)

    def trial(length: float, loss: Evaluation | None = None) -> Trial[Evaluation]:
        moved = coef + length * direction
        loss = loss or loss_at(moved)
        slope = inner(loss.gradient, moves) + inner(ridge * moved, direction)
        return Trial(length, loss.value + inner(ridge * moved, moved) / 2, slope, loss)

    start = trial(0.0, point)
    found = search(trial, start, start.value, most_trials=10) if start.slope < 0 else start
    return coef + found.length * direction, found.point


def _dispersion(loss: Loss, point: Evaluation, weights: Doubles, freedom: float) -> float:
    """Return the variance of the noise, as a multiple of what the loss takes it to be."""
    if loss.function.is_log_loss:
        return 1.0
    pearson = np.square(point.gradient[:, 0] / np.sqrt(weights)).sum() / point.curvature.sum()
    return max(float(pearson) * len(weights) / max(len(weights) - freedom, 1), LEAST_NOISE)
