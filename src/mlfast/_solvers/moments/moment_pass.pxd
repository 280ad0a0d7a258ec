from mlfast._data.table cimport Pass
from mlfast._runtime.simd.micro_linear cimport RowTile

# The weight of some rows, and where their mean and their matrix lie, as `Moments` has those.
cdef struct MomentFields:
    double* weight
    double* origin
    double* offset
    double* matrix


cdef class MomentPass(Pass):
    cdef bint rooted, has_run
    cdef Py_ssize_t n, width, first_column, stride, part_rows, slot_rows
    cdef double[:, ::1] sums, slots
    cdef MomentFields result

    cdef int sum_in(self, const double* unit, const MomentFields* earlier) except -1 nogil
    cdef bint sum_ordinary(self, const double* ones, const MomentFields* earlier) except -1 nogil
    cdef double peak(self, Py_ssize_t column) noexcept nogil
    cdef bint write_mean(self) noexcept nogil
    cdef void write_matrix(self, Py_ssize_t left, Py_ssize_t right) noexcept nogil
    cdef void resume(self, const MomentFields* earlier) noexcept nogil
    cdef Py_ssize_t edge(self, Py_ssize_t band) noexcept nogil
    cdef Py_ssize_t squares(self, Py_ssize_t part) noexcept nogil
    cdef Py_ssize_t state(self, Py_ssize_t part, Py_ssize_t band) noexcept nogil
    cdef void absorb(self, RowTile* tile, Py_ssize_t part, Py_ssize_t left) noexcept nogil
    cdef void join(
        self, Py_ssize_t state, double weight, const double* mean, RowTile* tile) noexcept nogil
