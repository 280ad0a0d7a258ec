from mlfast._runtime.simd.micro_linear cimport PADDING, LinearKernels


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + PADDING - 1) // PADDING * PADDING


cdef inline Py_ssize_t row_stride(Py_ssize_t width) noexcept nogil:
    """Pad a row, but not to a multiple of 256 bytes: such rows share a few sets of the cache."""
    return padded(width) + (PADDING if padded(width) % 32 == 0 else 0)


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


cdef const LinearKernels* active_kernels() noexcept


cdef class Scratch:
    cdef void* block
    cdef double* data


cdef Scratch zeros(Py_ssize_t rows, Py_ssize_t columns)


cdef class Table:
    cdef readonly Py_ssize_t n_rows, n_features, n_targets
    cdef readonly object X, y, weights
    cdef readonly int threads
    cdef readonly bint sparse
    cdef const LinearKernels* kernels
    cdef Py_buffer values, targets
    cdef const Py_ssize_t[::1] indices, starts
    cdef const double[::1] row_weights
    cdef Py_ssize_t target_strides[2]
    cdef bint single, weighted
    cdef double weight_scale
    cdef Py_ssize_t heaviest_row

    cdef double weight(self, Py_ssize_t row) noexcept nogil
    cdef double entry(self, Py_ssize_t index) noexcept nogil
    cdef void copy_targets(
        self, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t row_step,
        Py_ssize_t column_step) noexcept nogil
    cdef Py_ssize_t load(
        self, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t row_step,
        Py_ssize_t column_step, double* weights) noexcept nogil


cdef class Pass:
    cdef Table table
    cdef Py_ssize_t tile_rows, slab_rows, lanes, round_start
    cdef int threads

    cdef int plan(
        self, Table table, Py_ssize_t tile_rows, double row_work, double lane_size) except -1
    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t lane, int slot) noexcept nogil
    cdef int run(self) except -1 nogil
