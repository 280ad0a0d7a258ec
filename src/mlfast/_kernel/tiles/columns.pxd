from libc.stdint cimport int32_t

from mlfast._kernel.tiles.points cimport Points


cdef enum:
    MOST_COMMON = 512

cdef struct Entry:
    int32_t feature
    int32_t column
    double value


cdef class Columns:
    cdef readonly Points points
    cdef readonly Py_ssize_t capacity, count, targets
    cdef list arrays
    cdef Py_ssize_t padded  # the capacity in whole panels
    cdef Py_ssize_t* members  # the row of `points` behind each column
    cdef char* panels
    cdef Py_ssize_t panel_features
    cdef char* terms  # -log2(e) γ‖y‖²
    cdef char* weights  # `padded` for each target
    # The inverted form: entries[buckets[b]:buckets[b + 1]] are those with feature & mask == b.
    # A common feature has a row in the panels instead; its first entry's column is ~row.
    cdef Entry* entries
    cdef Py_ssize_t* buckets
    cdef Py_ssize_t mask

    cdef int pack(self, const Py_ssize_t* members, Py_ssize_t count, int threads) except -1 nogil
    cdef void invert(self) noexcept nogil
    cdef void promote_common(self) noexcept nogil
    cdef void weigh(self, const double* weights) noexcept nogil
