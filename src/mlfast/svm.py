"""Support vector machines, with scikit-learn's parameters and fitted attributes."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles
from mlfast._estimator.base import OutlierDetector, Regressor, atomic_fit
from mlfast._estimator.class_weights import weigh_classes
from mlfast._estimator.kernel_parameters import KernelChoice
from mlfast._estimator.svm import SupportVectorMachine, bounds_of, trainer_for, weights_of
from mlfast._estimator.svm_classifier import SupportVectorClassifier, fit_table
from mlfast._kernel.formula import Formula, Kernel, KernelFunction
from mlfast._model.state import State
from mlfast._solvers.small.svm import SmallOneClass, SmallSVR
from mlfast._solvers.svm.duals import fit_one_class, fit_regression
from mlfast._solvers.svm.problem import DualSettings
from mlfast._validation import check_real


class SVC(SupportVectorClassifier):
    """Classify rows with a support vector machine.

    It finds a curved boundary with a wide margin between the classes. Scale the columns first,
    unless they share a unit. `SVCCV` chooses C and γ for you.

    Examples
    --------
    >>> from mlfast import SVC
    >>> model = SVC(C=10).fit([[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "not", "not"])
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['same', 'not']

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss. A larger C fits the training rows more closely.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern12", "matern32" or "matern52", as in `kernel_matrix`; or
        "linear", "poly" (or "polynomial") or "sigmoid". With "precomputed", X holds the kernel
        against the training rows. A callable takes two matrices of rows and returns their kernel
        matrix.
    degree : int, default=3
        The power of the "poly" kernel, (γ x·y + coef0)^degree.
    gamma : float, array of shape (n_features,), "scale" or "auto", optional
        γ, or one for each feature of a distance kernel. With neither `gamma` nor `sigma`,
        1 / Σⱼ var(column j), or 1 / Σⱼ std(column j) for the Laplacian.
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`: γ = 1 / (2σ²), or 1 / σ for the Laplacian.
    coef0 : float, default=0.0
        The constant in the "poly" and "sigmoid" kernels.
    class_weight : dict or "balanced", optional
        A factor on C for each class. A class with no weight is never predicted.
    probability : bool, default=False
        Whether to calibrate probabilities on held-out folds, which trains two or four more
        machines. `predict` is then the most probable class, once the class weights are applied.
        scikit-learn's default, "deprecated", means False.
    random_state : int, Generator or RandomState, optional
        The source of those folds. Nothing else is random.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether a tied vote goes to the larger decisions, rather than to the first class.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, on any row.
    shrinking : bool, default=True
        Whether to set aside rows that seem settled. All are checked at the end.
    cache_size : float, default=200
        The most megabytes to spend on kernel entries that are kept for reuse.
    max_iter : int, default=-1
        The most pair updates in one solve. -1 is 20,000,000 and 500 more for each row.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    class_weight_ : ndarray of shape (classes,)
        The factor on C for each. It is 0 for one whose rows have no weight.
    support_ : ndarray of shape (vectors,)
        The rows of X that are support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (vectors, n)
        Those rows. Empty for a precomputed kernel.
    n_support_ : ndarray of shape (classes,)
        How many there are.
    dual_coef_ : ndarray or sparse matrix of shape (classes - 1, vectors)
        θ₁, θ₂, …, in scikit-learn's layout and signs.
    intercept_ : ndarray of shape (pairs,)
        θ₀.
    coef_ : ndarray or sparse matrix of shape (pairs, n)
        The weight of each feature. Only for the linear kernel.
    gamma_ : float or array of shape (n_features,)
        The γ in use.
    n_iter_ : ndarray of shape (pairs,)
        The number of pair updates.
    converged_ : bool
        Whether every row meets `tol`.
    fit_status_ : int
        0 if so, and otherwise 1.
    shape_fit_ : tuple
        The shape of the training matrix.

    Notes
    -----
    It minimises C Σ hinge loss + ½ θᵀMθ, where M is the kernel matrix. More than two classes are
    separated pair by pair.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool | str = False,
        random_state: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.class_weight = class_weight
        self.probability = probability
        self.random_state = random_state
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the support vectors.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The training rows.
        y : array-like of shape (m,)
            Their labels, of any type that sorts.
        sample_weight : array-like of shape (m,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        settings = self._settings()
        X, weights = self._check_rows(X, sample_weight)
        labels, codes = self._check_labels(y, X.shape[0])
        classes = weigh_classes(self.class_weight, labels, codes, weights)
        choice = self._own_kernel(X.shape[1], self._column_labels)
        # As in scikit-learn, class weights do not move γ, unless they are 0.
        counted = classes.without_absent(codes, weights)
        table = Table(X, classes.renumber(codes).astype(FLOAT64), counted, settings.threads)
        seed = self._calibration_seed()
        fit = fit_table(table, choice, classes, codes, self.C, settings, seed)
        self._finish(fit.record, fit.report)
        return self


class SVR(Regressor, SupportVectorMachine):
    """Predict a quantity with a support vector machine.

    It follows a curved target, and is little moved by outliers in y. Scale the columns first,
    unless they share a unit. `C` and `epsilon` are in the units of y, and their defaults suit a
    target that varies by about 1. For any other, multiply both by the standard deviation of y.

    Examples
    --------
    >>> import numpy as np
    >>> from mlfast import SVR
    >>> x = np.linspace(0, 6, 100)[:, None]
    >>> SVR(C=10, epsilon=0.01).fit(x, np.sin(x[:, 0])).predict([[np.pi / 2]]).round(1)
    array([1.])

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss, in the units of y. A larger C fits the rows more closely.
    epsilon : float, default=0.1
        ε, the largest error that costs nothing, in the units of y.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern12", "matern32" or "matern52", as in `kernel_matrix`; or
        "linear", "poly" (or "polynomial") or "sigmoid". With "precomputed", X holds the kernel
        against the training rows. A callable takes two matrices of rows and returns their kernel
        matrix.
    degree : int, default=3
        The power of the "poly" kernel, (γ x·y + coef0)^degree.
    gamma : float, array of shape (n_features,), "scale" or "auto", optional
        γ, or one for each feature of a distance kernel. With neither `gamma` nor `sigma`,
        1 / Σⱼ var(column j), or 1 / Σⱼ std(column j) for the Laplacian.
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`: γ = 1 / (2σ²), or 1 / σ for the Laplacian.
    coef0 : float, default=0.0
        The constant in the "poly" and "sigmoid" kernels.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, on any row. It is a share of the
        standard deviation of y, or of the larger of C and 10ε if that is smaller.
    shrinking : bool, default=True
        Whether to set aside rows that seem settled. All are checked at the end.
    cache_size : float, default=200
        The most megabytes to spend on kernel entries that are kept for reuse.
    max_iter : int, default=-1
        The most pair updates in one solve. -1 is 20,000,000 and 500 more for each row.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Attributes
    ----------
    support_ : ndarray of shape (vectors,)
        The rows of X that are support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (vectors, n)
        Those rows. Empty for a precomputed kernel.
    n_support_ : ndarray of shape (1,)
        How many there are.
    dual_coef_ : ndarray or sparse matrix of shape (1, vectors)
        θ₁, θ₂, …, in scikit-learn's layout and signs.
    intercept_ : ndarray of shape (1,)
        θ₀.
    coef_ : ndarray or sparse matrix of shape (1, n)
        The weight of each feature. Only for the linear kernel.
    gamma_ : float or array of shape (n_features,)
        The γ in use.
    n_iter_ : int
        The number of pair updates.
    converged_ : bool
        Whether every row meets `tol`.
    fit_status_ : int
        0 if so, and otherwise 1.
    shape_fit_ : tuple
        The shape of the training matrix.

    Notes
    -----
    It minimises C Σ max(|y - z| - ε, 0) + ½ θᵀMθ, where z is the prediction and M is the kernel
    matrix.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the support vectors.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The training rows.
        y : array-like of shape (m,)
            Their targets.
        sample_weight : array-like of shape (m,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        settings, epsilon = self._settings(), self._epsilon()
        X, weights = self._check_rows(X, sample_weight)
        table = Table(X, self._check_targets(y, X.shape[0]), weights, settings.threads)
        choice = self._own_kernel(X.shape[1], self._column_labels)
        if not self._finish_small(self._small_solver(choice, settings), table):
            bounds = bounds_of(self.C, weights_of(table))
            trainer = trainer_for(table, choice)
            fit = fit_regression(trainer, table.y, bounds, epsilon, settings)
            self._finish_one_decision(trainer, fit, settings)
        return self

    def _epsilon(self) -> float:
        return check_real(self.epsilon, "epsilon", at_least=0)

    def _small_solver(
        self, choice: KernelChoice[Kernel], settings: DualSettings
    ) -> SmallSVR | None:
        if not isinstance(choice.kernel, Formula):
            return None
        return SmallSVR(choice, settings, check_real(self.C, "C", above=0), self._epsilon())

    def predict(self, X: Any) -> Doubles:
        """Predict the target of each row, as z = θ₀ + Σ θᵢ k(x, xᵢ).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows.

        Returns
        -------
        ndarray of shape (m,)
            The predicted targets.
        """
        return self._scores(X)[:, 0]


class OneClassSVM(OutlierDetector, SupportVectorMachine):
    """Find unusual rows, by drawing a boundary around the region where most rows lie.

    It needs no labels. Set `nu` to the share of the training rows that you are willing to flag.
    Scale the columns first, unless they share a unit.

    Examples
    --------
    >>> import numpy as np
    >>> from mlfast import OneClassSVM
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> OneClassSVM(nu=0.2, gamma=0.1).fit(X).predict([[0, 0], [6, 6]])
    array([ 1, -1])

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight lies outside the boundary. At least this share
        belongs to support vectors.
    kernel : str or callable, default="rbf"
        "rbf", "laplacian", "matern12", "matern32" or "matern52", as in `kernel_matrix`; or
        "linear", "poly" (or "polynomial") or "sigmoid". With "precomputed", X holds the kernel
        against the training rows. A callable takes two matrices of rows and returns their kernel
        matrix.
    degree : int, default=3
        The power of the "poly" kernel, (γ x·y + coef0)^degree.
    gamma : float, array of shape (n_features,), "scale" or "auto", optional
        γ, or one for each feature of a distance kernel. With neither `gamma` nor `sigma`,
        1 / Σⱼ var(column j), or 1 / Σⱼ std(column j) for the Laplacian.
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`: γ = 1 / (2σ²), or 1 / σ for the Laplacian.
    coef0 : float, default=0.0
        The constant in the "poly" and "sigmoid" kernels.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, on any row.
    shrinking : bool, default=True
        Whether to set aside rows that seem settled. All are checked at the end.
    cache_size : float, default=200
        The most megabytes to spend on kernel entries that are kept for reuse.
    max_iter : int, default=-1
        The most pair updates in one solve. -1 is 20,000,000 and 500 more for each row.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        -θ₀: the score at the boundary.
    support_ : ndarray of shape (vectors,)
        The rows of X that are support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (vectors, n)
        Those rows. Empty for a precomputed kernel.
    n_support_ : ndarray of shape (1,)
        How many there are.
    dual_coef_ : ndarray or sparse matrix of shape (1, vectors)
        θ₁, θ₂, …, in scikit-learn's layout and signs.
    intercept_ : ndarray of shape (1,)
        θ₀.
    coef_ : ndarray or sparse matrix of shape (1, n)
        The weight of each feature. Only for the linear kernel.
    gamma_ : float or array of shape (n_features,)
        The γ in use.
    n_iter_ : int
        The number of pair updates.
    converged_ : bool
        Whether every row meets `tol`.
    fit_status_ : int
        0 if so, and otherwise 1.
    shape_fit_ : tuple
        The shape of the training matrix.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the support vectors.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The training rows.
        y : None
            Not used.
        sample_weight : array-like of shape (m,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        settings, nu = self._settings(), check_real(self.nu, "nu", above=0, at_most=1)
        X, weights = self._check_rows(X, sample_weight)
        table = Table(X, None, weights, settings.threads)
        choice = self._own_kernel(X.shape[1], self._column_labels)
        solver = SmallOneClass(choice, settings, nu) if isinstance(choice.kernel, Formula) else None
        if not self._finish_small(solver, table):
            trainer = trainer_for(table, choice, centred=False)
            fit = fit_one_class(trainer, bounds_of(1, weights_of(table)), nu, settings)
            self._finish_one_decision(trainer, fit, settings)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Doubles:
        """Return how far inside the boundary each row is, as z = θ₀ + Σ θᵢ k(x, xᵢ).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows.

        Returns
        -------
        ndarray of shape (m,)
            Negative outside the boundary.
        """
        return self._scores(X)[:, 0]

    def score_samples(self, X: Any) -> Doubles:
        """Return how usual each row is, as Σ θᵢ k(x, xᵢ).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows.

        Returns
        -------
        ndarray of shape (m,)
            The lower, the more unusual.
        """
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> NDArray[np.intp]:
        """Tell the usual rows from the unusual.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows.

        Returns
        -------
        ndarray of shape (m,)
            1 inside the boundary or on it, and -1 outside.
        """
        return np.where(self._scores(X, signs=True)[:, 0] >= 0, 1, -1)

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        state.array("offset_", 1)
