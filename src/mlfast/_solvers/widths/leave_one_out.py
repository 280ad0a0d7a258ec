"""The error of kernel ridge on each row of a block when that row is left out, and its gradient.

With A = (K + alpha / w)⁻¹ and θ = A y, the error on row i is rᵢ = θᵢ / Aᵢᵢ. The loss is ½ Σ w r².
Unlike the marginal likelihood, it does not take the noise to be normal or the same everywhere.
"""

from __future__ import annotations

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.formula import RadialKernel
from mlfast._kernel.low_rank import without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, product
from mlfast._solvers.widths.loops import signed_sums


class LeaveOneOut:
    """One block, whose rows Z are in the units in which the kernel has σ = 1."""

    def __init__(
        self, kernel: RadialKernel, Z: Doubles, targets: Doubles, weights: Doubles, alpha: float
    ) -> None:
        self._kernel, self._Z, self._weights, self._noise = kernel, Z, weights, alpha / weights
        self._entries = self._entries_of(kernel)
        system = self._entries.copy()
        system.flat[:: len(Z) + 1] += self._noise
        self._inverse = Cholesky(system, np.zeros(len(Z)), 1).solve(np.eye(len(Z)))
        self._theta = product(self._inverse, targets, 1)
        self._errors = self._theta / self._inverse.diagonal()[:, None]
        self.loss = float(np.einsum("i,it,it->", weights, self._errors, self._errors)) / 2

    def gradient(self) -> tuple[Doubles, float]:
        """Return the loss's derivatives in Z and in log alpha."""
        A, Z = self._inverse, self._Z
        in_theta = self._errors * (self._weights / A.diagonal())[:, None]
        pulled = product(A, in_theta, 1)
        # In the entries of K: A diag(Σₜ in_theta · r) A - (pulled θᵀ + θ pulledᵀ) / 2.
        in_entries = product(
            np.hstack([pulled, self._theta]), np.vstack([self._theta.T, pulled.T]) / -2, 1
        )
        add_product(A, A, in_entries, 1, weights=np.einsum("it,it->i", in_theta, self._errors))
        in_alpha = float(np.einsum("i,i", in_entries.diagonal(), self._noise))
        in_entries *= self._kernel.falloff(self._entries, self._entries_of)
        if self._kernel.power == 1:
            return -2 * signed_sums(in_entries, Z), in_alpha
        return 2 * (product(in_entries, Z, 1) - in_entries.sum(axis=1)[:, None] * Z), in_alpha

    def _entries_of(self, kernel: RadialKernel) -> Doubles:
        return without_subnormals(kernel, KernelOperator(kernel, self._Z, 1).matrix(None, 1))
