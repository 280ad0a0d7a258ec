from mlfast._kernel.gram cimport Gram
from mlfast._solvers.svm.active_set cimport ActiveSet
from mlfast._solvers.svm.smo cimport Round, Smo

cdef double REDUCTION, MARGIN

# Of the active rows, the last moves have reached only the sample. The `early` rows outside it hold
# estimates in the place of these `residuals`.
cdef struct Lag:
    void* gram
    Py_ssize_t active, early
    Py_ssize_t* positions
    double* residuals


cdef class Rounds:
    cdef readonly long long steps
    cdef readonly bint stalled  # no step can be represented in this precision
    cdef const Py_ssize_t[::1] row_of
    cdef const double[::1] lower, upper
    cdef double[::1] coefs
    cdef double epsilon
    cdef bint crowded
    cdef bint local  # neighbours are consecutive rows, and products skip what is far apart
    cdef long long budget, rounds, round_steps
    cdef Smo smo
    cdef ActiveSet set
    cdef list arrays
    # The terms of a product with the kernel matrix.
    cdef Py_ssize_t* columns
    cdef double* weights
    cdef Py_ssize_t terms
    # The working set as SMO has it: its positions, and its rows of K.
    cdef const Py_ssize_t* posed
    cdef Py_ssize_t* block_rows
    cdef Round round
    cdef Lag lag
    cdef double* sums  # of the terms, for a few rows

    cdef int prepare(self, const Py_ssize_t[::1] rows, const double[::1] lower,
                     const double[::1] upper, double[::1] coefs, double epsilon, Py_ssize_t width,
                     Py_ssize_t fresh) except -1
    cdef int run_round(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil
    cdef int pose_round(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil
    cdef void solve_round(self) noexcept nogil
    cdef void end_round(self) noexcept nogil
    cdef void keep_free_rows(self) noexcept nogil
    cdef void add_term(self, Py_ssize_t variable, double weight) noexcept nogil
    cdef int add_terms_to(self, Gram gram, Py_ssize_t first, Py_ssize_t last) except -1 nogil
    cdef int apply_terms(self, Gram gram, Py_ssize_t first, Py_ssize_t last) except -1 nogil
    cdef bint overlap_pays(self, Gram gram, Py_ssize_t active) noexcept nogil
    cdef void begin_overlap(self, Gram gram, Py_ssize_t active) noexcept nogil
    cdef int run_overlapped(self, double tolerance) except -1 nogil
    cdef int end_overlap(self) except -1 nogil
    cdef int lead(self, Gram gram) except -1 nogil
    cdef void estimate(self, Py_ssize_t position, double change) noexcept nogil
    cdef int catch_up(self) except -1 nogil
