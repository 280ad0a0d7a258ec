from typing import final

from mlfast._data.table import Pass
from mlfast._data.types import Doubles, Floats

@final
class TiledProduct(Pass): ...

def tiled_product(X: Floats, vector: Doubles, threads: int) -> Doubles: ...
