"""batch/v1 Jobs. A Job's pods are one gang, unless it has more completions than parallelism."""

import math
import re
from collections.abc import Collection

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Conditions, Fields, Json, Kind, Object, parse_timestamp
from gangline.dialects.core.parsing import checked_size, parse_size
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.job import JobDialect, Outline, PodSet, outlined
from gangline.errors import InputError
from gangline.model.blockers import Inactive
from gangline.model.facts import Gang, Stage
from gangline.model.quantity import bounded_deadline

_TRACKING = "batch.kubernetes.io/job-tracking"
_FEWEST = "kueue.x-k8s.io/job-min-parallelism"
_COMPLETIONS_FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
_MINIMUMS = (keys.MIN_PODS, "kai.scheduler/batch-min-member", VOLCANO_MINIMUM)
_TOGETHER = (keys.REQUIRED_TOPOLOGY, "kai.scheduler/topology-required-placement")

# To these schedulers' users, a Job is no gang unless it says so.
_POD_BY_POD = frozenset({"kai-scheduler", "volcano", "yunikorn"})


class JobSpec(Fields):
    """A batch/v1 Job's `spec`."""

    template: Template = field(default_factory=Template)
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    backoff_limit: int = 6
    active_deadline_seconds: int | None = None

    @property
    def at_once(self) -> int:
        return self.parallelism if self.completions is None else min(self.parallelism, self.in_all)

    @property
    def in_all(self) -> int:
        return self.parallelism if self.completions is None else self.completions


class JobStatus(Conditions):
    """A batch/v1 Job's `status`."""

    start_time: str | None = None
    active: int = 0
    terminating: int = 0
    succeeded: int = 0
    failed_indexes: str = ""


class JobObject(Object):
    """A batch/v1 Job."""

    spec: JobSpec
    status: JobStatus = field(default_factory=JobStatus)

    @property
    def deadline(self) -> float:
        """When Kubernetes ends the Job, counted from creation or resumption even if pods wait."""
        began = parse_timestamp(self.status.start_time)
        seconds = self.spec.active_deadline_seconds
        return (self.metadata.created if began is None else began) + bounded_deadline(seconds)


JOB = Kind("batch/v1", "Job", "jobs", JobObject)


class BatchJob(JobDialect[JobObject]):
    """Reads a batch/v1 Job as one gang, or as a sweep of independent pods."""

    name = "Job"
    kind = JOB

    def outline(self, job: JobObject, store: Store) -> Outline:
        spec = job.spec
        return Outline((PodSet("", spec.template, spec.at_once, in_all=spec.in_all),))

    def is_suspended(self, job: JobObject) -> bool:
        return job.spec.suspend

    def has_stopped(self, job: JobObject) -> bool:
        return job.status.is_("Suspended") and not job.status.active and not job.status.terminating

    def is_over(self, job: JobObject) -> bool:
        return job.status.is_("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")

    def is_sweep(self, owner: JobObject) -> bool:
        if owner.metadata.annotations.get(keys.SWEEP) == "true":
            return True
        more_to_come = (owner.spec.completions or 0) > owner.spec.parallelism
        notes = owner.spec.template.metadata.annotations.keys() & {keys.MIN_PODS, *_TOGETHER}
        return more_to_come and not (
            notes or owner.metadata.annotations.keys() & {*_MINIMUMS, *_TOGETHER}
        )

    def switched(self, job: JobObject, *, suspend: bool, pods: int = 0) -> Json:
        """The patch that suspends or resumes the Job.

        A Job that is admitted in part is made smaller, until it is suspended again.
        """
        notes = job.metadata.annotations
        spec: dict[str, int] = {"suspend": suspend}
        asked = notes.get(keys.PARALLELISM, "")
        if suspend and asked:
            size, note = whole_parallelism(job), None
        elif _FEWEST in notes and 0 < pods < _left(job, job.status.succeeded):
            size, note = pods, asked or str(job.spec.parallelism)
        else:
            return {"spec": spec}
        spec["parallelism"] = size
        if notes.get(_COMPLETIONS_FOLLOW) == "true":
            spec["completions"] = size
        return {"metadata": {"annotations": {keys.PARALLELISM: note}}, "spec": spec}

    def declare(
        self, gang: Gang, owner: JobObject, members: Collection[Member], store: Store
    ) -> Gang:
        if self.is_over(owner):
            return replace(gang, blocker=Inactive("finished"), admission=None)
        if gang.admission:
            return _queued(gang, owner, members, store)
        spec, status = owner.spec, owner.status
        # Neither an index that failed for good nor a pod of a draining work queue is replaced.
        minimum = checked_size(_minimum(owner, members)) - _count_indexes(status.failed_indexes)
        if spec.completions is None and status.succeeded:
            minimum = 1
        return replace(
            gang,
            minimum=max(1, minimum),
            succeeded=status.succeeded,
            blocker=Inactive("suspended") if spec.suspend else None,
        )


def tracking(*, counted: bool) -> Json:
    """Metadata for a strategic patch that adds or removes the tracking finalizer of a Job's pod.

    The Job controller counts a pod's failure only while it has this finalizer, and takes it off in
    the same way before it suspends a Job.
    """
    return {"finalizers" if counted else "$deleteFromPrimitiveList/finalizers": [_TRACKING]}


def runs_uncounted(member: Member, job: JobObject | None) -> bool:
    """Whether the pod runs on without the finalizer: its Job would miss a success, and rerun it."""
    pod = member.pod
    runs_on = job and not (job.spec.suspend or pod.terminating or pod.finished)
    return bool(runs_on) and _TRACKING not in member.meta.finalizers


def _minimum(job: JobObject, members: Collection[Member]) -> int:
    size, notes = job.spec.at_once, job.metadata.annotations
    asked = {(key, notes[key]) for key in _MINIMUMS if key in notes} or {
        (keys.MIN_PODS, text)
        for member in members
        if (text := member.meta.annotations.get(keys.MIN_PODS)) is not None
    }
    if not asked:
        return 1 if job.spec.template.spec.scheduler_name in _POD_BY_POD else size
    minimum, key = max((parse_size(text, key), key) for key, text in asked)
    if minimum > size > 0:
        raise InputError(
            f"{key} is {minimum}, but it runs only {size} pods at once; "
            "lower that or raise parallelism",
            value=minimum,
        )
    return minimum


def _queued(gang: Gang, job: JobObject, members: Collection[Member], store: Store) -> Gang:
    """The gang of a Job that is admitted through a queue.

    The gang keeps its room while pods follow one another, and gives it back as the work runs out.
    """
    succeeded = sum(member.pod.stage is Stage.SUCCEEDED for member in members)
    if not (left := _left(job, max(succeeded, job.status.succeeded))):
        return replace(gang, blocker=Inactive("finished"), admission=None)
    gang = outlined(gang, Outline((PodSet("", job.spec.template, left),)), store)
    fewest = fewest_pods(job, left) if job.spec.suspend else 0
    return replace(gang, counts_since=math.inf, fewest=fewest)


def fewest_pods(job: JobObject, most: int) -> int:
    """How few pods the Job may be admitted with, or 0 if it needs all. May raise InputError."""
    fewest = job.metadata.annotations.get(_FEWEST)
    return min(most, parse_size(fewest, _FEWEST)) if fewest else 0


def whole_parallelism(job: JobObject) -> int:
    """The parallelism that the Job was submitted with, though it be admitted in part."""
    asked = job.metadata.annotations.get(keys.PARALLELISM, "")
    return int(asked) if asked.isdecimal() and len(asked) < 10 else job.spec.parallelism


def _left(job: JobObject, succeeded: int) -> int:
    """How many pods the Job can still run at once, given the work that is left."""
    failed = _count_indexes(job.status.failed_indexes)
    return max(0, min(job.spec.parallelism, job.spec.in_all - succeeded - failed))


def _count_indexes(ranges: str) -> int:
    """How many indexes a list such as `1,3-5` names."""
    bounds = re.findall("([0-9]{1,10})(?:-([0-9]{1,10}))?", ranges)
    return sum(max(0, int(last or first) - int(first) + 1) for first, last in bounds)
