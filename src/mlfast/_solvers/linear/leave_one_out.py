"""Ridge regression's leave-one-out errors for many alphas, from one decomposition.

Without row i, the error on it is its residual / (1 − leverage). A tall table is decomposed in the
space of its columns and read a block at a time; a wide one in the space of its rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlfast._data.centring import about, central_row
from mlfast._data.rows import as_dense
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles
from mlfast._linalg.dense import add_product, product, substitute
from mlfast._linalg.householder import triangular_root
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.linear.direct import is_wide
from mlfast._solvers.linear.moments import measure, require_finite_table
from mlfast._solvers.linear.standard_form import StandardForm

# A block's errors stay in L2, and take long beside Python's overhead.
BLOCK_VALUES, FEWEST_BLOCK_ROWS = 1 << 16, 256
# The decomposition takes minutes and gigabytes at this size.
MAX_SIZE = 15_000

# Gives the errors of some rows, by alpha, target and row.
Errors = Callable[[slice], Doubles]


def leave_one_out(
    table: Table, intercept: bool, alphas: Doubles, keep: bool
) -> tuple[Doubles, Doubles, Doubles | None]:
    """Return Σ w (error / unit)² by alpha and target, each target's unit, and any kept errors."""
    m, n, k = table.n_rows, table.n_features, table.n_targets
    if min(m, n) > MAX_SIZE:
        raise ValueError(f"X is too large, at {m:,} × {n:,}, to leave out each row: pass cv=5.")
    errors_of, unit = (_by_rows if is_wide(table) else _by_columns)(table, intercept, alphas)
    step = max(BLOCK_VALUES // max(len(alphas) * k, n), FEWEST_BLOCK_ROWS)
    kept = np.empty((len(alphas), k, m)) if keep else None

    def sum_block(start: int) -> Doubles:
        rows = slice(start, start + step)
        with np.errstate(all="ignore"):
            errors = weighted = errors_of(rows)
            if table.weights is not None:
                errors[..., table.weights[rows] == 0] = 0
                weighted = errors * table.weights[rows]
            if kept is not None:
                kept[..., rows] = errors * unit[:, None]
            return np.asarray(np.einsum("ati,ati->at", weighted, errors))

    return np.sum(parallel_map(sum_block, range(0, m, step), table.threads), axis=0), unit, kept


def _by_columns(table: Table, intercept: bool, alphas: Doubles) -> tuple[Errors, Doubles]:
    """Whiten the system at a middle alpha, so that columns of any sizes keep their digits."""
    n, threads, moments = table.n_features, table.threads, measure(table, rooted=False)
    middle = float(np.sqrt(alphas.min()) * np.sqrt(alphas.max()))
    form, root = StandardForm(moments, n, intercept, middle), moments.root(threads)
    root = root if intercept else np.vstack([root, form.mean])
    scale = form.scale(damped=True)
    damping = np.diag(np.where(form.live, form.damping * scale, 1))
    whitening = np.eye(n)
    substitute(triangular_root([root[:, :n] * scale, damping], n).T, whitening, threads)
    with blas_call():
        penalty = whitening @ damping
        shares, rotation = np.linalg.eigh(penalty @ penalty.T)
        basis = rotation.T @ whitening * scale
        targets = (basis @ (root[:, :n].T @ root[:, n:])).T
    shares = shares.clip(0, 1)
    inverses = 1 / (1 - shares + shares * (alphas / middle)[:, None])
    slopes = (inverses[:, None] * targets).reshape(-1, n)
    basis, centre, y = (
        basis / form.unit[:n],
        form.centre * form.unit,
        table.y.reshape(table.n_rows, -1),
    )
    with blas_call():  # what rounding the centre leaves of the mean
        shift = basis @ (form.mean * form.unit)[:n, None] * intercept

    def errors_of(rows: slice) -> Doubles:
        block = np.subtract(as_dense(table.X[rows]).T, centre[:n, None], order="C")
        features = product(basis, block, 1)
        features -= shift
        errors = np.empty((len(alphas), table.n_targets, block.shape[1]))
        errors[:] = ((y[rows] - centre[n:]) / form.unit[n:] - intercept * form.mean[n:]).T
        add_product(slopes, features, errors.reshape(len(slopes), -1), 1, scale=-1)
        share = (1 if table.weights is None else table.weights[rows]) / form.weight
        features *= features
        features *= share
        rest = np.empty((len(alphas), block.shape[1]))
        rest[:] = 1 - intercept * share
        add_product(inverses, features, rest, 1, scale=-1)
        errors /= rest[:, None]
        return errors

    return errors_of, form.unit[n:]


def _by_rows(table: Table, intercept: bool, alphas: Doubles) -> tuple[Errors, Doubles]:
    """With G = (XXᵀ + alpha)⁻¹, the error on row i is (Gy)ᵢ / Gᵢᵢ."""
    require_finite_table(table)
    m, threads = table.n_rows, table.threads
    weights = np.ones(m) if table.weights is None else table.weights
    used = np.flatnonzero(weights)
    X: Any = table.X[used].astype(FLOAT64, copy=False)
    X, roots = about(X, central_row(X)) if intercept else X, np.sqrt(weights[used, None])
    gram = ((X @ X.T).toarray() if table.sparse else product(X, X.T, threads)) * roots * roots.T
    y = table.y.reshape(m, -1)[used].astype(FLOAT64)
    y -= y[0] * intercept
    unit = np.where(y.any(axis=0), abs(y).max(axis=0), 1)
    if not np.isfinite(gram).all():
        raise ValueError("X is so large that its products overflow float64: rescale it.")
    ones = roots / np.sqrt(weights.sum()) * intercept
    with blas_call():
        # The intercept frees one direction. It gets an eigenvalue apart, and is then taken out.
        gram -= ones @ (ones.T @ gram)
        gram += ((2 * gram.trace() + 1) * ones - gram @ ones) @ ones.T
        values, vectors = np.linalg.eigh(gram)
        vectors -= ones @ (ones.T @ vectors)
        inverses = 1 / (values.clip(0) + alphas[:, None])
        solved = (inverses[:, None] * ((y / unit * roots).T @ vectors)) @ vectors.T
        diagonals = inverses @ np.square(vectors).T
    errors = np.zeros((len(alphas), table.n_targets, m))
    with np.errstate(all="ignore"):
        errors[..., used] = solved / diagonals[:, None] / roots.T
    return lambda rows: errors[..., rows], unit
