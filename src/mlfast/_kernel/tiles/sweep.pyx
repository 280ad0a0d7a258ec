"""The one loop over a kernel matrix: it stores the entries, or sums them with weights.

An entry's arithmetic, and the order of a row's sum, depend neither on the bands nor on the threads,
so neither changes a bit. Nor does the choice of the tiles that boxes skip.
"""

import numpy as np

cimport cython
from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memset

from mlfast._kernel.tiles.boxes cimport MOST_FEATURES
from mlfast._kernel.tiles.columns cimport Columns, Weights
from mlfast._kernel.tiles.points cimport DIFFERENCES, INVERTED, PAIRS, at, new_reals, row_start
from mlfast._kernel.tiles.strips cimport STORE, STORE_FOR_SOLVER, SUM, fill_strip, finish_strip
from mlfast._runtime.memory cimport CACHE_LINE, round_up, spaced
from mlfast._runtime.pages cimport HUGE_PAGE, map_pages
from mlfast._runtime.pool cimport parallel_for
from mlfast._runtime.simd.micro_tiles cimport STRIP_BYTES, TileBlock

# Costs are in multiply-adds of the product tile.
cdef enum:
    BLOCK_BYTES = 384 * 1024  # the panels of a block stay in L2 while a band passes
    BAND_ROWS = 96  # enough rows to pay for fetching a block from L3
    TALL_BAND_ROWS = 384  # and from memory: with AVX2, bands of 48 rows took a quarter longer
    BOXED_ROWS = 48  # share a box: whole tiles, whose entries cost 30 times the test of the box
    MOST_BOXES = 8  # of rows, in one task
    BOXED_PANELS = 4  # in one task, which takes a few microseconds if the columns are scattered
    FORMULA_COST = 20  # the exponential: 16 in float32, and 24 in float64
    SHORTEST_TASK_COST = 1 << 20  # about 10 µs: less does not pay for handing out a task
    LONGEST_TASK_COST = 1 << 29  # Ctrl-C waits for a task to end
    TASKS_PER_THREAD = 8  # so that the threads finish together
    SQUARE_COST = 6 << 20  # a square of a symmetric product takes at least 0.1 ms
    SQUARE_ROWS = 512  # at most
    SQUARES_AT_ONCE = 128  # enough for 64 threads
    PARTIAL_SUMS = 16  # for each row; more would take longer to add up than they gain
    TOTALLED_ROWS = 1024  # a task adds up theirs, in about 10 µs
    COLUMN_SUM_COST = 5  # of adding an entry to its column's sum; twice that from float32
    MIRROR_FEATURES = 64  # with fewer, computing an entry is quicker than copying it


cpdef Py_ssize_t entry_cost(Points points) noexcept nogil:
    """Return what an entry costs. A sparse row loads a vector for each multiply-add."""
    cdef Py_ssize_t terms = row_start(points, points.count) // max(points.count, 1)
    if points.layout.form == PAIRS:
        return FORMULA_COST + points.layout.slots
    return FORMULA_COST + min(4 * terms, points.layout.features)


cpdef bint sums_both_ways(Points points, Py_ssize_t targets) noexcept nogil:
    """Tell whether to sum an entry along its row and its column, rather than compute it twice."""
    return targets * COLUMN_SUM_COST * (1 + points.layout.single) <= entry_cost(points)


cdef inline Py_ssize_t pieces(Py_ssize_t total, Py_ssize_t size) noexcept nogil:
    return (total + size - 1) // size


cdef Py_ssize_t square_side(Points points, Py_ssize_t count) noexcept nogil:
    """Return the side of a square in a symmetric product, or 0 if symmetry would save nothing."""
    cdef Py_ssize_t shortest = <Py_ssize_t>sqrt(SQUARE_COST // entry_cost(points))
    cdef Py_ssize_t side = min(max(shortest, count // 8), SQUARE_ROWS)
    # Lists of entries cannot be cut in parts.
    return side if 0 < 2 * side < count and points.layout.form != INVERTED else 0


cdef void mirror(floating* out, Py_ssize_t stride, Py_ssize_t first, Py_ssize_t last,
                 Py_ssize_t first_column, Py_ssize_t last_column) noexcept nogil:
    """Copy a block's entries below the diagonal to their places above it."""
    cdef Py_ssize_t i, j
    for j in range(first_column, last_column):
        for i in range(max(first, j + 1), last):
            out[j * stride + i] = out[i * stride + j]


cdef void band_task(void* job, Py_ssize_t task, int slot) noexcept nogil:
    cdef Py_ssize_t rows = (<Sweep>job).band_rows, count = (<Sweep>job).count
    cdef Py_ssize_t band = task // (<Sweep>job).parts, part = task % (<Sweep>job).parts
    # The last band of a triangle is the longest, so it goes first.
    cdef Py_ssize_t first = ((count - 1) // rows - band) * rows, last = min(first + rows, count)
    cdef Py_ssize_t begin = part * (<Sweep>job).part_size
    cdef Py_ssize_t end = min(begin + (<Sweep>job).part_size, (<Sweep>job).columns.count)
    (<Sweep>job).run_near(&(<Sweep>job).out, first, last, begin,
                          last if (<Sweep>job).mirrored else end, slot)


cdef void cover_task(void* job, Py_ssize_t task, int slot) noexcept nogil:
    cdef Py_ssize_t width = (<Sweep>job).layout.micro.panel_width
    cdef Py_ssize_t panel, count = (<Sweep>job).columns.count
    for panel in range(task * BOXED_PANELS, min((task + 1) * BOXED_PANELS, pieces(count, width))):
        (<Sweep>job).column_boxes.cover(
            &(<Sweep>job).columns.members[0], panel * width, min((panel + 1) * width, count),
            &(<Sweep>job).panel_boxes[panel, 0])


cdef void square_task(void* job, Py_ssize_t task, int slot) noexcept nogil:
    (<Sweep>job).run_square(task, slot)


cdef void total_task(void* job, Py_ssize_t task, int slot) noexcept nogil:
    (<Sweep>job).add_partial_sums(task * TOTALLED_ROWS)


@cython.final
cdef class Sweep(Strips):
    """Passes over K(points, columns). It has scratch of its own, so it serves one caller."""

    def __init__(self, Points points not None, Columns columns not None, Weights weights,
                 int threads):
        if points.layout is not columns.points.layout:
            raise ValueError("The rows and the columns have different layouts.")
        self.points, self.columns, self.weights = points, columns, weights
        self.layout, self.threads = points.layout, threads
        # Most passes then need no more, and so never take the GIL.
        self.band_rows = min(BAND_ROWS, points.count)
        self.choose_blocks(columns.capacity)
        self.reserve(<int>min(threads, pieces(points.count, self.layout.micro.tile_rows)))

    def skip_beyond(self, double reach, Boxes rows not None, Boxes columns not None):
        """Take the entries at more than this distance as 0, where the two sides' boxes show it."""
        if (rows.count != self.points.count or columns.count != self.columns.points.count
                or not rows.features == columns.features == self.layout.features
                or self.layout.form != DIFFERENCES):
            raise ValueError("The boxes are not those of the points.")
        self.reach, self.row_boxes, self.column_boxes = reach, rows, columns
        self.panel_boxes = np.empty(
            (pieces(self.columns.capacity, self.layout.micro.panel_width), 2 * rows.features))

    def store(self, floating[:, ::1] out not None):
        """Set `out` to the matrix. If the columns are the points, it is symmetric."""
        if (out.shape[0] != self.points.count or out.shape[1] != self.columns.count
                or sizeof(floating) != self.layout.itemsize):
            raise ValueError("The rows, the columns and the output do not match.")
        if out.shape[0] and out.shape[1]:
            with nogil:
                self.run(NULL, out.shape[0], STORE, &out[0, 0], out.shape[1],
                         self.is_own(out.shape[0]))

    def add_product(self, double[:, ::1] out not None):
        """Add the matrix times the weights to `out`, for as many of the points as it has rows."""
        if (self.weights is None or self.weights.count != self.columns.count
                or self.weights.values.single != self.layout.single
                or out.shape[0] > self.points.count or out.shape[1] != self.weights.targets):
            raise ValueError("The rows, the columns, the weights and the output do not match.")
        if not (out.shape[0] and out.shape[1]):
            return
        if (self.is_own(out.shape[0]) and square_side(self.points, out.shape[0])
                and sums_both_ways(self.points, out.shape[1])):
            self.run_symmetric(&out[0, 0])
        else:
            with nogil:
                self.run(NULL, out.shape[0], SUM, &out[0, 0], out.shape[1], False)

    cdef bint is_own(self, Py_ssize_t rows) noexcept nogil:
        """Tell whether the columns are those first rows of the points."""
        return self.points is self.columns.points and self.columns.in_order and (
            rows == self.columns.count)

    cdef int run(self, const Py_ssize_t* rows, Py_ssize_t count, Purpose purpose, void* out,
                 Py_ssize_t stride, bint square) except -1 nogil:
        """Store or sum the entries of `count` rows. `square` says that they are the columns."""
        cdef Py_ssize_t columns = self.columns.count
        if count == 0 or columns == 0:
            return 0
        self.begin(rows, purpose)
        self.count = count
        self.out = Output(<char*>out, stride, NULL)
        self.mirrored = square and self.should_mirror()
        self.choose_blocks(columns)
        cdef int threads = self.threads
        if <double>count * self.row_cost() <= SHORTEST_TASK_COST:
            threads = 1
        self.plan_tasks(threads)
        if self.row_boxes is not None:
            self.cover_panels()
        cdef Py_ssize_t tasks = pieces(count, self.band_rows) * self.parts
        threads = <int>min(threads, tasks)
        self.reserve(threads)
        # A task with pages of its own does better to map them itself: they are then in its cache.
        cdef bint shares_pages = (
            self.mirrored or self.parts > 1 or self.band_rows < self.page_rows())
        if purpose == STORE and shares_pages:
            map_pages(out, count * stride * self.layout.itemsize, threads)
        return parallel_for(band_task, <void*>self, tasks, threads)

    cdef bint should_mirror(self) noexcept nogil:
        """Tell whether to compute only the lower triangle of a square matrix, and copy it."""
        if self.row_boxes is not None:
            return False
        # The two triangles would recompute different entries, and a user's matrix is symmetric.
        if self.purpose == STORE and self.layout.form != DIFFERENCES:
            return True
        return self.layout.form != INVERTED and self.layout.features >= MIRROR_FEATURES

    cdef Py_ssize_t row_cost(self) noexcept nogil:
        return self.columns.count * entry_cost(self.points)

    cdef Py_ssize_t page_rows(self) noexcept nogil:
        """Return the rows of the output that fill a huge page."""
        return pieces(HUGE_PAGE, self.out.stride * self.layout.itemsize)

    cdef void plan_tasks(self, int threads) noexcept nogil:
        """Cut the rows into bands and the columns into parts. A task is one band in one part.

        Each thread should get several tasks, none too short to hand out or too long to wait for.
        """
        cdef Py_ssize_t count = self.count, columns = self.columns.count, row_cost = self.row_cost()
        cdef Py_ssize_t wanted_tasks = TASKS_PER_THREAD * threads
        cdef Py_ssize_t usual_rows = max(BAND_ROWS, 2 * SHORTEST_TASK_COST // row_cost)
        cdef bint stores_every_entry = self.purpose == STORE and not self.mirrored
        cdef bint has_long_rows = self.layout.depth < self.layout.slots
        # A row's sum is taken in one task, and lists of entries cannot be cut.
        cdef bint may_cut_columns = self.purpose != SUM and self.layout.form != INVERTED
        cdef Py_ssize_t band_rows, bands, parts

        if stores_every_entry and has_long_rows:
            # Their panels come from memory, so a task is one block under a tall band.
            parts = pieces(columns, self.block_columns)
            band_rows = min(TALL_BAND_ROWS, LONGEST_TASK_COST * parts // row_cost + 1)
            bands = max(pieces(count, band_rows), wanted_tasks // 2 // parts)
            band_rows = pieces(count, bands)
        elif may_cut_columns and columns > 4 * count:
            # Few rows meet many columns, so the parts give enough tasks, and short enough ones.
            band_rows = min(usual_rows, count)
            parts = max(wanted_tasks * band_rows // count,
                        band_rows * row_cost // LONGEST_TASK_COST + 1)
        else:
            # A task takes whole rows, so only lower bands can do that.
            parts = 1
            band_rows = max(usual_rows, self.page_rows()) if stores_every_entry else usual_rows
            bands = wanted_tasks if threads > 1 else 1
            band_rows = min(band_rows, pieces(count, bands), LONGEST_TASK_COST // row_cost + 1)

        self.part_size = round_up(pieces(columns, parts), self.block_columns)
        self.parts = pieces(columns, self.part_size)
        if self.row_boxes is None:
            self.band_rows = round_up(band_rows, self.layout.micro.tile_rows)
        else:
            self.band_rows = BOXED_ROWS * self.boxes_per_task(wanted_tasks)

    cdef Py_ssize_t boxes_per_task(self, Py_ssize_t wanted_tasks) noexcept nogil:
        """Most tiles are skipped, so the rows of one box would be too short a task to hand out."""
        cdef Py_ssize_t for_enough_tasks = max(self.count // (BOXED_ROWS * wanted_tasks), 1)
        cdef Py_ssize_t for_short_tasks = LONGEST_TASK_COST // (BOXED_ROWS * self.row_cost()) + 1
        return min(for_enough_tasks, for_short_tasks, MOST_BOXES)

    cdef int open_bands(self, const Py_ssize_t* rows, Py_ssize_t band_rows) except -1 nogil:
        """Prepare for `store_band`, which a caller's own tasks may then call."""
        self.begin(rows, STORE_FOR_SOLVER)
        self.count, self.band_rows, self.mirrored = self.points.count, band_rows, False
        return self.reserve(self.threads)

    cdef void store_band(self, Py_ssize_t first, Py_ssize_t last, void* band, Py_ssize_t stride,
                         int slot) noexcept nogil:
        """Store the rows from `first` to `last`, with the first of them at `band`."""
        cdef Output out = Output(<char*>band - first * stride * self.layout.itemsize, stride, NULL)
        if self.columns.count:  # otherwise there is no scratch either
            self.run_band(&out, first, last, 0, self.columns.count, slot)

    cdef void choose_blocks(self, Py_ssize_t columns) noexcept nogil:
        """Make a block as many whole panels as leave a strip in L1 and the panels in L2."""
        cdef Py_ssize_t width = self.layout.micro.panel_width
        cdef Py_ssize_t fit = min(STRIP_BYTES, BLOCK_BYTES // self.layout.depth)
        self.block_columns = round_up(columns, width)
        if self.layout.form != INVERTED:
            fit = max(fit // self.layout.itemsize // width, 1) * width
            self.block_columns = min(self.block_columns, fit)

    cdef int reserve(self, int threads) except -1 nogil:
        """Give each thread scratch for its strips, and then for a list of inaccurate entries."""
        # With several runs of features, each strip of a band keeps its sums from run to run.
        cdef bint whole_band = self.layout.depth < self.layout.slots
        cdef Py_ssize_t rows = self.band_rows if whole_band else self.layout.micro.tile_rows
        self.strips_size = rows * self.block_columns
        self.scratch_size = spaced(round_up(self.strips_size + self.block_columns, CACHE_LINE),
                                   self.layout.itemsize, threads)
        if threads * self.scratch_size > self.reserved:
            with gil:
                self.scratch = new_reals(threads * self.scratch_size, self.layout.dtype)
            self.reserved = threads * self.scratch_size
        return 0

    cdef int cover_panels(self) except -1 nogil:
        cdef Py_ssize_t width = self.layout.micro.panel_width
        return parallel_for(cover_task, <void*>self,
                            pieces(self.columns.count, BOXED_PANELS * width), self.threads)

    cdef void run_near(self, const Output* out, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin,
                       Py_ssize_t end, int slot) noexcept nogil:
        """Do as `run_band`, but with boxes leave out the far panels and the constant features."""
        cdef double box[2 * MOST_FEATURES]
        cdef Py_ssize_t stop, start, column, width = self.layout.micro.panel_width
        cdef const double* panel_box
        cdef Runs live, next_live  # with no runs, the columns are out of reach
        if self.row_boxes is None:
            self.run_band(out, first, last, begin, end, slot)
            return
        while first < last:
            stop, start, column, live.count = min(first + BOXED_ROWS, last), begin, begin, 0
            self.row_boxes.cover(self.rows, first, stop, box)
            while column < end:
                panel_box, next_live.count = &self.panel_boxes[column // width, 0], 0
                if not self.row_boxes.distance(box, panel_box) > self.reach:
                    self.row_boxes.find_live(box, panel_box, &next_live)
                if (next_live.count != live.count or column - start == self.block_columns
                        or memcmp(next_live.bounds, live.bounds, 2 * live.count)):
                    self.run_live(out, first, stop, start, column, &live, slot)
                    start, live = column, next_live
                column += width
            self.run_live(out, first, stop, start, end, &live, slot)
            first = stop

    cdef void run_live(self, const Output* out, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin,
                       Py_ssize_t end, const Runs* live, int slot) noexcept nogil:
        """Take rows through at most a block of columns, which differ in the `live` features."""
        cdef Py_ssize_t width = self.layout.micro.panel_width, size = self.layout.itemsize
        cdef TileBlock block = TileBlock(
            NULL, self.columns.panel_features * width, end - begin,
            at(self.scratch, slot * self.scratch_size), self.block_columns)
        cdef Py_ssize_t row, run, feature
        cdef int height
        if live.count == 0:
            if self.purpose == SUM:
                return
            for row in range(first, last):
                memset(out.values + (row * out.stride + begin) * size, 0, (end - begin) * size)
            return
        while first < last:
            height = <int>min(self.layout.micro.tile_rows, last - first)
            for run in range(live.count):
                feature = live.bounds[2 * run]
                block.panels = at(self.columns.panels,
                                  begin * self.columns.panel_features + feature * width)
                fill_strip(self, block, first, height, feature, live.bounds[2 * run + 1] - feature,
                           run > 0)
            finish_strip(self, out, &block, first, height, begin, NULL)
            first += height

    cdef void run_band(self, const Output* out, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin,
                       Py_ssize_t end, int slot) noexcept nogil:
        """Take the rows from `first` to `last` through the columns from `begin` to `end`."""
        cdef Py_ssize_t features = self.layout.slots, depth = self.layout.depth
        cdef Py_ssize_t width = self.layout.micro.panel_width, strips = slot * self.scratch_size
        cdef int32_t* inaccurate = <int32_t*>at(self.scratch, strips + self.strips_size)
        cdef TileBlock block = TileBlock(NULL, self.columns.panel_features * width, 0,
                                         at(self.scratch, strips), self.block_columns)
        cdef Py_ssize_t start, feature, row
        cdef int height
        # From right to left, so that a mirrored entry lands on one that is already written.
        while end > begin:
            start = (end - 1) // self.block_columns * self.block_columns
            block.columns = end - start
            feature = 0
            while feature < features:
                block.panels = at(self.columns.panels,
                                  start * self.columns.panel_features + feature * width)
                row = first
                while row < last:
                    height = <int>min(self.layout.micro.tile_rows, last - row)
                    if depth < features:
                        block.strip = at(self.scratch, strips + (row - first) * self.block_columns)
                    fill_strip(self, block, row, height, feature, min(depth, features - feature),
                               feature > 0)
                    if feature + depth >= features:
                        finish_strip(self, out, &block, row, height, start, inaccurate)
                    row += height
                feature += depth
            if self.mirrored and self.layout.single:
                mirror(<float*>out.values, out.stride, first, last, start, end)
            elif self.mirrored:
                mirror(<double*>out.values, out.stride, first, last, start, end)
            end = start

    cdef int run_symmetric(self, double* out) except -1:
        """Add K(columns, columns) @ weights to `out`, for columns that have a `square_side`.

        A square off the diagonal is computed once, and summed along both its rows and its columns.
        In one turn no two squares share rows or columns, and turns that run side by side have sums
        of their own, so no sum depends on the threads.
        """
        cdef Py_ssize_t targets = self.weights.targets
        cdef Py_ssize_t side = square_side(self.points, self.columns.count)
        self.begin(&self.columns.members[0], SUM)
        self.count, self.mirrored = self.columns.count, False
        self.choose_blocks(side)
        self.band_rows = round_up(BAND_ROWS, self.layout.micro.tile_rows)
        self.part_size = round_up(side, self.block_columns)
        self.parts = pieces(self.count, self.part_size)
        cdef Py_ssize_t turns = self.parts // 2 + 1
        cdef Py_ssize_t groups = min(pieces(SQUARES_AT_ONCE, self.parts), turns,
                                     pieces(PARTIAL_SUMS, targets))
        self.partial_sums = np.empty((groups, 2, targets, self.weights.stride))
        self.out = Output(<char*>out, targets, NULL)
        with nogil:
            self.reserve(self.threads)
            if self.row_boxes is not None:
                self.cover_panels()
            self.turn = 0
            while self.turn < turns:
                parallel_for(square_task, <void*>self, min(groups, turns - self.turn) * self.parts,
                             self.threads)
                self.turn += groups
            parallel_for(total_task, <void*>self, pieces(self.count, TOTALLED_ROWS), self.threads)
        return 0

    cdef void add_partial_sums(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t group, i, target, targets = self.weights.targets
        cdef const double* by_rows
        for group in range(self.partial_sums.shape[0]):
            by_rows = &self.partial_sums[group, 0, 0, 0]
            for i in range(first, min(first + TOTALLED_ROWS, self.count)):
                for target in range(targets):
                    (<double*>self.out.values)[i * targets + target] += (
                        by_rows[i * targets + target] + self.partial_sums[group, 1, target, i])

    cdef void run_square(self, Py_ssize_t task, int slot) noexcept nogil:
        cdef Py_ssize_t group = task // self.parts, part = task % self.parts
        cdef Py_ssize_t turn = self.turn + group, first = part * self.part_size
        cdef Py_ssize_t last = min(first + self.part_size, self.count)
        cdef Py_ssize_t begin = (part + turn) % self.parts * self.part_size
        cdef Output out = Output(<char*>&self.partial_sums[group, 0, 0, 0], self.weights.targets,
                                 NULL)
        cdef Py_ssize_t target, width = min(self.part_size, self.weights.stride - begin)
        if self.turn == 0:  # the first squares of a group cover each of its sums once
            memset(out.values + first * out.stride * sizeof(double), 0,
                   (last - first) * out.stride * sizeof(double))
            for target in range(out.stride):
                memset(&self.partial_sums[group, 1, target, begin], 0, width * sizeof(double))
        if turn:
            out.column_sums = &self.partial_sums[group, 1, 0, 0]
        # Half way round, the second half of the parts would meet the first half again.
        while first < last and not (2 * turn == self.parts and part >= turn):
            self.run_near(&out, first, min(first + self.band_rows, last), begin,
                          min(begin + self.part_size, self.count), slot)
            first += self.band_rows


def sum_error(Columns columns not None):
    """Bound the error of a radial kernel's `add_product`, as a share of Σ |weights|."""
    layout = columns.points.layout
    cdef double rounding = 2.0 ** -24 if layout.single else 2.0 ** -53, entry = layout.tolerance
    cdef Py_ssize_t terms = columns.count
    if layout.form != INVERTED:  # the blocks' sums are added in float64
        terms = min(terms, STRIP_BYTES // layout.itemsize)
    if not layout.expands:  # an error of a share δ in t moves exp(-t) by less than δ / 2
        entry = columns.points.rounding_error()
        entry += rounding * (layout.depth + layout.features // layout.depth + 12) / 2
    entry += columns.points.pair_error()
    return entry + rounding * (terms // layout.micro.lanes + 8)
