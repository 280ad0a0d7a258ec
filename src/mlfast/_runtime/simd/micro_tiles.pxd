from libc.stdint cimport int32_t


cdef extern from "micro_tiles.h" nogil:
    """
    #define RETURN_IF_NAMED(kind, name) if (!strcmp(wanted, #name)) return kind;
    static inline int find_formula(const char *wanted) { EACH_FORMULA(RETURN_IF_NAMED) return -1; }
    """
    int find_formula(const char* name)
    enum:
        MAX_TILE_ROWS
        STRIP_BYTES

    ctypedef struct TileFormula:
        int kind, degree
        double scale, offset, floor

    ctypedef struct TileBlock:
        const void* panels
        Py_ssize_t panel_stride
        Py_ssize_t columns
        void* strip
        Py_ssize_t strip_stride

    ctypedef struct RadialSums:
        const double* row_terms
        const double* limits
        const void* column_terms
        const void* weights
        const void* row_weights
        double* sums
        double* column_sums

    ctypedef struct TileKernels:
        int lanes, tile_rows, panel_width
        void dense_products(
            const TileBlock* block, const void** rows, int count, Py_ssize_t depth,
            bint differences, bint add) noexcept nogil
        void pair_products(
            const TileBlock* block, const void** rows, int count, Py_ssize_t depth, bint fused,
            bint add) noexcept nogil
        void scaled_distances(
            const TileBlock* block, const void** rows, int count, Py_ssize_t depth,
            const void* scales, bint absolute, bint add) noexcept nogil
        void sparse_products(
            const TileBlock* block, const int32_t* features, const void* values,
            Py_ssize_t count, bint overlaps) noexcept nogil
        Py_ssize_t exponents(
            void* strip, Py_ssize_t count, double scale, double row_term, const void* column_terms,
            double limit, int32_t* inaccurate) noexcept nogil
        void apply(
            const TileFormula* formula, const void* strip, void* out,
            Py_ssize_t count) noexcept nogil
        void weighted_sums(
            const TileBlock* block, int count, const void* weights, double* sums,
            Py_ssize_t sum_stride) noexcept nogil
        void target_sums(
            const TileBlock* block, int count, const void* weights, Py_ssize_t weight_stride,
            double* sums, Py_ssize_t targets) noexcept nogil
        bint radial_sums(
            const TileFormula* formula, const TileBlock* block, const RadialSums* to) noexcept nogil
        void column_sums(
            const TileBlock* block, int count, const void* weights, double* sums) noexcept nogil
        void substitute_row(
            void* panel, Py_ssize_t columns, const void* factors, int r) noexcept nogil
        void add_signs(
            const TileBlock* sums, const void* points, const void* weights,
            Py_ssize_t row) noexcept nogil

    const TileKernels* tile_kernels(int isa, bint single)


cdef inline int formula_named(str name) except -1:
    """Return the kind of a function in formulas.h."""
    cdef int kind = find_formula(name.encode())
    if kind < 0:
        raise NotImplementedError(f"There is no formula named {name!r}.")
    return kind
