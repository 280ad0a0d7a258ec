"""Fit an estimator on rows that are held in blocks elsewhere, such as on a cluster.

An estimator that needs one pass has three methods: `_summarise(X, y, sample_weight)` checks a block
and returns its summary, or None if it has no weight; `_merge(summaries)`; and
`_fit_summary(summary)`. One that needs more passes has `_fit_blocks(blocks)`, and makes them itself
with the functions here.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from mlfast._data.rows import stack_rows
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.kernel_parameters import SplitMatrix
from mlfast._estimator.landmark_parameter import resolve_landmarks
from mlfast._kernel.formula import Formula
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models import streamed
from mlfast._solvers.kernel_models.landmark_choice import sample_size
from mlfast._validation import (
    IN_PLACE,
    check_integer,
    check_labels,
    check_matrix_or_sparse,
    check_sample_weight,
    check_vector,
    distinct_labels,
    read_labels,
    realigned,
)


class Blocks(Protocol):
    """X, y and the weights, cut at the same rows, and not yet checked."""

    n_features: int
    labels: list[Any] | None

    def reduce(
        self, summarise: Callable[..., Any], merge: Callable[[list[Any]], Any], finish: Any = None
    ) -> Any:
        """Return the merge of `summarise(index, X, y, weights)`, or what `finish` makes of it."""


def fit_blocks(model: Any, blocks: Blocks) -> None:
    """Set the model's fitted attributes. This is the body of an `atomic_fit`."""
    if getattr(model, "warm_start", False) and model.__sklearn_is_fitted__():
        model._check_column_labels(blocks.labels)
    model._record_columns(blocks.n_features, blocks.labels)
    if hasattr(model, "_fit_blocks"):
        model._fit_blocks(blocks)
    else:
        blank = clone(model)
        model._fit_summary(blocks.reduce(lambda _, *rows: blank._summarise(*rows), blank._merge))


def require_landmarks(model: Any) -> None:
    if isinstance(model.landmarks, str):
        raise ValueError(
            f"{type(model).__name__} on Dask needs landmarks= a count or an array of points, "
            f"not {model.landmarks!r}: an exact model keeps every row."
        )


class MappedBlocks:
    """Blocks whose X and y pass through a function each, where they lie."""

    def __init__(
        self, blocks: Blocks, of_X: Callable[[Any], Any], of_y: Callable[[Any], Any]
    ) -> None:
        self._blocks, self._functions = blocks, (of_X, of_y)
        self.n_features = blocks.n_features
        self.labels: list[Any] | None = None

    def reduce(
        self, summarise: Callable[..., Any], merge: Callable[[list[Any]], Any], finish: Any = None
    ) -> Any:
        of_X, of_y = self._functions
        return self._blocks.reduce(
            lambda index, X, y, weights: summarise(index, of_X(X), of_y(y), weights), merge, finish
        )


def split_matrix(blocks: Blocks) -> SplitMatrix:
    """Return the weighted rows of X, from which to choose γ."""

    def reduce_rows(summarise: Callable[..., Any], merge: Callable[[list[Any]], Any]) -> Any:
        return blocks.reduce(lambda _, X, y, w: summarise(*_check_block(X, w, finite=True)), merge)

    return SplitMatrix((None, blocks.n_features), reduce_rows)


def survey(
    blocks: Blocks, landmarks: Any, kernel: Formula, seed: int, labelled: bool, n_jobs: int | None
) -> tuple[Matrix, NDArray[Any]]:
    """Check X, and return the landmarks and any distinct labels. No other row comes back."""
    size, labels = 0, blocks.labels
    if not hasattr(landmarks, "__len__"):
        size = sample_size(check_integer(landmarks, "landmarks", at_least=1))

    def choose(whole: _Sample) -> tuple[Matrix, NDArray[Any]]:
        _require_weight(whole)
        rng, threads = np.random.default_rng(seed), thread_count(n_jobs)
        points = resolve_landmarks(landmarks, labels, kernel, whole.X, whole.weights, rng, threads)
        return points, whole.labels

    sample = partial(_sample, size, seed, labelled)
    points, distinct = blocks.reduce(sample, partial(_merge, size), choose)
    return points, distinct


def sample_rows(
    blocks: Blocks, size: int, seed: int, labelled: bool
) -> tuple[Matrix, NDArray[Any], Doubles, NDArray[Any]]:
    """Check the rows. Return X, y and the weights of a random few, and any distinct labels."""
    whole = blocks.reduce(partial(_sample, size, seed, labelled), partial(_merge, size))
    _require_weight(whole)
    return whole.X, whole.y, whole.weights, whole.labels


def split_classes(blocks: Blocks) -> NDArray[Any]:
    """Return the sorted classes in y, of which there are at least two."""
    labels = blocks.reduce(
        lambda _, X, y, weights: distinct_labels(read_labels(y, X.shape[0])),
        lambda parts: distinct_labels(np.concatenate(parts)),
    )
    return check_labels(labels.repeat(2), 2 * len(labels))[0]


class SplitRows(NamedTuple):
    """The `Summable` of the landmark solvers, over blocks that `survey` has checked."""

    blocks: Blocks
    classes: NDArray[Any] | None

    def sum(self, function: Callable[..., streamed.Sums], /, *args: Any) -> Any:
        classes = self.classes

        def summarise(index: int, X: Any, y: Any, weights: Any) -> Any:
            X, weights = _check_block(X, weights, finite=False)
            if classes is None:
                y = check_vector(y, "y", allow_matrix=True)
            else:
                y = np.searchsorted(classes, np.ravel(np.asarray(y)))
            return streamed.Rows(X, y, weights).sum(function, *realigned(args))

        return self.blocks.reduce(summarise, partial(reduce, streamed.add))


class _Sample(NamedTuple):
    """The rows of least random `keys`, with the distinct labels and the count of all rows."""

    keys: Doubles
    X: Any
    y: NDArray[Any]
    weights: Doubles
    labels: NDArray[Any]
    weighted_rows: int


def _require_weight(whole: _Sample) -> None:
    if not whole.weighted_rows:
        raise ValueError("sample_weight is zero for every row: at least one must be positive.")


def _check_block(X: Any, weights: Any, finite: bool) -> tuple[Matrix, Doubles | None]:
    X = check_matrix_or_sparse(X, "X", **IN_PLACE | {"finite": finite})
    return X, check_sample_weight(weights, X.shape[0], allow_all_zero=True)


def _sample(size: int, seed: int, labelled: bool, index: int, X: Any, y: Any, weights: Any) -> Any:
    X, weights = _check_block(X, weights, finite=True)
    y = read_labels(y, X.shape[0]) if labelled else check_vector(y, "y", allow_matrix=True)
    labels = distinct_labels(y) if labelled else np.empty(0)
    weights = np.ones(X.shape[0]) if weights is None else weights
    rows = np.flatnonzero(weights)
    keys = np.random.default_rng([seed, index]).random(len(rows))
    chosen = _least(keys, size)
    taken = rows[chosen]
    return _Sample(keys[chosen], X[taken], y[taken], weights[taken], labels, len(rows))


def _merge(size: int, parts: list[_Sample]) -> _Sample:
    keys, samples, y, weights, labels, counts = zip(*parts, strict=True)
    chosen = _least(np.concatenate(keys), size)
    X = stack_rows(samples)
    distinct = distinct_labels(np.concatenate(labels))
    return _Sample(
        np.concatenate(keys)[chosen],
        X[chosen],
        np.concatenate(y)[chosen],
        np.concatenate(weights)[chosen],
        distinct,
        sum(counts),
    )


def _least(keys: Doubles, size: int) -> NDArray[np.intp]:
    return np.arange(len(keys)) if len(keys) <= size else np.sort(keys.argpartition(size)[:size])
