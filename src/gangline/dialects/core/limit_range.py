"""LimitRanges, and the defaults that they give to a pod's containers."""

from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import MOST_RESOURCES, Few, at_most
from gangline.dialects.core.objects import Fields, Kind, Object, Quantities, ResourceRequirements
from gangline.dialects.core.pod_objects import Container, PodSpec
from gangline.errors import InputError
from gangline.model.quantity import parse_milli

_TYPES = ("Container", "Pod", "PersistentVolumeClaim")


class Limit(Fields):
    """One of a LimitRange's `spec.limits`."""

    type: str = ""
    max: Quantities = {}
    min: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Fields):
    """A LimitRange's `spec`."""

    limits: Few[Limit] = ()


class LimitRangeObject(Object):
    """A LimitRange."""

    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)

    @property
    def defaults(self) -> ResourceRequirements:
        """What a container gets, with the gaps that the API server fills from `max` and `min`."""
        limits: Quantities = {}
        requests: Quantities = {}
        for each in self.spec.limits:
            if each.type == "Container":
                limits |= each.max | each.default
                requests |= each.min | each.max | each.default | each.default_request
        return ResourceRequirements(requests=requests, limits=limits)

    def check(self) -> None:
        """Raise InputError unless the defaults can be read."""
        for each in self.spec.limits:
            if each.type not in _TYPES and "/" not in each.type:
                problem = f"a limit's type is {each.type!r}; give one of {', '.join(_TYPES)}"
                raise InputError(problem, value=each.type)
        defaults = self.defaults
        at_most(MOST_RESOURCES, defaults.requests, "resources")
        for quantity in (*defaults.requests.values(), *defaults.limits.values()):
            parse_milli(quantity)


LIMIT_RANGE = Kind(
    "v1", "LimitRange", "limitranges", LimitRangeObject, optional=True, is_extra=True
)


def with_defaults(spec: PodSpec, ranges: Iterable[LimitRangeObject]) -> PodSpec:
    """The spec with the ranges' defaults. Kubernetes takes them in any order; we go by name."""
    for each in sorted(ranges, key=lambda each: each.metadata.name):
        defaults = each.defaults
        spec = replace(
            spec,
            containers=tuple(_defaulted(c, defaults) for c in spec.containers),
            init_containers=tuple(_defaulted(c, defaults) for c in spec.init_containers),
        )
    return spec


def _defaulted(container: Container, defaults: ResourceRequirements) -> Container:
    own = container.resources or ResourceRequirements()
    # A container's own limit has become its request before any LimitRange is looked at.
    requests = defaults.requests | own.limits | own.requests
    sized = replace(own, requests=requests, limits=defaults.limits | own.limits)
    return replace(container, resources=sized)
