"""The pass over a tall table that gives each row's leave-one-out errors, for several alphas."""

import numpy as np

cimport cython
from libc.string cimport memcpy

from mlfast._data.table cimport (
    Pass, Table, dot, padded, row_start, row_stride, row_weight, stored_column, stored_value)
from mlfast._linalg.serial.product cimport add_product, product_workspace
from mlfast._linalg.view cimport View, entry, submatrix, view_of
from mlfast._runtime.memory cimport scratch, zeros

cdef enum:
    TILE_ROWS = 192  # one block of a product's columns
    FEWEST_TILE_ROWS = 16
    ERROR_WORK = 20  # a division and a square take about as long as this many multiply-adds

# The multiply-adds of a tile, for which Ctrl-C waits.
cdef double MOST_TILE_WORK = 2e9


cdef inline void fill(double* values, Py_ssize_t count, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = value


@cython.final
cdef class LeftOutPass(Pass):
    """A tile's matrices have a column for each of its rows. `Decomposition` names the rest."""

    cdef const double[:, ::1] basis, corrections, inverses
    cdef const double[::1] centre, shift, unit
    cdef double total_weight, least_rest
    cdef bint intercept, is_thin
    cdef const Py_ssize_t[::1] band
    cdef double[:, :, ::1] kept
    cdef unsigned char[:, ::1] doubtful
    cdef Py_ssize_t n, k, alphas, middle
    cdef double[:, ::1] sums, slots  # a part's last sum counts its doubtful errors

    def __cinit__(self, Table table not None, system, const Py_ssize_t[::1] band not None,
                  double least_rest, unsigned char[:, ::1] doubtful not None,
                  double[:, :, ::1] kept):
        self.is_thin = system.is_thin
        self.basis = np.ascontiguousarray(system.basis.T) if self.is_thin else system.basis
        self.corrections = system.corrections
        self.inverses = system.inverses
        self.centre = system.centre
        self.shift = system.shift
        self.unit = system.unit
        self.total_weight = system.weight
        self.intercept = system.intercept
        self.middle = max(system.middle, 0)
        self.band = band
        self.least_rest = least_rest
        self.doubtful = doubtful
        self.kept = kept
        self.n = table.n_features
        self.k = table.n_targets
        self.alphas = band.shape[0]
        cdef Py_ssize_t width = self.n + self.k, scored = self.alphas * self.k
        cdef double row_work = (self.n + ERROR_WORK) * <double>(width + scored + self.alphas)
        self.tile_rows = <Py_ssize_t>max(
            min(MOST_TILE_WORK / row_work, TILE_ROWS), FEWEST_TILE_ROWS)
        self.plan(table, self.tile_rows, row_work, padded(scored + 1), 4, 1)
        self.sums = zeros(self.parts, self.part_size)
        self.slots = scratch(
            self.threads, (2 * width + scored + self.alphas + 1) * row_stride(self.tile_rows)
            + max(product_workspace(self.n, self.tile_rows), width))

    cdef void cut(self) noexcept nogil:
        """A part of less than a tile would read the whole basis for few rows."""
        Pass.cut(self)
        while self.parts > 1 and self.parts * self.tile_rows > self.table.n_rows:
            self.parts //= 2

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.n, k = self.k, stride = row_stride(self.tile_rows), a, i, j
        cdef double* weights = &self.slots[slot, 0]
        cdef View columns = View(weights + stride, n + k, count, stride, 1)
        cdef View projected = View(entry(columns, n + k, 0), k + n, count, stride, 1)
        cdef View errors = View(entry(projected, k + n, 0), self.alphas * k, count, stride, 1)
        cdef View rest = View(entry(errors, errors.rows, 0), self.alphas, count, stride, 1)
        cdef View features = submatrix(projected, k, 0, n, count)
        cdef double* workspace = entry(rest, self.alphas, 0)
        cdef double* values
        cdef Py_ssize_t before = min(self.middle * k, errors.rows)
        cdef Py_ssize_t after = min(before + k, errors.rows)
        cdef double centre, over_total = 1 / self.total_weight
        cdef Py_ssize_t skipped = n if self.is_thin else 0
        self.table.copy_rows(first, count, skipped, n + k, entry(columns, skipped, 0), 1, stride)
        for i in range(count):
            weights[i] = row_weight(self.table, first + i) / self.table.weight_scale
        for j in range(skipped, n + k):
            values = entry(columns, j, 0)
            centre = self.centre[j]
            for i in range(count):
                values[i] -= centre
        if self.is_thin:
            self.project_stored(first, projected, workspace)
        else:
            for j in range(n + k):
                fill(entry(projected, j, 0), count, -self.shift[j])
            add_product(view_of(self.basis), submatrix(columns, 0, 0, n, count), projected, 1,
                        NULL, count, workspace)

        # Each alpha's residuals are a correction to the middle one's.
        for j in range(k):
            values = entry(errors, j, 0)
            for i in range(count):
                values[i] = entry(columns, n + j, 0)[i] / self.unit[j] - entry(projected, j, 0)[i]
            for a in range(1, self.alphas):
                memcpy(entry(errors, a * k + j, 0), values, count * sizeof(double))
        add_product(submatrix(view_of(self.corrections), 0, 0, before, n), features,
                    submatrix(errors, 0, 0, before, count), 1, NULL, count, workspace)
        add_product(submatrix(view_of(self.corrections), after, 0, errors.rows - after, n),
                    features, submatrix(errors, after, 0, errors.rows - after, count), 1, NULL,
                    count, workspace)

        # `rest` is 1 − leverage.
        for j in range(n):
            values = entry(features, j, 0)
            for i in range(count):
                values[i] *= values[i] * (weights[i] * over_total)
        for a in range(self.alphas):
            values = entry(rest, a, 0)
            for i in range(count):
                values[i] = 1 - self.intercept * weights[i] * over_total
        add_product(view_of(self.inverses), features, rest, -1, NULL, count, workspace)
        for a in range(self.alphas):
            self.add_errors(first, part, a, submatrix(errors, a * k, 0, k, count),
                            entry(rest, a, 0), weights, columns.values)

    cdef void project_stored(self, Py_ssize_t first, View projected, double* sums) noexcept nogil:
        cdef const double* factors
        cdef double value
        cdef Py_ssize_t i, j, k
        for i in range(projected.columns):
            fill(sums, projected.rows, 0)
            for k in range(row_start(self.table, first + i), row_start(self.table, first + i + 1)):
                factors = &self.basis[stored_column(self.table, k), 0]
                value = stored_value(self.table, k)
                for j in range(projected.rows):
                    sums[j] += value * factors[j]
            for j in range(projected.rows):
                entry(projected, j, i)[0] = sums[j] - self.shift[j]

    cdef void add_errors(self, Py_ssize_t first, Py_ssize_t part, Py_ssize_t alpha, View errors,
                         double* rest, const double* weights, double* spare) noexcept nogil:
        """Turn one alpha's residuals into errors. That of a doubtful row counts as 0."""
        cdef Py_ssize_t count = errors.columns, i, j
        cdef double* values
        for i in range(count):
            if weights[i] == 0 or rest[i] < self.least_rest:
                if weights[i]:
                    self.doubtful[self.band[alpha], first + i] = True
                    self.sums[part, self.alphas * self.k] += 1
                rest[i] = 1
                for j in range(self.k):
                    entry(errors, j, i)[0] = 0
        for j in range(self.k):
            values = entry(errors, j, 0)
            for i in range(count):
                values[i] /= rest[i]
                spare[i] = weights[i] * values[i]
            self.sums[part, alpha * self.k + j] += dot(spare, values, count)
            if self.kept is not None:
                for i in range(count):
                    self.kept[self.band[alpha], j, first + i] = values[i] * self.unit[j]

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.part_size):
            self.sums[part, j] += self.sums[other, j]


def sum_left_out(Table table not None, system, band, double least_rest, doubtful, kept):
    """Return Σ w (error / unit)² by alpha and target, and whether any error is doubtful.

    That is one whose 1 − leverage is below `least_rest`. It is marked in `doubtful`, by alpha and
    row, and the others go into any `kept`. `band` gives the places of the system's alphas in those.
    """
    n, k, alphas = table.n_features, table.n_targets, len(band)
    arrays = system.basis, system.corrections, system.inverses, system.centre, system.shift
    shapes = [(k + n, n), (alphas * k, n), (alphas, n), (n + k,), (k + n,)]
    if ([array.shape for array in arrays] != shapes or system.unit.shape != (k,)
            or system.is_thin and not table.sparse
            or doubtful.shape[1] != table.n_rows or not 0 <= min(band) <= max(band) < len(doubtful)
            or kept is not None and kept.shape != (len(doubtful), k, table.n_rows)):
        raise ValueError("The decomposition does not match the table.")
    cdef LeftOutPass work = LeftOutPass(
        table, system, band, least_rest, doubtful.view(np.uint8), kept)
    work.run_with_gil()
    sums = np.asarray(work.sums[0])
    return sums[:alphas * k].reshape(alphas, k), bool(sums[alphas * k])
