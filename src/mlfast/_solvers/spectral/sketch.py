"""The eigenvectors of a low-rank factor, which start and steer the search for the true ones."""

from collections.abc import Callable

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.dense import add_product, product
from mlfast._linalg.eigen import eigh

# A correction takes an eigenvalue of the sketch to lie at least this share below the one in hand.
LEAST_GAP = 0.05
# It is of no use if it leaves out more than this share of what it holds.
MOST_LEFT_OUT = 0.1


class Sketch:
    """The matrix factorᵀ factor, which falls short of the true one by a matrix of this `trace`."""

    def __init__(self, factor: Doubles, trace: float, threads: int) -> None:
        self.factor, self.trace, self.threads = factor, trace, threads
        gram = np.zeros((len(factor), len(factor)))
        add_product(factor, factor.T, gram, threads, lower=True)
        values, mixing = eigh(gram, threads)
        self.values, self.mixing = values[::-1], mixing.T[::-1]

    def rank(self, noise: float) -> int:
        return int(np.count_nonzero(self.values > noise))

    def is_useful(self, block: int, noise: float) -> bool:
        """Tell whether it has a block of vectors, and most of the trace."""
        is_long = self.rank(noise) >= block
        return bool(is_long and self.trace < MOST_LEFT_OUT * self.values.sum())

    def leading(self, block: int) -> Doubles:
        """Return its first unit vectors, in rows."""
        mixing = self.mixing[:block] / np.sqrt(self.values[:block, None])
        return product(mixing, self.factor, self.threads)

    def corrector(self, block: int) -> Callable[[Doubles, Doubles], Doubles]:
        """Return what multiplies residuals by (1 − sketch / value)⁻¹, but for its leading block."""
        values, mixing, threads = self.values[block:], self.mixing[block:], self.threads

        def correct(residuals: Doubles, wanted: Doubles) -> Doubles:
            parts = product(product(residuals, self.factor.T, threads), mixing.T, threads)
            parts /= np.maximum(wanted[:, None] - values, LEAST_GAP * wanted[:, None])
            add_product(product(parts, mixing, threads), self.factor, residuals, threads)
            return residuals

        return correct
