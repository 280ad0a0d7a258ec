from libc.math cimport exp, fabs, log1p


cdef inline double row_loss(bint quadratic, const double* z, Py_ssize_t scores, const double* y,
                            double weight, double* gradient, double* curvature) noexcept nogil:
    """Return one row's weighted loss, and set its derivatives as `Evaluation` holds them.

    `y` holds the targets, or else the number of the row's class.
    """
    cdef Py_ssize_t k, top = 0, own = 0 if quadratic else <Py_ssize_t>y[0]
    cdef double total = 0, odds, margin
    if quadratic:
        for k in range(scores):
            gradient[k] = weight * (z[k] - y[k])
            total += gradient[k] * (z[k] - y[k])
        curvature[0] = weight
        return total / 2
    if scores == 1:
        margin, odds = z[0] if own else -z[0], exp(-fabs(z[0]))
        gradient[0] = (-weight if own else weight) * (odds if margin > 0 else 1) / (1 + odds)
        curvature[0] = weight * odds / ((1 + odds) * (1 + odds))
        return weight * (log1p(odds) - min(margin, 0))
    for k in range(scores):
        top = k if z[k] > z[top] else top
    # The total leaves out the top class, so that p - 1 and log p keep their digits as p nears 1.
    for k in range(scores):
        curvature[k] = exp(z[k] - z[top])
        total += curvature[k] if k != top else 0
    for k in range(scores):
        gradient[k] = curvature[k] = curvature[k] * weight / (1 + total)
    gradient[own] = -weight * total / (1 + total) if own == top else gradient[own] - weight
    return weight * (log1p(total) + z[top] - z[own])
