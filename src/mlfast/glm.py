"""Regression for counts and amounts, whose variance grows with their mean.

Each minimises half the weighted mean deviance, plus ½ alpha ‖coef‖², as scikit-learn does. They
standardise the columns inside, so raw columns converge as quickly as scaled ones.
"""

from mlfast._estimator.glm import GeneralisedLinearModel
from mlfast._solvers.glm.tweedie import TweedieFamily
from mlfast._validation import check_option, check_real


class PoissonRegressor(GeneralisedLinearModel):
    """Predict a count, or a rate per unit of exposure, as exp(intercept + x·coef).

    Parameters
    ----------
    alpha : float, default 1.0
        The strength of the penalty ½ alpha ‖coef‖², in the units of X. `summary` needs 0.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    solver : str, default "auto"
        Any of scikit-learn's. They share one optimum, and `fit` chooses its own route to it.
    max_iter : int, default 100
        The most Newton steps.
    tol : float, default 1e-4
        The fit ends when the objective is within a share tol² of its least.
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
    coef_ : ndarray of shape (n_features,)
        The slopes of the log of the mean.
    intercept_ : float
        The intercept, or 0.
    n_iter_ : int
        The Newton steps taken on all the rows.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> model = mlfast.PoissonRegressor(alpha=0).fit([[0], [0], [1], [1]], [0, 2, 2, 4])
    >>> model.predict([[0], [1], [2]]).round(3)
    array([1., 3., 9.])
    """

    def _family(self) -> TweedieFamily:
        return TweedieFamily(1.0, True)


class GammaRegressor(GeneralisedLinearModel):
    """Predict a positive amount, whose spread is in proportion to it, as exp(intercept + x·coef).

    Parameters
    ----------
    alpha : float, default 1.0
        The strength of the penalty ½ alpha ‖coef‖², in the units of X. `summary` needs 0.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    solver : str, default "auto"
        Any of scikit-learn's. They share one optimum, and `fit` chooses its own route to it.
    max_iter : int, default 100
        The most Newton steps.
    tol : float, default 1e-4
        The fit ends when the objective is within a share tol² of its least.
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
    coef_ : ndarray of shape (n_features,)
        The slopes of the log of the mean.
    intercept_ : float
        The intercept, or 0.
    n_iter_ : int
        The Newton steps taken on all the rows.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> model = mlfast.GammaRegressor(alpha=0).fit([[0], [0], [1], [1]], [5, 15, 10, 30])
    >>> model.predict([[0], [1], [2]]).round(3)
    array([10., 20., 40.])
    """

    def _family(self) -> TweedieFamily:
        return TweedieFamily(2.0, True)


class TweedieRegressor(GeneralisedLinearModel):
    """Predict a quantity whose variance grows as its mean to some `power`.

    Parameters
    ----------
    power : float, default 0.0
        0 is least squares, 1 Poisson and 2 gamma. Those between 1 and 2 suit amounts that are often
        0, such as claims. None lies between 0 and 1. Outside 1 to 2 a log link is not convex, so
        the fit finds a local optimum.
    alpha : float, default 1.0
        The strength of the penalty ½ alpha ‖coef‖², in the units of X. `summary` needs 0.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    link : "auto", "identity" or "log", default "auto"
        Whether the linear score is the mean or its log. "auto" is the log for a positive power.
        The identity needs a power of 0.
    solver : str, default "auto"
        Any of scikit-learn's. They share one optimum, and `fit` chooses its own route to it.
    max_iter : int, default 100
        The most Newton steps.
    tol : float, default 1e-4
        The fit ends when the objective is within a share tol² of its least.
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
    coef_ : ndarray of shape (n_features,)
        The slopes of the mean, or of its log.
    intercept_ : float
        The intercept, or 0.
    n_iter_ : int
        The Newton steps taken on all the rows.
    converged_ : bool
        Whether the fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> model = mlfast.TweedieRegressor(power=1.5, alpha=0).fit([[0], [0], [1], [1]], [0, 8, 0, 16])
    >>> model.predict([[0], [1]]).round(3)
    array([4., 8.])
    """

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            fit_intercept=fit_intercept,
            solver=solver,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            max_time=max_time,
            verbose=verbose,
            n_jobs=n_jobs,
        )
        self.power = power
        self.link = link

    def _family(self) -> TweedieFamily:
        power = check_real(self.power, "power", at_least=-10, at_most=10)
        if 0 < power < 1:
            raise ValueError(f"power cannot lie between 0 and 1, but is {power}.")
        link = check_option(self.link, "link", ["auto", "identity", "log"])
        is_log = link == "log" or (link == "auto" and power > 0)
        if power and not is_log:
            raise ValueError(f'power={power:g} needs link="log", which keeps every mean positive.')
        return TweedieFamily(power, is_log)
