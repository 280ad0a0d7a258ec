from mlfast._data.statistics cimport Column
from mlfast._data.table cimport Table


cdef class SmallFit:
    cdef Table table
    cdef Py_ssize_t n, targets
    cdef list arrays
    cdef dict outputs
    cdef Py_ssize_t groups, all_rows  # that the outputs hold; 0 groups for a single fit
    cdef Py_ssize_t group, first_row  # of the fit in hand, in the outputs
    cdef object watcher

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets)
    cdef double work(self)
    cdef int prepare(self) except -1
    cdef bint solve(self) except -1 nogil
    cdef dict result(self)

    cpdef bint takes(self, Table table)
    cdef int attach(self, Table table, dict outputs) except -1
    cdef bint solve_if_ordinary(self) except -1 nogil
    cdef double* doubles(self, Py_ssize_t count) except NULL
    cdef Py_ssize_t* indices(self, Py_ssize_t count) except NULL
    cdef double* by_group(self, str name, tuple shape) except NULL
    cdef double* by_row(self, str name, Py_ssize_t columns) except NULL
    cdef double* output(self, str name, tuple shape) except NULL
    cdef bint must_stop(self, long long steps, double residual) except -1 nogil


cdef inline bint is_ordinary(double size) noexcept nogil:
    """Tell whether a magnitude's squares and products are far from overflow and underflow."""
    return size == 0 or 1e-50 < size < 1e50


cdef inline bint are_ordinary(const Column* columns, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        if not is_ordinary(max(-columns[j].low, columns[j].high, 0)):
            return False
    return True
