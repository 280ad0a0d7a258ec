from collections.abc import Sequence
from typing import final

from mlfast._data.types import Doubles
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Objective
from mlfast._solvers.small.linear_classifier import SmallLinearClassifier

@final
class SmallClassifier(SmallLinearClassifier):
    def __init__(
        self,
        classes: int,
        positives: Sequence[int] | None,
        objective: Objective,
        control: Control,
        start: tuple[Doubles, Doubles] | None = None,
    ) -> None: ...
