"""One group's results in the columns that all groups share, though its model may be simpler."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles, is_sparse
from mlfast._estimator.base import Transformer
from mlfast._estimator.grouping.fits import final_step
from mlfast._solvers.probabilities import NEVER


class SharedOutputs(NamedTuple):
    """`classes` are those of all groups, and `widest` finds the model with the most features."""

    template: Any
    classes: NDArray[Any] | None
    widest: Callable[[], Any]

    def of(self, method: str, args: tuple[Any, ...], model: Any, X: Any) -> NDArray[Any]:
        if method == "transform":
            features = transformed(model, X)
            if features.shape[1] and not output_width(model):
                return features
            return np.pad(features, [(0, 0), (0, output_width(self.widest()) - features.shape[1])])
        is_simpler = type(final_step(model)) is not type(final_step(self.template))
        if method == "predict_with_std":
            if is_simpler:  # it had one row
                return np.column_stack([model.predict(X), np.full(len(X), np.inf)])
            return np.stack(model.predict(X, return_std=True), axis=-1)
        if method == "predict_interval" and is_simpler:
            return np.tile([-np.inf, np.inf], (len(X), 1))
        if method == "predict_quantiles" and is_simpler:
            sides: Doubles = np.sign(args[0] - 0.5)
            return np.where(sides, np.copysign(np.inf, sides), model.predict(X)[:, None])
        values = np.asarray(getattr(model, method)(X, *args))
        if method == "predict" or self.classes is None or len(model.classes_) == len(self.classes):
            return values
        return _for_all_classes(values, method, model.classes_, self.classes)


def _for_all_classes(
    values: Doubles, method: str, own: NDArray[Any], classes: NDArray[Any]
) -> Doubles:
    """Give the classes that a group lacked a probability of 0, or a score below all of its own."""
    if values.ndim == 1:
        values = np.column_stack([-values / 2, values / 2])
    elif values.shape[1] != len(own):
        raise ValueError("It lacks a class, so it needs decision_function_shape='ovr'.")
    out = np.zeros((len(values), len(classes)))
    if method != "predict_proba":
        out += np.minimum(values.min(axis=1, keepdims=True) - 1, NEVER)
    out[:, classes.searchsorted(own)] = values
    return out[:, 1] - out[:, 0] if method == "decision_function" and len(classes) == 2 else out


def output_width(model: Any) -> int:
    """Return the number of a transformer's features if its rows decide that, and otherwise 0."""
    final = final_step(model)
    return final._learned_width() if isinstance(final, Transformer) else 0


def transformed(model: Any, X: Any) -> NDArray[Any]:
    features = model.transform(X)
    return as_dense(features) if is_sparse(features) else np.asarray(features)
