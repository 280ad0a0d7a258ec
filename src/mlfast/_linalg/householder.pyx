"""QR factorisations by Householder reflections, for tables whose covariance has lost its digits.

They look for Ctrl-C as they go, which LAPACK's cannot, and no bit depends on the threads.
"""

import numpy as np

from mlfast._linalg.serial.product cimport pieces
from mlfast._linalg.serial.qr cimport QR, begin_qr, reflect, reflect_columns, take_pivot
from mlfast._linalg.view cimport View
from mlfast._runtime.simd.micro_linear cimport PADDING, LinearKernels, RowTile
from mlfast._runtime.pool cimport checkpoint, parallel_for
from mlfast._data.table cimport SHARED_SIZE, active_kernels, row_stride
from mlfast._runtime.memory cimport zeros


cdef enum:
    TILE_VALUES = 1 << 16  # a tile of rows stays in L2 while every column is cleared from it,
    FEWEST_TILE_ROWS = 16  # unless so few would not pay for reading the root
    MOST_TILE_ROWS = 128


def triangular_root(blocks, Py_ssize_t n, Py_ssize_t targets=0):
    """Return the upper triangular R whose RᵀR is the sum of BᵀB over the matrices B in `blocks`.

    Their first `n` columns may be followed by `targets`. Each of those is then factored as if it
    were the only one, so they share one more row of R.
    """
    cdef const LinearKernels* kernels = active_kernels()
    cdef Py_ssize_t width = n + targets, stride = row_stride(width), first, i, j
    cdef Py_ssize_t height = min(max(TILE_VALUES // stride, FEWEST_TILE_ROWS), MOST_TILE_ROWS)
    cdef double[:, ::1] root = zeros(n + 1, stride), values = zeros(height, stride)
    cdef double spare[MOST_TILE_ROWS + PADDING]
    cdef RowTile tile = RowTile(&values[0, 0], 0, width, stride)
    cdef const double[:, :] rows
    for block in blocks:
        rows, first = block, 0
        if rows.shape[1] != width:
            raise ValueError("The blocks do not match the root.")
        with nogil:
            while first < rows.shape[0]:
                tile.count = min(height, rows.shape[0] - first)
                for i in range(tile.count):
                    for j in range(width):
                        values[i, j] = rows[first + i, j]
                kernels.add_root(&tile, n, &root[0, 0], spare)
                kernels.add_squares(&tile, n // PADDING * PADDING, &root[n, 0])
                first += tile.count
                checkpoint()
    result = np.triu(root[:, :width])
    np.sqrt(result[n], out=result[n])
    return result if targets else result[:n]


cdef inline Py_ssize_t columns_per_task(const QR* qr) noexcept nogil:
    return SHARED_SIZE // (qr.matrix.rows - qr.rank + 1) + 1


cdef void reflection_task(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef const QR* qr = <QR*>context
    cdef Py_ssize_t first = qr.rank + task * columns_per_task(qr)
    reflect_columns(qr, first, min(first + columns_per_task(qr), qr.matrix.columns))


cdef class PivotedQR:
    """matrix[:, order] = Q R, taking the longest remaining column first.

    What is left of a column counts as 0 once it is no longer than `noise`, which is one value or
    one for each column. Q has a column, and R a row, for each of the `rank` columns taken.
    """

    cdef readonly Py_ssize_t rank
    cdef readonly object order
    cdef object factors
    cdef double[:, ::1] columns  # each holds its part of R, and below that its reflection
    cdef double[::1] heads

    def __cinit__(self, matrix, noise, int threads):
        self.columns = self.factors = np.array(matrix.T, np.float64, order="C")
        cdef Py_ssize_t count = self.columns.shape[0], length = self.columns.shape[1]
        self.order = np.arange(count)
        self.heads = np.empty(count)
        cdef Py_ssize_t[::1] order = self.order
        cdef double[::1] squares = np.empty(count), floors = np.square(noise) * np.ones(count)
        if not (count and length):
            return
        cdef QR qr = QR(View(&self.columns[0, 0], length, count, 1, length), count, 0, &order[0],
                        &floors[0], &squares[0], &self.heads[0])
        with nogil:
            begin_qr(&qr)
            while take_pivot(&qr):
                parallel_for(
                    reflection_task, &qr, pieces(count - qr.rank, columns_per_task(&qr)), threads)
        self.rank = qr.rank

    def root(self):
        """Return R."""
        return np.triu(self.factors[:, : self.rank].T)

    def coordinates(self, rows):
        """Return rows @ Q."""
        return self.rotate(np.array(rows, np.float64, order="C"), False)[:, : self.rank]

    def combine(self, coordinates):
        """Return coordinates @ Qᵀ."""
        rows = np.zeros((len(coordinates), self.columns.shape[1]))
        rows[:, : self.rank] = coordinates
        return self.rotate(rows, True)

    cdef rotate(self, array, bint back):
        cdef double[:, ::1] rows = array
        cdef Py_ssize_t length = self.columns.shape[1], i, k, step
        if rows.shape[1] != length:
            raise ValueError("The rows do not match the factor.")
        with nogil:
            for i in range(rows.shape[0]):
                for step in range(self.rank):
                    k = self.rank - 1 - step if back else step
                    reflect(&rows[i, k], self.heads[k], &self.columns[k, k], length - k)
                checkpoint()
        return array
