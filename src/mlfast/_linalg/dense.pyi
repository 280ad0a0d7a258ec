import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles

def add_product(
    left: Doubles,
    right: Doubles,
    out: Doubles,
    threads: int,
    *,
    scale: float = ...,
    weights: Doubles | None = ...,
    lower: bool = ...,
) -> None: ...
def product(left: Doubles, right: Doubles, threads: int) -> Doubles: ...
def substitute(root: Doubles, values: Doubles, threads: int, *, transposed: bool = ...) -> None: ...
def eliminate(matrix: Doubles, floors: Doubles) -> NDArray[np.intp]: ...
def factorise(matrix: Doubles, floors: Doubles, threads: int) -> bool: ...
def solve_factorised(root: Doubles, values: Doubles, threads: int) -> Doubles: ...
