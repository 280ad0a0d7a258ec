"""A frame gives its values, its nulls are missing values, and its errors name its columns."""

import datetime
import gc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.kernel_ridge
from numpy.testing import assert_allclose, assert_array_equal

import mlfast
from mlfast._data.finite import require_finite
from mlfast._validation import IN_PLACE, check_matrix, check_vector, column_labels
from mlfast._validation.frames import FEW_COLUMNS, FEW_ROWS, SHORT_COLUMN, read_plain_frame
from tests.catalogue import (
    LABELS,
    NAMES,
    TARGETS,
    X,
    fitted,
    make,
    names_taking,
    outputs,
    takes_raw_tables,
)

pa = pytest.importorskip("pyarrow")

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
COLUMNS = dict(zip("abcd", X.T, strict=True))
VALUES = [10, None, 20, 10]
CODED = pa.array(VALUES).dictionary_encode()
HOLED = {
    "categorical": pd.Series(pd.Categorical(VALUES)),
    "bare categorical": pd.Categorical(VALUES),
    "nullable": pd.Series(VALUES, dtype="Int64"),
    "arrow in pandas": pd.Series(CODED, dtype=pd.ArrowDtype(CODED.type)),
    "dictionary": CODED,
    "null in the dictionary": pa.array(VALUES).dictionary_encode("encode"),
    "chunked dictionary": pa.chunked_array([CODED[:1], CODED[1:]]),
    "polars": pl.Series(VALUES),
}

NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.float32(): pd.Float32Dtype(),
}
FROM_ARROW = {
    "pandas": lambda table: table.to_pandas(),
    "nullable": lambda table: table.to_pandas(types_mapper=NULLABLE.get),
    "arrow in pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "table": lambda table: table,
    "chunked": lambda table: pa.concat_tables([table[:2], table[2:]]),
    "batch": lambda table: table.to_batches()[0],
}
MIXED = [
    ("float64", [0.1, -2.5, 1e300]),
    ("bool", [True, False, False]),
    ("float64", [3.0, 4.0, 5.0]),
    ("int64", [2**53 + 1, 2**62 + 2**9 + 1, -(2**63)]),
    ("uint64", [2**64 - 1, 0, 2**24 + 1]),
    ("float64", [6.0, 7.0, 8.0]),
    ("float32", [0.5, 2.0**-100, -3.0]),
    ("int8", [-128, 127, 1]),
    ("int64", [1, None, 3]),
    ("float32", [1.5, None, None]),
]


@pytest.mark.parametrize("container", FROM_ARROW)
@pytest.mark.parametrize("n_rows", [1, FEW_ROWS, FEW_ROWS + 1, SHORT_COLUMN + 1])
@pytest.mark.parametrize("repeats", [1, FEW_COLUMNS])
def test_mixed_columns_give_their_values(container, n_rows, repeats):
    columns = [(kind, (values * n_rows)[: n_rows + 1]) for kind, values in MIXED * repeats]
    table = pa.table({f"x{j}": pa.array(values, kind) for j, (kind, values) in enumerate(columns)})
    frame = FROM_ARROW[container](table[1:])  # a slice starts within its buffers
    expected = [[np.nan if v is None else float(v) for v in values[1:]] for _, values in columns]
    assert read_plain_frame(frame) is not None
    assert column_labels(frame) == table.column_names
    assert_array_equal(check_matrix(frame, **IN_PLACE).T, expected, strict=True)


@pytest.mark.parametrize("frame", FRAMES)
def test_float32_is_kept_unless_a_column_is_wider(frame):
    singles = {name: column.astype(np.float32) for name, column in COLUMNS.items()}
    assert_array_equal(check_matrix(frame(singles), **IN_PLACE), np.float32(X), strict=True)
    assert check_matrix(frame(singles)).dtype == np.float64
    assert check_matrix(frame(singles | {"e": X[:, 0] > 0}), **IN_PLACE).dtype == np.float64


@pytest.mark.parametrize("container", FROM_ARROW)
def test_one_row_is_checked_as_many_are(container):
    for value, message in [
        ("1", "column 'b' holds text"),
        (datetime.datetime(2020, 1, 1), "column 'b' holds dates"),
        (np.inf, "infinity.*column 'b'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            check_matrix(FROM_ARROW[container](pa.table({"a": [True], "b": [value]})))


def test_doubles_are_read_in_place():
    frame = pd.DataFrame(X)
    assert np.shares_memory(check_matrix(frame, **IN_PLACE), frame.to_numpy())
    for series in pd.Series(TARGETS), pl.Series(TARGETS):
        assert np.shares_memory(check_vector(series, "y"), series.to_numpy())


def test_a_frames_matrix_outlives_the_frame():
    matrix = check_matrix(pd.DataFrame({"a": np.arange(100_000), "b": True}))
    gc.collect()
    assert_array_equal(matrix.sum(axis=0), [99_999 * 50_000, 100_000])


@pytest.mark.parametrize("kind", HOLED)
def test_a_null_is_missing(kind):
    column = HOLED[kind]
    frame = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}[
        type(column).__module__.partition(".")[0]
    ]
    table = frame({"a": column, "b": [1, 2, 3, 4]})
    scaled = mlfast.FeatureScaler(center=None, scale="max").fit_transform(table)
    assert_array_equal(scaled[:, 0], [0.5, np.nan, 1, 0.5])
    for model, arguments in [
        (mlfast.Ridge(), (table, TARGETS[:4])),
        (mlfast.Ridge(), (X[:4], column)),
        (mlfast.Ridge(), (X[:4], TARGETS[:4], column)),
        (mlfast.SVC(), (X[:4], column)),
    ]:
        with pytest.raises(ValueError, match=r"missing value.*\[1"):
            model.fit(*arguments)


@pytest.mark.filterwarnings("ignore:A column-vector")
def test_a_null_among_text_labels_is_missing():
    text = ["a", None, "b", "a"]
    for labels in [
        pd.Categorical(text),
        pd.Series(text, dtype="string"),
        pl.Series(text, dtype=pl.Categorical),
        pa.array(text).dictionary_encode(),
        pa.table({"y": pa.array(text).dictionary_encode()}),
        np.array(text, np.dtypes.StringDType(na_object=None)),
    ]:
        with pytest.raises(ValueError, match=r"missing value.*y\[1"):
            mlfast.SVC().fit(X[:4], labels)


@pytest.mark.parametrize("name", NAMES)
def test_errors_name_the_column(name):
    model = fitted(name, pd.DataFrame(COLUMNS))
    takes_gaps = "Scaler" in name or takes_raw_tables(name)
    holed = np.where(np.arange(len(X)) == 7, np.inf if takes_gaps else np.nan, X[:, 1])
    for frame in FRAMES:
        for bad in (holed, ["x"] * len(X)):
            if bad is holed or not takes_raw_tables(name):
                with pytest.raises(ValueError, match="column 'b'"):
                    fitted(name, frame(COLUMNS | {"b": bad}))
            with pytest.raises(ValueError, match="column 'b'"):
                outputs(model, frame(COLUMNS | {"b": bad}))


def test_other_columns_of_a_frames_matrix_do_not_take_its_labels():
    matrix = check_matrix(pd.DataFrame({"a": [1.0], "b": [np.nan]}), finite=False)
    with pytest.raises(ValueError, match=r"X\[0, 1\], in column 'b'"):
        require_finite(matrix)
    with pytest.raises(ValueError, match=r"X\[0, 0\]\.$"):
        require_finite(matrix[:, ::-1])


def test_the_functions_name_the_column():
    table, theta = pd.DataFrame(COLUMNS | {"b": np.nan}), np.ones(5)
    for call in [
        lambda: mlfast.gaussian_kernel(X, table, gamma=1),
        lambda: mlfast.predict(table, theta),
        lambda: mlfast.cost(table, TARGETS, theta),
        lambda: mlfast.Ridge().fit(X, table),
    ]:
        with pytest.raises(ValueError, match="column 'b'"):
            call()


@pytest.mark.parametrize("frame", FRAMES)
def test_points_with_their_columns_in_another_order_are_refused(frame):
    table, swapped = frame(COLUMNS), frame({key: COLUMNS[key] for key in "bacd"})
    for name in names_taking("landmarks"):
        with pytest.raises(ValueError, match="landmarks has b where X has a"):
            fitted(name, table, landmarks=swapped)
    assert_array_equal(fitted("KernelRidge", table, landmarks=table).landmarks_, X)
    with pytest.raises(ValueError, match="Y has b where X has a"):
        mlfast.gaussian_kernel(table, swapped, gamma=1)
    with pytest.raises(ValueError, match="Y has b where X has a"):
        mlfast.gaussian_kernel_dot(table, swapped, LABELS, gamma=1)


def test_text_labels_may_have_a_row_each():
    labels = [f"item {i}" for i in range(101)]
    assert mlfast.SVC(C=100, gamma=5).fit(X[:101], labels).score(X[:101], labels) == 1


def test_kernel_ridge_takes_scikit_learns_parameters():
    peer = sklearn.kernel_ridge.KernelRidge(kernel="poly", gamma=0.5, degree=2.0).fit(X, TARGETS)
    model = mlfast.KernelRidge(**peer.get_params(), fit_intercept=False).fit(X, TARGETS)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="kernel_params"):
        make("KernelRidge", kernel_params={"gamma": 2}).fit(X, TARGETS)


WIDTHS = pd.Series({"c": 100, "d": 3, "b": 10, "a": 1})
IN_ORDER = [1, 10, 100, 3]


@pytest.mark.parametrize("name", [n for n in names_taking("sigma") if make(n).kernel == "rbf"])
@pytest.mark.parametrize("parameter", ["sigma", "gamma"])
def test_labelled_widths_are_matched_by_name(name, parameter):
    expected = fitted(name, **{parameter: IN_ORDER}).gamma_
    for frame, widths in zip(FRAMES, [WIDTHS, WIDTHS.to_dict(), WIDTHS.to_frame()], strict=True):
        assert_array_equal(fitted(name, frame(COLUMNS), **{parameter: widths}).gamma_, expected)
    table = pd.DataFrame(COLUMNS)
    assert_array_equal(fitted(name, table, **{parameter: pd.Series(IN_ORDER)}).gamma_, expected)
    for rows, widths in [
        (X, WIDTHS),
        (table, WIDTHS.rename({"a": "e"})),
        (table, WIDTHS.rename({"a": "b"})),
        (table, WIDTHS[:3]),
        (table, pd.Series(IN_ORDER)[::-1]),
    ]:
        with pytest.raises(ValueError, match=parameter):
            fitted(name, rows, **{parameter: widths})


def test_the_kernel_functions_match_widths_by_name():
    table = pd.DataFrame(COLUMNS)
    expected = np.exp(-0.5 * (((X[:, None] - X) / IN_ORDER) ** 2).sum(axis=2))
    assert_allclose(mlfast.gaussian_kernel(table, sigma=WIDTHS), expected)
    assert_allclose(mlfast.kernel_dot(X, table, LABELS, sigma=WIDTHS), expected @ LABELS)
    numbered = pd.DataFrame(X, columns=[3, 2, 1, 0])
    assert_allclose(mlfast.kernel_matrix(numbered, sigma=pd.Series(IN_ORDER[::-1])), expected)
    with pytest.raises(ValueError, match="X has no column names"):
        mlfast.kernel_matrix(X, sigma=WIDTHS)


@pytest.mark.parametrize("name", ["SVCCV", "KernelRidgeCV"])
def test_a_grid_is_not_a_width_for_each_column(name):
    for gammas in (WIDTHS, [WIDTHS, WIDTHS / 2], ["scale", WIDTHS]):
        with pytest.raises(ValueError, match="gammas"):
            fitted(name, pd.DataFrame(COLUMNS), gammas=gammas)


def test_labelled_widths_are_saved_with_their_labels(tmp_path):
    table = pd.DataFrame(COLUMNS)
    mlfast.save(fitted("SVR", table, gamma=WIDTHS), tmp_path / "model")
    assert_array_equal(mlfast.load(tmp_path / "model").fit(table, TARGETS).gamma_, IN_ORDER)


def test_widths_with_default_labels_are_saved_with_them(tmp_path):
    numbered = pd.DataFrame(X, columns=[3, 1, 0, 2])
    mlfast.save(fitted("SVR", numbered, gamma=pd.Series(IN_ORDER)), tmp_path / "model")
    model = mlfast.load(tmp_path / "model")
    assert_array_equal(model.fit(numbered, TARGETS).gamma_, np.take(IN_ORDER, [3, 1, 0, 2]))
    for rows in X, pd.DataFrame(COLUMNS):
        assert_array_equal(model.fit(rows, TARGETS).gamma_, IN_ORDER)


def test_groups_match_widths_by_name():
    table = pd.DataFrame({"key": LABELS} | COLUMNS)
    model = mlfast.GroupedModel(mlfast.KernelRidge(gamma=WIDTHS), "key", fallback="all")
    model.fit(table, TARGETS)
    assert_array_equal([model[0].gamma_, model.fallback_.gamma_], [IN_ORDER] * 2)


def test_dask_matches_widths_by_name():
    dd, on_dask = pytest.importorskip("dask.dataframe"), pytest.importorskip("mlfast.dask")
    table = dd.from_pandas(pd.DataFrame(COLUMNS), 2)
    model = on_dask.fit(mlfast.KernelRidge(gamma=WIDTHS, landmarks=5), table, TARGETS)
    assert_array_equal(model.gamma_, IN_ORDER)
    K = on_dask.gaussian_kernel(table, X[:3], sigma=WIDTHS).compute()
    assert_allclose(K, mlfast.gaussian_kernel(X, X[:3], sigma=IN_ORDER))


def test_labels_that_are_not_matched_by_name_are_refused():
    table = pd.DataFrame(COLUMNS)
    with pytest.raises(ValueError, match="alpha has labels"):
        mlfast.Ridge(alpha=WIDTHS).fit(X, table)
    theta = pd.concat([pd.Series({"const": 5}), WIDTHS])
    for call in [
        lambda: mlfast.predict(table, theta),
        lambda: mlfast.cost_gradient(table, TARGETS, theta),
        lambda: mlfast.gradient_descent(table, TARGETS, learning_rate=0.1, initial_theta=theta),
    ]:
        with pytest.raises(ValueError, match="theta has c where X has a"):
            call()
    assert_allclose(mlfast.predict(table, theta[["const", *"abcd"]]), 5 + X @ IN_ORDER)


@pytest.mark.parametrize("frame", FRAMES)
def test_saved_landmarks_keep_their_labels(frame, tmp_path):
    table, points = frame(COLUMNS), frame({name: column[:9] for name, column in COLUMNS.items()})
    mlfast.save(fitted("KernelRidge", table, landmarks=points), tmp_path / "model")
    model = mlfast.load(tmp_path / "model")
    assert_array_equal(model.fit(table, TARGETS).landmarks_, X[:9])
    with pytest.raises(ValueError, match="landmarks has a where X has b"):
        model.fit(frame({name: COLUMNS[name] for name in "bacd"}), TARGETS)


def test_groups_check_the_labels_of_their_landmarks():
    table = pd.DataFrame(COLUMNS | {"key": LABELS})
    model = mlfast.GroupedModel(mlfast.KernelRidge(landmarks=table[[*"abcd"]][:9]), "key")
    assert_array_equal(model.fit(table, TARGETS)[0].landmarks_, X[:9])
    with pytest.raises(ValueError, match="landmarks has a where X has b"):
        model.fit(table[[*"bacd", "key"]], TARGETS)
