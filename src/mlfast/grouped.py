"""A model for each customer, product or device in one long table."""

import copy
import inspect
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from mlfast._data.types import Doubles
from mlfast._estimator.base import atomic_fit, atomic_update
from mlfast._estimator.grouping import batches, classifier_batches, kernel_batches
from mlfast._estimator.grouping.base import GroupedEstimator
from mlfast._estimator.grouping.fits import final_step
from mlfast._validation import check_flag, check_levels, check_sample_weight, read_labels
from mlfast._validation.keys import plain_key
from mlfast.kernel_models import KernelRidge
from mlfast.linear import LinearRegression, Ridge
from mlfast.linear_classifiers import LinearSVC, LogisticRegression
from mlfast.scaler import FeatureScaler
from mlfast.svm import SVC, SVR

BATCHES: dict[type, type[batches.Batch]] = {
    FeatureScaler: batches.ScalerBatch,
    LinearRegression: batches.LinearBatch,
    Ridge: batches.LinearBatch,
    KernelRidge: kernel_batches.KernelRidgeBatch,
    SVR: kernel_batches.SVRBatch,
    LogisticRegression: classifier_batches.LinearClassifierBatch,
    LinearSVC: classifier_batches.LinearClassifierBatch,
    SVC: classifier_batches.SVCBatch,
}


def _offered(method: str) -> Any:
    """Offer a method only if the estimator has it."""
    return available_if(lambda self: hasattr(vars(self).get("_template", self.estimator), method))


class GroupedModel(GroupedEstimator):
    """Fit a copy of an estimator to each group of rows, and send each new row to its group's.

    `model[key]` is that group's fitted estimator. The methods are those of `estimator`, and their
    results are in the order of the rows.

    Parameters
    ----------
    estimator : estimator or Pipeline
        The model to fit to each group. It is not changed.
    by : str, int, or a list of them
        The columns of X that hold the key, by name or by position. They are not features. With
        several, a key is a tuple.
    fallback : None or "all", default=None
        What to do with a key that the fit did not see: raise an error, or use a model of all rows.
    n_jobs : int, optional
        The number of threads. None means every core. The result does not depend on it.

    Attributes
    ----------
    keys_ : array of shape (n_groups,)
        The keys, sorted. Those that `partial_fit` adds come after the earlier ones.
    coef_ : array of shape (n_groups, ...)
        Each group's `coef_`, in the order of `keys_`, for a linear regression or a linear
        classifier. A class that a group lacked has zeros. It is read-only.
    intercept_ : array of shape (n_groups, ...)
        Their intercepts. A class that a group lacked has -746.
    classes_ : array of shape (n_classes,)
        The sorted labels of all groups, for a classifier.
    fallback_ : estimator or None
        The model of all rows.
    n_features_in_ : int
        The number of columns at fit, with the key's.
    feature_names_in_ : array of str
        Their names, if X had any.

    Examples
    --------
    >>> import mlfast
    >>> X, y = [["ann", 1], ["bob", 1], ["ann", 2], ["bob", 2]], [10, -1, 20, -2]
    >>> model = mlfast.GroupedModel(mlfast.LinearRegression(), by=0).fit(X, y)
    >>> model.predict([["bob", 3], ["ann", 3]]).round(9)
    array([-3., 30.])
    >>> model["ann"].coef_.round(9)
    array([10.])
    """

    _batches = BATCHES

    def __init__(
        self, estimator: Any, by: Any, *, fallback: str | None = None, n_jobs: int | None = None
    ) -> None:
        self.estimator = estimator
        self.by = by
        self.fallback = fallback
        self.n_jobs = n_jobs

    @property
    def coef_(self) -> Doubles:
        return self._linear_function().coef

    @property
    def intercept_(self) -> Doubles:
        return np.asarray(self._linear_function().intercept)

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit every group. Rows of weight 0 are left out, and so is a key that has no others."""
        return self._learn("fit", X, y, sample_weight)

    @_offered("partial_fit")  # type: ignore[untyped-decorator]
    @atomic_update
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to their groups' models, and start a model for each new key."""
        return self._learn("partial_fit", X, y, sample_weight)

    @_offered("predict")  # type: ignore[untyped-decorator]
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return each row's prediction by its group's model and, if asked, its deviation."""
        if not check_flag(return_std, "return_std"):
            return self._apply("predict", X)
        self._require_fitted()
        # Raise the estimator's TypeError here, because a batch would never call it.
        inspect.signature(final_step(self._template).predict).bind(X, return_std=True)
        both = self._apply("predict_with_std", X)
        return both[..., 0], both[..., 1]

    @_offered("predict_interval")  # type: ignore[untyped-decorator]
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Doubles:
        """Return the lower and upper bound for each row, from its group's model."""
        return self._apply("predict_interval", X, coverage)

    @_offered("predict_quantiles")  # type: ignore[untyped-decorator]
    def predict_quantiles(self, X: Any, quantiles: Any) -> Doubles:
        """Return a column for each quantile, from each row's group's model."""
        return self._apply("predict_quantiles", X, check_levels(quantiles, "quantiles"))

    @_offered("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Doubles:
        """Return a probability for each of `classes_`. It is 0 for a class that a group lacked."""
        return self._apply("predict_proba", X)

    @_offered("predict_log_proba")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Doubles:
        """Return the logarithm of `predict_proba`, with -746 where that is 0."""
        return self._apply("predict_log_proba", X)

    @_offered("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Doubles:
        """Return each row's decisions. A class that its group lacked scores -746 or less."""
        return self._apply("decision_function", X)

    @_offered("score_samples")  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Doubles:
        """Return how usual each row is in its group."""
        return self._apply("score_samples", X)

    def transform(self, X: Any) -> Doubles:
        """Return each row's features, without its key. A group with fewer is padded with 0."""
        return self._apply("transform", X)

    @_offered("score")  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy, R² or a density's log-likelihood, over all the rows together."""
        if not hasattr(self, "predict"):
            return float(self.score_samples(X).sum())
        predictions = self.predict(X)
        weights = check_sample_weight(sample_weight, len(predictions))
        if is_classifier(self):
            return float(np.average(predictions == read_labels(y, len(predictions)), None, weights))
        return float(r2_score(y, predictions, sample_weight=weights))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the columns that `transform` gives."""
        names = np.delete(self._input_names(input_features), self._places)
        return np.asarray(self._widest().get_feature_names_out(names))

    def __getitem__(self, key: Any) -> Any:
        return self._member(key)

    def __contains__(self, key: Any) -> bool:
        self._require_fitted()
        return plain_key(key) in self._index()

    __iter__ = None  # or Python would iterate over the keys 0, 1, 2 and so on

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags = copy.deepcopy(get_tags(self.estimator))
        tags.input_tags.sparse = False
        return tags


# scikit-learn wraps `transform` for `set_output` when the class is made, so this comes after.
for _name in ("transform", "fit_transform", "get_feature_names_out"):
    setattr(GroupedModel, _name, _offered(_name)(getattr(GroupedModel, _name)))
