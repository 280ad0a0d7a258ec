cdef class Evaluation:
    cdef double[::1] theta, gradient
    cdef double value


cdef class Cost:
    cdef readonly Py_ssize_t size
    cdef double work, resolution

    cdef int evaluate(self, Evaluation point) except -1 nogil
    cdef int apply_hessian(self, Evaluation direction) except -1 nogil
