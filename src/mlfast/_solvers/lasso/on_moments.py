"""The elastic net of a tall table's least squares, from its moments alone."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.dense import product
from mlfast._linalg.vectors import inner
from mlfast._optim.control import Control, Stopped
from mlfast._optim.newton import ROUNDED_RESIDUAL
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.lasso.on_root import minimise_on_root, needs_root
from mlfast._solvers.lasso.penalty import ElasticPenalty
from mlfast._solvers.moments.covariance import Moments
from mlfast._solvers.moments.standard_form import StandardForm

# A smaller objective, as a share of the constant model's, is lost in the moments' rounding.
FLOOR = 1e-6
# A squared error keeps seven digits down to this share of the terms that cancel in it.
LEAST_ERROR = 1e-9


class MomentLasso:
    """The unrooted moments of one target. Each solve starts from the last.

    `measure_root` gives the rooted moments of the same rows. It is called only if the covariance
    has lost a difference between columns that the penalty would let the model use.

    Attributes
    ----------
    gap : the duality gap of the last solve, in the units of y²
    """

    def __init__(
        self, moments: Moments, measure_root: Callable[[], Moments], intercept: bool, positive: bool
    ) -> None:
        n = moments.n_features
        self.form = form = StandardForm(moments, n, intercept, 0.0)
        self.positive, self.gap = positive, 0.0
        self._spread = float(form.spread[n]) or 1.0
        self._scale = form.scale(damped=False)
        factors = np.append(self._scale, 1 / self._spread)
        products = moments.with_target(0)
        if not intercept:
            products += np.outer(form.mean, form.mean)
        products *= np.outer(factors, factors)
        self._matrix = np.ascontiguousarray(products[:n, :n])
        self._linear, self._variance = products[n, :n].copy(), float(products[n, n])
        self._unit = self._spread * float(form.unit[n])
        self._per_unit = form.per_user_unit(self._scale)
        self.theta = np.zeros(n)
        self._measure_root = measure_root
        self._root: Doubles | None = None

    def largest_lasso(self) -> float:
        """Return the least L1 penalty that leaves every coefficient at 0."""
        strength = self._linear.clip(0) if self.positive else abs(self._linear)
        return float(
            (strength / np.where(self._per_unit > 0, self._per_unit, 1)).max() * self._unit
        )

    def start_from(self, coef: Doubles) -> None:
        with np.errstate(all="ignore"):
            theta = np.where(self._per_unit > 0, coef / self._unit / self._per_unit, 0)
        if abs(theta).max() < 1 / FLOOR:
            self.theta = theta.clip(0) if self.positive else theta

    def solve(self, lasso: float, ridge: float, control: Control) -> Fitted:
        """Minimise half the mean squared error, plus lasso ‖coef‖₁ + ½ ridge ‖coef‖²."""
        penalty = ElasticPenalty.of(lasso / self._unit, ridge, self._per_unit, self.positive)
        theta, residual = self.theta, math.inf
        with suppress(Stopped):
            given = self._matrix, self._linear, theta, control.tol
            pull, allowance = control.run(penalty.minimise_with, *given)
            loss = (self._variance - inner(theta, self._linear + pull)) / 2
            size = max(loss, 0) + penalty.value(theta) + FLOOR
            if control.run(needs_root, self._matrix, penalty, allowance, control.threads):
                gap = 0.0 if control.run(self._solve_on_root, penalty, control.threads) else size
            else:
                gap = penalty.gap(theta, pull, allowance, size)
            residual, self.gap = math.sqrt(gap / size), gap * self._unit * self._unit
        control.report(1, residual)
        coef, intercept, *_ = self.form.solution((theta * self._scale * self._spread)[None], None)
        return Fitted(coef, intercept, 1, residual, residual <= max(control.tol, ROUNDED_RESIDUAL))

    def _solve_on_root(self, penalty: ElasticPenalty, threads: int) -> bool:
        form = self.form
        if self._root is None:
            rooted = self._measure_root()
            root = rooted.matrix * (rooted.unit / form.unit)
            root = root if form.intercept else np.vstack([root, form.mean])
            self._root = root * np.append(self._scale, 1 / self._spread)
        return minimise_on_root(self._root, penalty, form.noise(), self.theta, threads)


def mean_squared_errors(
    moments: Moments, coef: Doubles, intercept: Doubles, size: float
) -> Doubles | None:
    """Return that of each row of `coef`, over size², unless these moments' rounding hides it."""
    unit = moments.unit
    factors = np.column_stack([coef * (unit[:-1] / unit[-1]), np.full(len(coef), -1.0)])
    bias = np.einsum("aj,j->a", factors, moments.origin + moments.offset) + intercept / unit[-1]
    products = product(factors, moments.with_target(0), 1)
    variance = np.einsum("aj,aj->a", products, factors).clip(0)
    with np.errstate(over="ignore"):
        errors, terms = variance + bias**2, np.einsum("aj,j->a", abs(factors), moments.std)
        if (errors < LEAST_ERROR * terms**2).any():
            return None
        return np.asarray(errors * (unit[-1] / size) ** 2)
