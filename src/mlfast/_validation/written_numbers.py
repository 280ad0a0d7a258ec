"""Read numbers in text.

A format is stored with a model, so its meaning must never change:

| Format | Reads |
|---|---|
| "number" | 1234.5 and 1e-3 |
| "number." | $1,234.50, (12.5), 12.5- and 12% |
| "number," | The same with a decimal comma: 1.234,50 € and 12,- € |
| "number?" | Either of those, for whole numbers in the hundreds: 1.234 and 1,234 are alike |

The mark is followed by any unit, a bar, and the currencies and percent signs that may appear, as in
"number. kg|" and "number.|$ USD".
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from statistics import median

PLAIN = "number"
MARKED = POINT, COMMA, EITHER = "number.", "number,", "number?"
# While a format is sought, this stands for its signs.
ANY_SIGN = "*"

# ONNX's regular expressions read this one alike.
PLAIN_NUMBER = re.compile(r" *[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})? *")
INFINITY = re.compile(r" *[-+]?inf(inity)? *", re.IGNORECASE)
CURRENCIES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|KRW|HKD|SGD|RUB"
SIGNS = re.compile(rf"{CURRENCIES}|[A-Z]{{0,2}}\$|R[sp]\.?|[€£¥₹%]")
SYMBOLS = re.compile(rf"{SIGNS.pattern}|[\s'\u2019]")
CONTINENTAL = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9])|,[0-9]{1,2}(?![0-9,])")
DECIMALS = re.compile(r"[0-9][.,][0-9]{1,2}(?![0-9,])")
NO_CENTS = re.compile(r"(?<=[0-9][.,])--?$")
MARK = re.compile(r"[0-9][.,][0-9]")
UNIT = re.compile(r"\D{0,5}[0-9][0-9.,' ]*?( ?/? ?[^\d\s.,+:/)\u2019-].{0,11})")
# One number among other text, which no format need read.
AMOUNT = re.compile(
    r"\D{0,5}(0|[1-9][0-9]*)(([.,][0-9]{3})*([.,][0-9]{1,2})?|(:[0-9]{2})+)\D{0,12}"
)
FRACTION = re.compile(r"[0-9][.,:][0-9]")

# Longer text is no number.
LONGEST = 48
# Among more endings than these, none is a unit.
MOST_UNITS = 3
# Fewer whole numbers than these among marked ones may be codes for a gap, such as 999.
FEWEST_BARE = 4


def unit_and_signs(name: str) -> tuple[str, list[str]]:
    unit, _, signs = name[len(POINT) :].rpartition("|")
    return (unit, signs.split()) if name.startswith(MARKED) else ("", [])


def number_parser(name: str) -> Callable[[str], float]:
    if name == PLAIN:
        return _plain_number
    unit, signs = unit_and_signs(name)
    return partial(_written_number, name[len(PLAIN)], unit, None if ANY_SIGN in signs else {*signs})


def number_formats(texts: list[str]) -> Iterator[str]:
    """Yield those in which these may be written."""
    yield PLAIN
    units = sorted({match[1] for text in texts if (match := UNIT.fullmatch(text.strip()))})
    for unit in ["", *units] if len(units) <= MOST_UNITS else [""]:
        yield f"{POINT}{unit}|{ANY_SIGN}"
        yield f"{COMMA}{unit}|{ANY_SIGN}"


def narrowed(name: str, texts: list[str]) -> str:
    """Return the format of these numbers that takes no other sign, nor a decimal mark on trust."""
    unit, _ = unit_and_signs(name)
    signs = {sign for text in texts for sign in SIGNS.findall(text.strip().removesuffix(unit))}
    mark = EITHER if _may_be_continental(name, texts) else name[: len(POINT)]
    return f"{mark}{unit}|{' '.join(sorted(signs))}"


def of_plain_numbers(texts: list[str]) -> str:
    """Return the format of text that reads as plain numbers. Beside 205, 2.008 is thousands."""
    if any(DECIMALS.search(text) for text in texts) or not any(map(MARK.search, texts)):
        return PLAIN
    numbers = [*filter(PLAIN_NUMBER.fullmatch, texts)]
    is_marked = any(map(MARK.search, numbers)) and _may_be_continental(f"{POINT}|", numbers)
    return f"{EITHER}|" if is_marked else PLAIN


def _may_be_continental(name: str, texts: list[str]) -> bool:
    """Tell whole numbers in the hundreds, beside which 1.234 would be over a thousand."""
    either, parse = number_parser(EITHER + name[len(POINT) :]), number_parser(name)
    if not all(either(text) % 1 == 0 and not DECIMALS.search(text) for text in texts):
        return False
    bare = [abs(parse(text)) for text in texts if not MARK.search(text)]
    marked = [abs(parse(text)) for text in texts if MARK.search(text)]
    are_enough = len(bare) >= min(len(marked), FEWEST_BARE)
    return are_enough and median(bare or [0]) >= 10 * max(median(marked or [0]), 10)


def _plain_number(text: str) -> float:
    is_number = len(text) <= LONGEST and (PLAIN_NUMBER.fullmatch(text) or INFINITY.fullmatch(text))
    return float(text) if is_number else math.nan


@lru_cache
def _digits(mark: str, group: str) -> re.Pattern[str]:
    digits = rf"([0-9]+|[0-9]{{1,3}}(\{group}[0-9]{{2,3}})*\{group}[0-9]{{3}})(\{mark}[0-9]+)?"
    return re.compile(rf"[-+]?{digits}")


def _written_number(mark: str, unit: str, signs: set[str] | None, text: str) -> float:
    text = text.strip().removesuffix(unit)
    if signs is not None and not signs.issuperset(SIGNS.findall(text)):
        return math.nan
    bare = SYMBOLS.sub("", text).replace("\N{MINUS SIGN}", "-")
    bare = NO_CENTS.sub("0", bare)
    if mark == EITHER[-1]:
        mark = "," if CONTINENTAL.search(bare) else "."
    group = "," if mark == "." else "."
    if bare.startswith("(") and bare.endswith(")"):  # an accountant's minus
        bare = "-" + bare[1:-1]
    elif bare.endswith("-"):  # a ledger's
        bare = "-" + bare[:-1]
    if len(bare) > LONGEST or not _digits(mark, group).fullmatch(bare):
        return math.nan
    return float(bare.replace(group, "").replace(",", "."))
