from mlfast._linalg.view cimport View


cdef class Cholesky:
    cdef readonly Py_ssize_t rank
    cdef readonly bint complete
    cdef object matrix
    cdef View lower
    cdef const double[::1] floors
    cdef Py_ssize_t size
    cdef int threads

    cdef int factorise(self, Py_ssize_t first, Py_ssize_t end) except -1
    cdef double condition_in(self, double[::1] x) except -1
