# A regression is solved for y − offset, and its `tol` is a share of `scale`.
cdef struct TargetFrame:
    double offset, scale


cdef TargetFrame frame_targets(const double* y, const double* bounds, Py_ssize_t count,
                               double epsilon, double* workspace) noexcept nogil
cdef double fill_in_order(const double* bounds, Py_ssize_t count, double nu,
                          double* coefs) noexcept nogil
