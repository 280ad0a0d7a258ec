"""Answers that hang on rounding: sums of huge terms that cancel, and ties between classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble, multiclass
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlfast
from mlfast.onnx import _models, to_onnx
from tests.onnx.serving import assert_same, needs_skl2onnx, run

RANDOM = np.random.default_rng(0)
LAG = RANDOM.normal(size=120)
START = 1.7e12 + 1e10 * RANDOM.normal(size=120)
TIMES = np.column_stack([START, START + LAG, RANDOM.normal(size=(120, 2))])
TARGET = LAG + 0.3 * RANDOM.normal(size=120)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        mlfast.Ridge(),
        mlfast.SVR(kernel="linear"),
        mlfast.LogisticRegression(),
        mlfast.LinearSVC(),
        mlfast.SVC(kernel="linear", probability=True, random_state=0),
        make_pipeline(SimpleImputer(), mlfast.Ridge()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_cancelling_columns_agree_or_are_refused_with_a_remedy_that_works(model):
    y = TARGET > 0 if is_classifier(model) else TARGET
    model = clone(model).fit(TIMES, y)
    for sample in (TIMES, TIMES[:1], TIMES[1:2], TIMES[2:3]):
        try:  # the runtime may sum in the same order as BLAS
            exported = to_onnx(model, sample)
        except TypeError as error:
            if "replace one by their difference" not in str(error):
                raise
        else:
            assert_same(model, TIMES, run(exported, TIMES), tolerance=1e-6)
    durations = TIMES.copy()
    durations[:, 1] -= START
    assert_same(model.fit(durations, y), durations, tolerance=1e-6)


def test_one_column_of_timestamps_is_exported():
    frame = pd.DataFrame({"sent": (1.7e12 + 1e5 * LAG).astype(int), "size": TIMES[:, 2]})
    model = mlfast.Ridge().fit(frame, TARGET)
    assert_same(model, frame, run(to_onnx(model, frame), frame), tolerance=1e-6)


def test_a_small_fault_beside_a_large_offset_is_refused_and_not_put_down_to_rounding(monkeypatch):
    right = _models.scores_of
    monkeypatch.setattr(_models, "scores_of", lambda r, g, x: g("Add", right(r, g, x), 1e-5))
    model = mlfast.Ridge().fit(TIMES[:, 2:], 1000 + TIMES[:, 2])
    with pytest.raises(TypeError, match=r"where predict gives [\d.]+$"):
        to_onnx(model, TIMES[:, 2:])


PLAIN = TIMES[:, 2:]


@pytest.mark.parametrize("count", [1, 5, 120])
@pytest.mark.parametrize(
    "model",
    [mlfast.Ridge(), mlfast.SVR(), ensemble.VotingRegressor([("a", mlfast.Ridge())])],
    ids=lambda model: type(model).__name__,
)
def test_float32_outputs_resolve_the_predictions_or_are_refused(model, count):
    rows = PLAIN.astype(np.float32)
    model = clone(model).fit(rows, 1000 + PLAIN[:, 0])
    results = run(to_onnx(model, rows[:count]), rows)
    assert results["variable"].dtype == np.float32
    assert_same(model, rows, results, tolerance=1e-3)
    model.fit(rows, 1.7e9 + 100 * PLAIN[:, 0])
    with pytest.raises(TypeError, match="Give X as float64"):
        to_onnx(model, rows[:count])
    assert_same(model, rows, run(to_onnx(model, PLAIN[:count]), rows), tolerance=1e-6)


@needs_skl2onnx
def test_float32_leaves_that_cannot_resolve_the_predictions_are_refused():
    model = ensemble.RandomForestRegressor(3, random_state=0).fit(PLAIN, 1e6 + PLAIN[:, 0])
    with pytest.raises(TypeError, match="subtract the offset from the target"):
        to_onnx(model, PLAIN)
    assert_same(model.fit(PLAIN, PLAIN[:, 0]), PLAIN, tolerance=1e-5)


@pytest.mark.parametrize("count", [1, 2, 5, 120])
def test_an_offset_in_the_target_hides_no_error_from_a_small_sample(monkeypatch, count):
    model = make_pipeline(StandardScaler(), PCA(), mlfast.LinearRegression())
    y = 1.7e9 + PLAIN[:, 0] + TARGET
    rows = np.column_stack([PLAIN, np.full(120, 0.1)])
    try:  # whether PCA leaves rounding errors in the last column depends on the BLAS
        exported = to_onnx(model.fit(rows, y), rows[:count])
    except TypeError as error:
        if "Drop any constant column" not in str(error):
            raise
    else:
        assert_same(model, rows, run(exported, rows), tolerance=1e-5)
    model.fit(PLAIN, y)
    assert_same(model, PLAIN, run(to_onnx(model, PLAIN[:count]), PLAIN), tolerance=1e-6)

    right = _models.scores_of
    monkeypatch.setattr(_models, "scores_of", lambda r, g, x: g("Add", right(r, g, x), 1e-3))
    with pytest.raises(TypeError, match="where predict gives"):
        to_onnx(model, PLAIN[:count])


def classifiers(member):
    pair = [("a", member), ("b", member)]
    return [
        member,
        multiclass.OneVsOneClassifier(member),
        multiclass.OneVsRestClassifier(member),
        ensemble.VotingClassifier(pair),
        ensemble.BaggingClassifier(member, 2, bootstrap=False),
    ]


NOISY = mlfast.SVC(C=0.001, kernel="matern52", class_weight="balanced")
CONSTANT = np.full((120, 1), 3.0)


@pytest.mark.parametrize("counts", [(38, 39, 43), (53, 67)], ids=str)
@pytest.mark.parametrize(
    "model",
    [
        *classifiers(NOISY),
        clone(NOISY).set_params(break_ties=True),
        clone(NOISY).set_params(decision_function_shape="ovo"),
        clone(NOISY).set_params(C=30),
        mlfast.KernelLogisticRegression(class_weight="balanced"),
        mlfast.LogisticRegression(class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scores_that_are_rounding_errors_do_not_stop_an_export(model, counts):
    model = clone(model).fit(CONSTANT, np.repeat(range(len(counts)), counts))
    assert set(run(to_onnx(model, CONSTANT), CONSTANT)["label"]) <= set(model.classes_)


def test_a_tie_in_a_model_that_gives_only_labels():
    y = np.arange(120) < 53
    model = MultiOutputClassifier(NOISY).fit(CONSTANT, np.column_stack([y, ~y]))
    assert run(to_onnx(model, CONSTANT), CONSTANT)["label"].shape == (120, 2)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "member",
    [
        mlfast.LogisticRegression(fit_intercept=False),
        mlfast.LinearSVC(fit_intercept=False),
        mlfast.KernelLogisticRegression(kernel="linear", fit_intercept=False),
        mlfast.SVC(kernel="linear", class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_exact_ties_are_broken_as_the_model_breaks_them(member, count):
    zeros = np.zeros((12, 1))
    models = classifiers(member)
    if count == 2:
        models.append(FixedThresholdClassifier(member))
    for model in models:
        model = clone(model).fit(zeros, np.arange(12) % count)
        labels = run(to_onnx(model, zeros), zeros)["label"]
        assert_array_equal(labels, model.predict(zeros), err_msg=str(model))
