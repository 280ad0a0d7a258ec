"""Sort rows by their groups' numbers, in linear time."""

import numpy as np


def counting_sort(const Py_ssize_t[::1] codes not None, const Py_ssize_t[::1] starts not None):
    """Return the stable order of the codes. `starts[code]` counts the codes below that one."""
    order = np.empty(codes.shape[0], np.intp)
    cdef Py_ssize_t[::1] rows = order, places = np.array(starts)
    cdef Py_ssize_t i, code, groups = starts.shape[0] - 1
    with nogil:
        for i in range(codes.shape[0]):
            code = codes[i]
            if not (0 <= code < groups and 0 <= places[code] < codes.shape[0]):
                raise ValueError("The rows do not match their groups.")
            rows[places[code]] = i
            places[code] += 1
    return order
