"""Reads a request for a report of usage, and answers it from `serve`'s history."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gangline.errors import GanglineError, InputError
from gangline.model import replace
from gangline.records.history import History
from gangline.records.validity import is_moment
from gangline.views.pages.use_over_time import Question, UseOverTime, use_in_history
from gangline.views.usage import COLUMNS, Usage, columns_in, usage


def report(
    folder: Path | None, query: Mapping[str, str], namespace: str, *, discreet: bool
) -> Usage:
    """With `discreet`, nothing is quoted from the files, where any namespace's names may be."""
    columns = columns_in(query.get("by", ",".join(COLUMNS)))
    since, until = (_moment(name, query.get(name)) for name in ("since", "until"))
    if since is not None and until is not None and since >= until:
        raise InputError("since is not before until")
    if not folder:
        raise GanglineError("it keeps no history; set `history`, or the chart's `history.enabled`")
    try:
        found = usage(History(folder), since, until, columns, namespace)
    except InputError as error:
        raise GanglineError("its history cannot be read" if discreet else str(error)) from error
    if discreet and found.notes:
        return replace(found, notes=["Part of the history is damaged, and is left out"])
    return found


def past_use(folder: Path, question: Question) -> UseOverTime | None:
    """None if there is no history to read, as on a standby that has never led."""
    with suppress(InputError):
        return use_in_history(History(folder), time.time(), question)
    return None


def _moment(name: str, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if is_moment(moment := float(text)):
            return moment
    raise InputError(f"{name} is no time; give the seconds since 1970")
