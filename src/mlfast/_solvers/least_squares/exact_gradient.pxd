from mlfast._data.table cimport Pass


cdef class ExactGradientPass(Pass):
    cdef const double* scale
    cdef const double* centre
    cdef double[:, ::1] theta, sums, slots
    cdef Py_ssize_t slot_rows

    cdef int add_up(self, const double* scale, const double* centre) except -1 nogil
    cdef double total(self, Py_ssize_t target, Py_ssize_t unknown) noexcept nogil
