"""GroupedModel's table: its keys and features, and the steps that all groups go through in turn."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from mlfast._data.types import Indices
from mlfast._estimator.base import Estimator, Transformer, without_names
from mlfast._estimator.grouping import batches
from mlfast._estimator.grouping.coefficients import stack_coefficients
from mlfast._estimator.grouping.fits import GroupFits, final_step, fit_model, fresh
from mlfast._estimator.grouping.keys import check_stored_keys, with_new_keys
from mlfast._estimator.grouping.outputs import SharedOutputs, output_width, transformed
from mlfast._estimator.grouping.parameters import changed_parameters
from mlfast._estimator.kernel_parameters import match_columns
from mlfast._estimator.linear_model import LinearScores
from mlfast._estimator.tuning.base import SelfTuningModel
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.groups.rows import GroupedRows, take
from mlfast._validation import (
    IN_PLACE,
    as_array,
    check_class_weight,
    check_labels,
    check_matrix,
    check_option,
    check_sample_weight,
    check_vector,
    column_labels,
    read_labels,
)
from mlfast._validation.keys import (
    KeyColumn,
    as_table,
    check_key_types,
    key_positions,
    plain_key,
    read_keys,
    without_columns,
)

KEYS_SHOWN = 5


class GroupedEstimator(Transformer):
    """Base of GroupedModel."""

    _batches: ClassVar[dict[type, type[batches.Batch]]]  # by exact class: a subclass may differ
    keys_: NDArray[Any]
    fallback_: Any
    _template: Any
    _stages: list[dict[str, Any]]  # what `GroupFits` stores, for each of `_steps`
    _places: list[int]  # of the key columns
    _key_types: list[list[str]]  # the names of each one's types; none if they are not known

    def _member(self, key: Any) -> Any:
        self._require_fitted()
        group, n = self._index()[plain_key(key)], self.n_features_in_ - len(self._places)
        models = [fits.model(group, n) for fits in self._fits()]
        self._name_columns(models[0])
        if len(models) == 1:
            return models[0]
        return Pipeline(list(zip(self._template.named_steps, models, strict=True)))

    def _linear_function(self) -> LinearFunction:
        """Return the stacked coefficients, which are read-only."""
        self._require_fitted()
        if not isinstance(self._template, LinearScores):
            raise AttributeError(
                "coef_ and intercept_ need one of mlfast's linear regressions or classifiers as "
                f"the estimator, not {type(self._template).__name__}. Use model[key] instead."
            )

        def stack() -> LinearFunction:
            n = self.n_features_in_ - len(self._places)
            function = stack_coefficients(self._fits()[0], n, vars(self).get("classes_"))
            for array in function:
                np.asarray(array).setflags(write=False)
            return function

        return self._cached("coefficients", stack)

    def _learn(self, method: str, X: Any, y: Any, sample_weight: Any) -> Self:
        table, threads = as_table(X), thread_count(self.n_jobs)
        resumed = self.__sklearn_is_fitted__()
        if resumed:
            self._check_table(table)
            self._check_unchanged(table)
        else:
            self._begin(table)
        keys, codes, columns = self._read_keys(table)
        self._key_types = [
            sorted({*known, *column.types}) if known or not resumed else known
            for known, column in zip(self._key_types, columns, strict=True)
        ]
        features = self._features(table, resumed)
        weights = check_sample_weight(sample_weight, len(codes), allow_all_zero=resumed)
        rows = GroupedRows(codes, len(keys), features, self._targets(y, len(codes)), weights)
        if weights is not None and not weights.all():
            rows = rows.take(np.flatnonzero(weights))
        if not len(rows.codes):
            return self
        self.keys_, rows = with_new_keys(self.keys_, keys, rows)
        if is_classifier(final := final_step(self._template)):
            self.classes_, labels = check_labels(rows.y, len(rows.y))
            if isinstance(given := getattr(final, "class_weight", None), dict):
                # A classifier refuses a partial dict that names a class which its rows lack.
                factors = check_class_weight(given, self.classes_, labels, None).tolist()
                final.class_weight = dict(zip(self.classes_.tolist(), factors, strict=True))
        stages, stage_rows = [], rows
        for fits in (steps := self._fits(threads)):
            stages.append(fits.fit(stage_rows, method))
            if fits is not steps[-1]:
                scaled = replace(fits, stored=stages[-1]).apply(
                    stage_rows, "transform", transformed
                )
                stage_rows = replace(stage_rows, X=scaled)
        self._stages = stages
        if self.fallback_ is not None:
            whole = self._for_features(copy.deepcopy(self.fallback_))
            self.fallback_ = fit_model(whole, method, rows.X, rows.y, rows.weights)
            self._name_columns(self.fallback_)
        return self

    def _begin(self, table: Any) -> None:
        """Set the attributes of a model with no groups."""
        given = self.estimator
        if isinstance(given, type | GroupedEstimator) or not hasattr(given, "fit"):
            raise TypeError(f"estimator must be an estimator or a Pipeline, not {given!r}.")
        template = self._template = clone(given)
        if self.n_jobs is not None:
            unset = [k for k, v in template.get_params().items() if v is None]
            template.set_params(**{k: self.n_jobs for k in unset if k.endswith("n_jobs")})
        self._places = key_positions(self.by, table)
        self._record_columns(table.shape[1], column_labels(table))
        match_columns(self._steps(template)[-1], self._feature_labels())  # each group gets an array
        wanted = check_option(self.fallback, "fallback", (None, "all"))
        self.fallback_ = fresh(template) if wanted else None
        self.keys_ = np.empty(0)
        self._key_types = [[] for _ in self._places]
        self._stages = [{"batch": {}, "models": {}} for _ in self._steps(template)]

    def _check_table(self, table: Any) -> None:
        self._check_column_labels(column_labels(table))
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but GroupedModel is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _check_unchanged(self, table: Any) -> None:
        """Refuse to add rows under other parameters than those that the groups were fitted with."""
        changed = changed_parameters(self._template, self.estimator)
        changed += ["by"] * (key_positions(self.by, table) != self._places)
        changed += ["fallback"] * ((self.fallback is None) != (self.fallback_ is None))
        if changed:
            raise ValueError(
                f"{changed[0]} has changed since the groups were fitted, and partial_fit cannot "
                "follow that. Set it back, or call fit."
            )

    def _read_keys(self, table: Any) -> tuple[list[Any], Indices, list[KeyColumn]]:
        keys, codes, columns = read_keys(table, self._places)
        for column, known in zip(columns, self._key_types, strict=True):
            if known:
                check_key_types(column, known)
        return keys, codes, columns

    def _features(self, table: Any, allow_empty: bool) -> Any:
        """Return X without the keys: as floats, unless the first step is to read it as it is."""
        features = without_columns(table, self._places)
        if self._takes_floats():
            return check_matrix(features, "X", allow_empty=allow_empty, **IN_PLACE)
        if not (allow_empty or table.shape[0]):
            raise ValueError("X has no rows.")
        return features

    def _takes_floats(self) -> bool:
        first = self._steps(self._template)[0]
        return isinstance(first, Estimator) and not isinstance(first, SelfTuningModel)

    def _for_features(self, model: Any) -> Any:
        """Return a model that expects no names if `_features` gives none."""
        return without_names(model) if self._takes_floats() else model

    def _targets(self, y: Any, count: int) -> Any:
        final = final_step(self._template)
        if not (is_classifier(final) or is_regressor(final)):
            return None if y is None or isinstance(self._template, Estimator) else as_array(y, "y")
        single = is_classifier(final) or not get_tags(final).target_tags.multi_output
        self._check_y_given(y, single)
        if is_classifier(final):
            return read_labels(y, count)
        return check_vector(y, "y", count, allow_matrix=not single, finite=False)

    def _index(self) -> dict[Any, int]:
        return self._cached("index", lambda: {k: i for i, k in enumerate(self.keys_.tolist())})

    def _feature_labels(self, table: Any = None) -> list[Any] | None:
        labels = column_labels(table) or self._column_labels
        return labels and [label for j, label in enumerate(labels) if j not in self._places]

    def _name_columns(self, model: Any) -> None:
        """Give a model that was fitted to a matrix the labels of its columns."""
        if isinstance(model, Estimator) and (labels := self._feature_labels()):
            columns: dict[str, Any] = {"_column_labels": labels}
            if "feature_names_in_" in self._columns():
                columns["feature_names_in_"] = np.array(labels, object)
            model._restore(model._fitted_state() | columns)

    def _fits(self, threads: int = 1, table: Any = None) -> list[GroupFits]:
        steps = self._steps(self._template)
        labels = self._feature_labels(table) if self._takes_floats() else None
        return [
            GroupFits(step, self._batches.get(type(step)), stored, self.keys_, labels, threads)
            for step, stored in zip(steps, self._stages, strict=True)
        ]

    def _apply(self, method: str, X: Any, *args: Any) -> NDArray[Any]:
        self._require_fitted()
        self._check_table(table := as_table(X))
        keys, codes, _ = self._read_keys(table)
        index = self._index()
        groups = np.array([index.get(key, -1) for key in keys], np.intp)
        rows = GroupedRows(groups.take(codes), len(index), self._features(table, True))
        outputs = SharedOutputs(self._template, vars(self).get("classes_"), self._widest)
        call = partial(outputs.of, method, args)
        if not (unseen := [keys[code] for code in np.flatnonzero(groups < 0)]):
            return self._apply_steps(rows, method, call, table)
        if self.fallback_ is None:
            raise ValueError(
                f"X has {len(unseen)} key(s) that the fit did not see: "
                f"{', '.join(map(repr, unseen[:KEYS_SHOWN]))}. With fallback='all', a model of all "
                "rows would serve them."
            )
        seen, others = np.flatnonzero(rows.codes >= 0), np.flatnonzero(rows.codes < 0)
        parts = [self._apply_steps(rows.take(seen), method, call, table)] if len(seen) else []
        fallback = self._for_features(self.fallback_)
        together = np.concatenate([*parts, call(fallback, take(rows.X, others))])
        out = np.empty_like(together)
        out[np.concatenate([seen, others])] = together
        return out

    def _apply_steps(self, rows: GroupedRows, method: str, call: Any, table: Any) -> NDArray[Any]:
        *scalers, last = self._fits(thread_count(self.n_jobs), table)
        for fits in scalers:
            rows = replace(rows, X=fits.apply(rows, "transform", transformed))
        return last.apply(rows, method, call)

    def _widest(self) -> Any:
        """Return the model with the most landmarks, or if they have none, any model."""

        def find() -> Any:
            models = [*self._stages[-1]["models"].values(), self.fallback_]
            return max(filter(output_width, models), key=output_width, default=None)

        return self._cached("widest", find) or self._member(self.keys_[0])

    @classmethod
    def _check_state(cls, state: State) -> None:
        groups, n = check_stored_keys(state)
        template = state.instance("_template", Estimator | Pipeline)
        if is_classifier(final_step(template)):
            state.classes()
        state.instance("fallback_", Estimator | Pipeline | None)
        stages, steps = state.instance("_stages", list), cls._steps(template)
        state.require("_stages", len(stages) == len(steps))
        for stored, step in zip(stages, steps, strict=True):
            state.unchecked["_stages"] = stored
            others = [*range(groups)]
            state.fields("_stages")
            if batch := state.unchecked.get("_stages.batch"):
                state.require("_stages", type(step) in cls._batches)
                state.fields("_stages.batch")
                cls._batches[type(step)].check(state, "_stages.batch", groups, n)
                others = np.flatnonzero(~batch["solved"]).tolist()
            else:
                state.instance("_stages.batch", dict)
            models = state.instance("_stages.models", dict)
            state.require("_stages", models.keys() == {*others})
            state.require(
                "_stages", all(isinstance(m, Estimator | Pipeline) for m in models.values())
            )

    @classmethod
    def _steps(cls, template: Any) -> list[Any]:
        """Return the stages of a fit: a pipeline's steps, if it only scales first."""
        if isinstance(template, Pipeline) and len(template) > 1:
            steps = [step for _, step in template.steps]
            scales = all(cls._batches.get(type(step)) is batches.ScalerBatch for step in steps[:-1])
            if scales and isinstance(steps[-1], Estimator):
                return steps
        return [template]
