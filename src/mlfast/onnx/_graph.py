"""Write ONNX nodes as expressions, and gather those that some outputs need into a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mlfast._data.types import Doubles
from mlfast._runtime.version import __version__

# onnxruntime has run this one since 2023.
OPSET = 18
IR_VERSION = 8
ML = "ai.onnx.ml"
# Protocol buffers hold at most 2 GB.
MOST_VALUES = (1 << 28) - (1 << 20)

DOUBLE = np.dtype(np.float64)
SINGLE = np.dtype(np.float32)
INTEGER = np.dtype(np.int64)
TEXT = np.dtype(object)


@dataclass(eq=False)
class Tensor:
    """A value with a row for each of the request's. `shape` leaves the rows out."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = DOUBLE

    def declaration(self) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, [None, *self.shape])


# What a model's methods return, by their names: predict, predict_proba and so on.
Answers = dict[str, Tensor]


class Ties(NamedTuple):
    """Where rounding may pick a class.

    `graph` has a column for each choice between classes: the distance of its scores from a tie.
    If it `counts_votes`, such a choice changes its scores and probabilities as well as its label.
    """

    graph: onnx.ModelProto | None
    counts_votes: bool


class Graph:
    """`graph("Add", x, 1.0)` adds a node, and returns its output's name. Strings are names."""

    def __init__(self, prefix: str, opset: int = OPSET) -> None:
        self.prefix = prefix
        self.opsets = {"": opset}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.functions: dict[str, onnx.FunctionProto] = {}
        self.counts_votes = False
        self._gaps: list[str] = []
        self._count = 0

    def __call__(self, operation: str, *inputs: Any, note: str = "", **attributes: Any) -> str:
        """A runtime quotes the `note` if the node fails."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = self.new_name(operation.lower())
        title = f"{output}: {note}" if note else output
        self.nodes.append(helper.make_node(operation, names, [output], title, **attributes))
        return output

    def new_name(self, stem: str) -> str:
        self._count += 1
        return f"{self.prefix}{stem}_{self._count}"

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "i":
            array = array.astype(INTEGER)
        self.constants.append(numpy_helper.from_array(array, self.new_name("constant")))
        return self.constants[-1].name

    def cast(self, values: str, dtype: Any) -> str:
        return self("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def row_count(self, values: str) -> str:
        return self("Slice", self("Shape", values), [0], [1])

    def zeros(self, like: str, columns: int) -> str:
        """Return a matrix of zeros with a row for each of `like`'s."""
        return self._zeros(self.row_count(like), columns)

    def _zeros(self, rows: str, columns: int) -> str:
        shape = self("Concat", rows, [columns], axis=0)
        return self("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1)))

    def columns(self, matrix: str, places: Any) -> str:
        """Return `matrix[:, places]`."""
        return self("Gather", matrix, np.asarray(places, INTEGER), axis=1)

    def side_by_side(self, matrices: Sequence[str]) -> str:
        return self("Concat", *matrices, axis=1) if len(matrices) > 1 else matrices[0]

    def as_matrix(self, values: Tensor) -> str:
        """Return a vector as one column, and a matrix as it is."""
        return values.name if values.shape else self("Reshape", values.name, [-1, 1])

    def reduce(self, operation: str, values: str, axis: int, keepdims: bool = False) -> str:
        """The axes became an input at different opsets, and skl2onnx's callers choose theirs."""
        if self.opsets[""] >= (13 if operation == "ReduceSum" else 18):
            return self(operation, values, [axis], keepdims=int(keepdims))
        return self(operation, values, axes=[axis], keepdims=int(keepdims))

    def exceeds(self, scores: str, threshold: float, or_equals: bool = False) -> str:
        """Compare a matrix of scores with a threshold, and note the choice for `ties`."""
        self._note(self("Sub", scores, threshold))
        return self("GreaterOrEqual" if or_equals else "Greater", scores, threshold)

    def largest(self, scores: str, count: int) -> str:
        """Return the first of `count` columns with a row's largest score, noting the choice too."""
        doubles = self.cast(scores, DOUBLE)
        behind = self("Sub", self.reduce("ReduceMax", doubles, 1, keepdims=True), doubles)
        winner = self("Equal", self("ArgMax", doubles, axis=1), np.arange(count))
        self._note(self("Where", winner, np.inf, behind))
        return self("ArgMax", scores, axis=1, keepdims=0)

    def _note(self, gaps: str) -> None:
        self._gaps.append(self.reduce("ReduceMin", self("Abs", gaps), 1, keepdims=True))

    def ties(self, inputs: list[Tensor]) -> Ties:
        if not self._gaps:
            return Ties(None, False)
        gaps = Tensor(self.side_by_side(self._gaps), (len(self._gaps),))
        return Ties(self.to_model("ties", inputs, {self.new_name("gaps"): gaps}), self.counts_votes)

    def is_nan(self, values: str) -> str:
        return self("Not", self("Equal", values, values))

    def nan_unless_finite(self, values: str) -> str:
        """Return 0 for each finite value, and NaN for the others."""
        return self("Sub", values, values)

    def require_finite(self, matrix: str) -> str:
        """Return the matrix, in a node that fails the request if any value is NaN or infinite."""
        invalid = self.is_nan(self.reduce("ReduceSum", self.nan_unless_finite(matrix), 1, True))
        zeros = self("Gather", [0.0], self.cast(invalid, INTEGER), note="NaN or infinity in X")
        return self("Add", matrix, zeros)

    def clip(self, values: str, low: Any, high: Any) -> str:
        """Return `np.clip(values, low, high)`. ONNX's own Clip leaves open what NaN gives."""
        values = self("Where", self("Less", values, low), low, values)
        return self("Where", self("Greater", values, high), high, values)

    def search_sorted(self, edges: Any, values: str) -> str:
        """Return `np.searchsorted(edges, values, "right")`, by bisection. NaN gives 0."""
        bits = max(len(edges), 1).bit_length()
        padded = np.full(1 << bits, np.nan)
        padded[1 : len(edges) + 1] = edges
        table = self.constant(padded)
        count = self.constant(0)
        for bit in reversed(range(bits)):
            further = self("Add", count, 1 << bit)
            reached = self("GreaterOrEqual", values, self("Gather", table, further))
            count = self("Where", reached, further, count)
        return count

    def piecewise_linear(
        self, x: str, segments: str, starts: Doubles, heights: Doubles, slopes: Doubles
    ) -> str:
        """Return height + slope (x - start), from the entries for each value's segment."""
        start = self("Gather", starts, segments)
        height = self("Gather", heights, segments)
        slope = self("Gather", slopes, segments)
        return self("Add", self("Mul", self("Sub", x, start), slope), height)

    def find_text(self, keys: Sequence[str], values: str) -> str:
        """Return each value's position among the keys, or their number if it is not one."""
        self.opsets.setdefault(ML, 2)
        table: dict[str, Any] = {"keys_strings": keys, "values_int64s": range(len(keys))}
        return self("LabelEncoder", values, domain=ML, default_int64=len(keys), **table)

    def subgraph(self) -> "Graph":
        """Return an empty graph for the body of a loop. It cannot read this one's values."""
        return Graph(self.new_name("loop") + "/", self.opsets[""])

    def in_blocks(
        self, x: Tensor, most_rows: int, width: int, function: Callable[["Graph", str], str]
    ) -> str:
        """Return `function` of x, which has `width` columns, from a block of rows at a time."""
        body = self.subgraph()
        block = Tensor(body.new_name("rows"), x.shape)
        result = Tensor(function(body, block.name), (width,))
        loop = body.to_proto(body.prefix, [block.declaration()], [result.declaration()])

        # The blocks are of one size, and as little padded as can be. There is always one.
        rows = self.row_count(x.name)
        last = self("Where", self("Equal", rows, 0), 0, self("Sub", rows, 1))
        count = self("Add", self("Div", last, most_rows), 1)
        size = self("Add", self("Div", last, count), 1)
        padding = self._zeros(self("Sub", self("Mul", count, size), rows), x.shape[0])
        shape = self("Concat", count, size, x.shape, axis=0)
        blocks = self("Reshape", self("Concat", x.name, padding, axis=0), shape)
        results = self("Reshape", self("Scan", blocks, body=loop, num_scan_inputs=1), [-1, width])
        return self("Slice", results, [0], rows)

    def include(self, model: onnx.ModelProto, source: str) -> dict[str, str]:
        """Add the nodes of a model of one input, fed from `source`. Return its outputs' names."""
        graph = onnx.compose.add_prefix_graph(model.graph, self.new_name("step") + "/")
        self.nodes.append(helper.make_node("Identity", [source], [graph.input[0].name]))
        self.nodes.extend(graph.node)
        self.constants.extend(graph.initializer)
        self.functions |= {each.name: each for each in model.functions}
        for each in model.opset_import:
            self.opsets[each.domain] = max(each.version, self.opsets.get(each.domain, 0))
        return {
            old.name: new.name for old, new in zip(model.graph.output, graph.output, strict=True)
        }

    def to_proto(
        self, name: str, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """Return the graph, without the nodes, constants and inputs that no output needs."""
        needed = {each.name for each in outputs}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(_names_read_by(node))
                nodes.append(node)
        inputs = [each for each in inputs if each.name in needed]
        constants = [each for each in self.constants if each.name in needed]
        return helper.make_graph(nodes[::-1], name, inputs, outputs, constants)

    def to_model(self, name: str, inputs: list[Tensor], outputs: Answers) -> onnx.ModelProto:
        """Return the model whose outputs have the names that are the keys of `outputs`."""
        declared = []
        for output, tensor in outputs.items():
            self.nodes.append(helper.make_node("Identity", [tensor.name], [output]))
            declared.append(Tensor(output, tensor.shape, tensor.dtype).declaration())
        return helper.make_model(
            self.to_proto(name, [each.declaration() for each in inputs], declared),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*each) for each in self.opsets.items()],
            functions=[*self.functions.values()],
            producer_name="mlfast",
            producer_version=__version__,
        )


def _names_read_by(node: onnx.NodeProto) -> set[str]:
    """The body of a loop that skl2onnx wrote may read values from outside it."""
    inner = [each for attribute in node.attribute for each in attribute.g.node]
    return {name for name in node.input if name}.union(*map(_names_read_by, inner))
