"""Kubernetes' own gangs: the PodGroup of 1.36 and later, and the Workload of 1.35."""

from collections.abc import Collection

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import (
    Condition,
    Conditions,
    Fields,
    Json,
    Kind,
    Metadata,
    Object,
    find_condition,
    timestamp,
)
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member
from gangline.dialects.framework.terms import with_priority_class
from gangline.dialects.framework.topology import located
from gangline.errors import InputError
from gangline.model.blockers import Unsupported
from gangline.model.decisions import Phase, Progress
from gangline.model.facts import Gang, GangKey, Locality

# Pods name these groups in their spec, but dialects see only metadata. So the name is copied to
# an annotation, under a key that no real annotation can have.
_GROUP, _WORKLOAD = "@pod-group", "@workload"


class GangPolicy(Fields):
    """The `gang` in a pod group's policy."""

    min_count: int = 1


class Policy(Fields):
    """A PodGroup's `spec.schedulingPolicy`, or the `policy` of a Workload's group."""

    gang: GangPolicy | None = None


class Topology(Fields):
    """One of a PodGroup's `spec.schedulingConstraints.topology`."""

    key: str


class Constraints(Fields):
    """A PodGroup's `spec.schedulingConstraints`."""

    topology: tuple[Topology, ...] = ()


class GroupSpec(Fields):
    """The `spec` of Kubernetes' own PodGroup."""

    scheduling_policy: Policy = field(default_factory=Policy)
    scheduling_constraints: Constraints = field(default_factory=Constraints)
    priority_class_name: str = ""
    resource_claims: tuple[Fields, ...] = ()


class GroupObject(Object):
    """A PodGroup of scheduling.k8s.io."""

    spec: GroupSpec = field(default_factory=GroupSpec)
    status: Conditions = field(default_factory=Conditions)


class NamedGroup(Fields):
    """One of a Workload's `spec.podGroups`."""

    name: str
    policy: Policy = field(default_factory=Policy)


class WorkloadSpec(Fields):
    """The `spec` of Kubernetes' own Workload."""

    pod_groups: tuple[NamedGroup, ...] = ()


class WorkloadObject(Object):
    """A Workload of scheduling.k8s.io."""

    spec: WorkloadSpec = field(default_factory=WorkloadSpec)


def with_group(meta: Metadata, spec: PodSpec) -> Metadata:
    """The pod's metadata, with the group that its spec names added as an annotation."""
    if spec.scheduling_group:
        mark = {_GROUP: spec.scheduling_group.pod_group_name}
    elif reference := spec.workload_ref:
        parts = reference.name, reference.pod_group, reference.pod_group_replica_key
        mark = {_WORKLOAD: "/".join(filter(None, parts))}
    else:
        return meta
    return replace(meta, annotations=meta.annotations | mark)


class PodGroupApi(Dialect[GroupObject]):
    """Reads Kubernetes' own PodGroup as a gang, and builds its condition."""

    name = "PodGroup.scheduling.k8s.io"
    kind = Kind(
        "scheduling.k8s.io/v1beta1",
        "PodGroup",
        "podgroups",
        GroupObject,
        optional=True,
        also=("v1alpha3", "v1alpha2"),
    )

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        group = pod.annotations.get(_GROUP)
        return (GangKey(pod.namespace, group, self.name), "") if group else None

    def is_sweep(self, owner: GroupObject) -> bool:
        spec = owner.spec
        return not (
            spec.scheduling_policy.gang
            or spec.scheduling_constraints.topology
            or _unsupported(owner)
        )

    def declare(
        self, gang: Gang, owner: GroupObject, members: Collection[Member], store: Store
    ) -> Gang:
        gang = replace(
            gang, minimum=_minimum(owner.spec.scheduling_policy), blocker=_unsupported(owner)
        )
        gang = located(gang, (Locality(e.key) for e in owner.spec.scheduling_constraints.topology))
        return with_priority_class(gang, store.priority_class(owner.spec.priority_class_name))

    def status(self, owner: GroupObject, progress: Progress, now: float) -> Json | None:
        is_first_form = owner.api_version.endswith("v1alpha2")
        kind = "PodGroupScheduled" if is_first_form else "PodGroupInitiallyScheduled"
        old = find_condition(owner.status.conditions, kind) or Condition()
        if progress.phase is Phase.RUNNING:
            new = Condition(type=kind, status="True", reason="Scheduled")
        elif progress.reason and old.status != "True":
            message = str(progress.reason)
            new = Condition(type=kind, status="False", reason="Unschedulable", message=message)
        else:
            return None
        if new == replace(old, last_transition_time=None):
            return None
        others = [each for each in owner.status.conditions if each.type != kind]
        return {"conditions": [*others, replace(new, last_transition_time=timestamp(now))]}


class WorkloadApi(Dialect[WorkloadObject]):
    """Reads each pod group of a Workload as a gang, or as one gang for each replica key."""

    name = "Workload.scheduling.k8s.io"
    kind = Kind(
        "scheduling.k8s.io/v1alpha1", "Workload", "workloads", WorkloadObject, optional=True
    )

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        group = pod.annotations.get(_WORKLOAD)
        return (GangKey(pod.namespace, group, self.name), "") if group else None

    def owner_name(self, key: GangKey) -> str:
        return key.name.partition("/")[0]

    def declare(
        self, gang: Gang, owner: WorkloadObject, members: Collection[Member], store: Store
    ) -> Gang:
        name = f"{gang.key.name}/".split("/")[1]
        for group in owner.spec.pod_groups:
            if group.name == name:
                return replace(gang, minimum=_minimum(group.policy))
        raise InputError(f"it has no pod group {name!r}", value=name)


def _minimum(policy: Policy) -> int:
    return checked_size(max(1, policy.gang.min_count)) if policy.gang else 1


def _unsupported(owner: GroupObject) -> Unsupported | None:
    spec, subject = owner.spec, f"PodGroup {owner.metadata.name}"
    return Unsupported(subject, "resourceClaims") if spec.resource_claims else None
