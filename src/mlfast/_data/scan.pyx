"""Look for NaN and infinity at the speed of memory, on the pool."""

import numpy as np

from cpython.buffer cimport (
    PyBUF_STRIDES,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from mlfast._runtime.atomics cimport atomic_word, word_load, word_swap
from mlfast._runtime.pool cimport parallel_for_with_gil

from mlfast._runtime.threads import thread_count

cdef enum:
    TASK_BYTES = 1 << 19  # they take about 20 µs

cdef object ndarray = np.ndarray, FLOAT64 = np.dtype(float)

cdef struct Scan:
    const char* values
    Py_ssize_t size, itemsize
    atomic_word found

ctypedef fused Bits:
    uint32_t
    uint64_t


cdef bint has_full_exponent(const char* values, Py_ssize_t size, Bits exponent) noexcept nogil:
    """Add 1 to each exponent. Only that of NaN or infinity carries into the sign."""
    cdef Bits bits, carries = 0, one = exponent & (~exponent + 1)
    cdef Py_ssize_t i
    for i in range(size // <Py_ssize_t>sizeof(Bits)):
        memcpy(&bits, values + i * sizeof(Bits), sizeof(Bits))
        carries |= (bits & exponent) + one
    return carries >> (8 * sizeof(Bits) - 1)


cdef void scan_task(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef const char* values = scan.values + task * TASK_BYTES
    cdef Py_ssize_t size = min(TASK_BYTES, scan.size - task * TASK_BYTES)
    if (has_full_exponent(values, size, <uint32_t>0x7F800000) if scan.itemsize == 4 else
            has_full_exponent(values, size, <uint64_t>0x7FF0000000000000ULL)):
        word_swap(&scan.found, 1)


cdef bint finds_nothing(Scan* scan, n_jobs) except -1:
    cdef Py_ssize_t tasks = (scan.size - 1) // TASK_BYTES + 1
    parallel_for_with_gil(scan_task, scan, tasks, thread_count(n_jobs) if tasks > 1 else 1)
    return not word_load(&scan.found)


def is_ready(values, int ndim, bint finite, n_jobs):
    """Tell whether this is an aligned, C-contiguous float64 array, which is not empty.

    If it is to be `finite`, that is checked too.
    """
    cdef Py_buffer view
    if type(values) is not ndarray or values.dtype is not FLOAT64:
        return False
    PyObject_GetBuffer(values, &view, PyBUF_STRIDES)
    cdef bint ready = (view.ndim == ndim and view.len and <size_t>view.buf % sizeof(double) == 0
                       and PyBuffer_IsContiguous(&view, b"C"))
    cdef Scan scan = Scan(<char*>view.buf, view.len, view.itemsize, 0)
    PyBuffer_Release(&view)
    return ready and (not finite or finds_nothing(&scan, n_jobs))


def is_surely_finite(values, n_jobs):
    """Tell whether this is a contiguous array of native floats, and every one is finite."""
    cdef Py_buffer view
    dtype = values.dtype
    if dtype.char not in "fd" or not dtype.isnative:
        return False
    PyObject_GetBuffer(values, &view, PyBUF_STRIDES)
    cdef Scan scan = Scan(<char*>view.buf, view.len, view.itemsize, 0)
    cdef bint contiguous = PyBuffer_IsContiguous(&view, b"A")
    PyBuffer_Release(&view)
    return contiguous and finds_nothing(&scan, n_jobs)
