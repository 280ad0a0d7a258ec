"""Exported models under onnxruntime, against the models themselves."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import LABELS, NAMES, TARGETS, X, fitted, make, target_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    SplineTransformer,
    StandardScaler,
)

import mlfast

onnxruntime = pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
onnx = pytest.importorskip("onnx")
to_onnx = pytest.importorskip("mlfast.onnx").to_onnx

EXPORTED = [name for name in NAMES if name != "GroupedModel"]
NEW = np.vstack([X[:40], np.random.default_rng(2).normal(size=(60, 4))])
METHOD_OF = {"label": "predict", "probabilities": "predict_proba", "scores": "decision_function"}
TYPES = {"tensor(double)": float, "tensor(float)": np.float32, "tensor(string)": object}


def run(exported, rows):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    feed = {
        each.name: np.asarray(rows if each.name == "X" else rows[[each.name]], TYPES[each.type])
        for each in session.get_inputs()
    }
    return dict(zip([o.name for o in session.get_outputs()], session.run(None, feed), strict=True))


def assert_same(model, rows, results=None, tolerance=1e-9):
    results = results or run(to_onnx(model, rows[:3]), rows)
    methods = METHOD_OF | {"variable": "predict" if hasattr(model, "predict") else "transform"}
    assert {methods[name.rstrip("_")] for name in results} == {
        method for method in methods.values() if hasattr(model, method)
    }
    for name, result in results.items():
        expected = getattr(model, methods[name.rstrip("_")])(rows)
        assert np.shape(result) == expected.shape
        if name.startswith("label"):
            assert_array_equal(result, expected)
        else:
            assert_allclose(result, expected, rtol=0, atol=tolerance * (expected.std() or 1))


@pytest.mark.parametrize("name", EXPORTED)
def test_every_estimator(name):
    model = fitted(name)
    assert_same(model, NEW)
    single = NEW.astype(np.float32)
    assert (
        to_onnx(model, single).graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    )
    assert_same(model, single, tolerance=1e-5)
    assert all(len(result) == 1 for result in run(to_onnx(model, X), X[:1]).values())


@pytest.mark.parametrize("name", EXPORTED)
def test_timestamps_and_two_text_labels(name):
    model, stamps = make(name), np.array([1.7e9, 0, 0, 0])
    y = target_for(model)
    y = np.where(y == 1, "né", "yes") if y is LABELS else y
    if "poly" in name:
        model = make_pipeline(mlfast.FeatureScaler(), model)
    assert_same(model.fit(X + stamps, y), NEW + stamps, tolerance=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern12", "matern32", "matern52"])
@pytest.mark.parametrize("gamma", [0.3, [0.1, 2, 0.5, 1], 1e7])
def test_every_distance_kernel(kernel, gamma):
    model = mlfast.KernelRidge(1e-4, kernel=kernel, gamma=gamma).fit(X, X[:, :2] ** 2)
    assert_same(model, NEW + 1e-4 * (gamma == 1e7), tolerance=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "sigmoid"},
        {"decision_function_shape": "ovo"},
        {"break_ties": True},
        {"probability": True, "class_weight": "balanced", "random_state": 0},
    ],
)
@pytest.mark.parametrize("classes", [2, 5])
def test_the_options_of_svc(options, classes):
    labels = np.minimum(np.random.default_rng(0).integers(0, 7, len(X)), classes - 1)
    assert_same(mlfast.SVC(**options).fit(sparse.csr_array(X), labels), NEW)


@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_in_a_self_tuning_model_with_flags_and_a_constant(classes):
    rows = np.column_stack([X, X[:, 0] > 0, np.ones(len(X))])
    model = make("KernelClassifier", class_weight={0: 5}).fit(rows, LABELS % classes)
    assert_same(model, 3 * rows)


def test_models_with_nothing_to_sum():
    assert_same(mlfast.SVR(epsilon=100).fit(X, TARGETS), NEW)
    groups = mlfast.GroupedModel(mlfast.SVC(), 0).fit([[0, 1], [1, 1], [1, 2]], [True, True, False])
    assert_same(groups[0], NEW[:, :1])
    assert_same(groups[1], NEW[:, :1])


def table(frame):
    gaps = np.arange(len(X)) % 7 == 0
    columns = {
        "seen at": 1.7e9 + 3600 * X[:, 0],
        "kind": np.array(["a", "b", "c"])[LABELS],
        "label": np.where(gaps, np.nan, X[:, 1]),
        "unused": np.arange(len(X)).astype("M8[D]"),
        "empty": np.full(len(X), np.nan),
        "rating": np.arange(len(X)) % 4,
        "flag": X[:, 2] > 0,
    }
    return frame(columns)


def preparation():
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["kind", "rating"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["empty", "label"]),
        (OrdinalEncoder(), ["kind"]),
        (mlfast.FeatureScaler(), slice("seen at", "seen at")),
        ("drop", ["unused"]),
        remainder="passthrough",
    )


@pytest.mark.filterwarnings("ignore:Skipping features without any observed")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_behind_a_column_transformer(frame):
    rows = table(frame)
    for last, y in [(mlfast.KernelRidge(), TARGETS), (mlfast.SVC(probability=True), LABELS)]:
        model = make_pipeline(preparation(), "passthrough", last).fit(rows, y)
        assert_same(model, rows)
    assert "unused" not in [each.name for each in to_onnx(model, rows).graph.input]


def test_gaps_in_text_and_columns_in_another_order():
    rows = pd.DataFrame({"kind": np.array(["a", "b", np.nan], object)[LABELS], "x": X[:, 0]})
    fill = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    steps = [("kind", fill, ["kind"]), ("x", SimpleImputer(missing_values=0.0), [False, True])]
    prepare = ColumnTransformer(steps, transformer_weights={"kind": 0.3})
    assert_same(make_pipeline(prepare, mlfast.SVR()).fit(rows, TARGETS), rows)
    shuffle = make_column_transformer(("passthrough", [3, 1, 0, -2]), (OneHotEncoder(), [0]))
    whole = X.round()
    assert_same(make_pipeline(shuffle, mlfast.Ridge()).fit(whole, TARGETS), whole)


def test_skl2onnx_itself_takes_the_estimators():
    model = make_pipeline(SimpleImputer(), mlfast.FeatureScaler(), mlfast.SVC()).fit(X, LABELS)
    holed = np.where(NEW > 1.5, np.nan, NEW)
    assert_same(model, holed, run(skl2onnx.to_onnx(model, X), holed))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (mlfast.SVC(kernel=lambda a, b: a @ b.T), "callable kernel"),
        (mlfast.SVC(kernel="precomputed"), "precomputed kernel"),
        (mlfast.GroupedModel(mlfast.Ridge(), 0), r"GroupedModel.*model\[key\]"),
        (make_pipeline(SplineTransformer(), mlfast.Ridge()), "SplineTransformer"),
        (make_pipeline(FunctionTransformer(np.sin), mlfast.Ridge()), "FunctionTransformer"),
    ],
)
def test_what_cannot_be_exported_is_named(model, cause):
    rows = X[:20] @ X[:20].T
    with pytest.raises(TypeError, match=cause):
        to_onnx(model.fit(rows, LABELS[:20]), rows)


def test_a_sample_that_does_not_match_is_refused():
    with pytest.raises(ValueError, match="3 features"):
        to_onnx(fitted("Ridge"), X[:, :3])
    with pytest.raises(ValueError, match="not fitted"):
        to_onnx(mlfast.Ridge(), X)


SERVER = """
import json, sys
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
feed = {name: np.array(values)[:, None] for name, values in json.load(sys.stdin).items()}
results = zip(session.get_outputs(), session.run(None, feed))
json.dump({output.name: values.tolist() for output, values in results}, sys.stdout)
assert not {"mlfast", "sklearn"} & {*sys.modules}
"""


def test_a_process_without_mlfast_serves_it(tmp_path):
    rows = table(pd.DataFrame)[["seen at", "kind"]]
    prepare = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(prepare, mlfast.KernelLogisticRegression())
    model.fit(rows, np.where(TARGETS > 0, "up", "down"))
    onnx.save(to_onnx(model, rows), tmp_path / "model.onnx")
    command = [sys.executable, "-c", SERVER, tmp_path / "model.onnx"]
    answer = subprocess.check_output(command, input=json.dumps(rows.to_dict("list")), text=True)
    assert_same(model, rows, json.loads(answer))
