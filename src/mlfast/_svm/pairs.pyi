from mlfast._svm.machine import Indices
from mlfast._validation import Doubles

def members_by_class(labels: Indices, totals: Doubles) -> tuple[list[int], list[Indices]]: ...
def pose_pair(
    positive: Indices, negative: Indices, totals: Doubles
) -> tuple[Indices, Doubles, Doubles, Doubles]: ...
