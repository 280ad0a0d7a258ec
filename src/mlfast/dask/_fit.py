"""`fit`: what each estimator needs from a block of rows, and how it is fitted from the merge."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from dask.delayed import delayed
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone

from mlfast._data.statistics import ColumnStatistics, column_statistics, merge_statistics
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._estimator.base import Estimator, atomic_fit
from mlfast._estimator.landmark_parameter import resolve_landmarks
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models import streamed
from mlfast._solvers.kernel_models.landmark_choice import sample_size
from mlfast._validation import (
    MAX_CLASSES,
    check_integer,
    check_labels,
    check_matrix_or_sparse,
    check_random_state,
    check_sample_weight,
    check_vector,
)
from mlfast.dask._blocks import Blocks, shared
from mlfast.kernel_models import KernelLogisticRegression, KernelRidge
from mlfast.linear import GradientDescentRegressor, LinearRegression, Ridge, check_streamed_width
from mlfast.scaler import FeatureScaler

Model = TypeVar("Model", bound=Estimator)

IN_PLACE = {"keep_float32": True, "any_strides": True}


def fit(estimator: Model, X: Any, y: Any = None, sample_weight: Any = None) -> Model:
    """Fit an estimator on Dask collections, with whichever scheduler is active.

    The scaler and the linear models read the rows once. The kernel models read them once for each
    iteration, so persist X and y first if they fit in the workers' memory.

    Parameters
    ----------
    estimator : estimator
        `FeatureScaler`, `LinearRegression`, `Ridge` or `GradientDescentRegressor`; or `KernelRidge`
        or `KernelLogisticRegression` whose `landmarks` is a count or an array.
    X : Dask array or data frame of shape (n_rows, n_features)
        The training rows, in blocks of any sizes, known or not.
    y : Dask array, series or data frame, or array-like, optional
        The targets or labels, matched with X by position.
    sample_weight : Dask array or series, or array-like, optional
        How many times each row counts.

    Returns
    -------
    estimator
        The same estimator, fitted. It holds nothing of Dask's.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.random.default_rng(0).normal(size=(1000, 2), chunks=(300, 2))
    >>> model = mlfast.dask.fit(mlfast.LinearRegression(), X, 3 * X[:, 0] - X[:, 1])
    >>> model.coef_.round(9)
    array([ 3., -1.])
    """
    _fit(estimator, X, y, sample_weight)
    return estimator


def _fit(estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
    if isinstance(estimator, FeatureScaler):
        atomic_fit(_fit_scaler)(estimator, X, None, sample_weight)
    elif isinstance(estimator, LinearRegression | Ridge | GradientDescentRegressor):
        atomic_fit(_fit_linear)(estimator, X, y, sample_weight)
    elif isinstance(estimator, KernelRidge | KernelLogisticRegression):
        atomic_fit(_fit_on_landmarks)(estimator, X, y, sample_weight)
    else:
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted on Dask. For a kernel model, use "
            "KernelRidge or KernelLogisticRegression with landmarks=; otherwise FeatureScaler, "
            "LinearRegression, Ridge or GradientDescentRegressor. Fit a Pipeline step by step. Or "
            "fit on a sample in memory, and apply the model with mlfast.dask.predict."
        )


def _open(model: Any, X: Any, y: Any, sample_weight: Any) -> Blocks:
    blocks = Blocks(X, y, sample_weight)
    if getattr(model, "warm_start", False) and model.__sklearn_is_fitted__():
        model._check_column_labels(blocks.labels)
    model._record_columns(blocks.n_features, blocks.labels)
    return blocks


def _check_block(X: Any, weights: Any, finite: bool) -> tuple[Matrix, Doubles | None]:
    X = check_matrix_or_sparse(X, "X", finite=finite, **IN_PLACE)
    return X, check_sample_weight(weights, X.shape[0], allow_all_zero=True)


def _realigned(value: Any) -> Any:
    """Return arrays, or tuples of them, fit for native code: a network buffer may be unaligned."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_realigned, value))
    if is_sparse(value):
        return check_matrix_or_sparse(value, "X", keep_float32=True, allow_empty=True)
    return np.require(value, requirements="A") if isinstance(value, np.ndarray) else value


def _fit_scaler(model: FeatureScaler, X: Any, y: None, sample_weight: Any) -> None:
    blocks = _open(model, X, y, sample_weight)
    _fit_summaries(model, blocks)


def _fit_linear(model: Any, X: Any, y: Any, sample_weight: Any) -> None:
    model._check_y_given(y, single=False)
    blocks = _open(model, X, y, sample_weight)
    check_streamed_width(blocks.n_features)
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    vector, direct = len(shape) == 1, not isinstance(model, GradientDescentRegressor)
    # The parameters are checked before the rows are read.
    model._objective() if direct else model._settings(1 if vector else shape[1])
    _fit_summaries(model, blocks)


def _fit_summaries(model: Any, blocks: Blocks) -> None:
    blank = clone(model)
    total = blocks.reduce(partial(_summary, blank), blank._merge).compute()
    model._fit_summary(_realigned(total))


def _summary(model: Any, index: int, X: Any, y: Any, weights: Any) -> Any:
    return model._summarise(X, y, weights)


class _Survey(NamedTuple):
    """What a kernel model needs before it can start. The sample is the rows of least `keys`."""

    statistics: ColumnStatistics
    labels: NDArray[Any]
    keys: Doubles
    sample: Any
    weights: Doubles


class _RemoteRows(NamedTuple):
    """The `Summable` of the landmark solvers, over Dask blocks."""

    blocks: Blocks
    classes: NDArray[Any] | None

    def sum(self, function: Callable[..., streamed.Sums], /, *args: Any) -> Any:
        summarise = partial(_sums, function, args, self.classes)
        return _realigned(self.blocks.reduce(summarise, partial(reduce, streamed.add)).compute())


def _fit_on_landmarks(model: Any, X: Any, y: Any, sample_weight: Any) -> None:
    if isinstance(model.landmarks, str):
        raise ValueError(
            f"{type(model).__name__} on Dask needs landmarks= a count or an array of points, not "
            f"{model.landmarks!r}: an exact model keeps every row."
        )
    model._check_y_given(y, single=False)
    blocks = _open(model, X, y, sample_weight)
    size = 0
    if not hasattr(model.landmarks, "__len__"):
        size = sample_size(check_integer(model.landmarks, "landmarks", at_least=1))
    seed = int(check_random_state(model.random_state).integers(2**63))
    classifier = isinstance(model, KernelLogisticRegression)
    survey = blocks.reduce(
        partial(_survey, size, seed, classifier, model.n_jobs), partial(_merge_surveys, size)
    )
    plan = delayed(_plan)(shared(clone(model)), seed, survey).compute()
    kernel, landmarks, labels = _realigned(plan)
    classes = check_labels(labels.repeat(2), 2 * len(labels))[0] if classifier else None
    model._fit_rows(_RemoteRows(blocks, classes), kernel, landmarks, classes)


def _survey(
    size: int,
    seed: int,
    classifier: bool,
    n_jobs: int | None,
    index: int,
    X: Any,
    y: Any,
    weights: Any,
) -> _Survey:
    X, weights = _check_block(X, weights, finite=True)
    statistics = column_statistics(X, weights, thread_count(n_jobs))
    weights = np.ones(X.shape[0]) if weights is None else weights
    rows = np.flatnonzero(weights)
    keys = np.random.default_rng([seed, index]).random(len(rows))
    chosen = _least(keys, size)
    labels = _distinct(y) if classifier else np.empty(0)
    return _Survey(statistics, labels, keys[chosen], X[rows[chosen]], weights[rows[chosen]])


def _merge_surveys(size: int, parts: list[_Survey]) -> _Survey:
    statistics, labels, keys, samples, weights = zip(*parts, strict=True)
    chosen = _least(np.concatenate(keys), size)
    stacked = sparse.vstack(samples, "csr") if any(map(is_sparse, samples)) else np.vstack(samples)
    return _Survey(
        merge_statistics(statistics),
        _distinct(np.concatenate(labels)),
        np.concatenate(keys)[chosen],
        stacked[chosen],
        np.concatenate(weights)[chosen],
    )


def _least(keys: Doubles, size: int) -> NDArray[np.intp]:
    return np.arange(len(keys)) if len(keys) <= size else np.sort(keys.argpartition(size)[:size])


def _distinct(y: Any) -> NDArray[Any]:
    """Return the labels in a block, which may lack some classes, or all but one."""
    labels = np.asarray(y)
    try:
        distinct = np.unique(labels)
    except TypeError:
        distinct = None
    if distinct is None or len(distinct) > MAX_CLASSES or labels.size != len(labels):
        return check_labels(y, len(labels))[0]  # which says what is wrong
    return distinct


def _plan(model: Any, seed: int, survey: _Survey) -> tuple[Any, Matrix, NDArray[Any]]:
    """Return the kernel, the landmarks and the labels. It runs on a worker, beside the sample."""
    model, statistics = model.value, survey.statistics
    if not statistics.weight.any():
        raise ValueError("sample_weight is zero for every row: at least one must be positive.")
    # Two rows with the variances of the whole give its γ. Only "scale" looks at the means too.
    means = (statistics.anchor - statistics.anchor.mean()) + statistics.offset
    stand_in = means * (model.gamma == "scale") + np.outer([-1, 1], statistics.std)
    kernel, rng = model._resolve_kernel(stand_in, None), np.random.default_rng(seed)
    threads = thread_count(model.n_jobs)
    points = resolve_landmarks(
        model.landmarks, None, kernel, survey.sample, survey.weights, rng, threads
    )
    return kernel, points, survey.labels


def _sums(
    function: Callable[..., streamed.Sums],
    args: tuple[Any, ...],
    classes: NDArray[Any] | None,
    index: int,
    X: Any,
    y: Any,
    weights: Any,
) -> Any:
    X, weights = _check_block(X, weights, finite=False)  # the survey has seen every value
    if classes is None:
        y = check_vector(y, "y", allow_matrix=True)
    else:
        y = np.searchsorted(classes, np.ravel(np.asarray(y)))
    return streamed.Rows(X, y, weights).sum(function, *_realigned(args))
