from mlfast._data.types import Doubles

def check_targets(
    quadratic: bool, rows: int, scores: int, targets: Doubles, weights: Doubles
) -> None: ...
def evaluate_rows(
    quadratic: bool, z: Doubles, targets: Doubles, weights: Doubles, threads: int
) -> tuple[float, Doubles, Doubles]: ...
