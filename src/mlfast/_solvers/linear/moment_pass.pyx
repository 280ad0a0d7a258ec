"""One pass over a table for its weighted means and its covariance, or a triangular root of it.

Each tile is centred on its own mean, and joins a lane's sums with one more row, which carries the
distance between the two means. So no large sum is ever subtracted from another.
"""

import numpy as np

from libc.math cimport INFINITY, frexp, isfinite, ldexp, sqrt
from libc.string cimport memcpy

from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile
from mlfast._runtime.pool cimport checkpoint
from mlfast._data.table cimport Pass, Scratch, Table, padded, row_stride, zeros


cdef enum:
    # With the joining row, a strip of three AVX-512 vectors is 24 KB, and stays in L1.
    TILE_ROWS = 127
    # Loading and centring a value takes about as long as this many multiply-adds.
    LOAD_WORK = 16

# Between this and its inverse, a column's squares are far from overflow and underflow.
cdef double LARGEST_PLAIN = 1e50


cdef struct Lane:
    double* weight
    double* mean
    double* peak
    double* matrix


cdef class MomentPass(Pass):
    cdef bint rooted
    cdef Py_ssize_t width, stride, lane_size, slot_size
    cdef Scratch sums, slots, frame
    cdef double* scale
    cdef double* origin

    def __cinit__(self, Table table not None, bint rooted):
        self.rooted = rooted
        self.width = table.n_features + table.n_targets
        self.stride = row_stride(self.width)
        self.lane_size = PADDING + (2 + self.stride) * self.stride
        self.plan(table, TILE_ROWS, self.width * (self.width / 2.0 + LOAD_WORK), self.lane_size)
        self.slot_size = (self.tile_rows + 2) * self.stride + padded(TILE_ROWS + 2 * PADDING)
        self.slots = zeros(self.threads, self.slot_size)
        self.frame = zeros(2, self.stride)
        self.scale, self.origin = self.frame.data, self.frame.data + self.stride

    cdef Lane lane(self, Py_ssize_t index) noexcept nogil:
        cdef double* mean = self.sums.data + index * self.lane_size + PADDING
        return Lane(mean - PADDING, mean, mean + self.stride, mean + 2 * self.stride)

    cdef void absorb(self, RowTile* tile, Lane lane, int slot) noexcept nogil:
        if self.rooted:
            self.table.kernels.add_root(tile, lane.matrix, self.spare(slot))
        else:
            self.table.kernels.add_scatter(tile, lane.matrix)

    cdef double* spare(self, int slot) noexcept nogil:
        """Return room for one value for each row of a tile."""
        return self.slots.data + slot * self.slot_size + (self.tile_rows + 2) * self.stride

    cdef void join(self, Lane lane, double weight, const double* mean, double* row) noexcept nogil:
        """Move the lane's mean to take in a group, and write the row that joins their scatters."""
        cdef double share = weight / (lane.weight[0] + weight), gap
        cdef double root = sqrt(lane.weight[0] * share)
        cdef Py_ssize_t j
        for j in range(self.width):
            gap = mean[j] - lane.mean[j]
            lane.mean[j] += share * gap
            row[j] = root * gap
        lane.weight[0] += weight

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t index, int slot
    ) noexcept nogil:
        cdef Lane lane = self.lane(index)
        cdef double* mean = self.slots.data + slot * self.slot_size
        cdef double* weights = self.spare(slot)
        cdef RowTile tile = RowTile(mean + self.stride, 0, self.width, self.stride)
        cdef double weight = 0
        cdef Py_ssize_t i
        tile.count = self.table.load(first, count, tile.values, self.stride, 1, weights)
        if not tile.count:
            return
        if self.table.weighted:
            for i in range(tile.count):
                weight += weights[i]
        else:
            weight, weights = tile.count, NULL
        self.table.kernels.centre(&tile, weights, weight, self.scale, self.origin, mean, lane.peak)
        self.join(lane, weight, mean, tile.values + tile.count * self.stride)
        tile.count += 1
        self.absorb(&tile, lane, slot)

    cdef void merge(self, Lane total, Lane part) noexcept nogil:
        cdef RowTile tile = RowTile(self.slots.data, 1, self.width, self.stride)
        cdef Py_ssize_t i, j
        if part.weight[0] == 0:
            return
        for j in range(self.width):
            total.peak[j] = max(total.peak[j], part.peak[j])
        self.join(total, part.weight[0], part.mean, tile.values)
        self.absorb(&tile, total, 0)
        if self.rooted:
            i = 0
            while i < self.width:
                tile.values = part.matrix + i * self.stride
                tile.count = min(TILE_ROWS, self.width - i)
                self.absorb(&tile, total, 0)
                i += TILE_ROWS
        else:
            for i in range(self.width):
                for j in range(i * self.stride + i, i * self.stride + self.width):
                    total.matrix[j] += part.matrix[j]

    cdef int sum_in(self, const double* unit) except -1:
        """Leave the table's sums in the first lane, with each column divided by its unit."""
        cdef Py_ssize_t j
        self.sums = zeros(self.lanes, self.lane_size)
        with nogil:
            self.table.load(self.table.heaviest_row, 1, self.origin, 0, 1, self.spare(0))
            for j in range(self.width):
                self.scale[j] = 1 / unit[j]
                self.origin[j] *= self.scale[j]
            self.run()
            for j in range(1, self.lanes):
                self.merge(self.lane(0), self.lane(j))
                checkpoint()
        return 0

    cdef bint choose_units(self, double* unit) noexcept:
        """Give each column of extreme magnitude a power of two; return whether there is any."""
        cdef bint extreme = False
        cdef int exponent
        cdef double peak
        cdef Py_ssize_t j
        for j in range(self.width):
            peak = self.lane(0).peak[j]
            if LARGEST_PLAIN < peak < INFINITY or 0 < peak < 1 / LARGEST_PLAIN:
                frexp(peak, &exponent)
                unit[j] = ldexp(1, max(exponent - 1, -1000))
                extreme = True
        return extreme


def sum_moments(Table table not None, bint rooted):
    """Return the weight, frame and matrix of `Moments`, or None if the table holds NaN or inf."""
    cdef MomentPass work = MomentPass(table, rooted)
    cdef Py_ssize_t p = work.width, i, j
    frame_array, matrix_array = np.empty((3, p)), np.zeros((p, p))
    cdef double[:, ::1] frame = frame_array, matrix = matrix_array
    frame[0, :] = 1
    work.sum_in(&frame[0, 0])
    if work.choose_units(&frame[0, 0]):
        work.sum_in(&frame[0, 0])
    cdef Lane total = work.lane(0)
    cdef double divisor = sqrt(total.weight[0]) if rooted else total.weight[0]
    for j in range(p):
        if not isfinite(total.mean[j]):
            return None
    memcpy(&frame[1, 0], work.origin, p * sizeof(double))
    memcpy(&frame[2, 0], total.mean, p * sizeof(double))
    with nogil:
        for i in range(p):
            for j in range(i, p):
                matrix[i, j] = total.matrix[i * work.stride + j] / divisor
                if not rooted:
                    matrix[j, i] = matrix[i, j]
    return total.weight[0] / table.weight_scale, frame_array, matrix_array
