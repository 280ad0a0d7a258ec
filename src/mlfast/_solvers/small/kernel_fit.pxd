from mlfast._data.statistics cimport Column, StatisticsPass
from mlfast._kernel.direct cimport Entries
from mlfast._solvers.small.fit cimport SmallFit

cdef enum GammaRule:
    GIVEN
    BY_COLUMNS
    POOLED


cdef class KernelFit(SmallFit):
    cdef readonly object choice
    cdef object kernel
    cdef GammaRule rule
    cdef double penalty  # or C
    cdef Entries entries
    cdef StatisticsPass statistics
    cdef const Column* columns
    cdef double* gammas
    cdef double* all_points
    # The rows in hand that have weight.
    cdef Py_ssize_t count
    cdef double* points
    cdef double* y
    cdef double* weights
    cdef double largest  # bounds the entries, and whatever is rounded on the way to them
    # Rows that each fit is to score, if any, and a row of `score_count` for each.
    cdef const double* held
    cdef Py_ssize_t held_count, score_count
    cdef double* held_scores

    cdef int take_kernel(self, choice) except -1
    cdef Py_ssize_t rows_within(self, double work, Py_ssize_t n)
    cdef int prepare_rows(self) except -1
    cdef bint load(self) except -1 nogil
    cdef double choose_gamma(self, double far_share) except? -1 nogil
    cdef double gamma_without_outliers(self) except? -1 with gil
