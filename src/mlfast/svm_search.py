"""SVCCV: a support vector classifier that chooses its own C and γ."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np

from mlfast._estimator.base import atomic_fit
from mlfast._estimator.search import (
    Search,
    central_gamma,
    check_gammas,
    check_grid,
    check_results,
    record_results,
)
from mlfast._estimator.svm import bounds_of
from mlfast._estimator.svm_classifier import SupportVectorClassifier
from mlfast._kernel.formula import FORMULAS
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.svm.duals import Dual, Start
from mlfast._solvers.svm.training_set import Trainer
from mlfast._storage.state import State
from mlfast._validation import check_option

SMALLEST_C, LARGEST_C = 0.1, 1000.0


class SVCCV(SupportVectorClassifier):
    """`SVC` with C and γ chosen by cross-validation, and then fitted to all rows.

    Parameters
    ----------
    Cs : int or sequence of float, default=5
        The values of C to try. A count spreads that many from 0.1 to 1000, evenly in log.
    gammas : int or sequence of float, default=5
        The values of γ to try. A count spreads that many from 1/16 to 16 times the data's own,
        which is 1 / Σⱼ var(column j). The linear kernel uses only the first.
    cv : int, splitter or iterable of index pairs, default=5
        The folds, as in scikit-learn. A count gives stratified ones, in the order of the rows.
    scoring : str or callable, optional
        A scikit-learn scorer, or its name. By default, accuracy.
    kernel : {"rbf", "linear", "poly", "sigmoid"}, default="rbf"
        As in `SVC`.
    degree : int, default=3
        As in `SVC`.
    coef0 : float, default=0.0
        As in `SVC`.
    class_weight : dict or "balanced", optional
        As in `SVC`. "balanced" is worked out within each fold.
    probability : bool, default=False
        As in `SVC`. Every candidate is calibrated too, as it would be in `GridSearchCV`.
    random_state : int, Generator or RandomState, optional
        The source of the calibration's folds.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        As in `SVC`.
    break_ties : bool, default=False
        As in `SVC`.
    tol : float, default=1e-3
        As in `SVC`.
    shrinking : bool, default=True
        As in `SVC`.
    cache_size : float, default=200
        As in `SVC`, for all the fits that run at once.
    max_iter : int, default=-1
        As in `SVC`, for each fit.
    max_time : float, optional
        The most seconds to spend. The search gets two thirds, so that the last fit has time.
        Candidates that it does not finish score NaN.
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, optional
        The most threads to use; by default, every core. It does not change the result.

    Attributes
    ----------
    best_params_ : dict
        The chosen "C" and "gamma". A tie goes to the first in `cv_results_`.
    best_score_ : float
        Their mean score over the folds.
    best_index_ : int
        Their place in `cv_results_`.
    cv_results_ : dict
        The parameters, fold scores, mean, deviation and rank of each candidate, under the names
        that `GridSearchCV` gives them.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_ : ndarray
        As in `SVC`, from the fit to all rows.
    intercept_, coef_, n_iter_, gamma_, shape_fit_ : ndarray, float or tuple
        Likewise.
    converged_, fit_status_ : bool, int
        As in `SVC`, over every fit of the search.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mlfast import SVCCV
    >>> SVCCV().fit(*load_iris(return_X_y=True)).best_score_ > 0.97
    True
    """

    def __init__(
        self,
        Cs: int | Sequence[float] = 5,
        gammas: int | Sequence[float] = 5,
        cv: Any = 5,
        *,
        scoring: Any = None,
        kernel: str = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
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
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on every fold, and fit the best to all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The training rows.
        y : array-like of shape (m,)
            Their labels, of any type that sorts.
        sample_weight : array-like of shape (m,), optional
            How many times each row counts, in the fits and in the scores.
        groups : array-like of shape (m,), optional
            Each row's group, for a splitter that needs it.

        Returns
        -------
        self
        """
        check_option(self.kernel, "kernel", FORMULAS)
        settings, Cs = self._settings(), check_grid(self.Cs, "Cs", SMALLEST_C, LARGEST_C)
        X, weights = self._check_rows(X, sample_weight)
        classes, codes = self._check_labels(y, X.shape[0])
        whole = self._weigh_classes(classes, codes, weights)
        used, gamma = np.where(whole > 0, weights, 0), central_gamma(self.gammas)
        rows, kernel = self._training_set(X, codes, used, settings.threads, gamma=gamma)
        gammas = check_gammas(self.gammas, kernel)
        search = Search(self, X, classes[codes], None if sample_weight is None else weights, groups)
        seed = self._calibration_seed()
        scores = np.full((len(Cs), len(gammas), len(search.folds)), np.nan)
        # A large γ takes longest, so it goes first and the threads finish together.
        paths = list(product(np.argsort(gammas)[::-1].tolist(), range(len(search.folds))))
        at_once, shared = settings._replace(watch=search.watch).shared_by(len(paths))

        def walk(path: tuple[int, int]) -> list[Dual]:
            """Score every C on one γ and one fold. Each fit starts from the one before."""
            if search.stopped:
                return []
            g, fold = path
            trainer = Trainer(rows, kernel.with_gamma(gammas[g]), shared.threads)
            model = copy.copy(self)
            fold_weights = model._weigh_classes(classes, codes, search.training_weights(fold))
            duals: list[Dual] = []
            failed, previous = [], Cs[0]
            for c in np.argsort(Cs, kind="stable"):
                start = Start(duals, Cs[c] / previous) if duals else None
                bounds, model._cache = bounds_of(Cs[c], fold_weights), {}
                duals = model._fit_classes(
                    trainer, codes, search.training_weights(fold), bounds, shared, seed, start
                )
                if search.stopped:
                    break
                scores[c, g, fold] = search.score(model, fold)
                previous = Cs[c]
                failed += [dual for dual in duals if not dual.converged]
            return failed

        failed = [dual for duals in parallel_map(walk, paths, at_once) for dual in duals]
        record_results(self, {"C": Cs, "gamma": gammas}, scores)
        best = kernel.with_gamma(self.best_params_["gamma"])
        trainer = Trainer(rows, best, settings.threads)
        bounds = bounds_of(self.best_params_["C"], whole)
        duals = failed + self._fit_classes(trainer, codes, weights, bounds, settings, seed)
        self._report(duals, settings, search.advice)
        return self

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        check_results(state)
