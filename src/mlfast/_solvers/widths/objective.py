"""How well kernel ridge suits some blocks of rows, and the gradient of that.

With A = (K + alpha / w)⁻¹ and θ = A y, a row that is left out has the error rᵢ = θᵢ / Aᵢᵢ. For a
table of m rows, the objective blends two negative log likelihoods, each at its best scale:

    (m / 2) log(mean of w r²)                            of those errors
    (m / 2) (log(yᵀθ / rows) - log det A / rows)         of a Gaussian process

The first does not take the noise to be normal or the same everywhere, and predicts far better on
thousands of rows. The second charges for a flexible kernel, without which tens of rows are overfit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.formula import RadialKernel
from mlfast._kernel.low_rank import without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product, substitute
from mlfast._solvers.widths.loops import signed_sums

# On a table of this many rows, the two likelihoods have equal shares.
EVEN_ROWS = 300
# A mean squared error below this is perfect, for targets of unit variance.
NO_ERROR = 1e-12


class Sums(NamedTuple):
    """What the objective needs from a block, or its derivatives in those."""

    squares: float  # Σ w r²
    norm: float  # yᵀθ
    volume: float  # -log det A


class Block:
    """Kernel ridge on the rows Z, in the units in which the kernel has σ = 1.

    They count as `rows` observations. That leaves out copies and rows of little weight, whose
    agreement with the fit would pass for a lack of noise.
    """

    def __init__(
        self,
        kernel: RadialKernel,
        Z: Doubles,
        targets: Doubles,
        weights: Doubles,
        alpha: float,
        rows: float,
    ) -> None:
        self._kernel, self._Z, self._weights, self._noise = kernel, Z, weights, alpha / weights
        self._entries = self._entries_of(kernel)
        root, inverse_root = self._entries.copy(), np.eye(len(Z))
        root.flat[:: len(Z) + 1] += self._noise
        Cholesky(root, np.zeros(len(Z)), 1)
        substitute(root, inverse_root, 1)
        self._inverse = product(inverse_root.T, inverse_root, 1)
        self._theta = product(self._inverse, targets, 1)
        self._errors = self._theta / self._inverse.diagonal()[:, None]
        self.weight, self.rows = float(weights.sum()), rows
        self.sums = Sums(
            float(np.einsum("i,it,it->", weights, self._errors, self._errors)),
            float(np.einsum("it,it->", targets, self._theta)),
            2 * float(np.log(root.diagonal()).sum()) + (self.rows - len(Z)) * math.log(alpha),
        )

    def gradient(self, slopes: Sums) -> tuple[Doubles, float]:
        """Return the derivatives of slopes · sums, in Z and in log alpha."""
        A, Z, theta = self._inverse, self._Z, self._theta
        in_theta = self._errors * (2 * slopes.squares * self._weights / A.diagonal())[:, None]
        pulled = product(A, in_theta, 1) + slopes.norm * theta
        in_entries = slopes.volume * A
        add_product(
            np.hstack([pulled, theta]), np.hstack([theta, pulled]).T, in_entries, 1, scale=-0.5
        )
        add_product(A, A, in_entries, 1, weights=np.einsum("it,it->i", in_theta, self._errors))
        in_alpha = float(np.einsum("i,i", in_entries.diagonal(), self._noise))
        in_alpha += slopes.volume * (self.rows - len(Z))
        in_entries *= self._kernel.falloff(self._entries, self._entries_of)
        if self._kernel.power == 1:
            return -2 * signed_sums(in_entries, Z), in_alpha
        return 2 * (product(in_entries, Z, 1) - in_entries.sum(axis=1)[:, None] * Z), in_alpha

    def _entries_of(self, kernel: RadialKernel) -> Doubles:
        return without_subnormals(kernel, KernelOperator(kernel, self._Z, 1).matrix(None, 1))


class Objective:
    """The objective of a table with `count` rows, as some of its blocks estimate it."""

    def __init__(self, blocks: Sequence[Block], count: int) -> None:
        squares, norm, volume = map(sum, zip(*(block.sums for block in blocks), strict=True))
        weight, rows = sum(each.weight for each in blocks), sum(each.rows for each in blocks)
        self.error, amplitude = squares / weight + NO_ERROR, norm / rows + NO_ERROR
        process = count / 2 * EVEN_ROWS / (EVEN_ROWS + count)
        errors = count / 2 - process
        self.value = errors * math.log(self.error) + process * (math.log(amplitude) + volume / rows)
        self._slopes = Sums(errors / weight, process / rows / amplitude, process / rows)

    def slopes(self, error: float) -> Sums:
        """Return the derivatives of `value` in each block's sums, at this mean squared error."""
        return self._slopes._replace(squares=self._slopes.squares / error)
