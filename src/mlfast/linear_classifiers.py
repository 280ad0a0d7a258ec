"""Linear classifiers: logistic regression, and the support vector machine without a kernel.

Both minimise scikit-learn's objectives in time linear in the rows. They
standardise the columns inside, so raw columns converge as quickly as scaled ones.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.likelihood import LikelihoodModel
from mlfast._estimator.linear_classifier import LinearClassifier
from mlfast._estimator.logistic_path import LogisticPath, relabel
from mlfast._estimator.records import Report, SoftmaxClassifier
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.pool import parallel_map
from mlfast._sklearn.protocol import unless_unset
from mlfast._solvers.glm.classifiers import Fitted, Objective, stack_fits
from mlfast._solvers.hinge.one_against_rest import OneAgainstRest
from mlfast._solvers.probabilities import NEVER
from mlfast._solvers.small.classifier import SmallClassifier
from mlfast._solvers.small.fit import SmallFit
from mlfast._solvers.small.hinge import SmallHinge
from mlfast._solvers.small.linear import classify_small
from mlfast._validation import check_flag, check_option, check_real

# scikit-learn's names for its routes to the optimum.
LOGISTIC_SOLVERS = (
    "auto",
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
)


PENALTIES = ("auto", "l2", "l1", "elasticnet")


def _binomial_terms(scores: Doubles, y: Doubles) -> tuple[Doubles, Doubles]:
    """Return each row's curvature, and its squared Pearson residual."""
    odds = np.exp(-abs(scores))
    return odds / np.square(1 + odds), np.exp(np.where(y, -scores, scores))


def _penalty_name(penalty: Any) -> str:
    return check_option(unless_unset(penalty, "auto"), "penalty", PENALTIES)


def l1_shares(penalty: Any, ratios: list[float] | None, name: str) -> list[float]:
    """Return the L1 penalty's shares, from whichever of `penalty` and the ratios sets them."""
    penalty = _penalty_name(penalty)
    if ratios is None and penalty == "elasticnet":
        raise ValueError(f"penalty={penalty!r} needs {name}.")
    ratios = ratios or [0.0]
    allowed = {"l1": ([0.0], [1.0]), "l2": ([0.0],)}.get(penalty, (ratios,))
    if ratios not in allowed:
        raise ValueError(f"penalty={penalty!r} contradicts {name}: leave penalty out.")
    return [1.0] if penalty == "l1" else ratios


class LogisticRegression(SoftmaxClassifier[LinearFunction], LinearClassifier, LikelihoodModel):
    """Predict the probability of each class from a linear score.

    It minimises C Σ w loss + ½ ‖coef‖², where the loss is −log p(y), multinomial beyond two
    classes. The intercept is not penalised.

    Parameters
    ----------
    penalty : "auto", "l2", "l1", "elasticnet" or None, default "auto"
        "l2" and "l1" mean an `l1_ratio` of 0 and 1, and None means no penalty, as `C=np.inf` does.
        The others follow `l1_ratio`.
    alpha : float, default 1.0
        1 / C, which takes the place of C in scikit-learn 1.10. Change only one of the two.
    C : float, default 1.0
        The weight of the loss against the penalty, which applies in the units of X.
    l1_ratio : float, default 0.0
        The share r of the penalty r ‖coef‖₁ + ½ (1 − r) ‖coef‖². Above 0, it drops weak columns.
    dual : bool, default False
        Accepted as in scikit-learn, and unused.
    tol : float, default 1e-4
        The fit ends when the objective is proven to be within a share tol² of its least.
    fit_intercept : bool, default True
        Whether the scores have an intercept.
    intercept_scaling : float, default 1
        Used only under `solver="liblinear"`, as in `LinearSVC`.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives every class the same total.
    random_state : int, RandomState or Generator, optional
        Accepted as in scikit-learn. Nothing here is random.
    solver : str, default "auto"
        Any of scikit-learn's, and `fit` chooses its own route. As there, "liblinear" penalises the
        intercept and takes only two classes.
    max_iter : int, default 100
        The most Newton steps.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    warm_start : bool, default False
        Whether a fit starts from `coef_` and `intercept_`: the previous fit's, or your own.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. A class whose weights are all 0 is never predicted.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The slopes of each score.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts, or zeros.
    n_iter_ : ndarray of shape (1,)
        The Newton steps taken on all the rows.
    converged_ : bool
        Whether the fit reached `tol`. Separable classes with no penalty never do.

    Examples
    --------
    >>> import mlfast
    >>> hours, passed = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> model = mlfast.LogisticRegression().fit(hours, passed)
    >>> model.predict([[5.5]]).tolist(), model.predict_proba([[3.5]]).round(3).tolist()
    (['yes'], [[0.5, 0.5]])
    """

    _split = 0.5

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        max_time: float | None = None,
        verbose: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.max_time = max_time
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows. A float32 or float64 array is read in place.
        y : array-like of shape (n_rows,)
            The labels, of any sortable type.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        block, classes = self._check_rows(X, y, sample_weight)
        self._fit_rows(Rows(block), classes)
        return self

    def _adopt(self, record: LinearFunction, report: Report) -> None:
        super()._adopt(record, report)
        self.n_iter_ = np.array([report.n_iter])  # as in scikit-learn

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        state.array("n_iter_", 1, kinds="i")
        cls._check_information(state)

    def _why_undescribed(self) -> str:
        if self._loss_weight() < math.inf:
            return "a penalty biases the coefficients. Fit it with C=np.inf."
        if len(self.classes_) > 2:
            return "it has more than two classes."
        return super()._why_undescribed()

    def _fit_rows(self, rows: Rows, classes: WeightedClasses) -> None:
        """Fit rows whose y holds the codes of these classes."""
        control = self._control()
        objective = self._objective(classes.n_present)
        l1_ratio, start = self._l1_share(), self._start(classes)
        if classes.n_present == 1:
            fit = self._lone_class()
        else:
            rows = rows.map(partial(relabel, classes)).cached()
            fit = LogisticPath(rows, classes, objective, l1_ratio, start).solve(
                objective.C, control
            )
        self._keep_fit(fit, classes, control)
        is_described = math.inf == objective.C and len(classes.labels) == classes.n_present == 2
        self._keep_information(rows, _binomial_terms if is_described else None, 1.0)

    def _small_solver(self, classes: int, control: Control) -> SmallClassifier | None:
        if self._l1_share():
            return None
        check_flag(self.warm_start, "warm_start")
        return SmallClassifier(classes, None, self._objective(classes), control)

    def _loss_weight(self) -> float:
        """Return C, from whichever of `C`, `alpha` and `penalty` sets it."""
        C, alpha = unless_unset(self.C, 1.0), check_real(self.alpha, "alpha", at_least=0)
        if not (isinstance(C, float | np.floating) and math.inf == C):
            C = check_real(C, "C", above=0)
        if C != 1 and alpha != 1:
            raise ValueError("Set either alpha or C, not both: alpha is 1 / C.")
        if self.penalty is not None:
            _penalty_name(self.penalty)
        return math.inf if self.penalty is None or not alpha else float(C) / alpha

    def _l1_share(self) -> float:
        """Return the L1 penalty's share, from whichever of `l1_ratio` and `penalty` sets it."""
        given = self.l1_ratio
        ratios = None if given is None else [check_real(given, "l1_ratio", at_least=0, at_most=1)]
        if self._loss_weight() == math.inf:
            return 0.0
        return l1_shares(self.penalty, ratios, "l1_ratio")[0]

    def _objective(self, n_classes: int) -> Objective:
        check_flag(unless_unset(self.dual, False), "dual")
        scaling = unless_unset(self.intercept_scaling, 1)
        scaling = check_real(scaling, "intercept_scaling", above=0)
        if check_option(self.solver, "solver", LOGISTIC_SOLVERS) != "liblinear":
            scaling = math.inf
        elif n_classes > 2:
            raise ValueError('solver="liblinear" takes only two classes: leave solver out.')
        intercept = check_flag(self.fit_intercept, "fit_intercept")
        return Objective(self._loss_weight(), intercept, scaling)

    def _start(self, classes: WeightedClasses) -> tuple[Doubles, Doubles] | None:
        if not self._resumes():
            return None
        count = len(classes.labels)
        coef, intercept = self._warm_start(count if count > 2 else 1, "classes")
        if classes.n_present == 1:
            return None
        used = intercept[classes.present] if count > 2 else intercept
        if np.isclose(abs(used), -NEVER).any():  # a class that was absent is no place to start
            return None
        return classes.narrow(coef), classes.narrow(intercept)


class LinearSVC(LinearClassifier):
    """Separate each class from the rest by a plane with a wide margin.

    It minimises C Σ w loss + ½ ‖coef‖² + ½ (intercept / intercept_scaling)², as scikit-learn does.
    For that last term, a column whose mean exceeds 2,000 times its spread counts from its mean.

    Parameters
    ----------
    penalty : "l2", default "l2"
        Only "l2" is supported.
    loss : "squared_hinge" or "hinge", default "squared_hinge"
        The hinge is max(0, 1 − margin). Its square is the quicker to solve.
    dual : "auto" or bool, default "auto"
        Accepted as in scikit-learn, and unused.
    tol : float, default 1e-4
        The fit ends when the objective is proven to be within a share tol² of its least.
    C : float, default 1.0
        The weight of the loss against the penalty, which applies in the units of X.
    multi_class : "ovr", default "ovr"
        Only "ovr", one against the rest, is supported.
    fit_intercept : bool, default True
        Whether the scores have an intercept.
    intercept_scaling : float, default 1
        The larger, the less the intercept is penalised. Raise it for columns that lie far from 0.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. Beyond two classes, it applies in that
        class's own machine.
    random_state : int, RandomState or Generator, optional
        Accepted as in scikit-learn. The result does not depend on it.
    max_iter : int, default 1000
        The most iterations for each class.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. A class whose weights are all 0 is never predicted.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The slopes of each score.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts, or zeros.
    n_iter_ : int
        The most iterations that any class took.
    converged_ : bool
        Whether every class reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> model = mlfast.LinearSVC().fit([[0, 1], [1, 3], [3, 0], [4, 1]], ["a", "a", "b", "b"])
    >>> model.predict([[0, 2], [5, 0]]).tolist()
    ['a', 'b']
    """

    _split = 1.0

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.max_iter = max_iter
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
            The labels, of any sortable type.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        objective, control = self._objective(), self._control()
        block, classes = self._check_rows(X, y, sample_weight)
        if classes.n_present == 1:
            fit = self._lone_class()
        else:
            fit = self._fit_machines(block, classes, objective, control)
        self._keep_fit(fit, classes, control)
        return self

    def _fit_machines(
        self, block: Block, classes: WeightedClasses, objective: Objective, control: Control
    ) -> Fitted:
        """As in LIBLINEAR, a class's factor weighs its rows only in its own machine, of several."""
        count, is_squared = classes.n_present, self.loss != "hinge"
        codes = classes.renumber(block.y).astype(FLOAT64)

        def fit(positives: Sequence[int], weights: Doubles | None) -> Fitted:
            table = Table(block.X, codes, weights, control.threads)
            solver = SmallClassifier if is_squared else SmallHinge
            small = classify_small(table, solver(count, positives, objective, control))
            return small or OneAgainstRest(table, count, objective, is_squared, control).fit(
                positives
            )

        if count == 2:
            return fit([1], classes.with_factors(block.y, block.weights))
        factors = classes.present_values(classes.factors).tolist()
        if factors.count(1) == count:
            return fit(range(count), block.weights)

        def fit_weighted(positive: int) -> Fitted:
            weights = np.where(codes == positive, factors[positive], 1) * block.all_weights()
            return fit([positive], weights)

        return stack_fits(parallel_map(fit_weighted, range(count), control.threads))

    def _small_solver(self, classes: int, control: Control) -> SmallFit:
        objective, positives = self._objective(), range(classes) if classes > 2 else [1]
        solver = SmallHinge if self.loss == "hinge" else SmallClassifier
        return solver(classes, positives, objective, control)

    def _objective(self) -> Objective:
        check_option(self.penalty, "penalty", ["l2"])
        check_option(self.multi_class, "multi_class", ["ovr"])
        if not (isinstance(self.dual, str) and self.dual == "auto"):
            check_flag(self.dual, "dual")
        check_option(self.loss, "loss", ["squared_hinge", "hinge"])
        return Objective(
            self._loss_weight(),
            check_flag(self.fit_intercept, "fit_intercept"),
            check_real(self.intercept_scaling, "intercept_scaling", above=0, at_most=1e100),
        )

    def _loss_weight(self) -> float:
        return check_real(self.C, "C", above=0)

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        state.count("n_iter_")
