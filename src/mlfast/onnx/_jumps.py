"""Keep a step whose answer jumps from reading numbers that the graph rounds in its own way.

Such a step learns its edges and levels from the training values, so repeated values lie exactly on
them, and a difference in the last bit changes the answer. No sample can be trusted to show that, so
each column records whether it is the model's own to the bit.
"""

from typing import Any

import numpy as np
from sklearn import ensemble, preprocessing
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB

from mlfast import FeatureScaler
from mlfast.onnx._graph import DOUBLE, SINGLE
from mlfast.onnx._table import Table

ALWAYS_JUMP = (
    preprocessing.Binarizer,
    preprocessing.KBinsDiscretizer,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.TargetEncoder,
    CategoricalNB,
    # These split at quantiles. Other trees split midway between two values.
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)
# Their graphs repeat the model's own operations on dense rows, and IEEE 754 fixes each result.
SCALERS = {
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    FeatureScaler,
}


def jumps(model: Any) -> bool:
    """Tell whether a step's answer can jump at a value that the training data held."""
    if isinstance(model, SimpleImputer):
        marker = model.missing_values
        return isinstance(marker, int | float | np.number) and not np.isnan(marker)
    if isinstance(model, preprocessing.QuantileTransformer):
        return not hasattr(model, "quantiles_") or not np.diff(model.quantiles_, axis=0).all()
    if isinstance(model, BernoulliNB):
        return model.binarize is not None
    return isinstance(model, ALWAYS_JUMP)


def check_exact(model: Any, table: Table) -> None:
    if jumps(model) and (cause := _rounded_by(table)):
        raise TypeError(
            f"its answer jumps at certain values, and a graph cannot repeat {cause} to the last "
            "bit, so rows at those values would get another answer. "
            f"Remove {cause}, or apply it before the model."
        )


def marked(model: Any, given: Table, result: Table, sparse: bool) -> Table:
    """Return a transformer's result, with the step that makes each column inexact, if any does."""
    name = type(model).__name__
    if isinstance(model, ALWAYS_JUMP):
        return result
    # Beside float32, the type that the model computes in hangs on the width of a frame's integers.
    mixed = {column.tensor.dtype for column in given} >= {SINGLE, DOUBLE}
    if type(model) in SCALERS and not (sparse or mixed):
        pairs = zip(given, result, strict=True)
        return [new._replace(rounded_by=old.rounded_by) for old, new in pairs]
    # A product of two numbers is the same in either order.
    polynomial = type(model) is preprocessing.PolynomialFeatures
    if polynomial and not mixed and model.powers_.sum(axis=1).max() <= 2:
        name = _rounded_by(given)
    return [column._replace(rounded_by=name) for column in result]


def _rounded_by(table: Table) -> str:
    return next((column.rounded_by for column in table if column.rounded_by), "")
