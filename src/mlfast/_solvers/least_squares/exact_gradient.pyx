"""The least-squares gradient, summed in twice the working precision, for iterative refinement.

Near the solution this gradient is the small difference of huge terms. It is rounded only once, at
the end.
"""

import numpy as np

from libc.string cimport memset

from mlfast._data.table cimport (
    Pass, Table, add_exactly, padded, row_start, row_weight, stored_column, stored_value)
from mlfast._runtime.memory cimport spaced, zeros
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.simd.micro_linear cimport Hypothesis, RowTile

cdef enum:
    TILE_ROWS = 120  # an odd number of cache lines, so that the columns spread over the cache
    PAIR_WORK = 50  # operations on each value, for each target
    STORED_SHARE = 16  # a stored value takes as long as this many values of a tile


cdef class ExactGradientPass(Pass):
    """A part's row of `sums` holds pairs, high and low. A slot holds a transposed tile."""

    def __cinit__(self, Table table not None):
        cdef Py_ssize_t n = table.n_features, k = table.n_targets
        self.plan(table, TILE_ROWS, <double>PAIR_WORK * n * k, padded(2 * k * (n + 1)), 4, 1)
        self.theta = zeros(k, n + 1)
        self.sums = zeros(self.parts, self.part_size)
        self.slot_rows = spaced(n + k, TILE_ROWS * sizeof(double), self.threads)
        self.slots = zeros(self.threads * self.slot_rows, TILE_ROWS)

    cdef int add_up(self, const double* scale, const double* centre) except -1 nogil:
        """Sum at `theta`, as `exact_descent_direction` describes."""
        self.scale = scale
        self.centre = centre
        self.cut()
        memset(&self.sums[0, 0], 0, self.parts * self.part_size * sizeof(double))
        return self.run()

    cdef double total(self, Py_ssize_t target, Py_ssize_t unknown) noexcept nogil:
        """Return the sum for an entry of `theta`. That of the intercept is stored last."""
        cdef Py_ssize_t width = self.table.n_features + 1
        cdef Py_ssize_t pair = 2 * (target * width + (unknown or width) - 1)
        return (self.sums[0, pair] + self.sums[0, pair + 1]) / self.table.weight_scale

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.table.n_features, width = n + self.table.n_targets, i, j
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
        cdef Py_ssize_t j
        for j in range(0, self.part_size, 2):
            add_exactly(&self.sums[part, j], self.sums[other, j])
            self.sums[part, j + 1] += self.sums[other, j + 1]


cdef int sum_stored(Table table, Py_ssize_t target, const double* scale, const double* centre,
                    const double* theta, double* pairs, double* out) except -1 nogil:
    """Do as the pass for one target, from a sparse table's stored values and about 0.

    `pairs` has room for a pair for each entry of θ.
    """
    cdef Py_ssize_t n = table.n_features, i, j, k
    cdef double[2] constant = [-centre[n + target], 0], rest, weighted
    cdef double weight, value
    memset(pairs, 0, 2 * (n + 1) * sizeof(double))
    add_exactly(constant, -theta[0])
    for j in range(n):
        add_exact_product(constant, theta[1 + j], centre[j])
    for i in range(table.n_rows):
        if not (weight := row_weight(table, i)):
            continue
        value = table.y32[i, target] if table.single_targets else table.y64[i, target]
        rest[0], rest[1] = constant[0], constant[1]
        add_exactly(rest, value * scale[n + target])
        for k in range(row_start(table, i), row_start(table, i + 1)):
            j = stored_column(table, k)
            add_exact_product(rest, -theta[1 + j], stored_value(table, k) * scale[j])
        weighted[0] = weighted[1] = 0
        add_exact_product(weighted, weight, rest[0])
        add_exact_product(weighted, weight, rest[1])
        add_exactly(pairs, weighted[0])
        pairs[1] += weighted[1]
        for k in range(row_start(table, i), row_start(table, i + 1)):
            j = stored_column(table, k)
            value = stored_value(table, k) * scale[j]
            add_exact_product(pairs + 2 * j + 2, weighted[0], value)
            pairs[2 * j + 3] += weighted[1] * value
        if i % 1024 == 0:
            checkpoint()
    for j in range(n):
        add_exact_product(pairs + 2 * j + 2, -centre[j], pairs[0])
        add_exact_product(pairs + 2 * j + 2, -centre[j], pairs[1])
    for j in range(n + 1):
        out[j] = (pairs[2 * j] + pairs[2 * j + 1]) / table.weight_scale
    return 0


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
    result = np.empty((k, n + 1))
    cdef double[:, ::1] out = result
    cdef double[::1] pairs
    cdef Py_ssize_t target, j
    if table.sparse and STORED_SHARE * table.n_values < table.n_rows * n:
        pairs = np.empty(2 * (n + 1))
        with nogil:
            for target in range(k):
                sum_stored(table, target, &scale[0], &centre[0], &theta[target, 0], &pairs[0],
                           &out[target, 0])
        return result
    cdef ExactGradientPass work = ExactGradientPass(table)
    work.theta[:, :] = theta
    with nogil:
        work.add_up(&scale[0], &centre[0])
        for target in range(k):
            for j in range(n + 1):
                out[target, j] = work.total(target, j)
    return result


def exact_intercepts(const double[:, ::1] theta not None, const double[:, ::1] step not None,
                     const double[::1] centre not None):
    """Return each target's `exact_intercept`. `centre` has the features, and then the targets."""
    cdef Py_ssize_t k = theta.shape[0], n = theta.shape[1] - 1, target
    if (step.shape[0], step.shape[1], centre.shape[0]) != (k, n + 1, n + k):
        raise ValueError("theta, step and centre do not match.")
    result = np.empty(k)
    cdef double[::1] out = result
    with nogil:
        for target in range(k):
            out[target] = exact_intercept(
                &theta[target, 0], &step[target, 0], &centre[0], centre[n + target], n)
    return result
