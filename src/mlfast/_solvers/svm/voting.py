"""From a decision for each pair of classes to a score for each class.

The columns of z are the pairs (0, 1), (0, 2), … (1, 2), …, and a positive one favours the first.
"""

import math
from collections.abc import Iterator

import numpy as np

from mlfast._data.types import Doubles
from mlfast._solvers.svm.tally import count_votes


def votes(z: Doubles) -> Doubles:
    """Count the pairs that each class wins."""
    return count_votes(z, _class_count(z))


def one_against_rest(z: Doubles) -> Doubles:
    """Return the votes, with ties broken by the sum of the decisions, as scikit-learn does."""
    total = np.zeros((_class_count(z), len(z)))
    for i, against_later in _by_first_class(z):
        total[i] += against_later.sum(axis=0)
        total[i + 1 :] -= against_later
    return votes(z) + (total / (3 * (abs(total) + 1))).T


def margins(z: Doubles) -> Doubles:
    """Return each class's decision against its strongest rival."""
    if z.shape[1] == 1:  # a lone pair has the opposite sign
        return np.concatenate([-z, z], axis=1)
    worst = np.full((_class_count(z), len(z)), np.inf)
    for i, against_later in _by_first_class(z):
        np.minimum(worst[i], against_later.min(axis=0), out=worst[i])
        np.minimum(worst[i + 1 :], -against_later, out=worst[i + 1 :])
    return worst.T


def _class_count(z: Doubles) -> int:
    return math.isqrt(2 * z.shape[1]) + 1


def _by_first_class(z: Doubles) -> Iterator[tuple[int, Doubles]]:
    classes = _class_count(z)
    pairs = np.ascontiguousarray(z.T)
    start = 0
    for i in range(classes - 1):
        yield i, pairs[start : start + classes - 1 - i]
        start += classes - 1 - i
