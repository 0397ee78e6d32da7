"""A job's earliest start, as people give it to `--begin`."""

import re
from datetime import datetime, timedelta

from gangline.errors import InputError
from gangline.inputs.moments import is_date, parse_date
from gangline.model.quantity import parse_span

_TIME_OF_DAY = re.compile("([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_UNIT = re.compile(r"(?<![a-z])(d|h|m|s)(?:ays?|ours?|in(?:ute)?s?|ec(?:ond)?s?)(?![a-z])")
_DELAY = re.compile(r"(?:[0-9.]+ *[dhms] *)+")
_FORMS = "write it like 18:00, 2027-03-01T18:00, tomorrow, or as a delay like 2h"


def parse_begin(given: str | datetime | timedelta, now: float) -> float:
    """The moment, in seconds since 1970. A date or a time of day with no zone is local."""
    if isinstance(given, datetime):
        return given.timestamp()
    if isinstance(given, timedelta):
        return now + given.total_seconds()
    text, today = given.strip().lower(), datetime.fromtimestamp(now)
    text = {"midnight": "0:00", "noon": "12:00"}.get(text, text)
    if text == "now":
        return now
    if text == "tomorrow":
        return datetime.combine(today.date() + timedelta(days=1), datetime.min.time()).timestamp()
    if clock := _TIME_OF_DAY.fullmatch(text):
        hour, minute, second = (int(each or 0) for each in clock.groups())
        moment = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
        return (moment + timedelta(days=moment <= today)).timestamp()
    delay = _UNIT.sub(r"\1", re.sub(r"^(now *)?\+ *", "", text[:200]))
    try:
        # After "now+", a bare number is seconds, as in Slurm. Alone it could be an hour of the day.
        if _DELAY.fullmatch(delay) or (text.startswith("now") and delay.isdecimal()):
            return now + parse_span(delay)
        if is_date(text):
            return parse_date(given.strip()).timestamp()
    except InputError as error:
        raise InputError(f"--begin: {error}") from error
    raise InputError(f"--begin is {given!r}; {_FORMS}")
