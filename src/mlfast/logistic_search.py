"""Logistic regression that chooses its own penalty."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.rows import take_rows
from mlfast._data.source import Block, Rows
from mlfast._data.types import EPSILON, Doubles, Indices
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.class_weights import WeightedClasses, weigh_classes
from mlfast._estimator.linear_model import LinearScores
from mlfast._estimator.logistic_path import LogisticPath, relabel
from mlfast._estimator.records import Report, SoftmaxClassifier
from mlfast._estimator.search.base import CrossValidated, Search, check_scorer
from mlfast._estimator.search.grids import centre_outward, check_grid, check_ratios
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.pool import parallel_map
from mlfast._sklearn.protocol import unless_unset
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.probabilities import log_softmax
from mlfast._validation import IN_PLACE, check_flag, check_seed
from mlfast.linear_classifiers import LogisticRegression, l1_shares


class LogisticRegressionCV(
    CrossValidated[LinearFunction], SoftmaxClassifier[LinearFunction], LinearScores
):
    """`LogisticRegression`, with C and l1_ratio chosen by cross-validation.

    Each fold follows C upward, and starts each fit from the last.

    Parameters
    ----------
    Cs : int or array-like, default 10
        The values of C to try, or how many to spread evenly in log from 1e-4 to 1e4.
    l1_ratios : float or array-like, default (0.0,)
        The L1 penalty's shares to try.
    fit_intercept, intercept_scaling, class_weight, solver, dual, random_state, tol, max_iter
        As in `LogisticRegression`.
    cv : int, splitter or iterable of splits, optional
        The folds, as in scikit-learn. By default, five stratified ones.
    penalty : "auto", "l2", "l1" or "elasticnet", default "auto"
        "l2" and "l1" mean `l1_ratios` of 0 and 1. The others follow `l1_ratios`.
    scoring : str or callable, optional
        A scikit-learn scorer. By default, minus the log loss, in which classes have their weights.
    refit : bool, default True
        Whether to fit all the rows with the best penalty, or else to average the folds' best fits.
    use_legacy_attributes : False
        Accepted as in scikit-learn. The attributes have its newer shapes.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The best penalty. Of equals, the first.
    Cs_, l1_ratios_ : ndarray
        Those that were tried.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        Their scores. NaN marks those that `max_time` left out.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, n_scores, n_features + 1)
        Their slopes, and last their intercepts, if they have any.
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        Their Newton steps.
    classes_, coef_, intercept_
        As in `LogisticRegression`.
    converged_ : bool
        Whether every fit reached `tol`.

    Examples
    --------
    >>> import mlfast
    >>> from sklearn.datasets import load_iris
    >>> mlfast.LogisticRegressionCV(Cs=[0.001, 10]).fit(*load_iris(return_X_y=True)).C_
    10.0
    """

    _plain = LogisticRegression
    _first_on_tie = True

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "auto",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        refit: bool = True,
        intercept_scaling: float = 1,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score each penalty, and fit all the rows with the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The labels, of any sortable type.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts, in the fits and in the scores.
        groups : array-like of shape (n_rows,), optional
            For a `cv` that keeps groups of rows together.

        Returns
        -------
        self
        """
        Cs, ratios = check_grid(self.Cs, "Cs", 1e-4, 1e4), self._l1_ratios()
        refit = check_flag(self.refit, "refit")
        rows = self._check_fit_input(X, sparse=True, **IN_PLACE)
        block, classes = self._encode_classes(rows, y, sample_weight)
        require_finite(rows, n_jobs=self.n_jobs)
        labels = classes.labels
        search = Search(self, X, block.X, labels[block.y], block.weights, groups, labels=labels)
        control = self._control()
        self.Cs_, self.l1_ratios_ = np.array(Cs), np.array(ratios)
        shape = len(search.folds), len(ratios), len(Cs)
        scores = len(classes.labels) if len(classes.labels) > 2 else 1
        self.scores_, self.n_iter_ = np.full(shape, np.nan), np.zeros(shape, np.int64)
        paths = np.zeros((*shape, scores, self.n_features_in_ + 1))
        searching = control.but(watcher=search.watcher).unreported()
        follow = partial(self._follow, block, classes, search, searching, paths)
        converged = parallel_map(follow, product(*map(range, shape[:2])), control.threads)
        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1].copy()
        advice = search.advice or (None if all(converged) else "A fold did not: raise max_iter.")
        if refit or search.stopped:
            ratio, index = self._best(self.scores_.mean(axis=0), search)
            self.C_, self.l1_ratio_ = Cs[index], ratios[ratio]
            model = self._untrained(self.C_, self.l1_ratio_)
            fit = _path_of(model, block, classes)(self.C_, control)
            advice = self._advice(fit, control, "lower C") or advice
            record = model._widened(fit, classes)
        else:
            record = self._average(paths, search)
        self.converged_ = advice is None
        self._finish(record, Report(advice=advice, classes=classes.labels))
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score by `scoring`, or else the accuracy."""
        if (scorer := check_scorer(self.scoring)) is None:
            return super().score(X, y, sample_weight)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(scorer(self, X, y, **options))

    @classmethod
    def _check_state(cls, state: State) -> None:
        scores = LinearFunction.check(state, state.class_scores())
        grid = len(state.array("l1_ratios_", None)), len(state.array("Cs_", None))
        shape = state.array("scores_", None, *grid, finite=False).shape
        state.array("n_iter_", *shape, kinds="i")
        width = state.array("coefs_paths_", *shape, *scores, None).shape[-1]
        state.require("coefs_paths_", width - state.n in (0, 1))
        state.number("C_")
        state.number("l1_ratio_")
        state.instance("converged_", bool)

    def _l1_ratios(self) -> list[float]:
        if unless_unset(self.use_legacy_attributes, False):
            raise ValueError("use_legacy_attributes must be False.")
        given = unless_unset(self.l1_ratios, None)
        ratios = None if given is None else check_ratios(given, "l1_ratios")
        return l1_shares(self.penalty, ratios, "l1_ratios")

    def _untrained(self, C: float, l1_ratio: float) -> LogisticRegression:
        model = self._plain_model(C=C, l1_ratio=l1_ratio)
        assert isinstance(model, LogisticRegression)
        check_seed(self.random_state)
        model.n_features_in_ = self.n_features_in_
        return model

    def _follow(
        self,
        block: Block,
        whole: WeightedClasses,
        search: Search,
        control: Control,
        paths: Doubles,
        path: tuple[int, int],
    ) -> bool:
        """Fit and score every C on one fold with one ratio. Return whether all have converged."""
        if control.has_stopped():
            return True
        fold, ratio = path
        weights, l1_ratio = search.training_weights(fold), float(self.l1_ratios_[ratio])
        classes = weigh_classes(self.class_weight, whole.labels, block.y, weights)
        model, converged = self._untrained(1.0, l1_ratio), True
        solve = _path_of(
            model, block._replace(weights=classes.without_absent(block.y, weights)), classes
        )
        log_likelihood = _log_likelihood(block, whole, search.folds[fold][1])
        for index in self.Cs_.argsort(kind="stable").tolist():
            C, place = float(self.Cs_[index]), (fold, ratio, index)
            fit = solve(C, control)
            if control.has_stopped():
                break
            record = model._widened(fit, classes)
            paths[place] = np.column_stack(record)
            if self.scoring is None:
                self.scores_[place] = log_likelihood(record)
            else:
                report = Report(fit.n_iter, classes=classes.labels)
                candidate = self._candidate(record, report, C=C, l1_ratio=l1_ratio)
                self.scores_[place] = search.score(candidate, fold)
            self.n_iter_[place] = fit.n_iter
            converged &= fit.converged
        return converged

    def _best(self, scores: Doubles, search: Search) -> tuple[int, int]:
        """Return the places of the best ratio and C."""
        if not np.isnan(scores).all():
            return divmod(int(np.nanargmax(scores)), len(self.Cs_))
        if search.stopped:
            return 0, centre_outward(self.Cs_.tolist())[0]
        raise ValueError(f"No C has a score on every fold, with scoring={self.scoring!r}.")

    def _average(self, paths: Doubles, search: Search) -> LinearFunction:
        """Return the mean of each fold's best fit, and set the mean of their penalties."""
        ratios, indices = np.array([self._best(scores, search) for scores in self.scores_]).T
        self.C_ = float(self.Cs_[indices].mean())
        self.l1_ratio_ = float(self.l1_ratios_[ratios].mean())
        mean = paths[range(len(paths)), ratios, indices].mean(axis=0)
        return LinearFunction(mean[:, :-1].copy(), mean[:, -1].copy())


def _log_likelihood(
    block: Block, classes: WeightedClasses, test: Indices
) -> Callable[[LinearFunction], float]:
    """Return what gives a model's weighted mean log probability on the test rows.

    A probability counts as at least `EPSILON`, or one wild row would choose the penalty.
    """
    X, codes = take_rows(block.X, test, block.threads), block.y[test]
    weights = classes.with_factors(codes, None if block.weights is None else block.weights[test])

    def score(record: LinearFunction) -> float:
        logs = log_softmax(record.scores(X, block.threads))[np.arange(len(codes)), codes]
        return float(np.average(np.maximum(logs, np.log(EPSILON)), weights=weights))

    return score


def _path_of(
    model: LogisticRegression, block: Block, classes: WeightedClasses
) -> Callable[[float, Control], Fitted]:
    """Return what fits these rows for each C in turn."""
    objective = model._objective(classes.n_present)
    if classes.n_present == 1:
        return lambda *_: model._lone_class()
    return LogisticPath(Rows(relabel(classes, block)), classes, objective, model._l1_share()).solve
