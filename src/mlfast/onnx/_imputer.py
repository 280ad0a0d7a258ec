"""scikit-learn's `SimpleImputer` as nodes, for numbers, for text, or for a table of both."""

from numbers import Real
from typing import Any

import numpy as np

from mlfast.onnx._graph import TEXT, Graph, Tensor
from mlfast.onnx._table import Column, Table, float_type, joined


def impute(graph: Graph, imputer: Any, table: Table) -> Table:
    fills = imputer.statistics_
    for column, fill in zip(table, fills, strict=True):
        column.expect([fill])
        column.note_gap(imputer.missing_values)

    filled: dict[int, Column] = {}
    flags: dict[int, Column] = {}
    for is_text in (False, True):
        places = [j for j, column in enumerate(table) if column.is_text == is_text]
        if not places:
            continue
        x = joined(graph, [table[j] for j in places], float_type(table))
        if is_text:
            gaps = _gaps_in_text(graph, x.name, imputer.missing_values)
            values = fills[places].astype(str).astype(TEXT)
        else:
            if any(isinstance(fill, str) for fill in fills[places]):
                raise TypeError("it fills a column of numbers with text.")
            gaps = _gaps_in_numbers(graph, x, imputer.missing_values)
            values = fills[places].astype(x.dtype)
        result = Tensor(graph("Where", gaps, values, x.name), x.shape, x.dtype)
        indicator = Tensor(gaps, x.shape, np.dtype(bool))
        for place, j in enumerate(places):
            filled[j] = Column(result, place, table[j].source or table[j], table[j].rounded_by)
            flags[j] = Column(indicator, place)

    # It drops a column that had no value to learn from.
    kept = [
        filled[j] for j, fill in enumerate(fills) if imputer.keep_empty_features or fill == fill
    ]
    flagged = imputer.indicator_.features_ if imputer.add_indicator else []
    return kept + [flags[j] for j in flagged]


def _gaps_in_numbers(graph: Graph, x: Tensor, marker: Any) -> str:
    if isinstance(marker, Real) and marker == marker:
        return graph("Equal", x.name, x.dtype.type(marker))
    return graph.is_nan(x.name)


def _gaps_in_text(graph: Graph, x: str, marker: Any) -> str:
    """A tensor of text cannot hold NaN or None, so a runtime receives their names."""
    names = [str(marker)]
    if names == ["<NA>"]:  # pandas' marker stands for every kind of gap
        names += ["nan", "None"]
    return graph("Less", graph.find_text(names, x), len(names))
