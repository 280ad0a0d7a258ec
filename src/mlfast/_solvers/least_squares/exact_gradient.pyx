"""The least-squares gradient, summed in twice the working precision, for iterative refinement.

Near the solution this gradient is the small difference of huge terms. It is rounded only once, at
the end.
"""

import numpy as np

from mlfast._data.table cimport Pass, Table, padded
from mlfast._runtime.memory cimport spaced, zeros
from mlfast._runtime.simd.micro_linear cimport Hypothesis, RowTile

cdef enum:
    TILE_ROWS = 120  # an odd number of cache lines, so that the columns spread over the cache
    PAIR_WORK = 50  # operations on each value, for each target


cdef class ExactGradientPass(Pass):
    """A part's row of `sums` holds pairs, high and low. A slot holds a transposed tile."""

    cdef const double[::1] scale, centre
    cdef const double[:, ::1] theta
    cdef double[:, ::1] sums, slots
    cdef Py_ssize_t slot_rows

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.table.n_features, width = len(self.scale), i, j
        cdef Py_ssize_t top = slot * self.slot_rows
        cdef double weights[TILE_ROWS]
        cdef double spare[2 * TILE_ROWS]
        cdef Hypothesis h
        count = self.table.load(first, count, 0, width, &self.slots[top, 0], 1, TILE_ROWS, weights)
        for i in range(count, padded(count)):
            weights[i] = 0
        for j in range(width):
            if self.scale[j] != 1:
                for i in range(count):
                    self.slots[top + j, i] *= self.scale[j]
        cdef RowTile features = RowTile(&self.slots[top, 0], n, count, TILE_ROWS)
        for j in range(self.table.n_targets):
            h = Hypothesis(&self.centre[0], &self.theta[j, 1], self.theta[j, 0], n)
            self.table.kernels.add_exact_gradient(
                &features, &h, &self.slots[top + n + j, 0], self.centre[n + j], weights,
                &self.sums[part, 2 * j * (n + 1)], spare)

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef double ours, theirs, total
        cdef Py_ssize_t j
        for j in range(0, self.part_size, 2):
            ours, theirs = self.sums[part, j], self.sums[other, j]
            self.sums[part, j] = total = ours + theirs
            self.sums[part, j + 1] += (self.sums[other, j + 1] + (theirs - (total - ours))
                                       + (ours - (total - (total - ours))))


def exact_descent_direction(
    Table table not None, const double[::1] scale not None, const double[::1] centre not None,
    const double[:, ::1] theta not None,
):
    """Return Σ w (y − h(x)) (1, x) for each target, in the shape of theta: targets by 1 + features.

    Every column of the table is first multiplied by `scale`, which holds powers of two, and then
    has `centre` taken from it.
    """
    cdef Py_ssize_t n = table.n_features, k = table.n_targets
    if not scale.shape[0] == centre.shape[0] == n + k or (len(theta), theta.shape[1]) != (k, n + 1):
        raise ValueError("scale, centre and theta do not match the table.")
    cdef ExactGradientPass work = ExactGradientPass()
    work.scale, work.centre, work.theta = scale, centre, theta
    work.plan(table, TILE_ROWS, <double>PAIR_WORK * n * k, padded(2 * k * (n + 1)), 4, 1)
    work.sums = zeros(work.parts, work.part_size)
    work.slot_rows = spaced(n + k, TILE_ROWS * sizeof(double), work.threads)
    work.slots = zeros(work.threads * work.slot_rows, TILE_ROWS)
    with nogil:
        work.run()
    pairs = np.asarray(work.sums[0, : 2 * k * (n + 1)]).reshape(k, n + 1, 2)
    return pairs.sum(axis=2).take(np.arange(-1, n), axis=1) / table.weight_scale
