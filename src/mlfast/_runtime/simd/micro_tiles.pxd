from libc.stdint cimport int32_t


cdef extern from "micro_tiles.h" nogil:
    ctypedef struct TileBlock:
        const void* panels
        Py_ssize_t panel_stride
        Py_ssize_t columns
        void* strip
        Py_ssize_t strip_stride

    ctypedef struct TileKernels:
        int lanes, tile_rows, panel_width
        void dense_products(
            const TileBlock* block, const void** rows, int count, Py_ssize_t depth,
            bint differences, bint add) noexcept nogil
        void sparse_products(
            const TileBlock* block, const int32_t* features, const void* values,
            Py_ssize_t count) noexcept nogil
        void gaussian_of_distances(
            const void* strip, void* out, Py_ssize_t count, double scale,
            double floor) noexcept nogil
        Py_ssize_t gaussian_of_products(
            void* strip, void* out, Py_ssize_t count, double scale, double floor, double row_term,
            const void* column_terms, double limit, int32_t* doubtful) noexcept nogil
        void polynomial(
            const void* strip, void* out, Py_ssize_t count, double scale, double offset,
            int degree) noexcept nogil
        void sigmoid(
            const void* strip, void* out, Py_ssize_t count, double scale,
            double offset) noexcept nogil
        void weighted_sums(
            const TileBlock* block, int count, const void* weights, double* sums,
            Py_ssize_t sum_stride) noexcept nogil
        bint gaussian_sums(
            const TileBlock* block, double scale, double floor, const double* row_terms,
            const void* column_terms, const double* limits, const void* weights,
            double* sums) noexcept nogil
        void column_sums(
            const TileBlock* block, int count, const void* weights, double* sums) noexcept nogil

    const TileKernels* tile_kernels(int isa, bint single)
