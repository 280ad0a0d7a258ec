"""Each estimator's methods as nodes, written from its fitted attributes and its kernel."""

from itertools import pairwise
from typing import Any

import numpy as np
from onnx import TensorProto
from sklearn.base import is_classifier, is_outlier_detector

from mlfast._data.rows import as_dense
from mlfast._estimator.constant import ConstantClassifier
from mlfast._estimator.self_tuning import SelfTuningModel
from mlfast._kernel.formula import kernel_from_state
from mlfast._solvers.widths.embedding import Embedding
from mlfast.onnx._graph import DOUBLE, Graph, Output
from mlfast.onnx._kernels import kernel_matrix


def outputs_of(model: Any, inputs: Any) -> list[Output]:
    """Return the results, in the shapes that the model's own methods give, and skl2onnx's names."""
    model._require_fitted()
    if not hasattr(model, "predict"):
        return [Output("variable", (len(model.get_feature_names_out()),))]
    if is_outlier_detector(model):
        return [Output("label", (), "i"), Output("scores", ())]
    if not is_classifier(model):
        return [Output("variable", _target_shape(model))]
    classes = width = len(model.classes_)
    if _gives_pairs(model):
        width = classes * (classes - 1) // 2
    label = Output("label", (), _labels(model).dtype.kind)
    chances = [Output("probabilities", (classes,))] if hasattr(model, "predict_proba") else []
    return [label, *chances, Output("scores", () if classes == 2 else (width,))]


def build(graph: Graph, model: Any) -> list[str]:
    if isinstance(model, ConstantClassifier):
        return _classify(graph, model, graph.zeros(1))
    x = graph.matrix()
    if not hasattr(model, "predict"):
        return [_transform(graph, model, x)]
    z = _scores(graph, model, x)
    if is_outlier_detector(model):
        z = graph.columns(z, 0)
        return [graph("Where", graph("Less", z, 0.0), -1, 1), z]
    if not is_classifier(model):
        return [z if _target_shape(model) else graph.columns(z, 0)]
    if isinstance(model, SelfTuningModel):
        logs = model._log_weights()
        return _classify(graph, model, graph("Add", z, logs if len(logs) > 2 else np.diff(logs)), z)
    return (_classify_by_pairs if hasattr(model, "support_") else _classify)(graph, model, z)


def _transform(graph: Graph, model: Any, x: str) -> str:
    if hasattr(model, "scale_"):
        return graph("Div", graph("Sub", x, model.center_), model.scale_)
    features = kernel_matrix(graph, kernel_from_state(model._kernel), x, model.landmarks_)
    return features if model.whitening_ is None else graph("MatMul", features, model.whitening_)


def _scores(graph: Graph, model: Any, x: str) -> str:
    """Return z, with a column for each target, class or pair of classes."""
    if hasattr(model, "coef_"):
        z = graph("MatMul", x, np.atleast_2d(as_dense(model.coef_)).T)
    elif hasattr(model, "landmarks_"):
        if isinstance(model, SelfTuningModel):
            embedding = model._embedding()
            points = embedding(model.landmarks_)
            K = kernel_matrix(graph, model._unit_kernel(), _embed(graph, embedding, x), points)
        else:
            K = kernel_matrix(graph, kernel_from_state(model._kernel), x, model.landmarks_)
        z = graph("MatMul", K, model.dual_coef_.reshape(len(model.dual_coef_), -1))
    else:
        K = kernel_matrix(graph, kernel_from_state(model._kernel), x, model.support_vectors_)
        z = _pair_sums(graph, K, as_dense(model.dual_coef_), model.n_support_)
    return graph("Add", z, np.asarray(model.intercept_, float))


def _embed(graph: Graph, embedding: Embedding, x: str) -> str:
    """Find each value's segment by counting the knots below it, and follow that segment's line."""
    knots, heights, mixing = embedding
    inner = np.where(knots < knots[:, -1:], knots, np.inf)[:, 1:-1]
    passed = graph("GreaterOrEqual", graph("Reshape", x, [0, 0, 1]), inner)
    segments = _reduce(graph, "ReduceSum", graph("Cast", passed, to=TensorProto.INT64))
    places = graph("Add", segments, np.arange(len(knots)) * (knots.shape[1] - 1))
    lengths = np.diff(knots)
    start, height, slope = (
        graph("Gather", each.ravel(), places)
        for each in (
            knots[:, :-1],
            heights[:, :-1],
            np.diff(heights) / np.where(lengths, lengths, 1),
        )
    )
    warped = graph("Add", graph("Mul", graph("Sub", x, start), slope), height)
    return warped if mixing is None else graph("MatMul", warped, mixing)


def _pair_sums(graph: Graph, K: str, dual: Any, counts: Any) -> str:
    """Sum each class's vectors against every other class, and add the two halves of each pair."""
    if (others := len(dual)) == 1:
        return graph("MatMul", K, dual.T)
    sums = [
        graph("MatMul", graph("Slice", K, [start], [end], [1]), dual[:, start:end].T)
        for start, end in pairwise([0, *np.cumsum(counts).tolist()])
    ]
    halves, (first, second) = graph("Concat", *sums, axis=1), np.triu_indices(len(counts), 1)
    return graph(
        "Add",
        graph.columns(halves, first * others + second - 1),
        graph.columns(halves, second * others + first),
    )


def _classify(graph: Graph, model: Any, z: str, chances: str | None = None) -> list[str]:
    """Return the results for scores z. The probabilities are the softmax of `chances`, or of z."""
    binary, chances = len(model.classes_) == 2, chances or z
    if binary:
        z, chances = graph.columns(z, 0), graph("Concat", graph.zeros(1), chances, axis=1)
        picks = graph("Where", graph("Less", z, 0.0), 0, 1)
    else:
        picks = graph("ArgMax", z, axis=1, keepdims=0)
    label = graph("Gather", _labels(model), picks)
    if not hasattr(model, "predict_proba"):
        return [label, z]
    return [label, graph("Softmax", chances, axis=1), z]


def _classify_by_pairs(graph: Graph, model: Any, z: str) -> list[str]:
    """Follow voting.py, on the decision of each class against each of its rivals."""
    classes, calibration = len(model.classes_), model._calibration
    if classes == 2 and calibration is None:
        return _classify(graph, model, z)
    pairs, rivals = np.zeros((classes, classes), int), ~np.eye(classes, dtype=bool)
    pairs[np.triu_indices(classes, 1)] = range(classes * (classes - 1) // 2)
    signs = np.where(np.tri(classes), -1.0, 1.0)[rivals].reshape(classes, -1)
    against = graph.columns(z, (pairs + pairs.T)[rivals].reshape(classes, -1))
    if calibration is not None:
        favour = graph("Mul", against, signs if classes > 2 else -signs)
        margins = _reduce(graph, "ReduceMin", favour)
        plain = graph("Add", graph("Mul", margins, calibration["slope"]), calibration["biases"])
        weighted = graph("Add", plain, calibration["log_weights"])
        if classes > 2:
            return _classify(graph, model, graph("LogSoftmax", weighted, axis=1), plain)
        odds = (graph("MatMul", each, [[-1.0], [1.0]]) for each in (weighted, plain))
        return _classify(graph, model, *odds)
    wins = graph("Mul", graph("Cast", graph("Greater", against, 0.0), to=DOUBLE), signs)
    votes = graph("Add", _reduce(graph, "ReduceSum", wins), np.arange(classes, dtype=float))
    total = _reduce(graph, "ReduceSum", graph("Mul", against, signs))
    bound = graph("Mul", graph("Add", graph("Abs", total), 1.0), 3.0)
    scores = graph("Add", votes, graph("Div", total, bound))
    label, _ = _classify(graph, model, scores if model.break_ties else votes)
    return [label, z if _gives_pairs(model) else scores]


def _reduce(graph: Graph, operation: str, values: str) -> str:
    """Reduce over the last of three axes. The axes became an input at different opsets."""
    if graph.opset >= (13 if operation == "ReduceSum" else 18):
        return graph(operation, values, [2], keepdims=0)
    return graph(operation, values, axes=[2], keepdims=0)


def _target_shape(model: Any) -> tuple[int, ...]:
    return () if hasattr(model, "support_") else np.shape(model.intercept_)


def _gives_pairs(model: Any) -> bool:
    return getattr(model, "decision_function_shape", "") == "ovo" and model._calibration is None


def _labels(model: Any) -> Any:
    labels = model.classes_
    if labels.dtype.kind in "biuf":
        return labels.astype({"b": bool, "f": float}.get(labels.dtype.kind, np.int64))
    if not all(isinstance(label, str) for label in labels):
        raise TypeError(f"Labels such as {labels[0]!r} are neither numbers nor text.")
    return labels.astype(object)
