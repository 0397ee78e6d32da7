"""Volcano's PodGroup."""

from collections.abc import Collection, Iterable

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import Roles
from gangline.dialects.core.objects import (
    DEFAULT_SCHEDULER,
    NAMESPACE,
    Condition,
    Fields,
    Json,
    Kind,
    Metadata,
    Object,
    Quantities,
    timestamp,
)
from gangline.dialects.core.parsing import checked_size, parse_size
from gangline.dialects.core.requests import read_floor
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import Convention, JobMetadata
from gangline.dialects.framework.group import Dialect, Member
from gangline.dialects.framework.hypernodes import HYPER_NODE, NetworkTopology, in_network
from gangline.dialects.framework.terms import (
    in_queue,
    queue_of,
    unless_default,
    with_priority_class,
)
from gangline.dialects.framework.topology import located
from gangline.dialects.schedulers.volcano.queue import check_not_root
from gangline.dialects.schedulers.volcano.settings import (
    SETTINGS,
    allowed_grounds,
    grows_by_priority,
    has_settings,
    waiting_time,
)
from gangline.dialects.schedulers.volcano.spec import task_named_by
from gangline.dialects.schedulers.volcano.subgroups import Policy, subgroup_of, with_subgroups
from gangline.model.blockers import Invalid, ResourceQuotaRefusal, Unsupported
from gangline.model.decisions import Phase, Progress
from gangline.model.facts import Gang, GangKey, Role
from gangline.model.policy import Queue
from gangline.model.reasons import PodsMissing, Reason

GROUP = "scheduling.k8s.io/group-name"
FOR_PLAIN_PODS = "gangline.dev/for-plain-pods"
"""The label of a PodGroup that only shows how one owner's pods stand, and declares no gang."""
_OUTSIDE = Queue(DEFAULT_SCHEDULER, reclaimable=False)
_NETWORK = "volcano.sh/network-topology-"

# Operators create no pods until a group is Inqueue, so a sound group gets there at once, unless a
# ResourceQuota lacks room for them.
_PHASES = {
    Phase.WAITING: "Inqueue",
    Phase.RUNNING: "Running",
    Phase.DAMAGED: "Unknown",
    Phase.STOPPING: "Unknown",
    Phase.DONE: "Completed",
}


class GroupSpec(Fields):
    """A Volcano PodGroup's `spec`."""

    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: Quantities = {}
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: Roles[Policy] = ()


class GroupStatus(Fields):
    """A Volcano PodGroup's `status`."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()


class GroupObject(Object):
    """A PodGroup of scheduling.volcano.sh."""

    spec: GroupSpec = field(default_factory=GroupSpec)
    status: GroupStatus = field(default_factory=GroupStatus)

    @property
    def is_for_plain_pods(self) -> bool:
        return FOR_PLAIN_PODS in self.metadata.labels


class Volcano(Dialect[GroupObject]):
    """Reads a Volcano PodGroup as a gang, and builds its status."""

    name = "PodGroup.scheduling.volcano.sh"
    kind = Kind(
        "scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", GroupObject, optional=True
    )
    scheduler_name = "volcano"
    status_path = ""  # The PodGroup CRD has no status subresource.

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        if not (group := pod.annotations.get(GROUP)):
            return None
        return GangKey(pod.namespace, group, self.name), task_named_by(pod)

    def part(self, owner: GroupObject, pod: Metadata) -> str:
        return subgroup_of(owner.spec.sub_group_policy, pod.labels)

    def declare(
        self, gang: Gang, owner: GroupObject, members: Collection[Member], store: Store
    ) -> Gang:
        spec = owner.spec
        check_not_root(spec.queue, store)
        tasks = {task: pods for task, pods in spec.min_task_member.items() if pods > 0}
        # Volcano ignores the tasks' minimums when the group's own is below their sum.
        if spec.min_member < sum(tasks.values()):
            tasks = {}
        gang = in_queue(gang, unless_default(spec.queue))
        gang = replace(
            with_priority_class(
                _restrained(gang, store), store.priority_class(spec.priority_class_name)
            ),
            minimum=checked_size(max(1, spec.min_member)),
            roles=tuple(Role(task, pods) for task, pods in sorted(tasks.items())),
            floor=read_floor(spec.min_resources),
            localities=tuple(in_network(spec.network_topology, store)),
        )
        return with_subgroups(gang, spec.sub_group_policy, members, store)

    def status(self, owner: GroupObject, progress: Progress, now: float) -> Json | None:
        if owner.is_for_plain_pods:
            return None  # Its pods may be many gangs, so its status is worked out from them.
        if progress.phase is Phase.STARTING:
            return None  # The group will be Running in a moment, so a write is saved.
        old = owner.status
        reason = progress.reason
        phase = _PHASES[progress.phase]
        if progress.phase is Phase.WAITING and isinstance(
            reason, Invalid | Unsupported | ResourceQuotaRefusal
        ):
            phase = "Pending"
        elif progress == Progress() and old.phase == "Completed":
            return None  # The group's pods have been cleaned up, and its last status stands.

        condition = None
        if progress.phase in (Phase.RUNNING, Phase.DONE):
            condition = Condition(type="Scheduled", status="True", reason="tasks in gang are ready")
        elif reason:
            condition = Condition(
                type="Unschedulable", status="True", reason=_code(reason), message=str(reason)
            )
        counts = progress.running, progress.succeeded, progress.failed
        shown = tuple(replace(each, last_transition_time=None) for each in old.conditions)
        wanted = (condition,) if condition else ()
        if (phase, counts, wanted) == (old.phase, (old.running, old.succeeded, old.failed), shown):
            return None
        since = {each.type: each.last_transition_time for each in old.conditions}
        return {
            "phase": phase,
            **dict(zip(("running", "succeeded", "failed"), counts, strict=True)),
            "conditions": [
                replace(each, last_transition_time=since.get(each.type) or timestamp(now))
                for each in wanted
            ],
        }


class VolcanoLabels(Convention):
    """Reads a job's Volcano network topology keys, and applies the ConfigMap's eviction rules."""

    kinds = (*SETTINGS, HYPER_NODE)
    approximated = {
        "volcano.sh/cooldown-time": "only a queue's minRunTime protects a young job",
        "volcano.sh/task-priority": "only PriorityClasses order a job's pods",
        "volcano.sh/task-topology-affinity": "tasks are not drawn together",
        "volcano.sh/task-topology-anti-affinity": "tasks are not kept apart",
        "volcano.sh/numa-topology-policy": "NUMA is left to the kubelet",
    }

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        if mode := metadata.get(_NETWORK + "mode"):
            tier = metadata.get(_NETWORK + "highest-tier-allowed") or metadata.get(
                _NETWORK + "highest-tier"
            )
            most = parse_size(tier or "1", _NETWORK + "highest-tier")
            gang = located(
                gang, in_network(NetworkTopology(mode=mode, highest_tier_allowed=most), store)
            )
        names_volcano = metadata.scheduler == Volcano.scheduler_name
        if names_volcano or gang.key.kind.endswith(".volcano.sh"):
            gang = replace(gang, waiting_time=waiting_time(metadata.annotations, store))
        if _is_outside(metadata, store):
            gang = in_queue(gang, _OUTSIDE.name)
        return _restrained(gang, store) if names_volcano else gang

    def implied_queues(self, metadata: JobMetadata, store: Store) -> Iterable[Queue]:
        return [_OUTSIDE] if _is_outside(metadata, store) else []


def _is_outside(metadata: JobMetadata, store: Store) -> bool:
    """Whether Volcano's settings apply, and the job is one that Volcano leaves to kube-scheduler.

    In the queue `default`, it would use up that queue's share, and be reclaimed.
    """
    if metadata.scheduler != DEFAULT_SCHEDULER or not has_settings(store):
        return False
    home = store.get(NAMESPACE, ("", metadata.namespace), Object)
    return not (home and queue_of(home.metadata))


def _restrained(gang: Gang, store: Store) -> Gang:
    """The gang with only the grounds for evicting that Volcano's ConfigMap allows."""
    grounds = gang.terms.grounds & allowed_grounds(store)
    terms = replace(gang.terms, grounds=grounds)
    return replace(gang, terms=terms, grows_by_priority=grows_by_priority(store))


def _code(reason: Reason) -> str:
    if isinstance(reason, PodsMissing):
        return "NotEnoughPodsOfTask" if reason.role else "NotEnoughTasks"
    return "NotEnoughResources" if reason.more_nodes_would_help else reason.code
