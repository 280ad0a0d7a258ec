"""The fit and the predictions that Poisson, gamma and Tweedie regression share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.metrics import d2_tweedie_score

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles
from mlfast._estimator.base import Regressor, atomic_fit
from mlfast._estimator.likelihood import LikelihoodModel
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.glm.classifiers import total_weight
from mlfast._solvers.glm.tweedie import TweedieFamily, fit_tweedie
from mlfast._solvers.least_squares.direct import LeastSquares
from mlfast._validation import check_flag, check_option, check_real, check_sample_weight

# scikit-learn's names for its routes to the optimum.
SOLVERS = ("auto", "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky")
# The log of the largest float64.
LARGEST_SCORE = 709.78
NO_OPTIMUM = (
    "There is no finite optimum: y is 0 in every row, or in every row that some column picks out, "
    "so that mean falls for ever. If only some levels are so, merge them or make alpha positive."
)


class GeneralisedLinearModel(Regressor, LikelihoodModel):
    """Base of the regressions whose variance grows as a power of the mean."""

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @abstractmethod
    def _family(self) -> TweedieFamily:
        """Check the parameters that choose the loss."""

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows. A float32 or float64 array is read in place.
        y : array-like of shape (n_rows,)
            The targets. For an exposure, give each row's amount per unit of it.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts, or its exposure.

        Returns
        -------
        self
        """
        X = self._check_resumable_input(X)
        weights = check_sample_weight(sample_weight, X.shape[0])
        y = self._check_targets(y, X.shape[0])
        return self._fit_rows(Rows(Block(X, y, weights, thread_count(self.n_jobs))))

    def predict(self, X: Any) -> Doubles:
        """Return each row's expected y, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        scores = self._scores(X)
        if not self._is_log:
            return scores
        if scores.max(initial=0) > LARGEST_SCORE:
            raise ValueError(f"The mean of row {scores.argmax()} of X is too large for float64.")
        return np.exp(scores, out=scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D², the share of the deviance of a constant model that this one explains.

        If y is constant, that is 1 for its own value and otherwise 0, as with R².
        """
        means = self.predict(X)
        if not len(means):
            raise ValueError("X has no rows to score.")
        y = self._check_targets(y, len(means))
        TweedieFamily(self._power, self._is_log).check(y)
        means = means.clip(np.finfo(float).tiny) if self._is_log else means
        weights = check_sample_weight(sample_weight, len(y))
        counted = slice(None) if weights is None else weights > 0
        if np.ptp(y[counted]) == 0:
            return float(np.allclose(means[counted], y[counted], rtol=1e-12, atol=1e-300))
        return float(d2_tweedie_score(y, means, sample_weight=weights, power=self._power))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self, "power", 1) != 0
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        LinearFunction.check(state, ())
        state.count("n_iter_")
        state.instance("converged_", bool)
        state.number("_power")
        state.instance("_is_log", bool)
        cls._check_information(state)

    def _why_undescribed(self) -> str:
        if self.alpha:
            return "a penalty biases the coefficients. Fit it with alpha=0."
        return super()._why_undescribed()

    def _fit_rows(self, rows: Rows) -> Self:
        family, control = self._family(), self._control()
        alpha = check_real(self.alpha, "alpha", at_least=0)
        intercept = check_flag(self.fit_intercept, "fit_intercept")
        check_option(self.solver, "solver", SOLVERS)
        start = self._warm_start(1, "targets") if self._resumes() else None
        if family.is_log:
            fit = fit_tweedie(rows, family, alpha, intercept, control, start)
            advice = self._advice(fit, control, "raise alpha")
            advice = NO_OPTIMUM if advice and fit.separable else advice
        else:
            problem = LeastSquares(intercept, alpha * total_weight(rows), needs_rank=False)
            fit, advice = self._fit_directly(rows, problem)
        self._power, self._is_log = family
        self._finish_regression(fit, True, advice)
        self._keep_information(
            rows, None if alpha else family.terms, 1.0 if self._power == 1 else None
        )
        return self
