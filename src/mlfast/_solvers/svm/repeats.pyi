from typing import final

from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._kernel.tiles.compress import Compressed

@final
class Repeats:
    first: Indices
    group: Indices
    def __init__(
        self, X: Matrix | Compressed | None, labels: Doubles, weights: Doubles, threads: int
    ) -> None: ...
    def totals(self, weights: Doubles) -> Doubles: ...
    def spread(self, coefs: Doubles, bounds: Doubles) -> tuple[Indices, Doubles]: ...
