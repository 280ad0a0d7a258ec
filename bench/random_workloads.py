"""Workloads drawn at random, beside scikit-learn, with the worst first. See --seed."""

import math
import sys
import timeit
import warnings
from dataclasses import replace
from functools import cache, partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy import sparse

import mlfast
from bench.measure import Measurement, measure
from bench.pairs import PAIRS, UNPATCHED
from bench.run import at_least, duration, memory, number, speedup
from bench.workloads import draw_shape, draw_table, in_container

MEAN_TARGET, LEAST_TARGET = 6, 0.9
# A shape is drawn again if the peer would take more nanoseconds. A peer that overruns is stopped.
MOST_WORK, MOST_SECONDS = 1.5e9, 8
# A peak may be so many times the larger of the peer's and the input. Below the floor it is noise.
MEMORY_FACTOR, FLOOR_MEGABYTES = 2, 8
# Our score on the training rows is flagged if it is lower than the peer's by this much.
LOWER_SCORE = 0.02
WARM_UP_ROWS, REPEAT_SECONDS = 60, 0.1


class Outcome(NamedTuple):
    """What a fitted model does with its training rows."""

    seconds: float = math.nan
    score: float = math.nan
    converged: bool = True


class Workload:
    def __init__(self, seed, index):
        self.name = [*PAIRS][index % len(PAIRS)]
        self.pair = PAIRS[self.name]
        self._rng = np.random.default_rng([seed, index])
        self.shape = draw_shape(self._rng, self.pair.target)
        while self._work() > MOST_WORK or not self._is_taken():
            self.shape = draw_shape(self._rng, self.pair.target)
        self.title = f"#{index} {self.name}, {self.shape}"

    def _is_taken(self):
        return self.pair.takes_sparse or self.shape.container != "sparse"

    def _work(self):
        """A sparse value costs as much as several dense ones."""
        shape = self.shape
        values = min(shape.columns, 20 * shape.stored)
        return self.pair.work(shape.rows, values, max(shape.classes, shape.targets))

    def draw(self):
        """Return an array or a sparse matrix, y, and the two models."""
        X, y = draw_table(self._rng, self.shape)
        if self.pair.target == "positive":
            y = np.exp(y.clip(-10, 10) / 2)
        rows = X[:1000].astype(float)
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if "Laplacian" in self.name:
            size = abs(rows - rows.mean(axis=0)).mean(axis=0).sum()
        else:
            size = rows.var(axis=0).sum()
        return X, y, self.pair.make(1 / (size or 1), sparse.issparse(X))

    def time(self, model, X, y, limit=None, patched=False):
        table = cache(partial(in_container, X, self.shape))

        def warm_up():
            """Load the code, so that it does not count as the fit's memory."""
            warnings.simplefilter("ignore")
            if patched:
                mlfast.patch_sklearn()
            table()
            model.fit(
                table()[:WARM_UP_ROWS],
                y[:WARM_UP_ROWS] % 2 if self.shape.classes else y[:WARM_UP_ROWS],
            )

        def check(_):
            if self.pair.method is None:
                return Outcome()
            timer = timeit.Timer(partial(getattr(model, self.pair.method), table()))
            best = timer.timeit(1)
            best = min(best, *timer.repeat(min(int(REPEAT_SECONDS / best) + 1, 100), 1))
            score = model.score(table(), y) if hasattr(model, "score") else math.nan
            return Outcome(best, score, bool(np.all(getattr(model, "converged_", True))))

        def fit():
            return model.fit(table(), y)

        return measure(fit, check=check, before=warm_up, limit=limit, repeat_for=REPEAT_SECONDS)


def main(run):
    results = []
    for index in range(run.draws):
        workload = Workload(run.seed, index)
        if run.wants(workload.title) and not (run.patched and workload.name in UNPATCHED):
            print(workload.title, file=sys.stderr)
            results.append(_compare(run, workload))
    for _, cells in sorted(results, key=lambda result: min(result[0], default=math.inf)):
        run.row(cells)
    for place, stage in enumerate(["Fits and functions", "Predictions and transforms"]):
        if ratios := [found[place] for found, _ in results if len(found) > place]:
            mean, least = geometric_mean(ratios), min(ratios)
            cells = {f"Seed {run.seed}": stage, "Cases": str(len(ratios))}
            target = "" if run.patched else f" ({at_least(mean, MEAN_TARGET)})"
            cells["Geometric mean"] = number(mean, "×") + target
            cells["The worst"] = f"{number(least, '×')} ({at_least(least, LEAST_TARGET)})"
            run.row(cells | {"Losses": str(sum(ratio < LEAST_TARGET for ratio in ratios))})


def _compare(run, workload):
    """Return the ratios of the fit and the prediction, as far as they are known, and the cells."""
    X, y, (our_model, their_model) = workload.draw()
    limit = MOST_SECONDS if run.patched else None  # the patch may leave it to scikit-learn
    ours = workload.time(their_model if run.patched else our_model, X, y, limit, run.patched)
    ours = replace(ours, value=Outcome()) if ours.stopped else ours
    theirs = Measurement() if run.alone else workload.time(their_model, X, y, MOST_SECONDS)
    other = theirs.value if isinstance(theirs.value, Outcome) else Outcome()
    stages = {
        "fit": (ours, theirs),
        "predict": (Measurement(ours.value.seconds), Measurement(other.seconds)),
    }
    cells, known = {"Draw": workload.title}, len(run.ratios)
    for stage, times in stages.items():
        run.versus(f"{workload.title}: {stage}", times[0], "scikit-learn", times[1])
        cells |= {f"Time to {stage}": duration(times[0]), f"Speed to {stage}": speedup(*times)}
    given = sum(part.nbytes for part in (X.data, X.indices)) if sparse.issparse(X) else X.nbytes
    allowed = MEMORY_FACTOR * max((given + y.nbytes) / 1e6, FLOOR_MEGABYTES, theirs.megabytes)
    bound = None if math.isnan(theirs.megabytes) else round(allowed + workload.pair.cache)
    cells |= {"Peak": memory(ours, bound), "Its peak": memory(theirs)}
    remarks = ["**not converged**"] * (not ours.value.converged)
    if ours.value.score < other.score - LOWER_SCORE:
        remarks.append(f"**scores {ours.value.score:.3f} against {other.score:.3f}**")
    elif 0 <= other.score < ours.value.score - LOWER_SCORE:  # a log loss is another measure
        remarks.append(f"it scores {other.score:.3f} against {ours.value.score:.3f}")
    return [row["ratio"] for row in run.ratios[known:]], cells | {"Remarks": ", ".join(remarks)}
