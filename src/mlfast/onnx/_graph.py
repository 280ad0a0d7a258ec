"""Write ONNX nodes as expressions, and register a function of those with skl2onnx.

All arithmetic is in float64. A step that is given only float32 rounds its results to float32.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import (
    BooleanTensorType,
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)

DOUBLE = TensorProto.DOUBLE
# By NumPy's kind. Labels keep their kind, and anything else is a number.
TENSOR_TYPES = {
    "b": BooleanTensorType,
    "i": Int64TensorType,
    "f": DoubleTensorType,
    "O": StringTensorType,
}
# Protocol buffers hold at most 2 GB.
MOST_VALUES = (1 << 28) - (1 << 20)


class Output(NamedTuple):
    """One result of a step. `shape` leaves out the rows, and `kind` is None for a quantity."""

    name: str
    shape: tuple[int, ...]
    kind: str | None = None


class Graph:
    """The nodes of one step. `graph("Add", x, 1.0)` adds one, and returns its output's name."""

    def __init__(self, scope: Any, operator: Any, container: Any) -> None:
        self._scope, self._container, self.inputs = scope, container, operator.inputs
        self.opset: int = container.target_opset

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output: str = self._scope.get_unique_variable_name(operation.lower())
        self._container.add_node(operation, names, [output], name=f"{output}_node", **attributes)
        return output

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), self._scope.get_unique_variable_name("constant")
        if array.dtype.kind == "O":
            self._container.add_initializer(name, TensorProto.STRING, array.shape, [*array.flat])
        else:
            array = array.astype(np.int64) if array.dtype.kind == "i" else array
            self._container.add_initializer(name, None, None, numpy_helper.from_array(array))
        return str(name)

    def matrix(self) -> str:
        """Return the step's inputs side by side: as text if they are that, or else in float64."""
        names = [each.full_name for each in self.inputs]
        if not is_text(self.inputs):
            names = [self("Cast", name, to=DOUBLE) for name in names]
        return self("Concat", *names, axis=1) if len(names) > 1 else str(names[0])

    def zeros(self, columns: int) -> str:
        """Return a matrix of zeros with a row for each of the input's."""
        rows = self("Slice", self("Shape", self.inputs[0].full_name), [0], [1])
        zero = helper.make_tensor("zero", DOUBLE, [1], [0])
        return self("ConstantOfShape", self("Concat", rows, [columns], axis=0), value=zero)

    def columns(self, matrix: str, places: Any) -> str:
        """Return `matrix[:, places]`."""
        return self("Gather", matrix, np.asarray(places, np.int64), axis=1)


def is_text(variables: Any) -> bool:
    return all(isinstance(each.type, StringTensorType) for each in variables)


def register(
    kind: type,
    outputs_of: Callable[[Any, Any], list[Output]],
    build: Callable[[Graph, Any], list[str]],
) -> None:
    """Teach skl2onnx a class. `outputs_of(model, inputs)` describes what `build` returns."""
    alias = f"Mlfast{kind.__name__}"

    def types(model: Any, inputs: Any) -> list[tuple[str, Any]]:
        single = all(isinstance(each.type, FloatTensorType) for each in inputs)
        real = FloatTensorType if single else DoubleTensorType
        return [
            (name, (TENSOR_TYPES[of] if of else real)([None, *shape]))
            for name, shape, of in outputs_of(model, inputs)
        ]

    def parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        operator = scope.declare_local_operator(alias, model)
        operator.inputs = inputs
        for name, tensor in types(model, inputs):
            operator.outputs.append(scope.declare_local_variable(name, tensor))
        return operator.outputs

    def set_types(operator: Any) -> None:
        """Those of another library's steps may have been provisional when `parse` read them."""
        found = types(operator.raw_operator, operator.inputs)
        for variable, (_, tensor) in zip(operator.outputs, found, strict=True):
            variable.type = tensor

    def convert(scope: Any, operator: Any, container: Any) -> None:
        graph = Graph(scope, operator, container)
        results = build(graph, operator.raw_operator)
        for variable, result in zip(operator.outputs, results, strict=True):
            if isinstance(variable.type, FloatTensorType):
                result = graph("Cast", result, to=TensorProto.FLOAT)
            name = variable.full_name
            container.add_node("Identity", [result], [name], name=f"{name}_node")

    # A Pipeline hands this option to any classifier. No output here is a list of dicts.
    options = {"zipmap": [True, False, "columns"]}
    update_registered_converter(kind, alias, set_types, convert, parser=parse, options=options)
