"""Check the indices of a compressed sparse matrix at the speed of memory, on the pool."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t

from mlfast._runtime.atomics cimport atomic_word, word_load, word_swap
from mlfast._runtime.pool cimport parallel_for_with_gil

from mlfast._runtime.threads import thread_count

cdef enum:
    TASK_VALUES = 1 << 16  # they take about 30 µs

ctypedef fused index:
    int32_t
    int64_t

cdef struct Scan:
    const void* starts
    const void* indices
    Py_ssize_t rows, count, columns, tasks
    bint is_long
    atomic_word is_malformed, is_unsorted


cdef void scan_rows(
    Scan* scan, const index* starts, Py_ssize_t rows, const index* indices, index last
) noexcept nogil:
    """No loop branches on the data, so that short rows cost no more than long ones."""
    cdef Py_ssize_t first = starts[0], end = starts[rows], i, k
    cdef index is_outside = first < 0 or end > scan.count, falls = 0
    for i in range(rows):
        is_outside |= starts[i + 1] < starts[i]
    if not is_outside and first < end:
        is_outside = not 0 <= indices[first] <= last
        for k in range(first + 1, end):
            is_outside |= (indices[k] < 0) | (indices[k] > last)
            falls += indices[k] <= indices[k - 1]
    if is_outside:
        word_swap(&scan.is_malformed, 1)
    elif falls:  # only those at the start of a row are in order
        for i in range(1, rows):
            k = min(max(<Py_ssize_t>starts[i], first + 1), end - 1)
            falls -= ((first < starts[i]) & (starts[i] < starts[i + 1])
                      & (indices[k] <= indices[k - 1]))
        if falls:
            word_swap(&scan.is_unsorted, 1)


cdef void scan_task(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Py_ssize_t top = task * scan.rows // scan.tasks
    cdef Py_ssize_t rows = (task + 1) * scan.rows // scan.tasks - top
    if scan.is_long:
        scan_rows(scan, <const int64_t*>scan.starts + top, rows, <const int64_t*>scan.indices,
                  <int64_t>(scan.columns - 1))
    else:
        scan_rows(scan, <const int32_t*>scan.starts + top, rows, <const int32_t*>scan.indices,
                  <int32_t>min(scan.columns - 1, INT32_MAX))


def scan_indices(const index[::1] starts not None, const index[::1] indices not None,
                 Py_ssize_t columns, n_jobs):
    """Tell whether the rows lie within `indices` and `columns`, and whether each one's rise."""
    cdef Py_ssize_t rows = starts.shape[0] - 1, count = indices.shape[0]
    if rows < 0 or starts[0]:
        return False, False
    cdef Py_ssize_t tasks = (rows + count) // TASK_VALUES + 1
    cdef const index* first = &indices[0] if count else NULL
    cdef Scan scan = Scan(&starts[0], first, rows, count, columns, tasks, index is int64_t, 0, 0)
    parallel_for_with_gil(scan_task, &scan, tasks, thread_count(n_jobs) if tasks > 1 else 1)
    return not word_load(&scan.is_malformed), not word_load(&scan.is_unsorted)
