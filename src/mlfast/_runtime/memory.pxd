from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


cdef enum:
    CACHE_LINE = 64
    # A processor fetches ahead of a thread that runs through its scratch, and so would keep taking
    # the next thread's lines from it. Half of this gap was enough on Zen 5, and a quarter was not.
    THREAD_GAP = 16384


cdef inline char* address(array) except? NULL:
    """Return where a C-contiguous array starts. The caller keeps the array alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef char* start = <char*>view.buf
    PyBuffer_Release(&view)
    return start


cdef inline aligned(make, Py_ssize_t count, dtype):
    """Return a vector that starts on a cache line. `make` is NumPy's, which asks for huge pages."""
    block = make(count + CACHE_LINE, dtype)
    cdef Py_ssize_t first = (-<size_t>address(block)) % CACHE_LINE // <size_t>block.itemsize
    return block[first:first + count]


cdef void* allocate(list owner, Py_ssize_t size) except NULL
cdef double[:, ::1] zeros(Py_ssize_t rows, Py_ssize_t columns)


cdef inline Py_ssize_t spaced(Py_ssize_t count, Py_ssize_t itemsize, int threads) noexcept nogil:
    """Return the items from one thread's scratch to the next one's, if each needs `count`."""
    return count + (THREAD_GAP + itemsize - 1) // itemsize * (threads > 1)


cdef inline double[:, ::1] scratch(int threads, Py_ssize_t count):
    """Return a row of at least `count` zeros for each thread."""
    return zeros(threads, spaced(round_up(count, CACHE_LINE // 8), sizeof(double), threads))


cdef inline Py_ssize_t scattered(Py_ssize_t task, Py_ssize_t parts) noexcept nogil:
    """Give each task one of up to 256 parts, so that those which run together lie far apart."""
    return task * 293 % parts  # a prime


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t step) noexcept nogil:
    return (value + step - 1) // step * step
