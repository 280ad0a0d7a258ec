"""Solve with a classifier's Hessian: the penalty's matrix, plus what the loss adds to it."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from mlfast._data.rows import BAND_VALUES, as_dense, take_rows
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import substitute
from mlfast._linalg.householder import triangular_root
from mlfast._loss.penalties import L2Penalty, Solver
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.glm.assembly import assemble
from mlfast._solvers.glm.scaling import Scaling

# This share of the Hessian's diagonal is added to it, so that dependent columns get a bounded step.
JITTER = 1e-12
# A column stands out if its curvature, over its penalty, is this many times the median.
STANDING_OUT = 10


class Factor(NamedTuple):
    solve: Solver
    is_complete: bool  # whether rounding has left every unknown in


def factorise(blocks: Doubles, penalty: L2Penalty, threads: int, jitter: float = JITTER) -> Factor:
    """Factorise the penalty plus one block, or plus those of all pairs of classes.

    Given a stack of one block for each score, take the scores as independent.
    """
    if blocks.ndim == 4:
        return _factorise_each(blocks, penalty, threads)
    pairs, p = blocks.shape[:2]
    k = 1 if pairs == 1 else math.isqrt(2 * pairs) + 1
    matrix = assemble(blocks, k, penalty.ridge, jitter, penalty.intercept)
    factor = Cholesky(matrix, np.zeros(p * k), threads)

    def solve(values: Doubles) -> Doubles:
        return factor.solve(values.reshape(p * k, -1)).reshape(values.shape)

    unknowns = p * k if penalty.intercept else (p - 1) * k
    return Factor(penalty.complete(solve), factor.rank == unknowns)


def _factorise_each(stacks: Doubles, penalty: L2Penalty, threads: int) -> Factor:
    factors = parallel_map(lambda blocks: factorise(blocks, penalty, threads), stacks, threads)

    def solve(values: Doubles) -> Doubles:
        return np.hstack([each.solve(values[:, [a]]) for a, each in enumerate(factors)])

    return Factor(solve, all(each.is_complete for each in factors))


def weighted_bands(
    table: Table, curvatures: Doubles, scaling: Scaling, more: Doubles
) -> Iterator[Doubles]:
    """Yield the features beside `more` columns, times the root of each curvature that is not 0."""
    used, p = np.flatnonzero(curvatures), len(scaling.scale) + 1
    step = max(BAND_VALUES // p, p)
    for start in range(0, len(used), step):
        members = used[start : start + step]
        features = (as_dense(take_rows(table.X, members)) - scaling.centre) * scaling.scale
        yield np.hstack([features, more[members]]) * np.sqrt(curvatures[members, None])


def by_qr(table: Table, curvatures: Doubles, scaling: Scaling) -> Solver:
    """Return what solves with the penalty plus Σ curvature aᵀa, without squaring the rows."""
    p, ones = len(scaling.scale) + 1, np.full((table.n_rows, 1), float(scaling.penalty.intercept))
    rows = weighted_bands(table, curvatures, scaling, ones)
    least = EPSILON**2 * (curvatures.sum() or 1)
    lower = triangular_root(chain(rows, [scaling.penalty.root(least)]), p).T

    def solve(values: Doubles) -> Doubles:
        solution = values.copy()
        solution[-1] *= scaling.penalty.intercept
        substitute(lower, solution, table.threads)
        substitute(lower, solution, table.threads, transposed=True)
        return solution

    return solve


def divide_by(
    diagonal: Doubles, penalty: L2Penalty, is_wide: bool, means: Doubles | None = None
) -> Solver:
    """Return what solves with the penalty plus a diagonal, which has θ's shape or is a column.

    It is that of the features less their `means`. Most of a wide table's directions have only the
    penalty's curvature. Scaling each column apart would scatter that one eigenvalue, so only the
    columns that stand out are.
    """
    whole = diagonal + penalty.diagonal()[:, None]
    if is_wide and penalty.ridge.min() > 1e-300:
        usual = STANDING_OUT * np.median(whole[:-1] / penalty.ridge[:, None])
        np.maximum(whole[:-1], usual * penalty.ridge[:, None], out=whole[:-1])
    whole[-1, ~(whole[-1] > 0)] = JITTER  # no row has any curvature
    inverse = 1 / np.maximum(whole, 1e-300)
    inverse[-1] *= penalty.intercept

    def solve(values: Doubles) -> Doubles:
        if means is None:
            return values * inverse
        step: Doubles = (values - means * values[-1]) * inverse
        step[-1] -= np.einsum("jk,jk->k", means, step)
        return step

    return penalty.complete(solve)


def by_moments(sums: Doubles, squares: Doubles, penalty: L2Penalty, is_wide: bool) -> Solver:
    """Divide by each score's own diagonal, about the centre of the rows that give it curvature.

    Rows with large counts are mostly certain, and so set a column's mean but not its curvature.
    """
    means = np.divide(sums, sums[-1], out=np.zeros(sums.shape), where=sums[-1] > 1e-300)
    means *= penalty.intercept
    means[-1] = 0
    diagonal = np.maximum(squares - means * sums, JITTER * abs(squares))
    return divide_by(diagonal, penalty, is_wide, means)
