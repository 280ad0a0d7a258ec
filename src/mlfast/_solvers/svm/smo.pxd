from mlfast._runtime.simd.micro_smo cimport SmoArrays


# One coefficient of the dual problem.
cdef struct Variable:
    double coef, lower, upper
    double residual  # target - (K @ coefs), less the middle of the gap
    double change  # what a solve has added to it, in the block's precision

# To narrow the gap among `count` variables from about `gap` to `tolerance`, in `budget` steps.
cdef struct Round:
    Py_ssize_t count
    bint single  # whether the block is float32
    double epsilon, gap, tolerance
    long long budget


cdef class Smo:
    cdef readonly Py_ssize_t capacity
    cdef list arrays
    cdef int isa
    cdef Py_ssize_t stride  # numbers from one row of `block` to the next
    cdef void* block  # the working set's kernel matrix
    cdef Variable* variables
    cdef char* scratch

    cdef long long solve(self, Round round) noexcept nogil
