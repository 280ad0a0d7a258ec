"""The reference page lists every public name with the signature that it really has."""

import inspect
from pathlib import Path

import pytest

import mlfast

PAGE = " ".join((Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8").split())


@pytest.mark.parametrize("module", ["mlfast", "mlfast.plot", "mlfast.onnx", "mlfast.dask"])
def test_signatures(module):
    module = pytest.importorskip(module)
    for name in module.__all__:
        if getattr(module, name) is not mlfast.DivergenceError:
            listed = inspect.signature(getattr(module, name)).parameters.values()
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in listed])
            assert f"{name}{bare}".replace("'", '"') in PAGE
