"""A run of a row's features as a float32 unit, and then pairs of 16-bit multiples of that unit.

The unit follows the run's length, so the integers of any two runs have an inner product that fits
in 32 bits, and no row's size costs another its digits.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy, memset

cdef enum:
    PAIRED_RUN = 128  # features, at most. Longer runs would be rounded more coarsely
    UNITS = 32760  # in the length of a run


cdef inline double pair_rounding(Py_ssize_t pairs) noexcept nogil:
    """Return the most by which a row moves, as a share of its length."""
    return sqrt(2.0 * pairs) / 2 / <double>UNITS


cdef inline double round_to_pairs(const double* run, Py_ssize_t pairs, float* out) noexcept nogil:
    """Write 1 + `pairs` numbers, and return the squared length of the run that they stand for.

    A run too short for float32 becomes 0. So does one too long, whose length is then infinite.
    """
    cdef int16_t integers[PAIRED_RUN]
    cdef double[8] sums = [0, 0, 0, 0, 0, 0, 0, 0]  # these chains of additions overlap
    cdef double length = 0, inverse
    cdef int32_t squares = 0
    cdef Py_ssize_t group, k, count = 2 * pairs
    for group in range(count // 8):
        for k in range(8):
            sums[k] += run[8 * group + k] * run[8 * group + k]
    for k in range(count - count % 8, count):
        length += run[k] * run[k]
    for k in range(8):
        length += sums[k]
    length = sqrt(length)
    if not 1e-14 < length < 1e14:
        memset(out, 0, (1 + pairs) * sizeof(float))
        return 0 if length < 1 else INFINITY
    out[0] = <float>(length / <double>UNITS)
    inverse = 1 / <double>out[0]
    for k in range(count):  # a cast rounds toward 0, so it is given a positive number
        integers[k] = <int16_t>(<int32_t>(run[k] * inverse + 32768.5) - 32768)
    for k in range(count):
        squares += <int32_t>integers[k] * integers[k]
    memcpy(out + 1, integers, count * sizeof(int16_t))
    return squares * <double>out[0] * out[0]
