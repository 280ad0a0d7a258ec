"""Map the memory of a fresh array before several threads write to it.

The system clears a page when it is first written. Threads that meet in a huge page each clear one
and all but one are thrown away, so together they take as long as one thread would alone.
"""

from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    PAGE = 4096
    HUGE_PAGE = 1 << 21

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


def mapped(array, int threads):
    """Write a 0 to each page of a C-contiguous array, a huge page to a thread, and return it."""
    if threads < 2 or array.nbytes <= HUGE_PAGE:
        return array
    cdef Span span = Span(address(array), array.nbytes, 0)
    span.offset = <size_t>span.start % HUGE_PAGE
    with nogil:
        parallel_for(touch, &span, (span.offset + span.size - 1) // HUGE_PAGE + 1, threads)
    return array
