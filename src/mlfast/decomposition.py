"""Kernel principal component analysis."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError

from mlfast._data.rows import as_dense, as_doubles, rows_that_count, take_rows
from mlfast._data.source import Block, Rows
from mlfast._data.types import FLOAT64, Doubles, Floats, Matrix
from mlfast._estimator.base import Transformer, atomic_fit
from mlfast._estimator.kernel_fits import KernelProblem
from mlfast._estimator.kernel_parameters import check_no_kernel_params, choose_definite_kernel
from mlfast._kernel.formula import Formula, kernel_from_state
from mlfast._model.components import projection_of
from mlfast._model.expansion import DEFINITE_KERNELS, KernelExpansion
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.coordinates import exact_coordinates
from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._solvers.spectral.components import LEAST_TOL, MOST_STEPS, principal_components
from mlfast._validation import (
    check_flag,
    check_integer,
    check_matrix,
    check_matrix_or_sparse,
    check_option,
    check_real,
    check_sample_weight,
    check_seed,
)

# That of the regression behind `inverse_transform`.
INVERSE_TOL = 1e-6


class KernelPCA(Transformer):
    """Describe each row by the few curved directions in which the training rows vary most.

    Scale the columns first, unless they share a unit.

    Parameters
    ----------
    n_components : int, optional
        How many directions. None is all that have any variance, and needs the whole kernel matrix.
    kernel : str, default "linear"
        "linear", which gives ordinary principal components, "poly", or one of `kernel_matrix`'s.
    gamma : float, array of shape (n_features,) or "scale", optional
        γ. Without `gamma` or `sigma` it is 1 / n_features, as in scikit-learn.
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`.
    degree : int, default 3
        That of the polynomial kernel.
    coef0 : float, default 1.0
        Its constant term.
    alpha : float, default 1.0
        The penalty of the kernel ridge regression behind `inverse_transform`.
    fit_inverse_transform : bool, default False
        Whether to fit that regression.
    tol : float, default 0
        The fit ends when each eigenvector's residual is within this share of its eigenvalue, or
        within 1e-10 of it.
    max_iter : int, optional
        The most products with the kernel matrix; by default 1,000.
    remove_zero_eig : bool, default False
        Whether to leave out the directions that have no variance. They are otherwise columns of 0.
    kernel_params, eigen_solver, iterated_power, random_state, copy_X
        Accepted as in scikit-learn, and unused. `fit` chooses its own route to the exact answer.
    max_time : float, optional
        The most seconds to spend. An early stop gives the components of a low-rank sketch. The
        whole matrix's decomposition has no model to give before its end, and ignores it.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        The weighted sum of squares of each output column, over the training rows. They fall.
        Those of a fit that has not converged are too low, and its columns too large.
    eigenvectors_ : ndarray of shape (n_rows, n_components)
        Those columns, divided by the roots of their eigenvalues.
    X_fit_ : array or sparse matrix of shape (n_rows, n_features)
        The training rows that have weight.
    gamma_ : float or ndarray of shape (n_features,)
        The γ in use.
    n_iter_ : int
        The products taken.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.KernelPCA(1).fit_transform([[0, 0], [0, 0], [9, 12]]).round(9).tolist()
    [[-5.0], [-5.0], [10.0]]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str = "linear",
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.sigma = sigma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the directions. X may be sparse, and y is ignored."""
        self._check_unused()
        control, alpha = self._control(), check_real(self.alpha, "alpha", at_least=0)
        has_inverse = check_flag(self.fit_inverse_transform, "fit_inverse_transform")
        drops_zeros = check_flag(self.remove_zero_eig, "remove_zero_eig")
        X = self._check_fit_input(X, sparse=True)
        given = check_sample_weight(sample_weight, X.shape[0])
        weights = np.ones(X.shape[0]) if given is None else given
        used = rows_that_count(weights)
        X, weights = take_rows(X, used, control.threads), weights[used]
        count = len(used) if self.n_components is None else self.n_components
        count = min(check_integer(count, "n_components", at_least=1), len(used))
        kernel = self._choose_kernel(Rows.unlabelled(X, weights, control.threads))
        coordinates = exact_coordinates(kernel, X, True)
        found = principal_components(kernel, coordinates.points, weights, count, control)
        if drops_zeros or self.n_components is None:
            found = found.without_zeros()
        record = projection_of(found, coordinates, X, weights, control.threads)
        self._kernel, self.gamma_, self.X_fit_ = kernel.as_state(), kernel.gamma, X
        self._theta, self._intercept, self._coef = record[2:]
        self.eigenvalues_, self.eigenvectors_ = found.values, found.vectors
        self.n_iter_ = found.n_iter
        self._conclude(found.converged, "Raise max_iter or tol.")
        self._inverse = self._fit_inverse(weights, alpha, control) if has_inverse else None
        return self

    def transform(self, X: Any) -> Floats:
        """Return each row's place along each direction. float32 stays float32."""
        X = self._check_input(X, sparse=True, keep_float32=True)
        if not len(self.eigenvalues_):
            return np.zeros((X.shape[0], 0), X.dtype)
        threads = thread_count(self.n_jobs)
        scorer = self._cached("scorer", lambda: self._record().scorer(threads))
        return scorer(as_doubles(X), threads).astype(X.dtype, copy=False)

    def inverse_transform(self, X: Any) -> Floats:
        """Return about the rows that `transform` takes to these."""
        self._require_fitted()
        if self._inverse is None:
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        X, threads = check_matrix(X, "X", allow_empty=True), thread_count(self.n_jobs)
        if X.shape[1] != len(self.eigenvalues_):
            raise ValueError(f"X has {X.shape[1]} columns, not one for each of the components.")
        kernel = kernel_from_state(self._kernel)
        regression = KernelExpansion(kernel, self._places(), self._inverse, 0.0)
        return regression.scorer(threads)(X, threads)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return "kernelpca0", "kernelpca1" and so on."""
        return self._numbered_names(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _learned_width(self) -> int:
        return len(self.eigenvalues_)

    def _record(self) -> KernelExpansion:
        kernel = kernel_from_state(self._kernel)
        points = check_matrix_or_sparse(self.X_fit_, "X_fit_")
        theta = np.ascontiguousarray(self._theta, FLOAT64)
        return KernelExpansion(kernel, points, theta, self._intercept, self._coef)

    def _places(self) -> Doubles:
        """Return `transform` of the training rows."""
        return np.asarray(self.eigenvectors_ * np.sqrt(self.eigenvalues_))

    def _fit_inverse(self, weights: Doubles, alpha: float, control: Control) -> Doubles:
        """Return the coefficients of a kernel ridge regression of the rows on their places."""
        kernel, places = kernel_from_state(self._kernel), self._places()
        if np.ndim(kernel.gamma) or not places.size:
            raise ValueError("fit_inverse_transform needs a single gamma, and rows that differ.")
        X: Matrix = self.X_fit_
        rows = Rows(Block(places, as_dense(X), weights, control.threads))
        settings = SolverSettings(**vars(control), penalty=alpha, fit_intercept=False)
        problem = KernelProblem(rows, kernel, places, True, settings.but(tol=INVERSE_TOL))
        record, report = problem.fit_ridge()
        if self.converged_:
            self._conclude(report.converged, report.advice or "")
        return record.theta

    def _choose_kernel(self, rows: Rows) -> Formula:
        gamma = "auto" if self.gamma is None and self.sigma is None else self.gamma
        width = {"gamma": gamma, "sigma": self.sigma, "columns": self._column_labels}
        return choose_definite_kernel(self, rows.n_features, **width).on(rows)

    def _control(self) -> Control:
        steps = MOST_STEPS if self.max_iter is None else self.max_iter
        return Control(
            tol=max(check_real(self.tol, "tol", at_least=0), LEAST_TOL),
            max_iter=check_integer(steps, "max_iter", at_least=1),
            threads=thread_count(self.n_jobs),
            watcher=self._progress.watcher,
        )

    def _check_unused(self) -> None:
        check_no_kernel_params(self)
        check_option(self.eigen_solver, "eigen_solver", ("auto", "dense", "arpack", "randomized"))
        if self.iterated_power != "auto":
            check_integer(self.iterated_power, "iterated_power")
        check_seed(self.random_state)
        check_flag(self.copy_X, "copy_X")

    @classmethod
    def _check_state(cls, state: State) -> None:
        values = state.array("eigenvalues_", None)
        rows = state.array("X_fit_", None, state.n, sparse=True).shape[0]
        state.require("eigenvalues_", rows and (values >= 0).all())
        state.array("eigenvectors_", rows, len(values))
        state.array("_theta", rows, len(values))
        state.array("_intercept", len(values))
        if state.kernel(DEFINITE_KERNELS).is_linear:
            state.array("_coef", len(values), state.n)
        else:
            state.require("_coef", state.is_none("_coef"))
        if not state.is_none("_inverse"):
            state.array("_inverse", rows, state.n)
        state.count("n_iter_")
        state.instance("converged_", bool)
