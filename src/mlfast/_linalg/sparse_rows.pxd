"""One row of a sparse table against a dense vector. The types are chosen once for each row."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from mlfast._data.table cimport Table, row_start

ctypedef fused index:
    int32_t
    int64_t


cdef inline double gather(
    const floating* values, const index* columns, Py_ssize_t count, const double* vector
) noexcept nogil:
    cdef double first = 0, second = 0, third = 0, fourth = 0  # four chains of additions overlap
    cdef Py_ssize_t k
    for k in range(0, count - 3, 4):
        first += values[k] * vector[columns[k]]
        second += values[k + 1] * vector[columns[k + 1]]
        third += values[k + 2] * vector[columns[k + 2]]
        fourth += values[k + 3] * vector[columns[k + 3]]
    for k in range(count & ~3, count):
        first += values[k] * vector[columns[k]]
    return (first + second) + (third + fourth)


cdef inline void scatter(
    const floating* values, const index* columns, Py_ssize_t count, double factor, double* vector
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        vector[columns[k]] += factor * values[k]


cdef inline double row_dot(Table table, Py_ssize_t row, const double* vector) noexcept nogil:
    """Return row · vector."""
    cdef Py_ssize_t k = row_start(table, row), count = row_start(table, row + 1) - k
    if not count:
        return 0
    if table.single and table.long_indices:
        return gather(&table.values32[k], &table.indices64[k], count, vector)
    if table.single:
        return gather(&table.values32[k], &table.indices32[k], count, vector)
    if table.long_indices:
        return gather(&table.values64[k], &table.indices64[k], count, vector)
    return gather(&table.values64[k], &table.indices32[k], count, vector)


cdef inline void add_row(Table table, Py_ssize_t row, double factor, double* vector) noexcept nogil:
    """vector += factor × row."""
    cdef Py_ssize_t k = row_start(table, row), count = row_start(table, row + 1) - k
    if not count:
        return
    if table.single and table.long_indices:
        scatter(&table.values32[k], &table.indices64[k], count, factor, vector)
    elif table.single:
        scatter(&table.values32[k], &table.indices32[k], count, factor, vector)
    elif table.long_indices:
        scatter(&table.values64[k], &table.indices64[k], count, factor, vector)
    else:
        scatter(&table.values64[k], &table.indices32[k], count, factor, vector)
