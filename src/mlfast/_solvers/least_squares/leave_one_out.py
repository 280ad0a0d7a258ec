"""Ridge regression's leave-one-out errors for many alphas, without a fit for each row.

Without row i, the error on it is its residual / (1 − leverage). A tall table is decomposed in the
space of its columns and read a block at a time; a wide one in the space of its rows. Where a row's
leverage is near 1, both terms are lost to rounding, so such rows go to the space of the rows too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, FLOAT64, Doubles, Indices
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product, substitute
from mlfast._linalg.eigen import eigh
from mlfast._linalg.householder import PivotedQR, triangular_root
from mlfast._runtime import costs
from mlfast._runtime.blas import blas_call
from mlfast._solvers.least_squares.left_out_pass import sum_left_out
from mlfast._solvers.least_squares.row_space_errors import errors_by_elimination, row_space_errors
from mlfast._solvers.moments.covariance import Moments, measure, require_finite_table
from mlfast._solvers.moments.normal_equations import NormalEquations
from mlfast._solvers.moments.sparse_moments import measure_covariance
from mlfast._solvers.moments.standard_form import StandardForm

# The decomposition takes minutes and gigabytes at this size.
MAX_SIZE = 15_000
# Beyond this condition number, a QR factor takes the place of the covariance.
MAX_CONDITION = 1e7
# One decomposition serves alphas within this ratio, at a cost of five digits at each end.
ALPHA_SPAN = 1e10
# An alpha within this ratio of their middle takes its place.
NEARBY = 2
# 1 − leverage must be this many times its own rounding.
LEVERAGE_MARGIN = 1e8


class Decomposition(NamedTuple):
    """What gives a row's residuals and leverages, from its values less `centre`."""

    centre: Doubles  # of the features, and then of the targets
    basis: Doubles  # to the fits at the middle alpha, in `unit`s, and then the whitened features
    shift: Doubles  # what to subtract from those, for what rounding the centre left of the mean
    corrections: Doubles  # from the whitened features to each alpha's change in each residual
    inverses: Doubles  # from their squares to each alpha's leverage, for all of the `weight`
    unit: Doubles
    weight: float
    intercept: bool
    middle: int  # the place of an alpha whose corrections are 0, or else the number of alphas
    is_thin: bool  # whether only stored values are read, with the features' centre in `shift`


class LeftOut(NamedTuple):
    squares: Doubles  # Σ w (error / unit)², by alpha and target
    unit: Doubles  # of each target
    errors: Doubles | None  # by alpha, target and row, if they are to be kept
    moments: Moments | None = None  # unrooted, if the route has measured them


def leave_one_out(table: Table, intercept: bool, alphas: Doubles, keep: bool) -> LeftOut:
    m, n = table.n_weighted, table.n_features
    if min(m, n) > MAX_SIZE:
        raise ValueError(f"X is too large, at {m:,} × {n:,}, to leave out each row: pass cv=5.")
    kept = np.zeros((len(alphas), table.n_targets, table.n_rows)) if keep else None
    if m <= n + 1:
        return LeftOut(*_by_rows(table, intercept, alphas, kept), kept)
    moments = measure_covariance(table)
    return LeftOut(*_by_columns(table, moments, intercept, alphas, kept), kept, moments)


def _by_rows(
    table: Table, intercept: bool, alphas: Doubles, kept: Doubles | None
) -> tuple[Doubles, Doubles]:
    require_finite_table(table)
    weights = _weights(table)
    used = np.flatnonzero(weights)
    y = table.y.reshape(table.n_rows, -1)[used].astype(FLOAT64)
    unit = np.ldexp(0.5, np.frexp(abs(y).max(axis=0))[1])
    X: Any = table.X[used]
    errors = row_space_errors(X, y / unit, weights[used], intercept, alphas, table.threads)
    if kept is not None:
        kept[..., used] = errors * unit[:, None]
    return _sum_squares(errors, weights[used]), unit


def _by_columns(
    table: Table, moments: Moments, intercept: bool, alphas: Doubles, kept: Doubles | None
) -> tuple[Doubles, Doubles]:
    n, threads = table.n_features, table.threads
    system = NormalEquations(moments, n, intercept, alphas.min(), threads)
    growth = system.condition
    if not (system.usable and growth < MAX_CONDITION):
        moments = measure(table, rooted=True)
        growth = MAX_CONDITION
    least_rest = LEVERAGE_MARGIN * EPSILON * max(growth, math.sqrt(ALPHA_SPAN))
    unit = moments.unit[n:]
    squares = np.empty((len(alphas), table.n_targets))
    doubtful = np.zeros((len(alphas), table.n_rows), bool)  # mostly never touched
    has_doubts = False
    for band in _bands(alphas):
        decomposed = _decompose(table, moments, intercept, alphas[band])
        squares[band], in_doubt = sum_left_out(table, decomposed, band, least_rest, doubtful, kept)
        has_doubts |= in_doubt
    if has_doubts:
        which, rows = np.flatnonzero(doubtful.any(axis=1)), np.flatnonzero(doubtful.any(axis=0))
        errors = _influential_errors(table, rows, unit, intercept, alphas[which])
        errors *= doubtful[np.ix_(which, rows)][:, None]
        squares[which] += _sum_squares(errors, _weights(table)[rows])
        if kept is not None:
            kept[np.ix_(which, np.arange(table.n_targets), rows)] += errors * unit[:, None]
    return squares, unit


def _bands(alphas: Doubles) -> list[Indices]:
    """Return the indices of the alphas, in sets that are each within `ALPHA_SPAN`."""
    bands = (np.log(alphas) - math.log(alphas.min())) // math.log(1.001 * ALPHA_SPAN)
    return [np.flatnonzero(bands == band) for band in set(bands.tolist())]


class _Factored(NamedTuple):
    """The penalised system at one alpha, in units."""

    lower: Doubles  # the root of its matrix, in scaled columns
    scale: Doubles
    damping: Doubles  # the root of its penalty, in those
    targets: Doubles  # the right-hand sides, once `lower` is divided out


def _decompose(table: Table, moments: Moments, intercept: bool, alphas: Doubles) -> Decomposition:
    """Whiten the system at a middle alpha, so that columns of any sizes keep their digits.

    Each alpha's residuals are a correction to the middle one's, and so a close fit keeps its own.
    """
    n, k, threads = table.n_features, table.n_targets, table.threads
    middle = float(np.sqrt(alphas.min()) * np.sqrt(alphas.max()))
    nearest = float(alphas[abs(np.log(alphas) - math.log(middle)).argmin()])
    if 1 / NEARBY < nearest / middle < NEARBY:
        middle = nearest  # which then needs no correction
    form = StandardForm(moments, n, intercept, middle)
    factorise = _factorise_root if moments.rooted else _factorise_covariance
    lower, scale, penalty, targets = factorise(moments.matrix, form, threads)
    substitute(lower, penalty, threads)
    square = np.zeros((n, n))
    add_product(penalty, penalty.T, square, threads, lower=True)
    shares, rotation = eigh(square, threads)
    # In the whitened and rotated features, the penalty is diagonal.
    gradient = product(targets.T, rotation, threads) * shares
    columns = np.hstack([targets, rotation])
    substitute(lower, columns, threads, transposed=True)
    basis = np.multiply(columns.T, scale, order="C")
    with blas_call():
        shift = basis @ form.mean[:n] * intercept
    shift[:k] -= form.mean[n:] * intercept
    shares = shares.clip(0, 1)
    ratios = (alphas / middle)[:, None]
    inverses = 1 / (1 - shares + shares * ratios)
    corrections = (((ratios - 1) * inverses)[:, None] * gradient).reshape(-1, n)
    basis /= form.unit[:n]
    centre = form.centre * form.unit
    is_thin = (
        table.sparse
        and costs.ROW_TERM * table.n_values < table.n_rows * n
        and bool((abs(form.centre[:n]) <= form.spread[:n]).all())
    )
    if is_thin:
        shift += product(basis, centre[:n, None], threads)[:, 0]
    unit = form.unit[n:].copy()
    place = [*alphas.tolist(), middle].index(middle)
    return Decomposition(
        centre, basis, shift, corrections, inverses, unit, form.weight, intercept, place, is_thin
    )


def _factorise_covariance(covariance: Doubles, form: StandardForm, threads: int) -> _Factored:
    n, scale = form.n, form.scale(damped=True)
    products = covariance[:n]
    if not form.intercept:
        products = products + np.outer(form.mean[:n], form.mean)
    lower = products[:, :n] * scale * scale[:, None]
    np.fill_diagonal(lower, 1)
    Cholesky(lower, np.zeros(n), threads)
    targets = products[:, n:] * scale[:, None]
    substitute(lower, targets, threads)
    return _Factored(lower, scale, np.diag(form.damping * scale), targets)


def _factorise_root(root: Doubles, form: StandardForm, threads: int) -> _Factored:
    """Leave out the columns that depend on others, or their rounding would be fitted as a feature.

    They still take their share of each coefficient, which lightens the penalty on the others.
    """
    n, k = form.n, root.shape[1] - form.n
    root = root if form.intercept else np.vstack([root, form.mean])
    independent, null = _dependence(root[:, :n], form, threads)
    scale = form.scale(damped=True) * independent
    null /= abs(null).max(axis=1, keepdims=True)
    null /= form.unit[:n]  # in the user's units, every slope has the same penalty
    free = PivotedQR((null / abs(null).max(axis=1, keepdims=True)).T, 0.0, threads)
    damping = np.diag(form.damping * scale)
    damping -= free.combine(free.coordinates(damping))
    penalties = np.pad(np.vstack([damping.T, np.eye(n)[~independent]]), [(0, 0), (0, k)])
    factor = triangular_root([np.hstack([root[:, :n] * scale, root[:, n:]]), penalties], n, k)
    return _Factored(factor[:n, :n].T, scale, damping, factor[:n, n:])


def _dependence(root: Doubles, form: StandardForm, threads: int) -> tuple[Any, Doubles]:
    """Mark some columns that span the others, and return slopes that predict nothing, in rows."""
    scale = form.scale(damped=False) / form.noise()
    factor = PivotedQR(root * scale, 1.0, threads)
    first, rest = np.split(factor.order, [factor.rank])
    triangle, combinations = np.hsplit(factor.root(), [factor.rank])
    substitute(triangle.T, combinations, threads, transposed=True)
    combinations[abs(combinations) < form.noise()[first, None]] = 0  # each adds only rounding
    null = np.zeros((len(rest), form.n))
    null[:, first] = combinations.T
    null[range(len(rest)), rest] = -1
    return np.isin(range(form.n), first), (null * scale)[form.live[rest]]


def _influential_errors(
    table: Table, rows: Indices, unit: Doubles, intercept: bool, alphas: Doubles
) -> Doubles:
    """Return the errors of a few rows, in a small table where a root stands for all the others."""
    n, threads = table.n_features, table.threads
    weights, y = _weights(table), table.y.reshape(table.n_rows, -1)
    own = np.hstack([as_dense(table.X[rows]), y[rows]], dtype=FLOAT64)
    other_weights = weights.copy()
    other_weights[rows] = 0
    if not other_weights.any():
        return row_space_errors(
            own[:, :n], own[:, n:] / unit, weights[rows], intercept, alphas, threads
        )
    moments = measure(Table(table.X, table.y, other_weights, threads), rooted=True)
    form = StandardForm(moments, n, True, 0.0)
    system = form.decompose(moments.matrix, threads)
    others = np.zeros((system.rank + 1, own.shape[1]))  # their root, and then their mean
    others[:-1, :n][:, form.live] = system.rows * form.spread[:n][form.live]
    others[:-1, n:] = system.reduce(moments.matrix[:, n:].T).T
    others[-1] = form.mean if intercept else form.centre
    small = np.vstack([others * form.unit, own - intercept * form.centre * form.unit])
    small_weights = np.append(np.full(len(others), form.weight), weights[rows])
    ones = np.append(np.zeros(system.rank), np.full(1 + len(rows), float(intercept)))
    errors = errors_by_elimination(
        small[:, :n], small[:, n:] / unit, small_weights, ones, alphas, threads
    )
    return errors[..., len(others) :]


def _weights(table: Table) -> Doubles:
    return np.ones(table.n_rows) if table.weights is None else table.weights


def _sum_squares(errors: Doubles, weights: Doubles | None) -> Doubles:
    with np.errstate(all="ignore"):
        weighted = errors if weights is None else errors * weights
        return np.asarray(np.einsum("ati,ati->at", weighted, errors))
