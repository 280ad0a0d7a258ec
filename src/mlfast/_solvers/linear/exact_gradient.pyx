"""The least-squares gradient, summed in twice the working precision, for iterative refinement.

Near the solution this gradient is the small difference of huge terms. It is rounded only once, at
the end.
"""

import numpy as np

from mlfast._runtime.simd.micro_linear cimport Hypothesis, RowTile
from mlfast._data.table cimport Pass, Scratch, Table, padded, zeros


cdef enum:
    TILE_ROWS = 120  # an odd number of cache lines, so that the columns spread over the cache
    VALUE_WORK = 50  # operations on each value, for each target


cdef class ExactGradientPass(Pass):
    cdef const double[::1] scale, centre
    cdef const double[:, ::1] theta
    cdef Py_ssize_t width, lane_size
    cdef Scratch sums, slots

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t lane, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.table.n_features, i, j
        cdef double* columns = self.slots.data + slot * (self.width + 3) * TILE_ROWS
        cdef double* weights = columns + self.width * TILE_ROWS
        cdef RowTile features
        cdef Hypothesis h
        count = self.table.load(first, count, columns, 1, TILE_ROWS, weights)
        for i in range(count, padded(count)):
            weights[i] = 0
        for j in range(self.width):
            if self.scale[j] != 1:
                for i in range(count):
                    columns[j * TILE_ROWS + i] *= self.scale[j]
        features = RowTile(columns, n, count, TILE_ROWS)
        for j in range(self.table.n_targets):
            h = Hypothesis(&self.centre[0], &self.theta[j, 1], self.theta[j, 0], n)
            self.table.kernels.add_exact_gradient(
                &features, &h, columns + (n + j) * TILE_ROWS, self.centre[n + j], weights,
                self.sums.data + lane * self.lane_size + 2 * j * (n + 1), weights + TILE_ROWS)


cdef double sum_pairs(const double* pair, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    cdef double high = 0, low = 0, total, added
    cdef Py_ssize_t i
    for i in range(count):
        total = high + pair[i * step]
        added = total - high
        low += (high - (total - added)) + (pair[i * step] - added) + pair[i * step + 1]
        high = total
    return high + low


def exact_descent_direction(
    Table table not None, const double[::1] scale not None, const double[::1] centre not None,
    const double[:, ::1] theta not None,
):
    """Return Σ w (y − h(x)) (1, x) for each target, in the shape of theta: targets by 1 + features.

    Every column of the table is first multiplied by `scale`, which holds powers of two, and then
    has `centre` taken from it.
    """
    cdef Py_ssize_t n = table.n_features, k = table.n_targets, t, j
    if not scale.shape[0] == centre.shape[0] == n + k or (len(theta), theta.shape[1]) != (k, n + 1):
        raise ValueError("scale, centre and theta do not match the table.")
    cdef ExactGradientPass work = ExactGradientPass()
    work.scale, work.centre, work.theta = scale, centre, theta
    work.width, work.lane_size = n + k, padded(2 * k * (n + 1))
    work.plan(table, TILE_ROWS, <double>VALUE_WORK * n * k, work.lane_size)
    work.sums = zeros(work.lanes, work.lane_size)
    work.slots = zeros(work.threads, (work.width + 3) * TILE_ROWS)
    result = np.empty((k, n + 1))
    cdef double[:, ::1] out = result
    with nogil:
        work.run()
        for t in range(k):
            for j in range(n + 1):
                out[t, (j + 1) % (n + 1)] = sum_pairs(
                    work.sums.data + 2 * (t * (n + 1) + j), work.lanes, work.lane_size
                ) / table.weight_scale
    return result
