"""Passes over a table's standardised rows a = ((x − centre) scale, 1), which are never stored.

A part's sums hold a few totals, then vectors Σ factor a, three for each score, and then the upper
triangles of square blocks Σ curvature aᵀa.
"""

import numpy as np

from mlfast._data.table cimport VALUE_WORK, padded, row_stride, row_weight
from mlfast._runtime.memory cimport scratch, zeros
from mlfast._runtime.simd.micro_linear cimport PADDING
from mlfast._loss.losses cimport TILE_ROWS

cdef enum:
    TILE_VALUES = 1 << 16  # a tile of more would not stay in L2


cdef class StandardRows(Pass):
    """What such passes share. A subclass adds each tile's part to the sums."""

    cdef int prepare(
        self, Table table, centre, scale, Py_ssize_t scores, Py_ssize_t blocks, double row_work
    ) except -1:
        """`row_work` counts a row's multiply-adds beyond those on its features.

        With None for `centre`, the caller fills that and the scale in.
        """
        cdef Py_ssize_t n = table.n_features
        if table.n_targets > 1:
            raise ValueError("The table has more than one target.")
        self.width = n + 1
        self.stride = row_stride(n + 1)
        self.scores = scores
        self.blocks = blocks
        row_work += n * (VALUE_WORK + 4.0 * scores + n / 2.0 * (blocks > 0))
        self.plan(table, min(TILE_ROWS, padded(1 + TILE_VALUES // self.stride)), row_work,
                  self.block_start(blocks), 4, 1)
        self.threads = <int>min(self.threads, self.parts)
        self.sums = zeros(self.parts, self.part_size)
        self.tiles = scratch(self.threads, 2 * padded(self.tile_rows) * self.stride)
        self.spare = scratch(self.threads, self.stride)
        frame = zeros(3, self.stride)
        if centre is not None:
            np.asarray(frame)[:2, :n] = centre, scale
        self.centre, self.scale, self.ones = frame[0], frame[1], frame[2]
        self.ones[n] = 1
        self.in_place = (
            n > 0 and not table.sparse and not table.single and table.X64.strides[0] > 0
            and table.X64.strides[1] == sizeof(double))
        return 0

    cdef Py_ssize_t block_start(self, Py_ssize_t block) noexcept nogil:
        """A block is a square, and then the curvature that it has saved up."""
        cdef Py_ssize_t size = padded(self.width) * self.stride + PADDING
        return PADDING + 3 * self.scores * self.stride + block * size

    cdef RowTile load(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, int slot, double* codes,
        double* weights,
    ) noexcept nogil:
        """Return the standardised rows that have weight. A part's first tile clears its sums."""
        cdef Py_ssize_t n = self.width - 1, end = n + self.table.n_targets, i
        cdef RowTile tile = RowTile(&self.tiles[slot, 0], 0, self.width, self.stride)
        cdef RowTile rows = tile
        if first == part * self.table.n_rows // self.parts:
            for i in range(self.used):
                self.sums[part, i] = 0
        # Whole vectors pass the end of a row, so the table's last rows are copied.
        cdef bint in_place = (self.in_place and self.table.selected == NULL
                              and first + count + PADDING <= self.table.n_rows)
        if in_place:
            for i in range(count):
                weights[i] = row_weight(self.table, first + i)
                in_place &= weights[i] > 0
        if in_place:
            rows.values = <double*>&self.table.X64[first, 0]
            rows.stride = self.table.X64.strides[0] // <Py_ssize_t>sizeof(double)
            self.table.copy_rows(first, count, n, end, codes, 1, 0)
        else:
            count = self.table.load(first, count, 0, end, tile.values, self.stride, 1, weights)
            for i in range(count):
                codes[i] = tile.values[i * self.stride + n]
        for i in range(count, padded(count)):
            weights[i] = 0
        tile.count = count
        self.table.kernels.standardise(&rows, &tile, &self.centre[0], &self.scale[0], &self.ones[0])
        return tile

    cdef void add_sums(
        self, const RowTile* tile, const double* factors, Py_ssize_t part, Py_ssize_t vector,
        int slot,
    ) noexcept nogil:
        cdef Py_ssize_t j
        self.table.kernels.combine(tile, factors, &self.spare[slot, 0])
        for j in range(self.width):
            self.sums[part, PADDING + vector * self.stride + j] += self.spare[slot, j]

    cdef void add_block(
        self, const RowTile* tile, const double* curvatures, const double* factors,
        double threshold, Py_ssize_t part, Py_ssize_t block, int slot,
    ) noexcept nogil:
        """Add Σ curvature aᵀa.

        With `factors`, the curvatures are multiplied by those and saved up, and a row is taken
        only when the savings pass the threshold.
        """
        cdef RowTile chosen = RowTile(
            &self.tiles[slot, padded(self.tile_rows) * self.stride], 0, self.width, self.stride)
        cdef Py_ssize_t[TILE_ROWS] rows
        cdef double[TILE_ROWS] weights
        cdef double saved = self.sums[part, self.block_start(block + 1) - 1]
        cdef Py_ssize_t count = 0, i
        for i in range(tile.count):
            if not factors:  # no branch, for the hinge's curvature is 0 at random
                rows[count] = i
                weights[count] = curvatures[i]
                count += curvatures[i] > 0
                continue
            saved += curvatures[i] * factors[i]
            if saved > threshold:
                rows[count] = i
                weights[count] = saved
                saved = 0
                count += 1
        self.sums[part, self.block_start(block + 1) - 1] = saved
        if count:
            chosen.count = count
            self.table.kernels.gather(tile, rows, weights, &chosen)
            self.table.kernels.add_scatter(
                &chosen, chosen.width, 0, &self.sums[part, self.block_start(block)])

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.used):
            self.sums[part, j] += self.sums[other, j]

    cdef int store(self, double[:, ::1] vectors, const double[:, :] theta) except -1:
        """Copy θ's columns into padded rows."""
        cdef Py_ssize_t a, j
        if theta is None or theta.shape[0] != self.width or theta.shape[1] != self.scores:
            raise ValueError("The coefficients do not match the table.")
        for a in range(self.scores):
            for j in range(self.width):
                vectors[a, j] = theta[j, a]
        return 0

    cdef tuple add_up(self, Py_ssize_t vectors, bint blocks):
        """Run the pass. Return the totals, the first vectors as columns, and any blocks."""
        cdef Py_ssize_t p = self.width, end = PADDING + vectors * self.stride
        self.used = self.part_size if blocks else end
        self.run_with_gil()
        sums = np.asarray(self.sums[0, :self.used]) / self.table.weight_scale
        columns = sums[PADDING:end].reshape(vectors, self.stride)[:, :p].T
        if not blocks:
            return sums[:PADDING], columns, None
        squares = sums[self.block_start(0):].reshape(self.blocks, -1)[:, :p * self.stride]
        return sums[:PADDING], columns, squares.reshape(self.blocks, p, -1)[:, :, :p]


cdef class DenseRows(StandardRows):
    """Products with the rows of a table without weights, for one score. `block` needs `square`."""

    cdef double[:, ::1] theta
    cdef double[::1] out
    cdef const double[::1] factors
    cdef int power  # of the values that the factors multiply: 0 for themselves, -1 for no sum

    def __cinit__(self, Table table not None, centre, scale, bint square):
        if table.weighted:
            raise ValueError("The table has weights.")
        self.prepare(table, centre, scale, 1, square, 0)
        self.theta = zeros(1, self.stride)

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef double[TILE_ROWS] weights, values
        cdef RowTile tile = self.load(first, count, part, slot, values, weights)
        cdef Py_ssize_t i
        if self.power < 0:
            self.table.kernels.multiply(&tile, &self.theta[0, 0], values)
            for i in range(count):
                self.out[first + i] = values[i]
            return
        if self.power:
            self.table.kernels.take_powers(&tile, self.power == 2)
        if self.blocks and self.used == self.part_size:
            self.add_block(&tile, &self.factors[first], NULL, 0, part, 0, slot)
        else:
            self.add_sums(&tile, &self.factors[first], part, 0, slot)

    cdef const double[::1] by_row(self, const double[::1] values):
        if values is None or values.shape[0] != self.table.n_rows:
            raise ValueError("The factors do not match the table.")
        return values

    def multiply(self, theta):
        """Return aθ for each row."""
        self.store(self.theta, theta)
        self.out = scores = np.empty(self.table.n_rows)
        self.power = -1
        self.add_up(0, False)
        return scores

    def combine(self, factors, int power=0):
        """Return Σ factor a as a column, or with a `power` of 1 or 2, Σ factor |a|^power."""
        self.factors = self.by_row(factors)
        self.power = max(power, 0)
        return self.add_up(1, False)[1]

    def block(self, curvatures):
        """Return Σ curvature aᵀa as a stack of one block."""
        if not self.blocks:
            raise ValueError("These rows have no room for a block.")
        self.factors = self.by_row(curvatures)
        self.power = 0
        return self.add_up(0, True)[2]
