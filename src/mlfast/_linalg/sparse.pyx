"""The product of a CSR matrix and a dense one, on the pool. A task sums whole rows, in order."""

import numpy as np

from mlfast._data.table cimport Table, row_start, stored_column, stored_value
from mlfast._runtime.pool cimport parallel_for
from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile

cdef enum:
    TASK_VALUES = 1 << 15  # stored values in a task: about 30 µs


cdef class Product:
    cdef Table left
    cdef const double[:, ::1] right
    cdef double[:, ::1] out
    cdef const Py_ssize_t[::1] edges

    cdef void fill(self, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t width = self.right.shape[1], start, end, i, j, k
        cdef RowTile right = RowTile(<double*>&self.right[0, 0], self.right.shape[0], width, width)
        cdef bint in_vectors = width >= PADDING and not (self.left.long_indices or self.left.single)
        cdef double total
        for i in range(self.edges[task], self.edges[task + 1]):
            start, end = row_start(self.left, i), row_start(self.left, i + 1)
            if in_vectors and start < end:
                self.left.kernels.combine_sparse(&right, &self.left.values64[start],
                                                 &self.left.indices32[start], end - start,
                                                 &self.out[i, 0])
                continue
            for j in range(width):
                total = 0
                for k in range(start, end):
                    total += stored_value(self.left, k) * self.right[stored_column(self.left, k), j]
                self.out[i, j] = total


cdef void fill_rows(void* product, Py_ssize_t task, int slot) noexcept nogil:
    (<Product>product).fill(task)


def sparse_product(left, right, int threads, out=None):
    """Return left @ right, in `out` if that is given. Only `left` may be in float32."""
    cdef Product product = Product()
    shape = left.shape[0], right.shape[1]
    out = np.empty(shape) if out is None else out
    product.left, product.out = Table(left, None, None, 1), out
    product.right = np.ascontiguousarray(right)
    if left.shape[1] != len(right) or out.shape != shape:
        raise ValueError("The factors and the output do not match.")
    if not left.nnz:
        out[:] = 0
        return out
    starts = np.arange(0, left.nnz + 1, TASK_VALUES, left.indptr.dtype)
    product.edges = np.append(left.indptr.searchsorted(starts), shape[0])
    with nogil:
        parallel_for(fill_rows, <void*>product, product.edges.shape[0] - 1, threads)
    return out
