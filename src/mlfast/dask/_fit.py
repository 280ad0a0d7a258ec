"""`fit`: open Dask collections as blocks of rows, and hand them to an estimator that takes them."""

from typing import Any, TypeVar

from sklearn.utils import get_tags

from mlfast._estimator.base import Estimator, atomic_fit
from mlfast._estimator.blocks import fit_blocks
from mlfast._estimator.linear_model import check_streamed_width
from mlfast.dask._blocks import DaskBlocks, names_columns
from mlfast.kernel_models import KernelLogisticRegression, KernelRidge
from mlfast.linear import GradientDescentRegressor, LinearRegression, Ridge
from mlfast.linear_classifiers import LogisticRegression
from mlfast.scaler import FeatureScaler
from mlfast.self_tuning import KernelClassifier, KernelRegressor

Model = TypeVar("Model", bound=Estimator)

LINEAR = (LinearRegression, Ridge, GradientDescentRegressor)
ON_LANDMARKS = (KernelRidge, KernelLogisticRegression, KernelRegressor, KernelClassifier)


def fit(estimator: Model, X: Any, y: Any = None, sample_weight: Any = None) -> Model:
    """Fit an estimator to a table too large for memory, on whichever Dask scheduler is active.

    The scaler and the linear regressions read the rows once. The other models read them once for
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
        `FeatureScaler`, `LinearRegression`, `Ridge`, `GradientDescentRegressor` or
        `LogisticRegression`; or `KernelRidge`, `KernelLogisticRegression`, `KernelRegressor` or
        `KernelClassifier` whose `landmarks` is a count or an array.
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
    if not isinstance(estimator, (FeatureScaler, *LINEAR, LogisticRegression, *ON_LANDMARKS)):
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted on Dask. For a kernel model, use "
            "KernelRidge or KernelLogisticRegression with landmarks=; otherwise FeatureScaler, "
            "LinearRegression, Ridge, GradientDescentRegressor or LogisticRegression. Fit a "
            "Pipeline step by step. Or fit on a sample in memory, and apply the model with "
            "mlfast.dask.predict."
        )
    atomic_fit(_fit)(estimator, X, y, sample_weight)
    return estimator


def _fit(model: Estimator, X: Any, y: Any, sample_weight: Any) -> None:
    if get_tags(model).target_tags.required:
        model._check_y_given(y, single=False)
    elif not names_columns(y, X):
        y = None
    blocks = DaskBlocks(X, y, sample_weight)
    if isinstance(model, LINEAR):
        check_streamed_width(blocks.n_features)
    fit_blocks(model, blocks)
