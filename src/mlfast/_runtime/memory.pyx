"""Memory that starts on a cache line, at little cost for a small fit."""

from numpy import empty, zeros as numpy_zeros

cimport cython
from libc.string cimport memset

cdef enum:
    # NumPy hands over the GIL to clear an array, which is worth it only for more doubles than this.
    CLEARED_HERE = 1 << 14


cdef inline char* first_line(block) except NULL:
    cdef char* start = address(block)
    return start + (-<size_t>start) % CACHE_LINE


cdef void* allocate(list owner, Py_ssize_t size) except NULL:
    """Return aligned bytes that live as long as `owner`."""
    block = empty((size + CACHE_LINE) // sizeof(double) + 1)
    owner.append(block)
    return first_line(block)


@cython.final
cdef class AlignedMatrix:
    """Lends a NumPy block to a memoryview. To slice and reshape it would take twice as long."""

    cdef object block
    cdef char* start
    cdef Py_ssize_t shape[2]
    cdef Py_ssize_t strides[2]

    def __getbuffer__(self, Py_buffer* view, int flags):
        view.obj = self
        view.buf = self.start
        view.len = self.shape[0] * self.strides[0]
        view.readonly = False
        view.itemsize = sizeof(double)
        view.format = b"d"
        view.ndim = 2
        view.shape = self.shape
        view.strides = self.strides
        view.suboffsets = NULL
        view.internal = NULL


cdef double[:, ::1] zeros(Py_ssize_t rows, Py_ssize_t columns):
    cdef AlignedMatrix matrix = AlignedMatrix.__new__(AlignedMatrix)
    cdef Py_ssize_t count = rows * columns
    cdef bint is_small = count <= CLEARED_HERE
    matrix.block = (empty if is_small else numpy_zeros)(count + CACHE_LINE // sizeof(double))
    matrix.start = first_line(matrix.block)
    if is_small:
        memset(matrix.start, 0, count * sizeof(double))
    matrix.shape[0] = rows
    matrix.shape[1] = columns
    matrix.strides[0] = columns * sizeof(double)
    matrix.strides[1] = sizeof(double)
    return matrix
