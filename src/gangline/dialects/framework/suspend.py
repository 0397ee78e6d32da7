"""The patches that stop a job without spending its retries, and that start it again."""

from typing import Any

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Object, parse_timestamp, timestamp
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.terms import seconds_used
from gangline.model.decisions import Phase, Progress
from gangline.model.stops import TimeUp


def suspension(
    dialect: JobDialect[Any], job: Object, now: float, *, is_queued: bool, for_good: bool
) -> Json | None:
    """The patch that suspends the job, or None if it is suspended or over already.

    The suspension is marked as ours, unless the job will simply wait to be admitted again.
    """
    if dialect.is_suspended(job) or dialect.is_over(job):
        return None
    mark = None
    if for_good:
        mark = keys.TIME_UP
    elif not is_queued:
        mark = keys.FOR_NOW
    notes: Json = {keys.SUSPENDED: mark}
    if (admitted := parse_timestamp(job.metadata.annotations.get(keys.ADMITTED))) is not None:
        used = seconds_used(job.metadata.annotations) + max(0, now - admitted)
        notes |= {keys.ADMITTED: None, keys.SECONDS_USED: None if for_good else f"{used:.0f}"}
    return _patch(job, notes, dialect.switched(job, suspend=True))


def correction(
    dialect: JobDialect[Any], job: Object, progress: Progress, now: float, *, is_queued: bool
) -> Json | None:
    """The patch, if any, that brings the job in line with the engine, even across a restart."""
    mark = job.metadata.annotations.get(keys.SUSPENDED)
    is_suspended = dialect.is_suspended(job)
    if is_queued and is_suspended and progress.admitted and mark != keys.TIME_UP:
        notes = {keys.ADMITTED: timestamp(now), keys.SUSPENDED: None}
        return _patch(job, notes, dialect.switched(job, suspend=False, pods=progress.admitted))
    if progress.phase is Phase.STOPPING and keys.ADMITTED in job.metadata.annotations:
        for_good = isinstance(progress.reason, TimeUp)
        return suspension(dialect, job, now, is_queued=is_queued, for_good=for_good)
    if mark and not is_suspended and not dialect.is_busy(job):
        return _patch(job, {keys.SUSPENDED: None}, {})
    if mark == keys.FOR_NOW and not is_queued and dialect.has_stopped(job):
        return _patch(job, {keys.SUSPENDED: None}, dialect.switched(job, suspend=False))
    return None


def is_out_of_time(job: Object) -> bool:
    return job.metadata.annotations.get(keys.SUSPENDED) == keys.TIME_UP


def _patch(job: Object, notes: Json, change: Json) -> Json:
    notes = change.get("metadata", {}).get("annotations", {}) | notes
    version = job.metadata.resource_version
    return change | {"metadata": {"resourceVersion": version, "annotations": notes}}
