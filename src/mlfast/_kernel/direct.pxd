from mlfast._runtime.simd.micro_tiles cimport TileFormula, TileKernels

cdef enum:
    ENTRY_WORK = 12  # a formula takes about as long as this many features

# A kernel on rows of `features` contiguous values.
cdef struct Entries:
    const TileKernels* micro
    TileFormula formula
    Py_ssize_t features
    bint is_radial, is_absolute
    const double* scales  # of the features, or NULL for none

# Some rows y, packed as the columns of a kernel matrix.
cdef struct Packed:
    double* panels
    Py_ssize_t count


cdef Entries entries_of(kernel, Py_ssize_t features, list owner) except *
cdef void set_gamma(Entries* entries, double gamma) noexcept nogil
cdef Py_ssize_t packed_size(Py_ssize_t count, Py_ssize_t features) noexcept nogil
cdef Packed pack_rows(const double* rows, Py_ssize_t count, Py_ssize_t features,
                      double* panels) noexcept nogil
cdef void fill_matrix(const Entries* entries, const double* rows, Packed columns, bint lower,
                      double* matrix, Py_ssize_t stride) noexcept nogil
cdef void add_sums(const Entries* entries, const double* X, const Py_ssize_t* rows,
                   Py_ssize_t count, Packed columns, const double* weights, Py_ssize_t targets,
                   double* out, Py_ssize_t row_step) noexcept nogil
cdef Py_ssize_t weight_stride(Py_ssize_t count) noexcept nogil
