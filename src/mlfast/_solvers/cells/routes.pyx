"""Find the cells of a `Partition` that reach each row, and their weights there.

A cell's weight is (1 - distance / reach)². It is 1 inside the cell, and falls to 0 where its
members end. So an average under these weights is continuous.
"""

import numpy as np

cimport cython
from libc.math cimport sqrt

from mlfast._data.table cimport dot
from mlfast._runtime.memory cimport address


def project(const double[:, ::1] Z not None, const Py_ssize_t[::1] rows not None,
            const double[::1] axis not None):
    """Return `Z[rows] @ axis`, without a copy of those rows."""
    cdef Py_ssize_t n = Z.shape[1], i
    if not (rows.shape[0] and 0 < n == axis.shape[0]
            and 0 <= np.min(rows) <= np.max(rows) < Z.shape[0]):
        raise ValueError("The rows and the axis must be those of the points.")
    result = np.empty(rows.shape[0])
    cdef double[::1] out = result
    with nogil:
        for i in range(rows.shape[0]):
            out[i] = dot(&Z[rows[i], 0], &axis[0], n)
    return result


# Where the cells that are found go. With NULL, they are only counted.
cdef struct Found:
    Py_ssize_t count
    Py_ssize_t* cells
    double* weights


@cython.final
cdef class Router:
    cdef const double[:, ::1] axes
    cdef const double[::1] thresholds, reaches
    cdef double[::1] longest  # the reach of any cell on either side of a plane

    def __cinit__(self, partition):
        self.axes = np.ascontiguousarray(partition.axes, float)
        self.thresholds = np.ascontiguousarray(partition.thresholds, float)
        self.reaches = np.ascontiguousarray(partition.reaches, float)
        if not self.axes.shape[0] == self.thresholds.shape[0] == self.reaches.shape[0] - 1:
            raise ValueError("The planes do not match the cells.")
        self.longest = np.empty(self.thresholds.shape[0])
        self.find_longest(0, self.reaches.shape[0])

    cdef double find_longest(self, Py_ssize_t first, Py_ssize_t end) noexcept:
        cdef Py_ssize_t middle = (first + end) // 2
        if end - first == 1:
            return self.reaches[first]
        self.longest[middle - 1] = max(
            self.find_longest(first, middle), self.find_longest(middle, end))
        return self.longest[middle - 1]

    def route(self, const double[:, ::1] Z not None):
        """Return where each row's run starts, and the runs' cells and weights. None is empty."""
        if not 0 < Z.shape[1] == self.axes.shape[1]:
            raise ValueError("The rows do not match the cells.")
        starts = np.empty(Z.shape[0], np.intp)
        cdef Py_ssize_t* places = <Py_ssize_t*>address(starts)
        cdef Found found = Found(0, NULL, NULL)
        with nogil:
            self.walk_rows(Z, places, &found)
        cells, weights = np.empty(found.count, np.intp), np.empty(found.count)
        found = Found(0, <Py_ssize_t*>address(cells), <double*>address(weights))
        with nogil:
            self.walk_rows(Z, places, &found)
        return starts, cells, weights

    cdef void walk_rows(self, const double[:, ::1] Z, Py_ssize_t* starts,
                        Found* found) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(Z.shape[0]):
            starts[i] = found.count
            self.walk(&Z[i, 0], 0, self.reaches.shape[0], 0, found)

    cdef void walk(self, const double* row, Py_ssize_t first, Py_ssize_t end, double square,
                   Found* found) noexcept nogil:
        """`square` is that of the row's distance from these cells, by the planes above them."""
        cdef Py_ssize_t middle = (first + end) // 2
        cdef double reach = self.reaches[first] if end - first == 1 else self.longest[middle - 1]
        cdef double closeness = 1 - sqrt(square) / reach if square else 1
        if not closeness > 0:
            return
        if end - first == 1:
            if found.cells != NULL:
                found.cells[found.count] = first
                found.weights[found.count] = closeness * closeness
            found.count += 1
            return
        cdef double height = (
            dot(row, &self.axes[middle - 1, 0], self.axes.shape[1]) - self.thresholds[middle - 1])
        self.walk(row, first, middle, square + height * height if height > 0 else square, found)
        self.walk(row, middle, end, square + height * height if height < 0 else square, found)
