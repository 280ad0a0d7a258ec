"""Dense products and triangular solves on the pool, whose tasks are the serial routines.

The solvers alternate these with other work on the pool. BLAS's threads would spin through that
on the same cores, ignore `n_jobs` and Ctrl-C, and change the last bits with their number. Here the
order of every sum depends on the shapes alone. Inputs may have any strides, so a transpose is free.
"""

import numpy as np

from mlfast._linalg.serial cimport product as serial, triangular
from mlfast._linalg.serial.product cimport BLOCK_COLUMNS, DEPTH, LINE, active_tiles, pieces
from mlfast._linalg.serial.rough cimport add_rough_product, rough_workspace
from mlfast._linalg.view cimport View, submatrix, view_of
from mlfast._runtime.memory cimport allocate, round_up, spaced
from mlfast._runtime.pool cimport BRIEF_WORK, Task, parallel_for

cdef enum:
    BLOCK_ROWS = 576  # enough rows to pay for packing a block's panels
    SEGMENT = 32 * DEPTH  # Ctrl-C waits for a block to pass this many terms
    PARALLEL_COST = 1 << 19  # fewer multiply-adds take less time than calling a worker
    FEWEST_COLUMNS = 48  # a whole number of vectors, and of tiles' rows, on every processor
    STREAMED_VALUES = 1 << 15  # a task of a matrix-vector product reads this many, in whole rows,
    STREAMED_COLUMNS = 2048  # or up to this many columns, whose sums stay in L1
    STREAMED_TRIANGLE = 1536  # beyond this, even the solve for one vector is worth sharing out
    SMALL_TRIANGLE = 192  # below this, splitting a triangle costs more than sharing it saves
    CACHED_TRIANGLE = 384  # up to this, a triangle stays in L2
    INVERTED_COLUMNS = 192  # of an inverse at a time, below the zeros that they start with


cdef struct Job:
    View left, right, out
    const double* weights
    double scale
    bint lower, transposed, rough
    Py_ssize_t first_term, block_rows, block_columns, blocks_across
    double* scratch
    Py_ssize_t scratch_size


cdef list reserve(Job* job, Py_ssize_t size, int threads):
    """Give each thread `size` aligned doubles, which live as long as the list that is returned."""
    cdef list owner = []
    job.scratch_size = spaced(round_up(size, LINE), sizeof(double), threads)
    job.scratch = <double*>allocate(owner, threads * job.scratch_size * sizeof(double))
    return owner


cdef int parallel_for_work(Task task, Job* job, Py_ssize_t chunks, int threads,
                           double work) except -1:
    """Do as `parallel_for`, and let go of the GIL unless the multiply-adds are few."""
    if work <= BRIEF_WORK:
        return parallel_for(task, job, chunks, 1)
    with nogil:
        return parallel_for(task, job, chunks, threads)


cdef void product_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t top = index // job.blocks_across * job.block_rows
    cdef Py_ssize_t rows = min(job.block_rows, job.out.rows - top)
    cdef Py_ssize_t column = index % job.blocks_across * job.block_columns
    cdef Py_ssize_t columns = min(job.block_columns, job.out.columns - column)
    cdef Py_ssize_t first = job.first_term, terms = min(SEGMENT, job.right.rows - first)
    (add_rough_product if job.rough else serial.add_product)(
        submatrix(job.left, top, first, rows, terms),
        submatrix(job.right, first, column, terms, columns),
        submatrix(job.out, top, column, rows, columns),
        job.scale, serial.weights_from(job.weights, first),
        top - column if job.lower else columns, job.scratch + slot * job.scratch_size)


def add_product(const double[:, :] left not None, const double[:, :] right not None,
                double[:, :] out not None, int threads, *, double scale=1,
                const double[::1] weights=None, bint lower=False, bint rough=False):
    """Add scale · left @ diag(weights) @ right to `out`, whose rows are contiguous.

    With `lower`, the entries above the diagonal are left undefined. A `rough` product has only
    float32's digits, and needs values of about size 1.
    """
    cdef Py_ssize_t terms = left.shape[1], tile_rows = active_tiles().tile_rows, blocks, segment
    if ((out.shape[0], terms, out.shape[1]) != (left.shape[0], right.shape[0], right.shape[1])
            or (weights is not None and weights.shape[0] != terms)):
        raise ValueError("The factors and the output do not match.")
    if not (terms and out.shape[0] and out.shape[1]):
        return
    cdef Job job
    job.left, job.right, job.out = view_of(left), view_of(right), view_of(out)
    if job.out.column_step != 1 and job.out.columns > 1:
        raise ValueError("The rows of the output must be contiguous.")
    job.weights = NULL
    if weights is not None:
        job.weights = &weights[0]
    job.scale = scale
    job.lower, job.rough = lower, rough
    cdef double work = <double>terms * job.out.rows * max(job.out.columns, LINE)
    if work < PARALLEL_COST:
        threads = 1
    # Each thread gets four blocks. Low ones would not pay for their packing, so they get narrower.
    job.block_columns = (4 if rough else 2) * BLOCK_COLUMNS
    while True:
        job.block_columns //= 2
        job.blocks_across = pieces(job.out.columns, job.block_columns)
        blocks = max(pieces(job.out.rows, BLOCK_ROWS), pieces(4 * threads - 3, job.blocks_across))
        if (blocks == 1 or job.block_columns == FEWEST_COLUMNS
                or job.out.rows >= blocks * job.block_columns):
            break
    job.block_rows = pieces(job.out.rows, blocks * tile_rows) * tile_rows
    blocks = pieces(job.out.rows, job.block_rows) * job.blocks_across
    threads = <int>min(threads, blocks)
    _scratch = reserve(
        &job, rough_workspace() if rough else serial.product_workspace(terms, job.block_columns),
        threads)
    for segment in range(pieces(terms, SEGMENT)):
        job.first_term = segment * SEGMENT
        parallel_for_work(product_task, &job, blocks, threads, work)


cdef void vector_product_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t top = index * job.block_rows, rows = min(job.block_rows, job.left.rows - top)
    serial.add_vector_product(
        submatrix(job.left, top, 0, rows, job.left.columns), job.weights, job.out.values + top)


def product(left, right, int threads):
    """Return left @ right."""
    out = np.zeros((left.shape[0], right.shape[1]))
    if not (right.shape == (left.shape[1], 1) and left.size and left.flags.forc):
        add_product(left, right, out, threads)
        return out
    cdef const double[::1] vector = right.ravel()
    cdef Job job
    job.left = view_of(left)
    job.out = view_of(out)
    job.weights = &vector[0]
    threads = <int>min(threads, left.size // STREAMED_VALUES + 1)
    if left.flags.c_contiguous:
        job.left.column_step = 1  # a single column may have any stride
        job.block_rows = round_up(
            pieces(STREAMED_VALUES, job.left.columns), active_tiles().tile_rows)
    else:
        job.block_rows = min(round_up(pieces(job.left.rows, threads), LINE), STREAMED_COLUMNS)
    parallel_for_work(vector_product_task, &job, pieces(job.left.rows, job.block_rows), threads,
                      4.0 * job.left.rows * job.left.columns)
    return out


cdef void substitution_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = index * job.block_columns
    cdef Py_ssize_t columns = min(job.block_columns, job.out.columns - first)
    triangular.substitute(job.left, submatrix(job.out, 0, first, job.out.rows, columns),
                          job.transposed, job.scratch + slot * job.scratch_size)


def substitute(const double[:, :] root not None, double[:, :] values not None, int threads, *,
               bint transposed=False):
    """Replace `values` by L⁻¹ values, or by L⁻ᵀ values, where L is the lower triangle of `root`."""
    cdef Py_ssize_t size = values.shape[0]
    if not root.shape[0] == root.shape[1] == size:
        raise ValueError("The triangle and the values do not match.")
    if not (size and values.shape[1]):
        return
    cdef bint by_vectors = (values.shape[1] <= triangular.FEW_VECTORS and size <= STREAMED_TRIANGLE
                            and root.strides[1] == sizeof(double))
    if (not by_vectors and size > max(SMALL_TRIANGLE, min(values.shape[1], CACHED_TRIANGLE))
            and values.strides[1] == sizeof(double)):
        # Few columns make few tasks, and each reads the whole triangle. So halve that: most of the
        # work is then a product.
        L, x = np.asarray(root), np.asarray(values)
        head, tail = slice(size // 2), slice(size // 2, size)
        first, second = (tail, head) if transposed else (head, tail)
        substitute(L[first, first], x[first], threads, transposed=transposed)
        side = L[tail, head].T if transposed else L[tail, head]
        add_product(side, x[first], x[second], threads, scale=-1)
        substitute(L[second, second], x[second], threads, transposed=transposed)
        return
    if transposed and values.shape[1] > FEWEST_COLUMNS and root.strides[0] != sizeof(double):
        # Read from its far corner, Lᵀ is lower triangular too. One copy spares each panel its own.
        flipped = np.ascontiguousarray(np.asarray(root).T[::-1, ::-1])
        return substitute(flipped, values[::-1], threads)
    cdef Job job
    job.left = view_of(root)
    job.out = view_of(values)
    job.transposed = transposed
    job.block_columns = 1 if by_vectors else active_tiles().panel_width
    cdef Py_ssize_t tasks = pieces(job.out.columns, job.block_columns)
    cdef double work = <double>size * size * job.out.columns
    if work < PARALLEL_COST:
        threads = 1
    threads = <int>min(threads, tasks)
    _scratch = reserve(&job, size if by_vectors else triangular.triangular_workspace(size), threads)
    parallel_for_work(substitution_task, &job, tasks, threads, 4 * work)


def invert_triangle(root, int threads):
    """Return L⁻¹, where L is the lower triangle of `root`."""
    inverse = np.eye(len(root))
    for start in range(0, len(root), INVERTED_COLUMNS):
        substitute(root[start:, start:], inverse[start:, start:start + INVERTED_COLUMNS], threads)
    return inverse
