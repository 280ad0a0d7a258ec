"""scikit-learn's `SimpleImputer` as nodes, for float64 and for text with NaN as its gaps."""

from typing import Any

import numpy as np
from onnx import TensorProto

from mlfast.onnx._graph import DOUBLE, Graph, Output, is_text


def outputs_of(imputer: Any, inputs: Any) -> list[Output]:
    width = len(imputer.get_feature_names_out())
    return [Output("variable", (width,), "O" if is_text(inputs) else None)]


def build(graph: Graph, imputer: Any) -> list[str]:
    x, marker, fills = graph.matrix(), imputer.missing_values, imputer.statistics_
    # It drops a column that had no value to learn from.
    kept = np.flatnonzero([imputer.keep_empty_features or fill == fill for fill in fills])
    flagged = imputer.indicator_.features_ if imputer.add_indicator else []
    if is_text(graph.inputs):
        if len(flagged):
            raise TypeError("SimpleImputer(add_indicator=True) on text would mix text and numbers.")
        # A tensor of text cannot hold NaN or None, so a runtime receives their names.
        table = {"keys_strings": [str(marker)], "values_int64s": [1], "default_int64": 0}
        found = graph("LabelEncoder", x, op_domain="ai.onnx.ml", op_version=2, **table)
        gaps, fills = graph("Cast", found, to=TensorProto.BOOL), fills.astype(str).astype(object)
    else:
        if isinstance(marker, int | float | np.number) and marker == marker:
            gaps = graph("Equal", x, float(marker))
        else:
            gaps = graph("Not", graph("Equal", x, x))
        fills = fills.astype(float)
    filled = graph.columns(graph("Where", gaps, fills, x), kept)
    if not len(flagged):
        return [filled]
    return [graph("Concat", filled, graph.columns(graph("Cast", gaps, to=DOUBLE), flagged), axis=1)]
