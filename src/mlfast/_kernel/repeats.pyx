"""Find the rows that repeat, by a hash that is the same for a dense row and its sparse form."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    CHUNK_VALUES = 1 << 16  # a chunk of rows takes about 50 µs

cdef struct Table:
    const char* values
    const int32_t* indices
    const int64_t* starts  # NULL for dense rows
    Py_ssize_t rows, features, itemsize, rows_per_chunk
    const double* labels
    uint64_t* hashes


cdef inline uint64_t scramble(double value, uint64_t place) noexcept nogil:
    """Hash one entry. A zero gives 0, so that it does not matter whether it is stored."""
    cdef uint64_t bits
    value += 0.0  # -0 becomes 0
    memcpy(&bits, &value, sizeof(bits))
    bits = (bits ^ bits >> 32) * ((2 * place + 1) * 0x9E3779B97F4A7C15ULL)
    return bits ^ bits >> 29


cdef inline Py_ssize_t start_of(const Table* table, Py_ssize_t row) noexcept nogil:
    return row * table.features if table.starts == NULL else table.starts[row]


cdef void hash_rows(const Table* table, Py_ssize_t first, const floating* values) noexcept nogil:
    cdef Py_ssize_t i, k, start
    cdef uint64_t total
    for i in range(first, min(first + table.rows_per_chunk, table.rows)):
        start, total = start_of(table, i), scramble(table.labels[i], table.features)
        for k in range(start, start_of(table, i + 1)):
            total += scramble(values[k], k - start if table.starts == NULL else table.indices[k])
        table.hashes[i] = (total ^ total >> 31) * 0xD6E8FEB86659FD93ULL


cdef void hash_task(void* context, Py_ssize_t chunk, int slot) noexcept nogil:
    cdef Table* table = <Table*>context
    if table.itemsize == 4:
        hash_rows(table, chunk * table.rows_per_chunk, <const float*>table.values)
    else:
        hash_rows(table, chunk * table.rows_per_chunk, <const double*>table.values)


cdef bint same(const Table* table, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t a = start_of(table, i), b = start_of(table, j)
    cdef Py_ssize_t count = start_of(table, i + 1) - a, size = table.itemsize
    return (
        table.hashes[i] == table.hashes[j] and table.labels[i] == table.labels[j]
        and count == start_of(table, j + 1) - b
        and memcmp(table.values + a * size, table.values + b * size, count * size) == 0
        and (table.starts == NULL or memcmp(table.indices + a, table.indices + b, count * 4) == 0)
    )


def group_repeats(X, const double[::1] labels not None, const Py_ssize_t[::1] rows not None,
                  int threads):
    """Return `rows` in the order of their hashes, and where each run of equal ones starts in it.

    Rows are equal if their values and their labels are. The order looks random, and depends
    neither on the order of the rows in X nor on how often each occurs.
    """
    cdef Table table
    table.rows, table.features = X.shape
    if not 0 < table.rows == labels.shape[0]:
        raise ValueError("There must be one label for each row.")
    values, hashes = X if isinstance(X, np.ndarray) else X.data, np.empty(table.rows, np.uint64)
    table.values, table.itemsize, table.starts = address(values), values.itemsize, NULL
    table.labels, table.hashes = &labels[0], <uint64_t*>address(hashes)
    if values is not X:
        indices, indptr = X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64)
        table.indices, table.starts = <int32_t*>address(indices), <int64_t*>address(indptr)
    table.rows_per_chunk = CHUNK_VALUES * table.rows // (values.size + table.rows) + 1
    with nogil:
        parallel_for(hash_task, &table, (table.rows - 1) // table.rows_per_chunk + 1, threads)
    # With the row number in the low bits, a plain sort does the work of a stable argsort.
    low_bits = np.uint64((1 << (<object>table.rows).bit_length()) - 1)
    chosen = np.asarray(rows)
    keys = np.sort(hashes[chosen] & ~low_bits | chosen.astype(np.uint64))
    order = (keys & low_bits).astype(np.intp)
    starts = np.empty(len(order), np.intp)
    cdef const Py_ssize_t[::1] ordered = order
    cdef Py_ssize_t[::1] found = starts
    cdef Py_ssize_t i, count = 0
    with nogil:
        for i in range(ordered.shape[0]):
            found[count] = i
            count += i == 0 or not same(&table, ordered[i - 1], ordered[i])
    return order, starts[:count]
