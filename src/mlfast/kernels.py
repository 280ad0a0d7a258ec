"""The Gaussian, Laplacian and Matérn kernels, as a matrix or as its product with weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mlfast._data.types import FLOAT64, Floats, Matrix, is_sparse
from mlfast._kernel.formula import RADIAL_KERNELS, Formula, explicit_gamma, kernel_named
from mlfast._kernel.operator import KernelOperator, allocate_matrix
from mlfast._kernel.tiles.planning import PRECISION_OF
from mlfast._runtime.threads import thread_count
from mlfast._validation import (
    check_matrix_or_sparse,
    check_same_columns,
    check_vector,
    column_labels,
)


def kernel_matrix(
    X: ArrayLike | Matrix,
    Y: ArrayLike | Matrix | None = None,
    *,
    kernel: str = "rbf",
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    out: Floats | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Measure how alike every row x of X is to every row y of Y, as the matrix of k(x, y).

    Each entry is within 1e-12 of its true value in float64, and within 1e-5 in float32, on any
    finite input. Entries lie in [0, 1], equal rows give exactly 1, and none is subnormal.

    Examples
    --------
    >>> from mlfast import kernel_matrix
    >>> kernel_matrix([[0, 0], [3, 4]], kernel="matern12", sigma=5).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The points for the rows.
    Y : array-like or sparse matrix of shape (l, n), optional
        The points for the columns. By default X, and the result is then exactly symmetric.
    kernel : "rbf", "laplacian", "matern12", "matern32" or "matern52", default="rbf"
        "rbf" is exp(-γ‖x - y‖²), with γ = 1 / (2σ²). "laplacian" is exp(-γ‖x - y‖₁), with
        γ = 1 / σ. The others are Matérn's kernels of length scale σ, with ν = 1/2, 3/2 and 5/2,
        and the γ of "rbf".
    gamma : float or array-like of shape (n,), optional
        γ, or one for each feature. Give exactly one of `gamma` and `sigma`.
    sigma : float or array-like of shape (n,), optional
        σ, the width of the kernel in the units of X, or one for each feature.
    out : ndarray of shape (m, l), optional
        Where to put the result: C-contiguous, of the result's type, and apart from X and Y.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Returns
    -------
    ndarray of shape (m, l)
        float32 if X and Y both are, and float64 otherwise.
    """
    rows, columns, dtype = _check_sides(X, X if Y is None else Y, n_jobs)
    formula = _formula(kernel, gamma, sigma, rows.shape[1], column_labels(X) or column_labels(Y))
    threads = thread_count(n_jobs)
    shape = (rows.shape[0], columns.shape[0])
    if out is None:
        out = allocate_matrix(shape, dtype)
    else:
        _check_out(out, shape, dtype, X=X, Y=Y)
    operator = KernelOperator(formula, columns, threads, PRECISION_OF[dtype])
    operator.matrix(None if rows is columns else rows, threads, np.asarray(out))
    return out


def kernel_dot(
    X: ArrayLike | Matrix,
    Y: ArrayLike | Matrix,
    weights: ArrayLike,
    *,
    kernel: str = "rbf",
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Sum the weighted similarities of each row of X to the rows of Y.

    The result is `kernel_matrix(X, Y) @ weights`, but the matrix is never stored.

    Examples
    --------
    >>> from mlfast import kernel_dot
    >>> kernel_dot([[0, 0]], [[0, 0], [3, 4]], [1, -1], kernel="laplacian", sigma=[3, 4]).round(3)
    array([0.865])

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The points at which to evaluate the sum.
    Y : array-like or sparse matrix of shape (l, n)
        The points that carry the weights.
    weights : array-like of shape (l,) or (l, t)
        One weight for each row of Y, or t of them.
    kernel : "rbf", "laplacian", "matern12", "matern32" or "matern52", default="rbf"
        The kernel, as in `kernel_matrix`.
    gamma : float or array-like of shape (n,), optional
        γ, or one for each feature. Give exactly one of `gamma` and `sigma`.
    sigma : float or array-like of shape (n,), optional
        σ, the width of the kernel in the units of X, or one for each feature.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Returns
    -------
    ndarray of shape (m,) or (m, t)
        float32 if X, Y and `weights` all are, and float64 otherwise. The kernel's entries have
        the precision that `kernel_matrix` would give them.
    """
    rows, columns, dtype = _check_sides(X, Y, n_jobs)
    formula = _formula(kernel, gamma, sigma, rows.shape[1], column_labels(X) or column_labels(Y))
    threads = thread_count(n_jobs)
    checked = check_vector(weights, "weights", columns.shape[0], allow_matrix=True)
    matrix = checked[:, None] if checked.ndim == 1 else checked
    expansion = KernelOperator(formula, columns, threads, PRECISION_OF[dtype]).expansion(
        matrix, threads
    )
    sums = expansion.dot(None if rows is columns else rows, threads)
    single = getattr(getattr(weights, "dtype", None), "type", None) is np.float32
    return (sums[:, 0] if checked.ndim == 1 else sums).astype(
        dtype if single else FLOAT64, copy=False
    )


def gaussian_kernel(
    X: ArrayLike | Matrix,
    Y: ArrayLike | Matrix | None = None,
    *,
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    out: Floats | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Measure how alike every row x of X is to every row y of Y, by the Gaussian kernel.

    The result is the matrix of exp(-γ‖x - y‖²), with γ = 1 / (2σ²).

    Each entry is within 1e-12 of its true value in float64, and within 1e-5 in float32, on any
    finite input. Entries lie in [0, 1], equal rows give exactly 1, and none is subnormal.

    Examples
    --------
    >>> from mlfast import gaussian_kernel
    >>> gaussian_kernel([[0, 0], [3, 4]], sigma=5).round(3)
    array([[1.   , 0.607],
           [0.607, 1.   ]])

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The points for the rows.
    Y : array-like or sparse matrix of shape (l, n), optional
        The points for the columns. By default X, and the result is then exactly symmetric.
    gamma : float or array-like of shape (n,), optional
        γ, or one for each feature. Give exactly one of `gamma` and `sigma`.
    sigma : float or array-like of shape (n,), optional
        σ, the width of the kernel in the units of X, or one for each feature.
    out : ndarray of shape (m, l), optional
        Where to put the result: C-contiguous, of the result's type, and apart from X and Y.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Returns
    -------
    ndarray of shape (m, l)
        float32 if X and Y both are, and float64 otherwise.
    """
    return kernel_matrix(X, Y, gamma=gamma, sigma=sigma, out=out, n_jobs=n_jobs)


def gaussian_kernel_dot(
    X: ArrayLike | Matrix,
    Y: ArrayLike | Matrix,
    weights: ArrayLike,
    *,
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Sum the weighted Gaussian similarities of each row of X to the rows of Y.

    The result is `gaussian_kernel(X, Y) @ weights`, but the matrix is never stored.

    Examples
    --------
    >>> from mlfast import gaussian_kernel_dot
    >>> gaussian_kernel_dot([[0, 0]], [[0, 0], [3, 4]], [1, -1], sigma=5).round(3)
    array([0.393])

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The points at which to evaluate the sum.
    Y : array-like or sparse matrix of shape (l, n)
        The points that carry the weights.
    weights : array-like of shape (l,) or (l, t)
        One weight for each row of Y, or t of them.
    gamma : float or array-like of shape (n,), optional
        γ, or one for each feature. Give exactly one of `gamma` and `sigma`.
    sigma : float or array-like of shape (n,), optional
        σ, the width of the kernel in the units of X, or one for each feature.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Returns
    -------
    ndarray of shape (m,) or (m, t)
        float32 if X, Y and `weights` all are, and float64 otherwise. The kernel's entries have
        the precision that `gaussian_kernel` would give them.
    """
    return kernel_dot(X, Y, weights, gamma=gamma, sigma=sigma, n_jobs=n_jobs)


def _formula(
    name: object, gamma: object, sigma: object, features: int, labels: list[Any] | None
) -> Formula:
    kind = kernel_named(name, RADIAL_KERNELS)
    return kind(explicit_gamma(kind(), gamma, sigma, features, labels))


def _check_sides(X: Any, Y: Any, n_jobs: int | None) -> tuple[Matrix, Matrix, np.dtype[Any]]:
    rows = check_matrix_or_sparse(X, "X", keep_float32=True, allow_empty=True, n_jobs=n_jobs)
    if Y is X or _is_whole_view(X, Y):
        return rows, rows, rows.dtype
    check_same_columns(column_labels(Y), "Y", column_labels(X), "X")
    columns = check_matrix_or_sparse(Y, "Y", keep_float32=True, allow_empty=True, n_jobs=n_jobs)
    if rows.shape[1] != columns.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, but Y has {columns.shape[1]}.")
    return rows, columns, np.promote_types(rows.dtype, columns.dtype)


def _is_whole_view(X: Any, Y: Any) -> bool:
    are_alike = type(X) is type(Y) is np.ndarray and X.shape == Y.shape
    return are_alike and bool(X.__array_interface__ == Y.__array_interface__)


def _check_out(out: Any, shape: tuple[int, int], dtype: np.dtype[Any], **inputs: Any) -> None:
    if not isinstance(out, np.ndarray) or out.dtype != dtype or out.dtype.char != dtype.char:
        found = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
        raise TypeError(f"out must be a NumPy array of {dtype}, not {found}.")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}.")
    if not out.flags.carray:
        raise ValueError("out must be C-contiguous, aligned and writable.")
    for name, given in inputs.items():
        parts = [getattr(given, part, None) for part in ("data", "indices", "indptr")]
        if any(np.may_share_memory(out, part) for part in (parts if is_sparse(given) else [given])):
            raise ValueError(f"out must not overlap {name}.")
