"""The draws that shuffle a native loop's order."""

from libc.stdint cimport uint64_t


cdef inline Py_ssize_t draw_below(uint64_t* state, Py_ssize_t count) noexcept nogil:
    """Advance Knuth's linear congruential generator, and return an index."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <Py_ssize_t>((state[0] >> 32) * <uint64_t>count >> 32)
