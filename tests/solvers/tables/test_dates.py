"""Forecasts from dates as tables hold them: with sentinels, as categories, and in pairs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlfast

QUICK = {"learning_steps": 20, "random_state": 0}
DAYS = pd.Series(pd.date_range("2023-08-01", periods=190, unit="us").repeat(4))
MEAN = (50 + np.arange(760) / 40 + 5 * (DAYS.dt.day_of_week >= 5)).to_numpy()
SALES = MEAN + np.random.default_rng(0).normal(size=760)
PAST, FUTURE = slice(600), slice(600, None)
NEVER, EPOCH = pd.Timestamp("9999-12-31"), pd.Timestamp("1970-01-01")


def fit(days, y=SALES):
    return mlfast.KernelRegressor(**QUICK).fit(days[PAST].to_frame("day"), y[PAST])


def stays():
    rng = np.random.default_rng(0)
    nights = rng.integers(1, 15, len(DAYS))
    X = pd.DataFrame({"start": DAYS, "end": DAYS + nights.astype("timedelta64[D]")})
    return X, 100.0 * nights, 100.0 * nights + rng.normal(0, 30, len(DAYS))


def test_each_sentinel_is_a_case_of_its_own_and_leaves_the_trend():
    turn = np.arange(760) % 20
    days = DAYS.mask(turn == 0, NEVER).mask(turn == 1, EPOCH).mask(turn == 2)
    model = fit(days, np.select([turn == 0, turn == 1, turn == 2], [80, 30, 55], SALES))
    assert abs(model.predict(DAYS[FUTURE].to_frame("day")) - MEAN[FUTURE]).mean() < 1
    assert_allclose(model.predict(days[:3].to_frame("day")), [80, 30, 55], atol=1)
    near = pd.DataFrame({"day": [NEVER + pd.Timedelta(hours=23), EPOCH - pd.Timedelta(days=2)]})
    assert_allclose(model.predict(near), [80, 30], atol=1)


@pytest.mark.parametrize("kind", [DAYS.dtype, str])
def test_dates_of_a_categorical_type_are_still_dates(kind):
    days = DAYS.astype(kind).astype("category")
    expected = fit(DAYS).predict(DAYS[FUTURE].to_frame("day"))
    assert_array_equal(fit(days).predict(days[FUTURE].to_frame("day")), expected)


def test_the_time_between_two_dates_counts_beyond_the_last_of_them():
    X, mean, y = stays()
    model = mlfast.KernelRegressor(**QUICK).fit(X[PAST], y[PAST])
    assert abs(model.predict(X[FUTURE]) - mean[FUTURE]).mean() < 10


def test_sentinels_and_durations_are_saved_and_exported(tmp_path):
    to_onnx = pytest.importorskip("mlfast.onnx").to_onnx
    runtime = pytest.importorskip("onnxruntime")
    X, _, y = stays()
    X.loc[::9, "end"], X.loc[::31, "start"] = NEVER, pd.NaT
    model = mlfast.KernelRegressor(**QUICK).fit(X[PAST], y[PAST])
    mlfast.save(model, tmp_path / "model")
    assert_array_equal(mlfast.load(tmp_path / "model").predict(X), model.predict(X))
    session = runtime.InferenceSession(to_onnx(model, X[1:2]).SerializeToString())
    feed = {name: (X[[name]] - EPOCH).to_numpy() / np.timedelta64(1, "s") for name in X}
    assert_allclose(session.run(None, feed)[0], model.predict(X), atol=1e-6)
