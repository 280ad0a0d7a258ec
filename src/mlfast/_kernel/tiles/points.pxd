from libc.stdint cimport int32_t, int64_t

from mlfast._runtime.simd.micro_tiles cimport TileKernels


cpdef enum Form:
    DIFFERENCES  # dense rows; ‖x - y‖² summed directly
    PRODUCTS  # dense rows; x·y
    SPARSE_ROWS  # sparse rows against dense panels; x·y
    INVERTED  # sparse rows against each feature's list of columns; x·y

cdef enum Family:
    GAUSSIAN
    POLYNOMIAL
    SIGMOID


cdef class Layout:
    cdef readonly object kernel, dtype
    cdef readonly Form form
    cdef readonly Py_ssize_t features
    cdef readonly bint sparse
    cdef const TileKernels* micro
    cdef Family family
    cdef double gamma, coef0, tolerance
    cdef int degree
    cdef bint single, centred, expands
    cdef Py_ssize_t itemsize, depth
    cdef const double[::1] centre

    cdef double error_at(self, double size, Py_ssize_t terms) noexcept nogil
    cdef double limit_at(self, double size, Py_ssize_t terms) noexcept nogil


cdef class Points:
    cdef readonly Layout layout
    cdef readonly Py_ssize_t count
    cdef list arrays
    cdef const char* source  # the rows as given
    cdef bint source_single
    cdef char* values  # the rows that tiles read: centred, and in the layout's precision
    cdef const int64_t* starts  # where each row begins; NULL for dense rows
    cdef const int32_t* features
    cdef double* sizes  # γ‖x‖² of the rows in `values`
    cdef double* limits  # the largest log2 k(x, y) that the expansion gives accurately

    cdef double squared_distance(self, Py_ssize_t i, Points other, Py_ssize_t j) noexcept nogil


cdef inline Py_ssize_t row_start(Points points, Py_ssize_t i) noexcept nogil:
    return i * points.layout.features if points.starts == NULL else points.starts[i]
