from mlfast._linalg.view cimport View, view_of
from mlfast._runtime.simd.micro_tiles cimport TileFormula


cdef struct Model:
    TileFormula formula, derivative
    double gamma, alpha
    bint absolute
    View heights
    View mixing  # with no rows if the columns are not mixed

# Σ w r², yᵀθ and log det S; or the derivatives in them.
cdef struct Sums:
    double squares, norm, log_determinant


cdef class Block:
    cdef const double[:, ::1] places, targets
    cdef const double[::1] weights, ones
    cdef const Py_ssize_t* rows
    cdef Py_ssize_t most_rows
    cdef Model model
    cdef View warped, Z, in_warped, in_Z  # a column for each feature
    cdef View y, theta, adjoint  # for each target
    cdef View distances, system, inverse  # for each row
    cdef View in_system  # it takes the place of `system`
    cdef double* in_diagonal
    cdef double* workspace
    cdef list arrays

    cdef double* doubles(self, Py_ssize_t count) except NULL
    cdef View matrix(self, Py_ssize_t columns) except *
    cdef Sums fit(self, const Py_ssize_t* rows, Py_ssize_t count, Model model) noexcept nogil
    cdef double differentiate(self, Sums in_sums, View in_heights, View in_mixing) noexcept nogil

    cdef void resize(self, Py_ssize_t count) noexcept nogil
    cdef Py_ssize_t segment(self, Py_ssize_t i, Py_ssize_t j, double* part) noexcept nogil
    cdef double noise(self, Py_ssize_t i) noexcept nogil
    cdef double error_weight(self, Py_ssize_t i) noexcept nogil
    cdef void multiply(self, View left, View right, View out) noexcept nogil
    cdef void embed(self) noexcept nogil
    cdef void measure_distances(self) noexcept nogil
    cdef void fill_system(self) noexcept nogil
    cdef void differentiate_in_system(self, Sums in_sums) noexcept nogil
    cdef void differentiate_in_distances(self) noexcept nogil
    cdef void differentiate_squared_distances(self) noexcept nogil
    cdef void differentiate_absolute_distances(self) noexcept nogil
    cdef void differentiate_warp(self, View in_warped, View in_heights) noexcept nogil


cdef Model model_of(kernel) except *


cdef inline View view_or_empty(const double[:, ::1] mixing) noexcept:
    if mixing is None:
        return View(NULL, 0, 0, 0, 1)
    return view_of(mixing)
