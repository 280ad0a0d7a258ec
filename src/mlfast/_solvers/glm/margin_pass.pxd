from mlfast._loss.losses cimport Loss, Scores
from mlfast._runtime.simd.micro_linear cimport RowTile
from mlfast._solvers.glm.standard_rows cimport StandardRows

cdef enum Task:
    EVALUATE
    HESSIAN_PRODUCT
    HESSIAN_MOMENTS
    DUAL_POINT


cdef class MarginPass(StandardRows):
    cdef Loss loss
    cdef Task task
    cdef double threshold
    cdef bint hessian, remember, has_extra
    cdef double[::1] memory
    cdef double[:, ::1] theta, step, workspace, extra, extra_moves
    cdef double[:, ::1] packed  # for each thread, if the scores are many enough for matrix products
    cdef double[:, ::1] by_feature  # `theta` and then `step`, for those products

    cdef void begin(self) noexcept nogil
    cdef int differentiate(self) except -1 nogil
    cdef void multiply(
        self, const RowTile* tile, bint by_step, const double[:, ::1] extra, Py_ssize_t first,
        double* out, int slot) noexcept nogil
    cdef void add_factors(
        self, const RowTile* tile, const double* factors, Py_ssize_t first, Py_ssize_t part,
        int slot) noexcept nogil
    cdef void add_magnitudes(
        self, const RowTile* tile, double* factors, Py_ssize_t part, int slot) noexcept nogil
    cdef void add_each_score(
        self, const RowTile* tile, const double* factors, Py_ssize_t part, Py_ssize_t vector,
        int slot) noexcept nogil
    cdef void store_shares(
        self, const Scores* rows, Py_ssize_t first, Py_ssize_t part) noexcept nogil
    cdef void recall_shares(self, const Scores* rows, Py_ssize_t first) noexcept nogil
    cdef void add_hessian(
        self, const RowTile* tile, const Scores* rows, Py_ssize_t part, int slot) noexcept nogil
    cdef void find_duals(
        self, const RowTile* tile, const Scores* rows, Py_ssize_t first, Py_ssize_t part,
        int slot) noexcept nogil
    cdef tuple perform(self, Task task, theta, double[:, ::1] extra, Py_ssize_t vectors)
    cdef double[:, ::1] checked(self, double[:, ::1] extra)
