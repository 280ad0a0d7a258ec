"""The labels of a frame's columns. They are compared as text, so that integers count too."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

# How many column names an error lists.
NAMES_SHOWN = 5


def entry_labels(values: Any) -> list[Any] | None:
    """Return the keys of a dict or the index of a pandas object, and None for anything else."""
    if hasattr(values, "iloc"):
        return list(values.index)
    return list(values) if isinstance(values, Mapping) else None


def has_own_labels(values: Any) -> bool:
    """Tell whether a vector has labels other than 0, 1, 2 and so on, which pandas gives to any."""
    labels = entry_labels(values)
    return labels is not None and labels != list(range(len(labels)))


def in_column_order(values: Any, name: str, columns: list[Any] | None) -> Any:
    """Return a value for each of X's `columns`: by name if the values have labels, or as given."""
    labels = entry_labels(values)
    if labels is None:
        return values
    entries = [*values.values()] if isinstance(values, Mapping) else [*values.to_numpy()]
    given = [*map(str, labels)]
    wanted = [*map(str, columns or ())]
    if given == wanted:
        return entries
    if sorted(given) == sorted(set(wanted)) and len(given) == len(wanted):
        by_name = dict(zip(given, entries, strict=True))
        return [by_name[label] for label in wanted]
    if has_own_labels(values):
        check_label_order(given, name, columns)
    return entries


def check_label_order(labels: list[Any], name: str, columns: list[Any] | None) -> None:
    """Refuse a vector with these labels, unless they are X's `columns`, in order."""
    if columns is None:
        raise ValueError(
            f"{name} has labels, but X has no column names to match them with. Pass X as a frame, "
            f"or {name} as an array in the order of the columns."
        )
    check_same_columns(labels, name, columns, "X")


def check_same_columns(
    labels: list[Any] | None, name: str, expected: list[Any] | None, source: str
) -> None:
    """Refuse `name` unless it has the columns of `source`, in order. An array has no labels."""
    if labels is None or expected is None:
        return
    given, wanted = [*map(str, labels)], [*map(str, expected)]
    if given == wanted:
        return
    unseen, missing = sorted({*given} - {*wanted}), sorted({*wanted} - {*given})
    if source == "the fit":  # scikit-learn's estimator checks look for these words
        other = "the fit had"
        titles = (
            "The feature names should match those that were passed during fit.",
            "Feature names unseen at fit time:",
            "Feature names seen at fit time, yet now missing:",
            "Feature names must be in the same order as they were in fit.",
        )
    else:
        other = f"{source} has"
        titles = (
            f"The columns of {name} must match those of {source}.",
            f"Only in {name}:",
            f"Only in {source}:",
            "They must be in the same order.",
        )
    pairs = () if unseen or missing else zip_longest(given, wanted, fillvalue="no column")
    moved = [f"{name} has {now} where {other} {then}" for now, then in pairs if now != then]
    listings = map(_listing, titles[1:], (unseen, missing, moved))
    raise ValueError(titles[0] + "\n" + "".join(listings))


def _listing(title: str, names: list[str]) -> str:
    shown = names if len(names) <= NAMES_SHOWN else [*names[:NAMES_SHOWN], "..."]
    return title + "\n" + "".join(f"- {name}\n" for name in shown) if names else ""
