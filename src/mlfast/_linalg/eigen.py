"""The eigenvalues and eigenvectors of a symmetric matrix, in steps that Ctrl-C can stop.

LAPACK cannot be stopped, so it gets only small matrices. A large one takes the same route on the
pool: Householder reflections make it tridiagonal, and Cuppen's divide and conquer (1981) solves
that, with Gu and Eisenstat's way to keep the vectors orthogonal (1995).
"""

import math

import numpy as np

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.dense import add_product, product, substitute
from mlfast._linalg.eigen_loops import secular_gaps, symmetric_product
from mlfast._linalg.vectors import inner
from mlfast._runtime.blas import blas_call

# LAPACK takes under 0.1 s at this size, and is the faster up to about 1,500.
LAPACK_SIZE = 800
# It also solves the parts of a tridiagonal matrix, at a size where BLAS starts no threads.
LEAF_SIZE = 25
# Reflections are found, and later applied, so many at a time.
FOUND_TOGETHER, APPLIED_TOGETHER = 32, 128


def eigh(matrix: Doubles, threads: int) -> tuple[Doubles, Doubles]:
    """Return the rising eigenvalues and their vectors, in columns, of a finite lower triangle."""
    if len(matrix) <= LAPACK_SIZE:
        with blas_call():
            return np.linalg.eigh(matrix)
    work = np.ascontiguousarray(np.tril(matrix))
    exponent = math.frexp(max(work.max(), -work.min()))[1]
    np.ldexp(work, -exponent, out=work)
    with np.errstate(under="ignore"):
        values, vectors = _divide(*_tridiagonalise(work, threads), threads)
    for start in reversed(range(0, len(work), APPLIED_TOGETHER)):
        mirrors = np.triu(work[start : start + APPLIED_TOGETHER, start:], 1)
        coupling = product(mirrors, mirrors.T, threads)
        np.fill_diagonal(coupling, 1)
        overlaps = product(mirrors, vectors[start:], threads)
        substitute(coupling, overlaps, threads, transposed=True)
        add_product(mirrors.T, overlaps, vectors[start:], threads, scale=-1)
    return np.ldexp(values, exponent), vectors


def _tridiagonalise(work: Doubles, threads: int) -> tuple[Doubles, Doubles]:
    """Return the two diagonals. Above its own, row k of `work` gets the u of step k's I − uuᵀ."""
    size = len(work)
    diagonal, beside = np.empty(size), np.zeros(size)
    for start in range(0, size, FOUND_TOGETHER):
        end = min(start + FOUND_TOGETHER, size)
        # Each step subtracts uwᵀ + wuᵀ. Those of a panel wait here, and make one product.
        left, right = np.zeros((2, 2 * (end - start), size))
        for k in range(start, end):
            done = 2 * (k - start)
            column = work[k:, k] - np.einsum("i,ij", right[:done, k], left[:done, k:])
            diagonal[k] = column[0]
            u = column[1:]
            norm = math.sqrt(inner(u, u))
            if norm < EPSILON**2:
                work[k, k + 1 :] = 0
                continue
            norm = math.copysign(norm, u[0])
            beside[k] = -norm
            u[0] += norm
            u /= math.sqrt(norm * u[0])
            w = symmetric_product(work[k + 1 :, k + 1 :], u, threads)
            overlaps = np.einsum("ij,j", right[:done, k + 1 :], u)
            w -= np.einsum("i,ij", overlaps, left[:done, k + 1 :])
            w -= inner(w, u) / 2 * u
            work[k, k + 1 :] = left[done, k + 1 :] = right[done + 1, k + 1 :] = u
            left[done + 1, k + 1 :] = right[done, k + 1 :] = w
        add_product(left.T[end:], right[:, end:], work[end:, end:], threads, scale=-1, lower=True)
    return diagonal, beside[:-1]


def _divide(diagonal: Doubles, beside: Doubles, threads: int) -> tuple[Doubles, Doubles]:
    """Decompose a tridiagonal matrix, as two halves and a term of rank one that links them."""
    size, half = len(diagonal), len(diagonal) // 2
    if size <= LEAF_SIZE:
        with blas_call():
            return np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    link = beside[half - 1]
    diagonal = diagonal.copy()
    diagonal[half - 1 : half + 1] -= abs(link)
    top_values, top = _divide(diagonal[:half], beside[: half - 1], threads)
    bottom_values, bottom = _divide(diagonal[half:], beside[half:], threads)
    z = np.append(top[-1], np.sign(link) * bottom[0])
    values, mixing = _merge(np.append(top_values, bottom_values), abs(link), z, threads)
    vectors = np.zeros((size, size))
    add_product(top, mixing[:half], vectors[:half], threads)
    add_product(bottom, mixing[half:], vectors[half:], threads)
    return values, vectors


def _merge(values: Doubles, link: float, z: Doubles, threads: int) -> tuple[Doubles, Doubles]:
    """Decompose diag(values) + link zzᵀ. It overwrites both arrays."""
    noise = 4 * EPSILON * max(abs(values).max(), link, EPSILON)
    coupled: list[int] = []
    rotations = []
    for j in values.argsort():
        if link * abs(z[j]) <= noise:
            continue
        if coupled:  # of two values that are nearly equal, a rotation uncouples the first
            i = coupled[-1]
            length, gap = math.hypot(z[i], z[j]), values[j] - values[i]
            cosine, sine = z[j] / length, z[i] / length
            if abs(gap * cosine * sine) <= noise:
                values[i] += gap * sine**2
                values[j] -= gap * sine**2
                z[j] = length
                rotations.append((coupled.pop(), j, cosine, sine))
        coupled.append(j)

    poles, index = values[coupled], np.array(coupled, np.intp)
    gaps = secular_gaps(poles, link * z[index] ** 2, threads)
    values[index] -= gaps.diagonal()
    # The roots are exact for these weights, whose vectors are therefore orthogonal.
    weights = np.ones(len(poles))
    for k, row in enumerate(gaps):
        spacing = poles - poles[k]
        spacing[k] = -1
        weights *= row / spacing
    exact_z = np.copysign(np.sqrt(weights), z[index])

    order = values.argsort()
    places = order.argsort()
    vectors = np.zeros((len(values), len(values)))  # in rows
    vectors[places, np.arange(len(values))] = 1
    for place, row in zip(places[index], gaps, strict=True):
        vector = exact_z / row
        vectors[place, index] = vector / math.sqrt(inner(vector, vector))
    mixing = vectors.T
    for i, j, cosine, sine in reversed(rotations):
        first, second = mixing[[i, j]]
        mixing[i] = cosine * first + sine * second
        mixing[j] = cosine * second - sine * first
    return values[order], mixing
