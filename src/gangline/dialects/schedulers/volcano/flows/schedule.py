"""A CronJob's schedule, with the meaning that Go's robfig/cron gives it."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from gangline.errors import InputError
from gangline.model.quantity import parse_duration

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_EVERY = re.compile(r"@every (([0-9]*\.?[0-9]+(ms|s|m|h))+)")
_RANGE = re.compile(r"(?:[*?]|([0-9]+|[A-Za-z]{3})(?:-([0-9]+|[A-Za-z]{3}))?)(?:/([0-9]+))?")
_BOUNDS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
_ZONE = re.compile(r"\w[-+.\w]{0,13}(/\w[-+.\w]{0,13}){0,3}", re.ASCII)
_LONGEST = 1000


@dataclass(frozen=True, slots=True)
class Calendar:
    """Moments that are named by the fields of a date."""

    expression: str
    """In the form that cronsim reads. It is empty if no date has those fields, as 31 February."""
    zone: tzinfo

    def latest(self, since: float, now: float) -> float:
        """The last moment up to `now`. It is no later than `since` if there has been none."""
        return self._step(math.floor(now) + 1, reverse=True)

    def following(self, since: float, now: float) -> float:
        """The first moment after `now`."""
        return self._step(now, reverse=False)

    def _step(self, start: float, *, reverse: bool) -> float:
        moment = datetime.fromtimestamp(start, self.zone)
        found = self.expression and next(CronSim(self.expression, moment, reverse), None)
        return found.timestamp() if found else -math.inf if reverse else math.inf


@dataclass(frozen=True, slots=True)
class Interval:
    """Moments that are evenly spaced from the last one, `since`."""

    seconds: int

    def latest(self, since: float, now: float) -> float:
        return now - (now - since) % self.seconds

    def following(self, since: float, now: float) -> float:
        return self.latest(since, max(since, now)) + self.seconds


def parse_zone(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    try:
        if _ZONE.fullmatch(name) and not name.lower().startswith("local"):
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    problem = f"invalid timeZone {name!r}; give a name such as Europe/Paris, or leave it out"
    raise InputError(problem, value=name or "timeZone")


def parse_schedule(text: str, zone: tzinfo) -> Calendar | Interval:
    if not text:
        raise InputError("a schedule is required; write it like '0 3 * * *'", value="spec")
    if "TZ" in text:
        raise InputError("a schedule cannot have TZ or CRON_TZ; set timeZone", value=text)
    if len(text) <= _LONGEST and (every := _EVERY.fullmatch(text)):
        return Interval(max(1, int(parse_duration(every[1]))))
    fields = _DESCRIPTORS.get(text, text).split()
    try:
        if len(text) > _LONGEST or len(fields) != len(_BOUNDS):
            raise CronSimError("it needs five fields, or a descriptor such as @hourly")
        minute, hour, day, month, weekday = map(_translated, fields, _BOUNDS)
        _check(f"* * * {month} *")
        _check(f"{minute} {hour} {day} * {weekday}")
    except CronSimError as error:
        problem = f"the schedule {text!r} is not a valid cron expression: {str(error).lower()}"
        raise InputError(problem, value=text) from None
    # A field for seconds turns off Debian's rules for clock changes, which Go does not have.
    expression = f"0 {minute} {hour} {day} {month} {weekday}"
    try:
        _check(expression)
    except CronSimError:  # Each field is sound, so those months lack those days.
        return Calendar("", zone)
    return Calendar(expression, zone)


def _check(expression: str) -> None:
    CronSim(expression, datetime.fromtimestamp(0, UTC))


def _translated(field: str, bounds: tuple[int, int]) -> str:
    """The field with explicit ranges, and a star only where Go sees one.

    That matters for the days: if neither of their two fields is a star, either may match.
    """
    lowest, highest = bounds
    ranges = []
    for term in filter(None, field.split(",")):
        if not (found := _RANGE.fullmatch(term)):
            raise CronSimError(f"{term[:20]!r} is no number, name or range")
        first, last, step = found.groups()
        if any(each and each.isdigit() and int(each) > highest for each in (first, last)):
            raise CronSimError(f"{term[:20]!r} goes past {highest}")
        if first or int(step or 1) != 1:
            last = last or (highest if step else first)
            ranges.append(f"{first or lowest}-{last}/{step or 1}")
        else:
            ranges.append("*")
    if not ranges:
        raise CronSimError("a field is empty")
    return ",".join(sorted(ranges))  # A star sorts first, which is where cronsim looks for it.
