"""Each column's statistics, for the groups of a scaler."""

cimport cython

from mlfast._data.statistics cimport EPSILON, FIELDS, Column, StatisticsPass, write_fields
from mlfast._solvers.small.fit cimport SmallFit, are_ordinary

cdef enum:
    MOST_ROWS = 1 << 16  # a larger table pays for a call of its own, which threads its rows


@cython.final
cdef class SmallStatistics(SmallFit):
    """The output "statistics" has a row for each field of `ColumnStatistics`."""

    cdef StatisticsPass columns
    cdef double* out

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        return MOST_ROWS

    cdef int prepare(self) except -1:
        self.columns = StatisticsPass(self.table)
        self.out = self.by_group("statistics", (FIELDS, self.n))
        return 0

    cdef bint solve(self) except -1 nogil:
        cdef const Column* columns = self.columns.summarise()
        cdef double* out = self.out + self.group * FIELDS * self.n
        cdef Py_ssize_t j
        for j in range(self.n):
            write_fields(columns + j, out + j, self.n)
            out[EPSILON * self.n + j] = 2.0**-23 if self.table.single else 2.0**-52
        return are_ordinary(columns, self.n)
