from typing import Any

from numpy.typing import NDArray

from mlfast._data.types import Indices

def number_few_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], Indices] | None: ...
