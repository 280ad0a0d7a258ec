"""Data as users hold it gives the result of a clean array, or an error that names the cause."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

import mlfast
from tests.catalogue import (
    CLASSIFIERS,
    LABELS,
    METHODS,
    NAMES,
    SPARSE,
    SUPERVISED,
    TARGETS,
    WEIGHTED,
    WEIGHTS,
    X,
    draws_rows,
    fitted,
    in_domain,
    make,
    outputs,
    takes_raw_tables,
    target_for,
)

THETA = np.array([0.5, 1, -2, 0.25, 3])
# Each function, its array arguments and its other arguments.
FUNCTIONS = {
    "gaussian_kernel": ({"X": X, "Y": X[:9]}, {"gamma": 0.3}),
    "gaussian_kernel_dot": ({"X": X[:9], "Y": X, "weights": TARGETS}, {"gamma": 0.3}),
    "predict": ({"X": X, "theta": THETA}, {}),
    "classify": ({"F": X, "theta": THETA}, {}),
    "cost": ({"X": X, "y": TARGETS, "theta": THETA}, {}),
    "cost_gradient": ({"X": X, "y": TARGETS, "theta": THETA}, {}),
    "gradient_descent": (
        {"X": X, "y": TARGETS, "initial_theta": THETA},
        {"learning_rate": 0.001, "max_iter": 20},
    ),
}


def call(name, change=np.asarray, **replaced):
    arrays, options = FUNCTIONS[name]
    arrays = {key: change(array) for key, array in arrays.items()} | replaced
    result = getattr(mlfast, name)(**arrays, **options)
    return getattr(result, "theta", result)


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def pandas_frame(a):
    return pd.DataFrame(a) if a.ndim == 2 else pd.Series(a)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "read-only": read_only,
    "masked": lambda a: np.ma.MaskedArray(a, False),
    "list": np.ndarray.tolist,
    "object": lambda a: a.astype(object),
    "float16": lambda a: a.astype(np.float16),
    "longdouble": lambda a: a.astype(np.longdouble),
    "pandas": pandas_frame,
    "nullable": lambda a: pandas_frame(a).convert_dtypes(),
    "polars": lambda a: pl.DataFrame(a) if a.ndim == 2 else pl.Series(a),
}


@pytest.fixture(params=[*LAYOUTS, "memory-mapped"])
def layout(request, tmp_path_factory):
    def mapped(a):
        path = tmp_path_factory.mktemp("mapped") / "a.npy"
        np.save(path, a)
        return np.load(path, mmap_mode="r")

    return LAYOUTS.get(request.param, mapped)


def weighted_outputs(name, change=np.asarray, X=X, **parameters):
    model = make(name, **parameters)
    y = target_for(model)
    options = {"sample_weight": change(WEIGHTS)} if name in WEIGHTED else {}
    model.fit(change(X), y if y is None else change(y), **options)
    return outputs(model, change(X))


@pytest.mark.parametrize("name", NAMES)
def test_estimators_take_any_layout(name, layout):
    assert_allclose(weighted_outputs(name, layout), weighted_outputs(name), atol=1e-12)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_take_any_layout(name, layout):
    assert_allclose(call(name, layout), call(name), atol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
@pytest.mark.parametrize("name", [*NAMES, *FUNCTIONS])
def test_whole_number_types(name, dtype):
    def convert(a):
        return (a > 0 if dtype is bool else abs(a) * 8).astype(dtype)

    if name in FUNCTIONS:
        assert_allclose(call(name, convert), call(name, lambda a: convert(a) * 1.0), atol=1e-12)
    else:
        expected = outputs(fitted(name, convert(X) * 1.0), convert(X) * 1.0)
        assert_allclose(outputs(fitted(name, convert(X)), convert(X)), expected, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_float32_gives_the_same_model(name):
    single = X.astype(np.float32)
    model, reference = fitted(name, single, tol=1e-8), fitted(name, tol=1e-8)
    assert_allclose(outputs(model, single), outputs(reference), atol=1e-4)
    assert_allclose(outputs(reference, single), outputs(reference), atol=1e-4)
    assert not hasattr(model, "transform") or model.transform(single).dtype == np.float32


# Three are not meant to ignore an offset, and calibration draws its folds by the rows' hashes.
@pytest.mark.parametrize(
    "name",
    sorted({*NAMES} - {"FeatureScaler-uncentred", "SVR-poly", "LinearSVC", "SVC-probability"}),
)
def test_timestamps_give_the_same_model(name):
    shifted = outputs(fitted(name, X + 1.7e9, tol=1e-8), X + 1.7e9 + 2**-6)
    # Under the L1 penalty the classes' slopes do not cancel, so an offset moves all scores alike.
    kept = [0, -3, -2, -1] if name.endswith("l1") else slice(None)
    expected = outputs(fitted(name, tol=1e-8), X + 2**-6)
    assert_allclose(shifted[:, kept], expected[:, kept], atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", ["fortran", "reversed", "unaligned", "big-endian", "read-only"])
def test_fitted_arrays_take_any_layout(name, layout):
    model = fitted(name)
    for key, value in vars(model).items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "if" and value.ndim:
            setattr(model, key, LAYOUTS[layout](value))
    assert_allclose(outputs(model), outputs(fitted(name)), atol=1e-12)


def untidy(a):
    """CSR with 64-bit, unsorted and repeated indices, and stored zeros."""
    n_rows, n_columns = a.shape
    indices = np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
    values = np.tile(a[:, ::-1] / 2, 2).ravel()
    return sparse.csr_array((values, indices, np.arange(n_rows + 1) * 2 * n_columns), a.shape)


SPARSE_FORMATS = [
    untidy,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_array,
    sparse.lil_matrix,
    sparse.dok_array,
    sparse.bsr_array,
]


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_equals_dense(name):
    data = np.where(abs(X) > 0.5, X, 0)
    dense = fitted(name, data, tol=1e-9)
    expected = outputs(dense, data)
    for convert in SPARSE_FORMATS:
        model = fitted(name, convert(data), tol=1e-9)
        for who, rows in [(model, convert(data)), (model, data), (dense, convert(data))]:
            assert_allclose(outputs(who, rows), expected, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("convert", SPARSE_FORMATS)
def test_functions_take_sparse_input_or_say_why_not(name, convert):
    try:
        result = call(name, lambda a: convert(a) if a.ndim == 2 else a)
    except TypeError as error:
        assert "sparse" in str(error)  # noqa: PT017
        assert "kernel" not in name
    else:
        assert_allclose(result, call(name), atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_a_model_shares_nothing_with_its_caller(name, convert):
    model = make(name)
    data = convert(X) if name in SPARSE else X.copy()
    given = LABELS if name in CLASSIFIERS else in_domain(model, TARGETS)
    y, weights = np.array(given), WEIGHTS + 1
    options = {"sample_weight": weights} if name in WEIGHTED else {}
    model.fit(data, y, **options)
    assert_array_equal(sparse.csr_array(data).toarray(), X)
    assert_array_equal(weights, WEIGHTS + 1)
    assert_array_equal(y, given)
    expected = outputs(make(name).fit(data, y, **options))
    for array in (data.data if sparse.issparse(data) else data, y, weights):
        array[:] = 7
    changes = {"kernel": "sigmoid", "gamma": 9.0, "sigma": 9.0, "degree": 5, "coef0": 3.0}
    changes |= {"center": "min", "whiten": False, "landmarks": 3, "fit_intercept": False}
    model.set_params(**{k: v for k, v in changes.items() if k in model.get_params()})
    assert_array_equal(outputs(model), expected)


@pytest.mark.parametrize("name", [name for name in WEIGHTED if not draws_rows(name)])
def test_weights_equal_repeated_rows(name):
    rows = np.repeat(np.arange(len(X)), WEIGHTS.astype(int))
    model = make(name, tol=1e-9)
    y = target_for(model)
    model.fit(X[rows], y if y is None else y[rows])
    # A one-class model's label is a matter of rounding for the rows on its boundary.
    columns = slice(name == "OneClassSVM", None)
    expected = outputs(model)[:, columns]
    assert_allclose(weighted_outputs(name, tol=1e-9)[:, columns], expected, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in WEIGHTED if not name.endswith("CV")])
def test_rows_of_weight_zero_are_as_if_dropped(name):
    kept = WEIGHTS > 0
    model, reference = make(name, tol=1e-9), make(name, tol=1e-9)
    y = LABELS if name in CLASSIFIERS else in_domain(model, TARGETS)
    model.fit(np.where(kept[:, None], X, 1e6), y, sample_weight=WEIGHTS)
    reference.fit(X[kept], y[kept], sample_weight=WEIGHTS[kept])
    assert_allclose(outputs(model, X + 0.01), outputs(reference, X + 0.01), atol=1e-6)
    if hasattr(model, "support_"):
        assert_array_equal(model.support_, np.flatnonzero(kept)[reference.support_])


@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize("weights", [WEIGHTS - 1, WEIGHTS * np.nan, WEIGHTS * 0, WEIGHTS[1:]])
def test_bad_weights(name, weights):
    model = make(name)
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X, target_for(model), sample_weight=weights)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("classes", [["a", "b", "c"], [-1.0, 0.0, 2e15], [False, True, True]])
def test_labels_of_any_type(name, classes):
    classes, codes = np.unique(np.array(classes)[LABELS], return_inverse=True)
    predicted = make(name).fit(X, pd.Series(classes[codes])).predict(X)
    assert_array_equal(predicted, classes[make(name).fit(X, codes).predict(X)])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_unusable_labels(name):
    with pytest.raises(ValueError, match="y looks continuous"):
        make(name).fit(np.resize(X, (47_000, 4)), np.arange(47_000))
    with pytest.raises(ValueError, match="one class"):
        make(name).fit(X, LABELS * 0)


@pytest.mark.parametrize("name", SUPERVISED)
@pytest.mark.filterwarnings("ignore", category=DataConversionWarning)
def test_a_column_vector_target(name):
    model = make(name)
    model.fit(X, target_for(model)[:, None])
    assert_allclose(outputs(model), outputs(fitted(name)), atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("columns", [list("abcd"), [0, 1, 2, 3], ["a", 1, 2, 3]])
def test_reordered_columns_are_named(name, columns):
    table = pd.DataFrame(X, columns=columns)
    model = fitted(name, table)
    for method in filter(None, (getattr(model, method, None) for method in METHODS)):
        with pytest.raises(ValueError, match=f"{columns[3]} where the fit had {columns[0]}"):
            method(table[columns[::-1]])


def spoiled(a, value):
    a = a.astype(float if isinstance(value, float) else object)
    a.flat[-1] = value
    return a


FAULTS = [(np.nan, "NaN"), (np.inf, "inf"), (pd.NA, "missing"), ("1", "text"), (1j, "complex")]


@pytest.mark.parametrize(("value", "cause"), FAULTS)
@pytest.mark.parametrize("name", NAMES)
def test_estimators_name_bad_values(name, value, cause):
    if name.startswith("FeatureScaler") and cause in ("NaN", "missing"):
        assert np.isnan(make(name).fit_transform(spoiled(X, value))[-1, -1])
        return
    model = fitted(name)
    methods = [getattr(model, method) for method in METHODS if hasattr(model, method)]
    reads_value = takes_raw_tables(name) and cause != "inf"
    for method in [] if reads_value else [lambda X: fitted(name, X), *methods]:
        with pytest.raises(ValueError, match=f"X .*{cause}"):
            method(spoiled(X, value))
    if name in SUPERVISED:
        with pytest.raises(ValueError, match=f"y .*({cause}|str)"):
            model.fit(X, spoiled(target_for(model), value))


@pytest.mark.parametrize(("value", "cause"), FAULTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_name_bad_values(name, value, cause):
    for argument, array in FUNCTIONS[name][0].items():
        with pytest.raises(ValueError, match=f"{argument} .*{cause}"):
            call(name, **{argument: spoiled(array, value)})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_name_mismatched_shapes(name):
    for argument, array in list(FUNCTIONS[name][0].items())[1:]:
        with pytest.raises(ValueError, match=argument):
            call(name, **{argument: array[..., 1:]})


@pytest.mark.parametrize("name", NAMES)
def test_no_rows_and_mismatched_lengths(name):
    model = fitted(name)
    assert outputs(model, X[:0]).shape == (0, outputs(model).shape[1])
    if name in SPARSE:
        assert outputs(model, sparse.csr_array(X[:0])).shape == (0, outputs(model).shape[1])
    with pytest.raises(ValueError, match="X has no rows"):
        model.fit(X[:0], LABELS[:0])
    if name in SUPERVISED:
        with pytest.raises(ValueError, match="y has length 119"):
            model.fit(X, LABELS[1:])


@pytest.mark.parametrize(
    "name", sorted({*FUNCTIONS} - {"cost", "cost_gradient", "gradient_descent"})
)
def test_functions_of_no_rows(name):
    rows = next(iter(FUNCTIONS[name][0]))
    assert call(name, **{rows: X[:0]}).shape == (0, *call(name).shape[1:])


@pytest.mark.parametrize("name", NAMES)
def test_global_state_is_untouched(name):
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    outputs(fitted(name, random_state=None))
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002
    assert sys.float_info.min / 2 > 0
