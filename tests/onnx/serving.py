"""Run an exported model as a service would, and compare it with the model itself."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mlfast.onnx import to_onnx
from tests.catalogue import X, main_method

NEW = np.vstack([X[:40], np.random.default_rng(2).normal(size=(60, 4))])
METHOD_OF = {"label": "predict", "probabilities": "predict_proba", "scores": "decision_function"}
TYPES = {"tensor(double)": float, "tensor(float)": np.float32, "tensor(string)": object}


def run(exported, rows):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    feed = {
        each.name: np.asarray(rows if each.name == "X" else rows[[each.name]], TYPES[each.type])
        for each in session.get_inputs()
    }
    return dict(zip([o.name for o in session.get_outputs()], session.run(None, feed), strict=True))


def assert_same(model, rows, results=None, tolerance=1e-9):
    results = results or run(to_onnx(model, rows[:1]), rows)
    methods = METHOD_OF | {"variable": main_method(model)}
    assert {methods[name.rstrip("_")] for name in results} == {
        method for method in methods.values() if hasattr(model, method)
    }
    for name, result in results.items():
        expected = getattr(model, methods[name.rstrip("_")])(rows)
        expected = expected.toarray() if sparse.issparse(expected) else expected
        assert np.shape(result) == expected.shape
        if name.startswith("label"):
            assert_array_equal(result, expected)
        else:
            assert_allclose(result, expected, rtol=0, atol=tolerance * (expected.std() or 1))


def can_import_skl2onnx():
    try:
        import skl2onnx  # noqa: F401
    except ImportError:  # 1.20, beside scikit-learn 1.10
        return False
    return True


needs_skl2onnx = pytest.mark.skipif(not can_import_skl2onnx(), reason="skl2onnx does not import")
