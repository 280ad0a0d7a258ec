"""A density that is a weighted mean of one kernel about each of some points."""

import math
from typing import NamedTuple

import numpy as np

from mlfast._data.types import FLOAT64, Doubles
from mlfast._kernel.formula import Gaussian, Matern12, RadialKernel, checked_gamma
from mlfast._kernel.log_sums import log_sums
from mlfast._kernel.sums import KernelSums
from mlfast._kernel.tiles.planning import Precision
from mlfast._model.expansion import Scorer

# By scikit-learn's names. The bandwidth is σ.
DENSITY_KERNELS: dict[str, type[RadialKernel]] = {"gaussian": Gaussian, "exponential": Matern12}
# A logarithm needs a small sum's own digits. Sums under the other bound are taken in logarithms.
FINE, LEAST_SUM = Precision(FLOAT64, 1e-60), 1e-45


class Density(NamedTuple):
    """The `shares` of the points are positive, and sum to 1."""

    name: str
    bandwidth: float
    points: Doubles
    shares: Doubles

    def kernel(self) -> RadialKernel:
        gamma = checked_gamma(0.5 / self.bandwidth / self.bandwidth, "The bandwidth")
        return DENSITY_KERNELS[self.name](gamma)

    def log_volume(self) -> float:
        """Return the logarithm of one kernel's integral."""
        n: int = self.points.shape[1]
        if self.kernel().has_corner:
            unit = math.log(2) + n / 2 * math.log(math.pi) + math.lgamma(n) - math.lgamma(n / 2)
        else:
            unit = n / 2 * math.log(2 * math.pi)
        return unit + n * math.log(self.bandwidth)

    def scorer(self, threads: int) -> Scorer:
        """Return what gives the log density of dense rows in float64."""
        kernel, points, volume = self.kernel(), np.ascontiguousarray(self.points), self.log_volume()
        sums = KernelSums(kernel, points, self.shares[:, None], threads, FINE)

        def scores(X: Doubles, threads: int) -> Doubles:
            means = sums.dot(X, threads)[:, 0]
            logs = np.log(np.maximum(means, LEAST_SUM))
            if len(far := np.flatnonzero(means < LEAST_SUM)):
                given = np.ascontiguousarray(X[far]), points, np.log(self.shares)
                logs[far] = log_sums(*given, float(kernel.gamma), kernel.has_corner, threads)
            return logs - volume

        return scores  # type: ignore[return-value]

    def sample(self, count: int, rng: np.random.Generator) -> Doubles:
        centres = self.points[rng.choice(len(self.points), count, p=self.shares)]
        steps = rng.standard_normal(centres.shape)
        if self.kernel().has_corner:  # the distance has a gamma distribution
            lengths = rng.gamma(centres.shape[1], size=count)
            steps *= (lengths / np.linalg.norm(steps, axis=1))[:, None]
        return np.asarray(centres + self.bandwidth * steps)


def density_of(name: str, bandwidth: float, X: Doubles, weights: Doubles | None) -> Density:
    """Return that about the rows that have weight. It may refer to X."""
    if weights is None:
        return Density(name, bandwidth, X, np.full(len(X), 1 / len(X)))
    shares = weights / weights.max()
    shares /= shares.sum()
    used = slice(None) if shares.all() else shares > 0
    return Density(name, bandwidth, X[used], shares[used])
