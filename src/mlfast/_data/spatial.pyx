"""Put near rows together, by cutting them in two again and again.

The one tree has two rules for a cut. That at the midpoint of the longest side gives small bounding
boxes, and that at a median gives blocks of equal size. A cut depends on its own rows alone, so the
order does not depend on the threads.
"""

import numpy as np

cimport cython
from cython cimport floating
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from mlfast._data.shortlist cimport Candidate, put_largest_first
from mlfast._data.table cimport dot
from mlfast._runtime.memory cimport address, allocate, scratch
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    TASK_ROWS = 512  # their order takes about 200 µs
    LEAF_ROWS = 16  # half of what a bounding box holds
    SAMPLE_ROWS = 24  # they choose a midpoint. What they miss, the nodes below will find.
    # A cut at the midpoint may take off only a few rows. Each one-hot column needs a level, but
    # values that grow geometrically would need one each.
    DEEPEST = 254
    PROBES = 64  # the rows that choose the direction of a cut at the median
    POWER_STEPS = 2


@cython.internal
cdef class Tree:
    """A node is a run of `count` places in the order, from `first`."""

    cdef Py_ssize_t[:, ::1] level  # each node's first place, its count, and what `cut` gave
    cdef Py_ssize_t depth
    cdef double[:, ::1] workspaces

    cdef Py_ssize_t cut(self, Py_ssize_t first, Py_ssize_t count, int slot) noexcept nogil:
        """Put one child's rows first, and count them; or return 0 for a leaf."""
        return 0

    cdef void finish(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t depth,
                     int slot) noexcept nogil:
        cdef Py_ssize_t below = self.cut(first, count, slot) if depth < DEEPEST else 0
        if below:
            self.finish(first, below, depth + 1, slot)
            self.finish(first + below, count - below, depth + 1, slot)

    cdef int grow(self, Py_ssize_t rows, Py_ssize_t workspace, int threads) except -1:
        """Cut the large nodes a level at a time, and finish each small one in a single task."""
        self.workspaces = scratch(threads, workspace)
        level = [(0, rows, 0)]
        while level and self.depth < DEEPEST:
            self.level = nodes = np.array(level, np.intp)
            with nogil:
                parallel_for(node_task, <void*>self, self.level.shape[0], threads)
            level = [child for first, count, below in nodes.tolist() if below
                     for child in ((first, below, 0), (first + below, count - below, 0))]
            self.depth += 1
        return 0


cdef void node_task(void* tree, Py_ssize_t index, int slot) noexcept nogil:
    cdef Py_ssize_t first = (<Tree>tree).level[index, 0], count = (<Tree>tree).level[index, 1]
    if count > TASK_ROWS:
        (<Tree>tree).level[index, 2] = (<Tree>tree).cut(first, count, slot)
    else:
        (<Tree>tree).finish(first, count, (<Tree>tree).depth, slot)


@cython.internal
@cython.final
cdef class MidpointTree(Tree):
    """A k-d tree. Cutting the longest side in half parts categories and outliers first."""

    cdef const char* points
    cdef bint single
    cdef const double[::1] scales
    cdef Py_ssize_t[::1] rows, spare

    cdef Py_ssize_t cut(self, Py_ssize_t first, Py_ssize_t count, int slot) noexcept nogil:
        if count <= LEAF_ROWS:
            return 0
        if self.single:
            return cut_at_midpoint(self, <const float*>self.points, first, count, slot)
        return cut_at_midpoint(self, <const double*>self.points, first, count, slot)


cdef Py_ssize_t cut_at_midpoint(MidpointTree tree, const floating* points, Py_ssize_t first,
                                Py_ssize_t count, int slot) noexcept nogil:
    cdef Py_ssize_t features = tree.scales.shape[0], sampled = min(count // 2, SAMPLE_ROWS)
    cdef Py_ssize_t* rows = &tree.rows[first]
    cdef Py_ssize_t* spare = &tree.spare[first]
    cdef double* low = &tree.workspaces[slot, 0]
    cdef double* high = low + features
    cdef Py_ssize_t i, k, row, longest = 0, below = 0
    cdef double value, side, middle, length = 0
    for k in range(features):
        low[k] = INFINITY
        high[k] = -INFINITY
    for i in range(sampled):
        row = rows[i * (count - 1) // (sampled - 1)]
        for k in range(features):
            value = points[row * features + k]
            low[k] = min(low[k], value)
            high[k] = max(high[k], value)
    for k in range(features):
        side = (high[k] - low[k]) * tree.scales[k]
        if side > length:
            longest = k
            length = side
    middle = low[longest] / 2 + high[longest] / 2
    for i in range(count):
        row = rows[i]
        rows[below] = spare[i - below] = row
        below += points[row * features + longest] <= middle
    memcpy(rows + below, spare, (count - below) * sizeof(Py_ssize_t))
    return below if 0 < below < count else count // 2  # the sampled rows may be equal


def tree_order(points, const double[::1] scales not None, int threads):
    """Return the rows in an order that keeps neighbours together, with features times `scales`."""
    if points.dtype not in (np.float32, np.float64) or not 0 < len(scales) == points.shape[1]:
        raise ValueError("The points must be floats, with a scale for each feature.")
    points = np.ascontiguousarray(points)
    cdef MidpointTree tree = MidpointTree()
    tree.points = address(points)
    tree.single = points.itemsize == 4
    tree.scales = scales
    tree.rows = order = np.arange(len(points), dtype=np.intp)
    tree.spare = np.empty_like(order)
    tree.grow(len(points), 2 * len(scales), threads)
    return order


@cython.internal
@cython.final
cdef class MedianTree(Tree):
    """Its leaves are the fewest blocks that have `most_rows`, and are of equal size.

    Together they lack less than one block's rows. So the blocks in any run of them are counted by
    dividing its length by `most_rows`, and rounding up.
    """

    cdef const double[:, ::1] points
    cdef Py_ssize_t count, most_rows, workspace
    cdef list owner
    cdef Candidate* members
    cdef Py_ssize_t[::1] starts  # of each block, and then the end
    cdef bint oblique
    # For each oblique cut, where its probes lie among the members, from 0 to 1, and a random start.
    cdef double[:, ::1] places, shares
    cdef Py_ssize_t first_draw

    def __init__(self, const double[:, ::1] points not None, const Py_ssize_t[::1] rows not None,
                 Py_ssize_t most_rows):
        cdef Py_ssize_t i
        self.points, self.count, self.most_rows = points, rows.shape[0], most_rows
        if not (self.count and points.shape[1] and most_rows > 0):
            raise ValueError("There must be rows and features.")
        self.workspace = (PROBES + 1) * points.shape[1]
        self.starts = np.zeros(self.blocks_in(self.count) + 1, np.intp)
        self.starts[self.blocks_in(self.count)] = self.count
        self.owner = []
        self.members = <Candidate*>allocate(self.owner, self.count * sizeof(Candidate))
        for i in range(self.count):
            if not 0 <= rows[i] < points.shape[0]:
                raise ValueError("The rows must be those of the points.")
            self.members[i].position = rows[i]

    cdef inline Py_ssize_t blocks_in(self, Py_ssize_t count) noexcept nogil:
        return (count + self.most_rows - 1) // self.most_rows

    cdef Py_ssize_t cut(self, Py_ssize_t first, Py_ssize_t count, int slot) noexcept nogil:
        cdef Py_ssize_t blocks = self.blocks_in(count), i
        if blocks == 1:
            return 0
        cdef Py_ssize_t below = count * (blocks // 2) // blocks
        cdef Py_ssize_t index = self.blocks_in(first + below) - 1  # the block before this cut
        cdef Candidate* members = self.members + first
        cdef Py_ssize_t n = self.points.shape[1], feature
        cdef double* probes = &self.workspaces[slot, 0]
        cdef double* axis = probes + PROBES * n
        self.draw_probes(members, count, index, probes, axis)
        if self.oblique:
            find_principal_axis(probes, PROBES, n, &self.shares[self.first_draw + index, 0],
                                POWER_STEPS, axis)
            for i in range(count):
                members[i].value = dot(&self.points[members[i].position, 0], axis, n)
        else:
            feature = widest_feature(probes, n)
            for i in range(count):
                members[i].value = self.points[members[i].position, feature]
        put_largest_first(members, count, below)
        self.starts[index + 1] = first + below
        return below

    cdef void draw_probes(self, const Candidate* members, Py_ssize_t count, Py_ssize_t index,
                          double* probes, double* mean) noexcept nogil:
        """Copy a few of the members' rows, less their mean."""
        cdef Py_ssize_t n = self.points.shape[1], i, j, row
        cdef double place
        memset(mean, 0, n * sizeof(double))
        for i in range(PROBES):
            place = self.places[self.first_draw + index, i] if self.oblique else i / <double>PROBES
            row = members[<Py_ssize_t>(place * count)].position
            for j in range(n):
                probes[i * n + j] = self.points[row, j]
                mean[j] += probes[i * n + j] / PROBES
        for i in range(PROBES):
            for j in range(n):
                probes[i * n + j] -= mean[j]


cdef Py_ssize_t widest_feature(const double* probes, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t widest = 0, i, j
    cdef double squares, most = 0
    for j in range(n):
        squares = 0
        for i in range(PROBES):
            squares += probes[i * n + j] * probes[i * n + j]
        if squares > most:
            widest = j
            most = squares
    return widest


cdef void find_principal_axis(const double* probes, Py_ssize_t count, Py_ssize_t n, double* shares,
                              int steps, double* axis) noexcept nogil:
    """Take steps of the power method, from these shares of the centred probes. They are spoilt."""
    cdef Py_ssize_t i, j
    for _ in range(steps):
        memset(axis, 0, n * sizeof(double))
        for i in range(count):
            for j in range(n):
                axis[j] += shares[i] * probes[i * n + j]
        for i in range(count):
            shares[i] = dot(probes + i * n, axis, n)


def principal_axis(points, int steps, rng):
    """Return a rough one of unit length, or any if the points are all equal."""
    centred = points - points.mean(axis=0)
    cdef const double[:, ::1] probes = np.ascontiguousarray(centred / (abs(centred).max() or 1))
    cdef double[::1] shares = rng.standard_normal(len(points)), axis = np.zeros(points.shape[1])
    find_principal_axis(&probes[0, 0], probes.shape[0], probes.shape[1], &shares[0], steps,
                        &axis[0])
    result = np.asarray(axis) if np.any(axis) else rng.standard_normal(len(axis))
    return result / np.sqrt(np.square(result).sum())


def near_blocks(points, rows, Py_ssize_t most_rows, int threads):
    """Return these rows of `points` in the fewest blocks, of equal size, that have `most_rows`.

    Each cut crosses the feature that spreads most.
    """
    cdef MedianTree tree = MedianTree(points, rows, most_rows)
    tree.grow(tree.count, tree.workspace, threads)
    cdef Py_ssize_t[::1] order = np.empty(tree.count, np.intp)
    cdef Py_ssize_t i
    for i in range(tree.count):
        order[i] = tree.members[i].position
    return np.split(np.asarray(order), tree.starts[1:tree.blocks_in(tree.count)])


def random_blocks(points, rows, Py_ssize_t most_rows, Py_ssize_t times, rng):
    """Return such blocks so many `times` over, with cuts that cross rough principal axes.

    The result is by time, block and place, and is padded with -1.
    """
    cdef MedianTree tree = MedianTree(points, rows, most_rows)
    cdef Py_ssize_t blocks = tree.blocks_in(tree.count), time, block, i
    tree.oblique = True
    tree.places = rng.random((times * blocks, PROBES))
    tree.shares = rng.standard_normal((times * blocks, PROBES))
    tree.workspaces = scratch(1, tree.workspace)
    result = np.full((times, blocks, most_rows), -1, np.intp)
    cdef Py_ssize_t[:, :, ::1] out = result
    with nogil:
        for time in range(times):
            tree.first_draw = time * blocks
            tree.finish(0, tree.count, 0, 0)
            for block in range(blocks):
                for i in range(tree.starts[block], tree.starts[block + 1]):
                    out[time, block, i - tree.starts[block]] = tree.members[i].position
    return result
