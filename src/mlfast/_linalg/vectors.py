"""Sums over whole arrays, without BLAS: after a call, its threads spin beside the pool's."""

import numpy as np

from mlfast._data.types import Doubles


def inner(a: Doubles, b: Doubles) -> float:
    """Return the sum of a * b."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))
