"""batch/v1 Jobs. A Job's pods are one gang, unless it has more completions than parallelism."""

import math
from collections.abc import Collection
from datetime import datetime

from msgspec import field
from msgspec.structs import replace

from gangline.dialects import keys
from gangline.dialects.dialect import Dialect, Member, checked_size, parse_min_pods
from gangline.dialects.objects import Condition, Fields, Json, Kind, Object, PodObject
from gangline.dialects.store import Store
from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey
from gangline.model.reasons import Inactive

_OVER = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
_TRACKING = "batch.kubernetes.io/job-tracking"
_FOR_NOW, _TIME_UP = "true", "time-limit"


class JobSpec(Fields):
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None


class JobStatus(Fields):
    start_time: datetime | None = None
    active: int = 0
    terminating: int = 0
    succeeded: int = 0
    failed_indexes: str = ""
    conditions: tuple[Condition, ...] = ()


class JobObject(Object):
    spec: JobSpec
    status: JobStatus = field(default_factory=JobStatus)

    @property
    def deadline(self) -> float:
        """Kubernetes counts from when the Job was made or resumed, though its pods may wait."""
        began = self.status.start_time.timestamp() if self.status.start_time else None
        seconds = self.spec.active_deadline_seconds
        return (self.metadata.created if began is None else began) + (seconds or math.inf)

    def is_(self, *states: str) -> bool:
        return any(c.type in states and c.status == "True" for c in self.status.conditions)


JOB = Kind("batch/v1", "Job", "jobs", JobObject)


class Batch(Dialect[JobObject]):
    name = "Job"
    kind = JOB

    def join(self, pod: PodObject) -> tuple[GangKey, str] | None:
        job = pod.metadata.job
        return (GangKey(pod.metadata.namespace, job.name, self.name, job.uid), "") if job else None

    def key(self, owner: Object) -> GangKey:
        return super().key(owner)._replace(uid=owner.metadata.uid)

    def is_sweep(self, owner: JobObject) -> bool:
        more_to_come = (owner.spec.completions or 0) > owner.spec.parallelism
        return more_to_come and keys.MIN_PODS not in owner.metadata.annotations

    def declare(
        self, gang: Gang, owner: JobObject, members: Collection[Member], store: Store
    ) -> Gang:
        spec, status = owner.spec, owner.status
        size = min(spec.parallelism, spec.completions or spec.parallelism)
        asked = {owner.metadata.annotations.get(keys.MIN_PODS)} - {None}
        asked = asked or {member.min_pods for member in members}
        minimum = max((parse_min_pods(text) for text in asked if text is not None), default=size)
        if minimum > size > 0:
            raise InputError(
                f"{keys.MIN_PODS} is {minimum}, but it runs only {size} pods at once; "
                "lower that or raise parallelism",
                value=minimum,
            )
        # Neither an index that failed for good nor a pod of a draining work queue is replaced.
        minimum = checked_size(minimum) - _count_indexes(status.failed_indexes)
        if spec.completions is None and status.succeeded:
            minimum = 1
        state = "finished" if owner.is_(*_OVER) else "suspended" if spec.suspend else None
        return replace(
            gang,
            minimum=max(1, minimum),
            succeeded=status.succeeded,
            blocker=Inactive(state) if state else None,
        )


def suspension(job: JobObject, *, for_good: bool = False) -> Json | None:
    """The patch that stops a Job without spending its retries, marked so that we resume it."""
    if job.spec.suspend or job.is_(*_OVER):
        return None
    return _suspend_patch(job, suspend=True, mark=_TIME_UP if for_good else _FOR_NOW)


def resumption(job: JobObject) -> Json | None:
    """The patch that puts a Job that we suspended back in line, once its pods are gone."""
    if not (mark := job.metadata.annotations.get(keys.SUSPENDED)):
        return None
    stopped = job.is_("Suspended") and not job.status.active and not job.status.terminating
    is_due = not job.spec.suspend or (stopped and mark == _FOR_NOW)
    return _suspend_patch(job, suspend=False, mark=None) if is_due else None


def is_out_of_time(job: JobObject) -> bool:
    return job.spec.suspend and job.metadata.annotations.get(keys.SUSPENDED) == _TIME_UP


def tracking(*, counted: bool) -> Json:
    """Metadata for a strategic patch of a Job's pod. The controller counts a pod's failure only
    while it has this finalizer, and takes it off in the same way before it suspends a Job."""
    return {"finalizers" if counted else "$deleteFromPrimitiveList/finalizers": [_TRACKING]}


def _suspend_patch(job: JobObject, *, suspend: bool, mark: str | None) -> Json:
    return {
        "metadata": {
            "resourceVersion": job.metadata.resource_version,
            "annotations": {keys.SUSPENDED: mark},
        },
        "spec": {"suspend": suspend},
    }


def _count_indexes(ranges: str) -> int:
    """How many indexes a list such as `1,3-5` names."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in bounds)
