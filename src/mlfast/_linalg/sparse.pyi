from typing import final

from mlfast._data.types import Doubles, Matrix

@final
class Product: ...

def sparse_product(
    left: Matrix,
    right: Doubles,
    threads: int,
    out: Doubles | None = ...,
    offset: Doubles | float = ...,
) -> Doubles: ...
