"""Linear regression for a quantile of the target."""

from typing import Any, Self

from mlfast._data.table import Table
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.linear_model import LinearModel
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._solvers.quantile.regression import fit_quantile
from mlfast._validation import (
    IN_PLACE,
    check_flag,
    check_option,
    check_real,
    check_sample_weight,
    check_share,
)

# scikit-learn's names for its routes to the optimum.
SOLVERS = ("auto", "highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex")


class QuantileRegressor(LinearModel):
    """Predict the value that y stays below with a given probability, as intercept + x·coef.

    It minimises the weighted mean pinball loss, plus alpha ‖coef‖₁. How far out a target lies
    makes no difference to it, but only on which side.

    Parameters
    ----------
    quantile : float, default 0.5
        The probability, strictly between 0 and 1.
    alpha : float, default 1.0
        The strength of the penalty, in the units of X. The default, which is scikit-learn's, sets
        the coefficient of every standardised column to 0. Start from 0.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    solver, solver_options
        Accepted as in scikit-learn, and unused. `fit` chooses its own route to the optimum.
    max_iter : int, default 1000
        The most interior-point steps.
    tol : float, default 1e-6
        The fit ends when the objective is proven to be within a share tol² of its least.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The slopes. Those of the columns that the penalty leaves out are exactly 0.
    intercept_ : float
        The intercept, or 0.
    n_iter_ : int
        The steps taken.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> model = mlfast.QuantileRegressor(alpha=0).fit([[0], [1], [2], [3], [4]], [0, 2, 99, 6, 8])
    >>> model.predict([[5]]).round(6)
    array([10.])
    """

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        solver_options: dict[str, Any] | None = None,
        max_iter: int = 1000,
        tol: float = 1e-6,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.quantile = quantile
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.solver_options = solver_options
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows. A float32 or float64 array is read in place.
        y : array-like of shape (n_rows,)
            The targets.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        quantile = check_share(self.quantile, "quantile")
        alpha = check_real(self.alpha, "alpha", at_least=0)
        intercept, control = check_flag(self.fit_intercept, "fit_intercept"), self._control()
        check_option(self.solver, "solver", SOLVERS)
        if not isinstance(self.solver_options, dict | None):
            raise ValueError(f"solver_options must be a dict or None, not {self.solver_options!r}.")
        X = self._check_fit_input(X, sparse=True, **IN_PLACE)
        weights = check_sample_weight(sample_weight, X.shape[0])
        table = Table(X, self._check_targets(y, X.shape[0]), weights, control.threads)
        fit = fit_quantile(table, quantile, alpha, intercept, control)
        advice = self._advice(fit, control, "raise alpha")
        self._finish_regression(fit, True, advice)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.regressor_tags.poor_score = True  # under the default penalty
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        LinearFunction.check(state, ())
        state.count("n_iter_")
        state.instance("converged_", bool)
