"""Export fitted models to ONNX, so that a service can run them without mlfast or scikit-learn.

It needs the `onnx` extra. Importing it registers converters with skl2onnx: for mlfast's estimators,
and for `SimpleImputer`, whose own converter does not run in float64.
"""

from mlfast.onnx._export import to_onnx

__all__ = ["to_onnx"]
