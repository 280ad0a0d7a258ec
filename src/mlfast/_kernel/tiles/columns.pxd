from libc.stdint cimport int32_t

from mlfast._kernel.tiles.points cimport Points, Reals


cdef enum:
    MOST_COMMON = 512  # features with a dense row in the inverted form; a list fits the stack

cdef packed struct Entry:
    int32_t feature
    int32_t column
    double value


cdef class Columns:
    cdef readonly Points points
    cdef readonly Py_ssize_t capacity, count
    cdef Py_ssize_t[::1] members  # the row of `points` behind each column
    cdef bint in_order  # they are its first rows
    cdef Reals panels
    cdef Py_ssize_t panel_features
    cdef Reals terms  # -log2(e) γ‖y‖²
    # The inverted form: entries[buckets[b]:buckets[b + 1]] are those with feature & mask == b.
    # A common feature has a row in the panels instead; its first entry's column is ~row.
    cdef Entry[::1] entries
    cdef Py_ssize_t[::1] buckets
    cdef Py_ssize_t mask

    cdef int pack(self, const Py_ssize_t* members, Py_ssize_t count, int threads) except -1 nogil
    cdef void pack_panel(self, Py_ssize_t panel) noexcept nogil
    cdef void invert(self) noexcept nogil
    cdef void promote_common(self) noexcept nogil


cdef class Weights:
    cdef readonly Py_ssize_t count, targets
    cdef Py_ssize_t stride, width
    cdef Reals values  # `stride` for each target

    cdef void fill(self, const double* weights, Py_ssize_t count) noexcept nogil
