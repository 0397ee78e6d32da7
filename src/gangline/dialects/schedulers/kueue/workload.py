"""Kueue's Workload, and which job each one is for."""

import dataclasses
from collections.abc import Mapping
from hashlib import sha1
from typing import NamedTuple

from msgspec import field

from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import (
    Condition,
    Conditions,
    Fields,
    Json,
    Kind,
    Metadata,
    Named,
    Object,
    find_condition,
)
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.core.store import Store
from gangline.dialects.pods.marks import Marks
from gangline.dialects.schedulers.kueue.objects import PREFIX, kueue_kind

JOB_UID = PREFIX + "job-uid"
PREBUILT = PREFIX + "prebuilt-workload-name"
REPLACES = PREFIX + "workload-slice-replacement-for"
IN_USE = PREFIX + "resource-in-use"
"""The finalizer that Kueue puts on its Workloads."""
MAIN = "main"
"""The name of a job's only pod set."""
PENDING, READY, RETRY, REJECTED = "Pending", "Ready", "Retry", "Rejected"

_OWN_MANY = ("LeaderWorkerSet",)
_LONGEST_NAME = 253
_HASH_DIGITS = 5


class WorkloadPodSet(Fields):
    """One of a Workload's `spec.podSets`."""

    name: str = MAIN
    count: int = 1
    min_count: int | None = None
    template: Template = field(default_factory=Template)


class WorkloadSpec(Fields):
    """A Workload's `spec`."""

    queue_name: str = ""
    pod_sets: Few[WorkloadPodSet] = ()
    active: bool = True
    priority: int | None = None
    priority_class_ref: Named | None = None
    priority_class_name: str = ""
    maximum_execution_time_seconds: int | None = None

    @property
    def priority_class(self) -> str:
        return self.priority_class_ref.name if self.priority_class_ref else self.priority_class_name


class PodSetAssignment(Fields):
    """One of the `podSetAssignments` of a Workload's admission."""

    name: str = MAIN
    count: int | None = None
    flavors: dict[str, str] = {}
    resource_usage: dict[str, str | int] = {}
    topology_assignment: Json | None = None


class WorkloadAdmission(Fields):
    """A Workload's `status.admission`."""

    cluster_queue: str = ""
    pod_set_assignments: Few[PodSetAssignment] = ()

    @property
    def flavors(self) -> frozenset[str]:
        return frozenset(name for e in self.pod_set_assignments for name in e.flavors.values())


class PodSetUpdate(Marks, omit_defaults=True):
    """What an admission check would have added to the pods of one set."""

    name: str = ""


class CheckState(Fields):
    """One of a Workload's `status.admissionChecks`."""

    name: str
    state: str = PENDING
    message: str = ""
    last_transition_time: str | None = None
    pod_set_updates: Few[PodSetUpdate] | None = None
    requeue_after_seconds: int | None = None
    retry_count: int | None = None


class RequeueState(Fields):
    """A Workload's `status.requeueState`."""

    count: int | None = None
    requeue_at: str | None = None


class ReclaimablePods(Fields):
    """How many pods of one set have succeeded, and need no quota any longer."""

    name: str
    count: int


class WorkloadStatus(Conditions):
    """A Workload's `status`."""

    admission: WorkloadAdmission | None = None
    admission_checks: Few[CheckState] = ()
    requeue_state: RequeueState | None = None
    reclaimable_pods: Few[ReclaimablePods] = ()

    @property
    def reservation(self) -> WorkloadAdmission | None:
        """The admission, while its quota is reserved."""
        return self.admission if self.is_("QuotaReserved") else None

    def condition(self, name: str) -> Condition:
        return find_condition(self.conditions, name) or Condition()

    def check_in(self, *states: str) -> CheckState | None:
        return next((each for each in self.admission_checks if each.state in states), None)


class WorkloadObject(Object):
    """A Workload."""

    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


WORKLOAD = dataclasses.replace(
    kueue_kind("Workload", "workloads", WorkloadObject, namespaced=True),
    is_extra=True,
    by_owner=True,
)


class QueuedJob(NamedTuple):
    """A job in a LocalQueue, as far as its Workload tells of it."""

    namespace: str
    workload: str
    """The name that the job's Workload gets."""
    local_queue: str
    kind: Kind | None
    """The kind of the Workload's owner. None for a group of pods, all of which own it."""
    owner: Metadata
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    pod_priority_class: str = ""
    priority: int = 0
    """The priority that the job's class gives it."""

    @property
    def is_prebuilt(self) -> bool:
        return PREBUILT in self.labels or PREBUILT in self.annotations


def workload_name(kind: Kind, name: str, uid: str, *more: str) -> str:
    """The name that Kueue would give, so that its clients find the Workload and a move keeps it."""
    parts = "\n".join((kind.name, kind.group, name, uid, *more))
    return with_hash(f"{kind.name.lower()}-{name}", parts)


def with_hash(prefix: str, text: str) -> str:
    digest = sha1(text.encode(), usedforsecurity=False).hexdigest()[:_HASH_DIGITS]
    return f"{prefix[: _LONGEST_NAME - _HASH_DIGITS - 1]}-{digest}"


def workloads_of(job: QueuedJob, store: Store) -> list[WorkloadObject]:
    """The job's Workloads, the present one first. An elastic job has had one for each size.

    A Workload of the right name that another object controls is not the job's.
    """
    named = store.get(WORKLOAD, (job.namespace, job.workload), WorkloadObject)
    if named and not (controller := named.metadata.controller):
        return [named]
    if job.is_prebuilt or not job.kind or job.kind.name in _OWN_MANY:
        return [named] if named and controller and controller.uid == job.owner.uid else []
    owned = store.owned_by(WORKLOAD, job.owner)
    found = [each for each in owned if isinstance(each, WorkloadObject)]
    replaced = {each.metadata.annotations.get(REPLACES) for each in found}
    return sorted(found, key=lambda each: (full_name(each) in replaced, -each.metadata.created))


def workload_of(job: QueuedJob, store: Store) -> WorkloadObject | None:
    return next(iter(workloads_of(job, store)), None)


def full_name(workload: Object) -> str:
    return f"{workload.metadata.namespace}/{workload.metadata.name}"
