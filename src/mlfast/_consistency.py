"""The fitted attributes of each estimator, as a saved file must hold them.

A state that passes has every attribute, no other, and types, shapes and indices that agree. So a
loaded model asks nothing of native code that a fitted one would not. Changing a rule here changes
the file format.
"""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from mlfast._base import Estimator
from mlfast._column_statistics import ColumnStatistics
from mlfast._kernel.formula import checked_gamma
from mlfast._validation import is_sparse
from mlfast.kernel_models import KernelLogisticRegression, KernelRidge
from mlfast.landmarks import LandmarkFeatures
from mlfast.linear import GradientDescentRegressor, LinearRegression, Ridge
from mlfast.ridge_search import KernelRidgeCV
from mlfast.scaler import FeatureScaler
from mlfast.svm import SVC, SVR, OneClassSVM
from mlfast.svm_search import SVCCV

FORMULAS = ("rbf", "linear", "poly")


def estimator_class(name: str) -> type[Estimator] | None:
    """Return the estimator of that name, if it is one that can be saved."""
    return next((kind for kind in RULES if kind.__name__ == name), None)


def check_consistency(kind: type[Estimator], fitted: dict[str, Any]) -> None:
    """Raise ValueError unless `fitted` is empty, or what a fit of that estimator leaves."""
    if fitted:
        state = _State(kind.__name__, fitted)
        RULES[kind](state)
        for name in state.unchecked:
            state.require(name, False)


class _State:
    """Fitted attributes, which are struck off as they are checked."""

    def __init__(self, owner: str, fitted: dict[str, Any]) -> None:
        self._owner, self.unchecked = owner, dict(fitted)
        self.n = self.count("n_features_in_")
        self.require("n_features_in_", self.n > 0)
        labels = self.take("_column_labels")
        are_text = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
        self.require("_column_labels", labels is None or (are_text and len(labels) == self.n))
        if "feature_names_in_" in fitted:
            names = self.array("feature_names_in_", self.n, kinds="O")
            self.require("feature_names_in_", names.tolist() == labels)

    def require(self, name: str, holds: object) -> None:
        if not holds:
            raise ValueError(f"{self._owner}.{name} is inconsistent with the rest of the model")

    def take(self, name: str) -> Any:
        self.require(name, name in self.unchecked)
        return self.unchecked.pop(name)

    def is_none(self, name: str) -> bool:
        """Strike off an attribute if it is None."""
        return self.unchecked.get(name, True) is None and self.take(name) is None

    def instance(self, name: str, kind: Any) -> Any:
        value = self.take(name)
        self.require(name, isinstance(value, kind))
        return value

    def count(self, name: str) -> int:
        value = int(self.instance(name, Integral))
        self.require(name, value >= 0)
        return value

    def unpack(self, name: str, length: int) -> None:
        """Let the items of a tuple be checked as `name[0]` and so on."""
        items = self.instance(name, tuple)
        self.require(name, len(items) == length)
        self.unchecked.update({f"{name}[{i}]": item for i, item in enumerate(items)})

    def number(self, name: str) -> float:
        value = self.instance(name, Real)
        self.require(name, math.isfinite(value))
        return float(value)

    def array(
        self,
        name: str,
        *shape: int | None,
        kinds: str = "f",
        finite: bool = True,
        sparse: bool = False,
    ) -> Any:
        """Check an array whose `shape` has None where any length will do."""
        value = self.take(name)
        self.require(name, type(value) is np.ndarray or (sparse and is_sparse(value)))
        self.require(name, value.dtype.kind in kinds and value.ndim == len(shape))
        self.require(name, all(a in (None, b) for a, b in zip(shape, value.shape, strict=True)))
        if finite and value.dtype.kind == "f":
            self.require(name, np.isfinite(value.data if is_sparse(value) else value).all())
        return value

    def intercept(self) -> tuple[int, ...]:
        """Return the shape of `intercept_`: () for one target, or (n_targets,)."""
        if not isinstance(self.unchecked.get("intercept_"), np.ndarray):
            self.number("intercept_")
            return ()
        targets = len(self.array("intercept_", None))
        self.require("intercept_", targets)
        return (targets,)

    def classes(self) -> int:
        classes = self.array("classes_", None, kinds="biufSUTOmM")
        self.require("classes_", len(classes) > 1 and (classes[:-1] < classes[1:]).all())
        return len(classes)

    def kernel(self, names: tuple[str, ...]) -> str:
        self.unpack("_formula", 4)
        name: str = self.instance("_formula[0]", str)
        gamma = checked_gamma(self.number("_formula[1]"), "the model")
        self.require("_formula", name in names and self.count("_formula[2]") < 2**31)
        self.number("_formula[3]")
        self.require("gamma_", self.number("gamma_") == gamma)
        return name


def _scaler(state: _State) -> None:
    state.array("center_", state.n)
    state.require("scale_", (state.array("scale_", state.n) > 0).all())
    rows = state.array("_statistics", len(ColumnStatistics._fields), state.n, finite=False)
    state.require("_statistics", not np.isnan(rows).any())


def _linear(state: _State) -> int:
    targets = state.intercept()
    state.array("coef_", *targets, state.n)
    return math.prod(targets)


def _direct(state: _State) -> None:
    width = state.n + _linear(state)
    if not state.is_none("rank_"):
        state.require("rank_", state.count("rank_") <= state.n)
    if not state.is_none("_moments"):
        state.unpack("_moments", 4)
        state.require("_moments", state.number("_moments[0]") > 0)
        state.require("_moments", (state.array("_moments[1]", 3, width)[0] > 0).all())
        state.array("_moments[2]", width, width)
        state.instance("_moments[3]", bool)


def _descent(state: _State) -> None:
    _linear(state)
    state.array("cost_history_", state.count("n_iter_") + 1, finite=False)
    state.instance("converged_", bool)


def _landmark_features(state: _State) -> None:
    checked_gamma(state.number("gamma_"), "the model")
    count = state.array("landmarks_", None, state.n, sparse=True).shape[0]
    state.require("landmarks_", count)
    if not state.is_none("whitening_"):
        state.array("whitening_", count, count)


def _machine(state: _State, classes: int = 2, groups: int = 1) -> None:
    kernel, pairs = state.kernel((*FORMULAS, "sigmoid", "precomputed")), math.comb(classes, 2)
    state.require("_function", state.is_none("_function"))
    state.unpack("shape_fit_", 2)
    rows = state.count("shape_fit_[0]")
    state.require("shape_fit_", state.count("shape_fit_[1]") == state.n)
    support = state.array("support_", None, kinds="i")
    state.require("support_", ((support >= 0) & (support < rows)).all())
    counts = state.array("n_support_", groups, kinds="i").tolist()
    state.require("n_support_", min(counts) >= 0 and sum(counts) == len(support))
    if kernel == "precomputed":
        state.require("shape_fit_", rows == state.n)
        state.array("support_vectors_", None, 0)
    else:
        state.array("support_vectors_", len(support), state.n, sparse=True)
    state.array("dual_coef_", classes - 1, len(support), sparse=True)
    state.array("intercept_", pairs)
    if kernel == "linear":
        state.array("coef_", pairs, state.n, sparse=True)
    state.require("fit_status_", state.count("fit_status_") != state.instance("converged_", bool))


def _svc(state: _State) -> None:
    classes = state.classes()
    _machine(state, classes, groups=classes)
    state.array("class_weight_", classes)
    state.array("n_iter_", math.comb(classes, 2), kinds="i")
    if not state.is_none("_calibration"):
        state.array("_calibration", classes + 1)


def _svr(state: _State) -> None:
    _machine(state)
    state.count("n_iter_")


def _one_class(state: _State) -> None:
    _svr(state)
    state.array("offset_", 1)


def _expansion(state: _State, scores: tuple[int, ...]) -> None:
    if state.kernel(FORMULAS) == "linear":
        state.array("coef_", *scores, state.n)
    count = state.array("landmarks_", None, state.n, sparse=True).shape[0]
    state.require("landmarks_", count)
    state.array("dual_coef_", count, *scores)
    state.count("n_iter_")
    state.instance("residual_", Real)
    state.instance("converged_", bool)


def _kernel_ridge(state: _State) -> None:
    _expansion(state, state.intercept())


def _kernel_logistic(state: _State) -> None:
    classes = state.classes()
    _expansion(state, state.array("intercept_", 1 if classes == 2 else classes).shape)


def _searched(rule: Callable[[_State], None]) -> Callable[[_State], None]:
    def check(state: _State) -> None:
        rule(state)
        tried = state.instance("cv_results_", dict).get("params")
        best = state.count("best_index_")
        state.require("cv_results_", isinstance(tried, list) and best < len(tried))
        state.require("best_params_", state.instance("best_params_", dict) == tried[best])
        state.instance("best_score_", Real)

    return check


RULES: dict[type[Estimator], Callable[[_State], None]] = {
    FeatureScaler: _scaler,
    LinearRegression: _direct,
    Ridge: _direct,
    GradientDescentRegressor: _descent,
    LandmarkFeatures: _landmark_features,
    SVC: _svc,
    SVR: _svr,
    OneClassSVM: _one_class,
    SVCCV: _searched(_svc),
    KernelRidge: _kernel_ridge,
    KernelRidgeCV: _searched(_kernel_ridge),
    KernelLogisticRegression: _kernel_logistic,
}
