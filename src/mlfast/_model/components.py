"""A row's places along kernel principal components, as a kernel expansion."""

import numpy as np

from mlfast._data.types import Doubles, Matrix
from mlfast._model.expansion import KernelExpansion
from mlfast._solvers.kernel_models.coordinates import Coordinates
from mlfast._solvers.kernel_models.solution import KernelSolution
from mlfast._solvers.spectral.components import Components


def projection_of(
    found: Components, coordinates: Coordinates, X: Matrix, weights: Doubles, threads: int
) -> KernelExpansion:
    """Return that for components which were found in these coordinates of X."""
    roots = np.sqrt(np.where(found.values > 0, found.values, np.inf))
    theta = found.vectors * weights[:, None] / roots
    theta -= np.outer(weights / weights.sum(), theta.sum(axis=0))  # which centres a row's entries
    intercept = -np.einsum("i,ik->k", found.means, theta)
    solution = coordinates.restore(KernelSolution(theta, intercept, 1, 0.0), threads)
    coef = None if solution.slopes is None else solution.slopes.T.copy()
    return KernelExpansion(coordinates.kernel, X, theta, solution.intercept, coef)
