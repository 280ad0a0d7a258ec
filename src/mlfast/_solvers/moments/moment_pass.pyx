"""One pass over a table for its weighted means and its covariance, or a triangular root of it.

Each tile is centred on its own mean, and joins a part's sums with one more row, which carries the
distance between the two means. So no large sum is ever subtracted from another.
"""

import numpy as np

from libc.math cimport isfinite, sqrt
from libc.string cimport memset

from mlfast._data.table cimport SHARED_SIZE, VALUE_WORK, Pass, Table, padded, row_stride, safe_unit
from mlfast._runtime.memory cimport spaced, zeros
from mlfast._runtime.pool cimport BRIEF_WORK, parallel_for
from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile

cdef enum:
    # With the joining row, a strip of three AVX-512 vectors is 24 KB, and stays in L1.
    TILE_ROWS = 127
    BAND_COLUMNS = 48  # a narrower band would spend longer on loading than on products
    ROOT_PARTS = 4  # a root has no bands, so it takes this many parts whatever they cost

cdef enum:  # the rows that each band of a part has, after the part's matrix
    WEIGHT
    MEAN
    PEAK
    BAND_ROWS

cdef enum:  # the rows of `slots`, before the threads' own
    SCALE
    ORIGIN
    SHARED_ROWS


cdef class MomentPass(Pass):
    """A part has the features' rows of the upper triangle, and then the targets' sums of squares.

    A band sums some columns of those, for which it loads the columns before them too. With
    `only_targets`, the features' columns of the result are undefined.
    """

    def __cinit__(self, Table table not None, bint rooted, bint only_targets=False):
        cdef Py_ssize_t n = table.n_features, p = n + table.n_targets
        self.rooted = rooted
        self.n = n
        self.width = p
        self.stride = row_stride(p)
        self.first_column = n // PADDING * PADDING if only_targets and not rooted else 0
        cdef double products = n * (p - n / 2.0) - 0.5 * self.first_column * self.first_column
        # These sums count double, because their memory is new to the process.
        self.plan(table, TILE_ROWS, products + p * VALUE_WORK, 2 * padded(n + 1) * self.stride,
                  ROOT_PARTS if rooted else 1, 1 if rooted else n // BAND_COLUMNS)
        self.part_rows = padded(n) + 1 + BAND_ROWS * self.bands
        self.slot_rows = spaced(self.tile_rows + 2, self.stride * sizeof(double), self.threads)
        self.slots = zeros(SHARED_ROWS + self.threads * self.slot_rows, self.stride)
        self.sums = zeros(self.parts * self.part_rows, self.stride)

    cdef Py_ssize_t edge(self, Py_ssize_t band) noexcept nogil:
        """Return a band's first column. The bands have equal shares of the products."""
        if band == 0:
            return self.first_column
        if band == self.bands:
            return self.width
        cdef double n = self.n, share = band / <double>self.bands
        cdef double twice = (share * n * (2 * self.width - n)
                             + (1 - share) * self.first_column * self.first_column)
        cdef double column = sqrt(twice) if twice < n * n else (twice / n + n) / 2
        return <Py_ssize_t>column // PADDING * PADDING

    cdef Py_ssize_t squares(self, Py_ssize_t part) noexcept nogil:
        return part * self.part_rows + padded(self.n)

    cdef Py_ssize_t state(self, Py_ssize_t part, Py_ssize_t band) noexcept nogil:
        return self.squares(part) + 1 + band * BAND_ROWS

    cdef void absorb(self, RowTile* tile, Py_ssize_t part, Py_ssize_t left) noexcept nogil:
        cdef double spare[TILE_ROWS + 1 + PADDING]
        cdef double* matrix = &self.sums[part * self.part_rows, 0]
        if self.rooted:
            self.table.kernels.add_root(tile, self.n, matrix, spare)
        else:
            self.table.kernels.add_scatter(tile, self.n, left, matrix)
        self.table.kernels.add_squares(
            tile, max(left, self.n // PADDING * PADDING), &self.sums[self.squares(part), 0])

    cdef void join(
        self, Py_ssize_t state, double weight, const double* mean, RowTile* tile
    ) noexcept nogil:
        """Move a mean to take in a group, and give the tile the row that joins their scatters."""
        cdef double before = self.sums[state + WEIGHT, 0], share = weight / (before + weight), gap
        cdef double root = sqrt(before * share)
        cdef Py_ssize_t j
        for j in range(tile.width):
            gap = mean[j] - self.sums[state + MEAN, j]
            self.sums[state + MEAN, j] += share * gap
            tile.values[tile.count * tile.stride + j] = root * gap
        self.sums[state + WEIGHT, 0] += weight
        tile.count += 1

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t state = self.state(part, band), i
        cdef double* mean = &self.slots[SHARED_ROWS + slot * self.slot_rows, 0]
        cdef RowTile tile = RowTile(mean + self.stride, 0, self.edge(band + 1), self.stride)
        cdef double weights[TILE_ROWS]
        cdef double weight = 0
        tile.count = self.table.load(
            first, count, 0, tile.width, tile.values, self.stride, 1, weights)
        if not tile.count:
            return
        if self.table.weighted:
            for i in range(tile.count):
                weight += weights[i]
        self.table.kernels.centre(
            &tile, &weights[0] if weight else NULL, weight or tile.count, &self.slots[SCALE, 0],
            &self.slots[ORIGIN, 0], mean, &self.sums[state + PEAK, 0])
        self.join(state, weight or tile.count, mean, &tile)
        self.absorb(&tile, part, self.edge(band))

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        # Only the last band has seen every column.
        cdef Py_ssize_t ours = self.state(part, self.bands - 1), top = part * self.part_rows, i, j
        cdef Py_ssize_t theirs = self.state(other, self.bands - 1)
        cdef RowTile tile = RowTile(
            &self.slots[SHARED_ROWS + slot * self.slot_rows, 0], 0, self.width, self.stride)
        if self.sums[theirs + WEIGHT, 0] == 0:
            return
        for j in range(self.width):
            self.sums[ours + PEAK, j] = max(self.sums[ours + PEAK, j], self.sums[theirs + PEAK, j])
        self.join(ours, self.sums[theirs + WEIGHT, 0], &self.sums[theirs + MEAN, 0], &tile)
        self.absorb(&tile, part, self.first_column)
        for j in range(self.n, self.width):
            self.sums[self.squares(part), j] += self.sums[self.squares(other), j]
        for i in range(self.n):
            if not self.rooted:
                for j in range(max(i, self.first_column), self.width):
                    self.sums[top + i, j] += self.sums[other * self.part_rows + i, j]
            elif i % TILE_ROWS == 0:
                tile.values = &self.sums[other * self.part_rows + i, 0]
                tile.count = min(TILE_ROWS, self.n - i)
                self.absorb(&tile, part, 0)

    cdef int sum_in(self, const double* unit, const MomentFields* earlier) except -1 nogil:
        """Sum the table, with each column divided by its unit, on top of any earlier moments."""
        cdef Py_ssize_t j
        self.cut()
        if self.has_run:
            memset(&self.sums[0, 0], 0, self.parts * self.part_rows * self.stride * sizeof(double))
        self.has_run = True
        self.table.copy_rows(
            self.table.heaviest_row, 1, 0, self.width, &self.slots[ORIGIN, 0], 0, 1)
        for j in range(self.width):
            self.slots[SCALE, j] = 1 / unit[j]
            self.slots[ORIGIN, j] *= self.slots[SCALE, j]
        if earlier != NULL:
            self.resume(earlier)
        return self.run()

    cdef void resume(self, const MomentFields* earlier) noexcept nogil:
        """Start the first part of a rooted pass from rooted moments in the same units."""
        cdef Py_ssize_t state = self.state(0, 0), i, j
        cdef double weight = earlier.weight[0] * self.table.weight_scale
        self.sums[state + WEIGHT, 0] = weight
        for i in range(self.width):
            self.slots[ORIGIN, i] = earlier.origin[i]
            self.sums[state + MEAN, i] = earlier.offset[i]
        for i in range(self.n):
            for j in range(i, self.width):
                self.sums[i, j] = sqrt(weight) * earlier.matrix[i * self.width + j]
        for j in range(self.n, self.width):
            self.sums[self.squares(0), j] = weight * earlier.matrix[self.n * self.width + j] ** 2

    cdef bint sum_ordinary(self, const double* ones, const MomentFields* earlier) except -1 nogil:
        """Write the result in the table's own units. Return whether its magnitudes allow that."""
        cdef Py_ssize_t j
        self.sum_in(ones, earlier)
        for j in range(self.width):
            if safe_unit(self.peak(j)) != 1:
                return False
        self.write_matrix(0, self.width)
        return self.write_mean()

    cdef double peak(self, Py_ssize_t column) noexcept nogil:
        """Return a column's largest magnitude."""
        return self.sums[self.state(0, self.bands - 1) + PEAK, column]

    cdef bint write_mean(self) noexcept nogil:
        """Write the result's weight and mean. Return whether they are finite."""
        cdef Py_ssize_t total = self.state(0, self.bands - 1), j
        cdef bint finite = True
        self.result.weight[0] = self.sums[total + WEIGHT, 0] / self.table.weight_scale
        for j in range(self.width):
            # The sums were taken about a row, which must not outlive the pass.
            self.result.origin[j] = self.slots[ORIGIN, j] + self.sums[total + MEAN, j]
            self.result.offset[j] = (
                (self.slots[ORIGIN, j] - self.result.origin[j]) + self.sums[total + MEAN, j])
            finite &= isfinite(self.result.offset[j])
        return finite

    cdef void write_matrix(self, Py_ssize_t left, Py_ssize_t right) noexcept nogil:
        """Write some columns of the result's upper triangle, and the rows that mirror them."""
        cdef Py_ssize_t n = self.n, p = self.width, i, j
        cdef double weight = self.sums[self.state(0, self.bands - 1) + WEIGHT, 0]
        cdef double divisor = sqrt(weight) if self.rooted else weight, value
        cdef double* matrix = self.result.matrix
        left = max(left, self.first_column)
        for i in range(min(right, n)):
            for j in range(max(left, i), right):
                matrix[i * p + j] = self.sums[i, j] / divisor
            for j in range(max(left, i + 1), min(right, n)):
                matrix[j * p + i] = 0 if self.rooted else matrix[i * p + j]
        for j in range(left, right):
            value = self.sums[self.squares(0), j] / weight if j >= n else 0
            matrix[n * p + j] = sqrt(value) if self.rooted else value


cdef void write_columns(void* work, Py_ssize_t task, int slot) noexcept nogil:
    (<MomentPass>work).write_matrix(
        task * BAND_COLUMNS, min((task + 1) * BAND_COLUMNS, (<MomentPass>work).width))


cdef int sum_in_safe_units(MomentPass work, double* unit) except -1 nogil:
    """Choose the units, and write the matrix."""
    cdef Py_ssize_t p = work.width, j
    cdef bint extreme = False
    for j in range(p):
        unit[j] = 1
    work.sum_in(unit, NULL)
    for j in range(p):
        unit[j] = safe_unit(work.peak(j))
        extreme |= unit[j] != 1
    if extreme:
        work.sum_in(unit, NULL)
    return parallel_for(write_columns, <void*>work, (p - 1) // BAND_COLUMNS + 1,
                        work.table.threads if work.n * p > SHARED_SIZE else 1)


def sum_moments(Table table not None, bint rooted, bint only_targets=False):
    """Return the fields of `Moments`, or None if the table holds NaN or inf."""
    cdef MomentPass work = MomentPass(table, rooted, only_targets)
    cdef Py_ssize_t p = work.n + 1
    fields = np.empty((p + 3, work.width))  # the matrix, the unit, the origin and the offset
    cdef double[:, ::1] out = fields
    cdef double weight
    work.result = MomentFields(&weight, &out[p + 1, 0], &out[p + 2, 0], &out[0, 0])
    if (table.n_rows + p) * work.row_work <= BRIEF_WORK:
        sum_in_safe_units(work, &out[p, 0])
    else:
        with nogil:
            sum_in_safe_units(work, &out[p, 0])
    if not work.write_mean():
        return None
    count = float(table.n_weighted)
    return weight, fields[p], fields[p + 1], fields[p + 2], fields[:p], rooted, count
