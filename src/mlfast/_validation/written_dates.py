"""Read dates and durations in text, as seconds.

A format is stored with a model, so its meaning must never change:

| Format | Reads |
|---|---|
| "iso" | Dates and times as ISO 8601 writes them |
| Any other | Days in that format of `strptime`, with or without a weekday and a time; or as "iso" |

After "naive ", a format reads only dates with no offset from UTC. After "zoned ", only the others.
"""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache, partial

from mlfast._validation.raw_columns import DATE_KINDS, DATES, ZONED, seconds_of
from mlfast._validation.zones import Reading, tried, zone_of_readings

LAYOUTS = (
    *("iso", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%m-%d-%Y", "%d-%m-%Y", "%Y-%m-%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y-%m", "%Y/%m", "%m/%Y", "%b-%Y"),
    *("%b %Y", "%B %Y"),
)
# The kinds of dates that a format reads, by its first word.
PREFIXES = {"naive ": (DATES,), "zoned ": (ZONED,), "": DATE_KINDS}
DAY_FORMATS = [prefix + layout for layout in LAYOUTS for prefix in PREFIXES]
TIME_FORMATS = [*PREFIXES]  # of a time alone

DAYS = re.compile(r"(-?[0-9]{1,12}) days?,? ?\+?")
ISO_DAY = re.compile(r" *[0-9]{4}-[0-9]{2}-[0-9]{2}")
HOURS = re.compile(r"([0-9]{1,12}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
THREE_NUMBERS = re.compile(r"\b([0-9]{1,2})[-/]([0-9]{1,2})[-/]([0-9]{2,4})")
TWO_YEARS = re.compile(r"([0-9]{4})[-/]([0-9]{2})")
WEEKDAY = re.compile(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*\b")
CLOCK = re.compile(
    r"(?:^|[ T])([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?: ?([AaPp])[Mm])?"
    r"(?: ?(GMT|UTC|Z))?(?: ?([-+])([01][0-9]):?([0-5][0-9]))?(?= |$)"
)


def date_kinds(name: str) -> tuple[str, ...]:
    return PREFIXES[_split(name)[0]]


def date_parser(name: str) -> Callable[[str], float]:
    return partial(_seconds, _reader_of(name), date_kinds(name))


def day_first_if_monthly(name: str, texts: list[str]) -> str:
    """Take 01/11/2023, 01/12/2023 and 01/01/2024 for months, not for days of two Januaries."""
    swapped = re.sub("%m(.)%d(.%[Yy])", r"%d\1%m\2", name)
    if swapped == name:
        return name
    dates = [found.groups() for found in map(THREE_NUMBERS.search, texts) if found]
    firsts, seconds, years = ({int(date[i]) for date in dates} for i in range(3))
    is_monthly = len(firsts) == 1 and len(years) > 1 and max(seconds) <= 12 and len(seconds) > 1
    return swapped if is_monthly else name


def are_seasons(texts: list[str]) -> bool:
    """Tell 2010/11 and 2011/12 from months."""
    pairs = map(TWO_YEARS.fullmatch, texts)
    follow = (pair and (int(pair[1]) + 1) % 100 == int(pair[2]) for pair in pairs)
    return len(texts) > 1 and all(follow)


def zone_of_texts(name: str, texts: list[str]) -> tzinfo:
    return zone_of_readings([*map(_reader_of(name), tried(texts))])


def duration(text: str) -> float:
    if hours := HOURS.fullmatch(text.strip()):
        return 60 * (60 * int(hours[1]) + int(hours[2])) + float(hours[3])
    if not (days := DAYS.match(text)):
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
    if name and ISO_DAY.match(text) and not math.isnan((iso := _iso_date(text))[0]):
        return iso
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
