"""What the cross-validated estimators share: grids, folds, scoring and the table of results.

Folds, scores and ties mean what they do in scikit-learn's GridSearchCV.
"""

from __future__ import annotations

import math
import time
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Kernel, checked_gamma
from mlfast._storage.state import State
from mlfast._validation import check_integer, check_vector

# The default grid of γ spans this factor on each side of the data's own.
GAMMA_SPAN = 16
# The rest of max_time is left for the fit to all rows.
SEARCH_SHARE = 2 / 3


def check_grid(values: Any, name: str, low: float, high: float) -> list[float]:
    """Return the positive `values`. A count gives that many, evenly in log from `low` to `high`."""
    if isinstance(values, Integral):
        count = check_integer(values, name, at_least=1, at_most=10_000)
        shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        return [float(f"{value:.12g}") for value in low * (high / low) ** shares]
    grid = check_vector(values, name)
    if not len(grid) or grid.min() <= 0:
        raise ValueError(f"{name} must be a count or a list of positive numbers, not {values!r}.")
    return [float(value) for value in grid]


def central_gamma(gammas: Any) -> str | None:
    """Return the `gamma` that resolves a search's kernel.

    A count needs the data's own γ, and so data with a spread. A given grid does not.
    """
    return None if isinstance(gammas, int | np.integer) else "auto"


def check_gammas(gammas: Any, kernel: Kernel) -> list[float]:
    """Return the grid of γ. A count spreads that many around the kernel's. "linear" needs one."""
    grid = check_grid(gammas, "gammas", kernel.gamma / GAMMA_SPAN, kernel.gamma * GAMMA_SPAN)
    grid = [checked_gamma(gamma, "gammas") for gamma in grid]
    return grid if kernel.has_width else grid[:1]


class Search:
    """The folds, the scorer and the time limit of one fit, read from the estimator.

    Attributes
    ----------
    watch : callable or None
        What to hand to the solvers of the search.
    stopped : bool
        Whether that has told one to stop. A fit that ends after this must not be scored.
    """

    def __init__(
        self, estimator: Any, X: Matrix, y: NDArray[Any], weights: Doubles | None, groups: Any
    ) -> None:
        self._X, self._y, self._weights = X, y, weights
        self._outer_watch = estimator._progress.watch
        self.watch, self.stopped = self._outer_watch and self._watch, False
        seconds = math.inf if estimator.max_time is None else estimator.max_time
        self._deadline = time.perf_counter() + SEARCH_SHARE * seconds
        self._is_classifier = is_classifier(estimator)
        scoring = estimator.scoring
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise ValueError(f"scoring must be None, a name or one scorer, not {scoring!r}.")
        self._scorer = get_scorer(scoring)
        # Stratified splitters take only some types of label; any type's rank will do for them.
        strata = np.unique(y, return_inverse=True)[1] if self._is_classifier else y
        splitter = check_cv(estimator.cv, strata, classifier=self._is_classifier)
        rows = np.arange(X.shape[0])
        self.folds = [(rows[a], rows[b]) for a, b in splitter.split(X, strata, groups)]
        if not self.folds or not all(len(train) and len(test) for train, test in self.folds):
            raise ValueError("cv must give at least one fold, each with training and test rows.")

    @property
    def advice(self) -> str | None:
        """What to warn of, if the search was cut short."""
        return "It had no time to try every candidate: raise max_time." if self.stopped else None

    def _watch(self, n_iter: int, residual: float) -> bool:
        if self._outer_watch(n_iter, residual) or time.perf_counter() >= self._deadline:
            self.stopped = True
        return self.stopped

    def training_weights(self, fold: int) -> Doubles:
        """Return the weight of every row of X in a fold's training set: 0 if it is not in it."""
        counts = np.bincount(self.folds[fold][0], minlength=len(self._y)).astype(np.float64)
        return counts if self._weights is None else counts * self._weights

    def score(self, model: Any, fold: int) -> float:
        """Score a fitted model on a fold's test rows. Any thread may call it."""
        test = self.folds[fold][1]
        X, y = self._X[test], self._y[test]
        weights = None if self._weights is None else self._weights[test]
        if weights is not None and not weights.any():
            raise ValueError(f"sample_weight is zero for every test row of fold {fold}.")
        if self._scorer is not None:
            options = {} if weights is None else {"sample_weight": weights}
            return float(self._scorer(model, X, y, **options))
        if self._is_classifier:  # `score` checks its labels for longer than a small fit takes
            return float(np.average(model.predict(X) == y, weights=weights))
        return float(model.score(X, y, sample_weight=weights))


def record_results(estimator: Any, grids: dict[str, list[float]], scores: Doubles) -> None:
    """Set `cv_results_` and the `best_*` attributes.

    `scores` has an axis for each grid and a last one for the folds. NaN marks what was not tried;
    if nothing was, the middle of the grid is the best guess.
    """
    settings = [dict(zip(grids, values, strict=True)) for values in product(*grids.values())]
    scores = scores.reshape(len(settings), -1)
    with np.errstate(invalid="ignore"):
        means, deviations = scores.mean(axis=1), scores.std(axis=1)
    ordered = np.where(np.isnan(means), np.inf, -means)
    best = len(settings) // 2 if np.isnan(means).all() else int(ordered.argmin())
    estimator.cv_results_ = {
        "params": settings,
        **{f"param_{name}": np.array([each[name] for each in settings]) for name in grids},
        **{f"split{fold}_test_score": column.copy() for fold, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": deviations,
        "rank_test_score": (np.searchsorted(np.sort(ordered), ordered) + 1).astype(np.int32),
    }
    estimator.best_index_, estimator.best_params_ = best, dict(settings[best])
    estimator.best_score_ = float(means[best])


def check_results(state: State) -> None:
    """Check the attributes that `record_results` sets."""
    tried = state.instance("cv_results_", dict).get("params")
    best = state.count("best_index_")
    state.require("cv_results_", isinstance(tried, list) and best < len(tried))
    state.require("best_params_", state.instance("best_params_", dict) == tried[best])
    state.instance("best_score_", Real)
