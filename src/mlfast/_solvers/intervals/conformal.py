"""The distribution of signed errors over their scales, by the size of the prediction.

This is a conformal predictive system (Vovk, Shen, Manokhin and Xie 2019) with soft segments. A new
error is as likely to fall in any of the n + 1 gaps that n errors leave, so each tail is found
apart, and nothing is assumed of its shape.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mlfast._data.types import Doubles, Indices

# A segment has about this many independent rows, and borrows the weight of these from all.
SEGMENT_ROWS, BORROWED_ROWS = 200, 20
MOST_SEGMENTS = 10
MOST_SCORES = 1000
# The drift between so many periods, times this, is added to the scores' standard deviation.
PERIODS, DRIFT = 4, 0.8


class ScoreTable(NamedTuple):
    """Around the prediction `centres[s]`, the share `levels[s, i]` of the scores is below score i.

    Attributes
    ----------
    piles : each segment's shares of targets at their lower and upper bounds
    deviations : each segment's root mean square of the errors in y, over their scales in y
    least_tail : the smallest share of either tail that the rows could show
    """

    centres: Doubles
    levels: Doubles
    scores: Doubles
    piles: Doubles
    deviations: Doubles
    least_tail: float

    def quantile(self, means: Doubles, level: float) -> Doubles:
        """With no scores, nothing bounds an error."""
        if not len(self.scores):
            return np.full(len(means), 0 if level == 0.5 else np.copysign(np.inf, level - 0.5))
        found = [_score_at(level, levels, self.scores) for levels in self.levels]
        return np.asarray(np.interp(means, self.centres, found))

    def pile(self, means: Doubles, side: int) -> Doubles:
        return np.asarray(np.interp(means, self.centres, self.piles[:, side]))

    def widened(self, deviation: float) -> ScoreTable:
        levels = self.levels.mean(axis=0)
        return self._replace(scores=self.scores + deviation * ndtri(levels))

    def deviation(self, means: Doubles) -> Doubles:
        return np.asarray(np.interp(means, self.centres, self.deviations))


def _score_at(level: float, levels: Doubles, scores: Doubles) -> float:
    """Beyond the evidence, a tail is taken to be normal."""
    if levels[0] <= level <= levels[-1]:
        return float(np.interp(level, levels, scores))
    end = 0 if level < levels[0] else -1
    median = np.interp(0.5, levels, scores)
    known = ndtri(levels[end])
    return float(median + (scores[end] - median) * (ndtri(level) / known if known else 1))


def fit_scores(
    scores: Doubles,
    ratios: Doubles,
    means: Doubles,
    widths: Doubles,
    weights: Doubles,
    groups: Indices,
    at_bounds: NDArray[np.bool_],
) -> ScoreTable:
    """`widths` are the rows' scales in y, and `ratios` their errors in y over those."""
    if not len(scores):
        levels, piles = np.empty((1, 0)), np.zeros((1, 2))
        return ScoreTable(np.zeros(1), levels, scores, piles, np.full(1, np.inf), 0.5)
    order = scores.argsort(kind="stable")
    scores, ratios, means, widths = scores[order], ratios[order], means[order], widths[order]
    shares = weights[order] / weights.sum()
    inflation = design_effect(scores, shares, groups[order])
    rows = 1 / (inflation * np.square(shares).sum())
    centres = _centres(means, widths, shares, int(np.clip(rows // SEGMENT_ROWS, 1, MOST_SEGMENTS)))
    # Scores are thinned in the middle, and hardly at all in the tails.
    kept = np.sin(np.linspace(0, np.pi / 2, MOST_SCORES)) ** 2 * (len(scores) - 1)
    kept = np.unique(kept.round().astype(np.intp))
    largest = abs(ratios).max() or 1
    levels, deviations = np.empty((len(centres), len(kept))), np.empty(len(centres))
    piles = np.empty((len(centres), 2))
    for segment, peak in enumerate(np.eye(len(centres))):
        own = shares * np.interp(means, centres, peak)
        piles[segment] = np.average(at_bounds[order], axis=0, weights=own)
        own += shares * BORROWED_ROWS / rows
        own /= own.sum()
        unseen = inflation * np.square(own).sum()
        levels[segment] = ((own.cumsum() - own / 2 + unseen / 2) / (1 + unseen))[kept]
        deviations[segment] = largest * np.sqrt((own * np.square(ratios / largest)).sum())
    rising = np.maximum.accumulate(levels, axis=1)
    return ScoreTable(centres, rising, scores[kept], piles, deviations, float(1 / (rows + 1)))


def drift(scores: Doubles, times: Doubles) -> float:
    """Return how far the scores' level may move by the next period, beyond what chance explains."""
    ordered = scores[times.argsort(kind="stable")].clip(*np.quantile(scores, [0.05, 0.95]))
    unit = abs(ordered).max() or 1
    levels = [period.mean() for period in np.array_split(ordered / unit, PERIODS)]
    variance = np.var(levels, ddof=1) - (ordered / unit).var() * PERIODS / len(scores)
    return float(DRIFT * unit * np.sqrt(max(variance, 0)))


def design_effect(values: Doubles, weights: Doubles, groups: Indices) -> float:
    """Return how many of these rows say as much of the values as one would alone (Kish 1965)."""
    order = values.argsort(kind="stable")
    shares = weights[order] / weights.sum()
    ranks = shares * (shares.cumsum() - shares / 2 - 0.5)
    by_group = np.bincount(groups[order], ranks)
    return max(float(np.square(by_group).sum() / (np.square(ranks).sum() or 1)), 1)


def _centres(means: Doubles, widths: Doubles, shares: Doubles, count: int) -> Doubles:
    """Segments are narrower where the errors are large, as those rows' misses cost the most."""
    order = means.argsort(kind="stable")
    costs = shares * (widths / widths.max())
    masses = (shares + costs / costs.sum())[order] / 2
    places = masses.cumsum().searchsorted((np.arange(count) + 0.5) / count)
    return np.unique(means[order[places]])
