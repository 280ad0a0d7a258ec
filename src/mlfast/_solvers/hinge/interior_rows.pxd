cimport cython

from mlfast._data.table cimport Table
from mlfast._solvers.glm.standard_rows cimport StandardRows

cdef enum Phase:
    PREDICT
    CORRECT
    ADVANCE
    COMBINE  # Σ β a, and the scores of θ in place of their moves

# What a pass gathers over the β.
cdef struct Totals:
    double steepest  # the largest share by which a whole step would shrink a slack or a multiplier
    double products  # Σ width r u, or a term of its change
    double loss


@cython.final
cdef class InteriorRows(StandardRows):
    cdef readonly object curvatures
    cdef const double[:, ::1] target, lower, ranges
    cdef double[:, ::1] shares  # of the common value, for r u
    cdef double[:, ::1] errors, move, direction
    cdef double[:, ::1] inverse_hessian  # of the barrier: 1 / Σ (u / r)
    cdef double[:, :, ::1] r, u
    cdef double[:, :, ::1] changes  # in turn: the second-order terms, and the changes in u
    cdef double[::1] row_curvatures, score_moves
    cdef double product, trust, length
    cdef Phase phase
    cdef bint is_careful

    cdef int attach(self, Table table, centre, scale, target, lower, ranges) except -1
    cdef void begin(self, const double* sizes, double spread) noexcept nogil
    cdef Totals* sweep(self, Phase phase) except NULL nogil
    cdef void predict_one(
        self, Py_ssize_t b, Py_ssize_t i, double score, double* centring, double* second_order,
        Totals* totals) noexcept nogil
    cdef void correct_one(
        self, Py_ssize_t b, Py_ssize_t i, double score, Totals* totals) noexcept nogil
    cdef void move_betas(
        self, Py_ssize_t b, Py_ssize_t first, Py_ssize_t count, const double* scores) noexcept nogil
    cdef void weigh_one(
        self, Py_ssize_t b, Py_ssize_t i, double* factor, double* curvature,
        Totals* totals) noexcept nogil
    cdef double value(self, Py_ssize_t b, Py_ssize_t i) noexcept nogil
