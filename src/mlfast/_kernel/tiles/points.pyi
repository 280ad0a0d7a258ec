from enum import IntEnum
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike

from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.tiles.compress import Compressed

class Form(IntEnum):
    DIFFERENCES = 0
    PRODUCTS = 1
    SPARSE_ROWS = 2
    INVERTED = 3
    PAIRS = 4

@final
class Reals: ...

@final
class Layout:
    dtype: np.dtype[Any]
    form: Form
    features: int
    sparse: bool
    def __init__(
        self,
        kernel: Formula,
        form: Form,
        dtype: DTypeLike,
        features: int,
        tolerance: float,
        centre: Doubles | None = None,
        sparse: bool = False,
    ) -> None: ...
    def recomputed_share(self, rows: Doubles, terms: int) -> float: ...

@final
class Points:
    layout: Layout
    count: int
    def __init__(self, X: Matrix | Compressed, layout: Layout, threads: int) -> None: ...
    def rounding_error(self) -> float: ...
    def pair_error(self) -> float: ...
