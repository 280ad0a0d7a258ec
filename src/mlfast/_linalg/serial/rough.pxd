from mlfast._linalg.view cimport View


cdef Py_ssize_t rough_workspace() noexcept nogil
cdef void add_rough_product(View left, View right, View out, double scale, const double* weights,
                            Py_ssize_t diagonals, double* workspace) noexcept nogil
