from typing import Any

from numpy.typing import NDArray

def scan_indices(
    starts: NDArray[Any], indices: NDArray[Any], columns: int, n_jobs: int | None
) -> tuple[bool, bool]: ...
