"""Kernel ridge and kernel logistic regression: z = θ₀ + Σ θᵢ k(x, lⁱ), penalised by θᵀMθ.

A model is exact, with every row as a landmark, unless the user asks for fewer.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mlfast._base import Classifier, Estimator, Regressor, atomic_fit
from mlfast._kernel.expansion import Expansion
from mlfast._kernel.formula import Kernel
from mlfast._kernel.parameters import resolve_kernel
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.exact_logistic import solve_logistic
from mlfast._solvers.kernel_models.exact_ridge import solve_ridge
from mlfast._solvers.kernel_models.kernel_system import KernelSystem, rows_that_count
from mlfast._solvers.kernel_models.losses import LogisticLoss, Loss, SquaredLoss, log_probabilities
from mlfast._solvers.kernel_models.pivoting import require_visible_columns
from mlfast._solvers.kernel_models.solution import Settings, SingularError, Solution
from mlfast._solvers.kernel_models.streamed import Rows, Summable, Sums, solve_on_landmarks
from mlfast._validation import (
    Doubles,
    Matrix,
    check_class_weight,
    check_flag,
    check_integer,
    check_matrix_or_sparse,
    check_option,
    check_random_state,
    check_real,
    check_sample_weight,
    check_vector,
)
from mlfast.landmarks import resolve_landmarks

KERNELS = ("rbf", "linear", "poly")


class KernelModel(Estimator):
    """The fit and the scores z = θ₀ + K θ, which the models share. They differ in their loss."""

    landmarks_: Matrix
    dual_coef_: Doubles
    intercept_: Any
    _formula: tuple[Any, ...]  # a Kernel, as plain data
    _stronger_penalty: str  # the advice for a system that is hard to solve

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scores(self, X: Any) -> Doubles:
        """Return z, with a column for each score."""
        X = self._check_input(X, sparse=True)
        threads = thread_count(self.n_jobs)

        def build() -> Expansion:
            points = check_matrix_or_sparse(self.landmarks_, "landmarks_")
            theta = check_vector(self.dual_coef_, "dual_coef_", points.shape[0], allow_matrix=True)
            theta = theta.reshape(len(theta), -1)
            if len(used := np.flatnonzero(theta.any(axis=1))) < len(theta):
                points, theta = points[used], theta[used]
            return Expansion(Kernel(*self._formula), points, theta, threads=threads)

        scores: Doubles = self._cached("expansion", build).dot(X, threads) + self.intercept_
        if self._formula[0] != "rbf" and not np.isfinite(scores).all():
            raise ValueError(f"The {self._formula[0]} kernel overflows on X.")
        return scores

    @abstractmethod
    def _penalty(self) -> float:
        """Return the factor of ½ θᵀMθ beside Σ w loss."""

    @abstractmethod
    def _loss(self, rows: Summable, classes: Any, fit_intercept: bool) -> Loss:
        """Return the loss, after a look at the targets."""

    def _resolve_kernel(self, X: Matrix, weights: Doubles | None) -> Kernel:
        return self._kernel_with(X, weights, gamma=self.gamma, sigma=self.sigma)

    def _kernel_with(self, X: Matrix, weights: Doubles | None, **width: Any) -> Kernel:
        name = check_option(self.kernel, "kernel", KERNELS)
        # Below 0, a polynomial kernel's θᵀMθ can be negative, and then there is no minimum.
        check_real(self.coef0, "coef0", at_least=0 if name == "poly" else None)
        return resolve_kernel(name, X, weights, degree=self.degree, coef0=self.coef0, **width)

    def _fit(self, X: Matrix, y: NDArray[Any], sample_weight: Any, classes: Any = None) -> None:
        weights = check_sample_weight(sample_weight, len(y))
        kernel, rng = self._resolve_kernel(X, weights), check_random_state(self.random_state)
        threads = thread_count(self.n_jobs)
        landmarks = resolve_landmarks(self.landmarks, kernel, X, weights, rng, threads)
        self._fit_rows(Rows(X, y, weights), kernel, landmarks, classes)

    def _fit_rows(
        self, rows: Summable, kernel: Kernel, landmarks: Matrix, classes: Any = None
    ) -> None:
        """Solve, and set the fitted attributes. A classifier's y holds indices into `classes`."""
        settings = self._settings(self._penalty())
        self._report(self._solve(rows, kernel, landmarks, classes, settings), settings)

    def _settings(self, penalty: float) -> Settings:
        return Settings(
            penalty,
            check_flag(self.fit_intercept, "fit_intercept"),
            check_real(self.tol, "tol", at_least=0),
            check_integer(self.max_iter, "max_iter", at_least=1),
            thread_count(self.n_jobs),
            self._progress.watch,
        )

    def _solve(
        self, rows: Summable, kernel: Kernel, landmarks: Matrix, classes: Any, settings: Settings
    ) -> Solution:
        loss = self._loss(rows, classes, settings.fit_intercept)
        try:
            if kernel.name != "rbf":
                strength = float(rows.sum(_total_weight)[0]) / max(settings.penalty, 1e-100)
                require_visible_columns(kernel, landmarks, strength)
            if isinstance(rows, Rows) and isinstance(self.landmarks, str):
                solution = _solve_exactly(rows._replace(X=landmarks), kernel, loss, settings)
            else:
                solution = solve_on_landmarks(rows, kernel, landmarks, loss, settings, self.n_jobs)
        except SingularError:
            raise ValueError(
                "The kernel system is too near singular for a trustworthy solution. "
                f"{self._stronger_penalty}, or scale the columns of X."
            ) from None
        self._keep(kernel, landmarks, solution, loss)
        return solution

    def _keep(self, kernel: Kernel, landmarks: Matrix, solution: Solution, loss: Any) -> None:
        self.landmarks_, self.gamma_, self._formula = landmarks, kernel.gamma, tuple(kernel)
        self.dual_coef_, self.intercept_, self.n_iter_, self.residual_ = solution

    def _report(self, solution: Solution, settings: Settings, advice: str | None = None) -> None:
        """Set `converged_`, and warn if the solution falls short or there is `advice`."""
        if advice is None and not solution.residual <= settings.tol:
            limit = "max_iter" if solution.n_iter >= settings.max_iter else "tol"
            advice = (
                f"Its residual is {solution.residual:.1e}. {self._stronger_penalty}, scale the "
                f"columns of X, or raise {limit}."
            )
        self._conclude(advice is None, advice or "")


def _solve_exactly(rows: Rows, kernel: Kernel, loss: Loss, settings: Settings) -> Solution:
    """Solve with every row as a landmark. Those of weight 0 are left out, and get θ = 0."""
    X, y, weights = rows
    y, weights = loss.prepare(y, np.ones(len(y)) if weights is None else weights)
    used = rows_that_count(weights)
    if len(used) < len(y):
        X, y, weights = X[used], y[used], weights[used]
    system = KernelSystem(kernel, X, weights, settings.threads)
    if isinstance(loss, SquaredLoss):
        solution = solve_ridge(system, y, settings)
    else:
        solution = solve_logistic(system, loss, y, settings)
    return solution.placed(used, len(rows.y))


class RidgeModel(Regressor, KernelModel):
    """A kernel model under the squared loss, however its parameters are chosen."""

    _stronger_penalty = "Raise alpha"

    def predict(self, X: Any) -> Doubles:
        """Return z for each row, with a column for each target if y had columns."""
        scores = self._scores(X)
        return scores if self.dual_coef_.ndim == 2 else scores[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss(self, rows: Summable, classes: Any, fit_intercept: bool) -> SquaredLoss:
        """Return the loss on targets of about unit size, centred if there is an intercept."""
        total = rows.sum(_total_weight)[0]
        mean, size = rows.sum(_target_means, 0.0, total)
        centre = np.asarray(mean * fit_intercept)
        if fit_intercept:
            size = rows.sum(_target_means, centre, total)[1]
        return SquaredLoss(centre, np.where(size > 0, size, 1.0))

    def _keep(self, kernel: Kernel, landmarks: Matrix, solution: Solution, loss: Any) -> None:
        """Keep the solution in the units and the shape of y."""
        super()._keep(kernel, landmarks, solution, loss)
        with np.errstate(over="ignore"):
            self.dual_coef_ = solution.theta.reshape(-1, *loss.scale.shape) * loss.scale
        if not np.isfinite(self.dual_coef_).all():
            raise ValueError("The coefficients overflow. Rescale y, or raise alpha.")
        intercept = solution.intercept.reshape(loss.scale.shape) * loss.scale + loss.centre
        self.intercept_ = intercept if intercept.ndim else float(intercept)


class KernelRidge(RidgeModel):
    """Kernel ridge regression: minimise Σ w (y - z)² + alpha θᵀMθ, at any number of rows.

    A few thousand rows are solved by Cholesky. More are solved by conjugate gradients, which never
    store the kernel matrix.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty. The intercept is not penalised.
    kernel : "rbf", "linear" or "poly", default="rbf"
        exp(-γ ‖x - l‖²), x·l, or (γ x·l + coef0)^degree.
    gamma : float, "scale" or "auto", optional
        γ. Without `gamma` or `sigma`, 1 / the sum of the column variances.
    sigma : float, optional
        The width, in place of `gamma`: γ = 1 / (2σ²).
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
    dual_coef_ : array of shape (n_landmarks,) or (n_landmarks, n_targets)
        θ, the weight of each landmark.
    intercept_ : float or array of shape (n_targets,)
        θ₀.
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The landmarks. For an exact model, a copy of X.
    gamma_ : float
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

    Examples
    --------
    >>> import numpy as np
    >>> from mlfast import KernelRidge
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = KernelRidge(alpha=1e-3, gamma=1).fit(X, 100 + np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(2)
    array([101.])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        kernel: str = "rbf",
        gamma: float | str | None = None,
        sigma: float | None = None,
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
        self.alpha = alpha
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
        self._fit(X, self._check_targets(y, X.shape[0], multi_output=True), sample_weight)
        return self

    def _penalty(self) -> float:
        return check_real(self.alpha, "alpha", at_least=0)


def _total_weight(X: Matrix, y: Doubles, weights: Doubles) -> Sums:
    return (weights.sum(),)


def _target_means(X: Matrix, y: Doubles, weights: Doubles, centre: Doubles, total: float) -> Sums:
    """Return this block's part in the means of y - centre and of its magnitude."""
    return tuple(np.einsum("i,i...", weights / total, v) for v in (y - centre, abs(y - centre)))


class KernelLogisticRegression(Classifier, KernelModel):
    """Kernel logistic regression: minimise C Σ w loss + ½ θᵀMθ, multinomial beyond two classes.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty. The intercept is not penalised.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives every class the same total.
    kernel : "rbf", "linear" or "poly", default="rbf"
        exp(-γ ‖x - l‖²), x·l, or (γ x·l + coef0)^degree.
    gamma : float, "scale" or "auto", optional
        γ. Without `gamma` or `sigma`, 1 / the sum of the column variances.
    sigma : float, optional
        The width, in place of `gamma`: γ = 1 / (2σ²).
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
        The sorted labels. A class whose weights are all 0 is dropped.
    dual_coef_ : array of shape (n_landmarks, n_classes), or (n_landmarks, 1) for two classes
        θ, the weight of each landmark.
    intercept_ : array of shape (n_classes,), or (1,) for two classes
        θ₀.
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The landmarks. For an exact model, a copy of X.
    gamma_ : float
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

    Examples
    --------
    >>> from mlfast import KernelLogisticRegression
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> model = KernelLogisticRegression(C=100, gamma=1).fit(X, y)
    >>> model.predict([[0.1, 0.9]]).tolist()
    ['differ']
    >>> model.predict_proba([[0, 1]]).round(2)
    array([[0.93, 0.07]])
    """

    _stronger_penalty = "Lower C"

    def __init__(
        self,
        C: float = 1.0,
        *,
        class_weight: Any = None,
        kernel: str = "rbf",
        gamma: float | str | None = None,
        sigma: float | None = None,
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
        classes, codes = self._check_labels(y, X.shape[0])
        self._fit(X, codes, sample_weight, classes)
        return self

    def decision_function(self, X: Any) -> Doubles:
        """Return z: the log-odds of the second class, or beyond two classes a score for each."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class. Of two, that is the second where z ≥ 0."""
        winners = _winners(self._scores(X))
        return self.classes_[winners]

    def predict_log_proba(self, X: Any) -> Doubles:
        """Return the logarithm of each class's probability. It is finite where that rounds to 0."""
        scores = self._scores(X)
        return _without_ties(log_probabilities(scores), _winners(scores))

    def predict_proba(self, X: Any) -> Doubles:
        """Return the probability of each class, in the order of `classes_`."""
        scores = self._scores(X)
        return _without_ties(np.exp(log_probabilities(scores)), _winners(scores))

    def _penalty(self) -> float:
        return 1 / check_real(self.C, "C", above=0, at_least=1e-100, at_most=1e100)

    def _loss(self, rows: Summable, classes: Any, fit_intercept: bool) -> LogisticLoss:
        totals = rows.sum(_class_totals, len(classes))[0]
        factors = check_class_weight(self.class_weight, classes, np.arange(len(classes)), totals)
        self.classes_: NDArray[Any] = classes[totals * factors > 0]
        if len(self.classes_) < 2:
            raise ValueError(
                "sample_weight and class_weight leave fewer than two classes with any weight."
            )
        return LogisticLoss(factors, totals * factors)


def _class_totals(X: Matrix, codes: NDArray[np.intp], weights: Doubles, classes: int) -> Sums:
    return (np.bincount(codes, weights, classes),)


def _winners(scores: Doubles) -> NDArray[np.intp]:
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] >= 0).astype(np.intp)


def _without_ties(values: Doubles, winners: NDArray[np.intp]) -> Doubles:
    """Lift the winner by one rounding where it has tied with an earlier class, so argmax agrees."""
    tied = np.flatnonzero(values.argmax(axis=1) != winners)
    values[tied, winners[tied]] = np.nextafter(values[tied].max(axis=1), np.inf)
    return values
