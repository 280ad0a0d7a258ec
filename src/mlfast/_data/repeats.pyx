"""Find the rows that repeat, and share a merged row's coefficient out among its copies again.

Rows are found by a hash that is the same for a dense row and its sparse form.
"""

import numpy as np

cimport cython
from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport parallel_for_with_gil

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


cdef bint equal_values(const floating* a, const floating* b, Py_ssize_t count) noexcept nogil:
    """As in the hash, -0 equals 0, and a NaN equals its copy."""
    cdef Py_ssize_t k
    if memcmp(a, b, count * sizeof(floating)) == 0:
        return True
    for k in range(count):
        if a[k] != b[k] and memcmp(a + k, b + k, sizeof(floating)):
            return False
    return True


cdef bint same(const Table* table, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t a = start_of(table, i), b = start_of(table, j)
    cdef Py_ssize_t count = start_of(table, i + 1) - a
    if (table.hashes[i] != table.hashes[j] or table.labels[i] != table.labels[j]
            or count != start_of(table, j + 1) - b):
        return False
    if table.starts != NULL and memcmp(table.indices + a, table.indices + b, count * 4):
        return False
    if table.itemsize == 4:
        return equal_values(<const float*>table.values + a, <const float*>table.values + b, count)
    return equal_values(<const double*>table.values + a, <const double*>table.values + b, count)


cdef uint64_t bits_for(Py_ssize_t rows) noexcept nogil:
    """Return the low bits of a key. With the row number in them, any sort is a stable one."""
    cdef uint64_t bits = 1
    while bits < <uint64_t>rows:
        bits = 2 * bits + 1
    return bits


cdef void join_copies(const Table* table, const uint64_t* keys, Py_ssize_t count,
                      uint64_t low_bits, Copies* copies) noexcept nogil:
    """Go through the sorted keys. With no table, every row is distinct."""
    cdef Py_ssize_t i, row, group, first_alike = 0
    copies.count = 0
    for i in range(count):
        row = keys[i] & low_bits
        if i == 0 or table == NULL or (keys[i] ^ keys[i - 1]) & ~low_bits:
            first_alike = copies.count
        # Unequal rows of small integers often share a hash, so try each that has this one.
        group = first_alike
        while group < copies.count and not same(table, copies.firsts[group], row):
            group += 1
        if group == copies.count:
            copies.firsts[group] = row
            copies.count += 1
        copies.groups[row] = group


cdef void find_few_copies(const double* X, Py_ssize_t rows, Py_ssize_t features,
                          const double* labels, uint64_t* workspace, Copies* copies) noexcept nogil:
    """Do as `Repeats`, without the GIL, for up to a few thousand contiguous rows."""
    cdef uint64_t* hashes = workspace
    cdef uint64_t* keys = hashes + rows
    cdef uint64_t* starts = keys + rows
    cdef Table table = Table(
        <const char*>X, NULL, NULL, rows, features, sizeof(double), rows, labels, hashes)
    cdef uint64_t low_bits = bits_for(rows), buckets = 2 * rows, key
    cdef Py_ssize_t i, place
    hash_rows(&table, 0, X)
    # Hashes are spread evenly, so a sort into buckets leaves little for insertion to do.
    memset(starts, 0, (buckets + 1) * sizeof(uint64_t))
    for i in range(rows):
        starts[((hashes[i] >> 32) * buckets >> 32) + 1] += 1
    for i in range(2 * rows):
        starts[i + 1] += starts[i]
    for i in range(rows):
        place = (hashes[i] >> 32) * buckets >> 32
        keys[starts[place]] = hashes[i] & ~low_bits | i
        starts[place] += 1
    for i in range(rows):
        key = keys[i]
        place = i
        while place and keys[place - 1] > key:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key
    join_copies(&table, keys, rows, low_bits, copies)


@cython.final
cdef class Repeats:
    """The distinct (row, label) pairs among the rows of X that have weight, by their hashes.

    That order looks random. It does not depend on how often each occurs nor, unless hashes tie, on
    the order of the rows in X. With None for X, every row is distinct and keeps its place.

    `first` is the row at which each first occurs, and `group` gives each row's index in it, or -1.
    """

    cdef readonly object first, group
    cdef Py_ssize_t[::1] firsts, groups
    cdef Py_ssize_t count

    def __cinit__(self, X, const double[::1] labels not None, const double[::1] weights not None,
                  int threads):
        cdef Py_ssize_t i, used = 0, size = labels.shape[0]
        if not 0 < size == weights.shape[0] == (size if X is None else X.shape[0]):
            raise ValueError("There must be one label and one weight for each row.")
        self.firsts = self.first = np.empty(size, np.intp)
        self.groups = self.group = np.empty(size, np.intp)
        sortable = np.empty(size, np.uint64)
        cdef uint64_t[::1] keys = sortable, hashes = np.empty(size, np.uint64)
        cdef bint merges = X is not None
        cdef list arrays = []
        cdef Table table
        if merges:
            table = table_of(X, &labels[0], &hashes[0], arrays)
        cdef uint64_t low_bits = bits_for(size)
        cdef Copies copies = Copies(0, &self.firsts[0], &self.groups[0])
        if merges:
            parallel_for_with_gil(hash_task, &table, (size - 1) // table.rows_per_chunk + 1,
                                  threads)
        for i in range(size):
            self.groups[i], keys[used] = -1, (hashes[i] & ~low_bits if merges else 0) | i
            used += weights[i] != 0
        sortable[:used].sort()
        with nogil:
            join_copies(&table if merges else NULL, &keys[0], used, low_bits, &copies)
        self.count = copies.count
        self.first = self.first[: self.count]

    def totals(self, const double[::1] weights not None):
        """Return the total of `weights` over the copies of each distinct row."""
        if weights.shape[0] != self.groups.shape[0]:
            raise ValueError("There must be one weight for each row.")
        result = np.empty(self.count + 1)  # NumPy's zeros would hand over the GIL
        cdef double[::1] sums = result
        sums[:] = 0
        cdef Py_ssize_t i
        for i in range(weights.shape[0]):
            sums[self.groups[i] + 1] += weights[i]
        return result[1:]

    def spread(self, const double[:, ::1] coefs not None, const double[::1] bounds not None):
        """Share out coefficients, a column for each distinct row, among the rows of X.

        Earlier copies fill up to their `bounds` first, which keeps the support small. Return the
        rows that get any, ascending, and their columns.
        """
        if coefs.shape[1] != self.count:
            raise ValueError("There must be one column for each distinct row.")
        cdef const double[::1] totals = self.totals(bounds)
        cdef double[::1] largest = np.empty(self.count), given = np.empty(self.count)
        cdef double[::1] before = np.empty(bounds.shape[0])
        support = np.empty(bounds.shape[0], np.intp)
        cdef Py_ssize_t[::1] rows = support
        cdef Py_ssize_t i, j, k, found = 0
        with nogil:
            largest[:] = 0
            given[:] = 0
            for k in range(coefs.shape[0]):
                for j in range(self.count):
                    largest[j] = max(largest[j], fabs(coefs[k, j]))
            for i in range(bounds.shape[0]):
                j = self.groups[i]
                if j >= 0 and bounds[i] > 0 and (given[j] < largest[j] or largest[j] >= totals[j]):
                    rows[found], before[found] = i, given[j]
                    given[j] += bounds[i]
                    found += 1
        result = np.empty((coefs.shape[0], found))
        cdef double[:, ::1] shares = result
        with nogil:
            for k in range(coefs.shape[0]):
                for i in range(found):
                    j = self.groups[rows[i]]
                    shares[k, i] = share_of(coefs[k, j], totals[j], before[i], bounds[rows[i]])
        return support[:found], result


def first_equal(X):
    """Return, for each row of a dense matrix, the index of the first that equals it."""
    ones = np.ones(len(X))
    repeats = Repeats(np.ascontiguousarray(X, float), ones, ones, 1)
    return repeats.first[repeats.group]


cdef Table table_of(X, const double* labels, uint64_t* hashes, list arrays):
    """Point at X, which is dense or CSR, and at copies of its indices that `arrays` keeps alive."""
    cdef Table table
    values = X if isinstance(X, np.ndarray) else X.data
    table.rows, table.features = X.shape
    table.values, table.itemsize, table.starts = address(values), values.itemsize, NULL
    table.labels, table.hashes = labels, hashes
    if values is not X:
        arrays.extend([X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64)])
        table.indices, table.starts = <int32_t*>address(arrays[0]), <int64_t*>address(arrays[1])
    table.rows_per_chunk = CHUNK_VALUES * table.rows // (values.size + table.rows) + 1
    return table
