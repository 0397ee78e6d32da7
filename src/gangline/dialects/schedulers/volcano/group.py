"""Volcano's PodGroup."""

from collections.abc import Collection

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import (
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
from gangline.dialects.framework.terms import in_queue, unless_default, with_priority_class
from gangline.dialects.framework.topology import located
from gangline.dialects.schedulers.volcano.settings import SETTINGS, allowed_grounds
from gangline.model.decisions import Phase, Progress
from gangline.model.facts import Gang, GangKey, Role
from gangline.model.reasons import Invalid, PodsMissing, Reason, ResourceQuotaRefusal, Unsupported

GROUP = "scheduling.k8s.io/group-name"
TASK = "volcano.sh/task-spec"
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
    sub_group_policy: tuple[Fields, ...] = ()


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
        task = pod.annotations.get(TASK) or pod.labels.get(TASK, "")
        return GangKey(pod.namespace, group, self.name), task

    def declare(
        self, gang: Gang, owner: GroupObject, members: Collection[Member], store: Store
    ) -> Gang:
        spec = owner.spec
        tasks = {task: pods for task, pods in spec.min_task_member.items() if pods > 0}
        # Volcano ignores the tasks' minimums when the group's own is below their sum.
        if spec.min_member < sum(tasks.values()):
            tasks = {}
        gang = in_queue(gang, unless_default(spec.queue))
        return replace(
            with_priority_class(
                _restrained(gang, store), store.priority_class(spec.priority_class_name)
            ),
            minimum=checked_size(max(1, spec.min_member)),
            roles=tuple(Role(task, pods) for task, pods in sorted(tasks.items())),
            floor=read_floor(spec.min_resources),
            blocker=_unsupported(owner),
            localities=tuple(in_network(spec.network_topology, store)),
        )

    def status(self, owner: GroupObject, progress: Progress, now: float) -> Json | None:
        if progress.phase is Phase.STARTING:
            return None  # The group will be Running in a moment, so a write is saved.
        old = owner.status
        reason = progress.reason or _unsupported(owner)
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
        "sla-waiting-time": "reservations keep large jobs from starving in its place",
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
        return _restrained(gang, store) if metadata.scheduler == Volcano.scheduler_name else gang


def _restrained(gang: Gang, store: Store) -> Gang:
    """The gang with only the grounds for evicting that Volcano's ConfigMap allows."""
    grounds = gang.terms.grounds & allowed_grounds(store)
    return replace(gang, terms=replace(gang.terms, grounds=grounds))


def _unsupported(owner: GroupObject) -> Unsupported | None:
    spec, subject = owner.spec, f"PodGroup {owner.metadata.name}"
    return Unsupported(subject, "subGroupPolicy") if spec.sub_group_policy else None


def _code(reason: Reason) -> str:
    if isinstance(reason, PodsMissing):
        return "NotEnoughPodsOfTask" if reason.role else "NotEnoughTasks"
    return "NotEnoughResources" if reason.more_nodes_would_help else reason.code
