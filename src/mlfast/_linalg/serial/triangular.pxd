from mlfast._linalg.view cimport View

cdef enum:
    FEW_VECTORS = 2  # `substitute` takes so few one at a time


cdef Py_ssize_t triangular_workspace(Py_ssize_t size) noexcept nogil
cdef void substitute(View root, View values, bint transposed, double* workspace) noexcept nogil
cdef void substitute_vector(View root, double* x, bint transposed) noexcept nogil
cdef Py_ssize_t cholesky(View matrix, const double* floors, double* workspace) noexcept nogil
cdef double inverse_norm(View root, double* x) noexcept nogil
cdef void invert_cholesky(View root, View out, double* workspace) noexcept nogil
