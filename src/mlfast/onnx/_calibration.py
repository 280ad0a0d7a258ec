"""One member of a `CalibratedClassifierCV` as nodes: from its scores to probabilities."""

from typing import Any

import numpy as np
import sklearn

from mlfast.onnx._graph import DOUBLE, Graph

# From 1.10 on, it prefers a model's probabilities to its scores, and takes their logits.
TAKES_LOGITS = not sklearn.__version__.startswith("1.9.")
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
    chances = [graph.zeros(scores, 1)] * count
    places = np.searchsorted(member.classes, member.estimator.classes_)
    for j, calibrator in enumerate(member.calibrators):
        chances[places[j]] = _calibrate(graph, calibrator, graph.columns(scores, [j]))
    return normalised(graph, graph.side_by_side(chances), 1 / count)


def _from_probabilities(graph: Graph, chances: str, calibration: str, count: int) -> str:
    """Return what a calibrator of this kind is given, up to a shift that softmax ignores."""
    if not TAKES_LOGITS:
        is_temperature = calibration == "temperature"
        return graph("Log", graph("Add", chances, 1e-12)) if is_temperature else chances
    # Near 1 the last bit matters here. Softmax loses it, and the other classes' sum does not.
    likeliest = graph("Greater", chances, 0.75)
    others = graph.reduce("ReduceSum", graph("Where", likeliest, 0.0, chances), 1, keepdims=True)
    chances = graph("Where", likeliest, graph("Sub", 1.0, others), chances)
    if count == 2:
        chances = with_complement(graph, graph.columns(chances, [1]))
    if calibration == "isotonic":
        return chances
    chances = graph.clip(chances, EPSILON, 1 - EPSILON)
    if calibration == "temperature":
        return graph("Log", chances)
    return graph("Log", graph("Div", chances, graph("Sub", 1.0, chances)))


def _calibrate(graph: Graph, calibrator: Any, score: str) -> str:
    if not hasattr(calibrator, "X_thresholds_"):
        exponent = graph("Add", graph("Mul", score, float(calibrator.a_)), float(calibrator.b_))
        return graph("Reciprocal", graph("Add", graph("Exp", exponent), 1.0))
    knots = calibrator.X_thresholds_.astype(DOUBLE)
    heights = calibrator.y_thresholds_.astype(DOUBLE)
    slopes = np.append(np.diff(heights) / np.diff(knots), 0)
    score = graph.clip(score, knots[0], knots[-1])
    segment = graph.search_sorted(knots[1:], score)
    start, height, slope = (graph("Gather", each, segment) for each in (knots, heights, slopes))
    return graph("Add", graph("Mul", graph("Sub", score, start), slope), height)


def with_complement(graph: Graph, chance: str) -> str:
    return graph.side_by_side([graph("Sub", 1.0, chance), chance])


def normalised(graph: Graph, chances: str, if_all_zero: float) -> str:
    total = graph.reduce("ReduceSum", chances, 1, keepdims=True)
    return graph("Where", graph("Equal", total, 0.0), if_all_zero, graph("Div", chances, total))
