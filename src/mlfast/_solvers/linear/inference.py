"""Standard errors, tests and intervals for least squares, from the table's moments alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.dense import product
from mlfast._linalg.householder import PivotedQR
from mlfast._linalg.pseudoinverse import Pseudoinverse, rounding_floor
from mlfast._solvers.linear.moments import Moments
from mlfast._solvers.linear.standard_form import StandardForm

# A coefficient is not identified if this share of it lies where the rows say nothing.
UNSEEN_SHARE = 1e-7


@dataclass(frozen=True, repr=False, eq=False)
class RegressionSummary:
    """What `LinearRegression.summary` returns. With several targets, each has its row or entry.

    Attributes
    ----------
    names : list of str
        "intercept", if there is one, and then the features.
    coef, stderr, t, p : ndarray
        The coefficients, their standard errors, the ratios, and two-sided p-values against 0.
    interval : ndarray of shape (n_coefficients, 2)
        The lower and upper ends of the confidence intervals, at `coverage`.
    identified : ndarray of bool
        False where other values fit as well, because columns depend on each other. Such a
        coefficient has NaN for its standard error, test and interval.
    residual_std : float
        The estimated standard deviation of the errors.
    r2 : float
        The share of y's variance that is explained, or of its mean square without an intercept.
    dof : float
        The total weight, less the number of independent coefficients.
    """

    names: list[str]
    coef: Doubles
    stderr: Doubles
    t: Doubles
    p: Doubles
    interval: Doubles
    identified: NDArray[np.bool_]
    residual_std: Any
    r2: Any
    dof: float
    coverage: float

    def __repr__(self) -> str:
        ends = f"{self.coverage * 100:g}% from", "to"
        width, lines = max(map(len, self.names)), []
        columns = np.stack([self.coef, self.stderr, self.t, self.p], axis=-1)
        tables = np.concatenate([columns, self.interval], axis=-1).reshape(-1, len(self.names), 6)
        for target, table in enumerate(tables):
            lines += [f"Target {target}"] * (self.coef.ndim > 1)
            titles = "coef", "stderr", "t", "p", *ends
            lines.append(" " * width + "".join(f"{title:>13}" for title in titles))
            for name, known, row in zip(self.names, self.identified, table, strict=True):
                cells = [f"{value:13.6g}" for value in row]
                rest = "".join(cells[1:]) if known else "   not identified"
                lines.append(f"{name:{width}}{cells[0]}{rest}")
            std, r2 = np.ravel(self.residual_std)[target], np.ravel(self.r2)[target]
            lines.append(f"Residual std {std:.6g} on {self.dof:g} degrees of freedom; R² {r2:.6g}")
        return "\n".join([*lines, "A sample weight counts as that many repeats of its row."])


def describe(
    moments: Moments,
    names: list[str],
    coef: Doubles,
    intercept: Doubles | float | None,
    coverage: float,
    threads: int,
) -> RegressionSummary:
    """Return the summary of the least-squares solution for these moments."""
    from scipy.special import stdtr, stdtrit

    n, has_intercept = len(names), intercept is not None
    form, root = StandardForm(moments, n, has_intercept, 0.0), moments.root(threads)
    root = root if has_intercept else np.vstack([root, form.mean])
    factors, identified, rank = _error_factors(root[:, :n], form, threads)
    exponents = np.frexp(form.unit)[1]
    slopes = np.ldexp(np.atleast_2d(coef), exponents[:n] - exponents[n:, None])
    unexplained = np.square(root[:, n:] - product(root[:, :n], slopes.T, threads)).sum(axis=0)
    dof = form.weight - rank - has_intercept
    residual_std = np.sqrt(unexplained * (form.weight / dof if dof > 0 else np.nan)) * form.unit[n:]
    first = slice(0 if has_intercept else 1, None)
    values = np.insert(np.atleast_2d(coef), 0, 0 if intercept is None else intercept, axis=1)
    stderr = residual_std[:, None] / math.sqrt(form.weight) * np.where(identified, factors, np.nan)
    values, stderr = values[:, first], stderr[:, first]
    with np.errstate(divide="ignore", invalid="ignore"):
        t, r2 = values / stderr, 1 - unexplained / np.square(form.spread[n:])
    reach = stdtrit(dof, (1 - coverage) / 2) * stderr
    interval = np.stack([values + reach, values - reach], axis=-1)
    own: Any = 0 if coef.ndim == 1 else slice(None)
    return RegressionSummary(
        ["intercept", *names][first],
        values[own],
        stderr[own],
        t[own],
        2 * stdtr(dof, -abs(t[own])),
        interval[own],
        identified[first],
        residual_std[own],
        r2[own],
        dof,
        coverage,
    )


def _error_factors(
    root: Doubles, form: StandardForm, threads: int
) -> tuple[Doubles, NDArray[np.bool_], int]:
    """Return the intercept's and the slopes' errors for one row of unit noise.

    With them come whether each is identified, and the rank.
    """
    n, live, scale = form.n, form.live, form.scale(damped=False)
    noise = np.maximum(EPSILON * abs(form.centre[:n] * scale), rounding_floor(n))
    system = Pseudoinverse((root * scale)[:, live], noise[live], threads)
    # Each coefficient is a combination of the standardised slopes.
    combinations = np.vstack([form.centre[:n] * scale, np.eye(n)])[:, live]
    inverse = system.solve(np.eye(len(root)))
    variances = np.square(product(combinations, inverse.T, threads)).sum(axis=1)
    variances[0] += 1
    span = PivotedQR(system.rows.T, 0.0, threads)
    unseen = abs(combinations - span.combine(span.coordinates(combinations))).max(axis=1, initial=0)
    identified = unseen <= UNSEEN_SHARE * abs(combinations).max(axis=1, initial=1)
    # A constant column trades with the intercept.
    identified &= np.append(not form.centre[:n][~live].any(), live)
    return np.sqrt(variances) * np.append(1, form.per_user_unit(scale)), identified, system.rank
