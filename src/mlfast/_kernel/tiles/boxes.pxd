from libc.stdint cimport uint8_t

from mlfast._kernel.tiles.points cimport Points


cpdef enum:
    # A box lives on the stack. With more features than this, boxes are seldom far apart anyway.
    MOST_FEATURES = 127

# Runs of features. The kth is from bounds[2k] up to bounds[2k + 1].
cdef struct Runs:
    int count
    uint8_t bounds[MOST_FEATURES + 1]


# A box is its lowest corner followed by minus its highest, so the union of boxes is their minimum.
cdef class Boxes:
    cdef Points points
    cdef readonly Py_ssize_t count, features
    cdef double[:, ::1] leaves
    cdef const double[::1] scales
    cdef bint absolute

    cdef void cover(self, const Py_ssize_t* rows, Py_ssize_t first, Py_ssize_t last,
                    double* box) noexcept nogil
    cdef double distance(self, const double* one, const double* other) noexcept nogil
    cdef void find_live(self, const double* one, const double* other, Runs* live) noexcept nogil
