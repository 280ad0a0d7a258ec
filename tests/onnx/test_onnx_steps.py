"""scikit-learn's preparing steps and wrappers under onnxruntime, against scikit-learn itself."""

import json
import subprocess
import sys
from datetime import date

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, KernelPCA, TruncatedSVD
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import mlfast
from mlfast.onnx import to_onnx
from tests.catalogue import LABELS, TARGETS, X
from tests.onnx.serving import NEW, assert_same, needs_skl2onnx, run

WORDS = np.array(["low", "mid", "high"])[LABELS]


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


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(with_mean=False),
        preprocessing.RobustScaler(),
        preprocessing.MinMaxScaler((-1, 2), clip=True),
        preprocessing.MaxAbsScaler(clip=True),
        preprocessing.Normalizer(),
        preprocessing.Normalizer("max"),
        preprocessing.Binarizer(threshold=0.5),
        preprocessing.PowerTransformer(),
        preprocessing.PolynomialFeatures(3),
        preprocessing.PolynomialFeatures((2, 2), interaction_only=True, include_bias=False),
        preprocessing.KBinsDiscretizer(4, strategy="uniform"),
        SelectKBest(k=1),
        make_union(PCA(2, whiten=True), TruncatedSVD()).set_params(
            transformer_weights={"pca": 0.1}
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_transformers_of_numbers(step):
    rows = np.vstack([X, 3 * NEW, np.zeros(4)])
    assert_same(step.fit(X, LABELS), rows)
    assert_same(step.fit(X.astype(np.float32), LABELS), rows.astype(np.float32), tolerance=1e-4)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.KBinsDiscretizer(9, encode="ordinal", strategy="uniform"),
        preprocessing.MaxAbsScaler(),
        preprocessing.MinMaxScaler(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_lone_column_of_timestamps(step):
    stamps = 1.7e9 + 1000 * X[:, :1]
    model = make_pipeline(step, mlfast.LinearRegression()).fit(stamps, X[:, 0])
    assert_same(model, stamps, tolerance=1e-7)


def levels_and_unseen(kind):
    levels = np.array(
        ["a", "b", "c", "d", np.nan, "e"] if kind is str else [3, 1, 7, 2, np.nan, 5], object
    )
    rows = pd.DataFrame({"kind": levels.repeat([9, 1, 8, 2, 7, 1])}).infer_objects()
    return rows[:-1], rows


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("kind", [str, float])
@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="warn"),
        OneHotEncoder(handle_unknown="warn", min_frequency=3, drop="first"),
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
        OneHotEncoder(handle_unknown="ignore", min_frequency=3),
        OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=-1,
            min_frequency=3,
            encoded_missing_value=-2,
        ),
        preprocessing.TargetEncoder(cv=2),
    ],
    ids=lambda step: type(step).__name__,
)
def test_rare_missing_and_unseen_levels(encoder, kind):
    seen, rows = levels_and_unseen(kind)
    assert_same(encoder.fit(seen, LABELS[: len(seen)]), rows)


@pytest.mark.parametrize("kind", [str, float])
@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder(encoded_missing_value=-1)])
def test_an_unseen_level_fails_where_python_raises(encoder, kind):
    seen, rows = levels_and_unseen(kind)
    assert_same(encoder.fit(seen), seen)
    with pytest.raises(Exception, match="an unseen level in kind"):
        run(to_onnx(encoder, seen), rows)


@pytest.mark.parametrize(
    "gap",
    [
        pd.DataFrame({"kind": pd.Series([None], dtype="str")}),
        pd.DataFrame({"kind": pd.Categorical([None], ["low"])}),
        pd.DataFrame({"kind": pd.Series([None], dtype=object)}),
        pd.DataFrame({"kind": [np.nan]}),
        pl.DataFrame({"kind": [None]}, {"kind": pl.String}),
    ],
)
@pytest.mark.parametrize("imputer", [None, SimpleImputer(strategy="constant")])
def test_a_sample_whose_only_text_is_missing(gap, imputer):
    rows = pd.DataFrame({"kind": np.array(["a", "b", np.nan], object)[LABELS]})
    model = make_pipeline(imputer, OneHotEncoder(), mlfast.Ridge()).fit(rows, TARGETS)
    assert_same(model, rows, run(to_onnx(model, gap), rows))


def test_objects_with_a_gap_for_text_and_dates_that_go_unused():
    kinds = np.array(["a", "b", np.nan], object)[LABELS]
    rows = np.column_stack([kinds, X[:, 0], [date(2020, 1, 1)] * len(X)])
    prepare = make_column_transformer((OneHotEncoder(), [0]), ("passthrough", [1]))
    model = make_pipeline(prepare, mlfast.Ridge())
    named = pd.DataFrame(rows, columns=["x0", "x1", "x2"], dtype=object)
    assert_same(model.fit(named, TARGETS), named)
    rows = rows[:, :2]
    exported = to_onnx(model.fit(rows, TARGETS), rows[LABELS == 2][:1])
    assert_same(model, rows, run(exported, named))


def test_one_imputer_for_text_and_numbers():
    rows = pd.DataFrame({"kind": np.array(["a", "b", np.nan], object)[LABELS], "x": LABELS[::-1]})
    fill = SimpleImputer(strategy="most_frequent", add_indicator=True)
    assert_same(make_pipeline(fill, OneHotEncoder(), mlfast.Ridge()).fit(rows, TARGETS), rows)


WRAPPERS = {
    "sigmoid": lambda model: CalibratedClassifierCV(model, cv=2),
    "isotonic": lambda model: CalibratedClassifierCV(model, cv=2, method="isotonic"),
    "temperature": lambda model: CalibratedClassifierCV(model, cv=2, method="temperature"),
    "bagging": lambda model: ensemble.BaggingClassifier(model, 4, max_features=3, random_state=0),
    "voting": lambda model: ensemble.VotingClassifier(
        [("a", model), ("b", "drop"), ("c", mlfast.SVC(gamma=9))],
        weights=[1, 5, 1],
    ),
    "stacking": lambda model: ensemble.StackingClassifier([("a", model)], cv=2, passthrough=True),
    "one-against-rest": OneVsRestClassifier,
    "search": lambda model: GridSearchCV(model, {"C": [0.1, 1]}, cv=2),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("model", [mlfast.SVC(), mlfast.LogisticRegression()], ids=repr)
def test_wrapped_classifiers(model, wrapper):
    for labels in (WORDS, TARGETS > 0):
        assert_same(WRAPPERS[wrapper](model).fit(X, labels), NEW)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ensemble.BaggingRegressor(mlfast.SVR(), 3), TARGETS),
        (
            ensemble.VotingRegressor([("a", mlfast.SVR()), ("b", mlfast.Ridge())], weights=[1, 3]),
            TARGETS,
        ),
        (ensemble.StackingRegressor([("a", mlfast.SVR())], cv=2), TARGETS),
        (
            ensemble.VotingClassifier(
                [("a", mlfast.LogisticRegression()), ("b", mlfast.KernelLogisticRegression())],
                voting="soft",
            ),
            WORDS,
        ),
        (MultiOutputRegressor(mlfast.SVR()), X[:, :2]),
        (OneVsRestClassifier(mlfast.LogisticRegression()), (X > 0).astype(int)),
        (
            CalibratedClassifierCV(FrozenEstimator(mlfast.LinearSVC().fit(X, X[:, 0] > 0))),
            TARGETS > 0,
        ),
        (TunedThresholdClassifierCV(mlfast.LinearSVC(), cv=2), TARGETS > 0),
        (
            FixedThresholdClassifier(mlfast.LogisticRegression(), threshold=0.2, pos_label=False),
            TARGETS > 0,
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_other_wrappers(model, y):
    assert_same(model.fit(X, y), NEW)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("classes", [2, 3])
def test_calibrating_a_model_that_is_too_sure(method, classes):
    labels = np.digitize(TARGETS, [0, 1][: classes - 1])
    sure = FrozenEstimator(mlfast.LogisticRegression().fit(X, labels))
    model = CalibratedClassifierCV(sure, method=method).fit(2 * X[::-1] + 2 * X, labels)
    assert_same(model, 2 * NEW, tolerance=1e-6)


def test_a_selector_that_predicts():
    model = RFE(mlfast.Ridge(), n_features_to_select=2).fit(X, TARGETS)
    assert run(to_onnx(model, X[:1]), NEW)["variable"] == pytest.approx(model.predict(NEW))


def test_a_wrapper_around_a_whole_pipeline():
    rows = table(pd.DataFrame)[["kind", "rating"]]
    inner = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["rating", "kind"])), mlfast.SVC()
    )
    assert_same(CalibratedClassifierCV(inner, cv=2).fit(rows, TARGETS > 0), rows)


@needs_skl2onnx
def test_steps_that_skl2onnx_converts():
    forest = ensemble.RandomForestClassifier(3, random_state=0)
    vote = ensemble.VotingClassifier(
        [("a", mlfast.LogisticRegression()), ("b", forest)], voting="soft"
    )
    for model in (
        make_pipeline(KernelPCA(3), mlfast.SVC()),
        make_pipeline(mlfast.FeatureScaler(), clone(forest)),
        vote,
    ):
        assert_same(model.fit(X, WORDS), NEW, tolerance=1e-5)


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
    pytest.importorskip("onnxruntime")
    rows = table(pd.DataFrame)[["seen at", "kind"]]
    prepare = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(prepare, mlfast.KernelLogisticRegression())
    model.fit(rows, np.where(TARGETS > 0, "up", "down"))
    onnx.save(to_onnx(model, rows), tmp_path / "model.onnx")
    command = [sys.executable, "-c", SERVER, tmp_path / "model.onnx"]
    answer = subprocess.check_output(command, input=json.dumps(rows.to_dict("list")), text=True)
    assert_same(model, rows, json.loads(answer))
