from typing import final

from mlfast._kernel.compress import Compressed
from mlfast._svm.machine import Indices
from mlfast._validation import Doubles, Matrix

@final
class Repeats:
    first: Indices
    group: Indices
    def __init__(
        self, X: Matrix | Compressed | None, labels: Doubles, weights: Doubles, threads: int
    ) -> None: ...
    def totals(self, weights: Doubles) -> Doubles: ...
    def spread(self, coefs: Doubles, bounds: Doubles) -> tuple[Indices, Doubles]: ...
