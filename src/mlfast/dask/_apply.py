"""Lazy predictions, transforms and kernels. Each block of rows is computed where it lies."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.array.blockwise import blockwise
from dask.base import is_dask_collection
from numpy.typing import ArrayLike

from mlfast import kernels
from mlfast._data.types import is_sparse
from mlfast._validation import (
    check_matrix,
    check_matrix_or_sparse,
    check_same_columns,
    column_labels,
    in_column_order,
)
from mlfast.dask._blocks import check_rows, shared
from mlfast.dask._graph import is_frame, wait_for_scheduler


def predict(model: Any, X: Any, *, method: str = "predict") -> Any:
    """Return a fitted model's predictions, lazily.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> model = mlfast.LinearRegression().fit([[0], [1]], [1, 3])
    >>> mlfast.dask.predict(model, da.arange(4, chunks=2)[:, None]).compute().round(9)
    array([1., 3., 5., 7.])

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
    """
    wait_for_scheduler(X)
    return _by_block(getattr(copy.deepcopy(model), method), check_rows(X), None)


def transform(model: Any, X: Any) -> Any:
    """Return a fitted transformer's features, lazily.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.from_array([[10.0], [30.0]], chunks=1)
    >>> mlfast.dask.transform(mlfast.dask.fit(mlfast.FeatureScaler(), X), X).compute().tolist()
    [[-1.0], [1.0]]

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
    """
    wait_for_scheduler(X)
    X, names = check_rows(X), None
    if is_frame(X) and hasattr(model, "feature_names_in_"):
        with suppress(AttributeError):  # a step such as FunctionTransformer may name nothing
            names = model.get_feature_names_out()
    return _by_block(copy.deepcopy(model).transform, X, names)


def gaussian_kernel(
    X: Any,
    Y: Any = None,
    *,
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Any:
    """Measure how alike the rows of two large tables are, as a lazy matrix of exp(−γ ‖x − y‖²).

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.from_array([[0.0], [1.0]], chunks=1)
    >>> mlfast.dask.gaussian_kernel(X, [[0.0]], sigma=1).compute().round(3).tolist()
    [[1.0], [0.607]]

    Parameters
    ----------
    X : Dask array or data frame of shape (n_rows, n_features)
        One point for each row of the result.
    Y : array-like, Dask array or data frame of shape (n_columns, n_features), optional
        One point for each column; X by default. Each worker receives an in-memory Y once.
    gamma : float or array-like of shape (n_features,), optional
        γ, or one for each feature. Give exactly one of `gamma` and `sigma`.
    sigma : float or array-like of shape (n_features,), optional
        The width, or one for each feature: γ = 1 / (2σ²).
    n_jobs : int, optional
        The most threads that one block may use.

    Returns
    -------
    Dask array of shape (n_rows, n_columns)
        It has a block for each pair of a block of X and a block of Y.
    """
    wait_for_scheduler(X, Y)
    labels = column_labels(X) or column_labels(Y)
    gamma = in_column_order(gamma, "gamma", labels)
    sigma = in_column_order(sigma, "sigma", labels)
    kernel = partial(kernels.gaussian_kernel, gamma=gamma, sigma=sigma, n_jobs=n_jobs)
    check_same_columns(column_labels(Y), "Y", column_labels(X), "X")
    X = _as_array(check_rows(X), "X")
    if Y is not None and not is_dask_collection(Y):
        points = check_matrix_or_sparse(Y, "Y", keep_float32=True, allow_empty=True).copy()
        return _by_block(partial(kernel, Y=points), X, None)
    Y = X if Y is None else _as_array(check_rows(Y, "Y"), "Y")
    meta = kernel(_made_up_row(X), _made_up_row(Y))[:0, :0]
    pairs: Any = blockwise
    return pairs(kernel, "ij", X, "ik", Y, "jl", concatenate=True, align_arrays=False, meta=meta)


def _as_array(X: Any, name: str) -> Any:
    """Return a frame as an array of floats. Its blocks are checked while they still have names."""
    return (
        _by_block(partial(check_matrix, name=name, keep_float32=True), X, None).to_dask_array()
        if is_frame(X)
        else X
    )


def _made_up_row(X: Any) -> Any:
    if is_frame(X):
        return X._meta_nonempty.iloc[:1]
    row = np.zeros((1, X.shape[1]), X.dtype)
    return type(X._meta)(row) if is_sparse(X._meta) else row


def _trial(function: Callable[[Any], Any], X: Any) -> tuple[Any, Any]:
    """Return one row and its result, which shows the type and the width of all results.

    A made-up row costs nothing. Only if the model refuses that, as an encoder would, is one read.
    """
    with suppress(Exception), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        row = _made_up_row(X)
        return row, function(row)
    for block in X.to_delayed() if is_frame(X) else X.to_delayed().ravel():
        row = (block.head(1) if is_frame(X) else block[:1]).compute()
        if row.shape[0]:
            break
    return row, function(row)


def _by_block(function: Callable[[Any], Any], X: Any, names: Any) -> Any:
    row, result = _trial(function, X)
    if is_frame(X):
        meta = _labelled(result, row.index, names).iloc[:0]
        job = shared((function, meta, names))
        return X.map_partitions(_frame_block, job, meta=meta, enforce_metadata=False)
    empty = _plain(result)[:0]
    job = shared((function, empty))
    if empty.ndim == 1:
        return X.map_blocks(_array_block, job, drop_axis=1, meta=empty)
    return X.map_blocks(_array_block, job, chunks=(X.chunks[0], empty.shape[1:]), meta=empty[:, :0])


def _array_block(X: Any, job: Any) -> Any:
    function, empty = job.value
    return _plain(function(X)) if X.shape[0] else empty


def _frame_block(X: Any, job: Any) -> Any:
    function, empty, names = job.value
    return _labelled(function(X), X.index, names) if len(X) else empty


def _plain(result: Any) -> Any:
    return result if is_sparse(result) else np.asarray(result)


def _labelled(result: Any, index: Any, names: Any) -> Any:
    if isinstance(result, pd.DataFrame):
        return result.set_axis(index)
    values = result.toarray() if is_sparse(result) else np.asarray(result)
    if values.ndim == 2:
        return pd.DataFrame(values, index, names)
    series = pd.Series(values, index)
    # From an empty column of objects, Dask could not tell that it is to hold text.
    return (
        series.astype("string") if series.dtype == object and isinstance(values[0], str) else series
    )
