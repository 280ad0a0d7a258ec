from mlfast._linalg.view cimport View
from mlfast._solvers.small.kernel_fit cimport KernelFit

cdef enum:
    # The multiply-adds of the entries, beyond which the operator's products are the quicker.
    MOST_ENTRY_WORK = 60_000_000


cdef class SmallKernelModel(KernelFit):
    cdef double tol
    cdef long long max_iter
    cdef bint fit_intercept
    cdef Py_ssize_t k, stride
    cdef View matrix  # the lower triangle, and whole blocks on the diagonal
    cdef double* panels
    cdef double* held_weights
    cdef double* all_theta
    cdef double* all_intercepts
    cdef double* all_reports

    cdef int take_settings(self, choice, settings) except -1
    cdef double* prepare_matrix(self, Py_ssize_t k, Py_ssize_t extra) except NULL
    cdef bint fill(self) except -1 nogil
    cdef void multiply(self, const double* vectors, double* out) noexcept nogil
    cdef void write(self, const double* theta, const double* intercept, long long n_iter,
                    double residual) noexcept nogil
    cdef void score_held(self, const double* theta, const double* intercept) noexcept nogil
