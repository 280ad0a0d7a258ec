"""Teach skl2onnx mlfast's estimators, for its own functions and for the wrappers that it converts.

Its converter for `SimpleImputer`, which does not run in float64, is replaced too. mlfast imports
skl2onnx only when a step needs it, so all this waits until somebody does.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from onnx import helper
from sklearn.base import is_classifier
from sklearn.impute import SimpleImputer

import mlfast
from mlfast._estimator.base import Estimator
from mlfast._estimator.constant import ConstantClassifier
from mlfast.onnx._graph import DOUBLE, SINGLE, TEXT, Answers, Graph, Tensor
from mlfast.onnx._models import output_name
from mlfast.onnx._steps import Converter
from mlfast.onnx._table import columns_of

# skl2onnx's pipelines and wrappers hand these to any classifier. No output here is a list of dicts.
OPTIONS = {"zipmap": [True, False, "columns"], "raw_scores": [True, False]}


def register_when_imported() -> None:
    if sys.modules.get("skl2onnx") is not None:
        _register()
    else:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


class _Finder:
    """Finds skl2onnx as Python would, and has `_register` follow its import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "skl2onnx" else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register()

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def _register() -> None:
    from skl2onnx import update_registered_converter

    public = [getattr(mlfast, name) for name in mlfast.__all__]
    own = [each for each in public if isinstance(each, type) and issubclass(each, Estimator)]
    for kind in [*own, ConstantClassifier, SimpleImputer]:
        alias = f"Mlfast{kind.__name__}"
        update_registered_converter(
            kind, alias, _set_types, _convert, parser=_parse, options=OPTIONS
        )


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    operator = scope.declare_local_operator(f"Mlfast{type(model).__name__}", model)
    operator.inputs = inputs
    operator.gives_every_method = True
    for method, answer in _answers(Graph(""), operator).items():
        variable = scope.declare_local_variable(output_name(model, method), _type_of(answer))
        operator.outputs.append(variable)
    return operator.outputs


def _set_types(operator: Any) -> None:
    """Those of another library's steps may have been provisional when `_parse` read them."""
    answers = _answers(Graph(""), operator)
    for variable, answer in zip(operator.outputs, answers.values(), strict=True):
        variable.type = _type_of(answer)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    graph = Graph(scope.get_unique_variable_name("mlfast") + "_", container.target_opset)
    raw_scores = container.get_options(operator.raw_operator, {"raw_scores": False})["raw_scores"]
    answers = _answers(graph, operator, raw_scores)
    for variable, answer in zip(operator.outputs, answers.values(), strict=True):
        name = variable.full_name
        graph.nodes.append(helper.make_node("Identity", [answer.name], [name], f"{name}_node"))
    outputs = [helper.make_empty_tensor_value_info(each.full_name) for each in operator.outputs]
    proto = graph.to_proto(graph.prefix, [], outputs)
    for constant in proto.initializer:
        if constant.string_data:  # skl2onnx would give a tensor of text raw data as well
            texts = [each.decode() for each in constant.string_data]
            container.add_initializer(constant.name, constant.data_type, [*constant.dims], texts)
        else:
            container.add_initializer(constant.name, None, None, constant)
    for node in proto.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.domain:
            attributes |= {"op_domain": node.domain, "op_version": graph.opsets[node.domain]}
        container.add_node(
            node.op_type, [*node.input], [*node.output], name=node.name, **attributes
        )


def _answers(graph: Graph, operator: Any, raw_scores: bool = False) -> Answers:
    model = operator.raw_operator
    inputs = [_tensor_of(graph, each, model, len(operator.inputs)) for each in operator.inputs]
    real = SINGLE if all(each.dtype == SINGLE for each in inputs) else DOUBLE
    answers = Converter(graph, real).outputs(model, columns_of(*inputs), type(model).__name__)
    if hasattr(operator, "gives_every_method") or not is_classifier(model):
        return answers
    # A wrapper that declares the operator itself expects labels, and a column for each class.
    if "predict_proba" in answers and not raw_scores:
        return {method: answers[method] for method in ("predict", "predict_proba")}
    scores = answers["decision_function"]
    if not scores.shape:
        z = graph.as_matrix(scores)
        scores = Tensor(graph.side_by_side([graph("Neg", z), z]), (2,), scores.dtype)
    return {"predict": answers["predict"], "decision_function": scores}


def _tensor_of(graph: Graph, variable: Any, model: Any, count: int) -> Tensor:
    from skl2onnx.common import data_types

    width = model.n_features_in_ if count == 1 else variable.type.shape[1]
    if isinstance(variable.type, data_types.StringTensorType):
        return Tensor(variable.full_name, (width,), TEXT)
    dtype = SINGLE if isinstance(variable.type, data_types.FloatTensorType) else DOUBLE
    return Tensor(graph.cast(variable.full_name, dtype), (width,), dtype)


def _type_of(tensor: Tensor) -> Any:
    from skl2onnx.common import data_types

    kinds = {
        "bool": data_types.BooleanTensorType,
        "int64": data_types.Int64TensorType,
        "uint64": data_types.UInt64TensorType,
        "float32": data_types.FloatTensorType,
        "float64": data_types.DoubleTensorType,
        "object": data_types.StringTensorType,
    }
    return kinds[tensor.dtype.name]([None, *tensor.shape])
