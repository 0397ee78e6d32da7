"""The objects of resource.k8s.io. v1beta1 has `basic` in a device and no `exactly` in a request."""

from msgspec import field

from gangline.dialects.core.objects import Fields, Json, Kind, NodeSelectorTerms, Object, Quantities


class Cel(Fields):
    """The `cel` of a device selector."""

    expression: str


class Selector(Fields):
    """One of the `selectors` of a device request or a DeviceClass."""

    cel: Cel | None = None


class Capacities(Fields):
    """A device request's `capacity`."""

    requests: Quantities = {}


class Exactly(Fields):
    """A device request's `exactly`, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: Capacities = field(default_factory=Capacities)


class Request(Exactly):
    """One of a ResourceClaim's `spec.devices.requests`. In v1beta1 it is its own `exactly`."""

    exactly: Exactly | None = None
    first_available: tuple[Exactly, ...] = ()


class Constraint(Fields):
    """One of a ResourceClaim's `spec.devices.constraints`."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class Devices(Fields):
    """A ResourceClaim's `spec.devices`."""

    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: list[Json] = []


class ClaimSpec(Fields):
    """A ResourceClaim's `spec`."""

    devices: Devices = field(default_factory=Devices)


class Result(Fields):
    """One of a ResourceClaim's `status.allocation.devices.results`."""

    driver: str
    pool: str
    device: str
    admin_access: bool = False


class Results(Fields):
    """A ResourceClaim's `status.allocation.devices`."""

    results: tuple[Result, ...] = ()


class Allocation(Fields):
    """A ResourceClaim's `status.allocation`."""

    devices: Results = field(default_factory=Results)
    node_selector: NodeSelectorTerms | None = None


class ClaimStatus(Fields):
    """A ResourceClaim's `status`."""

    allocation: Allocation | None = None
    reserved_for: list[Json] = []


class ClaimObject(Object):
    """A ResourceClaim."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


class TemplateSpec(Fields):
    """A ResourceClaimTemplate's `spec`."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)


class TemplateObject(Object):
    """A ResourceClaimTemplate."""

    spec: TemplateSpec = field(default_factory=TemplateSpec)


class ClassSpec(Fields):
    """A DeviceClass's `spec`."""

    selectors: tuple[Selector, ...] = ()
    config: list[Json] = []
    extended_resource_name: str = ""


class ClassObject(Object):
    """A DeviceClass."""

    spec: ClassSpec = field(default_factory=ClassSpec)


class Amount(Fields):
    """One entry of a device's `capacity`."""

    value: str | int | float = 0


class Taint(Fields):
    """One of a device's `taints`."""

    effect: str = ""


class Traits(Fields):
    """A device's properties in a ResourceSlice, which v1beta1 puts under `basic`."""

    attributes: dict[str, dict[str, str | int | bool | list[object]]] = {}
    capacity: dict[str, Amount] = {}
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[Fields, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()


class DeviceSpec(Traits):
    """One of a ResourceSlice's `spec.devices`."""

    name: str = ""
    basic: Traits | None = None


class Pool(Fields):
    """A ResourceSlice's `spec.pool`."""

    name: str = ""
    generation: int = 0


class SliceSpec(Fields):
    """A ResourceSlice's `spec`."""

    driver: str = ""
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: tuple[DeviceSpec, ...] = ()


class SliceObject(Object):
    """A ResourceSlice."""

    spec: SliceSpec = field(default_factory=SliceSpec)


def _kind(name: str, plural: str, fields: type[Object], *, namespaced: bool) -> Kind:
    older = ("v1beta2", "v1beta1")
    return Kind("resource.k8s.io/v1", name, plural, fields, namespaced, optional=True, also=older)


RESOURCE_CLAIM = _kind("ResourceClaim", "resourceclaims", ClaimObject, namespaced=True)
TEMPLATE = _kind("ResourceClaimTemplate", "resourceclaimtemplates", TemplateObject, namespaced=True)
DEVICE_CLASS = _kind("DeviceClass", "deviceclasses", ClassObject, namespaced=False)
SLICE = _kind("ResourceSlice", "resourceslices", SliceObject, namespaced=False)
