"""mlfast's estimators under onnxruntime, against the models themselves."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline

import mlfast
from mlfast.onnx import to_onnx
from tests.catalogue import LABELS, NAMES, TARGETS, X, fitted, make, target_for
from tests.onnx.serving import NEW, assert_same, run

EXPORTED = [name for name in NAMES if name != "GroupedModel"]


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


@pytest.mark.parametrize("name", ["LogisticRegression", "LinearSVC", "KernelLogisticRegression"])
def test_the_class_at_a_score_of_zero(name):
    model = make(name, fit_intercept=False).fit(X, LABELS == 1)
    far = np.full((1, 4), 1e3 if name.startswith("Kernel") else 0.0)
    results = run(to_onnx(model, X), far)
    assert results["scores"].tolist() == [0]
    assert results["label"].tolist() == [name.startswith("Kernel")]


def test_labels_beyond_int64():
    labels = np.array([1, 2**63 + 1, 2**64 - 1], np.uint64)[LABELS]
    model = mlfast.SVC().fit(X, labels)
    assert run(to_onnx(model, X[:1]), X)["label"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "sigmoid", "laplacian"])
def test_a_row_that_is_not_finite_is_an_outlier(kernel):
    rows = np.ones((12, 4))
    rows[range(12), np.arange(12) % 4] = np.repeat([np.nan, np.inf, -np.inf], 4)
    results = run(to_onnx(mlfast.OneClassSVM(kernel=kernel).fit(X + 1), X), rows)
    assert (results["label"] == -1).all()
    assert np.isnan(results["scores"]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("model", [mlfast.SVC(), mlfast.LogisticRegression()], ids=repr)
def test_a_classifier_gives_no_label_to_a_row_that_is_not_finite(model, value):
    rows = X[:3].copy()
    rows[1, 2] = value
    with pytest.raises(Exception, match="NaN or infinity in X"):
        run(to_onnx(model.fit(X, LABELS), X), rows)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_requests_of_any_number_of_blocks(kernel):
    model = mlfast.KernelRidge(kernel=kernel).fit(X, TARGETS)
    exported = to_onnx(model, X[:0])
    rows = np.random.default_rng(0).normal(size=(3001, 4))
    for count in (1, 1024, 1025, 3001):
        assert_same(model, rows[:count], run(exported, rows[:count]))
    assert run(exported, rows[:0])["variable"].shape == (0,)


PEAK = """
import sys
import numpy as np, onnxruntime
def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
session = onnxruntime.InferenceSession(sys.argv[1])
rows, before = np.ones((20_000, 4)), peak()
session.run(None, {"X": rows})
print(peak() - before)
"""


@pytest.mark.resources
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_large_request_never_holds_its_kernel_matrix(tmp_path):
    pytest.importorskip("onnxruntime")
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    model = mlfast.KernelRidge(kernel="matern52").fit(rows, rows[:, 0])
    onnx.save(to_onnx(model, rows[:1]), tmp_path / "model.onnx")
    growth = subprocess.check_output([sys.executable, "-c", PEAK, tmp_path / "model.onnx"])
    assert int(growth) < 40e6  # the matrix would take 160 MB


@pytest.mark.parametrize("name", ["Ridge", "SVC-probability", "KernelClassifier"])
def test_a_model_exports_where_there_is_no_onnxruntime(name, monkeypatch):
    model = fitted(name)
    with monkeypatch.context() as patch:
        patch.setattr("mlfast.onnx._session.find_spec", lambda _: None)
        graph = to_onnx(model, X[:20])
    assert_same(model, X, run(graph, X))
