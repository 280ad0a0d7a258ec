"""Each estimator's methods as nodes: what it makes of its record's scores."""

from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.utils import get_tags

from mlfast._data.rows import as_dense
from mlfast._estimator.base import Regressor
from mlfast._estimator.constant import ConstantClassifier
from mlfast._estimator.glm import GeneralisedLinearModel
from mlfast._estimator.records import ScoreClassifier, SoftmaxClassifier
from mlfast._estimator.svm_classifier import SupportVectorClassifier
from mlfast._model.linear import LinearFunction
from mlfast._solvers.svm.calibration import Calibration
from mlfast.decomposition import KernelPCA
from mlfast.density import KernelDensity
from mlfast.landmarks import LandmarkFeatures
from mlfast.onnx._graph import DOUBLE, INTEGER, TEXT, Answers, Graph, Tensor
from mlfast.onnx._kernels import block_rows, kernel_matrix
from mlfast.onnx._scores import scores_of
from mlfast.onnx._terms import mean_of
from mlfast.scaler import FeatureScaler
from mlfast.self_tuning import KernelClassifier, KernelRegressor
from mlfast.svm import SVR, OneClassSVM

# A class that wins a tie has the larger probability too, by a rounding, and ensembles read that.
TIE_BREAK = 2.0**-51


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


@singledispatch
def answers_of(model: object, graph: Graph, x: Tensor) -> Answers:
    """Return the results for rows x, in float64 and in the shapes that the model's methods give."""
    raise TypeError(f"a {type(model).__name__} has no graph.")


@answers_of.register
def _scale(model: FeatureScaler, graph: Graph, x: Tensor) -> Answers:
    scaled = graph("Div", graph("Sub", x.name, model.center_), model.scale_)
    return {"transform": Tensor(scaled, (model.n_features_in_,))}


@answers_of.register
def _similarities(model: LandmarkFeatures, graph: Graph, x: Tensor) -> Answers:
    def features(body: Graph, rows: str) -> str:
        K = kernel_matrix(body, model._fitted_kernel(), rows, model.landmarks_)
        return K if model.whitening_ is None else body("MatMul", K, model.whitening_)

    width = model.landmarks_.shape[0]
    result = graph.in_blocks(x, block_rows(model.landmarks_), width, features)
    return {"transform": Tensor(result, (width,))}


@answers_of.register
def _project(model: KernelPCA, graph: Graph, x: Tensor) -> Answers:
    record = model._record()
    return {"transform": Tensor(scores_of(record, graph, x), record.shape)}


@answers_of.register
def _estimate_density(model: KernelDensity, graph: Graph, x: Tensor) -> Answers:
    z = scores_of(model._record(), graph, x)
    return {"score_samples": Tensor(graph.columns(z, 0), ())}


@answers_of.register
def _regress(model: Regressor, graph: Graph, x: Tensor) -> Answers:
    record = model._record()
    return _quantities(graph, scores_of(record, graph, x), record.shape)


@answers_of.register
def _regress_with_link(model: KernelRegressor, graph: Graph, x: Tensor) -> Answers:
    record = model._record()
    return _quantities(graph, mean_of(graph, record.link, scores_of(record, graph, x)), ())


@answers_of.register
def _regress_to_mean(model: GeneralisedLinearModel, graph: Graph, x: Tensor) -> Answers:
    z = scores_of(model._record(), graph, x)
    return _quantities(graph, graph("Exp", z) if model._is_log else z, ())


@answers_of.register
def _regress_by_vectors(model: SVR, graph: Graph, x: Tensor) -> Answers:
    return _quantities(graph, scores_of(model._record(), graph, x), ())


@answers_of.register
def _detect(model: OneClassSVM, graph: Graph, x: Tensor) -> Answers:
    """A row that is not finite scores NaN, whatever the kernel makes of it, and is an outlier."""
    z = scores_of(model._record(), graph, x)
    invalid = graph.reduce("ReduceSum", graph.nan_unless_finite(x.name), 1)
    scores = Tensor(graph("Add", graph.columns(z, 0), invalid), ())
    inside = graph.columns(graph.exceeds(graph.as_matrix(scores), 0.0, or_equals=True), 0)
    label = Tensor(graph("Where", inside, 1, -1), (), INTEGER)
    return {"predict": label, "decision_function": scores}


@answers_of.register
def _one_class(model: ConstantClassifier, graph: Graph, x: Tensor) -> Answers:
    z = graph.zeros(x.name, 1)
    return _classes(graph, model.classes_, z, z)


@answers_of.register(ScoreClassifier)
def _classify(model: ScoreClassifier[Any], graph: Graph, x: Tensor) -> Answers:
    z = scores_of(model._record(), graph, x)
    logits = z if isinstance(model, SoftmaxClassifier) else None
    return _classes(graph, model.classes_, z, logits, model._first_on_tie)


@answers_of.register
def _classify_with_weights(model: KernelClassifier, graph: Graph, x: Tensor) -> Answers:
    z = scores_of(model._record(), graph, x)
    return _classes(graph, model.classes_, graph("Add", z, model._class_offsets()), z)


@answers_of.register
def _classify_by_pairs(model: SupportVectorClassifier, graph: Graph, x: Tensor) -> Answers:
    """Follow voting.py, on the decision of each class against each of its rivals."""
    record = model._record()
    z = scores_of(record, graph, x)
    classes = len(model.classes_)
    if record.calibration is not None:
        return _classes(graph, model.classes_, *_calibrated(graph, record.calibration, z))
    if classes == 2:
        return _classes(graph, model.classes_, z)
    against, signs = _against_rivals(graph, z, classes)
    first_wins, _ = _against_rivals(graph, graph.cast(graph.exceeds(z, 0.0), DOUBLE), classes)
    wins = graph("Mul", first_wins, signs)
    votes = graph("Add", graph.reduce("ReduceSum", wins, 2), np.arange(classes, dtype=float))
    total = graph.reduce("ReduceSum", graph("Mul", against, signs), 2)
    scores = with_ties_broken(graph, votes, total)
    if model.break_ties:
        picks = graph.largest(scores, classes)
    else:  # votes are exact, so the first of equals always wins
        picks = graph("ArgMax", votes, axis=1, keepdims=0)
    answers = {"predict": labels_at(graph, model.classes_, picks)}
    if model.decision_function_shape == "ovo":
        return answers | {"decision_function": Tensor(z, (classes * (classes - 1) // 2,))}
    graph.counts_votes = True
    return answers | {"decision_function": Tensor(scores, (classes,))}


def scikit_learn_answers(model: Any, graph: Graph, x: Tensor) -> Answers:
    """Return the results of scikit-learn's linear or logistic regression."""
    record = LinearFunction(as_dense(model.coef_), model.intercept_)
    z = scores_of(record, graph, x)
    if is_regressor(model):
        return _quantities(graph, z, record.shape)
    return _classes(graph, model.classes_, z, z, first_on_tie=True)


def _quantities(graph: Graph, z: str, shape: tuple[int, ...]) -> Answers:
    return {"predict": Tensor(z if shape else graph.columns(z, 0), shape)}


def _classes(
    graph: Graph,
    labels: NDArray[Any],
    z: str,
    logits: str | None = None,
    first_on_tie: bool = False,
) -> Answers:
    """Return the results for scores z. Any probabilities are the softmax of `logits`."""
    if len(labels) == 2:
        scores = Tensor(graph.columns(z, 0), ())
        second = graph.exceeds(z, 0.0, or_equals=not first_on_tie)
        picks = graph.columns(graph.cast(second, INTEGER), 0)
    else:
        scores = Tensor(z, (len(labels),))
        picks = graph.largest(z, len(labels))
    answers = {"predict": labels_at(graph, labels, picks)}
    if logits is not None:
        if len(labels) == 2:
            if not first_on_tie:
                logits = graph("Add", logits, TIE_BREAK)
            logits = graph.side_by_side([graph.zeros(z, 1), logits])
        answers["predict_proba"] = Tensor(graph("Softmax", logits, axis=1), (len(labels),))
    return answers | {"decision_function": scores}


def _calibrated(graph: Graph, calibration: Calibration, z: str) -> tuple[str, str]:
    """Return the decisions and the logits, from each class's margin over its strongest rival."""
    classes = len(calibration.biases)
    against, signs = _against_rivals(graph, z, classes)
    margins = graph.reduce("ReduceMin", graph("Mul", against, signs if classes > 2 else -signs), 2)
    plain = graph("Add", graph("Mul", margins, calibration.slope), calibration.biases)
    weighted = graph("Add", plain, calibration.log_weights)
    if classes > 2:
        return graph("LogSoftmax", weighted, axis=1), plain
    difference = [[-1.0], [1.0]]
    return graph("MatMul", weighted, difference), graph("MatMul", plain, difference)


def _against_rivals(graph: Graph, z: str, classes: int) -> tuple[str, NDArray[Any]]:
    """Return the decisions by class and rival, and the signs that make them favour the class."""
    pairs = np.zeros((classes, classes), int)
    pairs[np.triu_indices(classes, 1)] = range(classes * (classes - 1) // 2)
    rivals = ~np.eye(classes, dtype=bool)
    signs = np.where(np.tri(classes), -1.0, 1.0)[rivals].reshape(classes, -1)
    return graph.columns(z, (pairs + pairs.T)[rivals].reshape(classes, -1)), signs
