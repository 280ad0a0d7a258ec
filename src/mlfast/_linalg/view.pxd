"""Addresses in a matrix of any strides, and in its packed panels, for loops without the GIL."""


cdef struct View:
    double* values
    Py_ssize_t rows, columns, row_step, column_step


cdef inline double* entry(const View* matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return matrix.values + i * matrix.row_step + j * matrix.column_step


cdef inline Py_ssize_t panel_start(Py_ssize_t width, Py_ssize_t depth,
                                   Py_ssize_t column) noexcept nogil:
    """Return where a column starts, among panels of `depth` rows and `width` columns."""
    return column // width * width * depth + column % width
