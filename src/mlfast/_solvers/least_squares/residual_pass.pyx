"""The least-squares gradient and the residuals' squares, for all the targets by matrix products."""

import numpy as np

cimport cython

from mlfast._data.table cimport VALUE_WORK, Pass, Table, row_stride
from mlfast._linalg.serial.product cimport add_product, product_workspace
from mlfast._linalg.view cimport View, entry, submatrix, transpose, view_of
from mlfast._runtime.memory cimport scratch, zeros

cdef enum:
    TILE_ROWS = 128


@cython.final
cdef class ResidualPass(Pass):
    """A part's sums have a row for the intercept, one for each feature, and one of squares."""

    cdef const double[::1] scale, centre
    cdef const double[:, :] theta
    cdef double[:, ::1] sums, slots
    cdef Py_ssize_t n, k, stride

    def __cinit__(self, Table table not None, const double[::1] scale not None,
                  const double[::1] centre not None, const double[:, :] theta not None):
        cdef Py_ssize_t n = table.n_features, k = table.n_targets
        if not len(scale) == len(centre) == n + k or (len(theta), theta.shape[1]) != (k, n + 1):
            raise ValueError("scale, centre and theta do not match the table.")
        self.scale = scale
        self.centre = centre
        self.theta = theta
        self.n = n
        self.k = k
        self.stride = row_stride(n + k)
        self.plan(table, TILE_ROWS, 2.0 * n * k + VALUE_WORK * (n + k), (n + 2) * k, 4, 1)
        self.sums = zeros(self.parts, self.part_size)
        self.slots = scratch(
            self.threads, TILE_ROWS * self.stride + product_workspace(max(n, TILE_ROWS), k))

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.n, k = self.k, i, j
        cdef double weights[TILE_ROWS]
        cdef double* row = &self.slots[slot, 0]
        cdef double* workspace = row + TILE_ROWS * self.stride
        cdef double* totals = &self.sums[part, 0]
        cdef double* squares = totals + (n + 1) * k
        cdef const double* scale = &self.scale[0]
        cdef const double* centre = &self.centre[0]
        count = self.table.load(first, count, 0, n + k, row, self.stride, 1, weights)
        if not count:
            return
        cdef View features = View(row, count, n, self.stride, 1)
        cdef View residuals = View(row + n, count, k, self.stride, 1)
        for i in range(count):
            row = entry(features, i, 0)
            for j in range(n + k):
                row[j] = row[j] * scale[j] - centre[j]
        add_product(features, transpose(submatrix(view_of(self.theta), 0, 1, k, n)), residuals, -1,
                    NULL, k, workspace)
        for i in range(count):
            row = entry(residuals, i, 0)
            for j in range(k):
                row[j] -= self.theta[j, 0]
            for j in range(k):
                totals[j] += weights[i] * row[j]
                squares[j] += weights[i] * row[j] * row[j]
        add_product(transpose(features), residuals, View(totals + k, n, k, k, 1), 1, weights, k,
                    workspace)

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.part_size):
            self.sums[part, j] += self.sums[other, j]


def sum_residuals(Table table not None, scale, centre, theta):
    """Do as `exact_descent_direction` in the working precision, and return Σ w (y − h(x))² too."""
    cdef ResidualPass work = ResidualPass(table, scale, centre, theta)
    work.run_with_gil()
    sums = np.asarray(work.sums[0]).reshape(-1, work.k) / table.weight_scale
    return sums[:work.n + 1].T, sums[work.n + 1]
