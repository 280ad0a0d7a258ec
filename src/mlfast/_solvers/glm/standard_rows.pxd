from mlfast._data.table cimport Pass, Table
from mlfast._runtime.simd.micro_linear cimport RowTile


cdef class StandardRows(Pass):
    cdef Py_ssize_t width, stride, scores, blocks, used
    cdef bint in_place
    cdef double[::1] centre, scale, ones
    cdef double[:, ::1] sums, tiles, spare

    cdef int prepare(
        self, Table table, centre, scale, Py_ssize_t scores, Py_ssize_t blocks,
        double row_work) except -1
    cdef RowTile load(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, int slot, double* codes,
        double* weights) noexcept nogil
    cdef void add_sums(
        self, const RowTile* tile, const double* factors, Py_ssize_t part, Py_ssize_t vector,
        int slot) noexcept nogil
    cdef void add_block(
        self, const RowTile* tile, const double* curvatures, const double* factors,
        double threshold, Py_ssize_t part, Py_ssize_t block, int slot) noexcept nogil
    cdef Py_ssize_t block_start(self, Py_ssize_t block) noexcept nogil
    cdef int store(self, double[:, ::1] vectors, const double[:, :] theta) except -1
    cdef tuple add_up(self, Py_ssize_t vectors, bint blocks)
