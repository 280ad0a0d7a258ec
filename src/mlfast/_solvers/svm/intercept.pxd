"""The intercept of a solved dual problem, for single fits and for groups.

A free row, one strictly between its bounds, fixes the intercept. With none, a whole interval is
optimal, and its middle is taken, as in LIBSVM. Bounds that cancel on paper, as those of balanced
classes do, need not cancel in float64, and the remainder leaves one row a hair from its bound. Were
that row free, the order of the sums would choose between the interval's ends and its middle. So a
coefficient within rounding of a bound counts as on it.
"""

from libc.math cimport INFINITY, fabs, isfinite

from mlfast._solvers.svm.smo cimport Variable


# What the rows so far say about the intercept.
cdef struct Interval:
    double top, bottom  # the largest gain from rising, and the smallest loss from falling
    double free_total  # the sum of the free rows' slopes
    Py_ssize_t free


cdef inline Interval whole_line() noexcept nogil:
    return Interval(-INFINITY, INFINITY, 0, 0)


cdef inline double rounding_slack(double total) noexcept nogil:
    """Return how far rounding may leave a coefficient from its bound, given Σ|β|."""
    return 1e-12 * total  # thousands of roundings, and far too little to change the loss


cdef inline double settled(Variable v, double slack) noexcept nogil:
    """Return the nearest of the bounds and 0 if that is within `slack`, or else the coefficient."""
    cdef double bound = v.upper if v.coef > 0 else v.lower
    cdef double nearest = bound if fabs(bound - v.coef) < fabs(v.coef) else 0
    return nearest if fabs(nearest - v.coef) <= slack else v.coef


cdef inline void narrow(Interval* interval, Variable v, double epsilon,
                        double slack) noexcept nogil:
    """Add one row's conditions."""
    cdef double coef = settled(v, slack)
    cdef double up = -INFINITY
    cdef double down = INFINITY
    if coef < v.upper:
        up = v.residual + (epsilon if coef < 0 else -epsilon)
    if coef > v.lower:
        down = v.residual - (epsilon if coef > 0 else -epsilon)
    interval.top = max(interval.top, up)
    interval.bottom = min(interval.bottom, down)
    if up == down:
        interval.free_total += up
        interval.free += 1


cdef inline double intercept_in(Interval interval) noexcept nogil:
    """Return the mean slope of the free rows, or else the middle, or else the only end."""
    if interval.free:
        return interval.free_total / interval.free
    if isfinite(interval.top) and isfinite(interval.bottom):
        return (interval.top + interval.bottom) / 2
    return interval.top if isfinite(interval.top) else interval.bottom
