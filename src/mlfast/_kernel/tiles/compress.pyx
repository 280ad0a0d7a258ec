"""Compress dense rows to CSR, for data that is mostly zeros however it arrives."""

from collections import namedtuple

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    CHUNK_VALUES = 1 << 16  # a chunk of rows takes about 50 µs

# As much of a SciPy CSR matrix as `Points` reads, so that dense input does not load SciPy.
Compressed = namedtuple("Compressed", "data indices indptr shape")


cdef struct Compression:
    const char* dense
    bint single
    Py_ssize_t rows, features, rows_per_chunk
    int64_t* starts
    int32_t* indices  # NULL in the pass that counts
    char* values


cdef void compress_rows(const Compression* job, Py_ssize_t first, const floating* dense,
                        floating* values) noexcept nogil:
    cdef Py_ssize_t i, k, at, end, features = job.features
    cdef int32_t* indices = job.indices
    cdef const floating* row
    for i in range(first, min(first + job.rows_per_chunk, job.rows)):
        row = dense + i * features
        if indices == NULL:
            at = 0
            for k in range(features):
                at += row[k] != 0
            job.starts[i + 1] = at
            continue
        at, end = job.starts[i], job.starts[i + 1]
        for k in range(features):  # a zero is written too, and then overwritten: no branch on it
            if at == end:
                break
            indices[at], values[at] = <int32_t>k, row[k]
            at += row[k] != 0
        for at in range(at, end):  # only if another thread changes X between the passes
            indices[at], values[at] = 0, 0


cdef void compress_task(void* context, Py_ssize_t chunk, int slot) noexcept nogil:
    cdef Compression* job = <Compression*>context
    if job.single:
        compress_rows(job, chunk * job.rows_per_chunk, <const float*>job.dense, <float*>job.values)
    else:
        compress_rows(job, chunk * job.rows_per_chunk, <const double*>job.dense,
                      <double*>job.values)


def compress(X, int threads):
    """Return the non-zero entries of a clean dense matrix."""
    indptr = np.zeros(len(X) + 1, np.int64)
    cdef Py_ssize_t rows_per_chunk = CHUNK_VALUES // X.shape[1] + 1
    cdef Py_ssize_t chunks = (len(X) + rows_per_chunk - 1) // rows_per_chunk
    cdef Compression job = Compression(
        address(X), X.itemsize == 4, len(X), X.shape[1], rows_per_chunk,
        <int64_t*>address(indptr), NULL, NULL)
    with nogil:
        parallel_for(compress_task, &job, chunks, threads)
    np.cumsum(indptr, out=indptr)
    data, indices = np.empty(indptr[len(X)], X.dtype), np.empty(indptr[len(X)], np.int32)
    job.indices, job.values = <int32_t*>address(indices), address(data)
    with nogil:
        parallel_for(compress_task, &job, chunks, threads)
    return Compressed(data, indices, indptr, X.shape)
