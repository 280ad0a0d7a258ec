from libc.math cimport copysign, sqrt

from mlfast._data.table cimport dot


cdef inline double make_mirror(double* x, double square, Py_ssize_t length) noexcept nogil:
    """Reflect x, whose squared norm is given, onto its first entry. Return the mirror's head.

    The other entries, which would be 0, hold the rest of the mirror.
    """
    cdef double norm = copysign(sqrt(square), x[0])
    cdef double shrink = 1 / sqrt(norm * (norm + x[0]))
    cdef double head = (x[0] + norm) * shrink
    cdef Py_ssize_t i
    x[0] = -norm
    for i in range(1, length):
        x[i] *= shrink
    return head


cdef inline void reflect(double* x, double head, const double* mirror,
                         Py_ssize_t length) noexcept nogil:
    """x ← (I - uuᵀ) x, where u is `mirror` with `head` in place of its first entry."""
    cdef double overlap = head * x[0] + dot(mirror + 1, x + 1, length - 1)
    cdef Py_ssize_t i
    x[0] -= overlap * head
    for i in range(1, length):
        x[i] -= overlap * mirror[i]
