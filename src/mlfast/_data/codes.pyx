"""Number the labels of a few classes without a sort of them all, and weigh the classes."""

import numpy as np

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from mlfast._runtime.memory cimport address

cdef enum:
    MOST_VALUES = 16  # with more, a search among them is slower than the sort
    FEW_ROWS = 4096  # they take less time than handing over the GIL


cdef inline bint same(const char* a, const char* b, Py_ssize_t size) noexcept nogil:
    cdef uint64_t first, second
    if size == 1:
        return (<const uint8_t*>a)[0] == (<const uint8_t*>b)[0]
    if size != sizeof(uint64_t):
        return memcmp(a, b, size) == 0
    memcpy(&first, a, sizeof(first))
    memcpy(&second, b, sizeof(second))
    return first == second


cdef Py_ssize_t number_in_order(const char* values, Py_ssize_t rows, Py_ssize_t size,
                                Py_ssize_t* firsts, Py_ssize_t* out) noexcept nogil:
    """Number the values by their bytes, as they first occur. Return their count, or 0 for many."""
    cdef Py_ssize_t count = 0, code, i, k
    for i in range(rows):
        code = 0
        for k in range(count):  # no early exit, since the classes alternate at random
            code += (k + 1) * same(values + i * size, values + firsts[k] * size, size)
        if not code:
            if count == MOST_VALUES:
                return 0
            firsts[count] = i
            count += 1
            code = count
        out[i] = code - 1
    return count


def number_few_labels(labels):
    """Return the sorted classes and each label's index among them, or None if they are many.

    The labels are numbers or text, and none is missing.
    """
    labels = np.ascontiguousarray(labels)
    codes = np.empty(len(labels), np.intp)
    cdef const char* values = address(labels)
    cdef Py_ssize_t* out = <Py_ssize_t*>address(codes)
    cdef Py_ssize_t rows = len(labels), size = labels.itemsize, count, i, k
    cdef Py_ssize_t firsts[MOST_VALUES]
    cdef Py_ssize_t ranks[MOST_VALUES]
    if rows <= FEW_ROWS:
        count = number_in_order(values, rows, size, firsts, out)
    else:
        with nogil:
            count = number_in_order(values, rows, size, firsts, out)
    if not count:
        return None
    # Equal labels may differ in their bytes, as 0.0 and -0.0 do, or two copies of a text.
    found = [labels.item(firsts[k]) for k in range(count)]
    classes = sorted(set(found))
    for k in range(count):
        ranks[k] = classes.index(found[k])
    for i in range(rows):
        out[i] = ranks[out[i]]
    return np.array(classes, labels.dtype.newbyteorder("=")), codes


def class_totals(const Py_ssize_t[:] codes not None, const double[:] weights, Py_ssize_t classes):
    """Return the weight of each class. Unlike `numpy.bincount`, this keeps the GIL."""
    if weights is not None and weights.shape[0] != codes.shape[0]:
        raise ValueError("There must be one weight for each label.")
    result = np.empty(classes)
    cdef double* totals = <double*>address(result)
    cdef Py_ssize_t i
    memset(totals, 0, classes * sizeof(double))
    for i in range(codes.shape[0]):
        if not 0 <= codes[i] < classes:
            raise ValueError("A label is not among the classes.")
        totals[codes[i]] += 1 if weights is None else weights[i]
    return result
