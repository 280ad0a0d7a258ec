"""Find the format of numbers or dates that a table holds as text, as `read_csv` leaves them."""

import math
import re
from collections.abc import Callable
from functools import lru_cache

from mlfast._validation.raw_columns import NUMBERS
from mlfast._validation.written_dates import (
    DAY_FORMATS,
    TIME_FORMATS,
    are_seasons,
    date_kinds,
    date_parser,
    day_first_if_monthly,
    duration,
)
from mlfast._validation.written_numbers import (
    AMOUNT,
    FRACTION,
    LONGEST,
    MARKED,
    PLAIN,
    narrowed,
    number_formats,
    number_parser,
    of_plain_numbers,
    unit_and_signs,
)

# The format of "3 days 04:05:06" and "76:05:06". Each other is that of a written number or date.
DURATION = "number of days"
OTHER_FORMATS = DURATION, *DAY_FORMATS, *TIME_FORMATS
# Such days are plain numbers too.
BASIC_DAY, BASIC_FORMAT = re.compile(r"(19|20)[0-9]{6}"), "naive iso"
# One of these that is no day, such as 00000000, is a gap among them.
EIGHT_DIGITS = re.compile(r"[0-9]{8}")

# Text with no more values than these is parsed only if all of them can be.
FEW_VALUES = 12
# Beside that many values, these may be words for a gap: a few, or a share of the distinct values.
FEW_WORDS, WORD_SHARE = 3, 0.1
# A format is tried on this many values before all of them, and may fail on a quarter of those.
TRIED_VALUES = 24
# Among so many rows, amounts take over this share of distinct values, and some have a decimal mark.
TRIED_AMOUNTS, DISTINCT_SHARE, MARKED_SHARE = 200, 0.6, 0.1


def is_date_format(name: str) -> bool:
    return not name.startswith(PLAIN)


def is_format(name: object) -> bool:
    if not isinstance(name, str):
        return False
    return name in (PLAIN, *OTHER_FORMATS) or (name.startswith(MARKED) and "|" in name)


def kinds_of(name: str) -> tuple[str, ...]:
    """Return the kinds of the values that a format reads."""
    return date_kinds(name) if is_date_format(name) else (NUMBERS,)


@lru_cache
def parser_of(name: str) -> Callable[[str], float]:
    """Return what reads text in a format, and gives NaN for any other."""
    if name == DURATION:
        return duration
    return date_parser(name) if is_date_format(name) else number_parser(name)


def find_format(texts: list[str], likeliest: str | None = None) -> str | None:
    """Return the format in which most of these distinct values are written, if there is one.

    The `likeliest` is taken unless the values speak against it.
    """
    if are_seasons(texts):
        return None
    name = _format_of_few(texts) if len(texts) <= FEW_VALUES else _format_of_many(texts)
    if name is not None:
        name = day_first_if_monthly(name, texts)
    if likeliest and _serves_as_well(likeliest, name, texts):
        return likeliest
    return name and _narrowed(name, texts)


def _narrowed(name: str, texts: list[str]) -> str:
    if name == PLAIN:
        return of_plain_numbers(texts)
    if not name.startswith(MARKED):
        return name
    return narrowed(name, [*{*texts} - {*unread(name, texts)}])


def _serves_as_well(name: str, other: str | None, texts: list[str]) -> bool:
    """A format of several currencies does not serve one, since each may have marks of its own."""
    failures = unread(name, texts)
    allowed = sum(map(_has_digit, unread(other, texts))) if other else 0
    if len(failures) == len(texts) or sum(map(_has_digit, failures)) > allowed:
        return False
    return unit_and_signs(name) == unit_and_signs(_narrowed(name, texts))


def _format_of_many(texts: list[str]) -> str | None:
    some = missed = _some_of(texts)
    most = max(FEW_WORDS, int(WORD_SHARE * len(texts)))
    if sum(len(text) > LONGEST or not _has_digit(text) for text in some) > len(some) // 2:
        return None
    are_days = sum(bool(BASIC_DAY.fullmatch(text)) for text in some) > len(some) // 2
    if are_days and len(unread(BASIC_FORMAT, texts)) <= most:
        return BASIC_FORMAT
    found = None
    for name in (*number_formats(some), *OTHER_FORMATS):
        # A pass over all values is slow, so a format must read one that the last pass did not.
        is_likely = len(unread(name, some)) <= max(FEW_WORDS, len(some) // 4)
        if is_likely and len(unread(name, missed)) < len(missed):
            failures = unread(name, texts)
            missed = _some_of([*filter(_has_digit, failures)])
            if len(failures) <= most:
                found, most = name, len(failures) - 1
            if not missed:
                break
    return found if found is None or _keeps_apart(found, texts) else None


def _some_of(texts: list[str]) -> list[str]:
    return texts[:: math.ceil(len(texts) / TRIED_VALUES) or 1]


def _format_of_few(texts: list[str]) -> str | None:
    """Two values, or whole numbers of a unit such as "36 months", lose little as levels."""
    if not texts or not unread(PLAIN, texts):
        return PLAIN if texts else None
    if len(texts) <= 2 or not all(map(_has_digit, texts)):
        return None
    for name in (*number_formats(texts), *DAY_FORMATS):
        if not unread(name, texts):
            unit, _ = unit_and_signs(name)
            is_whole = not any(value % 1 for value in map(parser_of(name), texts))
            return None if unit and is_whole else name
    return None


def are_padded(texts: list[str]) -> bool:
    """Tell whether all are digits of one length, and some start with 0, as serial numbers do."""
    is_even = len({*map(len, texts)}) == 1 and all(map(str.isdigit, texts))
    return is_even and len(texts) > FEW_VALUES and any(text[0] == "0" for text in texts)


def unparsed_amount(texts: list[str | None]) -> str | None:
    """Return an example, if a column with no format looks like amounts, and not like codes."""
    some = [text for text in texts[:: len(texts) // TRIED_AMOUNTS + 1] if text]
    amounts = sorted({text for text in some if AMOUNT.fullmatch(text)})
    marked = [*filter(FRACTION.search, amounts)]
    are_many = len(amounts) > max(FEW_VALUES, DISTINCT_SHARE * len(some))
    return marked[0] if are_many and len(marked) > MARKED_SHARE * len(amounts) else None


def unread(name: str, texts: list[str]) -> list[str]:
    parse = parser_of(name)
    return [text for text in texts if math.isnan(parse(text))]


def is_written_otherwise(name: str, text: str) -> bool:
    """Tell a value in another format from a word for a gap, or from a new code among plain ones."""
    if name != PLAIN:
        return _has_digit(text) and not (name == BASIC_FORMAT and EIGHT_DIGITS.fullmatch(text))
    return any(not unread(other, [text]) for other in number_formats([text]))


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _keeps_apart(name: str, texts: list[str]) -> bool:
    """Tell numbers from long codes, which float64 would merge."""
    values = [value for value in map(parser_of(name), texts) if 2**53 <= abs(value) < math.inf]
    return len({*values}) == len(values)
