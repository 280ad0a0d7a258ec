"""What the cross-validated estimators share: folds, scoring and the table of results.

Folds, scores and ties mean what they do in scikit-learn's GridSearchCV.
"""

from __future__ import annotations

import inspect
import math
import threading
import warnings
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from mlfast._data.rows import as_dense
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.base import Estimator, fitted_copy, without_names
from mlfast._estimator.progress import caller_level
from mlfast._estimator.records import Record, RecordModel, Report
from mlfast._estimator.search.grids import GammaGrid, centre_outward
from mlfast._model.state import State
from mlfast._optim.control import Deadline
from mlfast._sklearn.protocol import metric_of, own_request, with_labels
from mlfast._solvers.small.kernel_fit import KernelFit

# The rest of max_time is left for the fit to all rows, which costs about two of a fold's.
SEARCH_SHARE = 2 / 3
DEFAULT_FOLDS = 5  # as in scikit-learn
# The variance of fewer targets than this is too often near 0 to divide by.
FEWEST_FOR_R2 = 5
# With more test rows, the operator's products are the quicker.
MOST_PATH_ROWS = 4096
RESULTS = ("cv_results_", "best_index_", "best_params_", "best_score_")


class CrossValidated(RecordModel[Record]):
    """Base of the estimators that choose the parameters of a `_plain` one on the folds of `cv`."""

    _plain: type[RecordModel[Record]]
    # For the searches that lack these parameters.
    scoring: Any = None
    max_time: float | None = None

    def get_metadata_routing(self) -> Any:
        """Return the metadata that `fit` asks for. That includes `groups`, if `cv` needs them."""
        routing = super().get_metadata_routing()
        request = own_request(routing)
        wanted = get_routing_for_object(self.cv).consumes("split", ["groups"])
        if wanted and request.fit.requests.get("groups") is None:
            request.fit.add_request(param="groups", alias=True)
        return routing

    def _simpler(self, y: NDArray[Any]) -> Estimator | None:
        rows = np.unique(y, return_counts=True)[1].min() if is_classifier(self) else len(y)
        if rows >= 2 * fold_count(self):  # a score may need two
            return None
        plain = self._plain_model()
        if "l1_ratio" in vars(plain):
            plain.l1_ratio = self._l1_ratios()[0]
        return plain

    def _plain_model(self, **chosen: Any) -> RecordModel[Record]:
        """Return an unfitted plain estimator, with these parameters and this one's others."""
        model = self._plain(**chosen)
        shared = (vars(model).keys() & vars(self).keys()) - chosen.keys()
        model.__dict__.update({name: self.__dict__[name] for name in shared})
        return model

    def _candidate(self, record: Record, report: Report, **chosen: Any) -> RecordModel[Record]:
        """Return the plain estimator of a fit with these parameters, for a scorer."""
        with fitted_copy(self._plain_model(**chosen), self._columns()) as model:
            model._adopt(record, report)
        return model


class TunedModel(CrossValidated[Record]):
    """Base of the searches over a penalty and γ, which then act as the best plain estimator."""

    @property
    def best_estimator_(self) -> Any:
        """The plain estimator with `best_params_`, fitted. It shares this one's arrays."""
        self._require_fitted()

        def build() -> Any:
            model, fitted = self._plain_model(**self.best_params_), self._fitted_state()
            model._restore({name: fitted[name] for name in fitted if name not in RESULTS})
            return model

        return self._cached("best_estimator", build)

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        tried = state.instance("cv_results_", dict).get("params")
        best = state.count("best_index_")
        state.require("cv_results_", isinstance(tried, list) and best < len(tried))
        state.require("best_params_", state.instance("best_params_", dict) == tried[best])
        state.instance("best_score_", Real)


class Search:
    """The folds, the scorer and the time limit of one fit, read from the estimator.

    `given` is X as the user passed it. If that is a frame, a scorer gets its rows. `costs`
    is what an error on each row takes from the default accuracy, if not 1. Any `labels` go to the
    scorer's metric.

    Attributes
    ----------
    watcher : Deadline or None
        What to hand to the solvers of the search.
    """

    def __init__(
        self,
        estimator: Any,
        given: Any,
        X: Matrix,
        y: NDArray[Any],
        weights: Doubles | None,
        groups: Any,
        costs: Doubles | None = None,
        labels: NDArray[Any] | None = None,
    ) -> None:
        self._estimator, self._X, self._y, self._weights = estimator, X, y, weights
        self._frame = given if hasattr(given, "columns") else None
        self._costs = costs
        self._scorer_error: ValueError | None = None
        # scikit-learn keeps its configuration by thread, and a scorer may run on any.
        self._config, self._lock = get_config(), threading.Lock()
        outer = estimator._progress.watcher
        seconds = math.inf if estimator.max_time is None else estimator.max_time
        self.watcher = None if outer is None else Deadline(outer, SEARCH_SHARE * seconds)
        self._is_classifier = is_classifier(estimator)
        self._scorer = check_scorer(estimator.scoring)
        if labels is not None:
            self._scorer = with_labels(self._scorer, labels)
        self._weighs_scores = weights is not None and takes_weights(self._scorer)
        # Stratified splitters take only some types of label; any type's rank will do for them.
        strata = np.unique(y, return_inverse=True)[1] if self._is_classifier else y
        cv = _default_cv(X, strata, self._is_classifier) if estimator.cv is None else estimator.cv
        splitter, rows = check_cv(cv, strata, classifier=self._is_classifier), np.arange(len(y))
        self.folds = [(rows[a], rows[b]) for a, b in splitter.split(X, strata, groups)]
        if not self.folds or not all(len(train) and len(test) for train, test in self.folds):
            raise ValueError("cv must give at least one fold, each with training and test rows.")
        if weights is not None:
            self.folds = [(train, test) for train, test in self.folds if weights[test].any()]
            if not self.folds:
                raise ValueError("sample_weight is zero for every test row that cv gives.")
        tests = (test if weights is None else test[weights[test] > 0] for _, test in self.folds)
        self._shares_variance = not self._is_classifier and any(
            len(test) < FEWEST_FOR_R2 or (y[test] == y[test[0]]).all() for test in tests
        )

    @property
    def advice(self) -> str | None:
        """What to warn of, if the search was cut short."""
        return "It had no time to try every candidate: raise max_time." if self.stopped else None

    @property
    def stopped(self) -> bool:
        """Whether a solver has been told to stop. A fit that ends after this must not be scored."""
        return self.watcher is not None and self.watcher.has_said_stop

    def training_weights(self, fold: int) -> Doubles:
        """Return the weight of every row of X in a fold's training set: 0 if it is not in it."""
        counts = np.bincount(self.folds[fold][0], minlength=len(self._y)).astype(np.float64)
        weights = counts if self._weights is None else counts * self._weights
        if not weights.any():
            raise ValueError(f"sample_weight is zero for every training row of cv's fold {fold}.")
        return weights

    def score(self, model: Any, fold: int) -> float:
        """Score a fitted model on a fold's test rows. Any thread may call it."""
        test = self.folds[fold][1]
        if self._scorer is None:
            # Not by `score`, which checks its input for longer than a small fit takes.
            predictions = without_names(model).predict(self._X[test])
            return float(self.score_predictions(predictions[None], fold)[0])
        X = self._X[test] if self._frame is None else _safe_indexing(self._frame, test)
        options = {"sample_weight": self._test_weights(fold)} if self._weighs_scores else {}
        try:
            with config_context(**self._config):
                return float(self._scorer(model, X, self._y[test], **options))
        except ValueError as error:  # as many metrics raise for a fold that lacks a class
            with self._lock:  # which one is kept must not depend on the threads
                self._scorer_error = min(error, self._scorer_error or error, key=str)
            return math.nan

    def score_predictions(self, predictions: NDArray[Any], fold: int) -> Doubles:
        """Return the default score of each of some candidates, which lie along the first axis."""
        test = self.folds[fold][1]
        y, weights = self._y[test], self._test_weights(fold)
        if self._costs is not None:
            return 1 - _mean(((predictions != y) * self._costs[test]).T, weights)
        if self._is_classifier:
            return _mean((predictions == y).T, weights)
        errors = predictions.reshape(len(predictions), len(y), -1) - y.reshape(len(y), -1)
        reference = (self._y, self._weights) if self._shares_variance else (y, weights)
        return _r2(errors.swapaxes(0, 1), weights, *reference)

    def scores_on_path(
        self, solver: KernelFit, table: Table, penalties: list[float], fold: int
    ) -> Doubles | None:
        """Return a small solver's scores of the test rows, if it can and no scorer needs models."""
        test = self.folds[fold][1]
        if self._scorer is not None or len(test) > MOST_PATH_ROWS or not solver.takes(table):
            return None
        rows = np.ascontiguousarray(as_dense(self._X[test]), float)
        return solver.score_path(table, np.array(penalties), rows)

    def _test_weights(self, fold: int) -> Doubles | None:
        return None if self._weights is None else self._weights[self.folds[fold][1]]

    def record(self, name: str, penalties: list[float], gammas: GammaGrid, scores: Doubles) -> None:
        """Set the estimator's `cv_results_` and `best_*` attributes.

        `scores` has an axis for the `penalties`, which are the parameter `name`, one for γ and one
        for the folds. NaN marks what has no score. If there was no time for any, the centre of the
        grid is the best guess.
        """
        grids = {name: penalties, "gamma": gammas.entries}
        settings = [dict(zip(grids, values, strict=True)) for values in product(*grids.values())]
        scores = scores.reshape(len(settings), -1)
        with np.errstate(invalid="ignore"):
            means, deviations = scores.mean(axis=1), scores.std(axis=1)
        ordered = np.where(np.isnan(means), np.inf, -means)
        if not np.isnan(means).all():
            best = int(np.nanargmax(means))
        elif self.stopped:
            best = centre_outward(penalties)[0] * len(gammas.entries)
            best += centre_outward(gammas.values)[0]
        else:
            raise ValueError(
                f"No candidate has a score on every fold, with scoring={self._estimator.scoring!r}."
                " Choose a cv whose folds each hold enough rows of every class, or another scoring."
                f" {self._scorer_error or ''}".rstrip()
            ) from self._scorer_error
        estimator = self._estimator
        estimator.cv_results_ = {
            "params": settings,
            **{f"param_{key}": _column([each[key] for each in settings]) for key in grids},
            **{f"split{fold}_test_score": column.copy() for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": deviations,
            "rank_test_score": (np.searchsorted(np.sort(ordered), ordered) + 1).astype(np.int32),
        }
        estimator.best_index_, estimator.best_params_ = best, dict(settings[best])
        estimator.best_score_ = float(means[best])


def fold_count(model: Any) -> int:
    """Return the number of folds in any library's `cv`, or the default if that does not show."""
    cv = getattr(model, "cv", None)
    return int(cv) if isinstance(cv, Integral) else getattr(cv, "n_splits", DEFAULT_FOLDS)


def _column(values: list[Any]) -> NDArray[Any]:
    """Return a parameter's values as an array. Among words, NumPy would spell the numbers out."""
    return np.array(values, float if all(isinstance(value, float) for value in values) else object)


def _default_cv(X: Matrix, y: NDArray[Any], stratify: bool) -> Any:
    """Return scikit-learn's default splitter, but for tables that it would refuse or misjudge.

    Consecutive folds of a sorted table would test only extrapolation, so those are shuffled.
    """
    most = np.bincount(y).max() if stratify else len(y)
    shuffle = _has_sorted_column(X) or (not stratify and _has_sorted_column(y.reshape(len(y), -1)))
    kind = StratifiedKFold if stratify and most > 1 else KFold
    return kind(
        max(min(DEFAULT_FOLDS, most), 2), shuffle=shuffle, random_state=0 if shuffle else None
    )


def _has_sorted_column(X: Any) -> bool:
    """Tell whether some column only rises or only falls, and not just at the table's ends."""
    end = X.shape[0] // (2 * DEFAULT_FOLDS)

    def columns(found: Any) -> Any:
        return np.flatnonzero(found.any(axis=0)) if isinstance(X, np.ndarray) else found.indices

    one_way = np.setxor1d(columns(X[1:] > X[:-1]), columns(X[1:] < X[:-1]))
    return bool(np.isin(one_way, columns(X[[end]] != X[[-1 - end]])).any())


def check_scorer(scoring: Any) -> Any:
    """Return the scorer that `scoring` names, or None."""
    if scoring is None:
        return None
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, a name or one scorer, not {scoring!r}.")
    return get_scorer(scoring)


def takes_weights(scorer: Any) -> bool:
    """Tell whether to pass `sample_weight` to a scorer, and warn if it cannot take it."""
    if scorer is None:
        return True
    if get_config()["enable_metadata_routing"]:
        request = getattr(get_routing_for_object(scorer), "score", None)
        if request is not None and request.requests.get("sample_weight") is False:
            return False
    # A scorer made from a metric takes weights itself, whether or not the metric does.
    if "sample_weight" in inspect.signature(metric_of(scorer)).parameters:
        return True
    warnings.warn(
        f"The scoring {scorer} does not support sample_weight, so the scores are not weighted.",
        stacklevel=caller_level(),
    )
    return False


def _mean(values: NDArray[Any], weights: Doubles | None) -> Doubles:
    """Average over the rows. Without weights, this takes a third of the time of NumPy's."""
    if weights is None:
        return np.asarray(np.add.reduce(values) / len(values))
    return np.asarray(np.average(values, axis=0, weights=weights))


def _r2(errors: Doubles, weights: Doubles | None, y: Doubles, y_weights: Doubles | None) -> Doubles:
    """Return 1 - mean(errors²) / var(y), averaged over the targets, in any units.

    The errors are by row, candidate and target.
    """
    y = (y - y[0]).reshape(len(y), 1, -1)  # so that a constant has a variance of exactly 0
    unit = np.maximum(abs(y).max(axis=0), abs(errors).max(axis=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        deviations = (y - _mean(y, y_weights)) / unit
        variance = _mean(deviations**2, y_weights)
        loss = _mean((errors / unit) ** 2, weights)
        return _mean(np.where(variance > 0, 1 - loss / variance, unit == 0).T, None)
