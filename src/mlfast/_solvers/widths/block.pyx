"""Kernel ridge on one block of rows: three sums that say how well it fits, and their gradient.

With S = K + alpha / w, A = S⁻¹ and θ = A y, a row that is left out has the error rᵢ = θᵢ / Aᵢᵢ
(Rasmussen and Williams 2006, section 5.4). The sums are Σ w r², yᵀθ and log det S. A block takes a
fraction of a millisecond, so it keeps its memory from one use to the next.
A name such as `in_Z` holds the derivative in Z.
"""

import numpy as np

cimport cython
from libc.math cimport M_LOG2E, log
from libc.string cimport memset

from mlfast._data.table cimport dot
from mlfast._linalg.serial.product cimport (
    LINE, WIDEST_PANEL, active_tiles, add_product, find_rows, pack, product_workspace)
from mlfast._linalg.serial.triangular cimport cholesky, invert_cholesky, triangular_workspace
from mlfast._linalg.view cimport View, entry, submatrix, transpose
from mlfast._runtime.memory cimport round_up, zeros
from mlfast._runtime.simd.micro_tiles cimport (
    MAX_TILE_ROWS, TileBlock, TileFormula, TileKernels, formula_named)

cdef enum:
    FLOOR = -60  # an entry below this power of two becomes 0, or products would be subnormal


cdef inline double* row(View matrix, Py_ssize_t i) noexcept nogil:
    return entry(matrix, i, 0)


cdef inline void clear(View matrix) noexcept nogil:
    memset(matrix.values, 0, matrix.rows * matrix.row_step * sizeof(double))


cdef void mirror(View matrix) noexcept nogil:
    """Copy the lower triangle to the upper."""
    cdef Py_ssize_t i, j
    for i in range(matrix.rows):
        for j in range(i + 1, matrix.rows):
            row(matrix, i)[j] = row(matrix, j)[i]


cdef TileFormula radial_formula(str name, double gamma) except *:
    return TileFormula(formula_named(name), 1, -M_LOG2E * gamma, 0, FLOOR)


cdef Model model_of(kernel) except *:
    """Return a model that still needs its alpha, heights and mixing."""
    cdef Model model
    model.gamma, model.absolute = kernel.gamma, kernel.power == 1
    model.formula = radial_formula(kernel.function, model.gamma)
    model.derivative = radial_formula(kernel.derivative, model.gamma)
    return model


@cython.final
cdef class Block:
    """A workspace for up to `most_rows` of a table. A place is a segment and a share of it."""

    def __init__(self, const double[:, ::1] places not None, const double[:, ::1] targets not None,
                 const double[::1] weights not None, Py_ssize_t most_rows):
        if not places.shape[0] == targets.shape[0] == weights.shape[0]:
            raise ValueError("The places, the targets and the weights do not match.")
        cdef Py_ssize_t features = places.shape[1]
        cdef Py_ssize_t longest = max(most_rows, features, targets.shape[1])
        self.places = places
        self.targets = targets
        self.weights = weights
        self.most_rows = most_rows
        self.ones = np.ones(longest)
        self.arrays = []
        self.warped, self.in_warped = self.matrix(features), self.matrix(features)
        self.Z, self.in_Z = self.matrix(features), self.matrix(features)
        self.y = self.matrix(targets.shape[1])
        self.theta = self.matrix(targets.shape[1])
        self.adjoint = self.matrix(targets.shape[1])
        self.distances = self.matrix(most_rows)
        self.system = self.matrix(most_rows)
        self.inverse = self.matrix(most_rows)
        self.in_diagonal = self.doubles(most_rows)
        self.workspace = self.doubles(max(
            product_workspace(longest, longest), triangular_workspace(most_rows),
            WIDEST_PANEL * features))

    cdef double* doubles(self, Py_ssize_t count) except NULL:
        cdef double[:, ::1] values = zeros(1, count)
        self.arrays.append(values)
        return &values[0, 0]

    cdef View matrix(self, Py_ssize_t columns) except *:
        """Rows are padded to an odd number of lines, so that a column spreads over the cache."""
        cdef Py_ssize_t step = round_up(columns, LINE) | LINE
        return View(self.doubles(self.most_rows * step), self.most_rows, columns, step, 1)

    cdef Sums fit(self, const Py_ssize_t* rows, Py_ssize_t count, Model model) noexcept nogil:
        """Return the sums for these rows, once they are warped and mixed."""
        cdef Sums sums = Sums(0, 0, 0)
        cdef const double* theta
        cdef Py_ssize_t i, t
        self.rows = rows
        self.model = model
        self.resize(count)
        self.embed()
        self.measure_distances()
        self.fill_system()
        cholesky(self.system, NULL, self.workspace)
        invert_cholesky(self.system, self.inverse, self.workspace)
        mirror(self.inverse)
        for i in range(count):
            for t in range(self.y.columns):
                row(self.y, i)[t] = self.targets[rows[i], t]
        self.multiply(self.inverse, self.y, self.theta)
        for i in range(count):
            theta = row(self.theta, i)
            sums.squares += self.error_weight(i) * dot(theta, theta, self.y.columns)
            sums.norm += dot(theta, row(self.y, i), self.y.columns)
            sums.log_determinant += 2 * log(row(self.system, i)[i])
        return sums

    cdef double differentiate(self, Sums in_sums, View in_heights, View in_mixing) noexcept nogil:
        """Carry derivatives in the last fit's sums back, once, and return that in log alpha.

        That in the heights is added to `in_heights`.
        """
        cdef View mixing = self.model.mixing
        cdef double in_alpha = 0
        cdef Py_ssize_t i
        self.differentiate_in_system(in_sums)
        for i in range(self.Z.rows):
            in_alpha += row(self.in_system, i)[i] * self.noise(i)
        self.differentiate_in_distances()
        if self.model.absolute:
            self.differentiate_absolute_distances()
        else:
            self.differentiate_squared_distances()
        if mixing.rows:  # Z = warped @ mixing
            self.multiply(transpose(self.warped), self.in_Z, in_mixing)
            self.multiply(self.in_Z, transpose(mixing), self.in_warped)
        self.differentiate_warp(self.in_warped if mixing.rows else self.in_Z, in_heights)
        return in_alpha

    cdef void resize(self, Py_ssize_t count) noexcept nogil:
        self.warped.rows = self.Z.rows = self.in_warped.rows = self.in_Z.rows = count
        self.y.rows = self.theta.rows = self.adjoint.rows = count
        self.system.rows = self.inverse.rows = self.distances.rows = count
        self.system.columns = self.inverse.columns = self.distances.columns = count
        self.in_system = self.system

    cdef Py_ssize_t segment(self, Py_ssize_t i, Py_ssize_t j, double* part) noexcept nogil:
        cdef double along = self.places[self.rows[i], j]
        cdef Py_ssize_t k = max(min(<Py_ssize_t>along, self.model.heights.columns - 2), 0)
        part[0] = along - k
        return k

    cdef double noise(self, Py_ssize_t i) noexcept nogil:
        return self.model.alpha / self.weights[self.rows[i]]

    cdef double error_weight(self, Py_ssize_t i) noexcept nogil:
        """Return w / Aᵢᵢ², which turns θ² into w r²."""
        cdef double diagonal = row(self.inverse, i)[i]
        return self.weights[self.rows[i]] / diagonal / diagonal

    cdef void multiply(self, View left, View right, View out) noexcept nogil:
        clear(out)
        add_product(left, right, out, 1, NULL, out.columns, self.workspace)

    # The fit.

    cdef void embed(self) noexcept nogil:
        cdef View out = self.warped if self.model.mixing.rows else self.Z
        cdef const double* heights
        cdef Py_ssize_t i, j, k
        cdef double part
        for i in range(out.rows):
            for j in range(out.columns):
                k = self.segment(i, j, &part)
                heights = row(self.model.heights, j)
                row(out, i)[j] = heights[k] + part * (heights[k + 1] - heights[k])
        if self.model.mixing.rows:
            self.multiply(self.warped, self.model.mixing, self.Z)

    cdef void measure_distances(self) noexcept nogil:
        """Set the lower triangle of Σ |zᵢ - zⱼ|^power, a panel of columns at a time."""
        cdef const TileKernels* micro = active_tiles()
        cdef Py_ssize_t count = self.Z.rows, features = self.Z.columns, first = 0, top
        cdef TileBlock tile = TileBlock(self.workspace, 0, 0, NULL, self.distances.row_step)
        cdef const void* rows[MAX_TILE_ROWS]
        cdef int height
        while first < count:
            tile.columns = min(micro.panel_width, count - first)
            pack(transpose(submatrix(self.Z, first, 0, tile.columns, features)), 1, NULL,
                 self.workspace)
            top = first - first % micro.tile_rows
            while top < count:
                height = <int>min(micro.tile_rows, count - top)
                find_rows(submatrix(self.Z, top, 0, height, features), NULL, rows)
                tile.strip = entry(self.distances, top, first)
                if self.model.absolute:
                    micro.scaled_distances(
                        &tile, rows, height, features, &self.ones[0], True, False)
                else:
                    micro.dense_products(&tile, rows, height, features, True, False)
                top += height
            first += micro.panel_width

    cdef void fill_system(self) noexcept nogil:
        """Set the lower triangle of S."""
        cdef const TileKernels* micro = active_tiles()
        cdef Py_ssize_t i
        for i in range(self.Z.rows):
            micro.apply(&self.model.formula, row(self.distances, i), row(self.system, i),
                        round_up(i + 1, micro.lanes))
            row(self.system, i)[i] += self.noise(i)

    # Its steps in reverse, by the chain rule.

    cdef void differentiate_in_system(self, Sums in_sums) noexcept nogil:
        """Set the lower triangle of `in_system`. A change dS moves A by -A dS A, and θ by -A dS θ.

        The squares depend on θ and on the diagonal of A, and the norm moves by -θᵀ dS θ. So

            in_S = in_log_determinant A - A diag(in_diagonal) A - p θᵀ - θ pᵀ,

        where p = (A in_θ + in_norm θ) / 2 is the adjoint.
        """
        cdef View A = self.inverse, in_S = self.in_system, theta = self.theta, p = self.adjoint
        cdef View in_theta = self.y  # which is no longer needed
        cdef Py_ssize_t targets = theta.columns, i, j, t
        cdef double factor
        for i in range(A.rows):  # its term of the squares is w θᵢ² / Aᵢᵢ²
            factor = 2 * in_sums.squares * self.error_weight(i)
            for t in range(targets):
                row(in_theta, i)[t] = factor * row(theta, i)[t]
            self.in_diagonal[i] = -dot(row(in_theta, i), row(theta, i), targets) / row(A, i)[i]
        self.multiply(A, in_theta, p)
        for i in range(A.rows):
            for t in range(targets):
                row(p, i)[t] = (row(p, i)[t] + in_sums.norm * row(theta, i)[t]) / 2
            for j in range(i + 1):
                row(in_S, i)[j] = in_sums.log_determinant * row(A, i)[j]
        add_product(A, A, in_S, -1, self.in_diagonal, 0, self.workspace)
        add_product(p, transpose(theta), in_S, -1, NULL, 0, self.workspace)
        add_product(theta, transpose(p), in_S, -1, NULL, 0, self.workspace)

    cdef void differentiate_in_distances(self) noexcept nogil:
        """Replace each distance below the diagonal by the derivative in it.

        It enters two entries of S, each through k(γ × distance). `derivative` gives -k′.
        """
        cdef const TileKernels* micro = active_tiles()
        cdef double factor = -2 * self.model.gamma
        cdef double* values
        cdef Py_ssize_t i, j
        for i in range(self.Z.rows):
            values = row(self.distances, i)
            micro.apply(&self.model.derivative, values, values, i)
            for j in range(i):
                values[j] *= factor * row(self.in_system, i)[j]

    cdef void differentiate_squared_distances(self) noexcept nogil:
        """Set in_zᵢ = 2 Σⱼ gᵢⱼ (zᵢ - zⱼ), where gᵢⱼ is the derivative in that pair's distance.

        That is -2 g Z, once the diagonal of g makes each row sum to 0.
        """
        cdef View g = self.distances
        cdef Py_ssize_t i
        mirror(g)
        for i in range(g.rows):
            row(g, i)[i] = 0
            row(g, i)[i] = -dot(row(g, i), &self.ones[0], g.columns)
        clear(self.in_Z)
        add_product(g, self.Z, self.in_Z, -2, NULL, self.Z.columns, self.workspace)

    cdef void differentiate_absolute_distances(self) noexcept nogil:
        """Set in_zᵢ = Σⱼ gᵢⱼ sign(zᵢ - zⱼ)."""
        cdef const TileKernels* micro = active_tiles()
        cdef TileBlock sums = TileBlock(NULL, 0, self.Z.columns, self.in_Z.values, self.Z.row_step)
        cdef Py_ssize_t i
        clear(self.in_Z)
        for i in range(self.Z.rows):
            micro.add_signs(&sums, self.Z.values, row(self.distances, i), i)

    cdef void differentiate_warp(self, View in_warped, View in_heights) noexcept nogil:
        """Share each value's derivative between the knots at the ends of its segment."""
        cdef Py_ssize_t i, j, k
        cdef double part
        for i in range(in_warped.rows):
            for j in range(in_warped.columns):
                k = self.segment(i, j, &part)
                row(in_heights, j)[k] += (1 - part) * row(in_warped, i)[j]
                row(in_heights, j)[k + 1] += part * row(in_warped, i)[j]
