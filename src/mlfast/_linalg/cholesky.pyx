"""The Cholesky factor of a symmetric matrix, without the rows that depend on earlier ones.

A row that is left out gets an infinite pivot. That clears the column below it, and makes its entry
of every solution 0, with no special case in the loops.
"""

import numpy as np

from libc.math cimport INFINITY, isfinite, sin, sqrt

from mlfast._linalg.dense import add_product, substitute

from mlfast._data.table cimport dot

cdef enum:
    SMALL_FACTOR = 48  # below this, splitting a factorisation costs more than it saves
    SMALL_SOLVE = 512  # below this, plain loops solve for one vector faster than tiles do
    POWER_STEPS = 3  # they bring the estimate of the condition number within a small factor


cdef class Cholesky:
    """Replace a lower triangle by L, leaving out each row whose pivot is not above its floor.

    `rank` counts the rows that are kept, and `complete` means that all are. The entries above the
    diagonal are left undefined.
    """

    def __cinit__(self, matrix, const double[::1] floors not None, int threads):
        self.matrix, self.lower, self.floors, self.threads = matrix, matrix, floors, threads
        self.size = floors.shape[0]
        if not self.lower.shape[0] == self.lower.shape[1] == self.size:
            raise ValueError("The matrix and the floors do not match.")
        if self.size > 1 and self.lower.strides[1] != sizeof(double):
            raise ValueError("The rows of the matrix must be contiguous.")
        self.factorise(0, self.size)
        self.complete = self.rank == self.size

    cdef int factorise(self, Py_ssize_t first, Py_ssize_t end) except -1:
        cdef Py_ssize_t half = (first + end) // 2, i, j
        cdef double rest
        if end - first > SMALL_FACTOR:
            side = self.matrix[half:end, first:half]
            self.factorise(first, half)
            substitute(self.matrix[first:half, first:half], side.T, self.threads)
            add_product(side, side.T, self.matrix[half:end, half:end], self.threads, scale=-1,
                        lower=True)
            return self.factorise(half, end)
        for j in range(first, end):
            for i in range(j, end):
                rest = self.lower[i, j] - dot(
                    &self.lower[i, first], &self.lower[j, first], j - first)
                if i > j:
                    self.lower[i, j] = rest / self.lower[j, j]
                else:
                    self.lower[j, j] = sqrt(rest) if rest > self.floors[j] else INFINITY
                    self.rank += rest > self.floors[j]
        return 0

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
        substitute(self.matrix, solution, self.threads)
        substitute(self.matrix, solution, self.threads, transposed=True)
        return solution

    cdef int apply_inverse(self, double[::1] x) except -1:
        """Do as `solve`, for one vector and in place."""
        cdef Py_ssize_t i, j
        if self.size > SMALL_SOLVE:
            np.asarray(x)[:] = self.solve(np.asarray(x)[:, None])[:, 0]
            return 0
        for i in range(self.size):
            x[i] = (x[i] - dot(&self.lower[i, 0], &x[0], i)) / self.lower[i, i]
        for i in reversed(range(self.size)):
            x[i] /= self.lower[i, i]
            for j in range(i):
                x[j] -= x[i] * self.lower[i, j]
        return 0

    cpdef double condition(self) except -1:
        """Estimate the inverse's norm. With a unit diagonal, that is about the condition number."""
        cdef double[::1] x = np.empty(self.size)
        cdef double norm = 1
        cdef Py_ssize_t j
        for j in range(self.size):
            x[j] = sin(1.0 + j * j)  # no pattern in data is orthogonal to this
        for _ in range(POWER_STEPS):
            for j in range(self.size):
                x[j] /= norm
            self.apply_inverse(x)
            norm = sqrt(dot(&x[0], &x[0], self.size))
        return max(norm, 1) if isfinite(norm) else INFINITY
