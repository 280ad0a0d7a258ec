"""The dense algebra under the kernel solvers, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import solve_triangular

from mlfast._linalg import dense
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.multiply import multiply

SIZES = st.sampled_from([0, 1, 2, 5, 6, 7, 9, 31, 33, 50, 193, 257, 601])
ORDERS = st.sampled_from("CF")


pytestmark = pytest.mark.usefixtures("isa")


def normal(rows, columns, order="C"):
    return np.asarray(
        np.random.default_rng([rows, columns]).normal(size=(rows, columns)), order=order
    )


def positive_definite(size):
    A = normal(size, size + 3)
    return A @ A.T + np.eye(size)


@given(SIZES, SIZES | st.just(8300), SIZES, ORDERS, ORDERS)
def test_product_adds_to_its_block_alone(rows, terms, columns, left_order, right_order):
    left, right = normal(rows, terms, left_order), normal(terms, columns, right_order)
    weights = np.linspace(-1, 2, terms)
    out = normal(rows + 2, columns + 9)
    expected, alone = out.copy(), out.copy()
    expected[1:-1, 1:-8] -= 2 * (left * weights) @ right
    dense.add_product(left, right, out[1:-1, 1:-8], 64, scale=-2, weights=weights)
    dense.add_product(left, right, alone[1:-1, 1:-8], 1, scale=-2, weights=weights)
    assert_allclose(out, expected, atol=1e-10)
    assert_array_equal(out, alone)


@pytest.mark.parametrize(
    "shape", [(7, 5), (40, 1003), (2100, 301), (53, 10_003), (1, 600_001), (600_001, 1)]
)
@pytest.mark.parametrize("order", "CF")
def test_a_matrix_times_a_vector(shape, order):
    matrix, vector = normal(*shape, order), normal(shape[1], 2)[:, :1]
    assert_allclose(dense.product(matrix, vector, 2), matrix @ vector, atol=1e-9)
    assert_array_equal(dense.product(matrix, vector, 7), dense.product(matrix, vector, 1))


@given(SIZES, SIZES, ORDERS, st.booleans())
def test_substitution_reads_only_the_lower_triangle(size, columns, order, transposed):
    root = np.linalg.cholesky(positive_definite(size))
    values = normal(size, columns, order)
    expected = np.linalg.solve(root.T if transposed else root, values)
    dense.substitute(
        root + np.triu(np.full_like(root, np.nan), 1), values, 2, transposed=transposed
    )
    assert_allclose(values, expected, atol=1e-11)


@pytest.mark.parametrize("size", [1, 5, 6, 13, 200, 1003, 1600])
@pytest.mark.parametrize("transposed", [False, True])
def test_substitution_for_two_vectors(size, transposed):
    root = np.tril(normal(size, size)) / size + np.eye(size)
    values, alone = normal(size, 5)[:, 1:5:2], normal(size, 5)[:, 1:5:2]
    expected = solve_triangular(root, values, trans=transposed, lower=True)
    root += np.triu(np.full_like(root, np.nan), 1)
    dense.substitute(root, values, 16, transposed=transposed)
    dense.substitute(root, alone, 1, transposed=transposed)
    assert_allclose(values, expected, atol=1e-12)
    assert_array_equal(values, alone)


@given(SIZES)
def test_cholesky(size):
    matrix = positive_definite(size)
    expected, alone = np.linalg.cholesky(matrix), matrix.copy()
    values = normal(size, 2)
    solution = np.linalg.solve(matrix, values)
    factor = Cholesky(matrix, np.zeros(size), 64)
    assert factor.complete
    assert_allclose(factor.root(), expected, atol=1e-11)
    assert_allclose(factor.solve(values), solution, atol=1e-11)
    assert_array_equal(factor.solve(values), Cholesky(alone, np.zeros(size), 1).solve(values))


@pytest.mark.parametrize("fault", [-1.0, np.nan])
def test_cholesky_reports_a_bad_pivot(fault):
    matrix = positive_definite(130)
    matrix[100, 100] = fault
    assert np.flatnonzero(~Cholesky(matrix, np.zeros(130), 2).kept).tolist() == [100]


def test_a_row_of_infinite_noise_counts_as_kept_and_solves_to_zero():
    matrix, values = positive_definite(40), normal(40, 3)
    others = np.arange(40) != 7
    expected = np.zeros_like(values)
    expected[others] = np.linalg.solve(matrix[np.ix_(others, others)], values[others])
    matrix[7, 7] = np.inf
    factor = Cholesky(matrix, np.zeros(40), 1)
    assert factor.complete
    assert_allclose(factor.solve(values), expected, atol=1e-12)


@pytest.mark.parametrize("size", [6, 700])
def test_cholesky_leaves_out_dependent_rows(size):
    rows = np.random.default_rng(0).integers(size, size=size)
    kept = np.isin(np.arange(size), np.unique(rows, return_index=True)[1])
    matrix, values = positive_definite(size)[np.ix_(rows, rows)], normal(size, 1)
    regular, expected = matrix[np.ix_(kept, kept)], np.zeros((size, 1))
    expected[kept] = np.linalg.solve(regular, values[kept])
    factor = Cholesky(np.ascontiguousarray(matrix), np.full(size, 1e-8), 2)
    assert (factor.rank, factor.complete) == (kept.sum(), False)
    assert_array_equal(factor.kept, kept)
    assert_allclose(factor.root(), np.linalg.cholesky(regular), atol=1e-10)
    assert_allclose(factor.solve(values), expected, atol=1e-10)
    assert (
        0.2
        < factor.condition() * np.linalg.eigvalsh(regular)[0]
        < 1.001 / min(1, 1 / np.linalg.eigvalsh(regular)[0])
    )


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="match"):
        dense.product(normal(3, 4), normal(5, 2), 1)
    with pytest.raises(ValueError, match="contiguous"):
        dense.add_product(normal(3, 4), normal(4, 2), normal(3, 2, "F"), 1)
    with pytest.raises(ValueError, match="match"):
        dense.substitute(np.eye(3), normal(4, 2), 1)
    with pytest.raises(ValueError, match="match"):
        Cholesky(np.eye(3), np.zeros(4), 1)


@pytest.mark.parametrize("shape", [(3, 4), (1, 5000), (900, 30), (9000, 60)])
@pytest.mark.parametrize("targets", [(), (1,), (5,)])
def test_rows_times_weights_on_every_route(shape, targets):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape[::-1]).astype(np.float32).T
    weights = rng.normal(size=(*targets, shape[1])).T
    np.testing.assert_allclose(multiply(X, weights, 2), X.astype(float) @ weights, atol=1e-10)


@pytest.mark.parametrize("shape", [(13_000, 1), (3000, 22), (70, 700), (40_000, 17)])
@pytest.mark.parametrize("targets", [(), (3,)])
def test_a_layout_changes_no_bit_of_a_product(shape, targets):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=shape).astype(np.float32), rng.normal(size=(shape[1], *targets))
    expected = multiply(X.astype(float), weights, 1)
    assert_allclose(expected, X.astype(float) @ weights, atol=1e-12)
    for held in (X, np.asfortranarray(X, float), np.repeat(X, 2, axis=1)[:, ::2]):
        assert np.array_equal(multiply(held, weights, None), expected)


@given(SIZES, SIZES, SIZES, ORDERS, ORDERS, st.booleans())
def test_a_rough_product_has_the_digits_of_float32(rows, terms, columns, first, second, lower):
    left, right = normal(rows, terms, first), normal(terms, columns, second)
    weights, results = np.linspace(0, 2, terms), []
    for threads in (1, 3):
        out = np.ones((rows, columns))
        dense.add_product(
            left, right, out, threads, scale=-1e100, weights=weights, lower=lower, rough=True
        )
        results.append(np.tril(out) if lower else out)
    expected = 1 - 1e100 * (left * weights) @ right
    assert_allclose(results[0], np.tril(expected) if lower else expected, atol=1e94 * terms)
    assert_array_equal(*results)
