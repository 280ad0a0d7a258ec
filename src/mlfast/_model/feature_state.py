"""A `FeatureMap` as plain data, and the check of one that was stored."""

from typing import Any

from mlfast._data.dates import PART_PERIODS, Clock, Durations, Sentinels
from mlfast._data.features import FeatureMap, Levels, Waves
from mlfast._model.state import State

PARTS = {"sentinels": Sentinels, "durations": Durations, "waves": Waves, "levels": Levels}


def features_state(features: FeatureMap) -> dict[str, Any]:
    parts = {name: getattr(features, name)._asdict() for name in PARTS}
    return features._asdict() | parts | {"clocks": [clock._asdict() for clock in features.clocks]}


def features_from_state(state: dict[str, Any]) -> FeatureMap:
    parts = {name: kind(**state[name]) for name, kind in PARTS.items()}
    clocks = [Clock(**clock) for clock in state["clocks"]]
    return FeatureMap(**state | parts)._replace(clocks=clocks)


def check_places(state: State, name: str, end: int, count: int | None = None) -> Any:
    places = state.array(name, count, kinds="i")
    state.require(name, ((places >= 0) & (places < end)).all())
    return places


def check_features(state: State, name: str) -> int:
    """Return the number of features."""
    state.fields(name)
    for part in PARTS:
        state.fields(f"{name}.{part}")
    numbers = check_places(state, f"{name}.numbers", state.n)
    dates = check_places(state, f"{name}.dates", len(numbers))
    levels = _check_levels(state, f"{name}.levels")
    features = FeatureMap(
        numbers,
        state.array(f"{name}.fills", len(numbers)),
        check_places(state, f"{name}.gaps", state.n),
        _check_sentinels(state, f"{name}.sentinels", len(numbers) if len(dates) else 0),
        _check_durations(state, f"{name}.durations", len(numbers) if len(dates) else 0),
        dates,
        _check_clocks(state, f"{name}.clocks"),
        check_places(state, f"{name}.calendar", len(PART_PERIODS) * len(dates)),
        _check_waves(state, f"{name}.waves", len(numbers) + len(dates)),
        levels,
        check_places(state, f"{name}.lookups", len(levels.columns)),
        state.array(f"{name}.entries", None),
    )
    state.require(name, len(features.clocks) == len(dates))
    state.require(name, len(features.entries) == features.lookup_sizes.sum())
    return len(features.sources)


def _check_levels(state: State, name: str) -> Levels:
    columns = check_places(state, f"{name}.columns", state.n)
    counts = state.array(f"{name}.counts", len(columns), kinds="i")
    state.require(name, (counts > 0).all())
    return Levels(columns, counts, state.array(f"{name}.codes", sum(counts.tolist()), finite=False))


def _check_sentinels(state: State, name: str, end: int) -> Sentinels:
    places = check_places(state, f"{name}.places", end)
    starts = state.array(f"{name}.starts", len(places), finite=False)
    return Sentinels(places, starts, state.array(f"{name}.ends", len(places), finite=False))


def _check_durations(state: State, name: str, end: int) -> Durations:
    fills = state.array(f"{name}.fills", None)
    starts = check_places(state, f"{name}.starts", end, len(fills))
    return Durations(starts, check_places(state, f"{name}.ends", end, len(fills)), fills)


def _check_clocks(state: State, name: str) -> list[Clock]:
    clocks = []
    for clock in state.instance(name, list):
        state.unchecked[name] = clock
        state.fields(name)
        changes = state.array(f"{name}.changes", None)
        state.require(name, (changes[1:] > changes[:-1]).all())
        clocks.append(Clock(changes, state.array(f"{name}.offsets", len(changes) + 1)))
    return clocks


def _check_waves(state: State, name: str, end: int) -> Waves:
    places = check_places(state, f"{name}.places", end)
    periods = state.array(f"{name}.periods", len(places))
    state.require(name, (periods > 0).all())
    return Waves(places, periods, state.array(f"{name}.shifts", len(places)))
