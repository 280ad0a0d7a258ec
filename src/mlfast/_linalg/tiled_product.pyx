"""A matrix of any layout times a vector, with the bits that a contiguous copy would give."""

import numpy as np

cimport cython

from mlfast._data.table cimport VALUE_WORK, Pass, Table
from mlfast._linalg.serial.product cimport add_vector_product
from mlfast._linalg.view cimport View
from mlfast._runtime.memory cimport scratch

cdef enum:
    TILE_VALUES = 2048  # a tile stays in L1,
    FEWEST_TILE_ROWS = 16  # unless that would read too little of each column's cache lines,
    COLUMN_RUN = 128  # or wait for memory at every turn from one long column to the next
    MOST_TILE_VALUES = 1 << 17


@cython.final
cdef class TiledProduct(Pass):
    cdef const double[::1] vector
    cdef double[::1] out
    cdef double[:, ::1] tiles

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.table.n_features
        cdef View tile = View(&self.tiles[slot, 0], count, n, n, 1)
        self.table.copy_rows(first, count, 0, n, tile.values, n, 1)
        add_vector_product(tile, &self.vector[0], &self.out[first])


def tiled_product(X, const double[::1] vector not None, int threads):
    """Return X @ vector, for validated dense X. It is copied a tile at a time."""
    cdef Table table = Table(X, None, None, threads)
    cdef Py_ssize_t n = table.n_features
    if not 0 < n == vector.shape[0]:
        raise ValueError("The vector does not match the rows.")
    cdef TiledProduct work = TiledProduct()
    cdef Py_ssize_t rows = max(TILE_VALUES // n, FEWEST_TILE_ROWS)
    if abs(X.strides[0]) < abs(X.strides[1]):
        rows = max(rows, min(COLUMN_RUN, MOST_TILE_VALUES // n))
    work.plan(table, rows, <double>VALUE_WORK * n, 1, 1, 1)
    work.vector = vector
    work.out = result = np.zeros(table.n_rows)
    work.tiles = scratch(work.threads, work.tile_rows * n)
    work.run_with_gil()
    return result
