cdef class GroupPass:
    cdef const double[:, :] X, y
    cdef const double[::1] weights
    cdef const Py_ssize_t[::1] order, starts, edges
    cdef Py_ssize_t n, targets, groups, most_rows
    cdef bint weighted
    cdef int threads

    cdef void visit(self, Py_ssize_t group, Py_ssize_t first, Py_ssize_t count,
                    int slot) noexcept nogil
    cdef int run(self) except -1
    cdef matrices(self, Py_ssize_t rows, Py_ssize_t columns, dtype=*)


cdef inline double weight_of(GroupPass work, Py_ssize_t row) noexcept nogil:
    return work.weights[row] if work.weighted else 1
