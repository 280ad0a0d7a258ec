"""One run of the benchmarks: which cases and peers it covers, and the Markdown that it prints.

Rows are printed as they are measured. A figure that was not measured is NaN, and prints as a dash.
"""

import math
import sys
import warnings
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from bench import data
from bench.measure import Measurement, measure

PEER_MODULES = {
    "imbalanced-learn": "imblearn",
    "CatBoost": "catboost",
    "celer": "celer",
    "glum": "glum",
    "LightGBM": "lightgbm",
    "scikit-learn": "sklearn",
    "intelex": "sklearnex",
    "oneDAL": "daal4py",
}
# A peer is stopped once it has taken this many times as long as mlfast, or as the fastest peer.
PATIENCE, BEHIND = 20, 1.2


@dataclass
class Run:
    """The user's choices, and the results so far."""

    directory: Path | None = None
    patterns: list[str] = field(default_factory=list)
    alone: bool = False
    tables: Path | None = None
    seed: int = 0
    draws: int = 300
    patched: bool = False
    ratios: list[dict] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    _columns: tuple[str, ...] = ()

    def wants(self, case, *sets):
        """Tell whether the filter admits `case` and the public `sets` that it needs are there."""
        if self.patterns and not any(pattern in case for pattern in self.patterns):
            return False
        missing = [name for name in sets if not data.path(self.directory, name)]
        self.notes.update(f"Skipped for want of {data.describe(name)}" for name in missing)
        return not missing

    def load(self, name, **options):
        """Return X and y of a public set."""
        return data.load(data.path(self.directory, name), **options)

    def library(self, peer, submodule=""):
        """Return a peer's module, or None if the peer is left out or not installed."""
        if self.alone:
            return None
        try:
            return import_module(PEER_MODULES[peer] + submodule)
        except ModuleNotFoundError:
            self.notes.add(f"{peer} is not installed: `pip install '.[bench]'` (x86-64)")
            return None

    def peer(self, call, **options):
        """Measure a peer's `call`. That is None when `library` gave None."""
        return measure(call, **options) if call and not self.alone else Measurement()

    def fastest(self, models, X, y, ours, check):
        """Return the name and the measurement of the quickest to fit, of named `models`."""
        name, best, limit = "-", Measurement(), PATIENCE * ours.seconds
        for peer, model in models:
            theirs = self.peer(partial(_fit_quietly, model, X, y), check=check, limit=limit)
            if not theirs.seconds >= best.seconds:
                name, best, limit = peer, theirs, min(limit, BEHIND * theirs.seconds)
        return name, best

    def versus(self, case, ours, peer, theirs, target=None):
        """Keep the ratio of two measurements for the chart, and return their cells."""
        ratio = theirs.seconds / ours.seconds
        if not math.isnan(ratio):
            self.ratios.append({"case": case, "peer": peer, "ratio": ratio})
        return {
            "Case": case,
            "mlfast": duration(ours),
            "Peer": peer,
            "Its time": duration(theirs),
            "Ratio": speedup(ours, theirs),
            "Target": at_least(ratio, target) if target else "-",
        }

    def row(self, cells):
        """Print a row, under a new header if its columns differ from the last row's."""
        if tuple(cells) != self._columns:
            self._columns = tuple(cells)
            print("\n|", " | ".join(cells), "|\n" + "|---" * len(cells) + "|")
        print("|", " | ".join(cells.values()), "|")
        sys.stdout.flush()

    def heading(self, text):
        """Print a heading, which ends the table above it."""
        self._columns = ()
        print(f"\n## {text}")


def _fit_quietly(model, X, y):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y)


def number(value, unit=""):
    """Format `value` to three digits."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def seconds(value):
    """Format a time in the unit that suits it."""
    if value < 1e-3:
        return number(value * 1e6, " µs")
    return number(value * 1e3, " ms") if value < 1 else number(value, " s")


def duration(measurement):
    """Format the time of a measurement."""
    return "> " * measurement.stopped + seconds(measurement.seconds)


def speedup(ours, theirs):
    """Format how many times faster `ours` is."""
    return "> " * theirs.stopped + number(theirs.seconds / ours.seconds, "×")


def memory(measurement, bound=None):
    """Format the peak memory of a measurement, against a bound in MB if there is one."""
    text = number(round(measurement.megabytes, 0), " MB")
    return text if bound is None else _judged(text, measurement.megabytes, bound, f"{bound:,} MB")


def error(value, bound):
    """Format an error against its bound."""
    return "-" if math.isnan(value) else _judged(f"{value:.1e}", value, bound, f"{bound:g}")


def at_least(ratio, target):
    """Format a target for a ratio, and whether it is met."""
    verdict = "" if math.isnan(ratio) else " met" if ratio >= target else " **missed**"
    return f"{target:.3g}×{verdict}"


def at_most(ratio, bound):
    """Format a ratio against its upper bound."""
    return "-" if math.isnan(ratio) else _judged(number(ratio, "×"), ratio, bound, f"{bound:g}×")


def _judged(text, value, bound, bound_text):
    return f"{text} (≤ {bound_text})" if value <= bound else f"{text} (**over {bound_text}**)"
