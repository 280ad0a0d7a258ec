"""A self-tuning model as nodes: from a table's columns to its codes, features and scores."""

from functools import partial, reduce

import numpy as np

from mlfast._data import dates as calendar
from mlfast._data.dates import Clock
from mlfast._data.features import FeatureMap, Waves
from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles
from mlfast._kernel.formula import RadialKernel
from mlfast._model.terms import JointTerm, Link, TermSum
from mlfast._solvers.widths.embedding import Embedding
from mlfast._validation.raw_columns import DATE_KINDS, TEXT
from mlfast._validation.schema import BLANK, GAP_WORDS, UNSEEN, Schema
from mlfast._validation.written_numbers import PLAIN, PLAIN_NUMBER
from mlfast.onnx._cells import cell_scores
from mlfast.onnx._encoders import find_number
from mlfast.onnx._graph import DOUBLE, INTEGER, Graph, Tensor
from mlfast.onnx._kernels import FEWEST_ROWS, block_rows, kernel_matrix
from mlfast.onnx._scores import scores_of
from mlfast.onnx._table import Column, Table, joined, numbers

# The first opset with regular expressions.
REGEX_OPSET = 20
# The check tries at most this many of a column's levels.
TRIED_LEVELS = 60


def codes_of(graph: Graph, schema: Schema, record: TermSum, table: Table) -> Tensor:
    """Return the matrix of codes. A column that has no feature is not read."""
    used = {*record.features.sources.tolist()}
    levels = dict(zip(record.features.levels.columns.tolist(), _runs(record.features), strict=True))
    codes: Table = []
    for j, column in enumerate(table):
        if j not in used or schema.kinds[j] == BLANK:
            continue
        if schema.kinds[j] == TEXT:
            column = Column(Tensor(_text_codes(graph, schema, j, column), (1,)), 0)
        elif schema.kinds[j] in DATE_KINDS:
            examples = record.landmarks[:TRIED_LEVELS, [*record.features.numbers].index(j)]
            sentinels = record.features.sentinels
            inside = np.where(np.isinf(sentinels.starts), sentinels.ends - 1, sentinels.starts + 1)
            own = inside[record.features.numbers[sentinels.places] == j]
            column.expect_dates(schema.kinds[j], [*examples, *own])
        elif column.is_text:
            column.expect_seconds()
        elif j in levels:
            column.note_levels([*levels[j][np.isfinite(levels[j])][:TRIED_LEVELS], -0.5])
        table[j].note_gap(np.nan)
        codes.append(column)
    if not codes:
        return Tensor(graph.zeros(table[0].tensor.name, len(table)), (len(table),))
    matrix = numbers(graph, codes)
    if len(codes) < len(table):
        is_read = [j in used and kind != BLANK for j, kind in enumerate(schema.kinds)]
        matrix = graph.columns(matrix, np.maximum(np.cumsum(is_read) - 1, 0))
    return Tensor(matrix, (len(table),))


def _runs(features: FeatureMap) -> list[Doubles]:
    _, counts, codes = features.levels
    return np.split(codes, counts.cumsum())[:-1]


def _text_codes(graph: Graph, schema: Schema, j: int, column: Column) -> str:
    column.expect_text()
    name = (column.source or column).tensor.name
    if not column.is_text:
        raise TypeError(f"it was fitted on text in {name}, but the sample has numbers there.")
    x = joined(graph, [column]).name
    if schema.formats[j] is None:
        levels = schema.levels[j]
        column.note_levels([*levels[:TRIED_LEVELS], "an unseen level"])
        gaps = [word for word in GAP_WORDS if word not in levels]
        codes = np.r_[np.arange(len(levels)), [np.nan] * len(gaps), UNSEEN]
        return graph("Gather", codes, graph.find_text([*levels, *gaps], x))
    if schema.formats[j] != PLAIN:
        raise TypeError(
            f"ONNX cannot read the dates or the formatted numbers in the text of {name}. Parse "
            "that column, and fit again."
        )
    graph.opsets[""] = max(graph.opsets[""], REGEX_OPSET)
    is_number = graph("RegexFullMatch", x, pattern=PLAIN_NUMBER.pattern)
    return graph.cast(graph("Where", is_number, x, np.array(["nan"], object)), DOUBLE)


def mean_of(graph: Graph, link: Link, z: str) -> str:
    if link.is_log:
        return graph("Add", graph("Exp", graph.clip(z, -np.inf, np.log(link.high))), link.origin)
    return graph.clip(z, link.low, np.inf)


@scores_of.register
def _sum(record: TermSum, graph: Graph, x: Tensor) -> str:
    def sums(body: Graph, rows: str) -> str:
        F = _features(body, record.features, rows)
        within = body.clip(F, *record.ends)
        parts = [_joint(body, term, record, within) for term in record.terms]
        if len(record.additive.features):
            parts.append(_additive(body, record.additive, F))
        return body("Add", reduce(partial(body, "Add"), parts), record.intercept)

    rows = FEWEST_ROWS if len(record.rows) else block_rows(record.landmarks)
    return graph.in_blocks(x, rows, len(record.intercept), sums)


def _features(graph: Graph, features: FeatureMap, x: str) -> str:
    parts: list[str] = []
    dated: list[str] = []
    if len(features.numbers):
        values, dated = _sentinels_and_durations(
            graph, features, graph.columns(x, features.numbers)
        )
        parts.append(graph("Where", graph.is_nan(values), features.fills, values))
    if len(features.gaps):
        parts.append(graph.cast(graph.is_nan(graph.columns(x, features.gaps)), DOUBLE))
    parts += dated
    dates = zip(features.dates, features.clocks, strict=True)
    local = [_local(graph, clock, graph.columns(parts[0], [j])) for j, clock in dates]
    if len(features.calendar):
        all_parts = _date_parts(graph, graph.side_by_side(local))
        parts.append(graph.columns(graph.side_by_side(all_parts), features.calendar))
    if len(features.waves.places):
        parts.append(_waves(graph, features.waves, graph.side_by_side([parts[0], *local])))
    if len(features.lookups):
        slots = [
            find_number(graph, np.where(np.isinf(run), np.nan, run), graph.columns(x, [j]))
            for j, run in zip(features.levels.columns, _runs(features), strict=True)
        ]
        sizes = features.lookup_sizes
        own = graph.columns(graph.side_by_side(slots), features.lookups)
        parts.append(graph("Gather", features.entries, graph("Add", own, sizes.cumsum() - sizes)))
    return graph.side_by_side(parts)


def _sentinels_and_durations(
    graph: Graph, features: FeatureMap, values: str
) -> tuple[str, list[str]]:
    """Return the numbers with gaps for their sentinels, and those features."""
    sentinels, durations, parts = features.sentinels, features.durations, []
    if len(sentinels.places):
        seconds = graph.columns(values, sentinels.places)
        is_late = graph("GreaterOrEqual", seconds, sentinels.starts)
        flags = graph("And", is_late, graph("Less", seconds, sentinels.ends))
        parts.append(graph.cast(flags, DOUBLE))
        owners = (sentinels.places[:, None] == np.arange(len(features.numbers))).astype(float)
        values = graph("Where", graph.cast(graph("MatMul", parts[0], owners), bool), np.nan, values)
    if len(durations.ends):
        starts, ends = (graph.columns(values, places) for places in durations[:2])
        seconds = graph("Sub", ends, starts)
        parts.append(graph("Where", graph.is_nan(seconds), durations.fills, seconds))
    return values, parts


def _remainder(graph: Graph, x: str, period: Doubles | float) -> str:
    return graph("Sub", x, graph("Mul", graph("Floor", graph("Div", x, period)), period))


def _waves(graph: Graph, waves: Waves, filled: str) -> str:
    along = _remainder(graph, graph.columns(filled, waves.places), waves.periods)
    turns = graph("Add", graph("Div", along, waves.periods), waves.shifts)
    return graph("Abs", graph("Sub", _remainder(graph, turns, 1.0), 0.5))


def _local(graph: Graph, clock: Clock, seconds: str) -> str:
    if not len(clock.changes):
        return graph("Add", seconds, clock.offsets)
    places = graph.search_sorted(clock.changes, seconds)
    return graph("Add", seconds, graph("Gather", clock.offsets, places))


def _date_parts(graph: Graph, seconds: str) -> list[str]:
    def cycle(days: str, shift: float, period: float) -> str:
        return _remainder(graph, graph("Add", days, shift), period)

    days = graph("Floor", graph("Div", seconds, calendar.DAY))
    since_march = cycle(days, calendar.DAYS_SINCE_LEAP, calendar.CYCLE_DAYS)
    return [
        cycle(days, calendar.FIRST_WEEKDAY, 7.0),
        cycle(since_march, calendar.DAYS_TO_MARCH, 365.0),
        graph("Sub", seconds, graph("Mul", days, calendar.DAY)),
    ]


def _additive(graph: Graph, ramps: Ramps, F: str) -> str:
    values = graph.clip(graph.columns(F, ramps.features), ramps.starts, ramps.ends)
    heights = graph("Div", graph("Sub", values, ramps.starts), ramps.ends - ramps.starts)
    return graph("MatMul", heights, ramps.rises)


def _joint(graph: Graph, term: JointTerm, record: TermSum, F: str) -> str:
    kernel, points, theta, intercept, _ = term.expansion(record.landmarks)
    Z = _embed(graph, term.embedding, F)
    sums = graph("Add", graph("MatMul", kernel_matrix(graph, kernel, Z, points), theta), intercept)
    if term.cells is not None:
        assert isinstance(kernel, RadialKernel)
        local = cell_scores(graph, term.cells, kernel, term.embedding(record.rows), Z)
        sums = graph("Add", sums, local)
    return graph("Mul", sums, term.weight)


def _embed(graph: Graph, embedding: Embedding, x: str) -> str:
    """Find each value's segment by counting the knots below it, and follow that segment's line."""
    knots, heights, mixing = embedding
    inner = np.where(knots < knots[:, -1:], knots, np.inf)[:, 1:-1]
    passed = graph("GreaterOrEqual", graph("Reshape", x, [0, 0, 1]), inner)
    segments = graph.reduce("ReduceSum", graph.cast(passed, INTEGER), 2)
    places = graph("Add", segments, np.arange(len(knots)) * (knots.shape[1] - 1))
    lengths = np.diff(knots)
    slopes = np.diff(heights) / np.where(lengths, lengths, 1)
    warped = graph.piecewise_linear(
        x, places, knots[:, :-1].ravel(), heights[:, :-1].ravel(), slopes.ravel()
    )
    return warped if mixing is None else graph("MatMul", warped, mixing)
