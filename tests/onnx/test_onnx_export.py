"""What `to_onnx` refuses, how it checks its graph, and what it imports."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import KernelPCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)

import mlfast
from mlfast.onnx import _preprocessing, to_onnx
from mlfast.onnx._graph import Tensor
from tests.catalogue import LABELS, NAMES, TARGETS, X, fitted
from tests.onnx.serving import NEW, assert_same, needs_skl2onnx, run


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


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        ([2**53, 2**53 + 1], "Convert the column to text"),
        (["nan", np.nan], "both be sent as 'nan'"),
    ],
)
def test_levels_that_a_request_cannot_tell_apart(levels, cause):
    rows = pd.DataFrame({"id": levels})
    model = make_pipeline(OneHotEncoder(), mlfast.Ridge()).fit(rows, [0, 1])
    with pytest.raises(TypeError, match=f"onehotencoder.*{cause}"):
        to_onnx(model, rows[:1])


def the_first_row_for_all(graph, scaler, x):
    first = graph("Slice", _preprocessing._standard(graph, scaler, x).name, [0], [1])
    return Tensor(graph("Add", graph.zeros(x.name, 1), first), x.shape)


def a_node_that_does_not_load(graph, scaler, x):
    return Tensor(graph("NoSuchOperation", x.name), x.shape)


@pytest.mark.parametrize("fault", [the_first_row_for_all, a_node_that_does_not_load])
@pytest.mark.parametrize("rows", [X, 1.7e9 + 1e5 * X, 1e-6 * X], ids=["1", "timestamps", "1e-6"])
def test_one_row_is_enough_to_find_and_name_a_faulty_step(rows, fault, monkeypatch):
    prepare = make_column_transformer((SimpleImputer(), [0]), (StandardScaler(), [1, 2]))
    model = make_pipeline(prepare, mlfast.SVR()).fit(rows, TARGETS)
    monkeypatch.setitem(_preprocessing.TRANSFORMERS, StandardScaler, fault)
    with pytest.raises(TypeError, match=r"\['columntransformer'\]\['standardscaler'\].*its graph"):
        to_onnx(model, rows[:1])


def test_a_model_that_has_been_tampered_with_is_refused():
    model = fitted("SVC")
    model.predict = lambda rows: np.zeros(len(rows), int)
    with pytest.raises(TypeError, match=r"SVC: its graph gives . where predict gives 0"):
        to_onnx(model, X[:1])


def test_a_sample_that_the_model_would_refuse_still_gives_the_types():
    rows = pd.DataFrame({"kind": np.array(["a", "b", "c"])[LABELS], "x": X[:, 0]})
    prepare = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(prepare, mlfast.SVR()).fit(rows, TARGETS)
    assert_same(model, rows, run(to_onnx(model, pd.DataFrame({"kind": [""], "x": [np.nan]})), rows))


def test_onnx_alone_exports_and_checks(monkeypatch):
    for package in ("onnxruntime", "skl2onnx"):
        monkeypatch.setitem(sys.modules, package, None)
    for name in set(NAMES) - {"GroupedModel"}:
        assert to_onnx(fitted(name), X[:1]).graph.output
    rows = pd.DataFrame({"kind": np.array(["a", "b", np.nan], object)[LABELS], "x": LABELS})
    encode = OneHotEncoder(handle_unknown="ignore")
    last = CalibratedClassifierCV(mlfast.SVC(kernel="laplacian"), cv=2, method="isotonic")
    model = make_pipeline(SimpleImputer(strategy="most_frequent"), encode, last)
    assert to_onnx(model.fit(rows, np.where(TARGETS > 0, "up", "down")), rows).graph.output

    monkeypatch.setitem(_preprocessing.TRANSFORMERS, StandardScaler, the_first_row_for_all)
    with pytest.raises(TypeError, match="StandardScaler: its graph gives"):
        to_onnx(StandardScaler().fit(X), X[:1])
    with pytest.raises(TypeError, match=r"KernelPCA.*needs skl2onnx, which cannot be imported"):
        to_onnx(make_pipeline(KernelPCA(2), mlfast.Ridge()).fit(X, TARGETS), X)


LATE_IMPORT = """
import sys
import numpy as np, mlfast.onnx
X = np.eye(2)
model = mlfast.Ridge().fit(X, [0, 1])
mlfast.onnx.to_onnx(model, X)
assert "skl2onnx" not in sys.modules
import skl2onnx
print(skl2onnx.to_onnx(model, X).graph.output[0].name)
"""


@needs_skl2onnx
def test_skl2onnx_is_left_alone_until_the_caller_imports_it():
    assert subprocess.check_output([sys.executable, "-c", LATE_IMPORT], text=True) == "variable\n"


@needs_skl2onnx
def test_skl2onnx_itself_takes_the_estimators():
    import skl2onnx

    model = make_pipeline(SimpleImputer(), mlfast.FeatureScaler(), mlfast.SVC())
    model.fit(X, np.array(["a", "b", "c"])[LABELS])
    holed = np.where(NEW > 1.5, np.nan, NEW)
    assert_same(model, holed, run(skl2onnx.to_onnx(model, X), holed))
    assert_same(model, holed, run(skl2onnx.to_onnx(model, X, target_opset=13), holed))


@needs_skl2onnx
@pytest.mark.parametrize("model", [mlfast.SVC(), mlfast.LogisticRegression()], ids=repr)
def test_skl2onnx_calibrates_a_classifier_of_two_classes(model):
    import skl2onnx

    calibrated = CalibratedClassifierCV(model, cv=2).fit(X, (TARGETS > 0).astype(int))
    rows = NEW.astype(np.float32)
    exported = skl2onnx.to_onnx(calibrated, rows, options={"zipmap": False})
    assert_same(calibrated, rows, run(exported, rows), tolerance=1e-4)
