"""The validation layer on its own. test_hard_inputs.py reaches it through every public name."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlfast import _validation as v
from mlfast._validation.indices import scan_indices

X = np.arange(12.0).reshape(4, 3)


def test_only_numpy_is_imported():
    code = "import sys, mlfast._validation; print({'scipy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_long_doubles_become_doubles_even_where_the_two_types_are_equal():
    long = X.astype(np.longdouble)
    for held in (long, np.asfortranarray(long), np.ma.MaskedArray(long), pd.DataFrame(long)):
        assert v.check_matrix(held).dtype.char == "d"
    assert v.check_matrix_or_sparse(sparse.csr_array(long)).data.dtype.char == "d"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_the_scan_on_the_pool_finds_any_one_fault_and_no_extreme_number(dtype, order):
    limits, options = np.finfo(dtype), {"keep_float32": True, "any_strides": True, "n_jobs": -1}
    extremes = [limits.max, limits.min, limits.smallest_subnormal, -0.0, 1]
    large = np.array(np.tile(extremes, (60_001, 1)), dtype, order=order)
    assert v.check_matrix(large, **options) is large
    for row, column in [(0, 0), (13_107, 1), (26_214, 2), (60_000, 4)]:  # the ends of tasks
        for fault in (np.nan, -np.nan, np.inf, -np.inf):
            spoiled = large.copy(order)
            spoiled[row, column] = fault
            with pytest.raises(ValueError, match=rf"first at X\[{row}, {column}\]"):
                v.check_matrix(spoiled, **options)


def test_clean_arrays_are_not_copied(tmp_path):
    mapped = np.memmap(tmp_path / "X", np.float64, "w+", shape=(4, 3))
    single, fortran, csr = X.astype("f4"), np.asfortranarray(X), sparse.csr_array(X)
    assert v.check_matrix(X) is X
    assert v.check_matrix(single, keep_float32=True) is single
    assert v.check_matrix(fortran, any_strides=True) is fortran
    assert np.shares_memory(v.check_matrix(mapped), mapped)
    assert np.shares_memory(v.check_matrix_or_sparse(csr).data, csr.data)


@pytest.mark.parametrize(
    "given",
    [
        X.astype(">f8"),
        X.astype(np.longdouble),
        X.astype(object),
        np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(4, 3),
        np.ma.MaskedArray(X, False),
        pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "category"}),
        pl.DataFrame(X).cast({"column_0": pl.Int8}),
    ],
)
def test_what_leaves_is_fit_for_native_code(given):
    matrix = v.check_matrix(given)
    assert (type(matrix), matrix.dtype) == (np.ndarray, np.float64)
    assert matrix.flags.aligned
    assert matrix.flags.c_contiguous
    assert_array_equal(matrix, X)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ma.masked_equal(X, 7), r"NaN.*A\[2, 1\]"),
        (pd.DataFrame({"a": [1, pd.NA]}, dtype="Int64"), r"NaN.*A\[1, 0\]"),
        (pd.DataFrame({"a": [True, pd.NA]}, dtype="boolean"), r"NaN.*A\[1, 0\]"),
        (pl.DataFrame({"a": [1, None]}), r"NaN.*A\[1, 0\]"),
        ([[1, pd.NA]], r"NaN.*A\[0, 1\]"),
        ([[1, None]], r"NaN.*A\[0, 1\]"),
        (sparse.csc_array([[0, 0], [0, 0], [1, np.inf]]), r"infinity.*A\[2, 1\]"),
        ([[10**400]], "A cannot be read"),
        ([["1.5"]], "A holds text"),
        (pd.DataFrame({"a": [1], "b": ["2"]}), "column 'b' holds text"),
        (pd.DataFrame({"a": [1], "b": pd.to_datetime([0])}), "column 'b' holds dates"),
        (pl.DataFrame({"a": [1.0], "b": [0]}).cast({"b": pl.Date}), "column 'b' holds dates"),
        (np.array([[1, 2j]], dtype=object), "A holds complex"),
        (sparse.csr_array([[1j]]), "A holds complex"),
        (np.zeros((2, 2), "f8, f8"), "A must hold numbers"),
        (np.ma.zeros((2, 2), "f8, f8"), "A must hold numbers"),
        ([[1, 2], [3]], "A is not a rectangular"),
        (None, "A must be an array"),
        (3.0, "A must have two dimensions"),
        (sparse.coo_array(np.ones(3)), "A must have two dimensions"),
        (np.empty((0, 2)), "A has no rows"),
    ],
)
def test_errors_name_the_argument_and_the_cause(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        v.check_matrix_or_sparse(given, "A")


@pytest.mark.parametrize(
    ("layout", "part", "position", "value"),
    [
        ("csr", "indices", 2, 3),
        ("csr", "indices", 2, -1),
        ("csr", "indptr", 0, 1),
        ("csr", "indptr", 1, 9),
        ("csr", "indptr", -1, 10**6),
        ("csc", "indices", 0, 10**9),
        ("bsr", "indices", 0, 10**9),
        ("coo", "row", 0, 10**9),
        ("lil", "rows", 0, [1, 10**9]),
        ("lil", "data", 0, [1.0] * 1000),
    ],
)
def test_malformed_sparse_structure_is_refused(layout, part, position, value):
    matrix = sparse.csr_array(X).asformat(layout)
    getattr(matrix, part)[position] = value
    with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
        v.check_matrix_or_sparse(matrix)


@given(st.lists(st.lists(st.integers(-1, 5), max_size=3), min_size=1, max_size=5), st.data())
def test_indices_are_judged_as_a_plain_loop_would(rows, data):
    dtype = data.draw(st.sampled_from([np.int32, np.int64]))
    copies = data.draw(st.sampled_from([0, 40_000]))  # of a good row, to make several tasks
    at = data.draw(st.integers(0, copies))
    lengths = np.r_[0, np.full(at, 2), [*map(len, rows)], np.full(copies - at, 2)]
    own = [index for row in rows for index in row]
    indices = np.r_[np.tile([1, 3], at), own, np.tile([1, 3], copies - at)].astype(dtype)
    fits, rises = scan_indices(lengths.cumsum().astype(dtype), indices, 5, 2)
    assert fits == all(0 <= index < 5 for index in own)
    assert not fits or rises == all(row == sorted({*row}) for row in rows)


def test_sparse_input_is_made_canonical_in_a_copy():
    matrix = sparse.csr_array(([1.0, 2, 3], [0, 1, 2], [0, 3]), shape=(1, 3))
    assert matrix.has_canonical_format
    matrix.indices[:] = 2, 0, 2
    checked = v.check_matrix_or_sparse(matrix)
    assert (checked.indices.tolist(), checked.data.tolist()) == ([0, 2], [2, 4])
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "b"],
        [True, False, True],
        [2.0, -1.0, 2.0],
        np.array([7, 3, 7], ">i4"),
        np.array([7, 3, 7], object),
        np.array([7, 3, 7], "M8[D]"),
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.Series([7, 3, 7], dtype="Int64"),
        pl.Series(["b", "a", "b"]),
    ],
)
def test_labels_of_any_type(labels):
    classes, codes = v.check_labels(labels, 3)
    assert codes.tolist() == [1, 0, 1]
    assert list(classes[codes]) == list(labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b", np.nan], "missing"),
        (["a", "b", None], "missing"),
        (pd.Series(["a", "b", pd.NA], dtype="string"), "missing"),
        (pd.Series([0, 1, pd.NA], dtype="Int64"), "missing"),
        (np.ma.masked_equal([0, 1, 2], 2), "missing"),
        (["a", "b", 1], "int, str"),
        ([0, 1, 0.5], "continuous"),
        (np.arange(47_000), "continuous"),
        (np.arange(47_000) % 5000, "continuous"),
        ([1, 1, 1], "one class"),
        (np.eye(3), "1d"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=f"y .*{message}"):
        v.check_labels(labels, len(labels))


def test_class_weights():
    classes, codes = v.check_labels(list("aaabc"), 5)
    balanced = v.check_class_weight("balanced", classes, codes, np.array([1.0, 1, 2, 1, 0]))
    assert_allclose(balanced, [2.5 / 4, 2.5, 0])
    assert_allclose(v.check_class_weight({"b": 3}, classes, codes, None), [1, 3, 1])
    for bad in ({"d": 3}, {"a": -1}, {"a": np.nan}, "even"):
        with pytest.raises(ValueError, match="class_weight"):
            v.check_class_weight(bad, classes, codes, None)


@pytest.mark.parametrize("bad", [[1, -1], [0, 0], [1, np.nan], [1], [1e308, 1e308], "ab"])
def test_bad_sample_weights(bad):
    with pytest.raises(ValueError, match="sample_weight"):
        v.check_sample_weight(bad, 2)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf, 10**400, True, "1", None, [1], 1j])
def test_bad_scalars(bad):
    with pytest.raises(ValueError, match="C must be"):
        v.check_real(bad, "C", above=0)
    with pytest.raises(ValueError, match="count must be"):
        v.check_integer(bad, "count", at_least=1)
