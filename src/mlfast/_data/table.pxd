from libc.math cimport INFINITY, frexp, ldexp
from libc.stdint cimport int32_t, int64_t

from mlfast._runtime.simd.micro_linear cimport PADDING, LinearKernels

cdef enum:
    VALUE_WORK = 16  # reading a value from memory takes about as long as this many multiply-adds
    SHARED_SIZE = 1 << 14  # a loop over fewer values takes less time than calling a worker


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + PADDING - 1) // PADDING * PADDING


cdef inline Py_ssize_t row_stride(Py_ssize_t width) noexcept nogil:
    """Pad a row, but not to a multiple of 256 bytes: such rows share a few sets of the cache."""
    return padded(width) + (PADDING if padded(width) % 32 == 0 else 0)


cdef inline double safe_unit(double magnitude) noexcept nogil:
    """Return a power of two, mostly 1, in units of which products stay far inside float64."""
    cdef int exponent
    if not (1e50 < magnitude < INFINITY or 0 < magnitude < 1e-50):
        return 1
    frexp(magnitude, &exponent)
    return ldexp(1, max(exponent - 1, -1000))  # whose inverse is finite


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef double first = 0, second = 0, third = 0, fourth = 0  # four chains of additions overlap
    cdef Py_ssize_t j
    for j in range(0, size - 3, 4):
        first += a[j] * b[j]
        second += a[j + 1] * b[j + 1]
        third += a[j + 2] * b[j + 2]
        fourth += a[j + 3] * b[j + 3]
    for j in range(size & ~3, size):
        first += a[j] * b[j]
    return (first + second) + (third + fourth)


cdef inline void add_exactly(double* pair, double value) noexcept nogil:
    """Add to a sum that is kept with what rounding has taken from it (Knuth's two-sum)."""
    cdef double total = pair[0] + value, added = total - pair[0]
    pair[1] += (pair[0] - (total - added)) + (value - added)
    pair[0] = total


cdef const LinearKernels* active_kernels() noexcept


cdef class Table:
    cdef readonly Py_ssize_t n_rows, n_features, n_targets, n_values
    cdef readonly object X, y, weights
    cdef readonly int threads
    cdef readonly bint sparse
    cdef const LinearKernels* kernels
    # Of each pair, one is set.
    cdef const double[:, :] X64, y64
    cdef const float[:, :] X32, y32
    cdef const double[::1] values64
    cdef const float[::1] values32
    cdef const int64_t[::1] indices64, starts64
    cdef const int32_t[::1] indices32, starts32
    cdef const double[::1] row_weights
    cdef bint single, single_targets, long_indices, weighted
    cdef const Py_ssize_t* selected  # the rows of X that count, or NULL for all
    cdef double weight_scale
    cdef Py_ssize_t heaviest_row
    cdef readonly Py_ssize_t n_weighted  # the rows that have any weight

    cdef void select(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil
    cdef void copy_rows(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t left, Py_ssize_t right, double* out,
        Py_ssize_t row_step, Py_ssize_t column_step) noexcept nogil
    cdef Py_ssize_t load(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t left, Py_ssize_t right, double* out,
        Py_ssize_t row_step, Py_ssize_t column_step, double* weights) noexcept nogil


cdef inline Py_ssize_t source_row(Table table, Py_ssize_t row) noexcept nogil:
    return row if table.selected == NULL else table.selected[row]


cdef inline double row_weight(Table table, Py_ssize_t row) noexcept nogil:
    return table.row_weights[source_row(table, row)] * table.weight_scale if table.weighted else 1


cdef inline Py_ssize_t row_start(Table table, Py_ssize_t row) noexcept nogil:
    return table.starts64[row] if table.long_indices else table.starts32[row]


cdef inline Py_ssize_t stored_column(Table table, Py_ssize_t k) noexcept nogil:
    return table.indices64[k] if table.long_indices else table.indices32[k]


cdef inline double stored_value(Table table, Py_ssize_t k) noexcept nogil:
    return table.values32[k] if table.single else table.values64[k]


cdef class Pass:
    cdef Table table
    cdef Py_ssize_t tile_rows, round_rows, rows_done, parts, bands, part_size, merged
    cdef Py_ssize_t fewest_parts
    cdef double row_work
    cdef int threads

    cdef void plan(
        self, Table table, Py_ssize_t tile_rows, double row_work, Py_ssize_t part_size,
        Py_ssize_t fewest_parts, Py_ssize_t most_bands) noexcept
    cdef void cut(self) noexcept nogil
    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band,
        int slot) noexcept nogil
    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil
    cdef int run(self) except -1 nogil
    cdef int run_with_gil(self) except -1
