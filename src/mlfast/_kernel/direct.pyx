"""Kernel entries among few rows, straight from the micro-kernels and in float64.

A radial kernel sums the features' differences, so nothing cancels, and no row needs preparing. The
operator's plans and layouts save time only on larger work.
"""

import numpy as np

cimport cython
from libc.math cimport M_LOG2E, isfinite
from libc.string cimport memset

from mlfast._linalg.serial.product cimport WIDEST_PANEL, active_tiles, pack, pieces
from mlfast._linalg.view cimport View
from mlfast._runtime.memory cimport address, allocate, round_up
from mlfast._runtime.pool cimport BRIEF_WORK
from mlfast._runtime.simd.micro_tiles cimport MAX_TILE_ROWS, TileBlock, formula_named
from mlfast._runtime.turns cimport await_turn, end_turn

cdef enum:
    FLOOR = -200  # an entry below this power of two becomes 0, or products would be subnormal
    STRIP_COLUMNS = 256  # whole panels on any processor, and a strip that stays in L1

# Beyond this many multiply-adds, the operator's products and threads make up for its preparation.
cdef double MOST_SUM_WORK = 1.5e6
# Between this and its inverse, a squared distance that overflows or underflows gives 0 or 1 anyway.
LARGEST_GAMMA = 1e150


cdef Entries entries_of(kernel, Py_ssize_t features, list owner) except *:
    """Describe a `Formula`. The result lives as long as `owner`."""
    name, scale, offset, degree = kernel.native()
    cdef Entries entries = Entries(
        active_tiles(), TileFormula(formula_named(name), degree, 1, offset, FLOOR), features,
        kernel.is_radial, False, NULL)
    set_gamma(&entries, scale)
    if entries.is_radial:
        entries.is_absolute = kernel.power == 1
        scales = kernel.scales()
        if scales is None and entries.is_absolute:
            scales = np.ones(features)
        if scales is not None:
            if scales.shape != (features,):
                raise ValueError("The kernel does not match the features.")
            owner.append(scales)
            entries.scales = <double*>address(scales)
    return entries


cdef void set_gamma(Entries* entries, double gamma) noexcept nogil:
    entries.formula.scale = -M_LOG2E * gamma if entries.is_radial else gamma


def has_ordinary_gamma(kernel):
    """Tell whether these entries can be trusted with the kernel's width."""
    gamma = kernel.gamma
    low, high = (gamma.min(), gamma.max()) if isinstance(gamma, np.ndarray) else (gamma, gamma)
    return bool(1 / LARGEST_GAMMA < low and high < LARGEST_GAMMA)


cdef Py_ssize_t weight_stride(Py_ssize_t count) noexcept nogil:
    """Return the doubles that a target's weights take, with the zeros that follow them."""
    return round_up(count, WIDEST_PANEL)


cdef Py_ssize_t packed_size(Py_ssize_t count, Py_ssize_t features) noexcept nogil:
    return round_up(count, WIDEST_PANEL) * features


cdef Packed pack_rows(const double* rows, Py_ssize_t count, Py_ssize_t features,
                      double* panels) noexcept nogil:
    pack(View(<double*>rows, features, count, 1, features), 1, NULL, panels)
    return Packed(panels, count)


cdef void fill_strip(const Entries* entries, const void** rows, int height,
                     const TileBlock* block) noexcept nogil:
    cdef double* strip
    cdef int r
    if entries.scales != NULL:
        entries.micro.scaled_distances(
            block, rows, height, entries.features, entries.scales, entries.is_absolute, False)
    else:
        entries.micro.dense_products(
            block, rows, height, entries.features, entries.is_radial, False)
    for r in range(height):
        strip = <double*>block.strip + r * block.strip_stride
        entries.micro.apply(&entries.formula, strip, strip, block.columns)


cdef inline void mirror(double* matrix, Py_ssize_t stride, Py_ssize_t top,
                        Py_ssize_t height) noexcept nogil:
    """Copy a strip's entries from the left of the diagonal to their places above it."""
    cdef const double* strip = matrix + top * stride
    cdef double* column
    cdef Py_ssize_t j, r
    for j in range(top):
        column = matrix + j * stride + top
        if height == MAX_TILE_ROWS:  # so that the compiler unrolls it
            for r in range(MAX_TILE_ROWS):
                column[r] = strip[r * stride + j]
        else:
            for r in range(height):
                column[r] = strip[r * stride + j]


cdef void fill_matrix(const Entries* entries, const double* rows, Packed columns, bint lower,
                      double* matrix, Py_ssize_t stride) noexcept nogil:
    """Write the matrix of the rows that were packed. Its rows have room for whole vectors.

    With `lower`, each strip of `tile_rows` rows ends with its block on the diagonal.
    """
    cdef Py_ssize_t n = entries.features, top = 0
    cdef TileBlock block = TileBlock(
        columns.panels, entries.micro.panel_width * n, columns.count, NULL, stride)
    cdef const void* starts[MAX_TILE_ROWS]
    cdef int height, r
    while top < columns.count:
        height = <int>min(entries.micro.tile_rows, columns.count - top)
        for r in range(height):
            starts[r] = rows + (top + r) * n
        block.strip = matrix + top * stride
        top += height
        block.columns = top
        fill_strip(entries, starts, height, &block)
        if not lower:
            mirror(matrix, stride, top - height, height)


cdef void add_sums(const Entries* entries, const double* X, const Py_ssize_t* rows,
                   Py_ssize_t count, Packed columns, const double* weights, Py_ssize_t targets,
                   double* out, Py_ssize_t row_step) noexcept nogil:
    """Add K(x, ·) weights to the row of `out` for each of these `rows`, or with NULL the first."""
    cdef Py_ssize_t n = entries.features, panel = entries.micro.panel_width
    cdef Py_ssize_t step = STRIP_COLUMNS // panel * panel, top = 0, part, left, target
    cdef double space[MAX_TILE_ROWS * STRIP_COLUMNS + 8]
    cdef double* strip = space + (-<size_t>space) % 64 // sizeof(double)
    cdef double sums[MAX_TILE_ROWS]
    cdef Py_ssize_t places[MAX_TILE_ROWS]
    cdef const void* starts[MAX_TILE_ROWS]
    cdef TileBlock block
    cdef int height, r
    while top < count:
        height = <int>min(entries.micro.tile_rows, count - top)
        for r in range(height):
            places[r] = top + r if rows == NULL else rows[top + r]
            starts[r] = X + places[r] * n
        for part in range(pieces(columns.count, step)):
            left = part * step
            block = TileBlock(columns.panels + left * n, panel * n, min(step, columns.count - left),
                              strip, STRIP_COLUMNS)
            fill_strip(entries, starts, height, &block)
            for target in range(targets):
                memset(sums, 0, sizeof(sums))
                entries.micro.weighted_sums(
                    &block, height, weights + target * weight_stride(columns.count) + left, sums, 1)
                for r in range(height):
                    out[places[r] * row_step + target] += sums[r]
        top += height


@cython.final
cdef class DirectSums:
    """Σ weights[j] k(·, Y[j]) for each column of `weights`, on up to `most_rows` rows at a time."""

    cdef readonly Py_ssize_t most_rows
    cdef list arrays
    cdef Entries entries
    cdef Packed columns
    cdef double* weights
    cdef Py_ssize_t targets
    cdef double row_work

    def __cinit__(self, kernel, const double[:, ::1] Y not None,
                  const double[:, :] weights not None):
        cdef Py_ssize_t count = Y.shape[0], n = Y.shape[1], stride = weight_stride(count), j, target
        if weights.shape[0] != count:
            raise ValueError("The weights do not match the rows.")
        self.targets = weights.shape[1]
        self.row_work = <double>stride * (n + ENTRY_WORK + self.targets)
        # Rows come in strips, so with room for less than one the operator serves as well.
        if not (count and MAX_TILE_ROWS * self.row_work <= MOST_SUM_WORK
                and has_ordinary_gamma(kernel)):
            return
        self.most_rows = <Py_ssize_t>(MOST_SUM_WORK / self.row_work)
        self.arrays = []
        self.entries = entries_of(kernel, n, self.arrays)
        self.weights = <double*>allocate(
            self.arrays, (self.targets * stride + packed_size(count, n)) * sizeof(double))
        self.columns = pack_rows(&Y[0, 0], count, n, self.weights + self.targets * stride)
        for target in range(self.targets):
            for j in range(stride):
                self.weights[target * stride + j] = weights[j, target] if j < count else 0

    def dot(self, const double[:, ::1] X not None):
        """Return the sums, or None if anything has overflowed."""
        cdef Py_ssize_t count = X.shape[0], i
        if not (0 < count <= self.most_rows and X.shape[1] == self.entries.features):
            raise ValueError("The rows do not match the sums.")
        result = np.empty((count, self.targets))
        cdef double* out = <double*>address(result)
        memset(out, 0, count * self.targets * sizeof(double))
        if count * self.row_work <= BRIEF_WORK:
            self.add_to(X, out)
        else:
            with nogil:
                end_turn()
                self.add_to(X, out)
                await_turn()
        for i in range(count * self.targets):
            if not isfinite(out[i]):
                return None
        return result

    cdef void add_to(self, const double[:, ::1] X, double* out) noexcept nogil:
        add_sums(&self.entries, &X[0, 0], NULL, X.shape[0], self.columns, self.weights,
                 self.targets, out, self.targets)
