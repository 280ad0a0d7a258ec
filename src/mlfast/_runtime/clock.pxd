from cpython.time cimport PyTime_PerfCounterRaw


cdef inline double now() noexcept nogil:
    """Return the time in seconds. On Windows before Python 3.13, `monotonic` ticks every 16 ms."""
    return 1e-9 * PyTime_PerfCounterRaw()
