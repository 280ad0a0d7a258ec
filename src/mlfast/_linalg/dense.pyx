# distutils: sources = src/mlfast/_runtime/simd/micro_tiles.c
"""Dense products and triangular solves, on the kernel's register tile and on the pool.

The solvers alternate these with other work on the pool. BLAS's threads would spin through that
on the same cores, ignore `n_jobs` and Ctrl-C, and change the last bits with their number. Here the
order of every sum depends on the shapes alone. Inputs may have any strides, so a transpose is free.
"""

import numpy as np

from mlfast._linalg.view cimport View, entry, panel_start
from mlfast._runtime.cpu cimport active_isa
from mlfast._runtime.memory cimport allocate, round_up, spaced
from mlfast._runtime.simd.micro_tiles cimport TileBlock, TileKernels, tile_kernels
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    LINE = 8  # doubles in a cache line, and in the widest vector
    MAX_TILE_ROWS = 8
    DEPTH = 256  # a tile's rows stay in L1
    BLOCK_COLUMNS = 192  # the panels of a block stay in L2
    BLOCK_ROWS = 576  # enough rows to pay for packing them
    SEGMENT = 32 * DEPTH  # Ctrl-C waits for a block to pass this many terms
    PARALLEL_COST = 1 << 19  # fewer multiply-adds take less time than calling a worker
    FEWEST_COLUMNS = 48  # a whole number of vectors, and of tiles' rows, on every processor
    STREAMED_VALUES = 1 << 15  # a task of a matrix-vector product reads this many, in whole rows,
    STREAMED_COLUMNS = 2048  # or up to this many columns, whose sums stay in L1
    FEW_VECTORS = 2  # a triangular solve takes so few one at a time,
    STREAMED_TRIANGLE = 1536  # unless so many rows are worth sharing out
    SMALL_TRIANGLE = 192  # below this, splitting a triangle costs more than sharing it saves


cdef struct Job:
    const TileKernels* micro
    View left, right, out
    const double* weights
    double scale
    bint lower
    Py_ssize_t first_term, last_term, block_rows, block_columns, blocks_across
    double* scratch
    Py_ssize_t scratch_size


cdef View view_of(const double[:, :] matrix) noexcept:
    return View(<double*>&matrix[0, 0], matrix.shape[0], matrix.shape[1],
                matrix.strides[0] // <Py_ssize_t>sizeof(double),
                matrix.strides[1] // <Py_ssize_t>sizeof(double))


cdef inline Py_ssize_t pieces(Py_ssize_t total, Py_ssize_t size) noexcept nogil:
    return (total + size - 1) // size


cdef list reserve(Job* job, Py_ssize_t size, int threads):
    """Give each thread `size` aligned doubles, which live as long as the list that is returned."""
    cdef list owner = []
    job.scratch_size = spaced(round_up(size, LINE), sizeof(double), threads)
    job.scratch = <double*>allocate(owner, threads * job.scratch_size * sizeof(double))
    return owner


cdef inline double factor_of(const Job* job, Py_ssize_t term) noexcept nogil:
    return job.scale if job.weights == NULL else job.scale * job.weights[term]


cdef void pack_panels(const Job* job, const View* matrix, Py_ssize_t first, Py_ssize_t depth,
                      Py_ssize_t column, Py_ssize_t columns, double* panels) noexcept nogil:
    """Copy `depth` rows of some columns, scaled, and padded with zeros to whole vectors.

    The matrix is read in long runs, whichever way it lies, since short ones each wait for memory.
    """
    cdef Py_ssize_t width = job.micro.panel_width, step = matrix.column_step, j, k, panel
    cdef Py_ssize_t down = matrix.row_step, done = 0
    cdef const double* source
    cdef double* to
    cdef double factor
    if step == 1:
        for k in range(depth):
            factor = factor_of(job, first + k)
            for panel in range(pieces(columns, width)):
                source = entry(matrix, first + k, column + panel * width)
                to = panels + (panel * depth + k) * width
                for j in range(min(width, columns - panel * width)):
                    to[j] = factor * source[j]
        done = columns
    while done + 4 <= columns:  # every panel's width is a multiple of four
        source = entry(matrix, first, column + done)
        to = panels + panel_start(width, depth, done)
        for k in range(depth):
            factor = factor_of(job, first + k)
            for j in range(4):
                to[k * width + j] = factor * source[k * down + j * step]
        done += 4
    for j in range(done, round_up(columns, job.micro.lanes)):
        to = panels + panel_start(width, depth, j)
        for k in range(depth):
            to[k * width] = 0
        for k in range(depth if j < columns else 0):
            to[k * width] = factor_of(job, first + k) * entry(matrix, first + k, column + j)[0]


cdef void find_rows(const View* matrix, Py_ssize_t row, int height, Py_ssize_t first,
                    Py_ssize_t depth, double* spare, const void** rows) noexcept nogil:
    """Point at contiguous runs of a tile's rows: in place, or else as copies in `spare`."""
    cdef const double* source
    cdef Py_ssize_t k, r
    for r in range(height):
        rows[r] = entry(matrix, row + r, first) if matrix.column_step == 1 else spare + r * depth
    if matrix.column_step != 1:
        for k in range(depth):
            source = entry(matrix, row, first + k)
            for r in range(height):
                spare[r * depth + k] = source[r * matrix.row_step]


cdef void add_strip(const Job* job, const void** rows, int height, Py_ssize_t depth,
                    const double* panels, Py_ssize_t columns, double* out,
                    double* edge) noexcept nogil:
    cdef Py_ssize_t width = job.micro.panel_width, ragged = columns % job.micro.lanes
    cdef Py_ssize_t whole = columns - ragged, r, j
    cdef TileBlock block = TileBlock(panels, depth * width, whole, out, job.out.row_step)
    job.micro.dense_products(&block, rows, height, depth, False, True)
    if ragged:  # a tile writes whole vectors, which would pass the end of the row
        block = TileBlock(panels + panel_start(width, depth, whole), 0, ragged, edge, LINE)
        job.micro.dense_products(&block, rows, height, depth, False, False)
        for r in range(height):
            for j in range(ragged):
                out[r * job.out.row_step + whole + j] += edge[r * LINE + j]


cdef void product_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t top = index // job.blocks_across * job.block_rows
    cdef Py_ssize_t bottom = min(top + job.block_rows, job.out.rows)
    cdef Py_ssize_t column = index % job.blocks_across * job.block_columns
    cdef Py_ssize_t columns = min(job.block_columns, job.out.columns - column)
    cdef Py_ssize_t width = job.micro.panel_width, first = job.first_term, depth, row
    cdef double* spare = job.scratch + slot * job.scratch_size
    cdef double* panels = spare + MAX_TILE_ROWS * DEPTH
    cdef const void* rows[MAX_TILE_ROWS]
    cdef double edge[MAX_TILE_ROWS * LINE]
    cdef int height
    if job.lower:
        top = max(top, column)
    while first < job.last_term and top < bottom:
        depth = min(DEPTH, job.last_term - first)
        pack_panels(job, &job.right, first, depth, column, columns, panels)
        row = top
        while row < bottom:
            height = <int>min(job.micro.tile_rows, bottom - row)
            find_rows(&job.left, row, height, first, depth, spare, rows)
            add_strip(job, rows, height, depth, panels,
                      min(columns, round_up(row + height - column, width))
                      if job.lower else columns,
                      entry(&job.out, row, column), edge)
            row += height
        first += depth


def add_product(const double[:, :] left not None, const double[:, :] right not None,
                double[:, :] out not None, int threads, *, double scale=1,
                const double[::1] weights=None, bint lower=False):
    """Add scale · left @ diag(weights) @ right to `out`, whose rows are contiguous.

    With `lower`, the entries above the diagonal are left undefined.
    """
    cdef Py_ssize_t terms = left.shape[1], blocks
    if ((out.shape[0], terms, out.shape[1]) != (left.shape[0], right.shape[0], right.shape[1])
            or (weights is not None and weights.shape[0] != terms)):
        raise ValueError("The factors and the output do not match.")
    if not (terms and out.shape[0] and out.shape[1]):
        return
    cdef Job job
    job.micro = tile_kernels(active_isa(), False)
    job.left, job.right, job.out = view_of(left), view_of(right), view_of(out)
    if job.out.column_step != 1 and job.out.columns > 1:
        raise ValueError("The rows of the output must be contiguous.")
    job.weights = NULL
    if weights is not None:
        job.weights = &weights[0]
    job.scale, job.lower, job.last_term = scale, lower, 0
    if <double>terms * job.out.rows * max(job.out.columns, LINE) < PARALLEL_COST:
        threads = 1
    # Each thread gets four blocks. Low ones would not pay for their packing, so they get narrower.
    job.block_columns = 2 * BLOCK_COLUMNS
    while True:
        job.block_columns //= 2
        job.blocks_across = pieces(job.out.columns, job.block_columns)
        blocks = max(pieces(job.out.rows, BLOCK_ROWS), pieces(4 * threads - 3, job.blocks_across))
        if (blocks == 1 or job.block_columns == FEWEST_COLUMNS
                or job.out.rows >= blocks * job.block_columns):
            break
    job.block_rows = pieces(job.out.rows, blocks * job.micro.tile_rows) * job.micro.tile_rows
    blocks = pieces(job.out.rows, job.block_rows) * job.blocks_across
    threads = <int>min(threads, blocks)
    cdef Py_ssize_t packed = round_up(job.block_columns, job.micro.panel_width) * min(terms, DEPTH)
    _scratch = reserve(&job, MAX_TILE_ROWS * DEPTH + packed, threads)
    with nogil:
        while job.last_term < terms:
            job.first_term, job.last_term = job.last_term, min(job.last_term + SEGMENT, terms)
            parallel_for(product_task, &job, blocks, threads)


cdef void rows_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    """Multiply a vector by some rows of a matrix whose rows are contiguous."""
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t row = index * job.block_rows, last = min(row + job.block_rows, job.left.rows), j
    cdef Py_ssize_t whole = job.left.columns - job.left.columns % job.micro.lanes
    cdef TileBlock block = TileBlock(NULL, 0, whole, NULL, job.left.row_step)
    while row < last:
        block.strip = entry(&job.left, row, 0)
        job.micro.weighted_sums(&block, <int>min(job.micro.tile_rows, last - row), job.weights,
                                job.out.values + row, 1)
        row += job.micro.tile_rows
    for row in range(index * job.block_rows, last):
        for j in range(whole, job.left.columns):
            job.out.values[row] += entry(&job.left, row, j)[0] * job.weights[j]


cdef void columns_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    """Do the same for a matrix whose columns are contiguous."""
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = index * job.block_rows, j = 0, row
    cdef Py_ssize_t count = min(job.block_rows, job.left.rows - first)
    cdef TileBlock block = TileBlock(NULL, 0, count - count % job.micro.lanes, NULL,
                                     job.left.column_step)
    while j < job.left.columns:
        block.strip = entry(&job.left, first, j)
        job.micro.column_sums(&block, <int>min(job.micro.tile_rows, job.left.columns - j),
                              job.weights + j, job.out.values + first)
        j += job.micro.tile_rows
    for row in range(first + block.columns, first + count):
        for j in range(job.left.columns):
            job.out.values[row] += entry(&job.left, row, j)[0] * job.weights[j]


def product(left, right, int threads):
    """Return left @ right."""
    out = np.zeros((left.shape[0], right.shape[1]))
    if not (right.shape == (left.shape[1], 1) and left.size and left.flags.forc):
        add_product(left, right, out, threads)
        return out
    # One vector uses each entry once, so the matrix is read as it lies, and never packed.
    cdef const double[::1] vector = right.ravel()
    cdef bint by_rows = left.flags.c_contiguous
    cdef Job job
    job.micro = tile_kernels(active_isa(), False)
    job.left, job.out, job.weights = view_of(left), view_of(out), &vector[0]
    threads = <int>min(threads, left.size // STREAMED_VALUES + 1)
    if by_rows:
        job.block_rows = round_up(pieces(STREAMED_VALUES, job.left.columns), job.micro.tile_rows)
    else:
        job.block_rows = min(round_up(pieces(job.left.rows, threads), LINE), STREAMED_COLUMNS)
    with nogil:
        parallel_for(rows_task if by_rows else columns_task, &job,
                     pieces(job.left.rows, job.block_rows), threads)
    return out


cdef void substitution_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    """Solve for one panel of columns. Its finished rows hold -x, as tiles can only add."""
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t width = job.micro.panel_width, size = job.left.rows, row = 0, i, j, k
    cdef Py_ssize_t count = min(width, job.out.columns - index * width)
    cdef double* panel = job.scratch + slot * job.scratch_size
    cdef TileBlock block = TileBlock(panel, 0, count, NULL, width)
    cdef const void* rows[MAX_TILE_ROWS]
    cdef double* x
    cdef double factor
    cdef int height
    pack_panels(job, &job.out, 0, size, index * width, count, panel)
    while row < size:
        height = <int>min(job.micro.tile_rows, size - row)
        find_rows(&job.left, row, height, 0, row, panel + size * width, rows)
        block.strip = panel + row * width
        job.micro.dense_products(&block, rows, height, row, False, True)
        for i in range(row, row + height):
            x = panel + i * width
            for k in range(row, i):
                factor = entry(&job.left, i, k)[0]
                for j in range(count):
                    x[j] += factor * panel[k * width + j]
            factor = -1 / entry(&job.left, i, i)[0]
            for j in range(count):
                x[j] *= factor
                entry(&job.out, i, index * width + j)[0] = -x[j]
        row += height


cdef void substitute_vector(const TileKernels* micro, const View* root, double* x,
                            bint transposed) noexcept nogil:
    """Solve for one vector. That uses each entry once, so the rows are read as they lie."""
    cdef Py_ssize_t tile, tiles = pieces(root.rows, micro.tile_rows), row, height, i, j
    cdef TileBlock block = TileBlock(NULL, 0, 0, NULL, root.row_step)
    cdef double factors[MAX_TILE_ROWS]
    for tile in range(tiles):
        row = (tiles - 1 - tile if transposed else tile) * micro.tile_rows
        height = min(micro.tile_rows, root.rows - row)
        block.strip, block.columns = entry(root, row, 0), row - row % micro.lanes
        if transposed:
            for i in reversed(range(row, row + height)):
                x[i] /= entry(root, i, i)[0]
                factors[i - row] = -x[i]
                for j in range(block.columns, i):
                    x[j] += factors[i - row] * entry(root, i, j)[0]
            micro.column_sums(&block, <int>height, factors, x)
            continue
        for i in range(height):
            factors[i] = 0
        micro.weighted_sums(&block, <int>height, x, factors, 1)
        for i in range(row, row + height):
            for j in range(block.columns, i):
                factors[i - row] += entry(root, i, j)[0] * x[j]
            x[i] = (x[i] - factors[i - row]) / entry(root, i, i)[0]


cdef void vector_task(void* context, Py_ssize_t column, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef double* x = job.scratch + slot * job.scratch_size
    cdef Py_ssize_t i
    for i in range(job.out.rows):
        x[i] = entry(&job.out, i, column)[0]
    substitute_vector(job.micro, &job.left, x, not job.lower)
    for i in range(job.out.rows):
        entry(&job.out, i, column)[0] = x[i]


def substitute(const double[:, :] root not None, double[:, :] values not None, int threads, *,
               bint transposed=False):
    """Replace `values` by L⁻¹ values, or by L⁻ᵀ values, where L is the lower triangle of `root`."""
    cdef Py_ssize_t size = values.shape[0]
    if not root.shape[0] == root.shape[1] == size:
        raise ValueError("The triangle and the values do not match.")
    if not (size and values.shape[1]):
        return
    cdef bint by_vectors = (values.shape[1] <= FEW_VECTORS and size <= STREAMED_TRIANGLE
                            and root.strides[1] == sizeof(double))
    if (not by_vectors and size > max(SMALL_TRIANGLE, values.shape[1])
            and values.strides[1] == sizeof(double)):
        # Few columns make few tasks, so halve the triangle: most of the work is then a product.
        L, x = np.asarray(root), np.asarray(values)
        head, tail = slice(size // 2), slice(size // 2, size)
        first, second = (tail, head) if transposed else (head, tail)
        substitute(L[first, first], x[first], threads, transposed=transposed)
        side = L[tail, head].T if transposed else L[tail, head]
        add_product(side, x[first], x[second], threads, scale=-1)
        substitute(L[second, second], x[second], threads, transposed=transposed)
        return
    cdef Job job
    job.micro = tile_kernels(active_isa(), False)
    job.left, job.out, job.weights, job.scale = view_of(root), view_of(values), NULL, 1
    if <double>size * size * job.out.columns < PARALLEL_COST:
        threads = 1
    if by_vectors:
        job.lower, threads = not transposed, <int>min(threads, job.out.columns)
        _scratch = reserve(&job, size, threads)
        with nogil:
            parallel_for(vector_task, &job, job.out.columns, threads)
        return
    if transposed:  # read from its far corner, Lᵀ is lower triangular too
        job.left = View(entry(&job.left, size - 1, size - 1), size, size,
                        -job.left.column_step, -job.left.row_step)
        job.out.values, job.out.row_step = entry(&job.out, size - 1, 0), -job.out.row_step
    cdef Py_ssize_t panels = pieces(job.out.columns, job.micro.panel_width)
    threads = <int>min(threads, panels)
    _scratch = reserve(&job, size * (job.micro.panel_width + MAX_TILE_ROWS), threads)
    with nogil:
        parallel_for(substitution_task, &job, panels, threads)
