"""The vector that a descent moves, and the embedding that it stands for.

Its parts are, in order: alpha, a scale for all columns, one for each column, one for each segment,
each column's linearity, and the mixing. It starts at 0, and the first four are logarithms. A
linearity of -½ gives a column's ranks, and ½ its values. The mixing is added to the identity.
"""

import numpy as np

cimport cython
from libc.math cimport exp

from mlfast._linalg.view cimport View, entry, view_of
from mlfast._solvers.widths.block cimport view_or_empty


@cython.final
cdef class Layout:
    """`masses` are the rises at the start. The other arrays are those of `Segments`."""

    def __init__(self, const double[:, ::1] masses not None, const double[:, ::1] gaps not None,
                 const Py_ssize_t[::1] middles not None, bint mixes):
        self.features, self.count = masses.shape[0], masses.shape[1]
        if not (gaps.shape[0] == middles.shape[0] == self.features and gaps.shape[1] == self.count
                and 0 <= np.min(middles) <= np.max(middles) <= self.count):
            raise ValueError("The masses, the gaps and the middles do not match.")
        self.masses, self.gaps, self.middles = masses, gaps, middles
        self.mixed = self.features * mixes
        self.sizes = (1, 1, self.features, self.features * self.count, self.features,
                      self.mixed * self.mixed)
        self.segments, self.linearity, self.mixing, self.size = np.cumsum(self.sizes)[2:]

    def embed(self, const double[::1] vector not None, double shortening):
        """Return the heights of the knots, with each column's middle one at 0, and the mixing.

        `shortening` adds to the scale.
        """
        if vector.shape[0] != self.size:
            raise ValueError("The vector does not match the layout.")
        heights = np.empty((self.features, self.count + 1))
        mixing = np.empty((self.mixed, self.mixed)) if self.mixed else None
        self.fill(&vector[0], shortening, view_of(heights), view_or_empty(mixing))
        return heights, mixing

    cdef void fill(self, const double* vector, double shortening, View heights,
                   View mixing) noexcept nogil:
        cdef Py_ssize_t j, k
        cdef double scale, bend, logarithm, middle
        cdef double* own
        for j in range(self.features):
            scale = vector[SCALE] + vector[COLUMNS + j] + shortening
            bend = vector[self.linearity + j] + 0.5
            own = entry(heights, j, 0)
            own[0] = 0
            for k in range(self.count):
                logarithm = scale + vector[self.segments + j * self.count + k]
                own[k + 1] = own[k] + self.masses[j, k] * exp(logarithm + bend * self.gaps[j, k])
            middle = own[self.middles[j]]
            for k in range(self.count + 1):
                own[k] -= middle
        for j in range(self.mixed):
            for k in range(self.mixed):
                entry(mixing, j, k)[0] = vector[self.mixing + j * self.mixed + k] + (j == k)

    cdef void carry_back(self, View heights, const double* derivatives,
                         double* gradient) noexcept nogil:
        """Set the gradient, but for alpha, from the derivatives in the heights and the mixing."""
        cdef const double* in_mixing = derivatives + self.features * (self.count + 1)
        cdef Py_ssize_t j, k
        cdef double in_rise, in_logarithm
        gradient[SCALE] = 0
        for j in range(self.features):
            # A rise lifts every later knot. That all heights then shift alike moves no distance.
            in_rise = gradient[COLUMNS + j] = gradient[self.linearity + j] = 0
            for k in reversed(range(self.count)):
                in_rise += derivatives[j * (self.count + 1) + k + 1]
                in_logarithm = in_rise * (entry(heights, j, k + 1)[0] - entry(heights, j, k)[0])
                gradient[self.segments + j * self.count + k] = in_logarithm
                gradient[COLUMNS + j] += in_logarithm
                gradient[self.linearity + j] += in_logarithm * self.gaps[j, k]
            gradient[SCALE] += gradient[COLUMNS + j]
        for j in range(self.mixed * self.mixed):
            # The widths do the work of the diagonal.
            gradient[self.mixing + j] = in_mixing[j] if j % (self.mixed + 1) else 0
