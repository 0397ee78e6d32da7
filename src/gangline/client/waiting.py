"""Waits until a job of any kind has ended."""

import asyncio
import math
import time
from contextlib import suppress

from gangline.client import reading
from gangline.client.finding import Found, find
from gangline.client.session import Session, Unanswered
from gangline.client.stories import story_of_gone
from gangline.dialects.native.start_conditions import AFTER
from gangline.errors import ImpossibleError, NotFoundError
from gangline.kube.client import ApiError
from gangline.model.quantity import MAX_SECONDS
from gangline.model.start_conditions import IMPOSSIBLE, JobEnding
from gangline.model.story import STOPS
from gangline.model.submission import JobState
from gangline.views.jobs import Job, row_of_gone
from gangline.views.lookups import Outcome
from gangline.views.story import kind_of

_LONGEST_PAUSE = 3.0
# `serve` hears of a change a moment after the API server shows it, so it is asked several times.
_TRIES, _PAUSE_BETWEEN_TRIES = 8, 0.25
_STUCK_SECONDS = 2.0
_IMPOSSIBLE = tuple(each.__name__ for each in IMPOSSIBLE)


async def wait(session: Session, name: str, timeout: float | None = None) -> Job:
    """The job, once it has succeeded or failed.

    Raises TimeoutError, NotFoundError if it is cancelled, and ImpossibleError if it depends on a
    job that has ended in the wrong way.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    pause, stuck_since = 0.1, math.inf
    while True:
        try:
            job = await find(session.client, session.namespace, name)
            if ending := job.ending:
                return await _final_row(session, job, ending)
            cause = await _why_stuck(session, job)
            stuck_since = min(stuck_since, time.monotonic()) if cause else math.inf
            if time.monotonic() > stuck_since + _STUCK_SECONDS:
                raise ImpossibleError(f"{job.name} cannot start: {cause}")
        except NotFoundError as error:
            return await _as_remembered(session, name.rpartition("/")[2], error)
        except ApiError as error:
            if not error.transient:  # A wait of days must outlast a restart of the API server.
                raise
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"{name} has not ended yet")
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        await asyncio.sleep(min(left, pause))


async def _row(session: Session, name: str, kind: str) -> Job | None:
    """Jobs of several kinds may share a name. With no `kind`, any will do."""
    listed = await reading.jobs(session, session.namespace, MAX_SECONDS)
    return next((job for job in listed.jobs if job.name == name and kind in ("", job.kind)), None)


async def _why_stuck(session: Session, job: Found) -> str:
    depends = any(not AFTER.keys().isdisjoint(each.metadata.annotations) for each in job.objects)
    if not (depends and job.gang and job.waits):
        return ""
    # A job whose pods are in a pod group waits under the group's name. A sweep has its own row.
    key = job.dialect.key(job.objects[0]) if job.dialect else job.gang
    row = await _row(session, key.name, kind_of(key))
    if not row and key != job.gang:
        row = await _row(session, job.gang.name, kind_of(job.gang))
    return row.message if row and row.reason in _IMPOSSIBLE else ""


async def _final_row(session: Session, job: Found, ending: JobEnding) -> Job:
    state = JobState(ending.value)
    kind = kind_of(job.dialect.key(job.objects[0])) if job.dialect else ""
    for _ in range(_TRIES):
        row = await _row(session, job.name, kind)
        if row and row.state is state:
            return row
        await asyncio.sleep(_PAUSE_BETWEEN_TRIES)
    return Job(job.name, session.namespace, kind or job.kind.name, state)


async def _as_remembered(session: Session, name: str, absence: NotFoundError) -> Job:
    """The row of a job that is gone: deleted after it ended, or bare pods that were stopped."""
    known = Outcome()
    with suppress(Unanswered):
        for _ in range(_TRIES):
            known = await reading.outcome(session, name)
            if known.ending or not known.is_known:
                break
            await asyncio.sleep(_PAUSE_BETWEEN_TRIES)
    story = await story_of_gone(session, session.namespace, name)
    row = row_of_gone(story) if story else None
    if known.ending in (JobEnding.SUCCEEDED, JobEnding.FAILED):
        state = JobState(str(known.ending))
        return row if row and row.state is state else Job(name, session.namespace, "", state)
    # Pods that Gangline has stopped count as cancelled to the jobs that depend on them.
    if row and (row.reason in STOPS or not known.is_known):
        return row
    raise NotFoundError(f"{name} {known.ending.in_words}") if known.ending else absence
