"""Put a classifier's Hessian together from the blocks that a pass has summed."""

import numpy as np

from mlfast._linalg.view cimport entry, view_of


def assemble(
    const double[:, :, :] blocks not None, Py_ssize_t scores, const double[:] ridge not None,
    double jitter, bint intercept,
):
    """Return the lower triangle, with the ridge and a share `jitter` more on its diagonal.

    The blocks are upper triangles: one, or one for each pair of `scores` classes. The scores of one
    feature are neighbours. Without an intercept, its diagonal is 0, which a factor leaves out.
    """
    cdef Py_ssize_t p = ridge.shape[0] + 1, k = scores, slopes = (p - 1) * k, i
    if not (blocks.shape[1] == blocks.shape[2] == p and k > 0
            and blocks.shape[0] == max(k * (k - 1) // 2, 1)):
        raise ValueError("The blocks do not match the penalty.")
    result = np.zeros((p * k, p * k))
    cdef double[:, ::1] matrix = result
    cdef double least = 1
    cdef Py_ssize_t block_step = blocks.strides[0] // <Py_ssize_t>sizeof(double)
    if k > 1:
        with nogil:
            join_blocks(view_of(blocks[0]), block_step, k, view_of(matrix))
    else:
        join_blocks(view_of(blocks[0]), block_step, k, view_of(matrix))
    for i in range(slopes):
        matrix[i, i] += ridge[i // k]
        least = min(least, matrix[i, i])
    for i in range(p * k):
        matrix[i, i] += jitter * max(matrix[i, i], least)
        if i >= slopes and not intercept:
            matrix[i, i] = 0
    return result


cdef void join_blocks(View block, Py_ssize_t block_step, Py_ssize_t k, View matrix) noexcept nogil:
    """Add the first `block`, and those that follow it, to the lower triangle of a matrix of zeros.

    A pair's block resists a difference between the scores of its two classes.
    """
    cdef Py_ssize_t a, b, i, j
    cdef double value
    if k == 1:
        for i in range(block.rows):
            for j in range(i + 1):
                entry(matrix, i, j)[0] = entry(block, j, i)[0]
    for a in range(k):
        for b in range(a + 1, k):
            for i in range(block.rows):
                for j in range(i + 1):
                    value = entry(block, j, i)[0]
                    entry(matrix, i * k + a, j * k + a)[0] += value
                    entry(matrix, i * k + b, j * k + b)[0] += value
                    entry(matrix, i * k + a, j * k + b)[0] = -value
                    entry(matrix, i * k + b, j * k + a)[0] = -value
            block.values += block_step
