from typing import Any

from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices

def number_few_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], Indices] | None: ...
def class_totals(codes: Indices, weights: Doubles | None, classes: int) -> Doubles: ...
