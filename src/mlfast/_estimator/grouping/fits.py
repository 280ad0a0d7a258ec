"""One estimator's fits to every group: a batch where one serves, and a model for each other."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from mlfast._data.finite import with_labels
from mlfast._data.types import Doubles
from mlfast._estimator.base import Estimator
from mlfast._estimator.constant import ConstantClassifier
from mlfast._estimator.grouping.batches import Batch
from mlfast._estimator.search.base import fold_count
from mlfast._estimator.tuning.base import SelfTuningModel
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.groups.rows import GroupedRows, take
from mlfast._validation import check_matrix_or_sparse
from mlfast._validation.raw_columns import read_table
from mlfast._validation.schema import Schema, named_categories

# The fit to a smaller group is mostly Python, and threads would only pass the GIL around.
THREADED_ROWS = 500
# A fit that only tries the parameters has up to this many classes, and this many rows of each.
TRIAL_CLASSES = 3
TRIAL_ROWS = 50


@dataclass(frozen=True)
class GroupFits:
    """`stored` is {"batch": its state, which may be empty, "models": the others by group}.

    `labels` are those of X's columns, for errors, where X has become a matrix of floats.
    """

    template: Any
    kind: type[Batch] | None
    stored: dict[str, Any]
    keys: Any
    labels: list[Any] | None
    threads: int

    def fit(self, rows: GroupedRows, method: str) -> dict[str, Any]:
        """Return what to store after "fit" or "partial_fit" on these rows."""
        state, models, n = self.stored["batch"], self.stored["models"], rows.X.shape[1]
        earlier = len(state["solved"]) if state else len(models)
        formats = self._text_formats(rows.X)

        def fit_group(group: int) -> Any:
            with _naming(self.keys[group]):
                model = self.model(group, n) if group < earlier else fresh(self.template)
                members = rows.members(group)
                parts = take(rows.y, members), take(rows.weights, members)
                return fit_model(model, method, self._features(rows, members), *parts, formats)

        left = rows.sizes > 0
        if self.kind and (state or (not earlier and self._batch().serves(rows))):
            state = getattr(self._batch(), method)(rows)
            left &= ~state["solved"]
        fitted = self._map(fit_group, np.flatnonzero(left).tolist(), rows)
        wanted = type(final_step(self.template))
        if not (earlier or state or any(type(final_step(m)) is wanted for m in fitted.values())):
            self._try_parameters(rows)
        return {"batch": state, "models": models | fitted}

    def model(self, group: int, n: int) -> Any:
        """Return a copy of a group's fitted estimator."""
        if group in self.stored["models"]:
            return copy.deepcopy(self.stored["models"][group])
        return self._batch().model(group, n)

    def apply(self, rows: GroupedRows, method: str, call: Callable[..., Any]) -> NDArray[Any]:
        """Return a method's results in the rows' order. `call(model, X)` gives one group's."""
        models, out = self.stored["models"], None
        if self.stored["batch"]:
            out, again = self._batch().apply(rows)
            with np.errstate(all="ignore"):
                out = self._batch().output(out, method)
            again |= ~self.stored["batch"]["solved"].take(rows.codes)
            if not again.any():
                return np.asarray(out)
            groups = np.unique(rows.codes[again]).tolist()
        else:
            groups = np.flatnonzero(rows.sizes).tolist() or [0]

        def apply_group(group: int) -> NDArray[Any]:
            with _naming(self.keys[group]):
                model = models[group] if group in models else self.model(group, rows.X.shape[1])
                return np.asarray(call(model, self._features(rows, rows.members(group))))

        results = self._map(apply_group, groups, rows)
        if out is None:
            dtype = np.result_type(*{result.dtype for result in results.values()})
            out = np.empty((len(rows.codes), *results[groups[0]].shape[1:]), dtype)
        for group, result in results.items():
            out[rows.members(group)] = result
        return out

    def _try_parameters(self, rows: GroupedRows) -> None:
        """Fit the estimator to enough of the rows, since no group had enough to show its errors."""
        final = final_step(self.template)
        strata = [np.arange(len(rows.y))]
        if is_classifier(final):
            classes = np.unique(rows.y)[:TRIAL_CLASSES]
            strata = [np.flatnonzero(rows.y == label) for label in classes]
        size = max(TRIAL_ROWS, 2 * fold_count(final))
        chosen = np.column_stack([np.resize(members, size) for members in strata]).ravel()
        X, weights = self._features(rows, chosen), take(rows.weights, chosen)
        _fit(fresh(self.template), "fit", X, rows.y[chosen], weights)

    def _text_formats(self, X: Any) -> list[str | None] | None:
        """Find them in all rows, as one group may not show which number of a date is the day."""
        if not isinstance(self.template, SelfTuningModel):
            return None
        table = read_table(X)
        schema, _ = Schema.infer(table, named_categories(self.template.categorical_features, table))
        return schema.formats

    def _batch(self) -> Batch:
        assert self.kind
        return self.kind(self.template, self.stored["batch"], self.threads)

    def _features(self, rows: GroupedRows, members: Any) -> Any:
        X = take(rows.X, members)
        return with_labels(X, self.labels) if self.labels else X

    def _map(self, function: Callable[[int], Any], groups: list[int], rows: GroupedRows) -> Any:
        """Return `function` of each group. The small ones all go in one task."""
        large = [[group] for group in groups if rows.sizes[group] >= THREADED_ROWS]
        tasks = [[group for group in groups if rows.sizes[group] < THREADED_ROWS], *large]
        config = get_config()  # scikit-learn keeps one for each thread

        def run(task: list[int]) -> dict[int, Any]:
            with config_context(**config):
                return {group: function(group) for group in task}

        parts = parallel_map(run, tasks, self.threads)
        return {group: result for part in parts for group, result in part.items()}


def final_step(model: Any) -> Any:
    return final_step(model.steps[-1][1]) if isinstance(model, Pipeline) else model


def fresh(template: Any) -> Any:
    """Return an unfitted copy. A fit changes none of our own parameters but a generator."""
    seed = getattr(template, "random_state", None)
    shallow = isinstance(template, Estimator) and isinstance(seed, int | None)
    return copy.copy(template) if shallow else clone(template)


def fit_model(
    model: Any,
    method: str,
    X: Any,
    y: Any,
    weights: Doubles | None,
    formats: list[str | None] | None = None,
) -> Any:
    """Return the model fitted to one group or, if the group is too small for it, a simpler one."""
    if y is not None and is_classifier(final_step(model)) and (y == y[0]).all():
        return _constant(model, X, y)
    if formats:
        X = read_table(X)._replace(formats=formats)
    try:
        return _fit(model, method, X, y, weights)
    except ValueError:
        final = final_step(model)
        if not isinstance(final, Estimator) or (simpler := final._simpler(y)) is None:
            raise
    return _fit(_ending_in(model, simpler), method, X, y, weights)


def _constant(model: Any, X: Any, y: Any) -> ConstantClassifier:
    """Return the model of one class, which refuses the values that the classifier would."""
    final = final_step(model)
    finite_only = hasattr(final, "__sklearn_tags__") and not get_tags(final).input_tags.allow_nan
    numeric = finite_only and _is_own(model)
    if finite_only and not numeric and _has_gaps(X):  # another library's step may fill them
        features = _ending_in(clone(model), "passthrough")
        filled = features.fit_transform(X, y) if isinstance(features, Pipeline) else X
        check_matrix_or_sparse(filled, "X")
    return ConstantClassifier(numeric).fit(X, y)


def _is_own(model: Any) -> bool:
    if isinstance(model, Pipeline):
        return all(_is_own(step) for _, step in model.steps)
    return isinstance(model, Estimator)


def _has_gaps(X: Any) -> bool:
    values = np.asarray(X)
    if values.dtype.kind == "O":
        values = np.array([value for value in values.flat if isinstance(value, float)])
    return values.dtype.kind == "f" and not np.isfinite(values).all()


def _ending_in(model: Any, last: Any) -> Any:
    if not isinstance(model, Pipeline):
        return last
    *steps, (name, step) = model.steps
    return Pipeline([*steps, (name, _ending_in(step, last))])


def _fit(model: Any, method: str, X: Any, y: Any, weights: Doubles | None) -> Any:
    if weights is None:
        getattr(model, method)(X, y)
    elif not isinstance(model, Pipeline):
        getattr(model, method)(X, y, sample_weight=weights)
    else:
        with config_context(enable_metadata_routing=False):
            model.fit(X, y, **dict.fromkeys(_weight_names(model, True), weights))
    return model  # which not every `partial_fit` returns


def _weight_names(pipeline: Any, required: bool) -> Iterator[str]:
    """Name `sample_weight` for each step that takes it, and for the last if it is `required`."""
    for name, step in pipeline.steps:
        last = required and step is pipeline.steps[-1][1]
        if isinstance(step, Pipeline):
            yield from (f"{name}__{inner}" for inner in _weight_names(step, last))
        elif hasattr(step, "fit") and (last or has_fit_parameter(step, "sample_weight")):
            yield f"{name}__sample_weight"


@contextmanager
def _naming(key: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        plain = key.item() if isinstance(key, np.number | np.bool_) else key
        error.args = (f"In group {plain!r}: {error}",)
        raise
