from mlfast._data.statistics cimport StatisticsPass
from mlfast._linalg.view cimport View
from mlfast._solvers.glm.standard_rows cimport StandardRows
from mlfast._solvers.small.fit cimport SmallFit

cdef enum:
    ROW_WORK = 500  # a row's loss takes about as long as this many multiply-adds

cdef enum Ending:
    SOLVED
    STOPPED
    FAILED


cdef class SmallLinearClassifier(SmallFit):
    cdef Py_ssize_t classes, machines, k, size
    cdef bint fit_intercept
    cdef double C, intercept_scaling, tol
    cdef long long max_iter
    cdef double* positives
    cdef object given_positives
    cdef StatisticsPass statistics
    cdef StandardRows rows
    cdef double* coef
    cdef double* intercept
    cdef double* report
    # The penalty ½ Σ ridge θ² + ½ intercept_ridge (reference · θ)², for a unit of weight.
    cdef double* ridge
    cdef double* reference
    cdef double* reach
    cdef double intercept_ridge
    # Of the rows in hand: the weight of each class and of all, and the penalty's factor.
    cdef double* totals
    cdef double weight, strength
    # These have an entry for each unknown. The scores of one feature are neighbours.
    cdef double* theta
    cdef double* gradient
    cdef double* step
    cdef double* floors
    cdef View hessian
    cdef double* workspace
    cdef long long n_iter
    cdef double residual

    cdef int take_settings(self, Py_ssize_t classes, positives, objective, control) except -1
    cdef bint has_ordinary_penalty(self)
    cdef int prepare_model(self, StandardRows rows) except -1
    cdef Ending fit_machine(self, Py_ssize_t machine) except? FAILED nogil
    cdef bint weigh_classes(self) noexcept nogil
    cdef bint standardise(self) except -1 nogil
    cdef double penalise(self) noexcept nogil
    cdef void assemble_hessian(self) noexcept nogil
    cdef bint factorise(self, double smallest_pivot) noexcept nogil
    cdef void solve_for_step(self) noexcept nogil
    cdef double penalty_gap(self, double rounding) noexcept nogil
    cdef void write(self, Py_ssize_t machine) noexcept nogil
