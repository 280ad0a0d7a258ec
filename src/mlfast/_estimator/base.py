"""What every estimator shares: scikit-learn's protocol, at a cost of microseconds.

A fit works on a draft of the estimator, and one assignment publishes it. So a model is always the
whole result of one fit, whatever fails or is interrupted.

scikit-learn has no type annotations. Its classes are subclassed here and nowhere else.
"""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OutlierMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError

from mlfast._data.types import Floats, Matrix
from mlfast._estimator.drafts import freeze_arrays, open_draft, publish_draft, set_attribute
from mlfast._estimator.progress import UNWATCHED, Progress, WatchedProgress, caller_level
from mlfast._model.state import State
from mlfast._runtime.budget import DEFAULT_MIB, with_working_memory
from mlfast._runtime.pool import on_own_core
from mlfast._sklearn.protocol import CALLBACKS, FIT_IN_PROGRESS, AutoRequestMixin
from mlfast._storage.migrations import FORMAT_VERSION, check_format, migrate
from mlfast._validation import (
    check_labels,
    check_matrix,
    check_matrix_or_sparse,
    check_same_columns,
    check_vector,
    column_labels,
)

Method = TypeVar("Method", bound=Callable[..., Any])
Derived = TypeVar("Derived")
Model = TypeVar("Model", bound="Estimator")

# What belongs to a fit in progress, and so to no copy of the estimator.
TRANSIENT = ("_progress", *FIT_IN_PROGRESS)
# The attributes that describe the columns of X.
COLUMNS = ("n_features_in_", "_column_labels", "feature_names_in_")


def atomic_fit(fit: Method) -> Method:
    """Decorate `fit`: it starts unfitted, unless `warm_start` is set, and takes effect at its end.

    The method sets attributes on `self` as usual. `max_time`, `verbose` and callbacks are served
    here: an iterative fit hands `self._progress.watcher` to its solver, and ends with
    `self._conclude(converged, advice)`.
    """
    return _on_draft(fit, resume=False)


def atomic_update(partial_fit: Method) -> Method:
    """Decorate `partial_fit`. It sees the fitted attributes, and must replace, not modify, them."""
    return _on_draft(partial_fit, resume=True)


def _on_draft(method: Method, resume: bool) -> Method:
    @functools.wraps(method)
    def publish(self: "Estimator", /, *args: Any, **kwargs: Any) -> "Estimator":
        draft, settings = open_draft(self, resume)
        state = draft.__dict__
        unwatched = state.get("max_time") is None and state.get("verbose", 0) == 0
        memory = get_config()["working_memory"]
        if not unwatched or CALLBACKS in state:
            draft._progress = WatchedProgress(draft)
            with_working_memory(memory, draft._progress.run, method, args, kwargs)
            del draft._progress
        elif memory != DEFAULT_MIB:
            with_working_memory(memory, on_own_core, method, (draft, *args), kwargs)
        else:
            on_own_core(method, (draft, *args), kwargs)
        publish_draft(self, draft, settings)
        return self

    return cast(Method, publish)


@contextmanager
def fitted_copy(template: Model, columns: dict[str, Any]) -> Iterator[Model]:
    """Yield a copy of an estimator, to adopt a fit that was made for it to these `COLUMNS`."""
    draft, settings = open_draft(template, False)
    draft.__dict__.update(columns)
    yield draft
    publish_draft(draft, draft, settings)


def unlabelled(n_features: int) -> dict[str, Any]:
    """Return the `COLUMNS` of an array."""
    return {"n_features_in_": n_features, "_column_labels": None}


class Estimator(CallbackSupportMixin, BaseEstimator, AutoRequestMixin):  # type: ignore[misc]
    """Base of every estimator."""

    n_jobs: int | None = None
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    _cache: dict[str, Any]
    _progress: Progress = UNWATCHED

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    __setattr__ = set_attribute

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in TRANSIENT}
        if "_cache" in state:
            state["_cache"] = {}
        return state | {"_format": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        try:
            version = check_format(self.__dict__.pop("_format", 1))
        except ValueError as error:
            raise ValueError(f"Cannot unpickle this {type(self).__name__}: {error}.") from None
        if version < FORMAT_VERSION:
            fitted = {name: self.__dict__.pop(name) for name in self._fitted_state()}
            self.__dict__ = _default_parameters(type(self)) | self.__dict__
            self._restore(migrate(fitted, version))

    @classmethod
    def _check_state(cls, state: State) -> None:
        """Check every attribute that a fit of this class sets, beyond the columns' names."""

    def _simpler(self, y: NDArray[Any]) -> "Estimator | None":
        """Return the plain estimator behind one that tunes itself, if y is too short to tune on."""
        return None

    def _fitted_state(self) -> dict[str, Any]:
        """Return every attribute that the last fit set."""
        state = self.__dict__
        return {name: state[name] for name in state.get("_learned", ()) if name in state}

    def _restore(self, fitted: dict[str, Any]) -> None:
        """Give a new estimator the `_fitted_state` of another."""
        self.__dict__.update(fitted, _learned=tuple(fitted), _cache={})

    def _require_fitted(self) -> None:
        if "n_features_in_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _cached(self, name: str, build: Callable[[], Derived]) -> Derived:
        """Return what `build` derives from the fitted attributes, built on first use.

        It never falls behind them: to assign a fitted attribute drops it, and their arrays turn
        read-only. No copy, pickle, saved file or later fit inherits it. Threads that race may each
        build it, and all then use the first; so it must not be modified once built.
        """
        cache = self._cache
        if name not in cache:
            freeze_arrays(self)
            cache.setdefault(name, build())
        value: Derived = cache[name]
        return value

    def _conclude(self, converged: bool, advice: str) -> None:
        """Set `converged_`, and warn with `advice` if the solver gave up."""
        self.converged_ = self._progress.conclude(self, converged, advice)

    def _check_fit_input(self, X: Any, *, sparse: bool = False, **options: bool) -> Any:
        """Return X as `check_matrix` does, or as CSR if `sparse` allows, and record its columns."""
        labels = None if type(X) is np.ndarray else column_labels(X)
        check = check_matrix_or_sparse if sparse else check_matrix
        matrix = check(X, "X", n_jobs=self.n_jobs, **options)
        self._record_columns(matrix.shape[1], labels)
        return matrix

    def _check_input(self, X: Any, *, sparse: bool = False, **options: bool) -> Any:
        """Return X for a fitted model: it has the columns of the fit, and may have no rows."""
        self._require_fitted()
        if type(X) is not np.ndarray or "feature_names_in_" in self.__dict__:
            self._check_column_labels(column_labels(X))
        check = check_matrix_or_sparse if sparse else check_matrix
        matrix: Matrix = check(X, "X", allow_empty=True, n_jobs=self.n_jobs, **options)
        if matrix.shape[1] != self.n_features_in_:  # a call would show in a tiny prediction
            self._check_width(matrix.shape[1])
        return matrix

    def _check_width(self, width: int) -> None:
        if width != self.n_features_in_:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _record_columns(self, count: int, labels: list[Any] | None) -> None:
        self.n_features_in_ = count
        self._column_labels = None if labels is None else [str(label) for label in labels]
        if labels and _are_names(labels):
            self.feature_names_in_ = np.array(self._column_labels, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _columns(self) -> dict[str, Any]:
        state = self.__dict__
        return {name: state[name] for name in COLUMNS if name in state}

    def _check_column_labels(self, labels: list[Any] | None) -> None:
        """Refuse other columns than the fit's, and warn if only one of the two has names."""
        if labels is not None and [*map(str, labels)] == self._column_labels:
            return
        name = type(self).__name__
        if labels is None and "feature_names_in_" in self.__dict__:
            warnings.warn(
                f"X does not have valid feature names, but {name} was fitted with feature names",
                stacklevel=caller_level(),
            )
        elif self._column_labels is None and _are_names(labels):
            warnings.warn(
                f"X has feature names, but {name} was fitted without feature names",
                stacklevel=caller_level(),
            )
        check_same_columns(labels, "X", self._column_labels, "the fit")

    def _check_y_given(self, y: Any, single: bool) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if single and getattr(y, "shape", ())[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected; it is read as one.",
                DataConversionWarning,
                stacklevel=caller_level(),
            )


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Base of the estimators that predict a quantity."""

    def _check_targets(
        self, y: Any, n_rows: int, *, multi_output: bool = False, **options: bool
    ) -> Floats:
        """Return y as a vector or, if it is one and `multi_output` allows, as a matrix."""
        self._check_y_given(y, single=not multi_output)
        return check_vector(y, "y", n_rows, allow_matrix=multi_output, **options)


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Base of the estimators that predict a class."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows, or of their weight, whose class is predicted rightly."""
        if isinstance(y, np.ndarray) and y.dtype.kind == "T":  # scikit-learn cannot read it
            y = y.astype(object)
        return float(super().score(X, y, sample_weight))

    def _check_labels(self, y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """Return the sorted classes, and each row's index among them."""
        self._check_y_given(y, single=True)
        return check_labels(y, n_rows)


class Transformer(TransformerMixin, Estimator):  # type: ignore[misc]
    """Base of the estimators that map rows to new features."""

    def _learned_width(self) -> int:
        """Return the number of features if the rows of the fit decided it, and otherwise 0."""
        return 0

    def _numbered_names(self, input_features: Any) -> NDArray[np.object_]:
        """Return names for the learned features: that of the class, and a number."""
        self._input_names(input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{j}" for j in range(self._learned_width())], dtype=object)

    def _input_names(self, input_features: Any) -> NDArray[np.object_]:
        """Return the names of the input columns, for `get_feature_names_out`."""
        self._require_fitted()
        fitted = getattr(self, "feature_names_in_", None)
        if input_features is None:
            names = [f"x{j}" for j in range(self.n_features_in_)] if fitted is None else fitted
            return np.array(names, dtype=object)
        given = np.array(input_features, dtype=object)
        if fitted is not None and not np.array_equal(given, fitted):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if given.shape != (self.n_features_in_,):
            raise ValueError(
                "input_features should have length equal to the number of features, "
                f"{self.n_features_in_}, but has shape {given.shape}."
            )
        return given


class OutlierDetector(OutlierMixin, Estimator):  # type: ignore[misc]
    """Base of the estimators that tell usual rows from unusual ones."""


def without_names(model: Any) -> Any:
    """Return the model, for a caller that passes arrays whose columns it has already checked.

    If the model would warn of those, the result is a twin that shares all but its columns' names.
    """
    if not (isinstance(model, Estimator) and "feature_names_in_" in vars(model)):
        return model
    twin: Any = object.__new__(type(model))
    vars(twin).update(vars(model), _column_labels=None)
    del vars(twin)["feature_names_in_"]
    return twin


def _are_names(labels: list[Any] | None) -> bool:
    """Tell whether a frame's labels are what scikit-learn takes for feature names."""
    return labels is not None and all(isinstance(label, str) for label in labels)


def _default_parameters(kind: type) -> dict[str, Any]:
    """Return the defaults of a class and its bases, for the parameters that an old pickle lacks."""
    return {
        name: parameter.default
        for base in reversed(kind.__mro__)
        if issubclass(base, Estimator)
        for name, parameter in inspect.signature(base).parameters.items()
        if parameter.default is not parameter.empty
    }
