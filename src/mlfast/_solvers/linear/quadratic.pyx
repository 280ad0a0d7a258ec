"""The cost J(θ) = ½ mean (h(x) − y)² + ½ Σ penalty θ², from the rows or from their moments.

θ[0] is the intercept. Both forms give the same values to rounding, and neither a negative cost.
The vectors that their methods take are padded, with zeros.
"""

import numpy as np

from cython cimport floating
from libc.float cimport DBL_EPSILON
from libc.string cimport memcpy, memset

from mlfast._runtime.simd.micro_linear cimport PADDING, Hypothesis, LinearKernels, RowTile
from mlfast._data.table cimport Pass, Scratch, Table, active_kernels, padded, zeros


cdef enum:
    VALUE_WORK = 16  # reading a value from memory takes about as long as this many multiply-adds
    TILE_VALUES = 4096  # a copied tile stays in L1
    MIN_TILE_ROWS = 128  # enough that the sweep that ends a tile, and reads nothing, costs little
    # Each gains six digits of the cost, and a perfect fit has 32 to lose.
    MAX_ANCHORS = 5

# Below this share of the terms that it is the difference of, a cost has fewer than ten digits.
cdef double CANCELLED = 1e-6


cdef class Cost:
    """`size` is the length of θ, and `work` the multiply-adds in one evaluation.

    `resolution` is the least curvature that stands out from rounding, if the diagonal's is 1.
    """

    cdef int evaluate(self, const double* theta, double* gradient, double* value) except -1 nogil:
        return 0

    cdef int curve(self, const double* direction, double* out) except -1 nogil:
        """Multiply by the Hessian."""
        return 0

    def at(self, const double[::1] theta not None):
        """Return J(θ) and ∇J(θ)."""
        cdef Scratch vectors = with_spare(theta, self.size)
        cdef double* gradient = vectors.data + padded(self.size)
        cdef double value
        with nogil:
            self.evaluate(vectors.data, gradient, &value)
        return value, np.array(<double[:self.size]>gradient)

    def hessian_times(self, const double[::1] direction not None):
        cdef Scratch vectors = with_spare(direction, self.size)
        cdef double* out = vectors.data + padded(self.size)
        with nogil:
            self.curve(vectors.data, out)
        return np.array(<double[:self.size]>out)


cdef Scratch with_spare(const double[::1] vector, Py_ssize_t size):
    """Return a padded copy of the vector, followed by room for another."""
    if vector.shape[0] != size:
        raise ValueError(f"A vector of length {size} is needed, not {vector.shape[0]}.")
    cdef Scratch vectors = zeros(2, padded(size))
    memcpy(vectors.data, &vector[0], size * sizeof(double))
    return vectors


cdef void add_sparse(
    Table table, const floating* values, const Hypothesis* h, Py_ssize_t first, Py_ssize_t count,
    const double* targets, double* sums,
) noexcept nogil:
    """Add sparse rows to a lane. x is not centred: `RowCost` allows for that after the pass."""
    cdef const Py_ssize_t* starts = &table.starts[0]
    cdef const Py_ssize_t* indices = &table.indices[0] if starts[table.n_rows] else NULL
    cdef const double* slopes = h.slopes
    cdef double weight, residual, pull, pulls = 0, squares = 0, weights = 0
    cdef Py_ssize_t i, j
    for i in range(first, first + count):
        weight = table.weight(i) if table.weighted else 1
        if weight == 0:
            continue
        residual = h.intercept - targets[i - first]
        for j in range(starts[i], starts[i + 1]):
            residual += values[j] * slopes[indices[j]]
        pull = weight * residual
        for j in range(starts[i], starts[i + 1]):
            sums[PADDING + indices[j]] += pull * values[j]
        pulls, squares, weights = pulls + pull, squares + pull * residual, weights + weight
    sums[0] += pulls
    sums[1] += squares
    sums[2] += weights


cdef class GradientPass(Pass):
    """A lane holds Σ w r, Σ w r², Σ w and then Σ w r (x − centre), where r = h(x) − y."""

    cdef Hypothesis h
    cdef double target_centre, target_scale
    cdef bint in_place
    cdef Py_ssize_t lane_size, slot_size
    cdef Scratch sums, slots

    def __cinit__(self, Table table not None):
        cdef Py_ssize_t n = table.n_features
        cdef double values = 1 + table.values.shape[0] / <double>table.n_rows if table.sparse else n
        self.in_place = table.sparse or (
            not table.single and not table.weighted and table.values.strides[1] == sizeof(double))
        self.lane_size = PADDING + padded(n)
        self.plan(table, max(TILE_VALUES // n, MIN_TILE_ROWS), VALUE_WORK * values, self.lane_size)
        self.slot_size = padded(self.tile_rows * (2 if self.in_place else n + 3))
        self.sums = zeros(self.lanes, self.lane_size)
        self.slots = zeros(self.threads, self.slot_size)

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t lane, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.h.width, i
        cdef double* sums = self.sums.data + lane * self.lane_size
        cdef double* targets = self.slots.data + slot * self.slot_size
        cdef double* weights = targets + self.tile_rows
        cdef RowTile rows = RowTile(weights + self.tile_rows, count, n, n + 1)
        if self.in_place:
            self.table.copy_targets(first, count, targets, 1, 0)
            for i in range(count):
                targets[i] = (targets[i] - self.target_centre) * self.target_scale
            if self.table.sparse:
                if self.table.single:
                    add_sparse(self.table, <const float*>self.table.values.buf, &self.h, first,
                               count, targets, sums)
                else:
                    add_sparse(self.table, <const double*>self.table.values.buf, &self.h, first,
                               count, targets, sums)
                return
            rows.stride = self.table.values.strides[0] // <Py_ssize_t>sizeof(double)
            rows.values = <double*>self.table.values.buf + first * rows.stride
            sums[2] += count
            weights = NULL
        else:
            rows.count = self.table.load(first, count, rows.values, rows.stride, 1, weights)
            for i in range(rows.count):
                targets[i] = rows.values[i * rows.stride + n] - self.target_centre
                targets[i] *= self.target_scale
                sums[2] += weights[i]
        if rows.count:
            self.table.kernels.add_gradient(&rows, &self.h, targets, weights, sums + PADDING, sums)


cdef class RowCost(Cost):
    """J from one fused pass over a table with one target, whose columns become (x − centre) scale.

    Without `intercept`, θ[0] must be 0, and has no gradient. `penalty` is for the features.
    """

    cdef Table table
    cdef GradientPass rows
    cdef Scratch slopes
    cdef const double[::1] centre, scale, penalty
    cdef bint intercept

    def __cinit__(
        self, Table table not None, const double[::1] centre not None,
        const double[::1] scale not None, const double[::1] penalty not None, bint intercept,
    ):
        self.size = table.n_features + 1
        if table.n_targets != 1 or not len(centre) == len(scale) == len(penalty) + 1 == self.size:
            raise ValueError("centre, scale and penalty do not match the table.")
        self.table, self.intercept = table, intercept
        self.centre, self.scale, self.penalty = centre, scale, penalty
        self.work = <double>VALUE_WORK * table.values.len / table.values.itemsize + self.size
        self.resolution = (1000 * DBL_EPSILON) ** 2

    cdef int evaluate(self, const double* theta, double* gradient, double* value) except -1 nogil:
        return self.sweep(theta, self.scale[self.size - 1], gradient, value)

    cdef int curve(self, const double* direction, double* out) except -1 nogil:
        cdef double value
        return self.sweep(direction, 0, out, &value)

    cdef int sweep(
        self, const double* theta, double target_scale, double* gradient, double* value
    ) except -1 nogil:
        cdef Py_ssize_t n = self.size - 1, lane, j
        if self.rows is None:  # a cost that only backs the moments may never be used
            with gil:
                self.slopes = zeros(1, n)
                self.rows = GradientPass(self.table)
        cdef double* sums = self.rows.sums.data
        self.rows.h = Hypothesis(&self.centre[0], self.slopes.data, theta[0], n)
        self.rows.target_centre, self.rows.target_scale = self.centre[n], target_scale
        for j in range(n):
            self.slopes.data[j] = theta[j + 1] * self.scale[j]
            if self.table.sparse:
                self.rows.h.intercept -= self.centre[j] * self.slopes.data[j]
        memset(sums, 0, self.rows.lanes * self.rows.lane_size * sizeof(double))
        self.rows.run()
        for lane in range(1, self.rows.lanes):
            for j in range(self.rows.lane_size):
                sums[j] += sums[lane * self.rows.lane_size + j]
        gradient[0] = sums[0] / sums[2] if self.intercept else 0
        value[0] = sums[1] / sums[2] / 2
        for j in range(n):
            if self.table.sparse:
                sums[PADDING + j] -= self.centre[j] * sums[0]
            gradient[j + 1] = sums[PADDING + j] * self.scale[j] / sums[2]
            gradient[j + 1] += self.penalty[j] * theta[j + 1]
            value[0] += self.penalty[j] * theta[j + 1] * theta[j + 1] / 2
        return 0


cdef class MomentCost(Cost):
    """J from the mean of z zᵀ, where z = (1, features, target), at a price that ignores the rows.

    J is expanded about an anchor, at first θ = 0. Where that expansion cancels, near a perfect fit,
    `rows` (the same cost, or None) gives it a new anchor. Without `intercept`, θ[0] must be 0.
    """

    cdef const LinearKernels* kernels
    cdef readonly Cost rows
    cdef Scratch memory
    cdef RowTile hessian
    cdef double* anchor
    cdef double* anchor_gradient
    cdef double* diagonal
    cdef double* step
    cdef double anchor_value
    cdef int anchors

    def __cinit__(
        self, const double[:, ::1] covariance not None, const double[::1] mean not None,
        const double[::1] penalty not None, bint intercept, Cost rows,
    ):
        cdef Py_ssize_t n = penalty.shape[0], stride = padded(n + 1), i, j
        if not len(covariance) == covariance.shape[1] == len(mean) == n + 1:
            raise ValueError("covariance, mean and penalty do not match.")
        if rows is not None and rows.size != n + 1:
            raise ValueError("The rows do not match the moments.")
        self.kernels, self.rows, self.size = active_kernels(), rows, n + 1
        self.work, self.resolution = <double>stride * stride, 1000 * DBL_EPSILON
        self.memory = zeros(self.size + 4, stride)
        self.anchor = self.memory.data
        self.anchor_gradient = self.anchor + stride
        self.diagonal = self.anchor + 2 * stride
        self.step = self.anchor + 3 * stride
        self.hessian = RowTile(self.anchor + 4 * stride, self.size, self.size, stride)
        cdef double* hessian = self.hessian.values
        for i in range(n):
            for j in range(n):
                hessian[(i + 1) * stride + j + 1] = covariance[i, j] + mean[i] * mean[j]
            hessian[(i + 1) * (stride + 1)] += penalty[i]
            self.diagonal[i + 1] = hessian[(i + 1) * (stride + 1)]
            self.anchor_gradient[i + 1] = -(covariance[i, n] + mean[i] * mean[n])
            if intercept:
                hessian[i + 1] = hessian[(i + 1) * stride] = mean[i]
        if intercept:
            hessian[0] = self.diagonal[0] = 1
            self.anchor_gradient[0] = -mean[n]
        self.anchor_value = (covariance[n, n] + mean[n] * mean[n]) / 2

    cdef int evaluate(self, const double* theta, double* gradient, double* value) except -1 nogil:
        cdef double change = 0, terms = self.anchor_value
        cdef Py_ssize_t j
        for j in range(self.size):
            self.step[j] = theta[j] - self.anchor[j]
        self.kernels.combine(&self.hessian, self.step, gradient)
        for j in range(self.size):
            gradient[j] += self.anchor_gradient[j]
            change += self.step[j] * (gradient[j] + self.anchor_gradient[j])
            terms += self.step[j] * self.step[j] * self.diagonal[j]
        value[0] = self.anchor_value + change / 2
        if value[0] < CANCELLED * terms and self.rows is not None and self.anchors < MAX_ANCHORS:
            self.rows.evaluate(theta, gradient, value)
            memcpy(self.anchor, theta, self.size * sizeof(double))
            memcpy(self.anchor_gradient, gradient, self.size * sizeof(double))
            self.anchor_value = value[0]
            self.anchors += 1
        if value[0] < 0:
            value[0] = 0
        return 0

    cdef int curve(self, const double* direction, double* out) except -1 nogil:
        self.kernels.combine(&self.hessian, direction, out)
        return 0
