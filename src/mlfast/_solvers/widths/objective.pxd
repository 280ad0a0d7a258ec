from mlfast._linalg.view cimport View
from mlfast._solvers.widths.block cimport Model, Sums


cdef enum:
    AT_ONCE = 8


cdef class Objective:
    cdef readonly double value, error
    cdef const double[::1] weights, shares
    cdef list owned
    cdef void* blocks[AT_ONCE]
    cdef Py_ssize_t features, most_rows

    cdef const Py_ssize_t[:, :, ::1] steps
    cdef double error_share, process_share
    cdef Model model

    cdef Py_ssize_t step  # in hand
    cdef double weight, rows, uncounted, amplitude
    cdef Sums in_sums
    cdef Sums sums[AT_ONCE]
    cdef double in_alphas[AT_ONCE]
    cdef View derivatives

    cdef int check(self, const double[:, ::1] heights, const double[:, ::1] mixing) except -1
    cdef Py_ssize_t size_of(self, Py_ssize_t block) noexcept nogil
    cdef int fit(self, Py_ssize_t first, Py_ssize_t end, int threads) except -1 nogil
    cdef double differentiate(self, View derivatives, int threads) except? -1 nogil
