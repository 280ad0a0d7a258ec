from mlfast._kernel.tiles.boxes cimport Boxes
from mlfast._kernel.tiles.columns cimport Columns, Weights
from mlfast._kernel.tiles.points cimport Points
from mlfast._kernel.tiles.sweep cimport Sweep


cdef class Gram:
    cdef readonly Py_ssize_t count
    cdef readonly bint single  # whether blocks are float32
    cdef readonly double error  # a bound on the rounding error of an entry
    cdef readonly double cutoff  # products may leave out the entries below this
    cdef readonly int threads
    cdef bint splits  # a product takes as long in parts as whole, with its rows in any order

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil
    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil
    cdef bint gains_by_symmetry(self, Py_ssize_t count) noexcept nogil
    cdef int add_own_product(self, const Py_ssize_t* rows, Py_ssize_t count, const double* weights,
                             double* out) except -1 nogil


cdef class ComputedGram(Gram):
    cdef Points points
    cdef Columns columns
    cdef Weights weights
    cdef Sweep sweep
    cdef Boxes boxes
    cdef double reach
