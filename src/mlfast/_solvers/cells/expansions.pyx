"""A kernel expansion over each cell's members: its exact fit, and its sums for new rows.

A cell is one task, whose result depends on no other, so nothing depends on the threads.
"""

import numpy as np

cimport cython
from libc.string cimport memcpy, memset

from mlfast._data.table cimport padded, row_stride
from mlfast._kernel.direct cimport (
    ENTRY_WORK, Entries, Packed, add_sums, entries_of, fill_matrix, pack_rows, packed_size,
    weight_stride)
from mlfast._linalg.serial.triangular cimport cholesky, substitute, triangular_workspace
from mlfast._linalg.view cimport View, entry, submatrix
from mlfast._runtime.memory cimport allocate, spaced
from mlfast._runtime.pool cimport BRIEF_WORK, parallel_for

cdef enum:
    TASK_ROWS = 512  # of one cell's new rows. Packing its members costs as much as about 10.


@cython.final
cdef class CellPoints:
    """The points Z, and the rows of them that are each cell's `members`."""

    cdef list owner
    cdef Entries entries
    cdef const double[:, ::1] Z
    cdef const Py_ssize_t[:, ::1] members
    cdef Py_ssize_t count, size, n

    def __cinit__(self, kernel, Z, members):
        self.Z = np.ascontiguousarray(Z, float)
        self.members = np.ascontiguousarray(members, np.intp)
        self.count, self.size = members.shape
        self.n = self.Z.shape[1]
        if not (members.size and self.n and 0 <= members.min() <= members.max() < len(Z)):
            raise ValueError("The cells' members must be rows of the points.")
        self.owner = []
        self.entries = entries_of(kernel, self.n, self.owner)

    cdef Py_ssize_t room(self) noexcept nogil:
        """Return the doubles that `gather` takes."""
        return padded(self.size * self.n) + padded(packed_size(self.size, self.n))

    cdef Packed gather(self, Py_ssize_t cell, double* points) noexcept nogil:
        """Copy a cell's members, and pack them after that copy."""
        cdef Py_ssize_t i, n = self.n
        for i in range(self.size):
            memcpy(points + i * n, &self.Z[self.members[cell, i], 0], n * sizeof(double))
        return pack_rows(points, self.size, n, points + padded(self.size * n))


@cython.final
cdef class CellFitter:
    """Solve (K + diag(ridges)) θ = targets in each cell, and again without the held-out points.

    Those are the points from `first_held` on. As they are a cell's last members, the factor without
    them is the start of the whole one. `theta` and `trial_theta` are 0 for a cell not yet fitted.
    """

    cdef readonly object theta, trial_theta
    cdef CellPoints cells
    cdef list owner
    cdef const double[:, ::1] targets
    cdef const double[::1] ridges
    cdef double[:, ::1] whole, trial
    cdef Py_ssize_t first_held, first_cell, slot_size
    cdef double* slots
    cdef int threads

    def __cinit__(self, CellPoints cells not None, const double[:, ::1] targets not None,
                  const double[::1] ridges not None, Py_ssize_t first_held, int threads):
        cdef Py_ssize_t size = cells.size, k = targets.shape[1]
        if not (k and targets.shape[0] == ridges.shape[0] == cells.Z.shape[0] and threads > 0):
            raise ValueError("The targets and the ridges must match the points.")
        self.cells, self.targets, self.ridges, self.first_held = cells, targets, ridges, first_held
        self.whole = self.theta = np.zeros((cells.count * size, k))
        self.trial = self.trial_theta = np.zeros((cells.count * size, k))
        self.threads = <int>min(threads, cells.count)
        self.slot_size = spaced(
            cells.room() + (size + 2 * k) * row_stride(size) + padded(triangular_workspace(size)),
            sizeof(double), self.threads)
        self.owner = []
        self.slots = <double*>allocate(self.owner, self.threads * self.slot_size * sizeof(double))

    def fit(self, Py_ssize_t first, Py_ssize_t end):
        if not 0 <= first <= end <= self.cells.count:
            raise ValueError("There are no such cells.")
        self.first_cell = first
        with nogil:
            parallel_for(fit_task, <void*>self, end - first, self.threads)

    cdef void fit_cell(self, Py_ssize_t cell, double* points) noexcept nogil:
        cdef Py_ssize_t size = self.cells.size, k = self.targets.shape[1], i, a
        cdef Py_ssize_t stride = row_stride(size)
        cdef const Py_ssize_t* members = &self.cells.members[cell, 0]
        cdef View root = View(points + self.cells.room(), size, size, stride, 1)
        cdef View values = View(entry(root, size, 0), size, 2 * k, 1, stride)
        cdef double* workspace = entry(values, 0, 2 * k)
        fill_matrix(&self.cells.entries, points, self.cells.gather(cell, points), True,
                    root.values, stride)
        for i in range(size):
            entry(root, i, i)[0] += self.ridges[members[i]]
            for a in range(k):
                entry(values, i, a)[0] = self.targets[members[i], a]
        if cholesky(root, NULL, workspace) < size:
            return
        substitute(root, submatrix(values, 0, 0, size, k), False, workspace)
        for a in range(k):
            for i in range(size):
                entry(values, i, k + a)[0] = (
                    entry(values, i, a)[0] if members[i] < self.first_held else 0)
        substitute(root, values, True, workspace)
        for i in range(size):
            for a in range(k):
                self.whole[cell * size + i, a] = entry(values, i, a)[0]
                self.trial[cell * size + i, a] = entry(values, i, k + a)[0]


cdef void fit_task(void* fitter, Py_ssize_t index, int slot) noexcept nogil:
    (<CellFitter>fitter).fit_cell(
        (<CellFitter>fitter).first_cell + index,
        (<CellFitter>fitter).slots + slot * (<CellFitter>fitter).slot_size)


@cython.internal
@cython.final
cdef class CellSums:
    """Task t takes the pairs of a row and a cell at `order[starts[t]:starts[t + 1]]`."""

    cdef CellPoints cells
    cdef const double[:, ::1] theta, X
    cdef const Py_ssize_t[::1] rows, chosen, order
    cdef Py_ssize_t[::1] starts
    cdef double[:, ::1] out
    cdef double* slots
    cdef Py_ssize_t slot_size

    cdef Py_ssize_t cut_tasks(self) noexcept:
        cdef Py_ssize_t tasks = 0, i
        for i in range(self.order.shape[0]):
            if (i == 0 or i - self.starts[tasks - 1] == TASK_ROWS
                    or self.chosen[self.order[i]] != self.chosen[self.order[i - 1]]):
                self.starts[tasks] = i
                tasks += 1
        self.starts[tasks] = self.order.shape[0]
        return tasks

    cdef void run(self, Py_ssize_t task, double* points) noexcept nogil:
        cdef Py_ssize_t size = self.cells.size, n = self.cells.n, k = self.theta.shape[1], i, a
        cdef Py_ssize_t count = self.starts[task + 1] - self.starts[task]
        cdef const Py_ssize_t* pairs = &self.order[self.starts[task]]
        cdef Py_ssize_t cell = self.chosen[pairs[0]], stride = weight_stride(size)
        cdef double* weights = points + self.cells.room()
        cdef double* sums = weights + k * stride
        cdef double* rows = sums + count * k
        memset(weights, 0, k * (stride + count) * sizeof(double))
        for i in range(size):
            for a in range(k):
                weights[a * stride + i] = self.theta[cell * size + i, a]
        for i in range(count):
            memcpy(rows + i * n, &self.X[self.rows[pairs[i]], 0], n * sizeof(double))
        add_sums(&self.cells.entries, rows, NULL, count, self.cells.gather(cell, points), weights,
                 k, sums, k)
        for i in range(count):
            memcpy(&self.out[pairs[i], 0], sums + i * k, k * sizeof(double))


cdef void sums_task(void* work, Py_ssize_t task, int slot) noexcept nogil:
    (<CellSums>work).run(task, (<CellSums>work).slots + slot * (<CellSums>work).slot_size)


def cell_sums(CellPoints cells not None, const double[:, ::1] theta not None,
              const double[:, ::1] X not None, rows, chosen, int threads):
    """Return the sums at `X[rows[p]]` of the cell `chosen[p]`, for each p."""
    cdef Py_ssize_t k = theta.shape[1], pairs = len(rows)
    if not (pairs and pairs == len(chosen) and 0 <= rows.min() <= rows.max() < X.shape[0]
            and 0 <= chosen.min() <= chosen.max() < cells.count and X.shape[1] == cells.n
            and k and theta.shape[0] == cells.count * cells.size and threads > 0):
        raise ValueError("The rows do not match the cells.")
    cdef CellSums work = CellSums()
    work.cells, work.theta, work.X, work.rows, work.chosen = cells, theta, X, rows, chosen
    work.order = chosen.argsort(kind="stable")
    work.starts = np.empty(pairs + 1, np.intp)
    work.out = result = np.empty((pairs, k))
    cdef Py_ssize_t tasks = work.cut_tasks()
    is_brief = <double>pairs * cells.size * (cells.n + ENTRY_WORK) < 4 * BRIEF_WORK
    threads = 1 if is_brief else <int>min(threads, tasks)
    cdef Py_ssize_t own = k * weight_stride(cells.size) + min(pairs, TASK_ROWS) * (k + cells.n)
    work.slot_size = spaced(cells.room() + padded(own), sizeof(double), threads)
    cdef list owner = []
    work.slots = <double*>allocate(owner, threads * work.slot_size * sizeof(double))
    with nogil:
        parallel_for(sums_task, <void*>work, tasks, threads)
    return result
