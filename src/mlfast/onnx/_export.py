"""`to_onnx`: build a model's graph, check it against the model, and name the step that fails."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from mlfast._data.types import is_sparse
from mlfast._estimator.tuning.base import SelfTuningModel
from mlfast._validation import check_same_columns
from mlfast._validation.raw_columns import DATE_KINDS
from mlfast.onnx._check import Check, RuntimeFailure, trial_rows
from mlfast.onnx._graph import DOUBLE, SINGLE, TEXT, Graph
from mlfast.onnx._models import output_name
from mlfast.onnx._sample import Sample, take
from mlfast.onnx._steps import Converter, branches, is_passthrough, refusal, unwrapped
from mlfast.onnx._table import columns_of

# The relative error that the check allows. Rounding alone stays well below each.
TOLERANCE = 1e-5
SKL2ONNX_TOLERANCE = 1e-4
FLOAT32_TOLERANCE = 1e-3


def to_onnx(model: Any, X: Any) -> onnx.ModelProto:
    """Return an ONNX model that computes what a fitted estimator or pipeline does.

    The graph is first run beside the model, on rows of X and on rows invented from them.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted mlfast estimator, alone or among scikit-learn's steps. The less common of those
        need skl2onnx.
    X : array-like or data frame of shape (n_rows, n_features)
        A sample of the input, of which one row is enough. An array of numbers gives one input,
        "X". A frame gives an input of shape (n_rows, 1) for each column that is used, under its
        name. Numbers are float64, unless they are float32 here.

    Returns
    -------
    onnx.ModelProto
        Its output is "variable" for a regressor, a transformer or a density. For a classifier they
        are "label", "probabilities" if the model has those, and "scores", its `decision_function`.

    Raises
    ------
    TypeError
        If a step cannot be exported, or its graph does not give its answers. The message names it.

    Examples
    --------
    >>> import mlfast.onnx
    >>> X = [[0.0], [1.0]]
    >>> exported = mlfast.onnx.to_onnx(mlfast.SVC().fit(X, ["no", "yes"]), X)
    >>> [output.name for output in exported.graph.output]
    ['label', 'scores']
    """
    check_is_fitted(model)
    sample = Sample(X, _takes_text(model))
    fitted = getattr(model, "feature_names_in_", None)
    check_same_columns(sample.labels, "X", None if fitted is None else [*fitted], "the fit")
    if sample.width != getattr(model, "n_features_in_", sample.width):
        raise ValueError(
            f"X has {sample.width} features, but the model has {model.n_features_in_}."
        )

    # What the steps have to say about invented rows is of no use to the caller.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        where = type(model).__name__
        export = _export(model, sample, where)
        if export.fault is not None:
            raise _blame(model, sample, export, where)
    return export.graph


class _Export(NamedTuple):
    """A graph, the batches that it was checked on, and any difference from its model."""

    graph: onnx.ModelProto
    batches: list[Any]
    fault: str | None


def _export(model: Any, sample: Sample, where: str) -> _Export:
    # Other values give way to the columns' names, whatever those are.
    names = [each.name for each in sample.inputs]
    prefix = "mlfast/"
    while any(name.startswith(prefix) for name in names):
        prefix = f"_{prefix}"

    graph = Graph(prefix)
    types = {each.dtype for each in sample.inputs if not each.blank} - {TEXT}
    converter = Converter(graph, SINGLE if types == {SINGLE} else DOUBLE, is_sparse(sample.rows))
    answers = converter.outputs(model, columns_of(*sample.inputs), where)
    outputs = {}
    for method, answer in answers.items():
        name = output_name(model, method)
        while name in names:
            name += "_"
        outputs[name] = answer
    exported = graph.to_model(where, [*sample.inputs], outputs)

    if SINGLE in types:
        tolerance = FLOAT32_TOLERANCE
    else:
        tolerance = SKL2ONNX_TOLERANCE if converter.used_skl2onnx else TOLERANCE
    batches = trial_rows(model, sample)
    try:
        check = Check(model, exported, [*answers], graph.ties([*sample.inputs]), sample)
        if tolerance == TOLERANCE:
            fault = check.imprecision() or check.difference(batches, tolerance)
        else:
            fault = check.difference(batches, tolerance) or check.coarseness()
    except RuntimeFailure as failure:
        fault = str(failure)
    return _Export(exported, batches, fault)


def _takes_text(model: Any) -> bool:
    """Tell whether an encoder or an imputer in the model was fitted on text."""
    model = unwrapped(model)
    if isinstance(model, Pipeline):
        return any(_takes_text(step) for _, step in model.steps)
    if isinstance(model, ColumnTransformer):
        return any(_takes_text(step) for _, step, _ in model.transformers_)
    if isinstance(model, SelfTuningModel):
        return any(kind in ("text", *DATE_KINDS) for kind in model._schema["kinds"])
    learned = [*getattr(model, "categories_", []), getattr(model, "statistics_", [])]
    return any(isinstance(value, str) for values in learned for value in values)


def _blame(model: Any, sample: Sample, export: _Export, where: str) -> TypeError:
    """Return the error for the innermost step whose own graph is wrong too.

    If every step of a pipeline is right alone, it is for the step at which the whole goes wrong.
    """
    model = unwrapped(model)
    for rows in export.batches:
        for name, step, given in _parts(model, rows):
            inner = f"{where}[{name!r}]"
            try:
                own = Sample(given)
                part = _export(step, own, inner)
            except (TypeError, ValueError):  # it cannot stand alone, as with text beside numbers
                continue
            if part.fault is not None:
                return _blame(step, own, part, inner)
    if isinstance(model, Pipeline):
        for count, (name, step) in enumerate(model.steps[:-1], 1):
            try:
                fault = _export(model[:count], sample, where).fault
            except (TypeError, ValueError):
                continue
            if fault is not None:
                return refusal(f"{where}[{name!r}]", step, f"after the steps before it, {fault}")
        name, step = model.steps[-1]
        return refusal(f"{where}[{name!r}]", step, f"after the steps before it, {export.fault}")
    return refusal(where, model, export.fault)


def _parts(model: Any, rows: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name of each step that a model is made of, the step, and the rows that it gets."""
    if isinstance(model, Pipeline):
        for number, (name, step) in enumerate(model.steps, 1):
            if not is_passthrough(step):
                yield name, step, rows
                if number < len(model.steps):
                    rows = step.transform(rows)
    elif isinstance(model, ColumnTransformer | FeatureUnion):
        for name, step, places in branches(model, rows.shape[1]):
            if not is_passthrough(step):
                yield name, step, take(rows, places, axis=1)
