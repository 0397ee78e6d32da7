"""Gangline's annotations that keep a job from starting: `after`, `begin` and `hold`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.limits import at_most
from gangline.dialects.core.parsing import is_on
from gangline.errors import InputError
from gangline.model.quantity import LAST_MOMENT, parse_duration
from gangline.model.start_conditions import Begin, Prerequisite, Until

AFTER = {keys.AFTER: Until.SUCCEED, keys.AFTER_ANY: Until.END, keys.AFTER_FAILURE: Until.FAIL}
ANNOTATIONS = (*AFTER, keys.BEGIN, keys.HOLD)

_MOST_JOBS = 500
_JOB = re.compile(r"(?:[A-Za-z0-9.]{1,100}/)?([A-Za-z0-9][-\w.]{0,252})", re.ASCII)


class StartConditions(NamedTuple):
    """What one job's annotations say of when it may start."""

    prerequisites: tuple[Prerequisite, ...] = ()
    begin: Begin | None = None
    is_held: bool = False


NO_CONDITIONS = StartConditions()


def read_start_conditions(notes: Mapping[str, str]) -> StartConditions:
    """Raises InputError."""
    if notes.keys().isdisjoint(ANNOTATIONS):
        return NO_CONDITIONS
    wanted = [
        Prerequisite(name, until)
        for key, until in AFTER.items()
        for name in job_names(notes.get(key, ""), key)
    ]
    for name, until in wanted:
        if until is Until.FAIL and (name, Until.SUCCEED) in wanted:
            raise InputError(f"it needs {name} both to succeed and to fail; choose one", value=name)
    begin = notes.get(keys.BEGIN, "").strip()
    return StartConditions(tuple(wanted), _begin(begin) if begin else None, is_on(notes, keys.HOLD))


def job_names(text: str, source: str) -> list[str]:
    """The names in a list such as `prepare,job/tokenize`. Kinds are dropped."""
    words = text.replace(",", " ").split()
    at_most(_MOST_JOBS, words, f"jobs in {source}")
    names = []
    for word in words:
        if not (found := _JOB.fullmatch(word)):
            raise InputError(
                f"{source} has {word!r}; give names of jobs, with commas between them", value=word
            )
        names.append(found[1])
    return list(dict.fromkeys(names))


def _begin(text: str) -> Begin:
    with suppress(ValueError, OverflowError, InputError):
        if text[-1] in "dhms":
            return Begin(parse_duration(text), is_date=False)
        moment = datetime.fromisoformat(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if "-" in text and 0 <= seconds <= LAST_MOMENT:
            return Begin(seconds)
    raise InputError(
        f"{keys.BEGIN} is {text!r}; write it like 2027-03-01T18:00:00Z, or as a delay like 2h",
        value=text,
    )
