"""Reads any kind of job for the list of jobs: whether it has ended, when, and of what."""

from contextlib import suppress
from typing import Any

from gangline.dialects.core.limits import shortened
from gangline.dialects.core.objects import Malformed, Object
from gangline.dialects.framework.job import JobDialect, PodSet
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.reader.owners import is_child, is_queued, named_group
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.workload_api import with_group
from gangline.errors import InputError
from gangline.model import replace
from gangline.model.quantity import MAX_AMOUNT
from gangline.model.submission import OUT_OF_TIME, JobState, Submission


def submission_of(dialect: JobDialect[Any], job: Object, reader: Reader) -> Submission | None:
    """The job as the list shows it. None for another scheduler's job, or part of a larger job."""
    try:
        return _submission_of(dialect, job, reader)
    except Exception as error:
        fault = reader.store.contain(f"{dialect.name} {dialect.key(job)}", error)
        stand_in = Malformed(metadata=job.metadata, problem=str(fault))
        return _submission_of(dialect, stand_in, reader)


def _submission_of(dialect: JobDialect[Any], job: Object, reader: Reader) -> Submission | None:
    meta = job.metadata
    if is_child(meta):
        return None
    if isinstance(job, Malformed):
        key = dialect.key(job)
        return Submission(key, meta.created, queue_of(meta), 0) if reader.declares(key) else None
    sets: tuple[PodSet, ...] = ()
    queue = ""
    with suppress(InputError):  # The job's gang says what is wrong with it.
        outline = dialect.outline(job, reader.store)
        sets, queue = outline.sets, outline.queue
    queued = is_queued(job, reader.store)
    if not (queued or any(reader.serves(each.template.spec.scheduler_name) for each in sets)):
        return None
    pods = min(sum(max(0, each.in_all or each.count) for each in sets), MAX_AMOUNT)
    grouped = any(named_group(with_group(s.template.metadata, s.template.spec)) for s in sets)
    plain = Submission(
        dialect.key(job), meta.created, queue_of(meta) or shortened(queue), pods, grouped=grouped
    )
    if dialect.is_over(job):
        succeeded, ended, cause = dialect.outcome(job)
        state = JobState.SUCCEEDED if succeeded else JobState.FAILED
        return replace(plain, state=state, ended=ended, cause=cause)
    if is_out_of_time(job):
        ended = dialect.outcome(job).at
        return replace(plain, state=JobState.FAILED, ended=ended, cause=OUT_OF_TIME)
    is_off = dialect.is_suspended(job) and not queued
    return replace(plain, state=JobState.SUSPENDED) if is_off else plain
