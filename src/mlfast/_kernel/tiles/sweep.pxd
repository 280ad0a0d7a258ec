from mlfast._kernel.tiles.boxes cimport Boxes, Runs
from mlfast._kernel.tiles.points cimport Points, Reals
from mlfast._kernel.tiles.strips cimport Output, Purpose, Strips


cdef class Sweep(Strips):
    cdef int threads
    cdef Output out
    cdef bint mirrored  # only the lower triangle is computed
    # A task takes a band of rows through a part of the columns, a block at a time.
    cdef Py_ssize_t band_rows, block_columns, part_size, parts
    cdef Reals scratch
    cdef Py_ssize_t scratch_size, strips_size, reserved
    # A symmetric product pairs each part of the rows with the one `turn` parts further on.
    cdef Py_ssize_t turn
    cdef double[:, :, :, ::1] partial_sums
    # With boxes, a pass skips the tiles whose rows and columns are further apart than `reach`.
    cdef Boxes row_boxes, column_boxes
    cdef double reach
    cdef double[:, ::1] panel_boxes

    cdef bint is_own(self, Py_ssize_t rows) noexcept nogil
    cdef int run(self, const Py_ssize_t* rows, Py_ssize_t count, Purpose purpose, void* out,
                 Py_ssize_t stride, bint square) except -1 nogil
    cdef bint should_mirror(self) noexcept nogil
    cdef Py_ssize_t row_cost(self) noexcept nogil
    cdef Py_ssize_t page_rows(self) noexcept nogil
    cdef void plan_tasks(self, int threads) noexcept nogil
    cdef Py_ssize_t boxes_per_task(self, Py_ssize_t wanted_tasks) noexcept nogil
    cdef int run_symmetric(self, double* out) except -1
    cdef int open_bands(self, const Py_ssize_t* rows, Py_ssize_t band_rows) except -1 nogil
    cdef void store_band(self, Py_ssize_t first, Py_ssize_t last, void* band, Py_ssize_t stride,
                         int slot) noexcept nogil
    cdef void choose_blocks(self, Py_ssize_t columns) noexcept nogil
    cdef int reserve(self, int threads) except -1 nogil
    cdef void run_band(self, const Output* out, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin,
                       Py_ssize_t end, int slot) noexcept nogil
    cdef int cover_panels(self) except -1 nogil
    cdef void run_near(self, const Output* out, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin,
                       Py_ssize_t end, int slot) noexcept nogil
    cdef void run_live(self, const Output* out, Py_ssize_t first, Py_ssize_t last, Py_ssize_t begin,
                       Py_ssize_t end, const Runs* live, int slot) noexcept nogil
    cdef void add_partial_sums(self, Py_ssize_t first) noexcept nogil
    cdef void run_square(self, Py_ssize_t task, int slot) noexcept nogil


cdef Py_ssize_t square_side(Points points, Py_ssize_t count) noexcept nogil
cpdef Py_ssize_t entry_cost(Points points) noexcept nogil
