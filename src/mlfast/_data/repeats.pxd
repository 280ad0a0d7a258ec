from libc.math cimport copysign, fabs
from libc.stdint cimport uint64_t

# Where the `count` distinct rows first occur, and each row's index among them.
cdef struct Copies:
    Py_ssize_t count
    Py_ssize_t* firsts
    Py_ssize_t* groups


cdef void find_few_copies(const double* X, Py_ssize_t rows, Py_ssize_t features,
                          const double* labels, uint64_t* workspace, Copies* copies) noexcept nogil


cdef inline Py_ssize_t few_copies_workspace(Py_ssize_t rows) noexcept nogil:
    return 4 * rows + 4


cdef inline double share_of(double coef, double total, double before, double own) noexcept nogil:
    """Return a copy's part of a coefficient, from the bounds of all, those before and itself."""
    cdef double size = fabs(coef)
    return copysign(min(max(size - before, 0), own) if size < total else own, coef)
