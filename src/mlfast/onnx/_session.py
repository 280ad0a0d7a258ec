"""Run a graph, in the runtime that will serve it if that is installed."""

from importlib.util import find_spec
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

FATAL_ONLY = 4


class Session:
    """A loaded graph. Some platforms have no onnxruntime, and onnx's own evaluator serves there."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._inputs = [each.name for each in model.graph.input]
        self._outputs = [each.name for each in model.graph.output]
        self._runtime: Any
        if find_spec("onnxruntime") is None:
            self._runtime = ReferenceEvaluator(model)
            return
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = FATAL_ONLY  # errors are raised as well
        self._runtime = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def run(self, feed: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Return the outputs by name. `feed` may hold more than the graph reads."""
        results = self._runtime.run(None, {name: feed[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))
