"""The one loop over a kernel matrix: it stores the entries, or sums them with weights.

A task takes a band of rows through every block of columns. An entry's arithmetic, and the order
of a row's sum, depend neither on the bands nor on the threads, so neither changes a bit.
"""

import numpy as np

from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int32_t

from mlfast._kernel.tiles.points cimport DIFFERENCES, INVERTED, Layout, row_start
from mlfast._kernel.tiles.strips cimport STORE, SUM, fill_strip, finish_strip
from mlfast._runtime.memory cimport CACHE_LINE, aligned, allocate, round_up
from mlfast._runtime.simd.micro_tiles cimport TileBlock, TileKernels
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    STRIP_BYTES = 2048  # one row of a strip; a whole strip takes a third of L1
    BLOCK_BYTES = 384 * 1024  # the panels of a block stay in L2 while a band passes
    BAND_ROWS = 96  # enough rows to pay for fetching a block from L3
    FORMULA_COST = 16  # the exponential, in multiply-adds
    BAND_COST = 1 << 20  # about 10 µs: less than this does not pay for handing out a task
    LONGEST_TASK_COST = 1 << 29  # Ctrl-C waits for a task to end
    FEWEST_TASKS = 16  # so that the threads finish together
    SQUARE_COST = 6 << 20  # a square of a symmetric product takes at least 0.1 ms
    SQUARE_ROWS = 512  # at most
    MIRROR_FEATURES = 64  # with fewer, computing an entry is quicker than copying it


cdef struct Sweep:
    void* points
    void* columns
    Request request
    Py_ssize_t count
    bint mirrored
    Py_ssize_t band_rows, block_columns, strip_stride
    char* scratch
    Py_ssize_t scratch_bytes  # for each thread: the strips, then the list of doubtful entries
    Py_ssize_t strips_bytes
    # The columns come in parts of whole blocks. A symmetric product cuts the rows likewise, and
    # pairs each part of the rows with the one `turn` parts further on.
    Py_ssize_t part_size, parts, turn


cdef void mirror(floating* out, Py_ssize_t stride, Py_ssize_t first, Py_ssize_t last,
                 Py_ssize_t first_column, Py_ssize_t last_column) noexcept nogil:
    """Copy a block's entries below the diagonal to their places above it."""
    cdef Py_ssize_t i, j
    for j in range(first_column, last_column):
        for i in range(max(first, j + 1), last):
            out[j * stride + i] = out[i * stride + j]


cdef void sweep_band(const Sweep* job, Points points, Columns columns, Py_ssize_t first,
                     Py_ssize_t last, Py_ssize_t begin, Py_ssize_t end,
                     char* scratch) noexcept nogil:
    """Take the rows from `first` to `last` through the columns from `begin` to `end`."""
    cdef const TileKernels* micro = points.layout.micro
    cdef Py_ssize_t itemsize = points.layout.itemsize
    cdef Py_ssize_t features = points.layout.features, depth = points.layout.depth
    cdef Py_ssize_t start, feature, row
    cdef int height
    cdef TileBlock block = TileBlock(NULL, columns.panel_features * micro.panel_width, 0, scratch,
                                     job.strip_stride)
    # From right to left, so that a mirrored entry lands on one that is already written.
    while end > begin:
        start = (end - 1) // job.block_columns * job.block_columns
        block.columns = end - start
        feature = 0
        while feature < features:
            block.panels = columns.panels + (
                start * columns.panel_features + feature * micro.panel_width) * itemsize
            row = first
            while row < last:
                height = <int>min(micro.tile_rows, last - row)
                if depth < features:  # each strip keeps its sums from one run to the next
                    block.strip = scratch + (row - first) * job.strip_stride * itemsize
                fill_strip(&job.request, points, columns, block, row, height, feature)
                if feature + depth >= features:
                    finish_strip(&job.request, points, columns, &block, row, height, start,
                                 <int32_t*>(scratch + job.strips_bytes))
                row += height
            feature += depth
        if job.mirrored and points.layout.single:
            mirror(<float*>job.request.out, job.request.stride, first, last, start, end)
        elif job.mirrored:
            mirror(<double*>job.request.out, job.request.stride, first, last, start, end)
        end = start


cdef void band_task(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef Sweep* job = <Sweep*>context
    # The last band of a triangle is the longest, so it goes first.
    cdef Py_ssize_t first = ((job.count - 1) // job.band_rows - task // job.parts) * job.band_rows
    cdef Py_ssize_t last = min(first + job.band_rows, job.count)
    cdef Py_ssize_t begin = task % job.parts * job.part_size
    sweep_band(job, <Points>job.points, <Columns>job.columns, first, last, begin,
               last if job.mirrored else min(begin + job.part_size, (<Columns>job.columns).count),
               job.scratch + slot * job.scratch_bytes)


cdef void square_task(void* context, Py_ssize_t part, int slot) noexcept nogil:
    cdef Sweep* job = <Sweep*>context
    cdef Py_ssize_t first = part * job.part_size, last = min(first + job.part_size, job.count)
    cdef Py_ssize_t begin = (part + job.turn) % job.parts * job.part_size
    while first < last:
        sweep_band(job, <Points>job.points, <Columns>job.columns, first,
                   min(first + job.band_rows, last), begin, min(begin + job.part_size, job.count),
                   job.scratch + slot * job.scratch_bytes)
        first += job.band_rows


cdef Py_ssize_t divide_work(Sweep* job, Points points, Layout layout,
                            Py_ssize_t columns, bint in_parts) noexcept nogil:
    """Size the bands, blocks, parts and scratch. Return the cost of a row, in multiply-adds."""
    cdef Py_ssize_t width = layout.micro.panel_width, tile_rows = layout.micro.tile_rows
    cdef Py_ssize_t row_cost = columns * (
        row_start(points, points.count) // points.count + FORMULA_COST)
    cdef Py_ssize_t rows = max(BAND_ROWS, 2 * BAND_COST // row_cost)
    if not in_parts:
        rows = min(rows, LONGEST_TASK_COST // row_cost + 1, job.count // FEWEST_TASKS + 1)
    job.band_rows = round_up(min(rows, job.count), tile_rows)
    job.block_columns = round_up(columns, width)
    if layout.form != INVERTED:
        job.block_columns = min(job.block_columns, round_up(
            min(STRIP_BYTES, BLOCK_BYTES // layout.depth + 1) // layout.itemsize + 1 - width,
            width))
        job.block_columns = max(job.block_columns, width)
    job.parts = 1
    if in_parts:
        job.parts = max(FEWEST_TASKS * job.band_rows // job.count,
                        job.band_rows * row_cost // LONGEST_TASK_COST + 1)
    job.part_size = round_up((columns + job.parts - 1) // job.parts, job.block_columns)
    job.parts = (columns + job.part_size - 1) // job.part_size
    job.strip_stride = job.block_columns
    rows = job.band_rows if layout.depth < layout.features else tile_rows
    job.strips_bytes = rows * job.strip_stride * layout.itemsize
    job.scratch_bytes = round_up(job.strips_bytes + job.block_columns * sizeof(int32_t), CACHE_LINE)
    return row_cost


cdef int sweep(Points points, Py_ssize_t count, Columns columns, Request request, bint square,
               int threads) except -1 nogil:
    """Store K(rows, columns) for `count` rows, or for SUM add K @ weights to the output.

    `square` says that the rows are the columns.
    """
    if count == 0 or columns.count == 0:
        return 0
    cdef Sweep job
    job.points, job.columns, job.request, job.count = <void*>points, <void*>columns, request, count
    # Doubtful entries differ between the triangles, so users' matrices of products are mirrored.
    job.mirrored = square and (
        points.layout.form != INVERTED and points.layout.features >= MIRROR_FEATURES
        or request.purpose == STORE and points.layout.form != DIFFERENCES)
    # Few rows against many columns are better cut by columns, where no sum forbids it.
    cdef bint in_parts = (request.purpose != SUM and points.layout.form != INVERTED
                          and columns.count > 4 * count)
    cdef Py_ssize_t row_cost = divide_work(&job, points, points.layout, columns.count, in_parts)
    cdef Py_ssize_t tasks = (count + job.band_rows - 1) // job.band_rows * job.parts
    threads = 1 if <double>count * row_cost < BAND_COST else <int>min(threads, tasks)
    cdef char* memory = <char*>PyMem_RawMalloc(threads * job.scratch_bytes + CACHE_LINE)
    if memory == NULL:
        raise MemoryError
    job.scratch = aligned(memory)
    try:
        parallel_for(band_task, &job, tasks, threads)
    finally:
        PyMem_RawFree(memory)
    return 0


cdef int check_sides(Points points, Columns columns, bint fits) except -1:
    if points.layout is not columns.points.layout or not fits:
        raise ValueError("The rows, the columns and the output do not match.")
    return 0


def store_kernel(Points points not None, Columns columns not None, floating[:, ::1] out not None,
                 int threads):
    """Set `out` to K(points, columns). If the columns are those points, it is symmetric."""
    check_sides(points, columns, out.shape[0] == points.count and out.shape[1] == columns.count
                and sizeof(floating) == points.layout.itemsize)
    if points.count and columns.count:
        with nogil:
            sweep(points, points.count, columns,
                  Request(NULL, STORE, <char*>&out[0, 0], columns.count, NULL),
                  points is columns.points, threads)


def add_product(Points points not None, Columns columns not None, double[:, ::1] out not None,
                int threads):
    """Add K(points, columns) @ weights to `out`."""
    check_sides(points, columns, out.shape[0] == points.count and out.shape[1] == columns.targets)
    if points.count and columns.targets:
        with nogil:
            sweep(points, points.count, columns,
                  Request(NULL, SUM, <char*>&out[0, 0], columns.targets, NULL), False, threads)


def sum_error(Columns columns not None):
    """Bound the error of a Gaussian `add_product` from any rows, as a share of Σ |weights|."""
    layout = columns.points.layout
    cdef double rounding = 2.0 ** -24 if layout.single else 2.0 ** -53, entry = layout.tolerance
    cdef Py_ssize_t terms = columns.count
    if layout.form != INVERTED:  # the blocks' sums are added in float64
        terms = min(terms, STRIP_BYTES // layout.itemsize)
    if not layout.expands:  # an error of a share δ in t moves exp(-t) by less than δ / 2
        entry = columns.points.rounding_error()
        entry += rounding * (layout.depth + layout.features // layout.depth + 12) / 2
    return entry + rounding * (terms // layout.micro.lanes + 8)


cdef Py_ssize_t square_rows(Points points, Py_ssize_t count) noexcept nogil:
    """Return the side of a square in a symmetric product, or 0 if symmetry would save nothing."""
    cdef Py_ssize_t cost = row_start(points, points.count) // max(points.count, 1) + FORMULA_COST
    cdef Py_ssize_t rows = min(max(<Py_ssize_t>sqrt(SQUARE_COST // cost), count // 8), SQUARE_ROWS)
    # Lists of entries cannot be cut in parts.
    return rows if 0 < 2 * rows < count and points.layout.form != INVERTED else 0


cdef int sweep_symmetric(Columns columns, double* out, int threads) except -1:
    """Add K(columns, columns) @ weights to `out`.

    A square off the diagonal is computed once, and summed along both its rows and its columns. In
    one turn no two squares share rows or columns, so no sum depends on the threads.
    """
    cdef Points points = columns.points
    cdef Py_ssize_t i, target, turn, side = square_rows(points, columns.count)
    cdef Sweep job
    job.request = Request(columns.members, SUM, <char*>out, columns.targets, NULL)
    if side == 0:
        with nogil:
            return sweep(points, columns.count, columns, job.request, False, threads)
    job.points, job.columns, job.count = <void*>points, <void*>columns, columns.count
    job.mirrored = False
    divide_work(&job, points, points.layout, side, False)
    job.part_size = round_up(side, job.block_columns)
    job.parts = (job.count + job.part_size - 1) // job.part_size
    cdef list memory = []
    job.scratch = <char*>allocate(memory, threads * job.scratch_bytes)
    cdef double[:, ::1] column_sums = np.zeros((columns.targets, columns.padded))
    with nogil:
        for turn in range(job.parts // 2 + 1):
            job.turn = turn
            # Half way round, the second half of the parts would meet the first half again.
            parallel_for(square_task, &job, turn if 2 * turn == job.parts else job.parts, threads)
            job.request.column_sums = &column_sums[0, 0]
        for i in range(job.count):
            for target in range(columns.targets):
                out[i * columns.targets + target] += column_sums[target, i]
    return 0


def add_symmetric_product(Columns columns not None, double[:, ::1] out not None, int threads):
    """Add K(columns, columns) @ weights to `out`."""
    check_sides(columns.points, columns,
                out.shape[0] == columns.count and out.shape[1] == columns.targets)
    if columns.count and columns.targets:
        sweep_symmetric(columns, &out[0, 0], threads)
