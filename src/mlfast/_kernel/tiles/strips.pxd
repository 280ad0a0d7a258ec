from libc.stdint cimport int32_t

from mlfast._kernel.tiles.columns cimport Columns
from mlfast._kernel.tiles.points cimport Points
from mlfast._runtime.simd.micro_tiles cimport TileBlock


# What becomes of the entries. Only STORE keeps those so small that a product could be subnormal,
# and makes sure that equal rows give exactly 1.
cdef enum Purpose:
    STORE
    STORE_FOR_SOLVER
    SUM

cdef struct Request:
    const Py_ssize_t* rows  # of the points; NULL stands for all of them, in order
    Purpose purpose
    char* out  # float64 for SUM, and otherwise in the layout's precision
    Py_ssize_t stride  # numbers from one row of `out` to the next
    double* column_sums  # for a symmetric SUM, `padded` for each target; otherwise NULL

cdef void fill_strip(const Request* job, Points points, Columns columns, TileBlock block,
                     Py_ssize_t first, int height, Py_ssize_t feature) noexcept nogil
cdef void finish_strip(const Request* job, Points points, Columns columns, const TileBlock* block,
                       Py_ssize_t first, int height, Py_ssize_t first_column,
                       int32_t* doubtful) noexcept nogil
