"""QR factorisations by Householder reflections, for tables whose covariance has lost its digits.

They look for Ctrl-C as they go, which LAPACK's cannot, and no bit depends on the threads.
"""

import numpy as np

from libc.string cimport memset

from mlfast._runtime.simd.micro_linear cimport PADDING, LinearKernels, RowTile
from mlfast._runtime.pool cimport checkpoint, parallel_for
from mlfast._data.table cimport SHARED_SIZE, active_kernels, dot, row_stride
from mlfast._runtime.memory cimport zeros


cdef enum:
    TILE_VALUES = 1 << 16  # a tile of rows stays in L2 while every column is cleared from it,
    FEWEST_TILE_ROWS = 16  # unless so few would not pay for reading the root
    MOST_TILE_ROWS = 128


def triangular_root(blocks, Py_ssize_t width):
    """Return the upper triangular R whose RᵀR is the sum of BᵀB over the matrices B in `blocks`."""
    cdef const LinearKernels* kernels = active_kernels()
    cdef Py_ssize_t stride = row_stride(width), first, i, j
    cdef Py_ssize_t height = min(max(TILE_VALUES // stride, FEWEST_TILE_ROWS), MOST_TILE_ROWS)
    cdef double[:, ::1] root = zeros(width, stride), values = zeros(height, stride)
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
                kernels.add_root(&tile, &root[0, 0], spare)
                first += tile.count
                checkpoint()
    return np.triu(root[:, :width])


cdef struct Step:
    double* columns  # those after the pivot, from the pivot's row down
    double* squares  # of what is left of each below that row
    const double* floors  # for those
    Py_ssize_t count, length, stride, per_task
    const double* mirror
    double head


cdef void reflect_columns(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef const Step* step = <Step*>context
    cdef double* column
    cdef Py_ssize_t j
    for j in range(task * step.per_task, min((task + 1) * step.per_task, step.count)):
        column = step.columns + j * step.stride
        reflect(column, step.head, step.mirror, step.length)
        step.squares[j] = dot(column + 1, column + 1, step.length - 1)
        if step.squares[j] <= step.floors[j]:
            step.squares[j] = 0
            memset(column + 1, 0, (step.length - 1) * sizeof(double))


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
        cdef Py_ssize_t count = self.columns.shape[0], length = self.columns.shape[1], j, k, pivot
        self.order, self.heads = np.arange(count), np.empty(count)
        cdef Py_ssize_t[::1] order = self.order
        cdef double[::1] squares = np.einsum("ij,ij->i", self.factors, self.factors)
        cdef double[::1] floors = np.square(noise) * np.ones(count)
        for j in range(count):
            if squares[j] <= floors[j]:
                squares[j] = self.factors[j] = 0
        with nogil:
            for k in range(min(count, length)):
                pivot = k
                for j in range(k + 1, count):
                    if squares[j] > squares[pivot]:
                        pivot = j
                if not squares[pivot] > 0:
                    break
                order[k], order[pivot] = order[pivot], order[k]
                for j in range(length):
                    self.columns[k, j], self.columns[pivot, j] = (
                        self.columns[pivot, j], self.columns[k, j])
                squares[k], squares[pivot] = squares[pivot], squares[k]
                floors[k], floors[pivot] = floors[pivot], floors[k]
                self.take_column(&squares[k], &floors[k], threads)

    cdef int take_column(self, double* squares, const double* floors, int threads) except -1 nogil:
        """Reflect the next column onto its diagonal, and the later ones likewise."""
        cdef Py_ssize_t k = self.rank, stride = self.columns.shape[1], length = stride - k
        cdef double* mirror = &self.columns[k, k]
        self.heads[k] = make_mirror(mirror, squares[0], length)
        self.rank += 1
        cdef Step step = Step(mirror + stride, squares + 1, floors + 1,
                              self.columns.shape[0] - self.rank, length, stride,
                              SHARED_SIZE // length + 1, mirror, self.heads[k])
        return parallel_for(
            reflect_columns, &step, (step.count + step.per_task - 1) // step.per_task, threads)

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
