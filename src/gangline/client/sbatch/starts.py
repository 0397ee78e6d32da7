"""sbatch's --dependency and --begin, as flags of `gangline run`."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from gangline.errors import InputError
from gangline.inputs.begin import parse_begin

DEPENDENCIES = {"afterok": "after", "afterany": "after_any", "afternotok": "after_failure"}
_NAMED_TIMES = {"today": "now", "elevenses": "11:00", "fika": "15:00", "teatime": "16:00"}
_TIMES = ("%I%p", "%I:%M%p", "%I:%M:%S%p")
_DATES = ("%m/%d/%y", "%m%d%y", "%m/%d/%y-%H:%M", "%m/%d/%y-%H:%M:%S")


def parse_dependency(text: str) -> dict[str, list[str]]:
    """The jobs to wait for, by the field of JobSpec that takes them."""
    if "?" in text:
        raise InputError("a job waits for all that it names, and cannot wait for any one of them")
    fields = defaultdict[str, list[str]](list)
    for part in text.split(","):
        is_typed = ":" in part or part == "singleton"
        kind, *jobs = part.split(":") if is_typed else ("afterany", part)
        if kind not in DEPENDENCIES:
            raise InputError(f"{kind!r} is not supported; use afterok, afterany or afternotok")
        if odd := [job for job in jobs if not re.fullmatch("[a-z][-a-z0-9./]*", job)]:
            raise InputError(
                f"jobs have names here, and {odd[0]!r} is none; write it like afterok:prepare, "
                "or give --after before the script"
            )
        fields[DEPENDENCIES[kind]] += jobs
    return fields


def as_begin(text: str) -> str:
    """sbatch's --begin as `run` takes it, which already knows most of Slurm's forms."""
    word = text.lower().replace(" ", "")
    if weeks := re.fullmatch(r"now\+([0-9]{1,9})weeks?", word):
        return f"{7 * int(weeks[1])}d"
    for form in (*_TIMES, *_DATES):
        with suppress(ValueError):
            moment = datetime.strptime(word, form)
            return (moment.time() if form in _TIMES else moment).isoformat()
    try:
        parse_begin(begin := _NAMED_TIMES.get(word, text), time.time())
    except InputError as error:
        raise InputError(
            f"{text!r} is not a time; write it like now+2hours, 16:00 or 2026-03-01T16:00"
        ) from error
    return begin
