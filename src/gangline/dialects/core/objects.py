"""The fields of Kubernetes' own objects that scheduling reads. The rest is never decoded."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeAlias

from msgspec import Struct, field

from gangline.model.quantity import LAST_MOMENT

Json: TypeAlias = dict[str, Any]
Quantities: TypeAlias = dict[str, str | int | float]

DEFAULT_SCHEDULER = "default-scheduler"


class Fields(Struct, rename="camel", kw_only=True, gc=False):
    """The base of decoded structs. JSON holds no cycles, so the garbage collector skips them."""


class OwnerReference(Fields):
    """One of an object's `metadata.ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False

    @property
    def type(self) -> tuple[str, str]:
        """The owner's API group and kind."""
        return self.api_version.rpartition("/")[0], self.kind


class Metadata(Fields):
    """The `metadata` of an object or a template."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: str | None = None
    """Kept as text, since a long grace period puts it past the last year that can be decoded."""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def created(self) -> float:
        return self.creation_timestamp.timestamp() if self.creation_timestamp else 0.0

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def job(self) -> OwnerReference | None:
        """The batch/v1 Job that controls the object, if one does."""
        owner = self.controller
        return owner if owner and (owner.api_version, owner.kind) == ("batch/v1", "Job") else None


class Object(Fields, kw_only=True):
    """Any Kubernetes object, and the base of each kind's struct."""

    metadata: Metadata
    api_version: str = ""


class Condition(Fields):
    """One of an object's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Conditions(Fields):
    """An object's `status`, as far as its conditions."""

    conditions: tuple[Condition, ...] = ()

    def is_(self, *states: str) -> bool:
        """Whether a condition of any of these types is true."""
        return any(each.type in states and each.status == "True" for each in self.conditions)


class Expression(Fields):
    """One of a selector's `matchExpressions` or `matchFields`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Fields):
    """A label selector, as in a pod affinity term or a PodDisruptionBudget."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Fields):
    """One of a node selector's `nodeSelectorTerms`."""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelectorTerms(Fields):
    """A node selector, as in required node affinity. A node must match any one term."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Named(Fields):
    """Any entry of which only the `name` is read, such as a scheduling gate."""

    name: str = ""


class ResourceRequirements(Fields):
    """The `resources` of a container, a pod or a PersistentVolumeClaim."""

    requests: Quantities = {}
    limits: Quantities = {}
    claims: tuple[Named, ...] = ()


class TaintSpec(Fields):
    """One of a node's `spec.taints`."""

    key: str
    effect: str
    value: str = ""


class NodeSpec(Fields):
    """A node's `spec`."""

    unschedulable: bool = False
    taints: tuple[TaintSpec, ...] = ()


class NodeInfo(Fields):
    """A node's `status.nodeInfo`."""

    container_runtime_version: str = ""


class NodeStatus(Fields):
    """A node's `status`."""

    node_info: NodeInfo = field(default_factory=NodeInfo)
    allocatable: Quantities = {}
    capacity: Quantities = {}
    addresses: tuple[Fields, ...] = ()
    declared_features: tuple[str, ...] = ()


class NodeObject(Object):
    """A Node."""

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class ClaimSpec(Fields):
    """A PersistentVolumeClaim's `spec`."""

    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    selector: LabelSelector | None = None
    resources: ResourceRequirements = field(default_factory=ResourceRequirements)


class ClaimStatus(Fields):
    """A PersistentVolumeClaim's `status`."""

    phase: str = "Pending"


class ClaimObject(Object):
    """A PersistentVolumeClaim."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


class VolumeAffinity(Fields):
    """A PersistentVolume's `spec.nodeAffinity`."""

    required: NodeSelectorTerms | None = None


class CsiSource(Fields):
    """A PersistentVolume's `spec.csi`."""

    driver: str = ""


class VolumeSpec(Fields):
    """A PersistentVolume's `spec`."""

    node_affinity: VolumeAffinity | None = None
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    capacity: Quantities = {}
    claim_ref: Metadata | None = None
    csi: CsiSource | None = None


class VolumeObject(Object):
    """A PersistentVolume."""

    spec: VolumeSpec = field(default_factory=VolumeSpec)


class PriorityClassObject(Object):
    """A PriorityClass."""

    value: int
    global_default: bool = False
    preemption_policy: str = ""


class ConfigMapObject(Object):
    """A ConfigMap."""

    data: dict[str, str] = {}


class Malformed(Object):
    """Stands in for an object that does not decode, so that it blocks only itself."""

    problem: str
    fault: str = ""
    """The type of the error, if Gangline is to blame and not the object."""


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """A kind of API object: where it is served, and the struct that it decodes into."""

    api_version: str
    name: str
    plural: str
    fields: type[Object]
    namespaced: bool = True
    optional: bool = False
    """Whether a cluster may lack this kind, or deny us access to it."""
    is_extra: bool = False
    """Whether gangs can be read without this kind, so that even a single list may be denied."""
    only: str = ""
    """If set, the one object name that is watched. With `within`, it may begin with `*`."""
    within: str = ""
    """If set, the one namespace that is watched."""
    also: tuple[str, ...] = ()
    """The other versions of the API group that are read alike, the most wanted first."""
    by_owner: bool = False
    """Whether objects of this kind are also looked up by their controller."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """The plural and group, by which people tell kinds of one name apart."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def versions(self) -> tuple[str, ...]:
        return self.api_version, *(f"{self.group}/{version}" for version in self.also)

    @property
    def params(self) -> dict[str, str]:
        return (
            {"fieldSelector": f"metadata.name={self.only}"} if self.only and not self.within else {}
        )

    def takes(self, name: str) -> bool:
        """Whether `only` lets an object of this name through."""
        return name.endswith(self.only[1:]) if self.only[:1] == "*" else self.only in ("", name)

    def address(self, item: Object) -> str:
        """The object's API path, in the version that it was read in."""
        return self.path(item.metadata.namespace, item.metadata.name, item.api_version)

    def path(self, namespace: str = "", name: str = "", version: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        collection = f"/{root}/{version or self.api_version}{scope}/{self.plural}"
        return f"{collection}/{name}" if name else collection


NODE = Kind("v1", "Node", "nodes", NodeObject, namespaced=False)
NAMESPACE = Kind("v1", "Namespace", "namespaces", Object, namespaced=False)
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", ClaimObject)
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", VolumeObject, namespaced=False)
PRIORITY_CLASS = Kind(
    "scheduling.k8s.io/v1",
    "PriorityClass",
    "priorityclasses",
    PriorityClassObject,
    namespaced=False,
    also=("v1beta1",),
)


def named(kind: Kind, meta: Metadata) -> str:
    """An object's kind and full name, for the log."""
    return f"{kind.name} {'/'.join(filter(None, (meta.namespace, meta.name)))}"


def is_home(namespace: str, project: str) -> bool:
    """Whether a project is usually installed in the namespace.

    Anyone can make an object of a given name, so only those in such a namespace are trusted.
    """
    return namespace in ("kube-system", project, f"{project}-system")


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def parse_timestamp(text: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(text or "")
        return min(max(0.0, moment.timestamp()), LAST_MOMENT) if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=16)  # All the binds of one pass carry the same moment.
def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(0, seconds), LAST_MOMENT), UTC).strftime(
        "%Y-%m-%dT%H:%M:%SZ"
    )
