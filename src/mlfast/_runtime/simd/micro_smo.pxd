cdef extern from "micro_smo.h" nogil:
    enum:
        SMO_MAX_SIZE

    ctypedef struct SmoArrays:
        Py_ssize_t size
        void* change
        void* rise
        void* fall
        void* diagonal
        void* places

    ctypedef struct SmoKernels:
        int stride
        int step_and_lead(
            const SmoArrays* arrays, const void* row_i, const void* row_j,
            double step) noexcept nogil
        int partner(
            const SmoArrays* arrays, const void* row_i, double diagonal_i, double top, double flat,
            double* gap) noexcept nogil

    const SmoKernels* smo_kernels(int isa, bint single)
