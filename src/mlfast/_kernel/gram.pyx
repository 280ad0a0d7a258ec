"""The kernel matrix of a training set, as a solver sees it: square blocks, and products.

A `Gram` has scratch of its own, so each solve takes its own one. The data behind it is shared.
"""

import numpy as np

cimport cython

from mlfast._kernel.tiles.columns cimport Columns
from mlfast._kernel.tiles.points cimport Points
from mlfast._kernel.tiles.strips cimport STORE_FOR_SOLVER, SUM
from mlfast._kernel.tiles.sweep cimport square_side
from mlfast._runtime.pool cimport checkpoint

cdef enum:
    PACKED_VALUES = 1 << 23  # the most that sparse rows may take as dense panels: 64 MB


cdef class Gram:
    def product(self, const Py_ssize_t[::1] rows not None, const Py_ssize_t[::1] columns not None,
                const double[::1] weights not None):
        """Return K[rows, columns] @ weights. The columns are distinct."""
        cdef Py_ssize_t count = rows.shape[0], terms = columns.shape[0]
        result = np.zeros(count)
        if not count or not terms:
            return result
        both = np.concatenate([rows, columns])
        if weights.shape[0] != terms or not 0 <= both.min() <= both.max() < self.count:
            raise ValueError("The rows, the columns and the weights do not match the matrix.")
        cdef double[::1] out = result
        if self.gains_by_symmetry(count) and np.array_equal(rows, columns):
            self.add_own_product(&rows[0], count, &weights[0], &out[0])
        else:
            with nogil:
                self.add_product(&rows[0], count, &columns[0], &weights[0], terms, &out[0])
        return result

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        """Store K[rows, rows], with `stride` numbers from one row to the next."""
        raise NotImplementedError

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        """Add K[rows, columns] @ weights to `out`. The columns are distinct."""
        raise NotImplementedError

    cdef bint gains_by_symmetry(self, Py_ssize_t count) noexcept nogil:
        """Tell whether there is an `add_own_product`, in about half the time of `add_product`."""
        return False

    cdef int add_own_product(self, const Py_ssize_t* rows, Py_ssize_t count, const double* weights,
                             double* out) except -1 nogil:
        """Add K[rows, rows] @ weights to `out`."""
        raise NotImplementedError


cdef class ComputedGram(Gram):
    """Entries computed from the points when they are needed. A block has at most `width` rows."""

    def __init__(self, Points points not None, double error, Py_ssize_t width, int threads):
        self.count, self.single, self.error = points.count, points.layout.single, error
        self.points, self.threads, self.splits = points, threads, True
        self.columns = Columns(points, min(width, points.count))
        self.weights = Weights(points.layout, self.columns.capacity, 1)
        self.sweep = Sweep(points, self.columns, self.weights, threads)

    def skip_below(self, double cutoff, double reach, Boxes boxes not None):
        """Take as 0 the tiles beyond `reach`, where the entries are below `cutoff`.

        That saves time when the rows and the columns are in ascending order.
        """
        self.sweep.skip_beyond(reach, boxes, boxes)
        self.cutoff, self.reach, self.boxes, self.splits = cutoff, reach, boxes, False

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        if count > self.columns.capacity:
            raise ValueError("The block is wider than the operator.")
        self.columns.pack(rows, count, self.threads)
        return self.sweep.run(rows, count, STORE_FOR_SOLVER, out, stride, True)

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t start = 0
        while start < terms:
            self.columns.pack(columns + start, min(terms - start, self.columns.capacity),
                              self.threads)
            self.weights.fill(weights + start, self.columns.count)
            self.sweep.run(rows, count, SUM, out, 1, False)
            start += self.columns.count
        return 0

    cdef bint gains_by_symmetry(self, Py_ssize_t count) noexcept nogil:
        return square_side(self.points, count) and (
            not self.points.layout.reads_stored
            or count * self.points.layout.features <= PACKED_VALUES)

    cdef int add_own_product(self, const Py_ssize_t* rows, Py_ssize_t count, const double* weights,
                             double* out) except -1 nogil:
        with gil:
            return own_product(self, rows, count, weights, out)


cdef int own_product(ComputedGram gram, const Py_ssize_t* rows, Py_ssize_t count,
                     const double* weights, double* out) except -1:
    cdef Sweep sweep = Sweep(gram.points, Columns(gram.points, count),
                             Weights(gram.points.layout, count, 1), gram.threads)
    if gram.boxes is not None:
        sweep.skip_beyond(gram.reach, gram.boxes, gram.boxes)
    with nogil:
        sweep.columns.pack(rows, count, gram.threads)
        sweep.weights.fill(weights, count)
    return sweep.run_symmetric(out)


@cython.final
cdef class StoredGram(Gram):
    """Entries read from a symmetric matrix."""

    cdef const double[:, ::1] matrix

    def __init__(self, const double[:, ::1] matrix not None, double error):
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError("A kernel matrix must be square.")
        self.count, self.single, self.error = matrix.shape[0], False, error
        self.matrix, self.threads = matrix, 1

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        cdef Py_ssize_t i, j
        for i in range(count):
            for j in range(count):
                (<double*>out)[i * stride + j] = self.matrix[rows[i], rows[j]]
        return 0

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t i, j
        for j in range(terms):
            for i in range(count):
                out[i] += weights[j] * self.matrix[columns[j], rows[i]]
            checkpoint()
        return 0
