from typing import final

import numpy as np
from numpy.typing import NDArray

from mlfast._kernel.gram import ComputedGram
from mlfast._kernel.tiles.points import Points

@final
class CachedGram(ComputedGram):
    def __init__(
        self,
        points: Points,
        error: float,
        width: int,
        threads: int,
        members: NDArray[np.intp],
        capacity: int,
    ) -> None: ...
