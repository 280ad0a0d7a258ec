"""Rows in the order of a k-d tree, and bounding boxes from which a tile is proved negligible.

A box is exact, in the original coordinates. So a poor order costs time, and never accuracy.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy

from mlfast._kernel.tiles.points cimport Points, get
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    LEAF_ROWS = 32  # less than a band or a panel, and enough that boxes are small beside the rows
    SAMPLE_ROWS = 24  # they choose a node's cut. What they miss, the nodes below will find.
    # A cut at the midpoint may take off only a few rows. Each one-hot column needs a level, but
    # values that grow geometrically would need one each.
    DEEPEST = 2 * MOST_FEATURES
    TASK_ROWS = 512  # their boxes take about 20 µs, and their order ten times as long
    SHORTEST_GAP = 3  # between two runs of features. A run's start costs as much as this many.


cdef inline void clear(double* box, Py_ssize_t features) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(2 * features):
        box[k] = INFINITY


cdef void enclose(double* box, Points points, Py_ssize_t row) noexcept nogil:
    cdef double values[MOST_FEATURES]
    cdef Py_ssize_t k, features = points.layout.features
    for k in range(features):
        values[k] = get(points.source, row * features + k)
    for k in range(features):
        box[k] = min(box[k], values[k])
    for k in range(features):
        box[features + k] = min(box[features + k], -values[k])


cdef int check_features(Points points, const double[::1] scales) except -1:
    if points.layout.sparse or not 0 < scales.shape[0] == points.layout.features <= MOST_FEATURES:
        raise ValueError("Boxes need dense rows of a few features, and a scale for each.")
    return 0


cdef struct Node:
    Py_ssize_t first, count, depth


@cython.final
cdef class _Tree:
    cdef Points points
    cdef const double[::1] scales
    cdef Py_ssize_t[::1] rows, spare
    cdef Py_ssize_t[:, ::1] level  # each node's first row, its count, and what `cut` gave
    cdef Py_ssize_t depth


cdef Py_ssize_t cut(_Tree tree, Node node, double* box) noexcept nogil:
    """Put one child's rows first, and count them; or return 0 for a leaf.

    Cutting the longest side in half parts categories and outliers first.
    """
    cdef Py_ssize_t* rows = &tree.rows[node.first]
    cdef Py_ssize_t* spare = &tree.spare[node.first]
    cdef Py_ssize_t count = node.count
    cdef Py_ssize_t i, k, row, longest = 0, below = 0, features = tree.points.layout.features
    cdef double side, middle, length = 0
    if count <= LEAF_ROWS // 2 or node.depth == DEEPEST:
        return 0
    clear(box, features)
    k = min(count // 2, SAMPLE_ROWS)
    for i in range(k):
        enclose(box, tree.points, rows[i * (count - 1) // (k - 1)])
    for k in range(features):
        side = -(box[k] + box[features + k]) * tree.scales[k]
        if side > length:
            longest, length = k, side
    middle = box[longest] / 2 - box[features + longest] / 2
    for i in range(count):
        row = rows[i]
        rows[below] = spare[i - below] = row
        below += get(tree.points.source, row * features + longest) <= middle
    memcpy(rows + below, spare, (count - below) * sizeof(Py_ssize_t))
    return below if 0 < below < count else count // 2  # the sampled rows may be equal


cdef void split(_Tree tree, Node node, double* box) noexcept nogil:
    """Order all of a node's rows. Every level shares `box`, which keeps the stack small."""
    cdef Py_ssize_t below = cut(tree, node, box)
    if below:
        split(tree, Node(node.first, below, node.depth + 1), box)
        split(tree, Node(node.first + below, node.count - below, node.depth + 1), box)


cdef void node_task(void* tree, Py_ssize_t index, int slot) noexcept nogil:
    cdef double box[2 * MOST_FEATURES]
    cdef Py_ssize_t* entry = &(<_Tree>tree).level[index, 0]
    cdef Node node = Node(entry[0], entry[1], (<_Tree>tree).depth)
    if node.count > TASK_ROWS:
        entry[2] = cut(<_Tree>tree, node, box)
    else:
        split(<_Tree>tree, node, box)


def tree_order(Points points not None, const double[::1] scales not None, int threads):
    """Return the rows in an order that keeps neighbours together, with features times `scales`."""
    check_features(points, scales)
    cdef _Tree tree = _Tree()
    order, level = np.arange(points.count + 1, dtype=np.intp), [(0, points.count, 0)]
    tree.points, tree.scales, tree.rows, tree.spare = points, scales, order, np.empty_like(order)
    while level:
        tree.level = nodes = np.array(level, np.intp)
        with nogil:
            parallel_for(node_task, <void*>tree, tree.level.shape[0], threads)
        level = [child for first, count, below in nodes.tolist() if below
                 for child in ((first, below, 0), (first + below, count - below, 0))]
        tree.depth += 1
    return order[:points.count]


cdef void leaves_task(void* boxes, Py_ssize_t task, int slot) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, (<Boxes>boxes).count)):
        enclose(&(<Boxes>boxes).leaves[row // LEAF_ROWS, 0], (<Boxes>boxes).points, row)


@cython.final
cdef class Boxes:
    """A box around each run of a few rows.

    A distance is Σ (scale · difference)², or with `absolute` Σ |scale · difference|.
    """

    def __init__(self, Points points not None, const double[::1] scales not None, bint absolute,
                 int threads):
        check_features(points, scales)
        self.count, self.features = points.count, points.layout.features
        self.points, self.scales, self.absolute = points, scales, absolute
        self.leaves = np.full((self.count // LEAF_ROWS + 1, 2 * self.features), np.inf)
        with nogil:
            parallel_for(leaves_task, <void*>self, self.count // TASK_ROWS + 1, threads)

    def distances(self, const Py_ssize_t[::1] first not None, const Py_ssize_t[::1] second not None,
                  Py_ssize_t rows):
        """Return the distance between each two runs of `rows` rows that start at these places."""
        cdef double one[2 * MOST_FEATURES]
        cdef double other[2 * MOST_FEATURES]
        cdef Py_ssize_t a, b
        result = []
        for a, b in zip(first, second):
            self.cover(NULL, max(a, 0), min(a + rows, self.count), one)
            self.cover(NULL, max(b, 0), min(b + rows, self.count), other)
            result.append(self.distance(one, other))
        return np.array(result)

    cdef void cover(self, const Py_ssize_t* rows, Py_ssize_t first, Py_ssize_t last,
                    double* box) noexcept nogil:
        """Set `box` to one around `rows[first:last]`. NULL stands for all the rows, in order."""
        cdef Py_ssize_t i, k, leaf, latest = -1, size = 2 * self.features
        cdef const double* corners
        clear(box, self.features)
        for i in range(first, last):
            leaf = <size_t>(i if rows == NULL else rows[i]) // LEAF_ROWS
            if leaf != latest:
                corners, latest = &self.leaves[leaf, 0], leaf
                for k in range(size):
                    box[k] = min(box[k], corners[k])

    cdef double distance(self, const double* one, const double* other) noexcept nogil:
        """Return the least distance from a point in one box to a point in the other."""
        cdef double gaps[MOST_FEATURES + 3]
        cdef double[4] sums = [0, 0, 0, 0]  # four chains of additions overlap
        cdef Py_ssize_t group, k, features = self.features
        cdef const double* scales = &self.scales[0]
        for k in range(features):
            gaps[k] = max(one[k] + other[features + k], other[k] + one[features + k], 0) * scales[k]
        for k in range(0 if self.absolute else features):
            gaps[k] *= gaps[k]
        gaps[features] = gaps[features + 1] = gaps[features + 2] = 0
        for group in range((features + 3) // 4):
            for k in range(4):
                sums[k] += gaps[4 * group + k]
        return (sums[0] + sums[1]) + (sums[2] + sums[3])

    cdef void find_live(self, const double* one, const double* other, Runs* live) noexcept nogil:
        """List the features that are not constant over both boxes. The others add no distance."""
        cdef Py_ssize_t k, features = self.features
        cdef int count = 0
        for k in range(features):
            if one[k] + other[features + k] == 0 == other[k] + one[features + k]:
                continue
            if count == 0 or k - live.bounds[count - 1] >= SHORTEST_GAP:
                live.bounds[count] = <uint8_t>k
                count += 2
            live.bounds[count - 1] = <uint8_t>(k + 1)
        if count == 0:  # a run is needed to set the distances at all
            live.bounds[0], live.bounds[1], count = 0, 1, 2
        live.count = count // 2
