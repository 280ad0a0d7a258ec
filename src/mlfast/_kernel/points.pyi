from enum import IntEnum
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike

from mlfast._kernel.compress import Compressed
from mlfast._kernel.formula import Kernel
from mlfast._validation import Doubles, Matrix

class Form(IntEnum):
    DIFFERENCES = 0
    PRODUCTS = 1
    SPARSE_ROWS = 2
    INVERTED = 3

@final
class Layout:
    kernel: Kernel
    dtype: np.dtype[Any]
    form: Form
    features: int
    sparse: bool
    def __init__(
        self,
        kernel: Kernel,
        form: Form,
        dtype: DTypeLike,
        features: int,
        tolerance: float,
        centre: Doubles | None = None,
    ) -> None: ...
    def doubtful_share(self, rows: Doubles, terms: int) -> float: ...

@final
class Points:
    layout: Layout
    count: int
    def __init__(self, X: Matrix | Compressed, layout: Layout, threads: int) -> None: ...
    def rounding_error(self) -> float: ...
