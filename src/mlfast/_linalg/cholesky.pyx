"""The Cholesky factor of a symmetric matrix, without the rows that depend on earlier ones.

A large matrix is halved until the serial routine suits it, so most of the work is on the pool.
"""

import numpy as np

from libc.math cimport INFINITY

from mlfast._linalg.dense import add_product, substitute

from mlfast._linalg.serial.triangular cimport cholesky, inverse_norm, triangular_workspace
from mlfast._linalg.view cimport submatrix, view_of
from mlfast._runtime.memory cimport allocate

cdef enum:
    TINY_WORKSPACE = 2048  # a factor that needs no more takes less time than handing over the GIL
    SMALL_FACTOR = 192  # up to this, splitting a factorisation costs more than it saves


cdef Py_ssize_t factorise_serially(View matrix, const double* floors) except -1:
    cdef double on_stack[TINY_WORKSPACE]
    cdef Py_ssize_t doubles = triangular_workspace(matrix.rows)
    if doubles <= TINY_WORKSPACE:
        return cholesky(matrix, floors, on_stack)
    cdef list owner = []
    cdef double* workspace = <double*>allocate(owner, doubles * sizeof(double))
    with nogil:
        return cholesky(matrix, floors, workspace)


cdef class Cholesky:
    """Replace a lower triangle by L, leaving out each row whose pivot is not above its floor.

    `rank` counts the rows that are kept, and `complete` means that all are. The entries above the
    diagonal are left undefined.
    """

    def __cinit__(self, matrix, const double[::1] floors not None, int threads):
        cdef double[:, :] lower = matrix
        self.matrix = matrix
        self.floors = floors
        self.threads = threads
        self.size = floors.shape[0]
        if not lower.shape[0] == lower.shape[1] == self.size:
            raise ValueError("The matrix and the floors do not match.")
        if self.size > 1 and lower.strides[1] != sizeof(double):
            raise ValueError("The rows of the matrix must be contiguous.")
        if self.size:
            self.lower = view_of(lower)
            self.factorise(0, self.size)
        self.complete = self.rank == self.size

    cdef int factorise(self, Py_ssize_t first, Py_ssize_t end) except -1:
        cdef Py_ssize_t half = (first + end) // 2
        if end - first <= SMALL_FACTOR:
            self.rank += factorise_serially(
                submatrix(self.lower, first, first, end - first, end - first), &self.floors[first])
            return 0
        side = self.matrix[half:end, first:half]
        self.factorise(first, half)
        substitute(self.matrix[first:half, first:half], side.T, self.threads)
        add_product(side, side.T, self.matrix[half:end, half:end], self.threads, scale=-1,
                    lower=True)
        return self.factorise(half, end)

    @property
    def kept(self):
        """Whether each row is in the factor."""
        return self.matrix.diagonal() < INFINITY

    def root(self):
        """Return the lower triangular factor of the rows that are kept."""
        return np.tril(self.matrix if self.complete else self.matrix[np.ix_(self.kept, self.kept)])

    def solve(self, values):
        """Return (L Lᵀ)⁻¹ values, for a matrix of columns. Rows that are left out get 0."""
        solution = np.array(values, order="C")
        self.solve_in_place(solution)
        return solution

    def solve_in_place(self, values):
        substitute(self.matrix, values, self.threads)
        substitute(self.matrix, values, self.threads, transposed=True)

    def condition(self):
        """Estimate the inverse's norm. With a unit diagonal, that is about the condition number."""
        return self.condition_in(np.empty(self.size))

    cdef double condition_in(self, double[::1] x) except -1:
        """Do as `condition`, in a workspace of the factor's size."""
        if self.size <= SMALL_FACTOR:
            return inverse_norm(self.lower, &x[0]) if self.size else 1
        with nogil:
            return inverse_norm(self.lower, &x[0])
