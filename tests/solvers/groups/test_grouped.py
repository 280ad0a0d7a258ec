"""GroupedModel against a separate fit to each group."""

import pickle
from copy import deepcopy
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mlfast
from mlfast import SVC, SVR, FeatureScaler, GroupedModel, KernelRidge, LinearRegression, Ridge
from tests.catalogue import METHODS, NAMES, in_domain, make, outputs

rng = np.random.default_rng(0)
SIZES = [1, 2, 3, 4, 5, 7, 31, 32, 33, 130, 300]
KEYS = rng.permutation(np.repeat(np.arange(len(SIZES)) * 10, SIZES))
X = rng.normal(size=(len(KEYS), 4))
Y = np.sin(X[:, 0]) + X[:, 1] * KEYS / 50 + rng.normal(size=len(KEYS)) / 10
LABELS = np.array(["a", "b", "c"])[np.digitize(X[:, 0], [-0.5, 0.5])]
WEIGHTS = rng.uniform(0.2, 3, len(KEYS))
TABLE = np.column_stack([KEYS, X])


def reloaded(model, folder):
    mlfast.save(model, folder / "model")
    return mlfast.load(folder / "model")


def assert_as_separate_fits(model, X, y, weights=None, tolerance=1e-9, keys=KEYS):
    for key in np.unique(keys):
        rows = keys == key
        own = {} if weights is None else {"sample_weight": weights[rows]}
        if hasattr(model.estimator, "steps"):
            own = {
                f"{step}__{k}": v for step in model.estimator.named_steps for k, v in own.items()
            }
        new = np.vstack([X[rows][:5], X[rows][:5] + rng.normal(size=X[rows][:5].shape)])
        expected = outputs(clone(model.estimator).fit(X[rows], y[rows], **own), new)
        close = {"atol": tolerance * max(1, np.nanmax(abs(expected))), "rtol": 0, "err_msg": key}
        assert_allclose(outputs(model[key], new), expected, **close)
        assert_allclose(outputs(model, np.column_stack([[key] * len(new), new])), expected, **close)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("estimator", "y", "tolerance"),
    [
        (LinearRegression(), Y, 1e-10),
        (LinearRegression(fit_intercept=False), np.column_stack([Y, X[:, 0] ** 2]), 1e-10),
        (Ridge(0.3), Y, 1e-12),
        (FeatureScaler("min", "range"), Y, 1e-14),
        (KernelRidge(0.01), Y, 1e-10),
        (KernelRidge(kernel="laplacian", fit_intercept=False), X[:, :2] ** 2, 1e-10),
        (KernelRidge(kernel="matern32", gamma="scale"), Y, 1e-10),
        (SVR(C=10, sigma=2, tol=1e-8), Y, 1e-6),
        (make_pipeline(FeatureScaler(), KernelRidge()), Y, 1e-10),
    ],
)
def test_a_batch_equals_separate_fits(estimator, y, tolerance, weights, tmp_path):
    model = GroupedModel(estimator, 0).fit(TABLE, y, weights)
    assert not any(stage["models"] for stage in model._stages)  # the native pass took them all
    assert_as_separate_fits(model, X, y, weights, tolerance)
    expected = outputs(model, TABLE)
    for same in (
        reloaded(model, tmp_path),
        clone(model).set_params(n_jobs=1).fit(TABLE, y, weights),
    ):
        assert_array_equal(outputs(same, TABLE), expected)
    assert_array_equal(outputs(reloaded(model[100], tmp_path), X), outputs(model[100], X))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "estimator",
    [
        SVC(C=5, tol=1e-9),
        SVC(kernel="matern52", class_weight="balanced", tol=1e-9),
        mlfast.LogisticRegression(C=30, class_weight="balanced", tol=1e-9),
        mlfast.LogisticRegression(fit_intercept=False, tol=1e-9),
        mlfast.LinearSVC(class_weight={1: 3}, tol=1e-9),
    ],
)
def test_a_batch_of_two_classes_equals_separate_fits(estimator, weights, tmp_path):
    y = np.where(KEYS == 50, 1, np.where(KEYS < 30, 0, Y + X[:, 2] ** 2 > 0.8)).astype(int)
    model = reloaded(GroupedModel(estimator, 0).fit(TABLE, y, weights), tmp_path)
    assert not model._stages[0]["models"]
    mixed = np.isin(KEYS, [key for key in model.keys_ if y[key == KEYS].std()])
    own = None if weights is None else weights[mixed]
    assert_as_separate_fits(model, X[mixed], y[mixed], own, 1e-6, KEYS[mixed])
    assert_array_equal(model.predict(TABLE[~mixed]), y[~mixed])
    assert_array_equal(model[50].predict(X), 1)
    assert_array_equal(outputs(reloaded(model[100], tmp_path), X), outputs(model[100], X))
    with pytest.raises(ValueError, match=r"^C must"):
        model.set_params(estimator__C=-1).fit(TABLE, y)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32),
    st.sampled_from([LinearRegression(), Ridge(), Ridge(1e-12), KernelRidge(), FeatureScaler()]),
    st.sampled_from(["flags", "copied", "nearly", "timestamps", "huge", "wild"]),
)
def test_hard_groups_equal_separate_fits(seed, estimator, kind):
    rng = np.random.default_rng(seed)
    keys = np.repeat(np.arange(6), rng.integers(1, [3, 5, 8, 8, 40, 40]))
    A = rng.normal(size=(len(keys), 4))
    y = A[:, 0] + rng.normal(size=len(keys))
    if kind == "flags":
        A = (A > 0.5) * 1.0
    elif kind in ("copied", "nearly"):
        A[:, 1] = 3 * A[:, 0] + (kind == "nearly") * 1e-7 * A[:, 1]
    elif kind == "timestamps":
        A[:, 2] = 1.7e9 + np.round(1e5 * A[:, 2])
    elif kind == "huge":
        A[:, 2] *= 1e120
    else:
        A[-1, 0] = -9999
    model = GroupedModel(estimator, 0).fit(np.column_stack([keys, A]), y)
    assert_as_separate_fits(model, A, y, None, 1e-8, keys)


@pytest.mark.parametrize("estimator", [mlfast.LogisticRegression(), mlfast.LinearSVC()])
def test_a_batch_of_linear_classifiers_takes_raw_columns(estimator):
    rows = KEYS >= 60
    raw, y = X[rows] * [1e5, 1e-6, 0, 30] + [1.7e9, 0, 7, 500], Y[rows] > 0
    model = GroupedModel(estimator, 0).fit(np.column_stack([KEYS[rows], raw]), y)
    assert not model._stages[0]["models"]
    assert_as_separate_fits(model, raw, y, None, 1e-5, KEYS[rows])


def test_large_groups_get_their_own_fit():
    keys = np.arange(70_000) // 69_990
    A = rng.normal(size=(len(keys), 2))
    for estimator, start in [(Ridge(), 0), (FeatureScaler(), 0), (SVR(tol=1e-8), 69_400)]:
        rows, own = A[start:], keys[start:]
        model = GroupedModel(estimator, 0).fit(np.column_stack([own, rows]), rows[:, 0] ** 2)
        assert_as_separate_fits(model, rows, rows[:, 0] ** 2, None, 1e-6, own)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("name", [name for name in NAMES if name != "GroupedModel"])
def test_every_estimator_takes_tiny_groups_and_is_saved(name, tmp_path):
    estimator, small = make(name), KEYS <= 60
    table, y = (
        TABLE[small],
        (LABELS if is_classifier(estimator) else in_domain(estimator, Y))[small],
    )
    model = GroupedModel(estimator, 0).fit(table, y)
    loaded, rows = reloaded(model, tmp_path), table[:, 0] == 60
    alone = clone(estimator).fit(table[rows, 1:], y[rows])
    for method in METHODS:
        assert hasattr(model, method) == hasattr(estimator, method)
        if hasattr(model, method):
            result, expected = (
                getattr(model, method)(table),
                getattr(alone, method)(table[rows, 1:]),
            )
            assert_array_equal(getattr(loaded, method)(table), result)
            if result.dtype.kind == "U":
                assert_array_equal(result[rows], expected)
            else:
                assert np.isfinite(result).all()
                assert_allclose(result[rows], expected, atol=0.01)
    if hasattr(model, "score") and hasattr(model, "predict"):
        lone = table[:, 0] == 0
        assert model.predict(table[lone]).tolist() == pytest.approx(y[lone].tolist())


def test_a_group_with_no_components_gets_zeros():
    model = GroupedModel(mlfast.KernelPCA(), 0).fit(TABLE)
    assert not model.transform(TABLE)[KEYS == 0].any()


def test_densities_score_by_their_log_likelihood():
    model = GroupedModel(mlfast.KernelDensity(), 0).fit(TABLE)
    assert model.score(TABLE) == pytest.approx(model.score_samples(TABLE).sum())


def test_a_group_too_small_for_the_folds_gets_plain_ridge():
    model = GroupedModel(mlfast.RidgeCV(cv=5), 0).fit(TABLE, Y)
    assert_allclose(model[30].coef_, Ridge().fit(X[KEYS == 30], Y[KEYS == 30]).coef_)
    assert isinstance(model[60], mlfast.RidgeCV)


def test_intervals_come_from_each_groups_model():
    rows = np.isin(KEYS, [0, 60, 70])
    model = GroupedModel(make("KernelRegressor"), 0).fit(TABLE[rows], Y[rows])
    expected = model[70].predict_interval(X[KEYS == 70], 0.5)
    assert_array_equal(model.predict_interval(TABLE[rows], 0.5)[KEYS[rows] == 70], expected)
    assert model.predict_interval(TABLE[KEYS == 0]).tolist() == [[-np.inf, np.inf]]


def test_classes_that_a_group_lacks():
    table = [[key, x] for key in ("all", "ab", "c") for x in (0, 0.1, 1, 1.1, 2, 2.1)]
    labels = [*"aabbcc", *"aabbbb", *"cccccc"]
    estimator = mlfast.KernelLogisticRegression(100, gamma=2, class_weight={"c": 2})
    model = GroupedModel(estimator, 0).fit(table, labels)
    p = model.predict_proba(table)
    assert model.predict(table).tolist() == labels
    assert model.score(table, labels) == 1
    assert_allclose(p.sum(axis=1), 1)
    assert_array_equal(p[6:, 2], [0] * 6 + [1] * 6)
    assert_allclose(np.exp(model.predict_log_proba(table)), p)
    assert_array_equal(model.decision_function(table).argmax(axis=1), p.argmax(axis=1))
    two = GroupedModel(SVC(), 0).fit(table, np.array(labels) == "c")
    assert_array_equal(two.decision_function(table) > 0, np.array(labels) == "c")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "keys",
    [
        ["b", "a", "é"],
        [2**62 + 1, 2**62, -7],
        [0.5, -0.0, 1e300],
        [True, False],
        [date(9999, 12, 31), date(2020, 1, 1)],
        [datetime(2021, 1, 1, tzinfo=UTC), datetime(2020, 1, 1, tzinfo=UTC)],
        [timedelta(1), timedelta(0, 1)],
        [Decimal("1.5"), Decimal("0.1")],
        [UUID(int=2), UUID(int=1)],
    ],
)
def test_keys_of_any_type(keys, frame, tmp_path):
    x, slopes = np.arange(4.0 * len(keys)), np.tile(np.arange(len(keys)), 4)
    table = frame({"x": x, "k": keys * 4, "part": ["p"] * len(x)})
    for by, key in [("k", keys[1]), (["k", "part"], (keys[1], "p"))]:
        rows = table[["x", *np.atleast_1d(by).tolist()]]
        model = reloaded(GroupedModel(LinearRegression(), by).fit(rows, slopes * x), tmp_path)
        assert_allclose(model.predict(rows), slopes * x, atol=1e-12)
        assert model[key].coef_ == pytest.approx([1])
        assert model[key].feature_names_in_.tolist() == ["x"]
        assert len(model.keys_) == len(keys)
        assert all(each in model for each in model.keys_)


@pytest.mark.parametrize(
    "column",
    [
        [1.0, np.nan, 2],
        ["a", None, "b"],
        pd.Categorical([1, None, 2]),
        pd.array([1, None, 2], "Int64"),
        pd.to_datetime(["2020", None, "2021"]),
    ],
)
def test_a_missing_key_is_an_error(column):
    with pytest.raises(ValueError, match=r"'k' has a missing value.*row 1"):
        GroupedModel(Ridge(), "k").fit(pd.DataFrame({"k": column, "x": [1, 2, 3]}), [1, 2, 3])


@pytest.mark.parametrize("estimator", [Ridge(), SVR(), KernelRidge(), SVC(), FeatureScaler()])
def test_a_failure_names_its_key_and_changes_nothing(estimator):
    table = pd.DataFrame(TABLE, columns=[*"kabcd"]).astype({"k": int})
    model = GroupedModel(estimator, "k").fit(table, Y > 0)
    before, bad = outputs(model, table), table.copy()
    bad.loc[np.flatnonzero(KEYS == 80)[3], "c"] = np.inf
    for call in (lambda: model.fit(bad, Y > 0), lambda: outputs(model, bad)):
        with pytest.raises(ValueError, match=r"In group 80: .*infinity.*column 'c'"):
            call()
    assert_array_equal(outputs(model, table), before)


def test_unseen_keys():
    new = TABLE[:20] + np.outer(np.arange(20) % 2, [1, 0, 0, 0, 0])
    model = GroupedModel(Ridge(), 0).fit(TABLE, Y, KEYS != 10)
    with pytest.raises(KeyError):
        model[10]
    with pytest.raises(ValueError, match=r"did not see: .*101"):
        model.predict(new)
    predictions = model.set_params(fallback="all").fit(TABLE, Y).predict(new)
    assert_allclose(predictions[1::2], Ridge().fit(X, Y).predict(X[1:20:2]))
    assert_array_equal(predictions[::2], model.predict(TABLE[:20:2]))


@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge(tol=0.1), FeatureScaler()])
def test_partial_fit_takes_new_keys_and_equals_one_fit(estimator, tmp_path):
    rows = np.where((KEYS == 90)[:, None] & (np.arange(len(X)) > 300)[:, None], X * 1e60, X)
    table, model = np.column_stack([KEYS, rows]), GroupedModel(estimator, 0, fallback="all")
    for part in np.split(np.arange(len(X)), [3, 3, 40, 300]):
        model = reloaded(model.partial_fit(table[part], Y[part], WEIGHTS[part]), tmp_path)
    assert sorted(model.keys_) == sorted({*KEYS})
    assert_as_separate_fits(model, rows, Y, WEIGHTS)
    whole = clone(estimator).fit(rows, Y, WEIGHTS)
    assert_allclose(outputs(model.fallback_, rows), outputs(whole, rows), atol=1e-9)
    assert not hasattr(GroupedModel(SVR(), 0), "partial_fit")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_with_scikit_learns_steps_gets_each_groups_frame(frame):
    table = frame({"kind": LABELS, "k": KEYS, "x": X[:, 1]})
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    pipeline, rows = make_pipeline(encode, Ridge()), KEYS == 90
    model = pickle.loads(pickle.dumps(GroupedModel(pipeline, "k").fit(table, Y, WEIGHTS)))
    own = frame({"kind": LABELS[rows], "x": X[rows, 1]})
    expected = pipeline.fit(own, Y[rows], ridge__sample_weight=WEIGHTS[rows]).predict(own)
    assert_allclose(model.predict(table)[rows], expected)
    assert_allclose(model[90].predict(own), expected)


def test_a_grouped_scaler_is_a_step_that_gives_frames():
    table = pd.DataFrame({"x": [1, 10, 3, np.nan, 30], "k": [*"ababb"]}, index=[*"vwxyz"])
    scaled = GroupedModel(FeatureScaler(), "k").set_output(transform="pandas").fit_transform(table)
    pd.testing.assert_frame_equal(scaled, pd.DataFrame({"x": [-1, -1, 1, np.nan, 1]}, table.index))


@pytest.mark.parametrize("estimator", [Ridge(), mlfast.GradientDescentRegressor()])
def test_many_groups_take_few_members_of_the_file(estimator, tmp_path):
    table = np.column_stack([np.arange(1200) // 3, rng.normal(size=1200)])
    model = GroupedModel(estimator, 0).fit(table, table.prod(axis=1))
    assert_array_equal(reloaded(model, tmp_path).predict(table), model.predict(table))
    with np.load(tmp_path / "model") as members:
        assert len(members) < 300


@pytest.mark.parametrize("field", ["bounds", "theta", "gamma", "solved"])
def test_an_inconsistent_batch_is_not_saved(field, tmp_path):
    model = GroupedModel(SVR(), 0).fit(TABLE, Y)
    model._stages[0]["batch"][field] = model._stages[0]["batch"][field][..., 1:]
    with pytest.raises(ValueError, match="inconsistent"):
        mlfast.save(model, tmp_path / "model")


@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize("size", [40, 600])
def test_with_no_free_row_the_intercept_is_the_middle_of_its_interval(kind, size):
    """Each side's bounds have the same sum on paper, so every row is at its bound."""
    rng, count = np.random.default_rng(0), 4000 // size
    keys, A = np.arange(count * size) // size, rng.normal(size=(count * size, 3))
    sign = np.where(A[:, 0] + rng.normal(size=len(A)) > 0.5, 1, -1)
    cells = 2 * keys + (sign > 0)
    weights = rng.uniform(0.1, 1, len(A))
    weights /= np.bincount(cells, weights)[cells]
    estimator, margin = kind(C=0.1, gamma=0.3), 0.9 if kind is SVR else 1
    model = GroupedModel(estimator, 0).fit(np.column_stack([keys, A]), sign, weights)
    for key in range(count):
        rows, y, w = A[keys == key], sign[keys == key], weights[keys == key]
        K = np.exp(-0.3 * ((rows[:, None] - rows) ** 2).sum(axis=2))
        residuals = margin * y - K @ (0.1 * w * y)
        middle = (residuals[y > 0].min() + residuals[y < 0].max()) / 2
        for fitted in (model[key], clone(estimator).fit(rows, y, w)):
            assert fitted.intercept_[0] == pytest.approx(middle, abs=1e-11)


@pytest.mark.parametrize(
    ("estimator", "winner"),
    [(mlfast.LogisticRegression(), "a"), (mlfast.LinearSVC(), "a"), (SVC(), "b")],
)
def test_the_class_of_a_score_of_zero(estimator, winner):
    table = [[0, 0.0], [0, 0.0]]
    model = GroupedModel(estimator, 0).fit(table, ["a", "b"])
    assert model.decision_function(table).tolist() == [0, 0]
    assert model.predict(table).tolist() == [winner] * 2
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(table).tolist() == [[0.5, 0.5]] * 2


def keyed(keys, frame=pd.DataFrame):
    return frame({"k": keys, "x": np.arange(len(keys), dtype=float)})


DAYS = pd.date_range("2024-01-01", periods=2)
ZONED = [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2)]
BINS, DAY_BINS = pd.interval_range(0, 2), pd.interval_range(DAYS[0], periods=2)


@pytest.mark.parametrize(
    ("first", "second", "types"),
    [
        (keyed([1, 2]), keyed(["1", "2"]), ("int", "str")),
        (keyed(["a", "b"]), keyed([b"a", b"b"]), ("str", "bytes")),
        (keyed(DAYS), keyed(DAYS.tz_localize("Asia/Tokyo")), ("naive datetime", "zoned datetime")),
        (keyed(DAYS), keyed(ZONED, pl.DataFrame), ("naive datetime", "zoned datetime")),
        (keyed(DAYS), keyed(DAYS.to_period("D")), ("naive datetime", "Period")),
        (keyed(np.float32([0.1, 0.2])), keyed([0.1, 0.2]), ("float32", "float64")),
        (keyed(np.float32([1, 2**24 + 1])), keyed([1, 2**24 + 1]), ("float32", "int")),
        (keyed([Decimal("0.1"), Decimal("0.2")]), keyed([0.1, 0.2]), ("Decimal", "float64")),
        (keyed(BINS), keyed(BINS.set_closed("left")), ("Interval.*right", "Interval.*left")),
        (keyed(pd.Categorical(BINS)), keyed(DAY_BINS), ("Interval.number", "Interval.naive")),
        (
            keyed(DAY_BINS),
            keyed(pd.interval_range(ZONED[0], periods=2)),
            ("Interval.naive", "Interval.zoned"),
        ),
    ],
)
def test_keys_of_another_type_are_refused(first, second, types, tmp_path):
    for fitted, asked, (had, holds) in [(first, second, types), (second, first, types[::-1])]:
        model = reloaded(GroupedModel(Ridge(), "k", fallback="all").fit(fitted, [1, 2]), tmp_path)
        message = f"'k' holds {holds}.*, but the fit had {had}"
        with pytest.raises(ValueError, match=message):
            model.predict(asked)
        with pytest.raises(ValueError, match=message):
            model.partial_fit(asked, [1, 2])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2], np.float32([1, 2, 2.5])),
        (np.float32([0.5, 2]), [0.5, 2, 7]),
        (BINS, pd.interval_range(0.0, 3.0)),
        ([date(2024, 1, 1), date(2024, 1, 2)], pd.date_range("2024-01-01", periods=3)),
        (ZONED, pd.date_range("2024-01-01 09:00", periods=3, tz="Asia/Tokyo")),
    ],
)
def test_equal_keys_of_like_types_find_their_groups(first, second):
    model = GroupedModel(LinearRegression(), "k", fallback="all").fit(keyed(first), [5, 6])
    assert_allclose(model.predict(keyed(second).assign(x=9)), [5, 6, 14])


@pytest.mark.parametrize(
    "keys",
    [
        [-1, -2],
        [(-1, -1), (-1, -2), (-2, -1), (-2, -2)],
        [time(9), time(9, 30, 0, 5)],
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.period_range("2024-01", periods=2, freq="Q-MAR"),
        pd.cut([1, 9], [0, 2.5, np.inf]),
        pd.interval_range(0, 2, closed="left"),
        pd.interval_range(DAYS[0], periods=2),
        pd.interval_range(DAYS.tz_localize("Asia/Tokyo")[0], periods=2),
        pd.interval_range(pd.Timedelta(0), periods=2),
    ],
)
def test_unusual_keys_are_saved(keys, tmp_path):
    table, y = keyed(keys), np.arange(len(keys))
    model = reloaded(GroupedModel(Ridge(), "k").fit(table, y), tmp_path)
    assert {*model.keys_} == {*keys}
    assert_allclose(model.predict(table), y)


def test_the_repeated_hour_of_a_clock_change_is_two_keys():
    zone = ZoneInfo("Europe/Berlin")
    table = [[datetime(2024, 10, 27, 2, 30, tzinfo=zone, fold=fold), 0] for fold in (0, 1)]
    model = GroupedModel(Ridge(), 0).fit(table, [1, 2])
    assert [key.hour for key in model.keys_] == [0, 1]
    assert model.predict(table).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("estimator", "size", "message"),
    [
        (mlfast.SVCCV(Cs=[-1]), 6, "Cs must"),
        (mlfast.SVCCV(scoring="nonsense"), 6, "nonsense"),
        (make_pipeline(StandardScaler(), mlfast.KernelRidgeCV(alphas=[-1])), 3, "alphas must"),
        (mlfast.RidgeCV(cv=5, scoring="nonsense"), 3, "nonsense"),
        (mlfast.KernelRegressor(kernel="nonsense"), 1, "nonsense"),
        (SVC(C=-1, probability=True), 1, "C must"),
    ],
)
def test_small_groups_hide_no_error_in_a_parameter(estimator, size, message):
    with pytest.raises(ValueError, match=message):
        GroupedModel(estimator, 0).fit(np.c_[np.arange(12) // size, X[:12]], np.arange(12) % 2)


def test_a_batch_checks_a_flag_that_it_has_no_use_for():
    with pytest.raises(TypeError, match="warm_start"):
        GroupedModel(mlfast.LogisticRegression(warm_start="x"), 0).fit(TABLE, Y > 0)


def test_partial_fit_refuses_a_changed_parameter(tmp_path):
    model = GroupedModel(Ridge(np.float64(2)), 0, n_jobs=1).partial_fit(TABLE, Y)
    model = reloaded(model, tmp_path)
    for name, value in [("estimator__alpha", 50), ("by", 1), ("fallback", "all")]:
        with pytest.raises(ValueError, match=f"{name.split('_')[-1]} has changed"):
            deepcopy(model).set_params(**{name: value}).partial_fit(TABLE, Y)
    model.set_params(estimator__alpha=2, n_jobs=2).partial_fit(TABLE, Y)
    assert_allclose(model.coef_, GroupedModel(Ridge(1), 0).fit(TABLE, Y).coef_)


def test_partial_fit_keeps_a_wrapper_and_watches_its_list():
    wrapper, both = MultiOutputRegressor(Ridge([2])), np.column_stack([Y, -Y])
    model = GroupedModel(wrapper, 0).partial_fit(TABLE, both).partial_fit(TABLE, both)
    assert_allclose(model.predict(TABLE), GroupedModel(Ridge(1), 0).fit(TABLE, both).predict(TABLE))
    with pytest.raises(ValueError, match="alpha has changed"):
        model.set_params(estimator__estimator__alpha=[3]).partial_fit(TABLE, both)


def test_kernel_ridge_batches_many_targets():
    targets = np.sin(X @ rng.normal(size=(4, 52)))
    model = GroupedModel(KernelRidge(), 0).fit(TABLE, targets)
    assert not model._stages[0]["models"]
    assert_as_separate_fits(model, X, targets)


@pytest.mark.parametrize("name", ["KernelRidgeCV", "KernelRegressor"])
def test_a_table_of_one_row_is_fitted(name):
    assert GroupedModel(make(name), 0).fit([[0, 1.0]], [4]).predict([[0, 2.0]]) == pytest.approx(4)


ONE_CLASS = np.array([[0, 0], [0, 1], [1, 2], [1, 3.0]]), ["a", "b", "b", "b"]
WITH_GAP = np.array([[0, 0], [0, 1], [1, 2], [1, np.nan]])


@pytest.mark.parametrize(
    "estimator",
    [
        mlfast.LogisticRegression(),
        mlfast.LogisticRegression(max_time=60),
        SVC(),
        make_pipeline(FeatureScaler(), mlfast.KernelLogisticRegression()),
    ],
)
def test_a_group_of_one_class_is_alike_on_every_route(estimator, tmp_path):
    model = reloaded(GroupedModel(estimator, 0).fit(*ONE_CLASS), tmp_path)
    assert model[1].classes_.tolist() == ["b"]
    assert model[1].predict_proba([[7]]).tolist() == [[1]]
    for call in (lambda: model.fit(WITH_GAP, ONE_CLASS[1]), lambda: model.predict(WITH_GAP)):
        with pytest.raises(ValueError, match=r"In group 1\.0: .*NaN"):
            call()


def test_a_group_of_one_class_may_have_the_gaps_that_a_step_fills():
    model = GroupedModel(make_pipeline(SimpleImputer(), SVC()), 0).fit(WITH_GAP, ONE_CLASS[1])
    assert model.predict(WITH_GAP).tolist() == ONE_CLASS[1]
    with pytest.raises(ValueError, match="NaN"):
        GroupedModel(make_pipeline(StandardScaler(), SVC()), 0).fit(WITH_GAP, ONE_CLASS[1])


def test_deviations_come_from_each_groups_model():
    rows = np.isin(KEYS, [0, 60, 70])
    estimator = make_pipeline(FeatureScaler(), make("KernelRegressor"))
    model = GroupedModel(estimator, 0, fallback="all").fit(TABLE[rows], Y[rows])
    mean, std = model.predict(TABLE, return_std=True)
    assert_array_equal(mean, model.predict(TABLE))
    for key, own in [(70, model[70]), (90, model.fallback_)]:
        assert_allclose(std[key == KEYS], own.predict(X[key == KEYS], return_std=True)[1])
    assert std[KEYS == 0] == np.inf
    with pytest.raises(TypeError, match="return_std"):
        GroupedModel(Ridge(), 0).fit(TABLE, Y).predict(TABLE, return_std=True)


@pytest.mark.parametrize("features", [3, 40])
def test_a_batched_newton_step_is_exact_for_correlated_columns(isa, features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(301, features)) @ rng.normal(size=(features, features))
    y = X[:, 0] + 3 * rng.normal(size=len(X)) > 0
    model = GroupedModel(mlfast.LogisticRegression(), 0).fit(np.column_stack([0 * y, X]), y)
    assert not model._stages[0]["models"]
    errors = 1 / (1 + np.exp(-model[0].decision_function(X))) - y
    assert_allclose(X.T @ errors + model[0].coef_[0], 0, atol=1e-9)
    assert np.max(model[0].n_iter_) <= 12
