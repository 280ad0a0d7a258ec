"""Lead a table through a pipeline, and choose who writes each step's nodes.

mlfast writes its own estimators and scikit-learn's common steps, by their exact classes, since a
subclass may compute something else. skl2onnx is asked for the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import linear_model, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import RFE, SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from mlfast._estimator.constant import ConstantClassifier
from mlfast._estimator.tuning.base import SelfTuningModel
from mlfast._validation.schema import Schema
from mlfast.density import KernelDensity
from mlfast.grouped import GroupedModel
from mlfast.onnx import _encoders, _foreign, _imputer, _jumps, _models
from mlfast.onnx._graph import Answers, Graph, Tensor
from mlfast.onnx._preprocessing import TRANSFORMERS
from mlfast.onnx._table import Column, Table, columns_of, float_type, joined, numbers
from mlfast.onnx._terms import codes_of
from mlfast.onnx._wrappers import MISCONVERTED, WRAPPERS

# These take text as well as numbers.
BY_COLUMN = {
    SimpleImputer: _imputer.impute,
    preprocessing.OneHotEncoder: _encoders.one_hot,
    preprocessing.OrdinalEncoder: _encoders.ordinal,
    preprocessing.TargetEncoder: _encoders.target,
}
# Stacking ends in one of these by default.
LINEAR_MODELS = {
    linear_model.LinearRegression,
    linear_model.LogisticRegression,
    linear_model.Ridge,
    linear_model.RidgeCV,
}
REFUSAL = "Cannot export"


def refusal(where: str, model: Any, cause: object) -> TypeError:
    kind = type(model).__name__
    step = where if where.endswith(kind) else f"{where} ({kind})"
    return TypeError(f"{REFUSAL} {step}: {cause}")


@contextmanager
def _naming(where: str, model: Any) -> Iterator[None]:
    """Name the step in an error, unless a step inside it has been named."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if str(error).startswith(REFUSAL):
            raise
        raise refusal(where, model, error) from error


class Converter:
    """Adds steps to a graph. `where` is a step's path, as in `Pipeline['scale']`.

    Attributes
    ----------
    real : the type of the outputs, and of the numbers that skl2onnx's steps take
    sparse : whether the model is given sparse rows
    used_skl2onnx : whether a step came from skl2onnx, which keeps many constants in float32
    """

    def __init__(self, graph: Graph, real: np.dtype[Any], sparse: bool = False) -> None:
        self.graph = graph
        self.real = real
        self.sparse = sparse
        self.used_skl2onnx = False

    def outputs(self, model: Any, table: Table, where: str) -> Answers:
        """Return what the whole model gives, with its numbers in the type of the input's."""
        if not (hasattr(model, "predict") or isinstance(last_step(model), KernelDensity)):
            with _naming(where, model):
                result = self.transform(model, table, where)
                return {"transform": joined(self.graph, result, self.real)}
        answers = self.predict(model, table, where)
        for method, answer in answers.items():
            if method != "predict" or not _models.predicts_labels(model):
                answers[method] = self._rounded(answer, self.real)
        return answers

    def transform(self, model: Any, table: Table, where: str) -> Table:
        model = unwrapped(model)
        if is_passthrough(model):
            return table
        with _naming(where, model):
            if isinstance(model, Pipeline):
                for name, step in model.steps:
                    table = self.transform(step, table, f"{where}[{name!r}]")
                return table
            if isinstance(model, ColumnTransformer | FeatureUnion):
                return self._side_by_side(model, table, where)
            if isinstance(model, SelectorMixin):
                return _selected(model, table)
            _jumps.check_exact(model, table)
            if type(model) in BY_COLUMN:
                return BY_COLUMN[type(model)](self.graph, model, table)
            dtype = float_type(table)
            if type(model) in TRANSFORMERS:
                x = Tensor(numbers(self.graph, table, dtype), (len(table),), dtype)
                result = TRANSFORMERS[type(model)](self.graph, model, x)
            else:
                answers = self._single_step(model, table)
                if "transform" not in answers:
                    raise TypeError("its graph predicts, and does not transform.")
                result = answers["transform"]
            columns = columns_of(self._rounded(result, dtype))
            return _jumps.marked(model, table, columns, self.sparse)

    def predict(self, model: Any, table: Table, where: str) -> Answers:
        model = unwrapped(model)
        with _naming(where, model):
            if isinstance(model, Pipeline):
                *steps, (last_name, last) = model.steps
                for name, step in steps:
                    table = self.transform(step, table, f"{where}[{name!r}]")
                return self.predict(last, table, f"{where}[{last_name!r}]")
            if isinstance(model, RFE):
                return self.predict(model.estimator_, _selected(model, table), where)
            if type(model) in WRAPPERS and (
                _is_or_holds(model, _needs_own_nodes) or _is_or_holds(model, _jumps.jumps)
            ):

                def convert(member: Any, columns: Table) -> Answers:
                    return self.predict(member, columns, f"{where}'s {type(member).__name__}")

                return WRAPPERS[type(model)](self.graph, model, table, convert)
            _jumps.check_exact(model, table)
            return self._single_step(model, table)

    def _single_step(self, model: Any, table: Table) -> Answers:
        if isinstance(model, GroupedModel):
            raise TypeError("a GroupedModel is many models. Export each group's model[key].")
        if isinstance(model, ConstantClassifier):  # it takes text too
            return _models.answers_of(model, self.graph, table[0].tensor)
        if isinstance(model, SelfTuningModel):
            codes = codes_of(self.graph, Schema(**model._schema), model._record(), table)
            return _models.answers_of(model, self.graph, codes)
        if _is_mlfast(model) or type(model) in LINEAR_MODELS:
            write = _models.answers_of if _is_mlfast(model) else _models.scikit_learn_answers
            x = numbers(self.graph, table)
            if hasattr(model, "classes_"):  # no label can stand for NaN
                x = self.graph.require_finite(x)
            return write(model, self.graph, Tensor(x, (len(table),)))
        if not _jumps.jumps(model) and _is_or_holds(model, _jumps.jumps):
            raise TypeError("it holds a step whose answer jumps, which skl2onnx may misplace.")
        self.used_skl2onnx = True
        return _foreign.answers_of(self.graph, model, table, self.real)

    def _side_by_side(self, model: Any, table: Table, where: str) -> Table:
        result: Table = []
        for name, step, places in branches(model, len(table)):
            inner = f"{where}[{name!r}]"
            part = self.transform(step, [table[j] for j in places], inner)
            if (weight := (model.transformer_weights or {}).get(name)) is not None:
                dtype = float_type(part)
                product = self.graph("Mul", numbers(self.graph, part, dtype), dtype.type(weight))
                weighted = Tensor(product, (len(part),), dtype)
                part = [Column(weighted, j, None, old.rounded_by) for j, old in enumerate(part)]
            result += part
        return result

    def _rounded(self, values: Tensor, dtype: np.dtype[Any]) -> Tensor:
        if values.dtype.kind != "f" or values.dtype == dtype:
            return values
        return Tensor(self.graph.cast(values.name, dtype), values.shape, dtype)


def unwrapped(model: Any) -> Any:
    """Return the model that answers for a search or a frozen estimator."""
    if isinstance(model, FrozenEstimator):
        return unwrapped(model.estimator)
    if not _is_mlfast(model) and hasattr(model, "best_estimator_"):
        return unwrapped(model.best_estimator_)
    return model


def last_step(model: Any) -> Any:
    model = unwrapped(model)
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def is_passthrough(step: Any) -> bool:
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None
    return step is None or step == "passthrough"


def branches(model: Any, width: int) -> list[tuple[str, Any, list[int]]]:
    """Return the name, the step and the columns of each part of a ColumnTransformer or a union."""
    if isinstance(model, FeatureUnion):
        parts = [(name, step, slice(None)) for name, step in model.transformer_list]
    else:
        parts = model.transformers_
    names = {name: j for j, name in enumerate(getattr(model, "feature_names_in_", ()))}
    return [
        (name, step, places)
        for name, step, columns in parts
        if step != "drop" and (places := _places(columns, names, range(width)))
    ]


def _places(columns: Any, names: dict[str, int], every: range) -> list[int]:
    """Return the positions of a selection, whichever way it was given."""
    if isinstance(columns, slice):
        start = names[columns.start] if isinstance(columns.start, str) else columns.start
        stop = names[columns.stop] + 1 if isinstance(columns.stop, str) else columns.stop
        return [*every[start : stop : columns.step]]
    chosen = np.atleast_1d(columns)
    if chosen.dtype.kind == "b":
        return [int(j) for j in np.flatnonzero(chosen)]
    return [names[each] if isinstance(each, str) else every[each] for each in chosen]


def _selected(selector: Any, table: Table) -> Table:
    return [table[j] for j in selector.get_support(indices=True)]


def _is_mlfast(model: Any) -> bool:
    return type(model).__module__.startswith("mlfast.")


def _needs_own_nodes(model: Any) -> bool:
    return _is_mlfast(model) or type(model) in MISCONVERTED


def _is_or_holds(value: Any, test: Callable[[Any], bool]) -> bool:
    if isinstance(value, list | tuple):
        return any(_is_or_holds(each, test) for each in value)
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return False
    return test(value) or _is_or_holds([*value.get_params(deep=False).values()], test)
