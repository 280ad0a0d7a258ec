"""Map the memory of a fresh array before several threads write to it.

The system clears a page when it is first written. Threads that meet in a huge page each clear one
and all but one are thrown away, so together they take as long as one thread would alone.
"""

from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    PAGE = 4096

cdef struct Span:
    char* start
    Py_ssize_t size, offset  # the start lies `offset` bytes into its huge page


cdef void touch(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef const Span* span = <Span*>context
    cdef Py_ssize_t at = task * HUGE_PAGE - span.offset, end = min(at + HUGE_PAGE, span.size)
    at = max(at, 0)
    while at < end:
        span.start[at] = 0
        at += PAGE


cdef int map_pages(void* start, Py_ssize_t size, int threads) except -1 nogil:
    """Write a 0 to each page, a huge page to a thread."""
    if threads < 2 or size <= HUGE_PAGE:
        return 0
    cdef Span span = Span(<char*>start, size, <size_t>start % HUGE_PAGE)
    return parallel_for(touch, &span, (span.offset + size - 1) // HUGE_PAGE + 1, threads)


def mapped(array, int threads):
    """Map the pages of a C-contiguous array, and return it."""
    cdef Py_ssize_t size = array.nbytes
    cdef char* start
    if threads > 1 and size > HUGE_PAGE:  # otherwise, keep the GIL
        start = address(array)
        with nogil:
            map_pages(start, size, threads)
    return array
