"""Each estimator's methods as nodes, written from its fitted attributes and its kernel."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_outlier_detector, is_regressor
from sklearn.utils import get_tags

from mlfast._data.rows import as_dense
from mlfast._estimator.constant import ConstantClassifier
from mlfast._estimator.self_tuning import SelfTuningModel
from mlfast._kernel.formula import kernel_from_state
from mlfast._solvers.widths.embedding import Embedding
from mlfast.onnx._graph import DOUBLE, INTEGER, TEXT, Answers, Graph, Tensor
from mlfast.onnx._kernels import block_rows, kernel_matrix


def answers_of(graph: Graph, model: Any, x: Tensor) -> Answers:
    """Return the results for rows x, in float64 and in the shapes that the model's methods give."""
    if isinstance(model, ConstantClassifier):
        return _classify(graph, model, graph.zeros(x.name, 1))
    if not hasattr(model, "predict"):
        width = len(model.get_feature_names_out())
        return {"transform": Tensor(_transform(graph, model, x, width), (width,))}
    z = _scores(graph, model, x)
    if is_outlier_detector(model):
        return _detect(graph, x.name, z)
    if is_regressor(model):
        shape = _target_shape(model)
        return {"predict": Tensor(z if shape else graph.columns(z, 0), shape)}
    if isinstance(model, SelfTuningModel):
        logs = model._log_weights()
        return _classify(graph, model, graph("Add", z, logs if len(logs) > 2 else np.diff(logs)), z)
    return (_classify_by_pairs if hasattr(model, "support_") else _classify)(graph, model, z)


def predicts_labels(model: Any) -> bool:
    if not hasattr(model, "predict"):
        return False
    return hasattr(model, "classes_") or get_tags(model).estimator_type not in ("regressor", None)


def output_name(model: Any, method: str) -> str:
    """Return skl2onnx's name for what a method gives. A clusterer's distances are its scores."""
    if not predicts_labels(model):
        return "variable"
    return {"predict": "label", "predict_proba": "probabilities"}.get(method, "scores")


def labels_at(graph: Graph, classes: NDArray[Any], picks: str) -> Tensor:
    """Return `classes[picks]`. Integers are int64, unless they need uint64."""
    kind = classes.dtype.kind
    if kind in "iu":
        fits = int(classes.max()) <= np.iinfo(INTEGER).max
        classes = classes.astype(INTEGER if fits else np.uint64)
    elif kind == "f":
        classes = classes.astype(DOUBLE)
    elif kind != "b":
        if not all(isinstance(label, str) for label in classes):
            raise TypeError(f"labels such as {classes[0]!r} are neither numbers nor text.")
        classes = classes.astype(TEXT)
    return Tensor(graph("Gather", classes, picks), (), classes.dtype)


def with_ties_broken(graph: Graph, votes: str, confidences: str) -> str:
    """Return each class's votes, plus its confidence squeezed to within a third of a vote."""
    bound = graph("Mul", graph("Add", graph("Abs", confidences), 1.0), 3.0)
    return graph("Add", votes, graph("Div", confidences, bound))


def _transform(graph: Graph, model: Any, x: Tensor, width: int) -> str:
    if hasattr(model, "scale_"):
        return graph("Div", graph("Sub", x.name, model.center_), model.scale_)

    def features(body: Graph, rows: str) -> str:
        K = kernel_matrix(body, kernel_from_state(model._kernel), rows, model.landmarks_)
        return K if model.whitening_ is None else body("MatMul", K, model.whitening_)

    return graph.in_blocks(x, block_rows(model.landmarks_), width, features)


def _scores(graph: Graph, model: Any, x: Tensor) -> str:
    """Return z, with a column for each target, class or pair of classes."""
    intercept = np.asarray(model.intercept_, DOUBLE)
    if hasattr(model, "coef_"):
        z = graph("MatMul", x.name, np.atleast_2d(as_dense(model.coef_)).T.astype(DOUBLE))
    else:
        points = model.landmarks_ if hasattr(model, "landmarks_") else model.support_vectors_
        z = graph.in_blocks(x, block_rows(points), intercept.size, partial(_kernel_sums, model))
    return graph("Add", z, intercept)


def _kernel_sums(model: Any, graph: Graph, x: str) -> str:
    if not hasattr(model, "landmarks_"):
        K = kernel_matrix(graph, kernel_from_state(model._kernel), x, model.support_vectors_)
        return _pair_sums(graph, K, as_dense(model.dual_coef_), model.n_support_)
    if isinstance(model, SelfTuningModel):
        embedding = model._embedding()
        points = embedding(model.landmarks_)
        K = kernel_matrix(graph, model._unit_kernel(), _embed(graph, embedding, x), points)
    else:
        K = kernel_matrix(graph, kernel_from_state(model._kernel), x, model.landmarks_)
    return graph("MatMul", K, model.dual_coef_.reshape(len(model.dual_coef_), -1))


def _embed(graph: Graph, embedding: Embedding, x: str) -> str:
    """Find each value's segment by counting the knots below it, and follow that segment's line."""
    knots, heights, mixing = embedding
    inner = np.where(knots < knots[:, -1:], knots, np.inf)[:, 1:-1]
    passed = graph("GreaterOrEqual", graph("Reshape", x, [0, 0, 1]), inner)
    segments = graph.reduce("ReduceSum", graph.cast(passed, INTEGER), 2)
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


def _detect(graph: Graph, x: str, z: str) -> Answers:
    """A row that is not finite scores NaN, whatever the kernel makes of it, and is an outlier."""
    invalid = graph.reduce("ReduceSum", graph.nan_unless_finite(x), 1)
    scores = graph("Add", graph.columns(z, 0), invalid)
    label = graph("Where", graph("GreaterOrEqual", scores, 0.0), 1, -1)
    return {"predict": Tensor(label, (), INTEGER), "decision_function": Tensor(scores, ())}


def _classify(graph: Graph, model: Any, z: str, logits: str | None = None) -> Answers:
    """Return the results for scores z. The probabilities are the softmax of `logits`, or of z."""
    classes = len(model.classes_)
    logits = logits or z
    if classes == 2:
        scores = Tensor(graph.columns(z, 0), ())
        logits = graph.side_by_side([graph.zeros(z, 1), logits])
        # At a score of 0 the kernel models pick the second class, and the linear ones the first.
        comparison = "GreaterOrEqual" if hasattr(model, "kernel") else "Greater"
        picks = graph.cast(graph(comparison, scores.name, 0.0), INTEGER)
    else:
        scores = Tensor(z, (classes,))
        picks = graph("ArgMax", z, axis=1, keepdims=0)
    answers = {"predict": labels_at(graph, model.classes_, picks)}
    if hasattr(model, "predict_proba"):
        answers["predict_proba"] = Tensor(graph("Softmax", logits, axis=1), (classes,))
    return answers | {"decision_function": scores}


def _classify_by_pairs(graph: Graph, model: Any, z: str) -> Answers:
    """Follow voting.py, on the decision of each class against each of its rivals."""
    classes = len(model.classes_)
    if model._calibration is not None:
        return _classify_by_margins(graph, model, z)
    if classes == 2:
        return _classify(graph, model, z)
    against, signs = _against_rivals(graph, z, classes)
    wins = graph("Mul", graph.cast(graph("Greater", against, 0.0), DOUBLE), signs)
    votes = graph("Add", graph.reduce("ReduceSum", wins, 2), np.arange(classes, dtype=float))
    total = graph.reduce("ReduceSum", graph("Mul", against, signs), 2)
    scores = with_ties_broken(graph, votes, total)
    answers = _classify(graph, model, scores if model.break_ties else votes)
    if getattr(model, "decision_function_shape", "") == "ovo":
        return answers | {"decision_function": Tensor(z, (classes * (classes - 1) // 2,))}
    return answers | {"decision_function": Tensor(scores, (classes,))}


def _classify_by_margins(graph: Graph, model: Any, z: str) -> Answers:
    """A calibrated SVC scores each class by its decision against its strongest rival."""
    classes, calibration = len(model.classes_), model._calibration
    against, signs = _against_rivals(graph, z, classes)
    margins = graph.reduce("ReduceMin", graph("Mul", against, signs if classes > 2 else -signs), 2)
    plain = graph("Add", graph("Mul", margins, calibration["slope"]), calibration["biases"])
    weighted = graph("Add", plain, calibration["log_weights"])
    if classes > 2:
        return _classify(graph, model, graph("LogSoftmax", weighted, axis=1), plain)
    odds = (graph("MatMul", each, [[-1.0], [1.0]]) for each in (weighted, plain))
    return _classify(graph, model, *odds)


def _against_rivals(graph: Graph, z: str, classes: int) -> tuple[str, NDArray[Any]]:
    """Return the decisions by class and rival, and the signs that make them favour the class."""
    pairs = np.zeros((classes, classes), int)
    pairs[np.triu_indices(classes, 1)] = range(classes * (classes - 1) // 2)
    rivals = ~np.eye(classes, dtype=bool)
    signs = np.where(np.tri(classes), -1.0, 1.0)[rivals].reshape(classes, -1)
    return graph.columns(z, (pairs + pairs.T)[rivals].reshape(classes, -1)), signs


def _target_shape(model: Any) -> tuple[int, ...]:
    if hasattr(model, "support_"):
        return ()
    return tuple(
        np.shape(model.coef_)[:-1] if hasattr(model, "coef_") else np.shape(model.intercept_)
    )
