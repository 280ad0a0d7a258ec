"""The product of a CSR matrix and a dense one, on the pool. A task sums whole rows, in order."""

import numpy as np

cimport cython

from mlfast._data.rows import as_doubles

from mlfast._data.table cimport Table, row_start, stored_column, stored_value
from mlfast._linalg.sparse_rows cimport row_dot
from mlfast._runtime.pool cimport parallel_for
from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile

cdef enum:
    TASK_VALUES = 1 << 15  # stored values in a task, for a narrow product: about 30 µs


@cython.final
cdef class Product:
    cdef Table left
    cdef const double[:, ::1] right
    cdef const double[::1] offset
    cdef double[:, ::1] out
    cdef const Py_ssize_t[::1] edges

    cdef void fill(self, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t width = self.right.shape[1], start, end, i, j
        cdef RowTile right = RowTile(<double*>&self.right[0, 0], self.right.shape[0], width, width)
        cdef bint in_vectors = width >= PADDING and not self.left.long_indices
        for i in range(self.edges[task], self.edges[task + 1]):
            start, end = row_start(self.left, i), row_start(self.left, i + 1)
            if width == 1:
                self.out[i, 0] = row_dot(self.left, i, right.values) + self.offset[0]
            elif in_vectors and start < end:
                self.left.kernels.combine_sparse(&right, &self.left.values64[start],
                                                 &self.left.indices32[start], end - start,
                                                 &self.out[i, 0])
                for j in range(width):
                    self.out[i, j] += self.offset[j]
            else:
                for j in range(0, width, 4):
                    self.fill_four(i, start, end, j)

    cdef inline void fill_four(
        self, Py_ssize_t row, Py_ssize_t start, Py_ssize_t end, Py_ssize_t left
    ) noexcept nogil:
        """Sum four columns side by side. The last one stands in for any that are past the end."""
        cdef Py_ssize_t[4] columns
        cdef double[4] sums = [0, 0, 0, 0]
        cdef const double* factors
        cdef Py_ssize_t j, k
        for j in range(4):
            columns[j] = min(left + j, self.right.shape[1] - 1)
        for k in range(start, end):
            factors = &self.right[stored_column(self.left, k), 0]
            for j in range(4):
                sums[j] += stored_value(self.left, k) * factors[columns[j]]
        for j in range(4):
            self.out[row, columns[j]] = sums[j] + self.offset[columns[j]]


cdef void fill_rows(void* product, Py_ssize_t task, int slot) noexcept nogil:
    (<Product>product).fill(task)


def sparse_product(left, right, int threads, out=None, offset=0.0):
    """Return left @ right + offset, in `out` if that is given. Only `left` may be in float32."""
    cdef Product product = Product()
    cdef Py_ssize_t rows = left.shape[0], width = right.shape[1]
    out = np.empty((rows, width)) if out is None else out
    product.left = Table(as_doubles(left) if width >= PADDING else left, None, None, 1)
    product.right, product.out = np.ascontiguousarray(right), out
    product.offset = np.full(width, offset, float)
    if left.shape[1] != len(right) or out.shape != (rows, width):
        raise ValueError("The factors and the output do not match.")
    if not product.left.n_values:
        out[:] = offset
        return out
    step = TASK_VALUES * PADDING // max(width, PADDING) + 1
    starts = np.arange(0, product.left.n_values + 1, step, left.indptr.dtype)
    product.edges = np.append(left.indptr.searchsorted(starts), rows)
    with nogil:
        parallel_for(fill_rows, <void*>product, product.edges.shape[0] - 1, threads)
    return out
