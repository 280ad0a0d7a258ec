cdef struct System:
    double* values  # by column: the unknowns' columns, and then the targets
    Py_ssize_t* features  # the feature behind each unknown
    Py_ssize_t stride, rows, unknowns, columns
    double pivot  # the last and smallest


cdef Py_ssize_t eliminate(System* s, double floor) noexcept nogil
cdef const double* back_substitute(System* s, Py_ssize_t target) noexcept nogil
