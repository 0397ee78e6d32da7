"""Its objects. v1beta1 has no `exactly` in a request, and has `basic` in a device."""

from msgspec import field

from gangline.dialects.core.objects import Fields, Json, Kind, NodeSelectorTerms, Object, Quantities


class Cel(Fields):
    expression: str


class Selector(Fields):
    cel: Cel | None = None


class Capacities(Fields):
    requests: Quantities = {}


class Exactly(Fields):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: Capacities = field(default_factory=Capacities)


class Request(Exactly):
    exactly: Exactly | None = None
    first_available: tuple[Exactly, ...] = ()


class Constraint(Fields):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class Devices(Fields):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: list[Json] = []


class ClaimSpec(Fields):
    devices: Devices = field(default_factory=Devices)


class Result(Fields):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class Results(Fields):
    results: tuple[Result, ...] = ()


class Allocation(Fields):
    devices: Results = field(default_factory=Results)
    node_selector: NodeSelectorTerms | None = None


class ClaimStatus(Fields):
    allocation: Allocation | None = None
    reserved_for: list[Json] = []


class ClaimObject(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


class TemplateSpec(Fields):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class TemplateObject(Object):
    spec: TemplateSpec = field(default_factory=TemplateSpec)


class ClassSpec(Fields):
    selectors: tuple[Selector, ...] = ()
    config: list[Json] = []


class ClassObject(Object):
    spec: ClassSpec = field(default_factory=ClassSpec)


class Amount(Fields):
    value: str | int | float = 0


class Taint(Fields):
    effect: str = ""


class Traits(Fields):
    attributes: dict[str, dict[str, str | int | bool | list[object]]] = {}
    capacity: dict[str, Amount] = {}
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[Fields, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()


class DeviceSpec(Traits):
    name: str = ""
    basic: Traits | None = None


class Pool(Fields):
    name: str = ""
    generation: int = 0


class SliceSpec(Fields):
    driver: str = ""
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: tuple[DeviceSpec, ...] = ()


class SliceObject(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)


def _kind(name: str, plural: str, fields: type[Object], *, namespaced: bool) -> Kind:
    older = ("v1beta2", "v1beta1")
    return Kind("resource.k8s.io/v1", name, plural, fields, namespaced, optional=True, also=older)


RESOURCE_CLAIM = _kind("ResourceClaim", "resourceclaims", ClaimObject, namespaced=True)
TEMPLATE = _kind("ResourceClaimTemplate", "resourceclaimtemplates", TemplateObject, namespaced=True)
DEVICE_CLASS = _kind("DeviceClass", "deviceclasses", ClassObject, namespaced=False)
SLICE = _kind("ResourceSlice", "resourceslices", SliceObject, namespaced=False)
