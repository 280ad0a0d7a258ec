"""Least squares under the L1 penalty, which sets the coefficients of weak columns to exactly 0.

All minimise scikit-learn's objective: half the weighted mean squared error, plus
alpha l1_ratio ‖coef‖₁ + ½ alpha (1 − l1_ratio) ‖coef‖².
"""

from typing import Any, Self

from mlfast._data.source import Rows
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.lasso import LassoModel
from mlfast._estimator.search.grids import check_ratios
from mlfast._estimator.search.lasso import LassoSearch
from mlfast._model.state import State
from mlfast._validation import check_real, check_sample_weight


class ElasticNet(LassoModel):
    """Select columns as `Lasso` does, but share the weight among those that are alike.

    Parameters
    ----------
    alpha : float, default 1.0
        The strength of the penalty, which applies in the units of X and y.
    l1_ratio : float, default 0.5
        The L1 penalty's share of it: 1 is the lasso, and 0 is ridge regression.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, and unused. `fit` chooses its own route to the optimum.
    max_iter : int, default 1000
        The most rounds of a wide table's working set. A tall table takes one.
    tol : float, default 1e-4
        The fit ends when the objective is proven to be within a share tol² of its least.
    positive : bool, default False
        Whether to keep every coefficient at or above 0.
    warm_start : bool, default False
        Whether a fit starts from `coef_` and `intercept_`: the previous fit's, or your own.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes. Those of the columns that it leaves out are exactly 0.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The most by which the objective can exceed its least.
    n_iter_ : int
        The rounds taken.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.ElasticNet(alpha=1).fit([[-1, -1], [1, 1]], [-3, 3]).coef_.round(9)
    array([1., 1.])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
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
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets. Each is fitted by itself.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        X = self._check_resumable_input(X)
        return self._fit_rows(
            Rows(self._block(X, y, check_sample_weight(sample_weight, X.shape[0])))
        )

    def _fit_rows(self, rows: Rows) -> Self:
        alpha = check_real(self.alpha, "alpha", at_least=0)
        l1_ratio = check_real(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        self._fit_net(rows, alpha, l1_ratio, self._resumes())
        return self


class Lasso(ElasticNet):
    """Least squares with the penalty alpha ‖coef‖₁, which leaves weak columns out.

    Parameters
    ----------
    alpha : float, default 1.0
        The strength of the penalty, which applies in the units of X and y.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, and unused. `fit` chooses its own route to the optimum.
    max_iter : int, default 1000
        The most rounds of a wide table's working set. A tall table takes one.
    tol : float, default 1e-4
        The fit ends when the objective is proven to be within a share tol² of its least.
    positive : bool, default False
        Whether to keep every coefficient at or above 0.
    warm_start : bool, default False
        Whether a fit starts from `coef_` and `intercept_`: the previous fit's, or your own.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes. Those of the columns that it leaves out are exactly 0.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The most by which the objective can exceed its least.
    n_iter_ : int
        The rounds taken.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.Lasso(alpha=1).fit([[-1, -1], [1, -1], [-1, 1], [1, 1]], [0, 6, 1, 7]).coef_.round(9)
    array([2., 0.])
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs


class LassoCV(LassoSearch):
    """`Lasso`, with alpha chosen by the mean squared error of cross-validation.

    Parameters
    ----------
    eps : float, default 1e-3
        The least alpha of a grid, as a share of the largest, which leaves every coefficient at 0.
    alphas : int or array-like, default 100
        The penalties to try, or how many to spread evenly in log.
    cv : int, splitter or iterable of splits, optional
        The folds, as in scikit-learn. By default, five.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, and unused. `fit` chooses its own route to the optimum.
    max_iter : int, default 1000
        The most rounds of a wide table's working set. A tall table takes one.
    tol : float, default 1e-4
        The fit ends when the objective is proven to be within a share tol² of its least.
    positive : bool, default False
        Whether to keep every coefficient at or above 0.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    alpha_ : float
        The best penalty. Of equals, the largest.
    alphas_ : ndarray of shape (n_alphas,)
        Those that were tried, from the largest.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
        Their errors. NaN marks those that `max_time` left out.
    coef_ : ndarray of shape (n_features,)
        The slopes. Those of the columns that it leaves out are exactly 0.
    intercept_ : float
        The intercept, or 0.
    dual_gap_ : float
        The most by which the objective can exceed its least.
    n_iter_ : int
        The rounds taken.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> X = [[i, i % 3] for i in range(30)]
    >>> mlfast.LassoCV().fit(X, [2 * i for i in range(30)]).coef_.round(2)
    array([2., 0.])
    """

    _plain = Lasso

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs


class ElasticNetCV(LassoSearch):
    """`ElasticNet`, with alpha and l1_ratio chosen by the mean squared error of cross-validation.

    Parameters
    ----------
    l1_ratio : float or array-like, default 0.5
        The L1 penalty's share, or several to try.
    eps : float, default 1e-3
        The least alpha of a grid, as a share of the largest, which leaves every coefficient at 0.
    alphas : int or array-like, default 100
        The penalties to try, or how many to spread evenly in log.
    cv : int, splitter or iterable of splits, optional
        The folds, as in scikit-learn. By default, five.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, and unused. `fit` chooses its own route to the optimum.
    max_iter : int, default 1000
        The most rounds of a wide table's working set. A tall table takes one.
    tol : float, default 1e-4
        The fit ends when the objective is proven to be within a share tol² of its least.
    positive : bool, default False
        Whether to keep every coefficient at or above 0.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The best penalty.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        Those that were tried, from the largest.
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        Their errors. NaN marks those that `max_time` left out.
    coef_ : ndarray of shape (n_features,)
        The slopes. Those of the columns that it leaves out are exactly 0.
    intercept_ : float
        The intercept, or 0.
    dual_gap_ : float
        The most by which the objective can exceed its least.
    n_iter_ : int
        The rounds taken.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> X = [[i, i % 3] for i in range(30)]
    >>> mlfast.ElasticNetCV(l1_ratio=[0.1, 1]).fit(X, [2 * i for i in range(30)]).l1_ratio_
    1.0
    """

    _plain = ElasticNet

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        state.number("l1_ratio_")

    def _l1_ratios(self) -> list[float]:
        return check_ratios(self.l1_ratio, "l1_ratio")

    def _keep_ratio(self, l1_ratio: float) -> None:
        self.l1_ratio_ = l1_ratio
