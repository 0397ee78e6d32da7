"""Where volumes are, where they could be made for their first pod, and how many a node takes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import field

from gangline.dialects.core.constraints import label_selector, node_selector
from gangline.dialects.core.limits import MOST_RESOURCES
from gangline.dialects.core.objects import VOLUME, ClaimObject, Fields, Kind, Object, VolumeObject
from gangline.dialects.core.store import Store
from gangline.errors import InputError
from gangline.model import replace
from gangline.model.facts import Node
from gangline.model.quantity import ATTACHMENTS, parse_milli
from gangline.model.selectors import NODE_NAME, Labels, NodeSelector, Operator, Requirement, matches

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_NO_LIMIT = 10**6
# Volumes from before node affinity give their place by label. The old names stand for the new.
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_PLACE_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


class _Places(Fields):
    """One of the `matchLabelExpressions` in a StorageClass's allowed topology."""

    key: str
    values: tuple[str, ...] = ()


class _Topology(Fields):
    """One of a StorageClass's `allowedTopologies`."""

    match_label_expressions: tuple[_Places, ...] = ()


class ClassObject(Object):
    """A StorageClass."""

    provisioner: str = _NO_PROVISIONER
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class _Slots(Fields):
    """The `allocatable` of a CSINode's driver: how many volumes it can attach."""

    count: int | None = None


class _Driver(Fields):
    """One of a CSINode's `spec.drivers`."""

    name: str
    allocatable: _Slots = field(default_factory=_Slots)


class _Drivers(Fields):
    """A CSINode's `spec`."""

    drivers: tuple[_Driver, ...] | None = None


class CsiNodeObject(Object):
    """A CSINode."""

    spec: _Drivers = field(default_factory=_Drivers)


STORAGE_CLASS, CSI_NODE = (
    Kind("storage.k8s.io/v1", name, plural, fields, namespaced=False, optional=True)
    for name, plural, fields in (
        ("StorageClass", "storageclasses", ClassObject),
        ("CSINode", "csinodes", CsiNodeObject),
    )
)


class AttachLimits:
    """CSI attach limits. Each driver that has a limit anywhere is a resource of every node."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._drivers: set[str] = set()

    def note(self, item: Object) -> bool:
        """Take in a CSINode, and return whether it brings some driver's first limit."""
        new = _limits(item).keys() - self._drivers
        self._drivers |= new
        return bool(new)

    def given_to(self, node: Node) -> Node:
        if not self._drivers:
            return node
        own = _limits(self._store.get(CSI_NODE, ("", node.name), Object))
        slots = {
            ATTACHMENTS + driver: own.get(driver, _NO_LIMIT) for driver in sorted(self._drivers)
        }
        return replace(node, allocatable=node.allocatable | slots)

    def taken_by(self, claim: ClaimObject, volume: VolumeObject | None) -> list[str]:
        driver = (
            volume.spec.csi and volume.spec.csi.driver
            if volume
            else _class_of(claim, self._store).provisioner
        )
        if driver:
            self._store.need(CSI_NODE)
        return [f"{ATTACHMENTS}{driver}"] if driver in self._drivers else []


def awaits_consumer(claim: ClaimObject, store: Store) -> bool:
    is_free = not (claim.spec.volume_name or claim.metadata.deletion_timestamp)
    return is_free and _class_of(claim, store).volume_binding_mode == "WaitForFirstConsumer"


def places_for(claims: list[ClaimObject], store: Store) -> Iterator[NodeSelector | None]:
    """For each of one pod's claims, the nodes on which it could be met. None stands for all."""
    for claim in claims:
        if node := claim.metadata.annotations.get(SELECTED_NODE):
            is_shared = "ReadWriteMany" in claim.spec.access_modes
            yield None if is_shared else ((Requirement(NODE_NAME, Operator.IN, (node,)),),)
            continue
        alike = [c for c in claims if c.spec.storage_class_name == claim.spec.storage_class_name]
        by_place: defaultdict[NodeSelector, list[VolumeObject]] = defaultdict(list)
        for volume in _free_volumes(alike, store):
            by_place[next(iter(reach_of(volume)), ((),))].append(volume)
        places = {
            term for place, own in by_place.items() if all(_match(alike, own)) for term in place
        }
        places.update(_provisioned_in(_class_of(claim, store)))
        yield None if () in places else tuple(sorted(places))


def volumes_on(
    node: Labels, claims: list[ClaimObject], store: Store, taken: set[str]
) -> list[VolumeObject | None]:
    """For each claim a volume that exists, or None where one is to be made. Raises InputError."""
    free = [
        v for v in _free_volumes(claims, store) if v.metadata.name not in taken and reaches(v, node)
    ]
    found = _match(claims, free)
    for claim, volume in zip(claims, found, strict=True):
        if not volume and not any(
            matches(t, node) for t in _provisioned_in(_class_of(claim, store))
        ):
            raise InputError(f"its node has no free volume for the claim {claim.metadata.name}")
    return found


def reaches(volume: VolumeObject, node: Labels) -> bool:
    return all(any(matches(term, node) for term in terms) for terms in reach_of(volume))


def reach_of(volume: VolumeObject) -> list[NodeSelector]:
    """The node selectors that a node must all pass to use the volume."""
    affinity = volume.spec.node_affinity
    selectors = [node_selector(affinity.required)] if affinity and affinity.required else []
    unlabelled = tuple(Requirement(key, Operator.DOES_NOT_EXIST) for key in _PLACE_LABELS)
    for key, current in _PLACE_LABELS.items():
        if text := volume.metadata.labels.get(key):
            places = tuple(text.split("__"))
            there = [(Requirement(each, Operator.IN, places),) for each in sorted({key, current})]
            selectors.append((*there, unlabelled))
    return selectors


def _class_of(claim: ClaimObject, store: Store) -> ClassObject:
    found = store.get(STORAGE_CLASS, ("", claim.spec.storage_class_name), ClassObject)
    return found or ClassObject(metadata=claim.metadata)


def _provisioned_in(kind: ClassObject) -> NodeSelector:
    """The nodes for which the class can make a volume."""
    if kind.provisioner == _NO_PROVISIONER:
        return ()
    terms = (each.match_label_expressions for each in kind.allowed_topologies)
    allowed = tuple(tuple(Requirement(e.key, Operator.IN, e.values) for e in t) for t in terms)
    return allowed or ((),)  # A selector of one empty term passes every node.


def _free_volumes(claims: list[ClaimObject], store: Store) -> Iterator[VolumeObject]:
    """The volumes of the claims' classes: those with a `claimRef` first, then the smallest."""
    classes = {claim.spec.storage_class_name for claim in claims}
    volumes = (each for each in store.all(VOLUME) if isinstance(each, VolumeObject))
    own = [
        v
        for v in volumes
        if v.spec.storage_class_name in classes and not v.metadata.deletion_timestamp
    ]
    yield from sorted(
        own, key=lambda v: (not v.spec.claim_ref, _size(v.spec.capacity), v.metadata.name)
    )


def _match(claims: list[ClaimObject], volumes: Iterable[VolumeObject]) -> list[VolumeObject | None]:
    """For each claim the first volume that suits it, or None. The largest claim chooses first."""
    left = list(volumes)
    found = {}
    for index in sorted(
        range(len(claims)), key=lambda i: -_size(claims[i].spec.resources.requests)
    ):
        if volume := next((each for each in left if _suits(each, claims[index])), None):
            left.remove(volume)
            found[index] = volume
    return [*map(found.get, range(len(claims)))]


def _suits(volume: VolumeObject, claim: ClaimObject) -> bool:
    has, wants, meta = volume.spec, claim.spec, claim.metadata
    if owner := has.claim_ref:
        is_named = (owner.namespace, owner.name) == (meta.namespace, meta.name)
        return is_named and owner.uid in ("", meta.uid)
    return (
        SELECTED_NODE not in meta.annotations
        and (has.storage_class_name, has.volume_mode)
        == (wants.storage_class_name, wants.volume_mode)
        and set(has.access_modes) >= set(wants.access_modes)
        and _size(has.capacity) >= _size(wants.resources.requests)
        and (not wants.selector or matches(label_selector(wants.selector), volume.metadata.labels))
    )


def _size(amounts: dict[str, str | int | float]) -> int:
    with suppress(InputError):
        return parse_milli(amounts.get("storage", 0))
    return 0


def _limits(item: Object | None) -> dict[str, int]:
    if not isinstance(item, CsiNodeObject):
        return {}
    drivers = item.spec.drivers or ()
    return {
        d.name: min(max(0, d.allocatable.count), _NO_LIMIT)
        for d in drivers[:MOST_RESOURCES]
        if d.allocatable.count is not None
    }
