"""Lazy predictions, transforms and kernels. Each block of rows is computed where it lies."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.array.blockwise import blockwise
from dask.base import is_dask_collection

from mlfast import kernels
from mlfast._data.types import is_sparse
from mlfast._validation import check_matrix_or_sparse
from mlfast.dask._blocks import check_rows, is_frame, shared


def predict(model: Any, X: Any, *, method: str = "predict") -> Any:
    """Return a fitted model's predictions, lazily.

    Parameters
    ----------
    model : estimator or Pipeline
        Any fitted model. It is copied, and each worker receives the copy once.
    X : Dask array or data frame of shape (n_rows, n_features)
        The rows to predict.
    method : str, default "predict"
        The method to call, such as "predict_proba" or "decision_function".

    Returns
    -------
    Dask array, series or data frame
        An array for an array. For a frame, a series or a frame with the same index.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> model = mlfast.LinearRegression().fit([[0], [1]], [1, 3])
    >>> mlfast.dask.predict(model, da.arange(4, chunks=2)[:, None]).compute().round(9)
    array([1., 3., 5., 7.])
    """
    return _by_block(getattr(copy.deepcopy(model), method), check_rows(X), None)


def transform(model: Any, X: Any) -> Any:
    """Return a fitted transformer's features, lazily.

    Parameters
    ----------
    model : transformer or Pipeline
        Any fitted transformer. It is copied, and each worker receives the copy once.
    X : Dask array or data frame of shape (n_rows, n_features)
        The rows to transform.

    Returns
    -------
    Dask array or data frame
        An array for an array. For a frame, a frame with the same index and the model's names.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.from_array([[10.0], [30.0]], chunks=1)
    >>> mlfast.dask.transform(mlfast.dask.fit(mlfast.FeatureScaler(), X), X).compute().tolist()
    [[-1.0], [1.0]]
    """
    X = check_rows(X)
    named = is_frame(X) and hasattr(model, "feature_names_in_")
    return _by_block(
        copy.deepcopy(model).transform, X, model.get_feature_names_out() if named else None
    )


def gaussian_kernel(
    X: Any,
    Y: Any = None,
    *,
    gamma: float | None = None,
    sigma: float | None = None,
    n_jobs: int | None = None,
) -> Any:
    """Return the matrix of exp(−γ ‖x − y‖²), lazily.

    Parameters
    ----------
    X : Dask array or data frame of shape (n_rows, n_features)
        One point for each row of the result.
    Y : array-like, Dask array or data frame of shape (n_columns, n_features), optional
        One point for each column; X by default. Each worker receives an in-memory Y once.
    gamma : float, optional
        γ. Give exactly one of `gamma` and `sigma`.
    sigma : float, optional
        The width: γ = 1 / (2σ²).
    n_jobs : int, optional
        The most threads that one block may use.

    Returns
    -------
    Dask array of shape (n_rows, n_columns)
        It has a block for each pair of a block of X and a block of Y.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.from_array([[0.0], [1.0]], chunks=1)
    >>> mlfast.dask.gaussian_kernel(X, [[0.0]], sigma=1).compute().round(3).tolist()
    [[1.0], [0.607]]
    """
    kernel = partial(kernels.gaussian_kernel, gamma=gamma, sigma=sigma, n_jobs=n_jobs)
    X = _as_array(check_rows(X))
    if Y is not None and not is_dask_collection(Y):
        points = check_matrix_or_sparse(Y, "Y", keep_float32=True, allow_empty=True).copy()
        return _by_block(partial(kernel, Y=points), X, None)
    Y = X if Y is None else _as_array(check_rows(Y, "Y"))
    meta = kernel(_probe(X), _probe(Y))[:0, :0]
    pairs: Any = blockwise
    return pairs(kernel, "ij", X, "ik", Y, "jl", concatenate=True, align_arrays=False, meta=meta)


def _as_array(X: Any) -> Any:
    if not is_frame(X):
        return X
    # The lengths of an array's blocks may be unknown, but not their type.
    return X.astype(check_matrix_or_sparse(_probe(X), keep_float32=True).dtype).to_dask_array()


def _probe(X: Any) -> Any:
    """Return a made-up row like those of X, which shows a result's type and any wrong column."""
    if is_frame(X):
        return X._meta_nonempty.iloc[:1]
    row = np.zeros((1, X.shape[1]), X.dtype)
    return type(X._meta)(row) if is_sparse(X._meta) else row


def _by_block(function: Callable[[Any], Any], X: Any, names: Any) -> Any:
    probe = _probe(X)
    empty = _plain(function(probe))[:0]
    job = shared((function, empty, names))
    if is_frame(X):
        meta = _labelled(empty, probe.index[:0], names)
        return X.map_partitions(_frame_block, job, meta=meta, enforce_metadata=False)
    if empty.ndim == 1:
        return X.map_blocks(_array_block, job, drop_axis=1, meta=empty)
    return X.map_blocks(_array_block, job, chunks=(X.chunks[0], empty.shape[1:]), meta=empty[:, :0])


def _array_block(X: Any, job: Any) -> Any:
    function, empty, _ = job.value
    return _plain(function(X)) if X.shape[0] else empty


def _frame_block(X: Any, job: Any) -> Any:
    return _labelled(_array_block(X, job), X.index, job.value[2])


def _plain(result: Any) -> Any:
    return result if is_sparse(result) else np.asarray(result)


def _labelled(values: Any, index: Any, names: Any) -> Any:
    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index, names)
