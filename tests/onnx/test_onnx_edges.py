"""What a sample may never show: values on a bin's edge, rare classes, and a batch of no rows."""

import numpy as np
import pytest
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, PowerTransformer

import mlfast
from mlfast.onnx import _jumps, to_onnx
from tests.onnx.serving import assert_same, needs_skl2onnx, run

RANDOM = np.random.default_rng(0)
DISCRETE = np.column_stack([RANDOM.integers(0, 50, 500), RANDOM.normal(size=500).round(1)])
TOTALS = DISCRETE.sum(axis=1)
ROWS = RANDOM.normal(size=(300, 4))
ROWS[:15, 1:] += 6
CLASSES = np.where(np.arange(300) < 15, 2, ROWS[:, 0] > 0)


def kind(step):
    return type(step).__name__


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "step",
    [
        preprocessing.RobustScaler(),
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler((-1, 2)),
        preprocessing.MaxAbsScaler(),
        preprocessing.PolynomialFeatures(include_bias=False),
        mlfast.FeatureScaler(),
    ],
    ids=kind,
)
def test_scaled_values_keep_their_bins_and_levels(step, dtype):
    rows = DISCRETE.astype(dtype)
    for last in (KBinsDiscretizer(), preprocessing.OrdinalEncoder()):
        assert_same(make_pipeline(SimpleImputer(), step, last).fit(rows), rows, tolerance=0)


@pytest.mark.parametrize("first", [PowerTransformer(), PCA(), preprocessing.Normalizer()], ids=kind)
@pytest.mark.parametrize(
    "step",
    [KBinsDiscretizer(), preprocessing.Binarizer(), OneHotEncoder(handle_unknown="ignore")],
    ids=kind,
)
def test_a_jump_after_inexact_arithmetic_is_refused(first, step):
    model = make_pipeline(first, SimpleImputer(), mlfast.FeatureScaler(), step, mlfast.Ridge())
    model.fit(DISCRETE, TOTALS)
    for sample in (DISCRETE[:1], DISCRETE):
        with pytest.raises(TypeError, match=rf"\({kind(step)}\).*repeat {kind(first)}"):
            to_onnx(model, sample)


@pytest.mark.parametrize(
    "last",
    [
        ensemble.HistGradientBoostingRegressor(max_iter=2),
        preprocessing.QuantileTransformer(n_quantiles=99),
    ],
    ids=kind,
)
def test_a_jump_that_skl2onnx_would_convert_is_refused(last):
    rows = DISCRETE.astype(np.float32)
    with pytest.raises(TypeError, match=rf"{kind(last)}.*repeat PowerTransformer"):
        to_onnx(make_pipeline(PowerTransformer(), last).fit(rows, TOTALS), rows[:1])


@needs_skl2onnx
def test_float32_values_stay_on_their_side_of_a_float64_split():
    rows = np.random.default_rng(0).normal(size=(3000, 1)).round(2)
    model = ensemble.HistGradientBoostingRegressor(max_iter=20).fit(rows, rows[:, 0])
    assert_same(model, rows.astype(np.float32), tolerance=1e-5)


def test_a_jump_inside_a_wrapper_is_refused():
    inner = make_pipeline(PowerTransformer(), KBinsDiscretizer(), linear_model.Ridge())
    with pytest.raises(TypeError, match=r"KBinsDiscretizer.*repeat PowerTransformer"):
        to_onnx(ensemble.BaggingRegressor(inner, 2).fit(DISCRETE, TOTALS), DISCRETE[:1])


def test_an_inexact_column_leaves_its_neighbour_exact():
    first = make_column_transformer((PowerTransformer(), [0]), remainder="passthrough")
    second = make_column_transformer((KBinsDiscretizer(), [1]), remainder="passthrough")
    assert_same(make_pipeline(first, SimpleImputer(), second).fit(DISCRETE), DISCRETE)


def test_steps_that_are_wrong_only_together_are_named(monkeypatch):
    monkeypatch.setattr(_jumps, "ALWAYS_JUMP", ())
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(PowerTransformer(), encoder, mlfast.Ridge()).fit(DISCRETE, TOTALS)
    with pytest.raises(TypeError, match=r"\(OneHotEncoder\): after the steps before it"):
        to_onnx(model, DISCRETE)


@pytest.mark.parametrize("labels", [[0, 1, 9], [0, 9, 9], ["a", "b", "c"], [0, 1, 2**33]], ids=str)
@pytest.mark.parametrize(
    "member",
    [
        mlfast.SVC(),
        linear_model.LogisticRegression(),
        pytest.param(ensemble.RandomForestClassifier(4, random_state=0), marks=needs_skl2onnx),
    ],
    ids=kind,
)
def test_one_against_one_gives_labels(member, labels):
    model = OneVsOneClassifier(member).fit(ROWS, np.array(labels)[CLASSES])
    assert_same(model, ROWS, run(to_onnx(model, ROWS[-1:]), ROWS), tolerance=1e-6)


def test_a_tuned_threshold_around_another_librarys_model():
    model = TunedThresholdClassifierCV(linear_model.LogisticRegression(), cv=2)
    assert_same(model.fit(ROWS, 9 * (ROWS[:, 0] > 1)), ROWS + 0.01)


def test_labels_that_skl2onnx_would_cut_are_refused():
    model = GaussianNB().fit(ROWS, np.array([0, 1, 2**33])[CLASSES])
    with pytest.raises(TypeError, match=r"GaussianNB.*32 bits"):
        to_onnx(model, ROWS[-1:])


@needs_skl2onnx
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(preprocessing.QuantileTransformer(n_quantiles=20), mlfast.Ridge()),
        ensemble.AdaBoostClassifier(n_estimators=3),
        ensemble.AdaBoostRegressor(n_estimators=3, random_state=0),
        OneVsOneClassifier(mlfast.SVC()),
    ],
    ids=kind,
)
def test_a_batch_of_no_rows(model):
    rows = ROWS.astype(np.float32)
    exported = to_onnx(model.fit(rows, CLASSES), rows[:1])
    full = run(exported, rows)
    for name, result in run(exported, rows[:0]).items():
        assert result.shape == (0, *full[name].shape[1:])
