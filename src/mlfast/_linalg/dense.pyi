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
    rough: bool = ...,
) -> None: ...
def product(left: Doubles, right: Doubles, threads: int) -> Doubles: ...
def substitute(root: Doubles, values: Doubles, threads: int, *, transposed: bool = ...) -> None: ...
def invert_triangle(root: Doubles, threads: int) -> Doubles: ...
