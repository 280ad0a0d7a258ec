"""Halve a group of rows across a direction in which they spread widely, until each part is small.

The direction is a step of the power method on a few of the rows, from a random start.
"""

import numpy as np

from mlfast._data.shortlist cimport Candidate, put_largest_first
from mlfast._data.table cimport dot
from mlfast._runtime.memory cimport allocate

cdef enum:
    PROBES = 64  # the rows that choose a direction

cdef struct Group:
    const double* points
    Py_ssize_t features
    Candidate* members
    const double* places  # for each cut, where its probes lie among the members, from 0 to 1,
    const double* shares  # and their shares in the start
    double* probes  # and after them, the direction


cdef void find_direction(Group* group, Py_ssize_t count, Py_ssize_t cut) noexcept nogil:
    cdef Py_ssize_t n = group.features, i, j, row
    cdef double* direction = group.probes + PROBES * n
    cdef double shares[PROBES]
    for j in range(n):
        direction[j] = 0
    for i in range(PROBES):
        row = group.members[<Py_ssize_t>(group.places[cut * PROBES + i] * count)].position
        for j in range(n):
            group.probes[i * n + j] = group.points[row * n + j]
            direction[j] += group.points[row * n + j] / PROBES
    for i in range(PROBES):
        shares[i] = group.shares[cut * PROBES + i]
        for j in range(n):
            group.probes[i * n + j] -= direction[j]
    for _ in range(2):
        for j in range(n):
            direction[j] = 0
        for i in range(PROBES):
            for j in range(n):
                direction[j] += shares[i] * group.probes[i * n + j]
        for i in range(PROBES):
            shares[i] = dot(group.probes + i * n, direction, n)


cdef void halve(Group group, Py_ssize_t count, Py_ssize_t first, Py_ssize_t parts,
                Py_ssize_t* sizes) noexcept nogil:
    """Order `count` members into the parts from `first` on, and set those parts' sizes."""
    if parts == 1:
        sizes[first] = count
        return
    cdef Py_ssize_t i, n = group.features, half = count * (parts // 2) // parts
    find_direction(&group, count, first + parts // 2 - 1)
    for i in range(count):
        group.members[i].value = dot(group.points + group.members[i].position * n,
                                     group.probes + PROBES * n, n)
    put_largest_first(group.members, count, half)
    halve(group, half, first, parts // 2, sizes)
    group.members += half
    halve(group, count - half, first + parts // 2, parts - parts // 2, sizes)


def halve_rows(const double[:, ::1] points not None, const Py_ssize_t[::1] rows not None,
               Py_ssize_t most_rows, rng):
    """Return these rows of `points` in the fewest parts, of equal size, that have `most_rows`."""
    cdef Py_ssize_t i, count = rows.shape[0], n = points.shape[1]
    if not (count and n and most_rows > 0 and 0 <= np.min(rows) <= np.max(rows) < points.shape[0]):
        raise ValueError("There must be rows, and they must be those of the points.")
    cdef Py_ssize_t parts = (count - 1) // most_rows + 1
    cdef const double[::1] places = rng.random(parts * PROBES)
    cdef const double[::1] shares = rng.standard_normal(parts * PROBES)
    order, ends = np.empty(count, np.intp), np.empty(parts, np.intp)
    cdef Py_ssize_t[::1] ordered = order, sizes = ends
    cdef list arrays = []
    cdef Group group = Group(
        &points[0, 0], n, <Candidate*>allocate(arrays, count * sizeof(Candidate)), &places[0],
        &shares[0], <double*>allocate(arrays, (PROBES + 1) * n * sizeof(double)))
    with nogil:
        for i in range(count):
            group.members[i].position = rows[i]
        halve(group, count, 0, parts, &sizes[0])
        for i in range(count):
            ordered[i] = group.members[i].position
    return np.split(order, ends.cumsum()[:parts - 1])
