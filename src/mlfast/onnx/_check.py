"""Run a graph beside its model, and say how they differ.

The rows are the sample's and some invented ones, so that even a sample of one row puts the graph
through a batch of different answers. Rows that the model itself refuses prove nothing, and are left
out. Where two classes tie but for rounding, either may win.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from mlfast._data.types import is_sparse
from mlfast.onnx._graph import Ties
from mlfast.onnx._models import predicts_labels
from mlfast.onnx._sample import Sample, take
from mlfast.onnx._session import Session
from mlfast.onnx._steps import last_step

BATCH_ROWS = 100
# mlfast's own graphs keep within this share of the outputs' spread, given float64.
PRECISION = 1e-6
# So do all graphs within this share, with float32 inputs or skl2onnx's float32 constants.
FLOAT32_PRECISION = 1e-3
# Fewer different values than this give only a guess at their spread.
FEWEST_VALUES = 10
# A value's last few bits, in units of its type's epsilon.
LAST_BITS = 45
# Scores come in units of a margin or a logit. One that is this small may be a rounded 0.
NOISE = 1e-9
CANCELLATION = (
    " The model sums huge terms that cancel, so rounding in float64 moves its own answer that "
    "much. Drop any constant column, whose rounding errors a step such as PCA passes on. If two "
    "columns are nearly equal, as a start and an end time are, replace one by their difference. "
    "Otherwise subtract the offset from any column that is far from 0, or strengthen the penalty. "
    "Then fit again."
)
COARSE = (
    " The graph rounds to float32, which is too coarse for the spread of these answers. Give X as "
    "float64. If it is already, or a step needs float32, subtract the offset from the target and "
    "from any column that is far from 0, and fit again."
)
MORE_ROWS = " If that error is small beside the spread of the answers, give more rows in X."

Results = dict[str, NDArray[Any]]


class RuntimeFailure(Exception):
    """The graph does not run, or an output has the wrong shape."""


def trial_rows(model: Any, sample: Sample) -> list[Any]:
    """Return the sample's rows and the invented ones, as far as the model takes them."""
    batches = _accepted(model, sample.rows, sample.invented_rows())
    if not batches:
        error = _error_of(model, sample.invented_rows())
        raise ValueError(f"The model takes no row of X, nor any like them: {error}") from error
    return batches


def _accepted(model: Any, *candidates: Any) -> list[Any]:
    batches = []
    for rows in candidates:
        if _error_of(model, rows) is None:
            batches.append(rows)
        elif good := [i for i in range(rows.shape[0]) if not _error_of(model, take(rows, [i]))]:
            batches.append(take(rows, good))
    return batches


def _error_of(model: Any, rows: Any) -> Exception | None:
    name = next(each for each in ("predict", "transform", "score_samples") if hasattr(model, each))
    try:
        getattr(model, name)(rows)
    except Exception as error:  # any library's step may raise anything
        return error
    return None


class Comparison(NamedTuple):
    """Both sides' results by method, and the rows in which a score is tied but for rounding."""

    wanted: Results
    found: Results
    tied: NDArray[np.bool_]


class Check:
    """A graph beside its model. `methods` are those of the graph's outputs."""

    def __init__(
        self, model: Any, exported: ModelProto, methods: list[str], ties: Ties, sample: Sample
    ) -> None:
        self.model = model
        self.methods = methods
        self.ties = ties
        self.sample = sample
        self.labelled = "predict" in methods and predicts_labels(model)
        with _running():
            self.session = Session(exported)

    def difference(self, batches: list[Any], tolerance: float) -> str | None:
        """Describe the first difference beyond `tolerance` times the values' size, if any."""
        wanted, found, tied = self._compare(batches)
        margins = {
            method: _margins(method, wanted[method], tolerance) for method in self._numeric(wanted)
        }
        for method, right in wanted.items():
            if method in margins:
                same = _close(found[method], right, margins[method])
                same[tied & self.ties.counts_votes] = True
            else:
                same = found[method].astype(object) == right.astype(object)
                same[tied | _tied(self.model, wanted, margins, len(right))] = True
            if not same.all():
                return _mismatch(method, found[method][~same][0], right[~same][0])
        return None

    def imprecision(self) -> str | None:
        """Describe a difference beyond `PRECISION` on the sample's own rows, if any.

        Invented rows have no part in this: their outputs may be 1e12 times those of real ones.
        One row may agree by luck, so it is also tried with its last bits changed.
        """
        own = _accepted(self.model, self.sample.rows)
        if not own or not own[0].shape[0]:
            return None
        batches = own + _accepted(self.model, self.sample.nudged_rows(own[0]))
        wanted, found, tied = self._compare(batches)
        count = own[0].shape[0]
        for method in reversed(self._numeric(wanted)):  # scores first, as they do not saturate
            right = wanted[method].astype(float)
            margins = self._spread_margins(method, wanted[method], count, PRECISION)
            same = _close(found[method], right, margins)
            same[tied & self.ties.counts_votes] = True
            if not same.all():
                place = tuple(np.argwhere(~same)[0])
                fault = _mismatch(method, found[method][place], right[place])
                row = take(own[0], [place[0] % count])  # nudged rows repeat the sample's in turn
                if self._is_rounding(method, row, abs(found[method][place] - right[place])):
                    fault += CANCELLATION + (MORE_ROWS if count < FEWEST_VALUES else "")
                return fault
        return None

    def coarseness(self) -> str | None:
        """Describe a loss to float32 beyond `FLOAT32_PRECISION` on the sample's own rows, if any.

        Scores and probabilities have no offset to hide it, so `difference` is enough for them.
        """
        own = _accepted(self.model, self.sample.rows)
        if self.labelled or not own or not (count := own[0].shape[0]):
            return None
        wanted, found, _ = self._compare(own)
        for method in self._numeric(wanted):
            right = wanted[method]
            margins = self._spread_margins(method, right, count, FLOAT32_PRECISION)
            # One row may fall on a float32 by luck, so the step between those counts too.
            errors = np.maximum(np.abs(found[method] - right), np.spacing(abs(found[method])) / 2)
            if (wrong := errors > margins).any():
                fault = _mismatch(method, float(found[method][wrong][0]), right[wrong][0])
                return fault + COARSE + (MORE_ROWS if count < FEWEST_VALUES else "")
        return None

    def _spread_margins(
        self, method: str, values: NDArray[Any], count: int, precision: float
    ) -> NDArray[Any]:
        """Return a share of the spread of the first `count` values, plus each one's last bits."""
        own = values[:count].astype(float)
        if method == "predict" and len(np.unique(own, axis=0)) == 1:
            # One value cannot tell an offset from a spread. The intercept is a second one, if it
            # is nearer than 0: columns that lie far from 0 can make it of any size.
            step = last_step(self.model)
            for origin in _accepted(step, np.zeros((1, getattr(step, "n_features_in_", 1)))):
                intercept = _dense(step.predict(origin))
                own = np.concatenate([own, intercept * (abs(intercept - own[0]) < abs(own[0]))])
        spread = _spread(method, own)
        epsilon = np.finfo(np.float32 if values.dtype == np.float32 else float).eps
        margins = precision * spread + LAST_BITS * epsilon * np.abs(values.astype(float))
        return np.where(spread <= NOISE, np.inf, margins)

    def _is_rounding(self, method: str, row: Any, error: float) -> bool:
        """Tell whether a row's last bits move the model's own answer by about this much."""
        batches = _accepted(self.model, self.sample.nudged_rows(row))
        answers = [_dense(getattr(self.model, method)(rows)) for rows in batches]
        return any(error <= 10 * np.ptp(each, axis=0).max() for each in answers)

    def _numeric(self, results: Results) -> list[str]:
        return [
            method
            for method, values in results.items()
            if values.dtype.kind in "biuf" and not (self.labelled and method == "predict")
        ]

    def _compare(self, batches: list[Any]) -> Comparison:
        """Run both sides. The graph gets the rows in batches, and then the last one again alone."""
        feeds = [self.sample.feed(rows) for rows in batches]
        feed = {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
        count = sum(rows.shape[0] for rows in batches)
        requests = np.split(np.arange(count), range(BATCH_ROWS, count, BATCH_ROWS))
        requests.append(np.array([count - 1]))
        order = np.concatenate(requests)
        tied = np.zeros(count, bool)
        with _running():
            responses = [
                [*self.session.run({name: x[rows] for name, x in feed.items()}).values()]
                for rows in requests
            ]
            if self.ties.graph is not None:
                (gaps,) = Session(self.ties.graph).run(feed).values()
                tied = gaps.min(axis=1) <= NOISE

        wanted = {}
        found = {}
        for method, parts in zip(self.methods, zip(*responses, strict=True), strict=True):
            right = np.concatenate([_dense(getattr(self.model, method)(rows)) for rows in batches])
            for rows, part in zip(requests, parts, strict=True):
                if part.shape != (shape := right[rows].shape):
                    raise RuntimeFailure(_mismatch(method, f"the shape {part.shape}", shape))
            wanted[method] = right[order]
            found[method] = np.concatenate(parts)
        return Comparison(wanted, found, tied[order])


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a runtime's errors have no common base
        raise RuntimeFailure(f"its graph does not run. {error}") from error


def _mismatch(method: str, found: object, right: object) -> str:
    return f"its graph gives {found} where {method} gives {right}."


def _spread(method: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return each column's standard deviation, or a generous guess if it has few values."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    # A transformer's columns are read together, and some may hold only rounding errors.
    axis = None if method == "transform" else 0
    if len(np.unique(values, axis=0)) >= FEWEST_VALUES:
        return np.asarray(values.std(axis=0).max() if axis is None else values.std(axis=0))
    size = np.abs(values).max(axis=axis)
    if method in ("decision_function", "predict_proba"):
        return np.asarray(np.maximum(size, 1))
    extent = np.ptp(values, axis=0).max() if axis is None else np.ptp(values, axis=0)
    # A few values may lie close together, or near 0, by chance.
    return np.asarray(10 * np.where(extent > NOISE, np.minimum(extent, size), size))


def _dense(result: Any) -> NDArray[Any]:
    """Return an array of numbers, or failing that of text, with the names of its gaps."""
    array = np.asarray(result.toarray() if is_sparse(result) else result)
    if array.dtype.kind != "O":
        return array
    return array.astype(str if any(isinstance(value, str) for value in array.flat) else float)


def _margins(method: str, values: NDArray[Any], tolerance: float) -> NDArray[Any]:
    """Return the error that each value may have: a share of its own size and of its column's."""
    if method == "predict_proba":
        return np.full(values.shape, tolerance)
    sizes = np.abs(np.nan_to_num(values.astype(float), posinf=0, neginf=0))
    # A column of rounding errors has no size of its own.
    least = 1e-3 * min(sizes.max(), 1)
    usual = np.maximum(np.quantile(sizes, 0.75, axis=0), least)
    noise = NOISE if method == "decision_function" else 0.0
    return np.asarray(tolerance * sizes + tolerance * usual + noise)


def _close(found: NDArray[Any], right: NDArray[Any], margins: NDArray[Any]) -> NDArray[np.bool_]:
    right = right.astype(found.dtype)  # what overflows float32 is rightly infinite there
    both_nan = np.isnan(found) & np.isnan(right)
    return np.asarray((found == right) | both_nan | (np.abs(found - right) <= margins))


def _tied(model: Any, wanted: Results, margins: Results, count: int) -> NDArray[np.bool_]:
    """Tell in which rows rounding may decide the label."""
    method = "decision_function" if "decision_function" in margins else "predict_proba"
    if method not in margins:
        return np.zeros(count, bool)
    scores = wanted[method]
    margin = margins[method]
    # A tuned threshold is some training row's own score.
    if (threshold := getattr(last_step(model), "best_threshold_", None)) is not None:
        near = [np.abs(np.abs(wanted[each]) - abs(threshold)) <= margins[each] for each in margins]
        return np.asarray(np.column_stack(near).any(axis=1))
    if scores.ndim == 1:
        return np.asarray(np.abs(scores) <= margin)
    contenders = scores + margin >= (scores - margin).max(axis=1, keepdims=True)
    return np.asarray(contenders.sum(axis=1) > 1)
