from libc.stdint cimport int32_t


cdef extern from "micro_linear.h" nogil:
    enum: PADDING

    ctypedef struct RowTile:
        double* values
        Py_ssize_t count, width, stride

    ctypedef struct Hypothesis:
        const double* centre
        const double* slopes
        double intercept
        Py_ssize_t width

    ctypedef struct LinearKernels:
        void (*centre)(
            const RowTile* tile, const double* weights, double total_weight, const double* scale,
            const double* origin, double* mean, double* peak
        ) noexcept nogil
        void (*summarise)(
            const RowTile* tile, const double* weights, double* out, Py_ssize_t out_stride
        ) noexcept nogil
        void (*add_scatter)(
            const RowTile* tile, Py_ssize_t rows, Py_ssize_t first, double* scatter
        ) noexcept nogil
        void (*add_root)(
            const RowTile* tile, Py_ssize_t rows, double* root, double* scratch
        ) noexcept nogil
        void (*add_squares)(const RowTile* tile, Py_ssize_t first, double* out) noexcept nogil
        void (*add_gradient)(
            const RowTile* rows, const Hypothesis* h, const double* targets, const double* weights,
            double* gradient, double* sums
        ) noexcept nogil
        void (*combine)(
            const RowTile* tile, const double* factors, double* out
        ) noexcept nogil
        void (*standardise)(
            const RowTile* rows, const RowTile* tile, const double* centre, const double* scale,
            const double* shift
        ) noexcept nogil
        void (*take_powers)(const RowTile* tile, bint squared) noexcept nogil
        void (*multiply)(
            const RowTile* tile, const double* vector, double* out
        ) noexcept nogil
        double (*dot_row)(
            const void* row, const void* next, bint single, const double* vector, Py_ssize_t width
        ) noexcept nogil
        void (*add_row)(
            const void* row, bint single, double factor, double* vector, Py_ssize_t width
        ) noexcept nogil
        void (*gather)(
            const RowTile* tile, const Py_ssize_t* rows, const double* weights, const RowTile* out
        ) noexcept nogil
        void (*combine_sparse)(
            const RowTile* tile, const double* factors, const int32_t* rows, Py_ssize_t count,
            double* out
        ) noexcept nogil
        double (*margin_loss)(
            bint hinge, double* scores, const double* signs, const double* weights,
            double* curvatures, Py_ssize_t count
        ) noexcept nogil
        void (*softmax)(
            const RowTile* scores, double* tops, double* totals
        ) noexcept nogil
        void (*add_exact_gradient)(
            const RowTile* features, const Hypothesis* h, const double* targets,
            double target_centre, const double* weights, double* sums, double* scratch
        ) noexcept nogil

    const LinearKernels* linear_kernels(int isa, bint single)
