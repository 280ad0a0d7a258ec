from mlfast._runtime.simd.micro_linear cimport LinearKernels

cdef enum:
    TILE_ROWS = 128  # enough to pay for adding a tile's products to the Hessian

# A tile's rows, as a loss sees them. An array "by score" has TILE_ROWS entries for each score.
cdef struct Scores:
    Py_ssize_t count
    const double* targets  # or class codes
    const double* weights  # 0 from `count` to the end of the last vector
    double* values  # by score: z, which `evaluate` replaces by the slopes w ∂loss/∂z
    double* shares  # by score: what `times_curvature` needs
    double* curvatures  # w ∂²loss/∂z², averaged over the scores; with one score, `shares` itself

cdef struct Totals:
    double loss
    double mistakes  # 0 if the scores separate the classes
    double slack


cdef class Loss:
    cdef readonly Py_ssize_t scores
    cdef readonly Py_ssize_t tile_size  # the values that `lay_out` takes
    cdef readonly bint is_quadratic
    cdef readonly bint is_log_loss  # of a softmax, whose curvature changes slowly
    cdef readonly bint has_corner  # at which the curvature jumps
    cdef readonly double floor  # a gap is a share of the mean loss plus this
    cdef const LinearKernels* kernels

    cdef Scores lay_out(
        self, double* space, Py_ssize_t count, const double* targets, const double* weights
    ) noexcept nogil
    cdef void evaluate(self, const Scores* rows, Totals* totals) noexcept nogil
    cdef void own_curvatures(self, const Scores* rows) noexcept nogil
    cdef void times_curvature(self, const Scores* rows, double* moves) noexcept nogil
    cdef void predict_slopes(
        self, const Scores* rows, const Scores* moved, double* moves, Totals* totals) noexcept nogil


cdef class TwoClassLoss(Loss):
    cdef double positive

    cdef double evaluate_margins(
        self, double* z, const double* signs, const double* weights, double* curvatures,
        Py_ssize_t count) noexcept nogil
