"""What the small solvers share: their outputs, their watcher, and the loop over groups.

A single fit is one group, and both give the same bits. A solver serves one call, on one thread.
"""

import numpy as np

from mlfast._runtime.memory cimport address, allocate
from mlfast._runtime.pool cimport BRIEF_WORK, checkpoint
from mlfast._runtime.turns cimport await_turn, end_turn

cdef enum:
    CHECKED_ROWS = 256  # Ctrl-C waits for groups with so many in all


cdef class SmallFit:
    """A subclass takes its settings when it is made, and overrides the first five methods.

    Its outputs are arrays of float64, by name. Each has an entry for the fit, or a row for each of
    the rows that have weight. For groups, those are stacked in the groups' order.
    """

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        """Return the size beyond which the general solver is the quicker."""
        return 0

    cdef double work(self):
        """Return about how many multiply-adds the table takes."""
        return 2 * BRIEF_WORK

    cdef int prepare(self) except -1:
        """Allocate for up to the table's present rows, and ask for the outputs."""
        return 0

    cdef bint solve(self) except -1 nogil:
        """Fit the table's present rows. Return whether the outputs hold their model."""
        return False

    cdef dict result(self):
        """Return what a single fit gives."""
        return self.outputs

    def fit(self, Table table not None):
        """Return the outputs for a whole table, or None if the general solver must take it."""
        cdef bint solved
        if not self.takes(table):
            return None
        self.attach(table, {})
        if self.work() <= BRIEF_WORK:
            solved = self.solve_if_ordinary()
        else:
            with nogil:
                end_turn()
                solved = self.solve_if_ordinary()
                await_turn()
        return self.result() if solved else None

    def fit_groups(self, rows, const Py_ssize_t[::1] groups not None, dict outputs not None):
        """Fit these groups of some `GroupedRows`, which all have weight. Return which are solved.

        The first call adds any outputs that are missing. Later calls may run side by side.
        """
        cdef const Py_ssize_t[::1] order = rows.order, starts = rows.starts
        cdef Table table = Table(rows.X, rows.y, rows.weights, 1, is_empty=True)
        cdef Py_ssize_t most = self.most_rows(table.n_features, table.n_targets)
        cdef Py_ssize_t largest = 0, unchecked = 0, count, i
        self.groups = starts.shape[0] - 1
        self.all_rows = order.shape[0]
        if table.sparse or self.all_rows != len(rows.X):
            raise ValueError("The rows do not match their groups.")
        for i in range(groups.shape[0]):
            if not 0 <= groups[i] < self.groups:
                raise ValueError("The rows do not match their groups.")
            count = starts[groups[i] + 1] - starts[groups[i]]
            if count <= most:
                largest = max(largest, count)
        table.select(NULL, max(largest, 1))
        self.attach(table, outputs)
        result = np.zeros(groups.shape[0], bool)
        cdef unsigned char[::1] solved = result.view(np.uint8)
        with nogil:
            end_turn()
            for i in range(groups.shape[0]):
                self.group = groups[i]
                self.first_row = starts[self.group]
                count = starts[self.group + 1] - self.first_row
                if 0 < count <= most:
                    table.select(&order[self.first_row], count)
                    solved[i] = table.n_weighted == count and self.solve_if_ordinary()
                    unchecked += count
                if unchecked > CHECKED_ROWS:
                    checkpoint()
                    unchecked = 0
            await_turn()
        return result

    cpdef bint takes(self, Table table):
        """Tell whether a table is small enough."""
        return 0 < table.n_weighted <= self.most_rows(table.n_features, table.n_targets)

    cdef int attach(self, Table table, dict outputs) except -1:
        if self.table is not None:
            raise ValueError("A solver serves one call.")
        self.table = table
        if not self.groups:
            self.all_rows = table.n_weighted
        self.n = table.n_features
        self.targets = table.n_targets
        self.outputs = outputs
        self.arrays = []
        return self.prepare()

    cdef bint solve_if_ordinary(self) except -1 nogil:
        return is_ordinary(self.table.weight_scale) and self.solve()

    cdef double* doubles(self, Py_ssize_t count) except NULL:
        return <double*>allocate(self.arrays, count * sizeof(double))

    cdef Py_ssize_t* indices(self, Py_ssize_t count) except NULL:
        return <Py_ssize_t*>allocate(self.arrays, count * sizeof(Py_ssize_t))

    cdef double* by_group(self, str name, tuple shape) except NULL:
        return self.output(name, (self.groups, *shape) if self.groups else shape)

    cdef double* by_row(self, str name, Py_ssize_t columns) except NULL:
        return self.output(name, (self.all_rows, columns))

    cdef double* output(self, str name, tuple shape) except NULL:
        array = self.outputs.get(name)
        if array is None:
            array = self.outputs[name] = np.zeros(shape) if self.groups else np.empty(shape)
        elif array.shape != shape or array.dtype != float or not array.flags.writeable:
            raise ValueError("The rows do not match the groups' models.")
        return <double*>address(array)

    cdef bint must_stop(self, long long steps, double residual) except -1 nogil:
        """Report an iteration to any watcher, and tell whether that ends the fit."""
        if self.watcher is None:
            return False
        with gil:
            return self.watcher.report(steps, residual)
