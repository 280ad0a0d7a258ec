from mlfast._kernel.tiles.columns cimport Columns
from mlfast._kernel.tiles.points cimport Points
from mlfast._kernel.tiles.strips cimport Request


cdef int sweep(Points points, Py_ssize_t count, Columns columns, Request request, bint square,
               int threads) except -1 nogil
cdef Py_ssize_t square_rows(Points points, Py_ssize_t count) noexcept nogil
cdef int sweep_symmetric(Columns columns, double* out, int threads) except -1
