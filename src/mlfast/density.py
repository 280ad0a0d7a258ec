"""Kernel density estimation."""

from typing import Any, Self

import numpy as np

from mlfast._data.types import Doubles
from mlfast._estimator.base import Estimator, atomic_fit
from mlfast._model.density import DENSITY_KERNELS, Density, density_of
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._validation import (
    check_flag,
    check_integer,
    check_matrix,
    check_option,
    check_random_state,
    check_real,
    check_sample_weight,
    check_vector,
)


class KernelDensity(Estimator):
    """Estimate how likely each row is, as the mean of a bump about every training row.

    Scale the columns first, unless they share a unit.

    Parameters
    ----------
    bandwidth : float, "scott" or "silverman", default 1.0
        The width of a bump, in the units of X. The two rules are scikit-learn's, and suit columns
        whose standard deviation is 1.
    kernel : "gaussian" or "exponential", default "gaussian"
        The bump: exp(−d² / 2 bandwidth²) or exp(−d / bandwidth), at a distance d.
    metric : "euclidean", default "euclidean"
        The distance.
    algorithm, atol, rtol, breadth_first, leaf_size, metric_params
        Accepted as in scikit-learn, and unused. Every density is exact.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    bandwidth_ : float
        The width in use.
    X_fit_ : ndarray of shape (n_rows, n_features)
        The training rows that have weight.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.KernelDensity().fit([[0], [0]]).score_samples([[0], [100]]).round(3).tolist()
    [-0.919, -5000.919]
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep a copy of the rows. A weight scales its row's bump, and y is ignored."""
        self._check_unused()
        name = check_option(self.kernel, "kernel", DENSITY_KERNELS)
        thread_count(self.n_jobs)
        X = self._check_fit_input(X)
        weights = check_sample_weight(sample_weight, len(X))
        rows = len(X) if weights is None else int(np.count_nonzero(weights))
        density = density_of(name, self._bandwidth(rows, X.shape[1]), X, weights)
        density.kernel()  # which refuses a bandwidth out of range
        self._kernel_name, self.bandwidth_, points, self._shares = density
        self.X_fit_ = points.copy()
        return self

    def score_samples(self, X: Any) -> Doubles:
        """Return the logarithm of each row's density. It is finite however far out the row lies."""
        X, threads = self._check_input(X), thread_count(self.n_jobs)
        return self._cached("scorer", lambda: self._record().scorer(threads))(X, threads)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the sum of `score_samples`, by which a search can choose the bandwidth."""
        with np.errstate(over="ignore"):
            return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Doubles:
        """Draw so many rows from the density."""
        self._require_fitted()
        count = check_integer(n_samples, "n_samples")
        return self._record().sample(count, check_random_state(random_state))

    def _record(self) -> Density:
        points = check_matrix(self.X_fit_, "X_fit_")
        shares = check_vector(self._shares, "the weights", len(points))
        return Density(self._kernel_name, self.bandwidth_, points, shares)

    def _bandwidth(self, rows: int, n: int) -> float:
        if not isinstance(self.bandwidth, str):
            return check_real(self.bandwidth, "bandwidth", above=0)
        rule = check_option(self.bandwidth, "bandwidth", ("scott", "silverman"))
        return float((rows if rule == "scott" else rows * (n + 2) / 4) ** (-1 / (n + 4)))

    def _check_unused(self) -> None:
        check_option(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree"))
        check_option(self.metric, "metric", ("euclidean", "l2"))
        check_real(self.atol, "atol", at_least=0)
        check_real(self.rtol, "rtol", at_least=0)
        check_flag(self.breadth_first, "breadth_first")
        check_integer(self.leaf_size, "leaf_size", at_least=1)
        if self.metric_params not in (None, {}):
            raise ValueError(f"metric_params must be None or empty, not {self.metric_params!r}.")

    @classmethod
    def _check_state(cls, state: State) -> None:
        state.require("_kernel_name", state.instance("_kernel_name", str) in DENSITY_KERNELS)
        state.require("bandwidth_", state.number("bandwidth_") > 0)
        shares = state.array("_shares", len(state.array("X_fit_", None, state.n)))
        state.require("_shares", len(shares) and shares.min() > 0)
