from libc.math cimport fma

from mlfast._data.table cimport Pass, add_exactly


cdef inline void add_exact_product(double* pair, double a, double b) noexcept nogil:
    cdef double product = fma(a, b, 0)  # which no compiler can fuse into the sum
    add_exactly(pair, product)
    pair[1] += fma(a, b, -product)


cdef inline double exact_intercept(const double* theta, const double* step, const double* centre,
                                   double target_centre, Py_ssize_t n) noexcept nogil:
    """Return h(0) for θ + step, which are about the centre. Its terms can cancel, so none of them
    is rounded."""
    cdef double[2] intercept = [target_centre, step[0]]
    cdef Py_ssize_t j
    add_exactly(intercept, theta[0])
    for j in range(n):
        add_exact_product(intercept, -theta[1 + j], centre[j])
        intercept[1] -= step[1 + j] * centre[j]
    return intercept[0] + intercept[1]


cdef class ExactGradientPass(Pass):
    cdef const double* scale
    cdef const double* centre
    cdef double[:, ::1] theta, sums, slots
    cdef Py_ssize_t slot_rows

    cdef int add_up(self, const double* scale, const double* centre) except -1 nogil
    cdef double total(self, Py_ssize_t target, Py_ssize_t unknown) noexcept nogil
