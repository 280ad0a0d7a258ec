"""Waves of many cycles are found among useless columns, and nothing else passes for one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import mlfast
from mlfast._data.dates import Clock
from mlfast._solvers.tables.periods import find_waves

QUICK = {"learning_steps": 20, "random_state": 0}


def periods(x, y, is_date=False):
    clocks = {0: Clock.fixed()} if is_date else {}
    return find_waves(x[:, None], clocks, y, np.ones(len(y))).periods[::2]


@pytest.mark.parametrize(("rows", "period"), [(336, 24), (1000, 7), (1500, 11.3)])
def test_a_wave_beside_useless_columns_is_fitted_and_goes_on(rows, period, tmp_path):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(rows + 50, 4)), np.arange(rows + 50) - 100])
    mean = np.sin(2 * np.pi * X[:, 4] / period) ** 3
    y = mean + rng.normal(0, 0.1, len(X))
    model = mlfast.KernelRegressor(**QUICK).fit(X[:rows], y[:rows])
    assert r2_score(mean[rows:], model.predict(X[rows:])) > 0.97
    assert model.feature_importances_[4] > 0.95
    mlfast.save(model, tmp_path / "model")
    assert_allclose(mlfast.load(tmp_path / "model").predict(X), model.predict(X))
    graph = pytest.importorskip("mlfast.onnx").to_onnx(model, X[:1]).SerializeToString()
    session = pytest.importorskip("onnxruntime").InferenceSession(graph)
    (served,) = session.run(None, {session.get_inputs()[0].name: X})
    assert_allclose(served, model.predict(X), atol=1e-7)


def test_two_periods_are_found_in_any_units_among_gaps_and_outliers():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1000, 3000)
    y = np.sin(2 * np.pi * x / 3.7) + (x % 41 < 15) + x / 100 + rng.normal(size=len(x))
    x[:20], x[20:23] = np.nan, 1e300
    for unit in (1, 1e-200):
        assert_allclose(periods(x * unit, y) / unit, [3.7, 41], rtol=2e-3)


def test_dates_get_a_tide_beside_their_weeks_and_days():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 35_000, 5000), "h")
    hours = (times - pd.Timestamp(0)).total_seconds().to_numpy() / 3600
    y = np.sin(2 * np.pi * hours / 12.42) + (times.hour < 8) + 2 * (times.day_of_week > 4)
    y += 3 * (times.month == 8)
    found = periods(3600 * hours, y, is_date=True) / 3600
    assert_allclose(sorted(found), [12.42, 168], rtol=1e-5)  # a day is a harmonic of a week


@pytest.mark.parametrize(("rows", "period"), [(100, 2), (301, 2), (1000, 2), (1000, 15)])
def test_a_period_of_whole_steps_is_exact_beside_sentinels(rows, period):
    x = 60.0 * np.arange(rows)
    y = np.cos(2 * np.pi * x / 60 / period) + np.random.default_rng(0).normal(0, 0.3, rows)
    x[5::17] = -1e9
    assert periods(x + 1.7e9, y, is_date=True).tolist() == [60 * period]


@pytest.mark.parametrize("seed", range(3))
def test_noise_a_trend_a_step_a_spike_and_a_random_walk_have_no_period(seed):
    rng = np.random.default_rng(seed)
    x, noise = np.arange(2000.0), rng.normal(size=2000)
    spike = 50.0 * (abs(x - 700) < 5)
    for y in noise, noise / rng.normal(size=2000), x**2, (x > 777) * 1.0, spike, noise.cumsum():
        assert not len(periods(x, y))
