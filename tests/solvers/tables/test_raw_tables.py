"""The self-tuning models on tables as people hold them, through every interface."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mlfast
from mlfast import GroupedModel, KernelClassifier, KernelRegressor
from mlfast._data.dates import date_parts
from tests.solvers.tables.shops import (
    LABELS,
    QUICK,
    TABLE,
    TEST,
    TRAIN,
    Y,
    classifier,
    codes,
    error,
    fit,
    regressor,
)

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")


def test_every_kind_of_column_is_used_and_an_id_is_not():
    assert error(regressor()) < 0.45
    assert classifier().score(TABLE[TEST], LABELS[TEST]) > 0.8
    importances = pd.Series(regressor().feature_importances_, TABLE.columns)
    assert importances.drop("id").min() > 0.01
    assert (importances["id"], regressor().sigma_[-1]) == (0, np.inf)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
        lambda table: table.assign(day=table.day.dt.date),
        lambda table: table.assign(day=table.day.dt.to_period("D")),
        lambda table: table.assign(day=table.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        lambda table: pl.from_pandas(table).cast({"day": pl.Date, "town": pl.Categorical}),
    ],
)
@pytest.mark.parametrize("rows", [3, 50])
def test_every_container_gives_the_same_codes(convert, rows):
    assert_array_equal(codes(convert(TABLE[:rows])), codes(TABLE[:rows]))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.datetimes(pd.Timestamp("1901-03-01"), pd.Timestamp("2099-12-31")))
def test_the_parts_of_a_date_follow_the_calendar(moment):
    moment = pd.Timestamp(moment).floor("s")
    weekday, day, time = date_parts(np.array(moment.timestamp()))
    assert weekday == moment.weekday()
    assert day == moment.day_of_year - 1 - (moment.is_leap_year and moment.month > 2)
    assert time == (moment - moment.normalize()).total_seconds()


def test_an_unseen_level_is_an_average_one_and_a_new_gap_is_sensible():
    rows = TABLE[TEST][:40]
    towns = [regressor().predict(rows.assign(town=town)) for town in TABLE.town.unique()]
    unseen = regressor().predict(rows.assign(town="new"))
    assert np.sqrt(np.mean((unseen - np.mean(towns, axis=0)) ** 2)) < 0.3
    for name in TABLE:
        gapped = regressor().predict(rows.assign(**{name: None}))
        assert_array_equal(regressor().predict(rows.assign(**{name: ""})), gapped)
        assert np.sqrt(np.mean((gapped - regressor().predict(rows)) ** 2)) < Y.std()
    assert np.isfinite(regressor().predict(rows.assign(floor="roof"))).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": "large"}, "'size' holds text, but it held numbers"),
        ({"town": 3}, "'town' holds numbers, but it held text"),
        ({"day": 3.0}, "'day' holds numbers, but it held dates"),
        ({"size": np.inf}, "infinity.*'size'"),
        ({"size": 1j}, "'size'.*omplex"),
    ],
)
def test_a_changed_column_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        regressor().predict(TABLE[:20].assign(**change))
    with pytest.raises(ValueError, match="missing:\n- town"):
        regressor().predict(TABLE.drop(columns="town"))


def test_the_names_of_levels_change_nothing_and_the_order_of_columns_little():
    renamed = TABLE.assign(town="#" + TABLE.town.str[::-1].str.replace(" ", "-"))
    assert_array_equal(fit(renamed).predict(renamed), regressor().predict(TABLE))
    reordered = TABLE[TABLE.columns[::-1]]
    assert error(fit(reordered), reordered) < 1.2 * error(regressor())


def test_integer_codes_can_be_named_as_categories():
    coded = TABLE.assign(town=TABLE.town.str[5:].astype(int))
    for names in ["town"], [1], coded.columns == "town":
        assert error(fit(coded, categorical_features=names), coded) < 1.2 * error(regressor())
    for names in ["nowhere"], [7], "town", 3:
        with pytest.raises(ValueError, match="categorical_features"):
            fit(coded, categorical_features=names)


def test_thousands_of_levels_take_little_memory():
    rng = np.random.default_rng(0)
    level, effects = rng.integers(0, 3000, 12_000), rng.normal(size=3000)
    table = pd.DataFrame({"level": [f"l{code}" for code in level]})
    model = KernelRegressor(landmarks=50, **QUICK)
    tracemalloc.start()
    model.fit(table[:10_000], effects[level[:10_000]] + rng.normal(0, 0.3, 10_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.score(table[10_000:], effects[level[10_000:]]) > 0.88
    assert peak < 10_000 * 3000 * 8 / 3


def test_a_table_with_no_usable_column_predicts_the_mean():
    model = fit(TABLE[["id"]].assign(blank=None))
    assert_allclose(model.predict(TABLE[["id"]].assign(blank="a")), Y[TRAIN].mean(), atol=0.1)


def test_it_is_saved_and_pickled_whole(tmp_path):
    for model in regressor(), classifier(), fit(TABLE, landmarks=TABLE[:50]):
        mlfast.save(model, tmp_path / "model")
        for copy in mlfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(copy.predict(TABLE), model.predict(TABLE))
    assert_array_equal(copy.fit(TABLE[TRAIN], Y[TRAIN]).predict(TABLE), model.predict(TABLE))
    loaded = mlfast.load(tmp_path / "model").fit(TABLE[TRAIN], Y[TRAIN])
    assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_onnx_takes_text_seconds_and_gaps(convert):
    to_onnx = pytest.importorskip("mlfast.onnx").to_onnx
    runtime = pytest.importorskip("onnxruntime")
    rows = TABLE[TEST].copy()
    rows.loc[rows.index[:3], ["town", "floor", "day"]] = ["new", "roof", pd.NaT]
    feed = {name: rows[name].astype(object).fillna("nan") for name in ("town", "kind", "floor")}
    feed |= {name: rows[name].astype(float) for name in ("size", "open")}
    feed["day"] = (rows.day - pd.Timestamp(0)).dt.total_seconds()
    feed = {name: column.to_numpy()[:, None] for name, column in feed.items()}
    amounts = KernelRegressor(**QUICK).fit(TABLE[TRAIN], np.exp(Y[TRAIN] / 2))
    for model, method in (regressor(), "predict"), (amounts, "predict"), (classifier(), "proba"):
        session = runtime.InferenceSession(to_onnx(model, convert(TABLE[:1])).SerializeToString())
        served = session.run(None, feed)[int(method == "proba")]
        expected = model.predict_proba(rows) if method == "proba" else model.predict(rows)
        assert_allclose(served, expected, rtol=1e-7, atol=1e-9)


def test_onnx_takes_a_duration_as_seconds():
    table = pd.DataFrame({"wait": pd.to_timedelta(TABLE["size"], "D")})
    graph = pytest.importorskip("mlfast.onnx").to_onnx(model := fit(table), table)
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    seconds = table.wait.dt.total_seconds().to_numpy()[:, None]
    assert_allclose(session.run(None, {"wait": seconds})[0], model.predict(table), atol=1e-6)


def test_onnx_names_a_column_that_it_cannot_parse():
    written = TABLE.assign(day=TABLE.day.astype(str))
    with pytest.raises(TypeError, match="text of day"):
        pytest.importorskip("mlfast.onnx").to_onnx(fit(written), written)


def test_dask_fits_and_predicts_a_raw_frame():
    dd, on_dask = pytest.importorskip("dask.dataframe"), pytest.importorskip("mlfast.dask")
    lazy = dd.from_pandas(TABLE.assign(y=Y, label=LABELS)[TRAIN], 3)
    model = on_dask.fit(KernelRegressor(landmarks=200, **QUICK), lazy.drop(columns="label"), "y")
    assert error(model) < 1.3 * error(regressor())
    predicted = on_dask.predict(model, dd.from_pandas(TABLE, 3)).compute()
    assert_allclose(predicted, model.predict(TABLE))
    model = KernelClassifier(landmarks=200, **QUICK)
    on_dask.fit(model, lazy.drop(columns="y"), "label")
    assert model.score(TABLE[TEST], LABELS[TEST]) > 0.78


def test_each_group_gets_the_model_of_its_own_rows(tmp_path):
    model = GroupedModel(KernelRegressor(**QUICK), "floor", fallback="all")
    mlfast.save(model.fit(TABLE[:300], Y[:300]), tmp_path / "model")
    own = (TABLE.floor == "2")[:300].to_numpy()
    features = TABLE.drop(columns="floor")
    alone = KernelRegressor(**QUICK).fit(features[:300][own], Y[:300][own])
    loaded = mlfast.load(tmp_path / "model")
    assert_array_equal(loaded.predict(TABLE.assign(floor="2")), alone.predict(features))
    assert_array_equal(model.predict(TABLE.assign(floor="9")), model.fallback_.predict(features))


def test_the_plots_take_a_raw_frame():
    plot = pytest.importorskip("mlfast.plot")
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots(4)
    plot.regression(regressor(), TABLE[TEST], Y[TEST], axes=axes[:2])
    pair = TABLE[["day", "kind"]]
    model = KernelClassifier(**QUICK).fit(pair, LABELS)
    plot.decision_boundary(model, pair, resolution=20, ax=axes[3])
    assert [label.get_text() for label in axes[3].get_yticklabels()] == ["kiosk", "market", "store"]
    plot.importances(regressor(), ax=axes[2])
    assert [label.get_text() for label in axes[2].get_yticklabels()][::6] == ["size", "id"]


def test_tables_that_are_not_yet_tables_are_named():
    lazy = pytest.importorskip("polars").LazyFrame({"a": [1.0, 2.0]})
    for X, advice in ({"a": 1.0}, "for a row"), ([{"a": 1.0}], "for a row"), (lazy, "collect"):
        with pytest.raises(TypeError, match=advice):
            KernelRegressor().fit(X, [1, 2])


def test_onnx_takes_times_with_a_zone_and_amounts_with_a_refund():
    to_onnx = pytest.importorskip("mlfast.onnx").to_onnx
    runtime = pytest.importorskip("onnxruntime")
    X = pd.DataFrame({"when": pd.date_range("2024", periods=200, freq="17h", tz="Europe/Oslo")})
    y = np.r_[-0.5, np.exp(np.arange(199) / 40 + np.sin(X.when.dt.hour[1:] * np.pi / 12))]
    model = KernelRegressor(learning_steps=5, random_state=0).fit(X, y)
    session = runtime.InferenceSession(to_onnx(model, X[:1]).SerializeToString())
    seconds = np.array([[moment.timestamp()] for moment in X.when])
    assert_allclose(session.run(None, {"when": seconds})[0], model.predict(X), atol=1e-6)
