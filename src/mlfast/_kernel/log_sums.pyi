from mlfast._data.types import Doubles

def log_sums(
    rows: Doubles,
    points: Doubles,
    log_weights: Doubles,
    gamma: float,
    is_rooted: bool,
    threads: int,
) -> Doubles: ...
