"""Classifiers that regress each class, as ±1, by ridge regression."""

from typing import Any, Self

import numpy as np

from mlfast._data.source import Rows
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.linear_model import ILL_CONDITIONED
from mlfast._estimator.ridge_classifier import SignClassifier, SignsAsClasses, with_signs
from mlfast._estimator.search.base import CrossValidated, Search, check_scorer, takes_weights
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._validation import IN_PLACE
from mlfast.linear import Ridge
from mlfast.linear_search import RidgeCV


class RidgeClassifier(SignClassifier):
    """Classify by least squares. One pass over X fits all the classes.

    It minimises Σ w (s − z)² + alpha ‖coef‖² for each class, where s is 1 in it and otherwise −1.

    Parameters
    ----------
    alpha : float or array with an entry for each score, default 1.0
        The strength of the penalty, which applies in the units of X.
    fit_intercept : bool, default True
        Whether the scores have an intercept, which is not penalised.
    copy_X, max_iter, tol, solver, random_state
        Accepted as in `Ridge`, and unused.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives every class the same total.
    positive : bool, default False
        Whether to keep every coefficient at or above 0.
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
        Always 1.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.RidgeClassifier().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[2], [3]])
    array([0, 1])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.class_weight = class_weight
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def n_iter_(self) -> int:
        self._require_fitted()
        return 1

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
        X = self._check_fit_input(X, sparse=True, **IN_PLACE)
        block, classes = self._encode_classes(X, y, sample_weight)
        self._fit_rows(Rows(block), classes)
        return self

    def _fit_rows(self, rows: Rows, classes: WeightedClasses) -> None:
        ridge = Ridge(self.alpha, fit_intercept=self.fit_intercept, positive=self.positive)
        for name in ("copy_X", "max_iter", "tol", "solver", "random_state"):
            setattr(ridge, name, getattr(self, name))
        problem = ridge._objective()._replace(needs_rank=False)
        coef, intercept, _, solved = self._least_squares(with_signs(rows, classes), problem)
        self._keep_scores(coef, intercept, classes, None if solved else ILL_CONDITIONED.advice)


class RidgeClassifierCV(CrossValidated[LinearFunction], SignClassifier):
    """`RidgeClassifier`, with alpha chosen by cross-validation.

    By default each row is left out in turn, which costs about as much as a few fits.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default (0.1, 1.0, 10.0)
        The penalties to try. They are positive, or with a `cv` may be 0.
    fit_intercept : bool, default True
        Whether the scores have an intercept, which is not penalised.
    scoring : str or callable, optional
        A scikit-learn scorer. By default, minus the mean squared error of the ±1 targets, or with a
        `cv`, the accuracy.
    cv : int, splitter or iterable of splits, optional
        The folds, as in scikit-learn. By default, each row is left out with all its weight.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows, in the fits and in the scores.
    store_cv_results : bool, default False
        Whether to keep `cv_results_`. Only without a `cv`.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    alpha_, best_score_ : float
        The best penalty, of equals the first, and its score.
    classes_, coef_, intercept_
        As in `RidgeClassifier`, from all the rows.
    cv_results_ : ndarray of shape (n_rows, n_scores, n_alphas)
        As in `RidgeCV`.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.RidgeClassifierCV([0.1, 100]).fit([[0], [1], [4], [5]], [0, 0, 1, 1]).alpha_
    0.1
    """

    _plain = RidgeClassifier

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.class_weight = class_weight
        self.store_cv_results = store_cv_results
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score each alpha, and fit all the rows with the best.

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
        rows = self._check_fit_input(X, sparse=True, **IN_PLACE)
        block, classes = self._encode_classes(rows, y, sample_weight)
        signs = with_signs(Rows(block), classes).in_memory()
        assert signs is not None
        folds, scoring = None, self.scoring
        if self.cv is not None:
            folds, groups = Search(self, rows, rows, block.y, block.weights, groups).folds, None
            scoring = "accuracy" if scoring is None else scoring
        search = RidgeCV(
            self.alphas,
            fit_intercept=self.fit_intercept,
            scoring=_scorer_of_signs(check_scorer(scoring), classes, signs.weights is not None),
            cv=folds,
            store_cv_results=self.store_cv_results,
            n_jobs=self.n_jobs,
        )
        search.fit(rows, signs.y, signs.weights, groups)
        self.alpha_, self.best_score_ = search.alpha_, search.best_score_
        if self.store_cv_results:
            self.cv_results_ = search.cv_results_
        self._keep_scores(search.coef_, np.asarray(search.intercept_), classes, None)
        return self

    @classmethod
    def _check_state(cls, state: State) -> None:
        scores = LinearFunction.check(state, state.class_scores())
        state.instance("alpha_", float)
        state.instance("best_score_", float)
        if "cv_results_" in state.unchecked:
            state.array("cv_results_", None, *scores, None, finite=False)


def _scorer_of_signs(scorer: Any, classes: WeightedClasses, is_weighted: bool) -> Any:
    """Return a scorer of a regression on signs, from one of a classifier."""
    if scorer is None:
        return None
    weighs = is_weighted and takes_weights(scorer)

    def score(regression: Any, X: Any, signs: Any, sample_weight: Any = None) -> float:
        model = SignsAsClasses(regression, classes.labels)
        options = {"sample_weight": sample_weight} if weighs else {}
        return float(scorer(model, X, model.labels_of(signs), **options))

    return score
