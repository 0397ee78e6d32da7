"""Logs and counts Gangline's own faults, each of which is contained to one object or gang."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gangline.live.process import metrics
from gangline.live.process.log import about
from gangline.model.blockers import InternalError
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

SetAside: TypeAlias = Callable[[str, GangKey, Exception], InternalError]
"""Reports an error at a stage, has the gang wait until it changes, and returns its reason."""


class Fault(NamedTuple):
    """One error, in a form that a child process can send to its parent."""

    stage: str
    subject: str | GangKey
    error: str
    trace: str


_held_back: list[Fault] | None = None


def report(stage: str, subject: str | GangKey, error: Exception) -> None:
    trace = "".join(traceback.format_exception(error)).rstrip()
    publish(Fault(stage, subject, type(error).__name__, trace))


def report_unread(subject: str, error: Exception) -> None:
    report("read", subject, error)


def report_undecided(gang: GangKey, error: Exception) -> None:
    report("decide", gang, error)


def publish(fault: Fault) -> None:
    """Count the fault, and log it unless it only repeats itself."""
    if _held_back is not None:
        _held_back.append(fault)
        return
    metrics.INTERNAL_ERRORS.labels(fault.stage).inc()
    if not (logged := _logged(*fault[:3])):
        logged.append(fault)
        extra = about(fault.subject) if isinstance(fault.subject, GangKey) else None
        message = "an internal error in the %s stage is contained to %s: %s\n%s"
        log.error(message, *fault, extra=extra)


def hold_back() -> list[Fault]:
    """From now on, gather faults in the list that is returned. A child's own counts are lost."""
    global _held_back
    _held_back = []
    return _held_back


@contextmanager
def contained(stage: str, subject: str) -> Iterator[None]:
    """Report an error in the block, and go on after it."""
    try:
        yield
    except Exception as error:
        report(stage, subject, error)


@lru_cache(maxsize=256)
def _logged(stage: str, subject: str | GangKey, error: str) -> list[Fault]:
    return []
