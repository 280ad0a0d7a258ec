"""Export fitted models to ONNX, so that a service can run them without mlfast or scikit-learn.

It needs the `onnx` extra. Once it is imported, skl2onnx's own functions take mlfast's estimators.
"""

from mlfast.onnx._export import to_onnx
from mlfast.onnx._registration import register_when_imported

__all__ = ["to_onnx"]

register_when_imported()
