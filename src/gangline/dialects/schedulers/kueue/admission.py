"""What a Workload decides for its gang: its place in line, whether it is active, and its checks."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Object
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member
from gangline.dialects.framework.job import Outline, PodSet, outlined
from gangline.dialects.framework.terms import seconds_used
from gangline.dialects.schedulers.kueue.configuration import configuration
from gangline.dialects.schedulers.kueue.labels import PRIORITY_CLASS, in_local_queue
from gangline.dialects.schedulers.kueue.objects import CLUSTER_QUEUE, CheckRule, ClusterQueueObject
from gangline.dialects.schedulers.kueue.workload import (
    READY,
    REJECTED,
    RETRY,
    WORKLOAD,
    QueuedJob,
    WorkloadObject,
    WorkloadStatus,
    workload_of,
)
from gangline.model.blockers import AwaitingChecks, AwaitingJob, Deactivated, OwnerMissing
from gangline.model.facts import Admission, Gang, GangKey

HANDING_OVER = Deactivated("its prebuilt Workload is being handed to it")
"""Until a prebuilt Workload has an owner, it holds its quota itself."""

# A check may be ready as soon as nodes are ordered, and GPU nodes are slow to come.
_SECONDS_FOR_NODES_TO_COME = 1800.0


class LoneWorkloads(Dialect[WorkloadObject]):
    """Reads a Workload that has no job of ours, as a gang that only keeps its quota.

    It is prebuilt and awaits its job, or another controller runs its pods once it is admitted.
    """

    name = "Workload.kueue"
    kind = WORKLOAD

    def key(self, owner: Object) -> GangKey:
        return super().key(owner)._replace(uid=owner.metadata.uid)

    def declare(
        self, gang: Gang, owner: WorkloadObject, members: Collection[Member], store: Store
    ) -> Gang:
        spec = owner.spec
        sets = (PodSet(e.name, e.template, e.count, is_sketch=True) for e in spec.pod_sets)
        gang = outlined(replace(gang, admission=Admission.WANTED), Outline(tuple(sets)), store)
        terms = in_local_queue(gang.terms, gang.key.namespace, spec.queue_name, store)
        gang = _unless_active(replace(gang, terms=terms, priority=spec.priority or 0), owner)
        gang = _keeping_quota(gang, owner.status, [each.name for each in spec.pod_sets])
        return replace(gang, quota_only=_awaited(gang, owner.status, store) or AwaitingJob())


def obeying(gang: Gang, job: QueuedJob, store: Store, *, has_started: bool) -> Gang:
    """The job's gang, with what its Workload and its queue's admission checks say."""
    if waits := configuration(store).pods_ready:
        gang = replace(gang, repair_deadline=waits.seconds)
    if not store.has_workloads:
        return gang
    workload = workload_of(job, store)
    if workload:
        gang = _unless_active(_in_its_place(gang, job, workload), workload)
    elif job.is_prebuilt and not has_started:
        return replace(gang, blocker=gang.blocker or OwnerMissing(WORKLOAD.name, job.workload))
    if has_checks := bool(rules_of(gang.terms.queue, store)):
        deadline = gang.repair_deadline or _SECONDS_FOR_NODES_TO_COME
        gang = replace(gang, repair_deadline=deadline, comes_back=False)  # It is checked anew.
    if has_started or not (has_checks or job.is_prebuilt):
        return gang
    if workload and job.is_prebuilt and not workload.metadata.owner_references:
        return replace(gang, blocker=gang.blocker or HANDING_OVER)
    status = workload.status if workload else WorkloadStatus()
    gang = _keeping_quota(gang, status, [role.name for role in gang.roles] or [""])
    return replace(gang, quota_only=_awaited(gang, status, store))


def what_gangs_follow(workload: Object | None) -> object:
    """The parts of a Workload that a gang is read by."""
    if not isinstance(workload, WorkloadObject):
        return None
    meta, status = workload.metadata, workload.status
    checks = [(each.name, each.state) for each in status.admission_checks]
    standing = status.reservation, checks, status.requeue_state, status.is_("Finished")
    return replace(meta, resource_version=""), workload.spec, standing


def rules_of(cluster_queue: str, store: Store) -> tuple[CheckRule, ...]:
    item = store.get(CLUSTER_QUEUE, ("", cluster_queue), ClusterQueueObject)
    return item.spec.checks if item else ()


def checks_for(cluster_queue: str, flavors: frozenset[str], store: Store) -> list[str]:
    """The names of the admission checks that a job with these flavors must pass."""
    rules = rules_of(cluster_queue, store)
    due = (r.name for r in rules if not r.on_flavors or not flavors.isdisjoint(r.on_flavors))
    return list(dict.fromkeys(due))


def priority_class_of(job: QueuedJob) -> str:
    return job.labels.get(PRIORITY_CLASS) or job.pod_priority_class


def mirrored(workload: WorkloadObject) -> Mapping[str, str]:
    """What we last wrote to the Workload's spec. It is empty for one that another has made."""
    words = workload.metadata.annotations.get(keys.MIRRORED, "").split(",")
    return dict(word.partition("=")[::2] for word in words if word)


def has_own_priority(job: QueuedJob, workload: WorkloadObject) -> bool:
    """Whether Kueue or an administrator has set the priority, and the job keeps to its class."""
    spec, own_class = workload.spec, priority_class_of(job)
    is_others = spec.priority is not None and str(spec.priority) != mirrored(workload).get(
        "priority"
    )
    return is_others and own_class in ("", spec.priority_class)


def _in_its_place(gang: Gang, job: QueuedJob, workload: WorkloadObject) -> Gang:
    spec, terms = workload.spec, gang.terms
    if job.is_prebuilt:
        gang = replace(gang, created=min(gang.created, workload.metadata.created))
    if job.is_prebuilt and spec.maximum_execution_time_seconds and not terms.time_limit:
        left = min(spec.maximum_execution_time_seconds, 2**31) - seconds_used(job.annotations)
        gang = replace(gang, terms=replace(terms, time_limit=max(1, left)))
    return replace(gang, priority=spec.priority or 0) if has_own_priority(job, workload) else gang


def _unless_active(gang: Gang, workload: WorkloadObject) -> Gang:
    status = workload.status
    if not workload.spec.active or status.check_in(REJECTED):
        refusal = Deactivated()
    elif check := status.check_in(RETRY):
        refusal = Deactivated(f"the admission check {check.name} is to be tried again")
    elif status.requeue_state and status.requeue_state.requeue_at:
        is_unready = status.condition("Evicted").reason == "PodsReadyTimeout"
        cause = "its pods were not ready in time" if is_unready else "an admission check has failed"
        refusal = Deactivated(cause)
    else:
        return gang
    return replace(gang, terms=replace(gang.terms, refusal=refusal))


def _keeping_quota(gang: Gang, status: WorkloadStatus, roles: Iterable[str]) -> Gang:
    """The gang with first call on the quota that its Workload has reserved, as after a restart."""
    if not (admission := status.reservation) or admission.cluster_queue != gang.terms.queue:
        return gang
    flavors = tuple(sorted(admission.flavors))
    return replace(gang, is_successor=True, flavors=tuple((role, flavors) for role in roles))


def _awaited(gang: Gang, status: WorkloadStatus, store: Store) -> AwaitingChecks | None:
    """The checks that are not ready. Until the flavors are known, any of the queue's may apply."""
    queue, admission = gang.terms.queue, status.reservation
    if not admission or admission.cluster_queue != queue:
        names = [*dict.fromkeys(rule.name for rule in rules_of(queue, store))]
    else:
        ready = {each.name for each in status.admission_checks if each.state == READY}
        names = [name for name in checks_for(queue, admission.flavors, store) if name not in ready]
    return AwaitingChecks(tuple(names)) if names else None
