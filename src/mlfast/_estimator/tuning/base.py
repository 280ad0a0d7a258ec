"""The parameters and the fitted attributes that KernelRegressor and KernelClassifier share."""

from __future__ import annotations

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.source import Rows
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.landmark_parameter import Landmarks, check_landmark_labels
from mlfast._estimator.progress import caller_level
from mlfast._estimator.records import RecordModel, Report
from mlfast._estimator.tuning.fit import Tuner
from mlfast._estimator.tuning.recipe import Recipe, Tuned
from mlfast._estimator.tuning.rows import TuningRows, prepare_rows
from mlfast._estimator.tuning.stages import Stages
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._model.state import State
from mlfast._model.terms import TermSum
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.landmark_choice import sample_size
from mlfast._validation import (
    check_flag,
    check_groups,
    check_integer,
    check_matrix,
    check_option,
    check_random_state,
    check_real,
    check_sample_weight,
)
from mlfast._validation.parsing import is_format, unparsed_amount
from mlfast._validation.raw_columns import TEXT, RawTable, read_table
from mlfast._validation.schema import KINDS, Roles, Schema, named_categories

# The kernel is learned on at most this many rows, and on fewer if they would take over 256 MB.
SAMPLE_ROWS = 20_000
SAMPLE_VALUES = 1 << 25
FEWEST_SAMPLED = 2000
# Each column's importance is measured on this many rows, to about a tenth of its value.
PROBE_ROWS = 256
# It takes 19 rows to show a 5% tail.
FEWEST_TO_CALIBRATE = 20


class SelfTuningModel(RecordModel[TermSum]):
    """Base of KernelRegressor and KernelClassifier, which differ in their targets.

    Each keeps the codes of PROBE_ROWS of its sample, as `_rows`.
    """

    _rows: Doubles
    _calibration: dict[str, Any] | None = None  # what `calibrate` found, until the next fit
    _recipe: dict[str, Any] | None
    _schema: dict[str, Any]
    _terms: dict[str, Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def embed(self, X: Any) -> Doubles:
        """Return the rows as the leading kernel sees them: warped, mixed, and with σ = 1."""
        codes, record = self._codes(X), self._cached("record", self._record)
        return record.embed(record.features(codes), thread_count(self.n_jobs))

    @property
    def feature_importances_(self) -> Doubles:
        """Each column's share of the mean squared change in the scores when it is shuffled."""
        self._require_fitted()

        def measure() -> Doubles:
            return self._record().importances(self._rows, thread_count(self.n_jobs))

        return self._cached("importances", measure).copy()

    def _record(self) -> TermSum:
        return TermSum.from_state(self._terms, check_matrix(self.landmarks_, "landmarks_"))

    def _adopt(self, record: TermSum, report: Report) -> None:
        self._terms = record.state()
        self.landmarks_ = record.landmarks
        self.kernel_ = record.terms[0].kernel
        self.n_iter_ = report.n_iter
        self.residual_ = report.residual
        self.converged_ = report.converged

    def _learn_schema(self, table: RawTable) -> tuple[Schema, Roles]:
        """Set the attributes that describe X's columns, from X or from a sample of it."""
        named = named_categories(self.categorical_features, table)
        schema, roles = Schema.infer(table, named)
        _warn_of_amounts(table, schema, named)
        if check_flag(self.warm_start, "warm_start") and "_schema" in vars(self):
            self._check_column_labels(table.labels)
            if table.shape[1] != len(self._schema["kinds"]):
                raise ValueError("warm_start needs as many features as the last fit.")
            same = schema.after(Schema(**self._schema))
            schema, self._recipe = (same, self._recipe) if same else (schema, None)
        self._record_columns(table.shape[1], table.labels)
        self._schema = schema.state()
        return schema, roles

    def _read_fit_input(self, X: Any) -> tuple[Doubles, Roles]:
        table = read_table(X)
        schema, roles = self._learn_schema(table)
        return schema.code(table), roles

    def _codes(self, X: Any) -> Doubles:
        """Return the matrix of codes, for a table with the columns of the fit."""
        self._require_fitted()
        table = read_table(X, allow_empty=True)
        self._check_column_labels(table.labels)
        self._check_width(table.shape[1])
        return self._cached("schema", lambda: Schema(**self._schema)).code(table)

    def _scores(self, X: Any) -> Doubles:
        return self._checked_scores(self._codes(X))

    def _checked_scores(self, codes: Doubles) -> Doubles:
        threads = thread_count(self.n_jobs)
        return self._cached("scorer", lambda: self._record().scorer(threads))(codes, threads)

    @staticmethod
    def _check_tuned(state: State, scores: int) -> int:
        """Check the attributes that are common to both models, and return the features."""
        _check_schema(state)
        kernels, features = TermSum.check(state, "_terms", scores)
        state.require("kernel_", kernels[0] == state.take("kernel_"))
        if not state.is_none("_recipe"):
            Recipe.check(state, "_recipe", len(kernels), features)
        state.require("alpha_", state.number("alpha_") > 0)
        state.array("sigma_", state.n, finite=False)
        state.count("n_iter_")
        state.instance("residual_", Real)
        state.instance("converged_", bool)
        rows = state.array("_rows", None, state.n, finite=False)
        state.require("_rows", len(rows) and not np.isinf(rows).any())
        return features

    def _wanted_landmarks(self) -> Landmarks | None:
        """Any points are a matrix of codes."""
        given = self.landmarks
        if isinstance(given, str) and given != "all":
            check_option(given, "landmarks", ["auto", "all"])
            return None
        if isinstance(given, str | Integral) or not hasattr(given, "__len__"):
            return Landmarks.decode(given, self.n_features_in_, self._column_labels)
        check_landmark_labels(given, self._column_labels)
        table = read_table(given, "landmarks")
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"landmarks has {table.shape[1]} features, but X has {self.n_features_in_}."
            )
        return Landmarks(points=Schema(**self._schema).code(table))

    def _tuner(self) -> Tuner:
        max_iter = check_integer(self.max_iter, "max_iter", at_least=1)
        return Tuner(
            kind=RADIAL_KERNELS.get(check_option(self.kernel, "kernel", ["auto", *RADIAL_KERNELS])),
            steps=check_integer(self.learning_steps, "learning_steps", at_least=1),
            landmarks=self._wanted_landmarks(),
            tol=check_real(self.tol, "tol", at_least=0),
            n_jobs=self.n_jobs,
            stages=Stages(self._progress, max_iter, self.max_time),
        )

    def _sample_size(self, landmarks: Landmarks | None) -> int:
        rows = min(SAMPLE_ROWS, max(SAMPLE_VALUES // self.n_features_in_, FEWEST_SAMPLED))
        return max(rows, sample_size(landmarks.number)) if landmarks and landmarks.number else rows

    def _tune(
        self, rows: Rows, roles: Roles, groups: Indices | None, classes: int = 0
    ) -> tuple[Tuned, TuningRows]:
        tuner = self._tuner()
        rng = check_random_state(self.random_state)
        data = prepare_rows(rows, roles, classes, groups, self._sample_size(tuner.landmarks), rng)
        last = None
        if recipe := vars(self).get("_recipe"):
            record = self._record()
            last = Tuned(record, Recipe.from_state(recipe, record), Report())
        tuned = tuner.fit(data, rng, last)
        self._keep(tuned, data)
        return tuned, data

    def _keep(self, tuned: Tuned, data: TuningRows) -> None:
        """A column's width is that of its number, or else the least among its features."""
        features, leading = tuned.record.features, tuned.recipe.terms[0]
        self._rows = data.codes[:PROBE_ROWS].copy()
        self._recipe = tuned.recipe.state() if tuned.report.converged else None
        self.alpha_ = leading.learned.alpha
        self.sigma_ = np.full(self.n_features_in_, np.inf)
        np.minimum.at(self.sigma_, features.sources, leading.widths)
        self.sigma_[features.numbers] = leading.widths[: len(features.numbers)]


def read_groups(groups: Any, rows: int) -> Indices | None:
    return None if groups is None else check_groups(groups, rows)


def calibration_weights(sample_weight: Any, rows: int) -> Doubles:
    """Return weights of at most 1, of which enough are not 0."""
    weights = check_sample_weight(sample_weight, rows) if rows else None
    weights = np.ones(rows) if weights is None else weights / weights.max()
    if (count := np.count_nonzero(weights)) < FEWEST_TO_CALIBRATE:
        raise ValueError(
            f"calibrate needs at least {FEWEST_TO_CALIBRATE} rows with weight, but got {count}."
        )
    return weights


def _warn_of_amounts(table: RawTable, schema: Schema, named: NDArray[np.bool_]) -> None:
    for j, column in enumerate(table.mixed):
        is_text = column.kind == TEXT and not (schema.formats[j] or named[j])
        if is_text and not column.is_categorical and (example := unparsed_amount(column.values)):
            warnings.warn(
                f"{table.column_name(j)} has text such as {example!r}, which could not be read as "
                "numbers of one unit. Parse the column, or name it in categorical_features.",
                stacklevel=caller_level(),
            )


def _check_schema(state: State) -> None:
    state.fields("_schema")
    kinds, formats, levels = (
        state.instance(f"_schema.{name}", list) for name in ("kinds", "formats", "levels")
    )
    state.require("_schema", len(kinds) == len(formats) == len(levels) == state.n)
    state.require("_schema", all(isinstance(kind, str) and kind in KINDS for kind in kinds))
    state.require("_schema", all(name is None or is_format(name) for name in formats))
    are_text = (isinstance(each, list) and {*map(type, each)} <= {str} for each in levels)
    state.require("_schema", all(are_text))
