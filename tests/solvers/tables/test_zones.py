"""Times with a zone are read on their own clock, whatever holds them."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mlfast
from mlfast._validation.raw_columns import read_table
from mlfast._validation.schema import Schema
from mlfast._validation.zones import clock_of

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

QUICK = {"learning_steps": 20, "random_state": 0}
HOLDERS = {
    "pandas": lambda times: times.to_frame("when"),
    "polars": lambda times: pl.from_pandas(times.to_frame("when")),
    "arrow": lambda times: pa.table(times.to_frame("when")),
    "dictionary": lambda times: pa.table({"when": pa.array(times).dictionary_encode()}),
    "objects": lambda times: {"when": [time.to_pydatetime() for time in times]},
    "iso": lambda times: {"when": [*map(str, times)]},
    "mail": lambda times: {"when": [*times.dt.strftime("%a, %d %b %Y %H:%M:%S %z")]},
}


def moments(days, rows, zone):
    seconds = np.sort(np.random.default_rng(0).integers(0, days * 86400, rows))
    return pd.Series(pd.to_datetime(seconds, unit="s", origin="2023", utc=True)).dt.tz_convert(zone)


def hours(times):
    return (times.dt.hour + times.dt.minute / 60).to_numpy()


def forecast_error(times, mean):
    """Fit on the first three quarters. The noise is 0.3."""
    cut, X = len(times) * 3 // 4, times.to_frame("when")
    y = mean + np.random.default_rng(1).normal(0, 0.3, len(mean))
    model = mlfast.KernelRegressor(**QUICK).fit(X[:cut], y[:cut])
    return np.sqrt(np.mean((model.predict(X[cut:]) - mean[cut:]) ** 2))


@pytest.mark.parametrize("days", [105, 380])
def test_a_rush_hour_moves_with_a_change_of_the_clock_to_come(days):
    times = moments(days, 1200, "Europe/Berlin")
    assert forecast_error(times, 10 * np.exp(-((hours(times) - 8) ** 2) / 2)) < 0.25


def test_the_sun_does_not_move_once_the_rows_have_shown_it():
    times = moments(380, 1200, "Europe/Berlin")
    height = np.cos((hours(times.dt.tz_convert("UTC")) - 11) * np.pi / 12)
    assert forecast_error(times, 10 * height.clip(0)) < 0.25


def test_a_tide_never_moves():
    times = moments(105, 1200, "Europe/Berlin")
    seconds = np.array([time.timestamp() for time in times])
    assert forecast_error(times, 5 * np.sin(2 * np.pi * seconds / 44_714)) < 0.25


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Sydney", "Asia/Kolkata", "UTC"])
@pytest.mark.parametrize("hold", HOLDERS)
def test_the_clock_of_any_holder_tells_later_times(hold, zone):
    table = read_table(HOLDERS[hold](moments(365, 300, zone)))
    [clock] = Schema.infer(table, np.zeros(1, bool))[1].clocks.values()
    later = moments(3000, 500, zone)
    local = [time.tz_localize(None).timestamp() for time in later]
    assert_array_equal(clock(np.array([time.timestamp() for time in later])), local)


@pytest.mark.parametrize("name", ["Europe/Dublin", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_a_clock_agrees_with_its_zone_to_the_second(name):
    zone = ZoneInfo(name)
    clock = clock_of(zone)

    @settings(max_examples=100, derandomize=True, deadline=None)
    @given(st.sampled_from(clock.changes.tolist()), st.sampled_from([-1, 0, 10**6, -(10**6)]))
    def agrees(change, distance):
        local = datetime.fromtimestamp(change + distance, zone).replace(tzinfo=UTC)
        assert clock(np.array(change + distance)) == local.timestamp()

    agrees()


@pytest.mark.parametrize("write", [str, lambda time: time])
def test_a_few_strays_in_utc_do_not_hide_the_zone(write):
    times = [*moments(300, 100, "America/New_York")]
    strays = [datetime(1970, 1, 1, tzinfo=UTC), datetime(2023, 2, 1, tzinfo=UTC)]
    table = read_table({"a": [*map(write, strays + times)]})
    [clock] = Schema.infer(table, np.zeros(1, bool))[1].clocks.values()
    assert {*clock.offsets} == {-5 * 3600, -4 * 3600}


def test_midnights_in_text_keep_their_weekday_in_summer_time():
    days = pd.Series(pd.date_range("2023", periods=140, tz="Europe/London"))
    X, y = days.astype(str).to_frame("day"), 10.0 * (days.dt.day_of_week == 6)
    model = mlfast.KernelRegressor(**QUICK).fit(X[:70], y[:70])
    assert_allclose(model.predict(X[70:]), y[70:], atol=2)


def test_one_column_cannot_have_times_with_a_zone_and_without():
    with pytest.raises(ValueError, match=r"'a'.*some have none"):
        read_table({"a": [datetime(2024, 1, 1), datetime(2024, 1, 2, tzinfo=UTC)]})


def test_rows_from_several_zones_are_read_in_utc():
    zones = [timezone(timedelta(hours=shift)) for shift in (-5, 1, 9)]
    times = [time.astimezone(zones[row % 3]) for row, time in enumerate(moments(9, 60, "UTC"))]
    table = read_table({"a": times, "b": [*map(str, times)]})
    clocks = Schema.infer(table, np.zeros(2, bool))[1].clocks.values()
    assert [clock.offsets.tolist() for clock in clocks] == [[0], [0]]


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_moment_may_come_in_any_zone(hold, tmp_path):
    times = moments(200, 200, "America/Denver")
    model = mlfast.KernelRegressor(learning_steps=2).fit(HOLDERS[hold](times), hours(times))
    mlfast.save(model, tmp_path / "model")
    elsewhere = HOLDERS[hold](times.dt.tz_convert("Asia/Tokyo"))
    expected = model.predict(times.to_frame("when"))
    assert_allclose(mlfast.load(tmp_path / "model").predict(elsewhere), expected)


@pytest.mark.parametrize("rows", [3, 60])
@pytest.mark.parametrize("hold", HOLDERS)
def test_times_with_a_zone_and_without_do_not_mix(hold, rows):
    zoned = moments(3, 60, "America/New_York")
    naive = zoned.dt.tz_localize(None)
    for own, other in (zoned, naive), (naive, zoned):
        model = mlfast.KernelRegressor(learning_steps=2).fit(HOLDERS[hold](own), np.arange(60))
        expected = model.predict(own[:rows].to_frame("when"))
        assert_array_equal(model.predict(HOLDERS[hold](own[:rows])), expected)
        for table in HOLDERS[hold](other[:rows]), other[:rows].to_frame("when"):
            with pytest.raises(ValueError, match=r"'when'.*time zone"):
                model.predict(table)
