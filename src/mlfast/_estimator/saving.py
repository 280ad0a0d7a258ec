"""Estimators and pipelines in a saved tree. Each is checked before it is written, and when read."""

from collections.abc import Callable
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn import model_selection
from sklearn.pipeline import Pipeline

from mlfast._estimator.base import Estimator
from mlfast._estimator.kernel_parameters import WIDTHS
from mlfast._estimator.landmark_parameter import as_plain_data
from mlfast._model.state import State
from mlfast._sklearn.protocol import output_container
from mlfast._storage.migrations import migrate
from mlfast._storage.values import Decoder, Encoder
from mlfast._validation import check_option, has_own_labels

# From a name to this package's estimator of that name, if there is one.
Lookup: TypeAlias = Callable[[str], type[Estimator] | None]

# These have no part in a search's predictions, so one that cannot be stored does not stop `save`.
SEARCH_ONLY = ("cv", "scoring")
# The splitters that hold nothing but their arguments.
SPLITTERS = {
    kind.__name__: kind
    for kind in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.LeaveOneOut,
        model_selection.LeavePGroupsOut,
        model_selection.LeavePOut,
        model_selection.PredefinedSplit,
        model_selection.RepeatedKFold,
        model_selection.RepeatedStratifiedKFold,
        model_selection.ShuffleSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.StratifiedKFold,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}
OUTPUTS = ("default", "pandas", "polars")


class ModelEncoder(Encoder):
    def __init__(self, lookup: Lookup) -> None:
        super().__init__()
        self._lookup = lookup

    def encode(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind is Pipeline:
            steps = [[name, self.encode(step, f"{where}[{name!r}]")] for name, step in value.steps]
            return {"pipeline": steps}
        if isinstance(value, Estimator) and kind is self._lookup(kind.__name__):
            return {"estimator": self._encode_estimator(value, where)}
        if _is_plain_splitter(value):
            held = vars(value) | getattr(value, "cvargs", {})  # a repeated one has some in there
            arguments = {name: held[name] for name in signature(kind).parameters}
            return {"splitter": [kind.__name__, self.encode(arguments, where)]}
        return super().encode(value, where)

    def _encode_estimator(self, estimator: Estimator, where: str) -> dict[str, Any]:
        parameters, fitted = estimator.get_params(deep=False), estimator._fitted_state()
        for name in SEARCH_ONLY:
            value = parameters.get(name)
            if not (isinstance(value, int | np.integer | str | None) or _is_plain_splitter(value)):
                # A later fit refuses this and quotes it, where the default would pass in silence.
                parameters[name] = f"save could not store this {name}: pass it to set_params"
        for name in WIDTHS:  # a later fit matches them with the columns by name
            if hasattr(value := parameters.get(name), "iloc"):
                # As integers, pandas' default labels still serve an X with other labels or none.
                labels = map(str, value.index) if has_own_labels(value) else range(len(value))
                parameters[name] = dict(zip(labels, np.ravel(value).tolist(), strict=True))
        if "landmarks" in parameters:
            parameters["landmarks"] = as_plain_data(parameters["landmarks"])
        node = {
            "class": type(estimator).__name__,
            "parameters": {k: self.encode(v, f"{where}.{k}") for k, v in parameters.items()},
            "fitted": {k: self.encode(v, f"{where}.{k}") for k, v in fitted.items()},
            "output": output_container(estimator),
        }
        _check_fitted(type(estimator), fitted)  # now, rather than when the file is needed
        return node


class ModelDecoder(Decoder):
    def __init__(self, arrays: list[NDArray[Any]], version: int, lookup: Lookup) -> None:
        super().__init__(arrays)
        self._version = version
        self._lookup = lookup

    def decode_entry(self, kind: str, content: Any) -> Any:
        if kind == "pipeline":
            return self._decode_pipeline(content)
        if kind == "estimator":
            return self._decode_estimator(content)
        if kind == "splitter":
            name, arguments = content
            return SPLITTERS[name](**self.decode(arguments))
        return super().decode_entry(kind, content)

    def _decode_pipeline(self, content: Any) -> Any:
        steps = [(name, self.decode(step)) for name, step in content]
        for name, step in steps:
            is_step = isinstance(step, Estimator | Pipeline | None) or (
                isinstance(step, str) and step == "passthrough"
            )
            if not isinstance(name, str) or not is_step:
                raise ValueError(f"the Pipeline's step {name!r} is not an estimator")
        return Pipeline(steps)

    def _decode_estimator(self, content: Any) -> Estimator:
        kind = self._lookup(content["class"])
        if kind is None:
            raise ValueError(f"{content['class']!r} is not an estimator of this package")
        parameters, fitted = (
            {name: self.decode(node) for name, node in content[part].items()}
            for part in ("parameters", "fitted")
        )
        fitted = migrate(fitted, self._version)
        _check_fitted(kind, fitted)
        estimator: Estimator = kind(**parameters)
        estimator._restore(fitted)
        if content["output"] is not None:
            estimator.set_output(transform=check_option(content["output"], "output", OUTPUTS))
        return estimator


def _is_plain_splitter(value: Any) -> bool:
    is_known = SPLITTERS.get(type(value).__name__) is type(value)
    return is_known and isinstance(getattr(value, "random_state", None), int | np.integer | None)


def _check_fitted(kind: type[Estimator], fitted: dict[str, Any]) -> None:
    """Raise ValueError unless `fitted` is empty, or what a fit of that estimator leaves."""
    if fitted:
        state = State(kind.__name__, fitted)
        kind._check_state(state)
        state.finish()
