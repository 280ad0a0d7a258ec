"""Substitution and Cholesky factors, as in Golub and Van Loan's Matrix Computations, 3.1 and 4.2.

Only the lower triangle of a root or of a symmetric matrix counts. Columns are solved for a panel at
a time, in which the finished rows hold -x, because a tile can only add.
"""

from libc.math cimport INFINITY, isfinite, sin, sqrt
from libc.string cimport memset

from mlfast._data.table cimport dot
from mlfast._linalg.serial.product cimport (
    WIDEST_PANEL, active_tiles, find_rows, pack, pieces, round_down)
from mlfast._linalg.view cimport entry, submatrix, transpose
from mlfast._runtime.simd.micro_tiles cimport MAX_TILE_ROWS, TileBlock, TileKernels

cdef enum:
    TINY_SIZE = 8  # up to this, plain loops take less time than packing a panel
    POWER_STEPS = 3  # they bring the estimate of the condition number within a small factor


cdef Py_ssize_t triangular_workspace(Py_ssize_t size) noexcept nogil:
    """Return the doubles that any routine here needs, for a triangle of at most this size."""
    return size * (WIDEST_PANEL + MAX_TILE_ROWS)


cdef void substitute(View root, View values, bint transposed, double* workspace) noexcept nogil:
    """Replace `values` by L⁻¹ values, or by L⁻ᵀ values."""
    cdef const TileKernels* micro = active_tiles()
    cdef Py_ssize_t size = root.rows, first = 0, i, j
    if values.columns <= FEW_VECTORS and root.column_step == 1:
        for j in range(values.columns):
            for i in range(size):
                workspace[i] = entry(values, i, j)[0]
            substitute_vector(root, workspace, transposed)
            for i in range(size):
                entry(values, i, j)[0] = workspace[i]
        return
    if transposed:  # read from its far corner, Lᵀ is lower triangular too
        root = View(entry(root, size - 1, size - 1), size, size, -root.column_step, -root.row_step)
        values.values = entry(values, size - 1, 0)
        values.row_step = -values.row_step
    while first < values.columns:
        solve_panel(
            micro, root,
            submatrix(values, 0, first, size, min(micro.panel_width, values.columns - first)),
            size, NULL, workspace)
        first += micro.panel_width


cdef Py_ssize_t solve_panel(const TileKernels* micro, View root, View values, Py_ssize_t known,
                            const double* floors, double* panel) noexcept nogil:
    """Replace up to a panel of columns by L⁻¹ values.

    If only the first `known` rows of L are known, `values` is the transpose of the others. Each of
    those is then complete, but for its pivot, just when the substitution comes to need it. Return
    how many of their pivots are above their floors.
    """
    cdef Py_ssize_t width = micro.panel_width, size = root.rows, top = 0, kept = 0, i, j, first
    cdef TileBlock block = TileBlock(panel, 0, values.columns, NULL, width)
    cdef const void* rows[MAX_TILE_ROWS]
    cdef const double* factors
    cdef const double* x
    cdef double pivot, floor
    cdef int height, r
    pack(values, 1, NULL, panel)
    while top < size:
        height = <int>min(micro.tile_rows, size - top)
        find_rows(submatrix(root, top, 0, height, top + height), panel + size * width, rows)
        block.strip = panel + top * width
        if top:
            micro.dense_products(&block, rows, height, top, False, True)
        for r in range(height):
            i = top + r
            x = panel + i * width
            factors = <const double*>rows[r] + top
            first = 0
            if i >= known:
                pivot = x[i - known]
                for j in range(r):
                    pivot -= factors[j] * factors[j]
                floor = 0 if floors == NULL else floors[i]
                entry(root, i, i)[0] = sqrt(pivot) if pivot > floor else INFINITY
                kept += pivot > floor
                first = i - known + 1
            micro.substitute_row(block.strip, values.columns, factors, r)
            for j in range(first, values.columns):
                entry(values, i, j)[0] = -x[j]
        top += height
    return kept


cdef void substitute_vector(View root, double* x, bint transposed) noexcept nogil:
    """Do as `substitute` for one vector, and a root whose rows are contiguous.

    Each unknown waits for the last. A pivot's reciprocal does not, as a division by it would.
    """
    cdef const TileKernels* micro = active_tiles()
    cdef Py_ssize_t strips = pieces(root.rows, micro.tile_rows), strip, top, height, i, j
    cdef TileBlock block = TileBlock(NULL, 0, 0, NULL, root.row_step)
    cdef double terms[MAX_TILE_ROWS]
    cdef const double* row
    cdef double value
    for strip in range(strips):
        top = (strips - 1 - strip if transposed else strip) * micro.tile_rows
        height = min(micro.tile_rows, root.rows - top)
        # The micro-kernel takes the whole vectors to the left of the diagonal.
        block.strip = entry(root, top, 0)
        block.columns = round_down(top, micro.lanes)
        if transposed:
            for i in reversed(range(top, top + height)):
                row = entry(root, i, 0)
                x[i] = value = x[i] * (1 / row[i])
                terms[i - top] = -value
                for j in range(block.columns, i):
                    x[j] -= value * row[j]
            if block.columns:
                micro.column_sums(&block, <int>height, terms, x)
        else:
            memset(terms, 0, sizeof(terms))
            if block.columns:
                micro.weighted_sums(&block, <int>height, x, terms, 1)
            for i in range(top, top + height):
                row = entry(root, i, 0)
                value = terms[i - top]
                for j in range(block.columns, i):
                    value += row[j] * x[j]
                x[i] = (x[i] - value) * (1 / row[i])


cdef Py_ssize_t cholesky(View matrix, const double* floors, double* workspace) noexcept nogil:
    """Replace a matrix of contiguous rows by L, and return how many rows are kept.

    A row whose pivot is not above its floor, or above 0 if `floors` is NULL, is left out: it gets
    an infinite pivot. That clears the column below it, and makes its entry of every solution 0.
    An infinite entry on the diagonal has the same effect, but its row counts as kept.
    """
    cdef const TileKernels* micro = active_tiles()
    cdef Py_ssize_t known = 0, rank = 0, end
    if matrix.rows <= TINY_SIZE:
        return tiny_cholesky(matrix, floors)
    while known < matrix.rows:
        end = min(known + micro.panel_width, matrix.rows)
        rank += solve_panel(
            micro, submatrix(matrix, 0, 0, end, end),
            transpose(submatrix(matrix, known, 0, end - known, end)), known, floors, workspace)
        known = end
    return rank


cdef Py_ssize_t tiny_cholesky(View matrix, const double* floors) noexcept nogil:
    cdef double[TINY_SIZE] inverses
    cdef Py_ssize_t rank = 0, i, j, k
    cdef double* row
    cdef double rest
    for i in range(matrix.rows):
        row = entry(matrix, i, 0)
        for j in range(i + 1):
            rest = row[j]
            for k in range(j):
                rest -= row[k] * entry(matrix, j, 0)[k]
            row[j] = rest * inverses[j] if j < i else rest
        if row[i] > (0 if floors == NULL else floors[i]):
            row[i] = sqrt(row[i])
            rank += 1
        else:
            row[i] = INFINITY
        inverses[i] = 1 / row[i]
    return rank


cdef double inverse_norm(View root, double* x) noexcept nogil:
    """Estimate the norm of (L Lᵀ)⁻¹ by the power method, in a workspace of L's size.

    With a unit diagonal, that is about the condition number.
    """
    cdef double norm = 1
    cdef Py_ssize_t j
    for j in range(root.rows):
        x[j] = sin(1.0 + j * j)  # no pattern in data is orthogonal to this
    for _ in range(POWER_STEPS):
        for j in range(root.rows):
            x[j] /= norm
        substitute_vector(root, x, False)
        substitute_vector(root, x, True)
        norm = sqrt(dot(x, x, root.rows))
    return max(norm, 1) if isfinite(norm) else INFINITY


cdef void invert_cholesky(View root, View out, double* workspace) noexcept nogil:
    """Set the lower triangle of `out`, whose rows are contiguous, to that of (L Lᵀ)⁻¹.

    A trailing square of the inverse depends only on that square of L. So each panel of columns is
    solved for from its diagonal down.
    """
    cdef Py_ssize_t width = active_tiles().panel_width, first = 0, size, i
    cdef View trailing, columns
    while first < root.rows:
        size = root.rows - first
        trailing = submatrix(root, first, first, size, size)
        columns = submatrix(out, first, first, size, min(width, size))
        for i in range(size):
            memset(entry(columns, i, 0), 0, columns.columns * sizeof(double))
        for i in range(columns.columns):
            entry(columns, i, i)[0] = 1
        substitute(trailing, columns, False, workspace)
        substitute(trailing, columns, True, workspace)
        first += width
