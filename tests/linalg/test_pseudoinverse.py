"""The QR factorisations and the pseudoinverse, against NumPy's singular value decomposition."""

import _thread
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mlfast._linalg.householder import PivotedQR, triangular_root
from mlfast._linalg.pseudoinverse import Pseudoinverse

sizes = st.integers(1, 40)


def of_rank(rows, columns, rank):
    rng = np.random.default_rng([rows, columns, rank])
    return rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns))


@pytest.mark.parametrize("shape", [(1, 1), (3, 9), (300, 25), (140, 700)])
def test_a_triangular_root_of_blocks(isa, shape):
    A = of_rank(*shape, 20)
    root = triangular_root(np.array_split(np.asfortranarray(A), 3), shape[1])
    assert_array_equal(root, np.triu(root))
    assert_allclose(root.T @ root, A.T @ A, atol=1e-9)


@given(sizes, sizes, st.integers(0, 40))
def test_the_pseudoinverse_is_numpys(rows, columns, rank):
    A, y, pull = of_rank(rows, columns, rank), of_rank(2, rows, 2), of_rank(3, columns, 3)
    system, inverse = Pseudoinverse(A, 1e-10, 1), np.linalg.pinv(A, 1e-11)
    assert system.rank == min(rows, columns, rank)
    assert_allclose(system.solve(y), y @ inverse.T, rtol=1e-6, atol=1e-9)
    assert_allclose(system.solve_normal(pull), pull @ inverse @ inverse.T, rtol=1e-6, atol=1e-9)


def test_kahans_matrix_does_not_hide_its_dependence():
    size, sine, cosine = 120, np.sqrt(1 - 0.3**2), 0.3
    A = sine ** np.arange(size)[:, None] * (np.eye(size) - cosine * np.triu(np.ones(size), 1))
    A *= 1 - 1e-9 * np.arange(size)  # so that pivoting keeps the order
    assert PivotedQR(A, 1e-12, 1).rank == size > np.linalg.matrix_rank(A, 1e-12)
    system = Pseudoinverse(A, 1e-12, 1)
    assert system.rank < size
    assert abs(system.solve(np.ones((1, size)))).max() < 1e12


def test_threads_change_no_bit():
    A = of_rank(400, 300, 250)
    assert_array_equal(PivotedQR(A, 1e-9, 2).root(), PivotedQR(A, 1e-9, 1).root())


@pytest.mark.resources
@pytest.mark.parametrize(
    "factorise", [lambda A: PivotedQR(A, 0, 2), lambda A: triangular_root([A] * 100, len(A))]
)
def test_ctrl_c_stops_a_factorisation(factorise):
    A = np.random.default_rng(0).random((5000, 5000))
    threading.Timer(0.5, _thread.interrupt_main).start()
    started = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        factorise(A)
    assert time.perf_counter() - started < 4
