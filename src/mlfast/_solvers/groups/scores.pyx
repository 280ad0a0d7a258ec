"""The scores of each group's rows under its own kernel expansion."""

from mlfast._kernel.direct cimport (
    Entries, Packed, add_sums, entries_of, pack_rows, packed_size, set_gamma, weight_stride)
from mlfast._runtime.memory cimport allocate
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.turns cimport await_turn, end_turn

cdef enum:
    CHECKED_ROWS = 4096  # Ctrl-C waits for this many


def write_scores(stack, rows, const Py_ssize_t[::1] groups not None, double[:, ::1] out not None):
    """Write z for these groups of some `GroupedRows` in float64, under an `ExpansionStack`."""
    cdef const double[:, ::1] X = rows.X, points = stack.points, theta = stack.theta
    cdef const double[:, ::1] intercept = stack.intercept
    cdef const double[::1] gamma = stack.gamma
    cdef const Py_ssize_t[::1] order = rows.order, starts = rows.starts, bounds = stack.bounds
    cdef Py_ssize_t n = X.shape[1], targets = theta.shape[0], count = gamma.shape[0]
    cdef Py_ssize_t largest = 0, group, first, size, target, k, i
    if not (points.shape[1] == n and theta.shape[1] == points.shape[0]
            and out.shape[0] == order.shape[0] == X.shape[0]
            and intercept.shape[1] == out.shape[1] == targets
            and intercept.shape[0] == count == starts.shape[0] - 1 == bounds.shape[0] - 1):
        raise ValueError("The rows do not match the groups' models.")
    for k in range(groups.shape[0]):
        group = groups[k]
        if not (0 <= group < count and 0 <= bounds[group] <= bounds[group + 1] <= points.shape[0]):
            raise ValueError("The rows do not match the groups' models.")
        largest = max(largest, bounds[group + 1] - bounds[group])
    cdef list owner = []
    cdef Entries entries = entries_of(stack.kernel, n, owner)
    cdef double* panels = <double*>allocate(
        owner, (packed_size(largest, n) + targets * weight_stride(largest)) * sizeof(double))
    cdef double* weights = panels + packed_size(largest, n)
    cdef Packed columns
    with nogil:
        end_turn()
        for k in range(groups.shape[0]):
            group = groups[k]
            first = bounds[group]
            size = bounds[group + 1] - first
            for i in range(starts[group], starts[group + 1]):
                for target in range(targets):
                    out[order[i], target] = intercept[group, target]
            for target in range(targets):
                for i in range(weight_stride(size)):
                    weights[target * weight_stride(size) + i] = (
                        theta[target, first + i] if i < size else 0)
            if not size:
                continue
            columns = pack_rows(&points[first, 0], size, n, panels)
            set_gamma(&entries, gamma[group])
            i = starts[group]
            while i < starts[group + 1]:
                add_sums(&entries, &X[0, 0], &order[i], min(CHECKED_ROWS, starts[group + 1] - i),
                         columns, weights, targets, &out[0, 0], targets)
                i += CHECKED_ROWS
                checkpoint()
        await_turn()
