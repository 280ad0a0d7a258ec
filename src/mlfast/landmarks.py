"""Similarity to landmarks as features."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlfast._data.source import Rows
from mlfast._data.types import FLOAT64, Doubles, Floats, Matrix
from mlfast._estimator.base import Transformer, atomic_fit
from mlfast._estimator.kernel_parameters import choose_kernel
from mlfast._estimator.landmark_parameter import Landmarks
from mlfast._kernel.formula import RADIAL_KERNELS, Formula, kernel_from_state, kernel_named
from mlfast._kernel.low_rank import orthonormal_basis
from mlfast._kernel.operator import KernelOperator, allocate_matrix
from mlfast._kernel.tiles.planning import PRECISION_OF
from mlfast._linalg.dense import invert_triangle, product
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._validation import check_flag, check_matrix, check_matrix_or_sparse, check_random_state

# Rows whitened at a time, so that only the output grows with their number.
WHITENED_ROWS = 2304


class LandmarkFeatures(Transformer):
    """Describe each row by its similarity to each landmark: fᵢ = k(x, lⁱ).

    A linear model on these features can follow a curve. Scale the columns first, unless they share
    a unit.

    Examples
    --------
    >>> from mlfast import LandmarkFeatures
    >>> features = LandmarkFeatures([[0, 0], [3, 0]], sigma=1)
    >>> features.fit_transform([[0, 0], [2, 0]]).round(3)
    array([[1.   , 0.011],
           [0.135, 0.607]])

    Parameters
    ----------
    landmarks : "all", int or array of shape (n_landmarks, n_features), default="all"
        Every training row; that many distinct rows (all, if there are fewer), spread over the
        data by randomly pivoted Cholesky; or the points themselves.
    kernel : "rbf", "laplacian", "matern12", "matern32" or "matern52", default="rbf"
        The similarity, as in `kernel_matrix`. "rbf" is exp(-γ ‖x - l‖²).
    gamma : float, array of shape (n_features,), "scale" or "auto", optional
        γ, or one for each feature. Without `gamma` or `sigma`, 1 / the sum of the column variances
        (of their standard deviations, for the Laplacian).
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`: γ = 1 / (2σ²), or 1 / σ for the Laplacian.
    whiten : bool, default=False
        Give Nyström features, whose inner products approximate the kernel. A plain θᵀθ penalty on
        them is the kernel penalty θᵀMθ. A landmark that adds nothing gives a column of zeros.
    random_state : int, Generator or RandomState, optional
        Makes the choice of landmarks repeatable.
    n_jobs : int, optional
        The number of threads. None means every core.

    Attributes
    ----------
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The landmarks, in the order of the output's columns.
    gamma_ : float or array of shape (n_features,)
        The γ in use.
    whitening_ : array of shape (n_landmarks, n_landmarks), or None
        The matrix that multiplies the similarities, if `whiten` is set.
    n_features_in_ : int
        The number of columns at fit.
    feature_names_in_ : array of str
        Their names, if X had any.
    """

    def __init__(
        self,
        landmarks: Any = "all",
        *,
        kernel: str = "rbf",
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        whiten: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.landmarks = landmarks
        self.kernel = kernel
        self.gamma = gamma
        self.sigma = sigma
        self.whiten = whiten
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose γ and the landmarks. X may be sparse, and y is ignored."""
        whiten, threads = check_flag(self.whiten, "whiten"), thread_count(self.n_jobs)
        rng = check_random_state(self.random_state)
        # Whole numbers are finite, so only the rows that are read need to be converted.
        is_whole = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biu" and X.size
        check = partial(self._check_fit_input, sparse=True, keep_float32=True, any_strides=True)
        checked = check(X[:1] if is_whole else X)
        kind, labels = kernel_named(self.kernel, RADIAL_KERNELS), self._column_labels
        choice = choose_kernel(
            kind, checked.shape[1], gamma=self.gamma, sigma=self.sigma, columns=labels
        )
        if is_whole:
            checked = check(X) if choice.needs_rows else X
        rows = Rows.unlabelled(checked, None, threads)
        kernel = choice.on(rows)
        self.gamma_, self._kernel = kernel.gamma, kernel.as_state()
        wanted = Landmarks.decode(self.landmarks, rows.n_features, labels)
        self.landmarks_ = wanted.among(rows, kernel, rng)
        self.whitening_ = _whitening(kernel, self.landmarks_, threads) if whiten else None
        return self

    def transform(self, X: Any) -> Floats:
        """Return the dense features, a column for each landmark. float32 stays float32."""
        X = self._check_input(X, sparse=True, keep_float32=True)
        threads = thread_count(self.n_jobs)
        if self.whitening_ is None:
            return self._operator(X.dtype, threads).matrix(X, threads)
        # Whitening magnifies the rounding of the similarities, so they are kept in float64.
        operator = self._operator(FLOAT64, threads)
        whitening = check_matrix(self.whitening_, "whitening_", finite=False)
        features = allocate_matrix((X.shape[0], len(whitening)), X.dtype)
        for start in range(0, len(features), WHITENED_ROWS):
            rows = slice(start, start + WHITENED_ROWS)
            features[rows] = product(operator.matrix(X[rows], threads), whitening, threads)
        return features

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return "landmarkfeatures0", "landmarkfeatures1" and so on."""
        return self._numbered_names(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        state.kernel(RADIAL_KERNELS)
        count = state.landmarks(sparse=True)
        if not state.is_none("whitening_"):
            state.array("whitening_", count, count)

    def _learned_width(self) -> int:
        return int(self.landmarks_.shape[0])

    def _fitted_kernel(self) -> Formula:
        kernel: Formula = kernel_from_state(self._kernel)
        return kernel.with_gamma(self.gamma_)

    def _operator(self, dtype: np.dtype[Any], threads: int) -> KernelOperator:
        def build() -> KernelOperator:
            points = check_matrix_or_sparse(self.landmarks_, "landmarks_")
            return KernelOperator(self._fitted_kernel(), points, threads, PRECISION_OF[dtype])

        return self._cached(dtype.name, build)


def _whitening(kernel: Formula, landmarks: Matrix, threads: int) -> Doubles:
    members, root = orthonormal_basis(kernel, landmarks, threads)
    whitening = np.zeros((landmarks.shape[0], landmarks.shape[0]))
    whitening[np.ix_(members, members)] = invert_triangle(root, threads).T
    return whitening
