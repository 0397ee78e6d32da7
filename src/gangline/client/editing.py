"""Holds, releases and extends a job of any kind, by annotating the object that speaks for it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gangline.client import hints, reading
from gangline.client.finding import Found, find_one
from gangline.client.session import Session, Unanswered
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Kind, Metadata, Object
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.framework.terms import raw_terms_of, readable_terms
from gangline.dialects.jobs.job import JOB, JobObject
from gangline.dialects.registry import DIALECTS, OWNER_KINDS
from gangline.dialects.schedulers.kueue.labels import MOST_SECONDS
from gangline.errors import GanglineError, InputError
from gangline.model.memory import TimeLimits
from gangline.model.quantity import MAX_SECONDS, exact_duration

_LIVE = ("Pending", "Running")
_SERVICES = ("ReplicaSet", "StatefulSet", "DaemonSet")


class Extension(NamedTuple):
    """The result of `extend`."""

    new: float
    """The job's time limit, in seconds."""
    note: str = ""
    """What else its user should know."""


async def hold(session: Session, name: str) -> bool:
    """Keep a job from starting. Returns False if it was held already."""
    job = await find_one(session.client, session.namespace, name)
    if ending := job.ending:
        raise GanglineError(f"{job.name} {ending.in_words}, so there is nothing to hold")
    is_sweep = bool(job.dialect and job.dialect.is_sweep(job.objects[0]))
    live = (pod for pod in job.pods if not pod.metadata.deletion_timestamp)
    if not is_sweep and any(p.spec.node_name and p.status.phase in _LIVE for p in live):
        raise GanglineError(f"{job.name} has started, and only a job that waits can be held")
    if _is_held(job):
        return False
    await _annotate(session, job, keys.HOLD, "true")
    return True


async def release(session: Session, name: str) -> bool:
    """Let a held job start. Returns False if it was not held."""
    job = await find_one(session.client, session.namespace, name)
    if not _is_held(job):
        return False
    # Removing the annotation would not undo one in the pod template.
    await _annotate(session, job, keys.HOLD, "false")
    return True


async def extend(session: Session, name: str, seconds: float, *, in_all: bool = False) -> Extension:
    """Add to a job's time limit or, with `in_all`, raise it to that much."""
    job = await find_one(session.client, session.namespace, name)
    is_timed_out = bool(job.dialect) and is_out_of_time(job.objects[0])
    if (ending := job.ending) and not is_timed_out:
        raise GanglineError(f"{job.name} {ending.in_words}, so there is nothing to extend")
    if any(MOST_SECONDS in meta.labels for level in _levels(job) for meta in level):
        raise GanglineError(f"the label {MOST_SECONDS} limits {job.name}, and cannot be extended")
    limits, note = TimeLimits(""), "It was not checked against its queue's maximum."
    with suppress(Unanswered):
        known_as = job.gang.name if job.gang and job.gang.kind != POD.name else job.name
        limits, note = await reading.time_limits(session, known_as), ""
    terms = readable_terms(*(frozenset(map(raw_terms_of, level)) for level in _levels(job)))
    old = limits.applied_to(terms.time_limit)
    if old > MAX_SECONDS and not (note and in_all):
        unseen = " of its own, and its queue's cannot be seen; give the whole limit with --time"
        raise GanglineError(f"{job.name} has no time limit{unseen if note else ' to extend'}")
    new = seconds if in_all else old + seconds
    if new <= old <= MAX_SECONDS:
        raise InputError(
            f"the time limit of {job.name} is {exact_duration(old)}; give a longer one"
        )
    if new > MAX_SECONDS:
        raise InputError("a time limit can be 300 years at most")
    if limits.most and new > limits.most:
        raise GanglineError(
            f"the time limit of {job.name} is {exact_duration(old)}, and queue {limits.queue} "
            f"allows {exact_duration(limits.most)} at most"
        )
    await _annotate(session, job, keys.TIME_LIMIT, exact_duration(new))
    own = job.objects[0]
    if is_timed_out:
        again = hints.gangline(session.access, "rerun", name)
        note = f"{note} It has stopped already. Start it again with: {again}".strip()
    elif isinstance(own, JobObject) and own.spec.active_deadline_seconds:
        deadline = exact_duration(own.spec.active_deadline_seconds)
        note = f"{note} Its activeDeadlineSeconds still ends it after {deadline}.".strip()
    return Extension(new, note)


def _is_held(job: Found) -> bool:
    marks = (meta.annotations.get(keys.HOLD) for level in _levels(job) for meta in level)
    return next(filter(None, marks), "false").strip().lower() != "false"


def _levels(job: Found) -> Iterator[list[Metadata]]:
    """Where a job's terms may be written, in the order in which they count."""
    yield [item.metadata for _, item in _speakers(job)]
    yield [item.metadata for item in _batch_jobs(job)]
    yield [pod.metadata for pod in job.pods]
    if job.dialect:
        yield [s.template.metadata for s in job.dialect.outline(job.objects[0], job.store).sets]


def _speakers(job: Found) -> list[tuple[Kind, Object]]:
    """The objects whose annotations overrule all others: the gang's owner, its Jobs or its pods."""
    if job.gang and (kind := DIALECTS[job.gang.kind].kind):
        name = job.gang.namespace, DIALECTS[job.gang.kind].owner_name(job.gang)
        if owner := job.store.get(kind, name, Object):
            return [(kind, owner)]
    if job.kind in OWNER_KINDS:
        return [(job.kind, job.objects[0])]
    if jobs := _batch_jobs(job):
        return [(JOB, each) for each in jobs]
    makers = (pod.metadata.controller for pod in job.pods)
    if any(maker and maker.kind in _SERVICES for maker in makers):
        raise InputError(f"{job.name} is a service and not a job; scale it or edit it instead")
    return [(POD, pod) for pod in job.pods if pod.status.phase in _LIVE]


def _batch_jobs(job: Found) -> list[JobObject]:
    names = {(p.metadata.namespace, p.metadata.job.name) for p in job.pods if p.metadata.job}
    return [found for name in sorted(names) if (found := job.store.get(JOB, name, JobObject))]


async def _annotate(session: Session, job: Found, key: str, value: str) -> None:
    for kind, item in _speakers(job):
        # With the UID, a newer job of the same name refuses the patch.
        change = {"metadata": {"uid": item.metadata.uid, "annotations": {key: value}}}
        await session.client.patch(kind.address(item), change)
