cdef class Cost:
    cdef readonly Py_ssize_t size
    cdef double work, resolution

    cdef int evaluate(self, const double* theta, double* gradient, double* value) except -1 nogil
    cdef int curve(self, const double* direction, double* out) except -1 nogil
