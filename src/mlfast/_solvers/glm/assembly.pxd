from mlfast._linalg.view cimport View


cdef void join_blocks(View block, Py_ssize_t block_step, Py_ssize_t k, View matrix) noexcept nogil
