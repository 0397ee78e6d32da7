"""The fields of a pod, and of a pod template, that Gangline reads."""

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import (
    DEFAULT_SCHEDULER,
    Condition,
    Fields,
    Kind,
    LabelSelector,
    Metadata,
    Named,
    NodeSelectorTerm,
    NodeSelectorTerms,
    Object,
    Quantities,
    ResourceRequirements,
)


class NodePreference(Fields):
    """One of the preferred terms of a pod's `nodeAffinity`."""

    weight: int
    preference: NodeSelectorTerm


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Fields):
    """A pod's `spec.affinity.nodeAffinity`."""

    required: NodeSelectorTerms | None = field(default=None, name=_REQUIRED)
    preferred: tuple[NodePreference, ...] = field(default=(), name=_PREFERRED)


class AffinityTerm(Fields):
    """One term of a pod's `podAffinity` or `podAntiAffinity`."""

    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedAffinityTerm(Fields):
    """One of the preferred terms of a pod's `podAffinity` or `podAntiAffinity`."""

    weight: int
    pod_affinity_term: AffinityTerm


class PodAffinity(Fields):
    """A pod's `spec.affinity.podAffinity` or `podAntiAffinity`."""

    required: tuple[AffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedAffinityTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Fields):
    """A pod's `spec.affinity`."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Fields):
    """One of a pod's `spec.topologySpreadConstraints`."""

    max_skew: int
    topology_key: str
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class TolerationSpec(Fields):
    """One of a pod's `spec.tolerations`."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class ContainerPort(Fields):
    """One of a container's `ports`."""

    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Fields):
    """One of a container's `restartPolicyRules`."""

    action: str = ""


class Container(Fields):
    """One of a pod's `spec.containers` or `spec.initContainers`."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    resources: ResourceRequirements | None = None
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()


class ClaimReference(Named):
    """One of a pod's `spec.resourceClaims` or the like of it in its `status`."""

    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class ClaimSource(Fields):
    """The `persistentVolumeClaim` of a pod's volume."""

    claim_name: str


class Volume(Fields):
    """One of a pod's `spec.volumes`."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Fields | None = None


class GroupReference(Fields):
    """A pod's `spec.schedulingGroup`, which names a PodGroup of Kubernetes' own."""

    pod_group_name: str = ""


class WorkloadReference(Fields):
    """A pod's `spec.workloadRef`, which names a group in a Workload of Kubernetes' own."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Fields):
    """The `spec` of a pod or a pod template."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: Quantities = {}
    node_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    runtime_class_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    host_network: bool = False
    host_users: bool = True
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[TolerationSpec, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()
    scheduling_group: GroupReference | None = None
    workload_ref: WorkloadReference | None = None
    volumes: tuple[Volume, ...] = ()


class Template(Fields):
    """A pod template."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)

    def labelled(self, labels: dict[str, str]) -> "Template":
        return replace(self, metadata=replace(self.metadata, labels=self.metadata.labels | labels))

    def annotated(self, notes: dict[str, str]) -> "Template":
        meta = self.metadata
        return replace(self, metadata=replace(meta, annotations=meta.annotations | notes))


class Terminated(Fields):
    """A container's `state.terminated`."""

    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: str | None = None


class Waiting(Fields):
    """A container's `state.waiting`."""

    reason: str = ""


class Running(Fields):
    """A container's `state.running`."""

    started_at: str | None = None


class ContainerState(Fields):
    """The `state` in a container's status."""

    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class DeviceHealth(Fields):
    """One device in a container's `allocatedResourcesStatus`."""

    health: str = ""


class ResourceStatus(Fields):
    """One of a container's `allocatedResourcesStatus`: the devices of one resource."""

    resources: tuple[DeviceHealth, ...] = ()


class ContainerStatus(Fields):
    """One of a pod's `status.containerStatuses` or `status.initContainerStatuses`."""

    name: str = ""
    state: ContainerState | None = None
    restart_count: int = 0
    container_id: str = field(default="", name="containerID")
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}
    allocated_resources_status: tuple[ResourceStatus, ...] = ()


class PodStatus(Fields):
    """A pod's `status`."""

    phase: str = "Pending"
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimReference, ...] = ()
    extended_resource_claim_status: ClaimReference | None = None


class PodObject(Object):
    """A Pod."""

    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)


class MalformedPod(PodObject, kw_only=True):
    """The parts of a pod that decode, if not all do. It takes up room, and is never bound."""

    problem: str
    fault: str = ""


POD = Kind("v1", "Pod", "pods", PodObject)

RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
"""A container's `securityContext` that passes Pod Security's level `restricted`."""
