from mlfast._data.types import Doubles, Floats, Indices, Matrix

class Pass: ...

class Table:
    X: Matrix
    y: Floats
    weights: Doubles | None
    n_rows: int
    n_features: int
    n_targets: int
    n_values: int
    n_weighted: int
    threads: int
    sparse: bool
    def __init__(
        self,
        X: Matrix,
        y: Floats | None,
        weights: Doubles | None,
        threads: int,
        is_empty: bool = False,
    ) -> None: ...
    def with_targets(self, which: int | slice | Indices) -> Table: ...
