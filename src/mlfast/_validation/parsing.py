"""Numbers and dates that a table holds as text, as `read_csv` leaves them.

A format is stored with a model, so its meaning must never change:

| Format | Reads |
|---|---|
| "number" | 1234.5 and 1e-3 |
| "number." | $1,234.50, (12.5) and 12%; with a unit after the point, as in "number. kg", 12.5 kg |
| "number," | The same with a decimal comma: 1.234,50 € |
| "iso" | Dates and times as ISO 8601 writes them |
| Any other | Dates in that format of `strptime` |
"""

import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache, partial

from mlfast._validation.raw_columns import seconds_of

PLAIN = "number"
# ONNX's regular expressions read this one alike.
PLAIN_NUMBER = r" *[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})? *"
SYMBOLS = re.compile(r"[$€£¥₹%\s']")
UNIT = re.compile(r"[0-9]( ?[^\W\d]{1,10}[²³]?)$")
DAYS = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%m-%d-%Y", "%d-%m-%Y", "%Y-%m-%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%Y.%m.%d"),
)
TIMES = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
MONTHS = "%Y-%m", "%m/%Y", "%b-%Y", "%b %Y", "%B %Y"
CLOCKS = "%H:%M", "%H:%M:%S"
DATE_FORMATS = "iso", *(day + time for day in DAYS for time in TIMES), *MONTHS, *CLOCKS

# Text with no more values than these loses nothing as levels, so only plain numbers are parsed.
FEW_VALUES = 12
# Beside that many values, these may be words for a gap: a few, or a share of the distinct values.
FEW_WORDS, WORD_SHARE = 3, 0.1
# A format is tried on this many values before all of them, and may fail on a quarter of those.
TRIED_VALUES = 24
# Longer text is no number or date.
LONGEST = 48


def is_date_format(name: str) -> bool:
    return not name.startswith(PLAIN)


def is_format(name: object) -> bool:
    if not isinstance(name, str):
        return False
    return name in (PLAIN, *DATE_FORMATS) or name.startswith(("number.", "number,"))


@lru_cache
def parser_of(name: str) -> Callable[[str], float]:
    """Return what reads text in a format, and gives NaN for any other."""
    if name == PLAIN:
        return partial(_plain_number, re.compile(PLAIN_NUMBER))
    if is_date_format(name):
        return partial(_date, name)
    mark, unit = name[len(PLAIN)], name[len(PLAIN) + 1 :]
    group = "," if mark == "." else "."
    digits = rf"([0-9]+|[0-9]{{1,3}}(\{group}[0-9]{{2,3}})*\{group}[0-9]{{3}})(\{mark}[0-9]+)?"
    return partial(_written_number, re.compile(rf"[-+]?{digits}"), group, unit)


def find_format(texts: list[str]) -> str | None:
    """Return the format in which most of these distinct values are written, if there is one."""
    if len(texts) <= FEW_VALUES:
        return PLAIN if texts and not _failures(PLAIN, texts) else None
    tried = texts[:: math.ceil(len(texts) / TRIED_VALUES)]
    most = max(FEW_WORDS, int(WORD_SHARE * len(texts)))
    if sum(len(text) > LONGEST or not has_digit(text) for text in tried) > len(tried) // 2:
        return None
    found = None
    for name in _candidates(tried):
        if _failures(name, tried) <= max(FEW_WORDS, len(tried) // 4):
            failures = _failures(name, texts)
            if failures <= most:
                found, most = name, failures - 1
            if most < 0:
                break
    return found if found and _keeps_apart(found, texts) else None


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _candidates(texts: list[str]) -> Iterator[str]:
    yield PLAIN
    units = sorted({match[1] for text in texts if (match := UNIT.search(text))})
    for unit in ["", *units] if len(units) <= FEW_WORDS else [""]:
        yield f"{PLAIN}.{unit}"
        yield f"{PLAIN},{unit}"
    if any(len(re.findall("[0-9]+|[A-Za-z]{3}", text)) > 1 for text in texts):
        # `strptime` is slow to change its format, so those with other separators are passed over.
        marks = {mark for text in texts for mark in re.findall("[-/.:, ]", text)}
        yield from (name for name in DATE_FORMATS if {*re.findall("[-/.:, ]", name)} <= marks)


def _failures(name: str, texts: list[str]) -> int:
    return sum(map(math.isnan, map(parser_of(name), texts)))


def _keeps_apart(name: str, texts: list[str]) -> bool:
    """Tell numbers from long codes, which float64 would merge."""
    values = [value for value in map(parser_of(name), texts) if abs(value) >= 2**53]
    return len({*values}) == len(values)


def _plain_number(pattern: re.Pattern[str], text: str) -> float:
    return float(text) if len(text) <= LONGEST and pattern.fullmatch(text) else math.nan


def _written_number(pattern: re.Pattern[str], group: str, unit: str, text: str) -> float:
    bare = SYMBOLS.sub("", text.strip().removesuffix(unit))
    if bare.startswith("(") and bare.endswith(")"):  # an accountant's minus
        bare = "-" + bare[1:-1]
    if len(bare) > LONGEST or not pattern.fullmatch(bare):
        return math.nan
    return float(bare.replace(group, "").replace(",", "."))


def _date(name: str, text: str) -> float:
    text = text.strip()
    try:
        if name == "iso":
            return seconds_of(datetime.fromisoformat(text.removesuffix(" UTC")))
        return seconds_of(datetime.strptime(text, name))
    except ValueError:
        return math.nan
