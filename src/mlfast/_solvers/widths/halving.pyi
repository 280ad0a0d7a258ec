import numpy as np

from mlfast._data.types import Doubles, Indices

def halve_rows(
    points: Doubles, rows: Indices, most_rows: int, rng: np.random.Generator
) -> list[Indices]: ...
