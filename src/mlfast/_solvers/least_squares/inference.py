"""Standard errors, tests and intervals for least squares, from the table's moments alone."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._linalg.dense import product
from mlfast._linalg.householder import PivotedQR
from mlfast._solvers.moments.covariance import Moments
from mlfast._solvers.moments.standard_form import StandardForm

# A coefficient is not identified if this share of it lies where the rows say nothing.
UNSEEN_SHARE = 1e-7


@dataclass(frozen=True, repr=False, eq=False)
class CoefficientTable:
    """Coefficients with their errors. With several targets, each has its row or entry.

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
    dof : float
        The number of rows with any weight, less the number of independent coefficients. With
        `frequency_weights`, the total weight takes the place of the first.
    frequency_weights : bool
        Whether a weight counted as repeats of its row. For a model from a release that did not
        count its rows, it always does.
    """

    names: list[str]
    coef: Doubles
    stderr: Doubles
    t: Doubles
    p: Doubles
    interval: Doubles
    identified: NDArray[np.bool_]
    dof: float
    coverage: float
    frequency_weights: bool

    def _footnote(self, target: int) -> str:
        raise NotImplementedError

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
            lines.append(self._footnote(target))
        if self.frequency_weights:
            lines.append("Any sample weight counts as that many repeats of its row.")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False, eq=False)
class RegressionSummary(CoefficientTable):
    """What `LinearRegression.summary` returns.

    Attributes
    ----------
    residual_std : float
        The estimated standard deviation of the error of a row of weight 1.
    r2 : float
        The share of y's variance that is explained. If there is no intercept, and no combination
        of the columns is constant, the share of its mean square.
    """

    residual_std: Any
    r2: Any

    def _footnote(self, target: int) -> str:
        std, r2 = np.ravel(self.residual_std)[target], np.ravel(self.r2)[target]
        return f"Residual std {std:.6g} on {self.dof:g} degrees of freedom; R² {r2:.6g}"


class _Estimates(NamedTuple):
    """With a row or an entry for each target, and a first column for the intercept."""

    stderr: Doubles
    identified: NDArray[np.bool_]
    residual_std: Doubles
    r2: Doubles
    dof: float
    frequency_weights: bool


def describe(
    moments: Moments,
    names: list[str],
    coef: Doubles,
    intercept: Doubles | float | None,
    coverage: float,
    frequency_weights: bool,
    threads: int,
) -> RegressionSummary:
    """Return the summary of the least-squares solution for these moments."""
    n, has_intercept = len(names), intercept is not None
    form, centred_root = StandardForm(moments, n, has_intercept, 0.0), moments.root(threads)
    root = about_centre(centred_root, form)
    factors, identified, rank = error_factors(root[:, :n], form, threads)
    exponents = np.frexp(form.unit)[1]
    slopes = np.ldexp(np.atleast_2d(coef), exponents[:n] - exponents[n:, None])
    unexplained = np.square(root[:, n:] - product(root[:, :n], slopes.T, threads)).sum(axis=0)

    if math.isnan(moments.n_rows) and not frequency_weights:
        _refuse_uncounted_weights(moments.weight, rank + has_intercept)
        frequency_weights = True
    dof = (moments.weight if frequency_weights else moments.n_rows) - rank - has_intercept
    noise = np.sqrt(unexplained / (dof if dof > 0 else np.nan)) * form.unit[n:]
    stderr = noise[:, None] * np.where(identified, factors, np.nan)

    spread = form.spread[n:]
    if not has_intercept:
        # Centring lowers the rank only if some combination of the columns is constant.
        centred = StandardForm(moments, n, True, 0.0)
        if centred.decompose(centred_root, threads).rank < rank:
            spread = centred.spread[n:]
    with np.errstate(divide="ignore", invalid="ignore"):
        r2 = 1 - unexplained / np.square(spread)
    residual_std = noise * math.sqrt(moments.weight)
    estimates = _Estimates(stderr, identified, residual_std, r2, dof, frequency_weights)
    return _tabulate(names, coef, intercept, estimates, coverage)


def describe_exact_fit(
    names: list[str], coef: Doubles, intercept: Doubles | float | None, rank: int, coverage: float
) -> RegressionSummary:
    """Return the summary of a fit with a coefficient for every row, which leaves no errors."""
    slopes, n = np.atleast_2d(coef), len(names)
    estimates = _Estimates(
        stderr=np.full((len(slopes), n + 1), np.nan),
        identified=np.full(n + 1, rank == n),
        residual_std=np.full(len(slopes), np.nan),
        r2=np.where(slopes.any(axis=1), 1.0, np.nan),
        dof=0.0,
        frequency_weights=False,
    )
    return _tabulate(names, coef, intercept, estimates, coverage)


def _refuse_uncounted_weights(total: float, n_independent: int) -> None:
    """Without a count of the rows, their total weight serves only if it could be that count."""
    if total % 1 or total < n_independent:
        raise ValueError(
            "An earlier mlfast fitted this model with weights, and did not count its rows. Fit it "
            "again, or pass frequency_weights=True to count each weight as repeats of its row."
        )


def _tabulate(
    names: list[str],
    coef: Doubles,
    intercept: Doubles | float | None,
    estimates: _Estimates,
    coverage: float,
) -> RegressionSummary:
    own: Any = 0 if coef.ndim == 1 else slice(None)
    stderr, identified, residual_std, r2, dof, repeats = estimates
    columns = coefficient_tests(names, coef, intercept, stderr, identified, dof, coverage)
    return RegressionSummary(*columns, dof, coverage, repeats, residual_std[own], r2[own])


def coefficient_tests(
    names: list[str],
    coef: Doubles,
    intercept: Doubles | float | None,
    stderr: Doubles,
    identified: NDArray[np.bool_],
    dof: float,
    coverage: float,
) -> tuple[list[str], Doubles, Doubles, Doubles, Doubles, Doubles, NDArray[np.bool_]]:
    """Return the first fields of a `CoefficientTable`, by Student's t. `dof` may be infinite.

    `stderr` has a row for each target, and a first column for the intercept.
    """
    from scipy.special import stdtr, stdtrit

    first = slice(1 if intercept is None else 0, None)
    own: Any = 0 if coef.ndim == 1 else slice(None)
    values = np.insert(np.atleast_2d(coef), 0, 0 if intercept is None else intercept, axis=1)
    values, stderr = values[own, first], stderr[own, first]
    with np.errstate(divide="ignore", invalid="ignore"):
        t = values / stderr
    reach = stdtrit(dof, (1 - coverage) / 2) * stderr
    interval = np.stack([values + reach, values - reach], axis=-1)
    p = np.asarray(2 * stdtr(dof, -abs(t)), float)
    return ["intercept", *names][first], values, stderr, t, p, interval, identified[first]


def about_centre(centred_root: Doubles, form: StandardForm) -> Doubles:
    """Return a root of the mean products about the form's centre."""
    return centred_root if form.intercept else np.vstack([centred_root, form.mean])


def error_factors(
    root: Doubles, form: StandardForm, threads: int
) -> tuple[Doubles, NDArray[np.bool_], int]:
    """Return the intercept's and the slopes' errors for one row of unit noise.

    With them come whether each is identified, and the rank.
    """
    n, live, scale = form.n, form.live, form.scale(damped=False)
    system = form.decompose(root, threads)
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
