"""Dates and times, as people and spreadsheets spell them."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from dateutil import parser

from gangline.errors import InputError
from gangline.model.quantity import parse_duration

_DAY_AND_MONTH = re.compile(r"(?<![0-9:/.-])([0-9]{1,2})([./-])([0-9]{1,2})\2[0-9]{2,4}")
_DATE = re.compile(r"[0-9]+([./-])[0-9]+\1[0-9]|[A-Za-z]{3}.*[0-9]{2}|[0-9]{8}T")
_PLAIN_ISO = re.compile(r"20[0-9]{2}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}")
_DAY_OF_2000, _DAY_OF_2100 = 36_526, 73_051
_YEARS = range(1970, 2300)


def is_date(text: str) -> bool:
    return len(text) < 64 and bool(_DATE.search(text))


def could_be_day_numbers(numbers: Iterable[float]) -> bool:
    """Whether all could be days since 1900, as a spreadsheet saves dates with no format."""
    return all(_DAY_OF_2000 <= number < _DAY_OF_2100 for number in numbers)


def has_day_and_month(text: str) -> bool:
    """Whether the date begins with its day and month as numbers, in an order yet to be found."""
    return bool(_DAY_AND_MONTH.search(text))


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether these dates put the day before the month, or None if none of them tells.

    A date written with dots is taken to have its day first.
    """
    for found in filter(None, map(_DAY_AND_MONTH.search, texts)):
        if found[2] == "." or max(int(found[1]), int(found[3])) > 12:
            return int(found[3]) <= 12
    return None


def parse_date(text: str, day_first: bool | None = None) -> datetime:
    """Read a date. The result has a time zone only if the text names one."""
    if _PLAIN_ISO.fullmatch(text):  # Long traces have these, and dateutil is slow.
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    numbers = _DAY_AND_MONTH.search(text)
    if numbers and day_first is None and (day_first := day_comes_first([text])) is None:
        if int(numbers[1]) != int(numbers[3]):
            raise InputError(
                f"{text!r} could have its day or its month first; write it like 2026-03-01"
            )
    elif numbers and int(numbers[3 if day_first else 1]) > 12:
        raise InputError(f"{text!r} has its day and month in another order than the other dates")
    # dateutil only warns of a time zone that it does not know, and then leaves the zone out.
    with suppress(ValueError, ArithmeticError, Warning), warnings.catch_warnings(action="error"):
        moment = parser.parse(text, default=datetime.min, dayfirst=bool(numbers and day_first))
        if moment.year in _YEARS:  # A text with no year gets year 1, and so is refused.
            return moment
    raise InputError(f"{text!r} is not a date; write it like 2026-03-01 14:30", value=text)


def seconds_of(moment: datetime) -> float:
    """Seconds since the epoch. No zone means UTC, so that a file means the same everywhere."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_moment(flag: str, text: str, now: float) -> float:
    """A flag's value as a timestamp: a date in local time, or a duration before `now`."""
    try:
        return parse_date(text).timestamp() if is_date(text) else now - parse_duration(text)
    except InputError as error:
        hint = "" if is_date(text) else ", or give a date like 2026-03-01"
        raise InputError(f"{flag}: {error}{hint}") from error
