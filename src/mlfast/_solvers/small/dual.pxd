from mlfast._kernel.direct cimport Entries
from mlfast._solvers.svm.intercept cimport Interval
from mlfast._solvers.svm.smo cimport Smo

cdef struct Goal:
    double epsilon, tol
    double scale  # of the targets, in which `tol` bounds a violation
    double largest  # of the kernel's entries
    long long max_iter  # or -1
    bint is_linear


cdef class SmallDual:
    cdef Smo smo
    cdef Py_ssize_t n, count
    cdef list arrays
    cdef double* rows
    cdef double* panels
    cdef double* targets
    cdef double* coefs
    cdef double* sums
    cdef double intercept
    cdef long long steps

    cdef void add(self, const double* row, double target, double lower, double upper,
                  double coef) noexcept nogil
    cdef bint solve(self, const Entries* entries, Goal goal) noexcept nogil
    cdef void add_slopes(self, double* slopes) noexcept nogil
    cdef void add_scores(self, const Entries* entries, const double* rows, Py_ssize_t count,
                         double* out, Py_ssize_t row_step) noexcept nogil
    cdef bint narrow_gap(self, Goal goal, double tol) noexcept nogil
    cdef Interval intercepts(self, double epsilon, double slack) noexcept nogil
    cdef void recompute(self) noexcept nogil
    cdef double gap_share(self, double epsilon) noexcept nogil
