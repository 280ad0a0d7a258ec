"""The change of variables in which every linear model is solved, and the way back.

Columns are centred, if there is an intercept, and divided by their spread. So no decision of a
solver depends on a column's units, and "least norm" means the same for all of them.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from mlfast._data.standardisation import Standardisation
from mlfast._data.statistics import column_statistics
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.pseudoinverse import Pseudoinverse, rounding_floor
from mlfast._runtime.blas import blas_call
from mlfast._solvers.moments.covariance import Moments, require_finite_table


class LinearSolution(NamedTuple):
    """In the user's units, with a row of `coef` for each target. Descent finds no rank."""

    coef: Doubles
    intercept: Doubles
    rank: int | None
    converged: bool = True


class StandardForm:
    """Arrays with an entry for each feature and then each target, all in multiples of `unit`.

    Attributes
    ----------
    centre : the mean, rounded; 0 without an intercept
    mean : what remains of the mean once `centre` is taken away
    spread : the standard deviation, or the root mean square without an intercept
    live : for the features only, whether one varies by more than its rounding
    damping : for the features only, the factors d in the penalty ½ Σ (d θ)² that joins J
    """

    def __init__(
        self, moments: Moments, n: int, intercept: bool, alpha: float, std: Doubles | None = None
    ) -> None:
        self.n, self.intercept, self.penalised = n, intercept, alpha > 0
        self.weight, self.unit, origin, offset = moments[:4]
        std = moments.std if std is None else std
        self.centre, self.spread = Standardisation.of(origin + offset, std, intercept)
        self.mean = (origin - self.centre) + offset
        self._features = Standardisation(self.centre[:n], self.spread[:n])
        self.live = self._features.varies()
        with np.errstate(over="ignore"):
            damping = math.sqrt(alpha) / math.sqrt(self.weight) / self.unit[:n]
        self.damping = np.minimum(damping, 1e300)  # any more also leaves a coefficient of 0

    @classmethod
    def of_table(cls, table: Table, intercept: bool, alpha: float) -> Self:
        """For a table too wide to have its covariance measured. The units are all 1."""
        require_finite_table(table)
        parts = [
            column_statistics(columns, table.weights, table.threads)
            for columns in (table.X, table.y.reshape(table.n_rows, -1))
        ]
        origin, offset, std = np.hstack([(part.anchor, part.offset, part.std) for part in parts])
        weight = float(parts[1].weight[0])
        means = Moments(weight, np.ones_like(std), origin, offset, std[:0], False, math.nan)
        return cls(means, table.n_features, intercept, alpha, std)

    def scale(self, *, damped: bool) -> Doubles:
        """Return what gives each live feature unit variance or, if `damped`, unit curvature."""
        return _finite(self._features.scale(self.damping if damped else 0.0, self.live))

    def noise(self) -> Doubles:
        """Return the length that rounding alone can give each standardised feature."""
        last_bits = EPSILON * abs(self.centre[: self.n] * self.scale(damped=False))
        return np.maximum(last_bits, rounding_floor(self.n))

    def decompose(self, root: Doubles, threads: int) -> Pseudoinverse:
        """Factor a root's live features, standardised, without what is only their rounding."""
        standardised = root[:, : self.n] * self.scale(damped=False)
        return Pseudoinverse(standardised[:, self.live], self.noise()[self.live], threads)

    def per_user_unit(self, scale: Doubles) -> Doubles:
        """Return the factors that do to the first columns as stored what `scale` does in units."""
        with np.errstate(over="ignore"):
            return _finite(scale / self.unit[: len(scale)])

    def solution(
        self, slopes: Doubles, rank: int | None, at_centre: Doubles | None = None
    ) -> LinearSolution:
        """Convert slopes, in units, to the user's. `at_centre` is h there, less y's centre."""
        n = self.n
        with blas_call():
            if at_centre is None:
                at_centre = self.intercept * (self.mean[n:] - slopes @ self.mean[:n])
            intercept = self.centre[n:] - slopes @ self.centre[:n] + at_centre
        return self.in_user_units(slopes, intercept, rank)

    def in_user_units(
        self, slopes: Doubles, intercept: Doubles, rank: int | None
    ) -> LinearSolution:
        exponent, n = np.frexp(self.unit)[1], self.n
        with np.errstate(over="ignore"):
            coef = np.ascontiguousarray(slopes)
            if (self.unit != 1).any():
                coef = np.ldexp(coef, exponent[n:, None] - exponent[:n])
            intercept = intercept * self.unit[n:]
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("The coefficients are too large for float64: rescale X or y.")
        return LinearSolution(coef, intercept, rank)


def _finite(scale: Doubles) -> Doubles:
    if not np.isfinite(scale).all():
        raise ValueError("A column of X or y varies by less than 1e-308: rescale it.")
    return scale
