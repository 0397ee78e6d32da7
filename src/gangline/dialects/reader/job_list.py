"""Reads any kind of job for the list of jobs: whether it has ended, when, and of what."""

from contextlib import suppress
from typing import Any

from gangline.dialects.core.limits import shortened
from gangline.dialects.core.objects import Malformed, Object
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.users import user_of
from gangline.dialects.framework.job import JobDialect, PodSet
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.native.pods import Lone
from gangline.dialects.pods.pod import read_pod
from gangline.dialects.reader.misspelt import is_misspelt
from gangline.dialects.reader.owners import is_child, is_queued, named_group
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.workload_api import with_group
from gangline.errors import InputError
from gangline.model import replace
from gangline.model.quantity import MAX_AMOUNT
from gangline.model.sizes import milli_of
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
    names = [each.template.spec.scheduler_name for each in sets]
    misspelt = ""
    if not (queued or any(map(reader.serves, names))):
        misspelt = next((name for name in names if is_misspelt(name, reader)), "")
        if not misspelt or dialect.is_over(job):
            return None
    pods = min(sum(max(0, each.in_all or each.count) for each in sets), MAX_AMOUNT)
    grouped = any(named_group(with_group(s.template.metadata, s.template.spec)) for s in sets)
    users = map(user_of, (meta, *(each.template.metadata for each in sets)))
    plain = Submission(
        dialect.key(job),
        meta.created,
        queue_of(meta) or shortened(queue),
        pods,
        grouped=grouped,
        submitter=next(filter(None, users), ""),
        scheduler=misspelt,
    )
    is_off = dialect.is_suspended(job) and not queued
    has_no_pods = not reader.members_of(plain.key)
    if has_no_pods or is_off or dialect.is_over(job) or is_out_of_time(job):
        plain = replace(plain, gpus=min(sum(map(_gpus_of, sets)), MAX_AMOUNT))
    if dialect.is_over(job):
        succeeded, ended, cause = dialect.outcome(job)
        state = JobState.SUCCEEDED if succeeded else JobState.FAILED
        return replace(plain, state=state, ended=ended, cause=cause)
    if is_out_of_time(job):
        ended = dialect.outcome(job).at
        return replace(plain, state=JobState.FAILED, ended=ended, cause=OUT_OF_TIME)
    return replace(plain, state=JobState.SUSPENDED) if is_off else plain


def stray_submission(pod: PodObject, reader: Reader) -> Submission | None:
    """The row for a pod that is in no job, and that waits for a misspelt scheduler."""
    meta, spec = pod.metadata, pod.spec
    if spec.node_name or not is_misspelt(spec.scheduler_name, reader) or is_child(meta):
        return None
    return Submission(
        Lone().key(pod),
        meta.created,
        queue_of(meta),
        pods=1,
        submitter=user_of(meta),
        gpus=min(milli_of(read_pod(pod).shape), MAX_AMOUNT),
        scheduler=spec.scheduler_name,
    )


def _gpus_of(pods: PodSet) -> int:
    """Only a job with no live pods needs this, since the engine counts those of the others."""
    pod = read_pod(PodObject(metadata=pods.template.metadata, spec=pods.template.spec))
    return milli_of(pod.shape) * max(0, pods.in_all or pods.count)
