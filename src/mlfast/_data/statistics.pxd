from mlfast._data.table cimport Pass

cdef enum:  # the places of the fields of `ColumnStatistics`, and their number
    WEIGHT, LOW, HIGH, ANCHOR, OFFSET, STD, EPSILON, FIELDS


cdef struct Column:
    double weight, low, high, anchor, offset, std
    double stored_rows, stored_weight  # of a sparse column's entries, with those that are NaN


cdef class StatisticsPass(Pass):
    cdef double[:, ::1] sums, tiles
    cdef Py_ssize_t slot_rows

    cdef Column* summarise(self) except NULL nogil
    cdef Column* column(self, Py_ssize_t part, Py_ssize_t j) noexcept nogil
    cdef void add_dense(
        self, Py_ssize_t top, Py_ssize_t count, Py_ssize_t width, const double* weights,
        Column* columns) noexcept nogil
    cdef void add_sparse(
        self, Py_ssize_t first, Py_ssize_t end, Py_ssize_t left, Py_ssize_t right, Column* sums,
        Column* columns) noexcept nogil


cdef void write_fields(const Column* column, double* out, Py_ssize_t step) noexcept nogil
