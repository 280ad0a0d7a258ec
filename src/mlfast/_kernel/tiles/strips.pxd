from libc.stdint cimport int32_t

from mlfast._kernel.tiles.columns cimport Columns, Weights
from mlfast._kernel.tiles.points cimport Layout, Points
from mlfast._runtime.simd.micro_tiles cimport TileFormula, TileBlock


# What becomes of the entries. Only STORE keeps those so small that a product could be subnormal,
# and makes sure that equal rows give exactly 1.
cdef enum Purpose:
    STORE
    STORE_FOR_SOLVER
    SUM

cdef struct Output:
    char* values  # float64 for SUM, and otherwise in the layout's precision
    Py_ssize_t stride  # numbers from one row to the next
    double* column_sums  # for a symmetric SUM, laid out as the weights are; otherwise NULL


cdef class Strips:
    cdef Points points
    cdef Columns columns
    cdef Weights weights
    cdef Layout layout
    cdef const Py_ssize_t* rows  # of the points; NULL stands for all of them, in order
    cdef Py_ssize_t count  # of the rows
    cdef Purpose purpose
    cdef TileFormula formula

    cdef void begin(self, const Py_ssize_t* rows, Purpose purpose) noexcept nogil


cdef void fill_strip(Strips job, TileBlock block, Py_ssize_t first, int height,
                     Py_ssize_t feature, Py_ssize_t depth, bint add) noexcept nogil
cdef void finish_strip(Strips job, const Output* out, const TileBlock* block, Py_ssize_t first,
                       int height, Py_ssize_t first_column, int32_t* inaccurate) noexcept nogil
