from mlfast._linalg.view cimport View


cdef enum:
    ALPHA, SCALE, COLUMNS


cdef class Layout:
    cdef const double[:, ::1] masses, gaps
    cdef const Py_ssize_t[::1] middles
    cdef Py_ssize_t features, count, mixed
    cdef Py_ssize_t segments, linearity, mixing, size  # where the parts start, and the end
    cdef readonly tuple sizes

    cdef void fill(self, const double* vector, double shortening, View heights,
                   View mixing) noexcept nogil
    cdef void carry_back(self, View heights, const double* derivatives,
                         double* gradient) noexcept nogil
