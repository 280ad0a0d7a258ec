"""Numbers and dates that a table holds as text, as `read_csv` leaves them.

A format is stored with a model, so its meaning must never change:

| Format | Reads |
|---|---|
| "number" | 1234.5 and 1e-3 |
| "number." | $1,234.50, (12.5) and 12%; with a unit after the point, as in "number. kg", 12.5 kg |
| "number," | The same with a decimal comma: 1.234,50 € |
| "number of days" | 3 days 04:05:06, as seconds |
| "iso" | Dates and times as ISO 8601 writes them |
| Any other | Days in that format of `strptime`, with or without a weekday and a time |

After "naive ", a date's format reads only those with no offset from UTC. After "zoned ", the rest.
"""

import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache, partial

from mlfast._validation.raw_columns import DATE_KINDS, DATES, NUMBERS, ZONED, seconds_of
from mlfast._validation.zones import Reading, tried, zone_of_readings

PLAIN, POINT, COMMA, DURATION = "number", "number.", "number,", "number of days"
DAY_FORMATS = (
    *("iso", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%m-%d-%Y", "%d-%m-%Y", "%Y-%m-%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y-%m", "%m/%Y", "%b-%Y", "%b %Y", "%B %Y"),
)
# The kinds of dates that a format reads, by its first word.
PREFIXES = {"naive ": (DATES,), "zoned ": (ZONED,), "": DATE_KINDS}
# The last are times alone.
DATE_FORMATS = [prefix + name for name in (*DAY_FORMATS, "") for prefix in PREFIXES]

# ONNX's regular expressions read this one alike.
PLAIN_NUMBER = re.compile(r" *[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})? *")
INFINITY = re.compile(r" *[-+]?inf(inity)? *", re.IGNORECASE)
CURRENCIES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|KRW|HKD|SGD|RUB"
SYMBOLS = re.compile(rf"{CURRENCIES}|[A-Z]{{0,2}}\$|Rs\.?|[€£¥₹%\s']")
UNIT = re.compile(r"\D{0,5}[0-9][0-9.,' ]*?( ?[^\d\s.,+:/)-].{0,11})")
DAYS = re.compile(r"(-?[0-9]+) days?,? ?\+?")
WEEKDAY = re.compile(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*\b")
CLOCK = re.compile(
    r"(?:^|[ T])([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?: ?([AaPp])[Mm])?"
    r"(?: ?(GMT|UTC|Z))?(?: ?([-+])([01][0-9]):?([0-5][0-9]))?(?= |$)"
)

# Text with no more values than these is parsed only if all of them can be.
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
    return name in (PLAIN, DURATION, *DATE_FORMATS) or name.startswith((POINT, COMMA))


def kinds_of(name: str) -> tuple[str, ...]:
    """Return the kinds of the values that a format reads."""
    return PREFIXES[_split(name)[0]] if is_date_format(name) else (NUMBERS,)


def zone_of_texts(name: str, texts: list[str]) -> tzinfo:
    return zone_of_readings([*map(_reader_of(name), tried(texts))])


@lru_cache
def parser_of(name: str) -> Callable[[str], float]:
    """Return what reads text in a format, and gives NaN for any other."""
    if name in (PLAIN, DURATION):
        return _plain_number if name == PLAIN else _duration
    if is_date_format(name):
        return partial(_seconds, _reader_of(name), kinds_of(name))
    mark, unit = name[len(PLAIN)], name[len(POINT) :]
    group = "," if mark == "." else "."
    digits = rf"([0-9]+|[0-9]{{1,3}}(\{group}[0-9]{{2,3}})*\{group}[0-9]{{3}})(\{mark}[0-9]+)?"
    return partial(_written_number, re.compile(rf"[-+]?{digits}"), group, unit)


def find_format(texts: list[str]) -> str | None:
    """Return the format in which most of these distinct values are written, if there is one."""
    if len(texts) <= FEW_VALUES:
        return _format_of_few(texts)
    some = texts[:: math.ceil(len(texts) / TRIED_VALUES)]
    most = max(FEW_WORDS, int(WORD_SHARE * len(texts)))
    if sum(len(text) > LONGEST or not _has_digit(text) for text in some) > len(some) // 2:
        return None
    found = None
    for name in (*_number_formats(some), DURATION, *DATE_FORMATS):
        if len(unread(name, some)) <= max(FEW_WORDS, len(some) // 4):
            failures = unread(name, texts)
            if len(failures) <= most:
                found, most = name, len(failures) - 1
                if not any(map(_has_digit, failures)):
                    break
    return found if found is None or _keeps_apart(found, texts) else None


def _format_of_few(texts: list[str]) -> str | None:
    """Two values, or whole numbers of a unit such as "36 months", lose little as levels."""
    if not texts or not unread(PLAIN, texts):
        return PLAIN if texts else None
    if len(texts) <= 2 or not all(map(_has_digit, texts)):
        return None
    for name in (*_number_formats(texts), *DATE_FORMATS[: -len(PREFIXES)]):
        if not unread(name, texts):
            has_unit = not is_date_format(name) and len(name) > len(POINT)
            is_whole = not any(value % 1 for value in map(parser_of(name), texts))
            return None if has_unit and is_whole else name
    return None


def are_padded(texts: list[str]) -> bool:
    """Tell whether all are digits of one length, and some start with 0, as serial numbers do."""
    is_even = len({*map(len, texts)}) == 1 and all(map(str.isdigit, texts))
    return is_even and len(texts) > FEW_VALUES and any(text[0] == "0" for text in texts)


def unread(name: str, texts: list[str]) -> list[str]:
    parse = parser_of(name)
    return [text for text in texts if math.isnan(parse(text))]


def is_written_otherwise(name: str, text: str) -> bool:
    """Tell a value in another format from a word for a gap, or from a new code among plain ones."""
    if name != PLAIN:
        return _has_digit(text)
    return any(not unread(other, [text]) for other in _number_formats([text]))


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _number_formats(texts: list[str]) -> Iterator[str]:
    yield PLAIN
    units = sorted({match[1] for text in texts if (match := UNIT.fullmatch(text.strip()))})
    for unit in ["", *units] if len(units) <= FEW_WORDS else [""]:
        yield POINT + unit
        yield COMMA + unit


def _keeps_apart(name: str, texts: list[str]) -> bool:
    """Tell numbers from long codes, which float64 would merge."""
    values = [value for value in map(parser_of(name), texts) if 2**53 <= abs(value) < math.inf]
    return len({*values}) == len(values)


def _plain_number(text: str) -> float:
    is_number = len(text) <= LONGEST and (PLAIN_NUMBER.fullmatch(text) or INFINITY.fullmatch(text))
    return float(text) if is_number else math.nan


def _written_number(pattern: re.Pattern[str], group: str, unit: str, text: str) -> float:
    bare = SYMBOLS.sub("", text.strip().removesuffix(unit)).replace("\N{MINUS SIGN}", "-")
    if bare.startswith("(") and bare.endswith(")"):  # an accountant's minus
        bare = "-" + bare[1:-1]
    if len(bare) > LONGEST or not pattern.fullmatch(bare):
        return math.nan
    return float(bare.replace(group, "").replace(",", "."))


def _duration(text: str) -> float:
    if len(text) > LONGEST or not (days := DAYS.match(text)):
        return math.nan
    rest, seconds, _ = _without_time(text[days.end() :])
    return math.nan if rest else 86400 * int(days[1]) + seconds


def _split(name: str) -> tuple[str, str]:
    prefix = next(filter(name.startswith, PREFIXES), "")
    return prefix, name.removeprefix(prefix)


def _reader_of(name: str) -> Callable[[str], Reading]:
    _, name = _split(name)
    return _iso_date if name == "iso" else partial(_date, name)


def _seconds(read: Callable[[str], Reading], kinds: tuple[str, ...], text: str) -> float:
    seconds, offset = read(text)
    return seconds if (DATES if offset is None else ZONED) in kinds else math.nan


def _iso_date(text: str) -> Reading:
    bare = text.strip().removesuffix(" UTC")
    try:
        moment = datetime.fromisoformat(bare)
    except ValueError:
        return math.nan, None
    is_utc = moment.tzinfo is None and " UTC" in text
    return seconds_of(moment), timedelta() if is_utc else moment.utcoffset()


def _date(name: str, text: str) -> Reading:
    day, seconds, offset = _without_time(WEEKDAY.sub("", text.strip()).replace(",", " "))
    return _day(name, day) + seconds if ":" in text or day else math.nan, offset


@lru_cache(4096)
def _day(name: str, text: str) -> float:
    try:
        return seconds_of(datetime.strptime(text, name))
    except ValueError:
        return math.nan


def _without_time(text: str) -> tuple[str, float, timedelta | None]:
    """Return the rest of the text, its time as seconds from midnight in UTC, and any offset."""
    if not (clock := CLOCK.search(text)):
        return text.strip(), 0.0, None
    hours, minutes, seconds, half, utc, sign, zone_hours, zone_minutes = clock.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half in "Pp")
    zone = int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes))
    rest = text[: clock.start()] + text[clock.end() :]
    offset = None if utc == sign == "0" else timedelta(minutes=zone)
    return rest.strip(), 60 * (60 * hour + int(minutes) - zone) + float(seconds), offset
