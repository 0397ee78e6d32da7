"""Reads any kind of job for the list of jobs: whether it has ended, when, and of what."""

from contextlib import suppress
from typing import Any

from gangline.dialects.core.objects import Malformed, Object
from gangline.dialects.framework.job import JobDialect, PodSet
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.reader.owners import is_child, is_queued, named_group
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.workload_api import with_group
from gangline.errors import InputError
from gangline.model import replace
from gangline.model.submission import OUT_OF_TIME, JobState, Submission


def submission_of(dialect: JobDialect[Any], job: Object, reader: Reader) -> Submission | None:
    """The job as the list shows it. None for another scheduler's job, or part of a larger job."""
    meta = job.metadata
    if isinstance(job, Malformed) or is_child(meta):
        return None
    sets: tuple[PodSet, ...] = ()
    queue = ""
    with suppress(InputError):  # The job's gang says what is wrong with it.
        outline = dialect.outline(job, reader.store)
        sets, queue = outline.sets, outline.queue
    queued = is_queued(job, reader.store)
    if not (queued or any(reader.serves(each.template.spec.scheduler_name) for each in sets)):
        return None
    pods = sum(each.in_all or each.count for each in sets)
    grouped = any(named_group(with_group(s.template.metadata, s.template.spec)) for s in sets)
    plain = Submission(
        dialect.key(job), meta.created, queue_of(meta) or queue, pods, grouped=grouped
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
