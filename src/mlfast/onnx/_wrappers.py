"""scikit-learn's wrappers and ensembles as nodes, from the answers of the models that they hold.

Sums are taken in scikit-learn's order, so that tied classes stay tied.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
from sklearn import calibration, ensemble, model_selection, multiclass, multioutput
from sklearn.base import is_classifier

from mlfast._sklearn.fitted import tuned_positive_label
from mlfast.onnx._calibration import calibrated, method_calibrated, normalised, with_complement
from mlfast.onnx._graph import DOUBLE, INTEGER, Answers, Graph, Tensor
from mlfast.onnx._models import labels_at, with_ties_broken
from mlfast.onnx._table import Table, columns_of

# Adds the nodes of a model that the wrapper holds.
Convert = Callable[[Any, Table], Answers]


def _calibrated(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    parts = []
    for member in model.calibrated_classifiers_:
        method = method_calibrated(member.estimator)
        answer = _answer(convert(member.estimator, table), method)
        parts.append(calibrated(graph, member, graph.as_matrix(answer), method))
    return _likeliest(graph, model, _mean(graph, parts))


def _bagging(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    members = [
        convert(member, [table[j] for j in features])
        for member, features in zip(model.estimators_, model.estimators_features_, strict=True)
    ]
    if not is_classifier(model):
        return {"predict": _average(graph, members, "predict")}
    count = len(model.classes_)
    parts = []
    for member, answers in zip(model.estimators_, members, strict=True):
        if hasattr(member, "predict_proba"):
            probabilities = _answer(answers, "predict_proba").name
            parts.append(graph("MatMul", probabilities, np.eye(count)[member.classes_]))
        else:
            parts.append(_vote(graph, answers, count))
    results = _likeliest(graph, model, _mean(graph, parts))
    # The scores of members that saw different classes cannot be added.
    alike = all(len(member.classes_) == count for member in model.estimators_)
    if alike and all("decision_function" in answers for answers in members):
        results["decision_function"] = _average(graph, members, "decision_function")
    return results


def _voting(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    members = [convert(member, table) for member in model.estimators_]
    weights = None
    if model.weights is not None:
        pairs = zip(model.estimators, model.weights, strict=True)
        weights = [weight for (_, member), weight in pairs if member != "drop"]
    if not is_classifier(model):
        return {"predict": _average(graph, members, "predict", weights)}
    if model.voting == "soft":
        return _likeliest(graph, model, _average(graph, members, "predict_proba", weights).name)
    votes = [_vote(graph, answers, len(model.classes_)) for answers in members]
    picks = graph("ArgMax", _sum(graph, votes, weights), axis=1, keepdims=0)
    return {"predict": labels_at(graph, model.classes_, picks)}


def _stacking(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    features: Table = []
    methods = [method for method in model.stack_method_ if method != "drop"]
    for member, method in zip(model.estimators_, methods, strict=True):
        answer = _answer(convert(member, table), method)
        columns = columns_of(Tensor(graph.as_matrix(answer), answer.shape or (1,), answer.dtype))
        columns = [column._replace(rounded_by=type(member).__name__) for column in columns]
        graph.counts_votes |= method == "predict" and is_classifier(member)
        redundant = method == "predict_proba" and len(model.classes_) == 2
        features += columns[1:] if redundant else columns
    results = convert(model.final_estimator_, features + table if model.passthrough else features)
    if is_classifier(model):
        picks = graph.cast(results["predict"].name, INTEGER)
        results["predict"] = labels_at(graph, model.classes_, picks)
    return results


def _one_against_rest(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    members = [convert(member, table) for member in model.estimators_]
    method, threshold = _method_and_threshold(model.estimators_[0])
    columns = {
        name: graph.side_by_side([_second_class(graph, _answer(each, name)) for each in members])
        for name in ("predict_proba", "decision_function")
        if name == method or all(name in each for each in members)
    }
    count = len(model.classes_)
    if model.multilabel_:
        above = graph.exceeds(columns[method], threshold)
        results = {"predict": Tensor(graph.cast(above, INTEGER), (count,), INTEGER)}
    elif count == 2:
        picks = graph.columns(graph.cast(graph.exceeds(columns[method], threshold), INTEGER), 0)
        results = {"predict": labels_at(graph, model.classes_, picks)}
    else:
        results = {"predict": _best(graph, model, columns[method])}
    if probabilities := columns.get("predict_proba"):
        if len(members) == 1:
            probabilities = with_complement(graph, probabilities)
        elif not model.multilabel_:
            probabilities = normalised(graph, probabilities, 0.0)
        results["predict_proba"] = Tensor(probabilities, (count,))
    if scores := columns.get("decision_function"):
        lone = members[0]["decision_function"]
        results["decision_function"] = lone if len(members) == 1 else Tensor(scores, (count,))
    return results


def _one_against_one(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    method, threshold = _method_and_threshold(model.estimators_[0])
    count = len(model.classes_)
    votes: list[list[str]] = [[] for _ in range(count)]
    confidences: list[list[str]] = [[] for _ in range(count)]
    for member, (i, j) in zip(model.estimators_, combinations(range(count), 2), strict=True):
        answers = convert(member, table)
        vote = _vote(graph, answers, 2)
        votes[i].append(graph.columns(vote, [0]))
        votes[j].append(graph.columns(vote, [1]))
        confidence = _second_class(graph, _answer(answers, method))
        confidences[i].append(graph("Neg", confidence))
        confidences[j].append(confidence)
    scores = with_ties_broken(
        graph,
        graph.side_by_side([_sum(graph, each) for each in votes]),
        graph.side_by_side([_sum(graph, each) for each in confidences]),
    )
    if count > 2:
        return {
            "predict": _best(graph, model, scores),
            "decision_function": Tensor(scores, (count,)),
        }
    second = graph.columns(scores, 1)
    picks = graph.cast(graph("Greater", second, threshold), INTEGER)
    return {
        "predict": labels_at(graph, model.classes_, picks),
        "decision_function": Tensor(second, ()),
    }


def _thresholded(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    answers = convert(model.estimator_, table)
    method = model.response_method
    if method == "auto":
        method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    if hasattr(model, "best_threshold_"):
        threshold = model.best_threshold_
        positive_label = tuned_positive_label(model)
    else:
        threshold = model.threshold
        positive_label = model.pos_label
    if threshold == "auto":
        threshold = 0.5 if method == "predict_proba" else 0.0
    positive = 1 if positive_label is None else [*model.classes_].index(positive_label)
    score = _answer(answers, method).name
    if method == "predict_proba":
        score = graph.columns(score, positive)
    elif positive == 0:
        score = graph("Neg", score)
    reached = graph.exceeds(graph.as_matrix(Tensor(score, ())), float(threshold), or_equals=True)
    picks = graph.columns(graph("Where", reached, positive, 1 - positive), 0)
    return answers | {"predict": labels_at(graph, model.classes_, picks)}


def _each_target(graph: Graph, model: Any, table: Table, convert: Convert) -> Answers:
    results = [convert(member, table)["predict"] for member in model.estimators_]
    matrix = graph.side_by_side([graph.as_matrix(each) for each in results])
    return {"predict": Tensor(matrix, (len(results),), results[0].dtype)}


def _method_and_threshold(member: Any) -> tuple[str, float]:
    """Return the method that a multiclass wrapper reads, and where its two classes part."""
    if hasattr(member, "decision_function"):
        return "decision_function", 0.0
    return "predict_proba", 0.5


def _answer(answers: Answers, method: str) -> Tensor:
    if method not in answers:
        raise TypeError(f"the graph of a model that it holds does not give {method}.")
    return answers[method]


def _second_class(graph: Graph, answer: Tensor) -> str:
    return graph.columns(answer.name, [1]) if answer.shape else graph.as_matrix(answer)


def _vote(graph: Graph, answers: Answers, count: int) -> str:
    """Return a 1 in the column of the predicted class. An ensemble numbers its members' classes."""
    graph.counts_votes = True
    picks = graph.cast(graph.as_matrix(answers["predict"]), INTEGER)
    return graph.cast(graph("Equal", picks, np.arange(count)), DOUBLE)


def _sum(graph: Graph, parts: Sequence[str], weights: Sequence[float] | None = None) -> str:
    if weights is not None:
        parts = [graph("Mul", part, float(w)) for part, w in zip(parts, weights, strict=True)]
    return reduce(partial(graph, "Add"), parts)


def _mean(graph: Graph, parts: Sequence[str], weights: Sequence[float] | None = None) -> str:
    total = len(parts) if weights is None else np.sum(weights)
    return graph("Div", _sum(graph, parts, weights), float(total))


def _average(
    graph: Graph, members: list[Answers], method: str, weights: Sequence[float] | None = None
) -> Tensor:
    parts = [_answer(answers, method) for answers in members]
    return Tensor(_mean(graph, [part.name for part in parts], weights), parts[0].shape)


def _best(graph: Graph, model: Any, scores: str) -> Tensor:
    return labels_at(graph, model.classes_, graph.largest(scores, len(model.classes_)))


def _likeliest(graph: Graph, model: Any, probabilities: str) -> Answers:
    return {
        "predict": _best(graph, model, probabilities),
        "predict_proba": Tensor(probabilities, (len(model.classes_),)),
    }


WRAPPERS: dict[type, Callable[[Graph, Any, Table, Convert], Answers]] = {
    calibration.CalibratedClassifierCV: _calibrated,
    ensemble.BaggingClassifier: _bagging,
    ensemble.BaggingRegressor: _bagging,
    ensemble.VotingClassifier: _voting,
    ensemble.VotingRegressor: _voting,
    ensemble.StackingClassifier: _stacking,
    ensemble.StackingRegressor: _stacking,
    multiclass.OneVsOneClassifier: _one_against_one,
    multiclass.OneVsRestClassifier: _one_against_rest,
    model_selection.FixedThresholdClassifier: _thresholded,
    model_selection.TunedThresholdClassifierCV: _thresholded,
    multioutput.MultiOutputClassifier: _each_target,
    multioutput.MultiOutputRegressor: _each_target,
}
# skl2onnx's graphs for these give wrong labels, whatever they hold.
MISCONVERTED = {multiclass.OneVsOneClassifier, model_selection.TunedThresholdClassifierCV}
