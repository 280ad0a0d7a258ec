"""scikit-learn's transformers of numbers as nodes.

The scalers compute in their input's type, as scikit-learn's do: in float32, the rounding of a large
mean is a part of the answer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import decomposition, preprocessing

from mlfast._sklearn.fitted import final_scaler
from mlfast.onnx._encoders import indicators
from mlfast.onnx._graph import DOUBLE, SINGLE, Graph, Tensor


def _standard(graph: Graph, scaler: Any, x: Tensor) -> Tensor:
    """Unlike the other scalers, it rounds its constants to the input's type."""
    mean = scaler.mean_.astype(x.dtype) if scaler.with_mean else None
    scale = scaler.scale_.astype(x.dtype) if scaler.with_std else None
    return _shifted_and_scaled(graph, x, mean, scale)


def _robust(graph: Graph, scaler: Any, x: Tensor) -> Tensor:
    return _shifted_and_scaled(graph, x, scaler.center_, scaler.scale_)


def _max_abs(graph: Graph, scaler: Any, x: Tensor) -> Tensor:
    scaled = _shifted_and_scaled(graph, x, None, scaler.scale_)
    return _clipped(graph, scaled, -1, 1) if scaler.clip else scaled


def _min_max(graph: Graph, scaler: Any, x: Tensor) -> Tensor:
    scaled = _apply(graph, "Add", _apply(graph, "Mul", x, scaler.scale_), scaler.min_)
    return _clipped(graph, scaled, *scaler.feature_range) if scaler.clip else scaled


def _shifted_and_scaled(graph: Graph, x: Tensor, centre: Any, scale: Any) -> Tensor:
    if centre is not None:
        x = _apply(graph, "Sub", x, centre)
    return x if scale is None else _apply(graph, "Div", x, scale)


def _apply(graph: Graph, operation: str, x: Tensor, row: Any) -> Tensor:
    """Follow NumPy's `x -= row`, which computes in the wider type and rounds to x's."""
    wider = np.result_type(x.dtype, row)
    if wider == x.dtype:
        return Tensor(graph(operation, x.name, np.asarray(row, wider)), x.shape, x.dtype)
    result = graph(operation, graph.cast(x.name, wider), np.asarray(row, wider))
    return Tensor(graph.cast(result, x.dtype), x.shape, x.dtype)


def _clipped(graph: Graph, x: Tensor, low: float, high: float) -> Tensor:
    clipped = graph.clip(x.name, x.dtype.type(low), x.dtype.type(high))
    return Tensor(graph("Add", clipped, graph.nan_unless_finite(x.name)), x.shape, x.dtype)


def _normalizer(graph: Graph, normalizer: Any, x: Tensor) -> Tensor:
    if normalizer.norm == "l2":
        squares = graph("Mul", x.name, x.name)
        norms = graph("Sqrt", graph.reduce("ReduceSum", squares, 1, keepdims=True))
    else:
        operation = "ReduceSum" if normalizer.norm == "l1" else "ReduceMax"
        norms = graph.reduce(operation, graph("Abs", x.name), 1, keepdims=True)
    negligible = graph("Less", norms, 10 * np.finfo(x.dtype).eps)
    norms = graph("Where", negligible, x.dtype.type(1), norms)
    return Tensor(graph("Div", x.name, norms), x.shape, x.dtype)


def _binarizer(graph: Graph, binarizer: Any, x: Tensor) -> Tensor:
    above = graph.cast(_apply(graph, "Greater", x, binarizer.threshold).name, x.dtype)
    return Tensor(graph("Add", above, graph.nan_unless_finite(x.name)), x.shape, x.dtype)


def _power(graph: Graph, transformer: Any, x: Tensor) -> Tensor:
    values = graph.cast(x.name, DOUBLE)
    powers = transformer.lambdas_.astype(DOUBLE)
    if transformer.method == "box-cox":
        result = _box_cox(graph, values, powers)
    else:
        shifted = graph("Add", graph("Abs", values), 1.0)
        below = graph("Neg", _box_cox(graph, shifted, 2 - powers))
        result = graph("Where", graph("Less", values, 0.0), below, _box_cox(graph, shifted, powers))
    transformed = Tensor(result, x.shape)
    if not transformer.standardize:
        return transformed
    return _standard(graph, final_scaler(transformer), transformed)


def _box_cox(graph: Graph, x: str, powers: Any) -> str:
    """Return (x^λ - 1) / λ. Near λ = 0 that cancels, and its limit, log x, is the closer."""
    near_zero = np.abs(powers) < 1e-9
    divisors = np.where(near_zero, 1, powers)
    general = graph("Div", graph("Sub", graph("Pow", x, powers), 1.0), divisors)
    return graph("Where", near_zero, graph("Log", x), general)


def _polynomial(graph: Graph, features: Any, x: Tensor) -> Tensor:
    """Each term is a product of columns, of which a column of ones makes up the number."""
    powers = features.powers_
    width = x.shape[0]
    factors = np.full((len(powers), max(powers.sum(axis=1).max(), 1)), width)
    for term, exponents in zip(factors, powers, strict=True):
        term[: exponents.sum()] = np.repeat(np.arange(width), exponents)
    ones = graph("Add", graph.zeros(x.name, 1), 1.0)
    extended = graph.side_by_side([graph.cast(x.name, DOUBLE), ones])
    product = graph.columns(extended, factors[:, 0])
    for places in factors.T[1:]:
        product = graph("Mul", product, graph.columns(extended, places))
    return Tensor(product, (len(powers),))


def _bins(graph: Graph, discretizer: Any, x: Tensor) -> Tensor:
    values = graph.cast(x.name, SINGLE) if discretizer.dtype == np.float32 else x.name
    values = graph.cast(values, DOUBLE)
    parts = []
    for j, edges in enumerate(discretizer.bin_edges_):
        column = graph.columns(values, [j])
        code = graph.search_sorted(edges[1:-1], column)
        if discretizer.encode != "ordinal":
            code = indicators(graph, code, np.arange(discretizer.n_bins_[j])).name
        parts.append(graph("Add", graph.cast(code, DOUBLE), graph.nan_unless_finite(column)))
    return Tensor(graph.side_by_side(parts), (len(discretizer.get_feature_names_out()),))


def _projection(graph: Graph, model: Any, x: Tensor) -> Tensor:
    axes = model.components_.T.astype(DOUBLE)
    if getattr(model, "whiten", False):
        spreads = np.sqrt(model.explained_variance_)
        axes = axes / np.maximum(spreads, np.finfo(spreads.dtype).eps)
    values = graph.cast(x.name, DOUBLE)
    if hasattr(model, "mean_"):
        values = graph("Sub", values, model.mean_.astype(DOUBLE))
    return Tensor(graph("MatMul", values, axes), (axes.shape[1],))


TRANSFORMERS: dict[type, Callable[[Graph, Any, Tensor], Tensor]] = {
    preprocessing.StandardScaler: _standard,
    preprocessing.RobustScaler: _robust,
    preprocessing.MaxAbsScaler: _max_abs,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.Normalizer: _normalizer,
    preprocessing.Binarizer: _binarizer,
    preprocessing.PowerTransformer: _power,
    preprocessing.PolynomialFeatures: _polynomial,
    preprocessing.KBinsDiscretizer: _bins,
    decomposition.PCA: _projection,
    decomposition.TruncatedSVD: _projection,
}
