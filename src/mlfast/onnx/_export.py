"""`to_onnx`: lead the input's columns through a pipeline's steps, and name the graph's ends.

skl2onnx converts each step. The columns are led here, because its own way narrows some to float32
and ignores the order of a selection that takes them all.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import skl2onnx
from skl2onnx._parse import _parse_sklearn as parse_sklearn  # it has no public way to parse a step
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from sklearn.utils.validation import check_is_fitted

import mlfast
from mlfast._data.types import is_sparse
from mlfast._estimator.base import Estimator
from mlfast._estimator.constant import ConstantClassifier
from mlfast._validation import as_array, check_same_columns, column_labels
from mlfast._validation.conversion import column_at
from mlfast.grouped import GroupedModel
from mlfast.onnx import _imputer, _models
from mlfast.onnx._graph import Graph, Output, is_text, register

# onnxruntime has run this one since 2023.
OPSET = 18


def to_onnx(model: Any, X: Any) -> onnx.ModelProto:
    """Return an ONNX model that computes what a fitted estimator or pipeline does.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted mlfast estimator, or a Pipeline of those and of steps that skl2onnx converts.
    X : array-like or data frame of shape (n_rows, n_features)
        A sample of the input, for its columns and their types. An array of numbers gives one
        input, "X". A frame gives an input of shape (n_rows, 1) for each column that is used, under
        its name. Numbers are float64, unless they are float32 here.

    Returns
    -------
    onnx.ModelProto
        Its output is "variable" for a regressor or a transformer. For a classifier they are
        "label", "probabilities" if the model has those, and "scores", its `decision_function`.

    Raises
    ------
    TypeError
        If a part of the model cannot be exported. The message names it.

    Examples
    --------
    >>> import mlfast.onnx
    >>> X = [[0.0], [1.0]]
    >>> exported = mlfast.onnx.to_onnx(mlfast.SVC().fit(X, ["no", "yes"]), X)
    >>> [output.name for output in exported.graph.output]
    ['label', 'scores']
    """
    check_is_fitted(model)
    inputs = _inputs(X)
    width = sum(tensor.shape[1] for tensor in inputs.values())
    fitted = getattr(model, "feature_names_in_", None)
    check_same_columns(column_labels(X), "X", None if fitted is None else [*fitted], "the fit")
    if width != getattr(model, "n_features_in_", width):
        raise ValueError(f"X has {width} features, but the model has {model.n_features_in_}.")
    numbers = [tensor for tensor in inputs.values() if not isinstance(tensor, StringTensorType)]
    single = bool(numbers) and all(isinstance(tensor, FloatTensorType) for tensor in numbers)

    def parse(scope: Any, whole: Any, variables: Any, custom_parsers: Any = None) -> Any:
        return _Parser(scope, single).step(model, [*variables], type(model).__name__)

    try:
        exported = skl2onnx.convert_sklearn(
            Pipeline([("model", model)]),
            type(model).__name__,
            [(f"input{j}", tensor) for j, tensor in enumerate(inputs.values())],
            target_opset=OPSET,
            custom_parsers={Pipeline: parse},
        )
    except (RuntimeError, NotImplementedError) as error:
        raise TypeError(f"Cannot export this {type(model).__name__}: {error}") from error
    return _named(exported, [*inputs])


def _inputs(X: Any) -> dict[str, Any]:
    """Return the graph's inputs by name, with their types."""
    if (labels := column_labels(X)) is not None:
        columns = {str(label): column_at(X, j, labels) for j, label in enumerate(labels)}
        return {
            name: _type_of(as_array(values, name))([None, 1]) for name, values in columns.items()
        }
    array = X if is_sparse(X) else as_array(X, "X")
    if array.ndim != 2:
        raise ValueError(f"X must have two dimensions, not {array.ndim}.")
    if _type_of(array) is not StringTensorType:
        return {"X": _type_of(array)([None, array.shape[1]])}
    return {f"x{j}": _type_of(column)([None, 1]) for j, column in enumerate(array.T)}


def _type_of(values: Any) -> Any:
    kind = values.dtype.kind
    if kind in "biuf" or (kind == "O" and not any(isinstance(v, str) for v in values.flat)):
        return FloatTensorType if values.dtype == np.float32 else DoubleTensorType
    return StringTensorType


class _Selection(NamedTuple):
    """A step that takes some columns of its inputs, or all of them, as one matrix."""

    places: list[int] | None
    single: bool
    factor: float = 1.0

    def outputs_of(self, inputs: Any) -> list[Output]:
        widths = [each.type.shape[1] if len(each.type.shape or ()) > 1 else None for each in inputs]
        width: Any = None if None in widths else sum(widths)
        kind = "O" if is_text(inputs) else None if self.single else "f"
        return [Output("variable", (width if self.places is None else len(self.places),), kind)]

    def build(self, graph: Graph) -> list[str]:
        x = graph.matrix() if self.places is None else graph.columns(graph.matrix(), self.places)
        return [x if self.factor == 1 else graph("Mul", x, float(self.factor))]


class _Parser(NamedTuple):
    """A table is a list of variables: one matrix, or one variable for each column."""

    scope: Any
    single: bool

    def step(self, model: Any, table: list[Any], where: str) -> list[Any]:
        identity = isinstance(model, FunctionTransformer) and model.func is None
        if model is None or model == "passthrough" or identity:
            return table
        if isinstance(model, Pipeline):
            for name, step in model.steps:
                table = self.step(step, table, f"{where}[{name!r}]")
            return table
        if isinstance(model, ColumnTransformer):
            return self._by_columns(model, table, where)
        _require_converter(model, where)
        if isinstance(model, OneHotEncoder | OrdinalEncoder):
            if len(table) < model.n_features_in_:
                table = [self._select(table, [j]) for j in range(model.n_features_in_)]
        elif not isinstance(model, ConstantClassifier):
            table = [self._merge(table, where)]
        return [*parse_sklearn(self.scope, model, table)]

    def _by_columns(self, model: Any, table: list[Any], where: str) -> list[Any]:
        parts, count = [], model.n_features_in_
        for name, step, columns in model.transformers_:
            if step == "drop" or not (places := _places(model, columns)):
                continue
            own = (
                [table[j] for j in places] if len(table) == count else [self._select(table, places)]
            )
            inner, factor = f"{where}[{name!r}]", (model.transformer_weights or {}).get(name, 1)
            parts.append(self._merge(self.step(step, own, inner), inner, factor))
        return [self._merge(parts, where)]

    def _select(self, table: list[Any], places: list[int]) -> Any:
        return parse_sklearn(self.scope, _Selection(places, self.single), table)[0]

    def _merge(self, table: list[Any], where: str, factor: float = 1.0) -> Any:
        if len({is_text([each]) for each in table}) > 1:
            raise TypeError(f"Cannot export {where}: it has columns of both text and numbers.")
        whole = _Selection(None, self.single, factor)
        return parse_sklearn(self.scope, whole, table)[0]


def _places(model: Any, columns: Any) -> list[int]:
    """Return the positions of a ColumnTransformer's selection, whichever way it was given."""
    names, every = [*getattr(model, "feature_names_in_", ())], range(model.n_features_in_)
    if isinstance(columns, slice):
        start = names.index(columns.start) if isinstance(columns.start, str) else columns.start
        stop = names.index(columns.stop) + 1 if isinstance(columns.stop, str) else columns.stop
        return [*every[start : stop : columns.step]]
    chosen = np.atleast_1d(columns)
    if chosen.dtype.kind == "b":
        return [int(j) for j in np.flatnonzero(chosen)]
    return [names.index(each) if isinstance(each, str) else every[each] for each in chosen]


def _require_converter(model: Any, where: str) -> None:
    name = type(model).__name__
    if isinstance(model, GroupedModel):
        raise TypeError(f"Cannot export {where}, a {name}. Export each group's model[key].")
    try:
        skl2onnx.get_model_alias(type(model))
    except RuntimeError:
        raise TypeError(f"Cannot export {where}: there is no ONNX converter for {name}.") from None


def _named(exported: onnx.ModelProto, inputs: list[str]) -> onnx.ModelProto:
    """Give the inputs their columns' names, whatever those are, and drop the unused ones."""
    graph = exported.graph
    names = {each.name: name for each, name in zip(graph.input, inputs, strict=True)}
    names |= {each.name: each.name.rstrip("0123456789") for each in graph.output}
    # Any other value that has a column's name gives way.
    for each in [*graph.output]:
        while names[each.name] in inputs:
            names[each.name] += "_"
    rename = partial(_rename, names)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(rename, node.input)], [*map(rename, node.output)]
    for value in [*graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        value.name = rename(value.name)
    used = {name for node in graph.node for name in node.input}
    for each in [each for each in graph.input if each.name not in used]:
        graph.input.remove(each)
    return exported


def _rename(names: dict[str, str], name: str) -> str:
    """Inner values move under a prefix, so that none has a column's name. "" is no value."""
    return names.get(name, name and f"mlfast/{name}")


def _register_all() -> None:
    public = [getattr(mlfast, name) for name in mlfast.__all__]
    for kind in [*public, ConstantClassifier]:
        if isinstance(kind, type) and issubclass(kind, Estimator) and kind is not GroupedModel:
            register(kind, _models.outputs_of, _models.build)
    register(SimpleImputer, _imputer.outputs_of, _imputer.build)
    register(_Selection, _Selection.outputs_of, lambda graph, selection: selection.build(graph))


_register_all()
