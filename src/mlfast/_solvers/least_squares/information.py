"""Standard errors for a generalised linear model, from Fisher's information.

That is the matrix of least squares, in which each row weighs by its expected curvature at the fit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.hypothesis import hypothesis
from mlfast._solvers.least_squares.inference import (
    CoefficientTable,
    about_centre,
    coefficient_tests,
    error_factors,
)
from mlfast._solvers.moments.covariance import Moments, merge
from mlfast._solvers.moments.sparse_moments import measure_covariance
from mlfast._solvers.moments.standard_form import StandardForm

# From scores and targets to each row's expected curvature, and its squared Pearson residual.
RowTerms: TypeAlias = Callable[[Doubles, Doubles], tuple[Doubles, Doubles]]


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodSummary(CoefficientTable):
    """What `summary` returns for logistic, Poisson, gamma and Tweedie regression.

    Its tests and intervals take `t` to be normal.

    Attributes
    ----------
    dispersion : float
        The factor on every variance: Pearson's χ² over `dof`, or 1 where the model fixes it.
    """

    dispersion: float

    def _footnote(self, target: int) -> str:
        return f"Dispersion {self.dispersion:.6g}; {self.dof:g} degrees of freedom; normal tests"


class Information(NamedTuple):
    """All that a summary needs of the rows. The arrays have the intercept's entry first."""

    errors: Doubles  # at a dispersion of 1
    identified: NDArray[np.bool_]
    rank: int  # with the intercept
    pearson: float
    n_rows: float
    weight: float

    def describe(
        self,
        names: list[str],
        coef: Doubles,
        intercept: float | None,
        coverage: float,
        repeats: bool,
        dispersion: float | None,
    ) -> LikelihoodSummary:
        """A `dispersion` of None is estimated."""
        dof = (self.weight if repeats else self.n_rows) - self.rank
        if dispersion is None:
            dispersion = self.pearson / dof if dof > 0 else math.nan
        stderr = np.where(self.identified, self.errors * math.sqrt(dispersion), np.nan)[None]
        columns = coefficient_tests(
            names, coef, intercept, stderr, self.identified, math.inf, coverage
        )
        return LikelihoodSummary(*columns, dof, coverage, repeats, dispersion)


class _Sums(NamedTuple):
    moments: Moments
    totals: Doubles  # Pearson's χ², the rows and their weight


def measure_information(
    rows: Rows, coef: Doubles, intercept: float | None, terms: RowTerms, threads: int
) -> Information:
    """Read the rows once, at these coefficients."""
    moments, totals = rows.reduce(_measure, partial(_merge, threads), coef, intercept or 0.0, terms)
    form = StandardForm(moments, len(coef), intercept is not None, 0.0)
    root = about_centre(moments.root(threads), form)[:, : len(coef)]
    factors, identified, rank = error_factors(root, form, threads)
    errors = factors / math.sqrt(moments.weight)
    return Information(errors, identified, rank + form.intercept, *totals.tolist())


def _measure(block: Block, coef: Doubles, intercept: float, terms: RowTerms) -> _Sums | None:
    if not block.has_weight():
        return None
    weights, scores = block.all_weights(), hypothesis(block.X, coef, intercept, "X", block.threads)
    with np.errstate(all="ignore"):  # a row of weight 0 may lie anywhere
        curvatures, squares = (
            np.where(weights > 0, weights * each, 0) for each in terms(scores, block.y)
        )
    curvatures = np.where(weights > 0, curvatures.clip(1e-300, 1e300), 0)
    moments = measure_covariance(Table(block.X, np.zeros(len(scores)), curvatures, block.threads))
    return _Sums(moments, np.array([squares.sum(), np.count_nonzero(weights), weights.sum()]))


def _merge(threads: int, parts: list[_Sums]) -> _Sums:
    moments, totals = zip(*parts, strict=True)
    return _Sums(merge(moments, threads), np.sum(totals, axis=0))
