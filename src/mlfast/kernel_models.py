"""Kernel ridge and kernel logistic regression: z = θ₀ + Σ θᵢ k(x, lⁱ), penalised by θᵀMθ.

A model is exact, with every row as a landmark, unless the user asks for fewer.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.kernel_fits import report_on
from mlfast._estimator.kernel_model import KernelModel, RidgeModel
from mlfast._estimator.kernel_parameters import KernelChoice, check_no_kernel_params
from mlfast._estimator.records import Report, SoftmaxClassifier
from mlfast._estimator.small_kernel_fits import fit_small_expansion, fit_small_ridge
from mlfast._kernel.formula import Formula
from mlfast._model.expansion import KernelExpansion
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.losses import LogisticLoss
from mlfast._solvers.kernel_models.solution import KernelSolution, SolverSettings
from mlfast._solvers.small.kernel_logistic import SmallKernelLogistic
from mlfast._solvers.small.kernel_ridge import SmallKernelRidge
from mlfast._validation import check_real, check_sample_weight


class KernelRidge(RidgeModel):
    """Predict one quantity or several that depend on the features in a curved way.

    Scale the columns first, unless they share a unit. `KernelRidgeCV` chooses alpha and γ for you.
    Beyond about 100,000 rows, set `landmarks` to a few thousand.

    Examples
    --------
    >>> import numpy as np
    >>> from mlfast import KernelRidge
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = KernelRidge(alpha=1e-3, gamma=1).fit(X, 100 + np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(2)
    array([101.])

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty. A larger alpha is smoother. The intercept is not penalised.
    kernel : str, default="rbf"
        "rbf", "laplacian", "matern12", "matern32" or "matern52", as in `kernel_matrix`; "linear",
        which is x·l; or "poly" or "polynomial", which is (γ x·l + coef0)^degree.
    gamma : float, array of shape (n_features,), "scale" or "auto", optional
        γ, or one for each feature of a distance kernel. Without `gamma` or `sigma`, 1 / the sum of
        the column variances (of their standard deviations, for the Laplacian).
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`: γ = 1 / (2σ²), or 1 / σ for the Laplacian.
    degree : int, default=3
        The polynomial's degree.
    coef0 : float, default=1.0
        The polynomial's constant, which is not negative.
    kernel_params : None
        Taken for scikit-learn's sake, where only a callable kernel reads it. It must be empty.
    fit_intercept : bool, default=True
        Whether z has a θ₀.
    landmarks : "all", int or array of shape (n_landmarks, n_features), default="all"
        "all" gives the exact model. A count, or the points themselves, gives the minimum of the
        same objective over those landmarks alone, in time linear in the rows.
    tol : float, default=1e-6
        The `residual_` at which to stop.
    max_iter : int, default=1000
        The most iterations. Each takes about one pass over the kernel matrix.
    max_time : float, optional
        The most seconds to iterate for.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Makes the choice of a count of landmarks repeatable. Nothing else depends on it.
    n_jobs : int, optional
        The number of threads. None means every core.

    Attributes
    ----------
    dual_coef_ : array of shape (n_landmarks,) or (n_landmarks, n_targets)
        θ, the weight of each landmark.
    intercept_ : float or array of shape (n_targets,)
        θ₀.
    coef_ : array of shape (n_features,) or (n_targets, n_features)
        The weight of each feature. Only for the linear kernel.
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The landmarks. For an exact model, a copy of the rows of X that have weight.
    gamma_ : float or array of shape (n_features,)
        The γ in use.
    residual_ : float
        How far the fit is from the optimum, relative to the size of the problem.
    n_iter_ : int
        The iterations taken; 1 for a direct solution.
    converged_ : bool
        Whether `residual_` is within `tol`.
    n_features_in_ : int
        The number of columns at fit.
    feature_names_in_ : array of str
        Their names, if X had any.

    Notes
    -----
    It minimises Σ w (y - z)² + alpha θᵀMθ, where z is the prediction, w is the weight of a row and
    M is the kernel matrix of the landmarks. A few thousand rows are solved by Cholesky. More are
    solved by iteration, in memory that does not grow with the square of the rows.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        kernel: str = "rbf",
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        landmarks: Any = "all",
        tol: float = 1e-6,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel_params = kernel_params
        self.kernel = kernel
        self.gamma = gamma
        self.sigma = sigma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.landmarks = landmarks
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target, or each column of y. X may be sparse."""
        X = self._check_fit_input(X, sparse=True, keep_float32=True, any_strides=True)
        y = self._check_targets(y, X.shape[0], multi_output=True)
        weights = check_sample_weight(sample_weight, len(y))
        threads = thread_count(self.n_jobs)
        solver = self._small_solver(X.shape[1], self._column_labels)
        if small := fit_small_ridge(solver, Table(X, y, weights, threads)):
            record, n_iter, residual = small
            self._finish(record, Report(n_iter, residual))
        else:
            self._fit_rows(Rows(Block(X, y, weights, threads)))
        return self

    def _small_solver(self, n_features: int, labels: list[Any] | None) -> SmallKernelRidge | None:
        problem = self._small_problem(n_features, labels)
        return SmallKernelRidge(*problem) if problem else None

    def _fit_rows(self, rows: Rows) -> None:
        self._finish(*self._problem(rows).fit_ridge())

    def _penalty(self) -> float:
        return check_real(self.alpha, "alpha", at_least=0)

    def _own_kernel(self, n_features: int, labels: list[Any] | None) -> KernelChoice[Formula]:
        check_no_kernel_params(self)
        return super()._own_kernel(n_features, labels)


class KernelLogisticRegression(SoftmaxClassifier[KernelExpansion], KernelModel):
    """Predict the probability of each class, where the boundaries between classes are curved.

    Scale the columns first, unless they share a unit. Beyond about 100,000 rows, set `landmarks`
    to a few thousand.

    Examples
    --------
    >>> from mlfast import KernelLogisticRegression
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> model = KernelLogisticRegression(C=100, gamma=1).fit(X, y)
    >>> model.predict([[0.1, 0.9]]).tolist()
    ['differ']
    >>> model.predict_proba([[0, 1]]).round(2)
    array([[0.93, 0.07]])

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty. The intercept is not penalised.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives every class the same total.
    kernel : str, default="rbf"
        "rbf", "laplacian", "matern12", "matern32" or "matern52", as in `kernel_matrix`; "linear",
        which is x·l; or "poly" or "polynomial", which is (γ x·l + coef0)^degree.
    gamma : float, array of shape (n_features,), "scale" or "auto", optional
        γ, or one for each feature of a distance kernel. Without `gamma` or `sigma`, 1 / the sum of
        the column variances (of their standard deviations, for the Laplacian).
    sigma : float or array of shape (n_features,), optional
        The width, in place of `gamma`: γ = 1 / (2σ²), or 1 / σ for the Laplacian.
    degree : int, default=3
        The polynomial's degree.
    coef0 : float, default=1.0
        The polynomial's constant, which is not negative.
    fit_intercept : bool, default=True
        Whether z has a θ₀.
    landmarks : "all", int or array of shape (n_landmarks, n_features), default="all"
        "all" gives the exact model. A count, or the points themselves, gives the minimum of the
        same objective over those landmarks alone, in time linear in the rows.
    tol : float, default=1e-6
        The `residual_` at which to stop.
    max_iter : int, default=1000
        The most iterations. Each takes about one pass over the kernel matrix.
    max_time : float, optional
        The most seconds to iterate for.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Makes the choice of a count of landmarks repeatable. Nothing else depends on it.
    n_jobs : int, optional
        The number of threads. None means every core.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels. A class whose weights are all 0 is never predicted.
    dual_coef_ : array of shape (n_landmarks, n_classes), or (n_landmarks, 1) for two classes
        θ, the weight of each landmark.
    intercept_ : array of shape (n_classes,), or (1,) for two classes
        θ₀.
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
        The weight of each feature. Only for the linear kernel.
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The landmarks. For an exact model, a copy of the rows of X that have weight.
    gamma_ : float or array of shape (n_features,)
        The γ in use.
    residual_ : float
        How far the fit is from the optimum, relative to the size of the problem.
    n_iter_ : int
        The iterations taken; 1 for a direct solution.
    converged_ : bool
        Whether `residual_` is within `tol`.
    n_features_in_ : int
        The number of columns at fit.
    feature_names_in_ : array of str
        Their names, if X had any.

    Notes
    -----
    It minimises C Σ w loss + ½ θᵀMθ, where w is the weight of a row and M is the kernel matrix of
    the landmarks. The loss is -log p(y), which is multinomial beyond two classes.
    """

    _stronger_penalty = "Lower C"

    def __init__(
        self,
        C: float = 1.0,
        *,
        class_weight: Any = None,
        kernel: str = "rbf",
        gamma: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        landmarks: Any = "all",
        tol: float = 1e-6,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.class_weight = class_weight
        self.kernel = kernel
        self.gamma = gamma
        self.sigma = sigma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.landmarks = landmarks
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the labels y, which may be of any sortable type. X may be sparse."""
        X = self._check_fit_input(X, sparse=True, keep_float32=True, any_strides=True)
        block, classes = self._encode_classes(X, y, sample_weight)
        if not self._fit_small(block, classes):
            self._fit_rows(Rows(block), classes)
        return self

    def _fit_small(self, block: Block, classes: WeightedClasses) -> bool:
        """Return whether the small solver has fitted the rows."""
        problem = self._small_problem(self.n_features_in_, self._column_labels)
        if problem is None or classes.n_present == 1:
            return False
        solver = SmallKernelLogistic(*problem, classes.present_values(classes.factors))
        codes = classes.renumber(block.y).astype(FLOAT64)
        small = fit_small_expansion(solver, Table(block.X, codes, block.weights, block.threads))
        if small:
            record, n_iter, residual = small
            self._keep_fit(record, n_iter, residual, problem[1], classes)
        return bool(small)

    def _keep_fit(
        self,
        record: KernelExpansion,
        n_iter: int,
        residual: float,
        settings: SolverSettings,
        classes: WeightedClasses,
    ) -> None:
        report = report_on(n_iter, residual, settings, self._stronger_penalty)
        self._finish(classes.widen_expansion(record), report._replace(classes=classes.labels))

    @classmethod
    def _check_state(cls, state: State) -> None:
        KernelExpansion.check(state, state.class_scores())
        cls._check_report(state)

    def _penalty(self) -> float:
        return 1 / check_real(self.C, "C", above=0, at_least=1e-100, at_most=1e100)

    def _fit_rows(self, rows: Rows, classes: WeightedClasses) -> None:
        """Fit rows whose y holds the codes of these classes."""
        problem = self._problem(rows)
        kernel, landmarks = problem.kernel, problem.landmarks
        if classes.n_present > 1:
            solution = problem.solve(LogisticLoss(classes.factors, classes.totals))
        else:
            theta = np.zeros((landmarks.shape[0], 1))
            slopes = np.zeros((self.n_features_in_, 1)) if kernel.is_linear else None
            solution = KernelSolution(theta, np.zeros(1), 0, 0.0, slopes)
        coef = None if solution.slopes is None else solution.slopes.T.copy()
        record = KernelExpansion(kernel, landmarks, solution.theta, solution.intercept, coef)
        self._keep_fit(record, solution.n_iter, solution.residual, problem.settings, classes)
