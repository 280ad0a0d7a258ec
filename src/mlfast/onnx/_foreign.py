"""Have skl2onnx convert a step that mlfast does not write, and fit its graph into the whole.

The types and shapes that skl2onnx declares are not always those that come out, so the step's graph
is run once to find them.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import sklearn
from numpy.typing import NDArray

from mlfast._sklearn.fitted import boosted_trees
from mlfast.onnx._graph import DOUBLE, INTEGER, OPSET, SINGLE, TEXT, Answers, Graph, Tensor
from mlfast.onnx._models import predicts_labels
from mlfast.onnx._session import Session
from mlfast.onnx._table import Table, joined

TRIAL_ROWS = 5
# The methods that each of skl2onnx's outputs may stand for. The first that the model has is meant.
METHODS = {
    "label": ["predict"],
    "output_label": ["predict"],
    "probabilities": ["predict_proba", "decision_function"],
    "output_probability": ["predict_proba", "decision_function"],
    "scores": ["decision_function", "transform"],
}


def answers_of(graph: Graph, model: Any, table: Table, real: np.dtype[Any]) -> Answers:
    _check_labels(model)
    # scikit-learn's trees, which have `apply`, round their input to float32 before they compare it.
    x = joined(graph, table, SINGLE if hasattr(model, "apply") else real)
    if x.dtype == TEXT:
        trial = np.full((TRIAL_ROWS, len(table)), "text", TEXT)
    else:
        trial = np.random.default_rng(0).random((TRIAL_ROWS, len(table))).astype(x.dtype)
    converted = _convert(_with_float32_splits(model), x)
    try:
        results = Session(converted).run({converted.graph.input[0].name: trial})
    except Exception as error:  # a runtime's errors have no common base
        raise TypeError(f"skl2onnx's graph for it does not run in {x.dtype}. {error}") from error

    # Many of its graphs fail on a batch of no rows. That gets one, whose results are dropped.
    rows = graph.row_count(x.name)
    filler = graph("Slice", trial[:1], [0], graph.cast(graph("Equal", rows, 0), INTEGER))
    padded = graph("Concat", x.name, filler, axis=0)

    answers: Answers = {}
    for output, name in graph.include(converted, padded).items():
        candidates = METHODS.get(output, ["predict", "transform"])
        method = next((each for each in candidates if hasattr(model, each)), None)
        if method is None or method in answers or isinstance(results[output], list):
            continue
        answer = _shaped(graph, model, method, name, results[output])
        answer.name = graph("Slice", answer.name, [0], rows)
        if method != "decision_function":
            answers[method] = answer
        elif scores := _scores(graph, answer, results[output], model.decision_function(trial)):
            answers[method] = scores
    if not answers:
        raise TypeError("it has neither predict nor transform.")
    return answers


def _check_labels(model: Any) -> None:
    """Most converters keep labels in 32 bits, and the check may never reach a rare class."""
    classes = getattr(model, "classes_", [])
    for labels in classes if isinstance(classes, list) else [classes]:
        for label in np.ravel(labels).tolist():
            if isinstance(label, int | float) and not -(2**31) <= label < 2**31:
                raise TypeError(
                    f"skl2onnx may cut its label {label} to 32 bits. Convert the labels to text."
                )


def _with_float32_splits(model: Any) -> Any:
    """Round histogram boosting's splits down, which keeps every float32 value on its side.

    skl2onnx rounds them to the nearest, and repeated values lie that close to a split.
    """
    if not boosted_trees(model):
        return model
    model = deepcopy(model)
    for tree in boosted_trees(model):
        splits = tree.nodes["num_threshold"]
        nearest = splits.astype(SINGLE)
        splits[:] = np.where(nearest > splits, np.nextafter(nearest, -np.inf), nearest)
    return model


def _convert(model: Any, x: Tensor) -> onnx.ModelProto:
    try:
        import skl2onnx
        from skl2onnx.common import data_types
    except ImportError as error:
        raise TypeError(
            "it needs skl2onnx, which cannot be imported beside "
            f"scikit-learn {sklearn.__version__} here: {error}"
        ) from error
    try:
        skl2onnx.get_model_alias(type(model))
    except RuntimeError:
        raise TypeError(f"there is no ONNX converter for {type(model).__name__}.") from None
    kinds = {
        DOUBLE: data_types.DoubleTensorType,
        SINGLE: data_types.FloatTensorType,
        TEXT: data_types.StringTensorType,
    }
    try:
        converted: onnx.ModelProto = skl2onnx.convert_sklearn(
            model,
            initial_types=[("X", kinds[x.dtype]([None, *x.shape]))],
            target_opset=OPSET,
        )
    except Exception as error:  # its converters raise errors of every kind
        raise TypeError(f"skl2onnx failed on it. {error}") from error
    _remove_dictionaries(converted.graph)
    return converted


def _remove_dictionaries(graph: onnx.GraphProto) -> None:
    """Give a classifier's probabilities as a matrix. Not every converter has an option for that."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    for output in graph.output:
        if output.type.HasField("sequence_type"):
            output.ClearField("type")


def _shaped(graph: Graph, model: Any, method: str, name: str, result: NDArray[Any]) -> Tensor:
    """Return an output in float64, or as labels, and a lone prediction as a vector."""
    dtype = TEXT if result.dtype.kind in "OU" else result.dtype
    if dtype != TEXT and not (method == "predict" and predicts_labels(model)):
        name = graph.cast(name, DOUBLE)
        dtype = DOUBLE
    width = result.size // TRIAL_ROWS
    shape = () if width == 1 and method in ("predict", "decision_function") else (width,)
    return Tensor(graph("Reshape", name, [-1, *shape]), shape, dtype)


def _scores(graph: Graph, answer: Tensor, result: NDArray[Any], wanted: Any) -> Tensor | None:
    """Return the part of an output that is `decision_function`, if any. Its layout varies."""
    result = result.reshape(TRIAL_ROWS, *answer.shape)
    if result.shape == wanted.shape:
        return answer if np.allclose(result, wanted, 1e-3, 1e-5) else None
    if wanted.ndim == 1:
        for j, column in enumerate(result.T):
            if np.allclose(column, wanted, 1e-3, 1e-5):
                return Tensor(graph.columns(answer.name, j), ())
    return None
