# distutils: sources = src/mlfast/_runtime/simd/micro_tiles.c
"""Products of float64 matrices at float32's speed, for a preconditioner.

The factors are rounded as they are packed, and the sums are widened at the end.
"""

from mlfast._linalg.serial.product cimport BLOCK_COLUMNS, DEPTH, pieces, weights_from
from mlfast._linalg.view cimport entry, submatrix
from mlfast._runtime.cpu cimport active_isa
from mlfast._runtime.simd.micro_tiles cimport MAX_TILE_ROWS, TileBlock, TileKernels, tile_kernels

cdef enum:
    COLUMNS = 2 * BLOCK_COLUMNS  # their panels take the same room
    ROWS = 576  # whose sums are held at a time


cdef inline float narrowed(double value) noexcept nogil:
    """Values under 1e-18 become 0, since their products could be subnormal, which is slow."""
    return <float>((value + 0.01) - 0.01)


cdef Py_ssize_t rough_workspace() noexcept nogil:
    """Return the doubles that `add_rough_product` needs."""
    return (DEPTH * COLUMNS + MAX_TILE_ROWS * DEPTH + ROWS * COLUMNS) // 2


cdef void narrow(View matrix, const double* weights, float* out, Py_ssize_t stride) noexcept nogil:
    """Copy diag(weights) @ matrix, in the order of its memory."""
    cdef const double* source
    cdef double weight
    cdef Py_ssize_t i, j
    if matrix.column_step == 1:
        for i in range(matrix.rows):
            source, weight = entry(matrix, i, 0), weights[i] if weights else 1
            for j in range(matrix.columns):
                out[i * stride + j] = narrowed(weight * source[j])
        return
    for j in range(matrix.columns):
        for i in range(matrix.rows):
            out[i * stride + j] = narrowed((weights[i] if weights else 1) * entry(matrix, i, j)[0])


cdef void pack(View matrix, const double* weights, Py_ssize_t width, float* panels) noexcept nogil:
    cdef Py_ssize_t panel, count, j, k
    for panel in range(pieces(matrix.columns, width)):
        count = min(width, matrix.columns - panel * width)
        narrow(submatrix(matrix, 0, panel * width, matrix.rows, count), weights, panels, width)
        for k in range(matrix.rows):
            for j in range(count, width):
                panels[k * width + j] = 0
        panels += matrix.rows * width


cdef void add_rough_product(View left, View right, View out, double scale, const double* weights,
                            Py_ssize_t diagonals, double* workspace) noexcept nogil:
    """Do as `add_product`, for factors whose values, with their weights, are of about size 1."""
    cdef Py_ssize_t block, column, columns, top, rows
    for block in range(pieces(out.columns, COLUMNS)):
        column = block * COLUMNS
        columns = min(COLUMNS, out.columns - column)
        top = max(column - diagonals, 0)
        while top < out.rows:
            rows = min(ROWS, out.rows - top)
            add_block(submatrix(left, top, 0, rows, left.columns),
                      submatrix(right, 0, column, right.rows, columns),
                      submatrix(out, top, column, rows, columns), scale, weights,
                      diagonals + top - column, <float*>workspace)
            top += rows


cdef void add_block(View left, View right, View out, double scale, const double* weights,
                    Py_ssize_t diagonals, float* panels) noexcept nogil:
    cdef const TileKernels* micro = tile_kernels(active_isa(), True)
    cdef float* sums = panels + DEPTH * COLUMNS
    cdef float* spare = sums + ROWS * COLUMNS
    cdef const void* rows[MAX_TILE_ROWS]
    cdef Py_ssize_t run, first, depth, row, height, j
    cdef TileBlock tile
    cdef double* to
    for row in range(MAX_TILE_ROWS):
        rows[row] = spare + row * DEPTH
    for run in range(pieces(right.rows, DEPTH)):
        first = run * DEPTH
        depth = min(DEPTH, right.rows - first)
        pack(submatrix(right, first, 0, depth, out.columns), weights_from(weights, first),
             micro.panel_width, panels)
        row = 0
        while row < out.rows:
            height = min(micro.tile_rows, out.rows - row)
            tile = TileBlock(panels, depth * micro.panel_width,
                             min(row + height + diagonals, out.columns), sums + row * COLUMNS,
                             COLUMNS)
            narrow(submatrix(left, row, first, height, depth), NULL, spare, DEPTH)
            micro.dense_products(&tile, rows, <int>height, depth, False, run > 0)
            row += height
    for row in range(out.rows):
        to = entry(out, row, 0)
        for j in range(min(row + 1 + diagonals, out.columns)):
            to[j] += scale * sums[row * COLUMNS + j]
