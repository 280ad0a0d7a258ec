from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


cdef enum:
    CACHE_LINE = 64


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


cdef inline void* allocate(list owner, Py_ssize_t size) except NULL:
    """Return aligned bytes that live as long as `owner`."""
    import numpy
    block = aligned(numpy.empty, size, "u1")
    owner.append(block)
    return address(block)


cdef inline double[:, ::1] zeros(Py_ssize_t rows, Py_ssize_t columns):
    import numpy
    return aligned(numpy.zeros, rows * columns, None).reshape(rows, columns)


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t step) noexcept nogil:
    return (value + step - 1) // step * step
