"""`fit`: open Dask collections as blocks of rows, and hand them to an estimator that takes them."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from mlfast._data.source import Rows
from mlfast._estimator.base import Estimator, atomic_fit
from mlfast._estimator.glm import GeneralisedLinearModel
from mlfast._estimator.tuning.base import SelfTuningModel
from mlfast._validation import check_vector, read_labels
from mlfast._validation.raw_columns import read_table
from mlfast.dask._blocks import DaskBlocks, Reader, names_columns
from mlfast.dask._classes import encode_classes
from mlfast.dask._graph import wait_for_scheduler
from mlfast.kernel_models import KernelLogisticRegression, KernelRidge
from mlfast.lasso import ElasticNet
from mlfast.linear import GradientDescentRegressor, LinearRegression, Ridge
from mlfast.linear_classifiers import LogisticRegression
from mlfast.ridge_classifiers import RidgeClassifier
from mlfast.scaler import FeatureScaler
from mlfast.self_tuning import KernelClassifier, KernelRegressor

Model = TypeVar("Model", bound=Estimator)

# These check the values of X themselves, in their one pass.
ONE_PASS = (FeatureScaler, LinearRegression, Ridge, GradientDescentRegressor, ElasticNet)
OTHER_LINEAR = (LogisticRegression, RidgeClassifier, GeneralisedLinearModel)
ON_LANDMARKS = (KernelRidge, KernelLogisticRegression, KernelRegressor, KernelClassifier)
# The kinds and the levels of a raw table's columns are read from this many rows.
SCHEMA_ROWS = 100_000


def fit(estimator: Model, X: Any, y: Any = None, sample_weight: Any = None) -> Model:
    """Fit an estimator to a table too large for memory, on whichever Dask scheduler is active.

    The scaler and least squares read the rows once. The other models read them once for
    each iteration, so persist the table first if it fits in the workers' memory.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.random.default_rng(0).normal(size=(1000, 2), chunks=(300, 2))
    >>> model = mlfast.dask.fit(mlfast.LinearRegression(), X, 3 * X[:, 0] - X[:, 1])
    >>> model.coef_.round(9)
    array([ 3., -1.])

    Parameters
    ----------
    estimator : estimator
        `FeatureScaler`, or any linear model but `LinearSVC`, `QuantileRegressor` and the searches;
        or `KernelRidge`, `KernelLogisticRegression`, `KernelRegressor` or `KernelClassifier` whose
        `landmarks` is a count or an array.
    X : Dask array or data frame of shape (n_rows, n_features)
        The training rows, in blocks of any sizes, known or not.
    y : str, list of str, Dask array, series or data frame, or array-like, optional
        The targets or labels. Best is the name of a column of X, or a list of names: those columns
        are then not features. Anything else is matched with X by position.
    sample_weight : str, Dask array or series, or array-like, optional
        How many times each row counts, or the name of the column of X that says so.

    Returns
    -------
    estimator
        The same estimator, fitted. It holds nothing of Dask's.
    """
    if not isinstance(estimator, (*ONE_PASS, *OTHER_LINEAR, *ON_LANDMARKS)):
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted on Dask. For a kernel model, use "
            "KernelRidge or KernelLogisticRegression with landmarks=; otherwise FeatureScaler, or "
            "any linear model but LinearSVC, QuantileRegressor and the searches. Fit a Pipeline "
            "step by step. Or fit on a sample in memory, and apply the model with "
            "mlfast.dask.predict."
        )
    wait_for_scheduler(X, y, sample_weight)
    atomic_fit(_fit)(estimator, X, y, sample_weight)
    return estimator


def _fit(model: Estimator, X: Any, y: Any, sample_weight: Any) -> None:
    if isinstance(model, ON_LANDMARKS):
        _require_landmarks(model)
    if get_tags(model).target_tags.required:
        model._check_y_given(y, single=False)
    elif not names_columns(y, X):
        y = None
    reader = Reader(_target_reader(model), not isinstance(model, ONE_PASS), model.n_jobs)
    blocks = DaskBlocks(X, y, sample_weight, reader)
    if getattr(model, "warm_start", False) and model.__sklearn_is_fitted__():
        model._check_column_labels(blocks.labels)
    model._record_columns(blocks.n_features, blocks.labels)
    roles: list[Any] = []
    if isinstance(model, SelfTuningModel):
        schema, *roles = model._learn_schema(read_table(blocks.sample(SCHEMA_ROWS)))
        blocks.read_by(schema)
    if is_classifier(model):
        model._fit_rows(*encode_classes(Rows(blocks), model.class_weight), *roles)
    else:
        model._fit_rows(Rows(blocks), *roles)


def _require_landmarks(model: Estimator) -> None:
    if isinstance(model.landmarks, str):
        raise ValueError(
            f"{type(model).__name__} on Dask needs landmarks= a count or an array of points, "
            f"not {model.landmarks!r}: an exact model keeps every row."
        )


def _target_reader(model: Estimator) -> Callable[[Any, int], NDArray[Any]]:
    tags = get_tags(model).target_tags
    if is_classifier(model):
        return read_labels
    if tags.required:
        return lambda y, n_rows: check_vector(y, "y", n_rows, allow_matrix=tags.multi_output)
    return lambda _, n_rows: np.empty((n_rows, 0))
