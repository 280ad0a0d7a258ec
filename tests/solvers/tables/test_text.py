"""Numbers and dates in text give the models of parsed ones, or an error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlfast import GroupedModel, KernelClassifier, KernelRegressor
from mlfast._validation.raw_columns import read_table
from mlfast._validation.schema import Schema
from tests.solvers.tables.shops import (
    QUICK,
    TABLE,
    codes,
    fit,
    regressor,
)


@pytest.mark.parametrize(
    "write",
    [
        "{:.2f}".format,
        "{:.8e}".format,
        "${:,.2f}".format,
        "{:.2f}%".format,
        "{:.2f} kg".format,
        "{:.2f}°C".format,
        "{:.2f} m2".format,
        "USD {:.2f}".format,
        "${:,.2f}/month".format,
        lambda value: f"CHF {value:,.2f}".replace(",", "\N{RIGHT SINGLE QUOTATION MARK}"),
        lambda value: f"{abs(value):.2f}" + "-" * int(value < 0),
        lambda value: f"{value:.2f} km/h".replace("-", "\N{MINUS SIGN}"),
        lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,")),
    ],
)
def test_numbers_in_text_are_parsed_and_a_word_is_a_gap(write):
    values = np.random.default_rng(0).normal(0, 2000, 100).round(2)
    column = [*map(write, values), "n/a", " ", None]
    assert_array_equal(codes({"a": column})[:, 0], [*values, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y%m%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y",
        "%d/%m/%Y %H:%M",
        "%d.%m.%y",
        "%A, %B %d, %Y",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %I:%M %p +0000",
    ],
)
def test_dates_in_text_give_the_model_of_parsed_ones(form):
    assert_array_equal(codes({"a": TABLE.day.dt.strftime(form).tolist()}), codes(TABLE[["day"]]))


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y %H:%M", "%d/%m/%y"])
@pytest.mark.parametrize(("months", "day"), [("MS", 1), ("MS", 5), ("QS", 1)])
def test_monthly_dates_are_read_in_either_order(form, months, day):
    dates = pd.date_range("2021-07-01", "2023-06-01", freq=months) + pd.Timedelta(days=day - 1)
    assert_array_equal(codes({"a": dates.strftime(form).tolist()}), codes({"a": dates.to_numpy()}))


@pytest.mark.parametrize("step", [1, 2, 10, 50])
def test_iso_dates_may_mix_with_those_of_any_format(step):
    texts = TABLE.day.dt.strftime("%d/%m/%Y")
    texts[::step] = TABLE.day.astype(str)[::step]
    assert_array_equal(codes(texts.to_frame()), codes(TABLE[["day"]]))


@pytest.mark.parametrize("form", ["{}", "{},- €", "Rp{}"])
def test_points_among_whole_numbers_set_off_thousands(form):
    values = np.random.default_rng(0).lognormal(5.5, 1.5, 200).round()
    texts = [form.format(f"{value:,.0f}".replace(",", ".")) for value in values]
    assert_array_equal(codes({"a": texts})[:, 0], values)


def test_a_code_for_a_gap_does_not_turn_decimals_into_thousands():
    texts = [*(f"{value:.3f}" for value in np.linspace(1, 9, 50)), "999", "-999"]
    assert codes({"a": texts})[:, 0].tolist() == [*map(float, texts)]


@pytest.mark.parametrize("form", ["{}/{:02}", "{}-{:02}"])
def test_seasons_are_levels(form):
    seasons = [form.format(2000 + year, year + 1) for year in range(14)]
    assert codes({"a": seasons * 2})[:, 0].tolist() == [*range(14)] * 2


def test_addresses_and_versions_give_no_warning():
    numbers = np.random.default_rng(0).integers(0, 256, (100, 4))
    table = {
        "address": ["{}.{}.{}.{}".format(*row) for row in numbers],
        "version": ["{}.{}.{}".format(*row) for row in numbers % 20],
        "size": numbers[:, 0],
    }
    assert KernelRegressor(**QUICK).fit(table, numbers[:, 0]).score(table, numbers[:, 0]) > 0.99


def test_amounts_that_cannot_be_read_are_named():
    grams = np.random.default_rng(0).uniform(100, 2000, 100)
    table = {"mass": [f"{g / 1000:.2f} kg" if g >= 1000 else f"{g:.0f} g" for g in grams]}
    with pytest.warns(UserWarning, match="column 'mass' has text such as '1.0. kg'"):
        KernelRegressor(**QUICK).fit(table, grams)
    KernelRegressor(categorical_features=["mass"], **QUICK).fit(table, grams)


def test_among_whole_numbers_either_mark_sets_off_thousands():
    prices = [f"{value} €" for value in range(200, 990, 30)]
    assert codes({"a": [*prices, "2.346 €"]})[-1] == 2346
    schema, _ = Schema.infer(read_table({"a": prices}), np.zeros(1, bool))
    later = read_table({"a": ["1.050 €", "1,050 €", "9,99 €", "9.99", "0.500 €", "1.050,5 €"]})
    assert schema.code(later)[:, 0].tolist() == [1050, 1050, 9.99, 9.99, 0.5, 1050.5]


@pytest.mark.parametrize("fitted", [["$3"], ["$3", "$3.459"], ["$350", "$351.459"]])
def test_three_decimals_are_no_thousands_beside_numbers_of_their_size(fitted):
    column = [*fitted, *(fitted[-1][:-1] + digit for digit in "012456"), fitted[0] + "1"]
    schema, _ = Schema.infer(read_table({"a": column}), np.zeros(1, bool))
    assert schema.code(read_table({"a": ["$3.125", "$4"]})).tolist() == [[3.125], [4]]


def test_eight_digits_that_are_no_day_are_a_gap_among_days():
    table = read_table({"a": [*TABLE.day.dt.strftime("%Y%m%d"), "00000000"]})
    schema, _ = Schema.infer(table, np.zeros(1, bool))
    later = read_table({"a": ["19700102", "00000000", "20221233"]})
    assert_array_equal(schema.code(later)[:, 0], [86400, np.nan, np.nan])


def test_a_few_whole_prices_are_no_levels():
    prices = np.resize([10, 20, 30, 50], 80)
    model = KernelRegressor(**QUICK).fit({"price": [f"${price}" for price in prices]}, prices)
    assert_allclose(model.predict({"price": ["$15", "$49"]}), [15, 49], atol=2)


def test_durations_and_times_in_text_are_parsed():
    spans = pd.Series(pd.to_timedelta(np.arange(-5, 50) * 40_000, "s"))
    assert_array_equal(codes({"a": spans.astype(str).tolist()}), codes(spans.to_frame()))
    hours = [f"{hour}:30:00" for hour in range(50)]
    assert_array_equal(codes({"a": hours})[:, 0], 3600 * np.arange(50) + 1800)
    moments = spans + pd.Timestamp("2024-05-20")
    texts = moments.dt.strftime("%m/%d/%Y %I:%M:%S %p").str.removesuffix(" 12:00:00 AM")
    assert_array_equal(codes({"a": texts.tolist()}), codes(moments.to_frame()))


@pytest.mark.parametrize(
    ("write", "value"),
    [
        ("{:.2f}".format, "4,500.00"),
        ("{:.2f}".format, "4500 kg"),
        ("{:.2f}".format, "inf"),
        (lambda value: f"{value * 1000:,.0f}".replace(",", "."), 854.0),
        ("${:.2f}".format, "€500.00"),
        ("${:.2f}".format, "500.00%"),
    ],
)
def test_a_number_that_could_be_misread_is_refused(write, value):
    values = np.linspace(100, 5000, 50)
    table = pd.DataFrame({"price": [*map(write, values[1:]), "<100"]})
    model = KernelRegressor(**QUICK).fit(table, np.roll(values, -1))
    assert np.isfinite(model.predict(table[-1:]))
    with pytest.raises(ValueError, match="column 'price'"):
        model.predict(pd.DataFrame({"price": [value]}))


def test_dates_in_another_format_than_the_fits_are_refused():
    written = TABLE.assign(day=TABLE.day.dt.strftime("%d/%m/%Y"))
    model = fit(written)
    assert_array_equal(model.predict(written), regressor().predict(TABLE))
    assert_array_equal(model.predict(TABLE), regressor().predict(TABLE))
    with pytest.raises(ValueError, match="column 'day' has '2020"):
        model.predict(TABLE.assign(day=TABLE.day.dt.strftime("%Y/%m/%d")))


def test_a_group_reads_text_as_the_whole_table_writes_it():
    rng = np.random.default_rng(0)
    shop = np.repeat(["all", "early", "few", "american"], [400, 60, 4, 13])
    day = np.where(shop == "all", rng.integers(0, 28, 477), rng.integers(0, 12, 477))
    day[-13:] = np.arange(13)
    dates = pd.Series(
        pd.to_datetime({"year": 2024, "month": rng.integers(1, 13, 477), "day": day + 1})
    )
    price = np.where(shop == "all", rng.uniform(500, 3000, 477), rng.integers(1000, 3000, 477))
    parsed = pd.DataFrame({"shop": shop, "date": dates, "price": price.round(2)})
    written = parsed.assign(
        date=dates.dt.strftime("%d/%m/%Y").mask(shop == "american", dates.dt.strftime("%m/%d/%Y")),
        price=[
            f"{value:,.2f} €".replace(".00", "").translate(str.maketrans(",.", ".,"))
            for value in price
        ],
    )
    y = dates.dt.day_of_year / 100 + price / 1000
    model = GroupedModel(KernelRegressor(**QUICK), "shop")
    expected = model.fit(parsed, y).predict(parsed)
    assert_array_equal(model.fit(written, y).predict(written), expected)


def test_a_group_with_a_currency_of_its_own_keeps_its_marks():
    price = np.arange(800, 1400, 20)
    written = [f"{value},50 €" for value in price] + [f"${value:,}" for value in price]
    table = pd.DataFrame({"shop": np.repeat(["Bonn", "Reno"], 30), "price": written})
    model = GroupedModel(KernelRegressor(**QUICK), "shop").fit(table, np.r_[price, price])
    assert_allclose(model["Reno"].predict({"price": ["$990", "$1,010"]}), [990, 1010], atol=2)


@pytest.mark.parametrize("form", ["${:,.2f}", "{:.1f} kg"])
def test_a_few_numbers_in_text_are_numbers(form):
    x = np.tile(np.arange(8) * 10 + 0.5, 20)
    model = KernelRegressor(learning_steps=10, random_state=0)
    model.fit({"price": [*map(form.format, x)]}, x + np.random.default_rng(0).normal(size=160))
    assert model.predict({"price": [form.format(5.5)]}) == pytest.approx(5.5, abs=1.5)


def test_serial_numbers_in_text_are_not_used():
    X = pd.DataFrame({"id": [f"{row:06}" for row in range(100)], "x": np.arange(100) % 7})
    model = KernelClassifier(learning_steps=5, random_state=0).fit(X, np.arange(100) > 50)
    assert model.feature_importances_[0] == 0
