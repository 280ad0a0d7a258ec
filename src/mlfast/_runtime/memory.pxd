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


cdef inline char* aligned(void* memory) noexcept nogil:
    return <char*>memory + (-<size_t>memory) % CACHE_LINE


cdef inline void* allocate(list owner, Py_ssize_t size) except NULL:
    """Return aligned memory that lives as long as `owner`. NumPy asks for huge pages."""
    from numpy import empty
    block = empty(size + CACHE_LINE, "u1")
    owner.append(block)
    return aligned(address(block))


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t step) noexcept nogil:
    return (value + step - 1) // step * step
