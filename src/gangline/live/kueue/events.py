"""The events that Kueue's clients look for, on a job and on its Workload."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangline.dialects.core.pod_objects import POD
from gangline.dialects.framework.group import Member, eldest
from gangline.dialects.schedulers.kueue.workload import (
    WORKLOAD,
    QueuedJob,
    WorkloadObject,
    WorkloadStatus,
)
from gangline.dialects.status.conditions import Subject
from gangline.model.facts import Pod

_MOST_PODS = 64


class Event(NamedTuple):
    """An event of the type Normal."""

    subject: Subject
    reason: str
    message: str


def created(job: QueuedJob, members: Sequence[Member]) -> Event:
    message = f"Its Workload is {job.namespace}/{job.workload}"
    return Event(_subject(job, members), "CreatedWorkload", message)


def transitions(
    job: QueuedJob | None,
    members: Sequence[Member],
    stopped_pods: Sequence[Pod],
    workload: WorkloadObject,
    status: WorkloadStatus,
) -> Iterator[Event]:
    """The events for a Workload that has just been given this status."""
    meta, before = workload.metadata, workload.status
    own = Subject(WORKLOAD, meta.namespace, meta.name, meta.uid)
    subjects = [_subject(job, members)] if job else []
    if status.admission and status.is_("Admitted") and not before.is_("Admitted"):
        message = f"Admitted by the ClusterQueue {status.admission.cluster_queue}"
        yield Event(own, "Admitted", message)
        yield from (Event(each, "Started", message) for each in subjects)
    if status.is_("Evicted") and before.reservation and not status.reservation:
        evicted = status.condition("Evicted")
        is_preempted = evicted.reason == "Preempted"
        yield Event(
            own, "Preempted" if is_preempted else f"EvictedDueTo{evicted.reason}", evicted.message
        )
        if job and job.kind in (None, POD):
            subjects = [*map(_of_pod, stopped_pods[:_MOST_PODS])]
        yield from (Event(each, "Stopped", evicted.message) for each in subjects)
    if status.is_("Finished") and not before.is_("Finished"):
        message = f"Its Workload {meta.namespace}/{meta.name} is finished"
        yield from (Event(each, "FinishedWorkload", message) for each in subjects)


def _subject(job: QueuedJob, members: Sequence[Member]) -> Subject:
    if job.kind:
        return Subject(job.kind, job.namespace, job.owner.name, job.owner.uid)
    return _of_pod(eldest(members).pod)


def _of_pod(pod: Pod) -> Subject:
    return Subject(POD, pod.namespace, pod.name, pod.uid)
