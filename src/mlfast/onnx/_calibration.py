"""One member of a `CalibratedClassifierCV` as nodes: from its scores to probabilities."""

from typing import Any

import numpy as np

from mlfast._sklearn.fitted import TAKES_LOGITS
from mlfast.onnx._graph import DOUBLE, Graph

EPSILON = np.finfo(DOUBLE).eps


def method_calibrated(model: Any) -> str:
    if TAKES_LOGITS and hasattr(model, "predict_proba"):
        return "predict_proba"
    return "decision_function" if hasattr(model, "decision_function") else "predict_proba"


def calibrated(graph: Graph, member: Any, scores: str, method: str) -> str:
    """Return the probabilities for a matrix of scores, which are the model's `method`."""
    count = len(member.classes)
    if method == "predict_proba":
        scores = _from_probabilities(graph, scores, member.method, count)
    elif count == 2:
        scores = graph.side_by_side([graph("Neg", scores), scores])

    if member.method == "temperature":
        return graph("Softmax", graph("Mul", scores, float(member.calibrators[0].beta_)), axis=1)
    if count == 2:
        second = _calibrate(graph, member.calibrators[0], graph.columns(scores, [1]))
        return with_complement(graph, second)
    probabilities = [graph.zeros(scores, 1)] * count
    places = np.searchsorted(member.classes, member.estimator.classes_)
    for j, calibrator in enumerate(member.calibrators):
        probabilities[places[j]] = _calibrate(graph, calibrator, graph.columns(scores, [j]))
    return normalised(graph, graph.side_by_side(probabilities), 1 / count)


def _from_probabilities(graph: Graph, probabilities: str, calibration: str, count: int) -> str:
    """Return what a calibrator of this kind is given, up to a shift that softmax ignores."""
    if not TAKES_LOGITS:
        is_temperature = calibration == "temperature"
        return graph("Log", graph("Add", probabilities, 1e-12)) if is_temperature else probabilities
    # Near 1 the last bit matters here. Softmax loses it, and the other classes' sum does not.
    likeliest = graph("Greater", probabilities, 0.75)
    others = graph.reduce(
        "ReduceSum", graph("Where", likeliest, 0.0, probabilities), 1, keepdims=True
    )
    probabilities = graph("Where", likeliest, graph("Sub", 1.0, others), probabilities)
    if count == 2:
        probabilities = with_complement(graph, graph.columns(probabilities, [1]))
    if calibration == "isotonic":
        return probabilities
    probabilities = graph.clip(probabilities, EPSILON, 1 - EPSILON)
    if calibration == "temperature":
        return graph("Log", probabilities)
    return graph("Log", graph("Div", probabilities, graph("Sub", 1.0, probabilities)))


def _calibrate(graph: Graph, calibrator: Any, score: str) -> str:
    if not hasattr(calibrator, "X_thresholds_"):
        exponent = graph("Add", graph("Mul", score, float(calibrator.a_)), float(calibrator.b_))
        return graph("Reciprocal", graph("Add", graph("Exp", exponent), 1.0))
    knots = calibrator.X_thresholds_.astype(DOUBLE)
    heights = calibrator.y_thresholds_.astype(DOUBLE)
    slopes = np.append(np.diff(heights) / np.diff(knots), 0)
    score = graph.clip(score, knots[0], knots[-1])
    segment = graph.search_sorted(knots[1:], score)
    return graph.piecewise_linear(score, segment, knots, heights, slopes)


def with_complement(graph: Graph, probability: str) -> str:
    return graph.side_by_side([graph("Sub", 1.0, probability), probability])


def normalised(graph: Graph, probabilities: str, if_all_zero: float) -> str:
    total = graph.reduce("ReduceSum", probabilities, 1, keepdims=True)
    return graph(
        "Where", graph("Equal", total, 0.0), if_all_zero, graph("Div", probabilities, total)
    )
