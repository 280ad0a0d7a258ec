"""The mean products of a sparse table's columns, from its stored values alone.

The rows are added one by one, so each sum keeps what rounding takes from it.
"""

import numpy as np

from mlfast._data.table cimport (
    Table, add_exactly, row_start, row_weight, stored_column, stored_value)
from mlfast._runtime.pool cimport checkpoint


def mean_products(Table table not None):
    """Return the means of the columns, and those of their products.

    Those have a row for each feature, and one for the targets' squares. X is canonical CSR, and any
    y is in float64.
    """
    cdef Py_ssize_t n = table.n_features, width = n + table.n_targets, i, j, k, other
    if not table.sparse or table.single_targets:
        raise ValueError("The table must be sparse, with targets in float64.")
    # Pairs: each row of the upper triangle, from its diagonal on; the squares; the sums.
    cdef double[::1] pairs = np.zeros(2 * (row_offset(n, width) + 2 * width))
    cdef double* squares = &pairs[2 * (row_offset(n, width) + n)]
    cdef double* sums = &pairs[2 * (row_offset(n, width) + width)]
    cdef double* row
    cdef double[2] total = [0, 0]
    cdef double weight, weighted
    means, products = np.empty(width), np.zeros((n + 1, width))
    cdef double[::1] mean = means
    cdef double[:, ::1] out = products
    with nogil:
        for i in range(table.n_rows):
            if i % 256 == 0:
                checkpoint()
            weight = row_weight(table, i)
            if not weight:
                continue
            add_exactly(total, weight)
            for k in range(row_start(table, i), row_start(table, i + 1)):
                j = stored_column(table, k)
                weighted = weight * stored_value(table, k)
                add_exactly(sums + 2 * j, weighted)
                row = &pairs[2 * row_offset(j, width)]
                for other in range(k, row_start(table, i + 1)):
                    add_exactly(row + 2 * stored_column(table, other),
                                weighted * stored_value(table, other))
                for other in range(n, width):
                    add_exactly(row + 2 * other, weighted * table.y64[i, other - n])
            for j in range(n, width):
                weighted = weight * table.y64[i, j - n]
                add_exactly(sums + 2 * j, weighted)
                add_exactly(squares + 2 * (j - n), weighted * table.y64[i, j - n])
        weight = total[0] + total[1]
        for i in range(n + 1):
            row = &pairs[2 * row_offset(i, width)]
            for j in range(i, width):
                out[i, j] = (row[2 * j] + row[2 * j + 1]) / weight
                if j < n:
                    out[j, i] = out[i, j]
        for j in range(width):
            mean[j] = (sums[2 * j] + sums[2 * j + 1]) / weight
    return means, products


cdef inline Py_ssize_t row_offset(Py_ssize_t row, Py_ssize_t width) noexcept nogil:
    """Return where a row of the triangle would have its column 0."""
    return row * width - row * (row + 1) // 2
