"""RuntimeClasses, and the settings for the one under which pods share a GPU."""

from msgspec import Struct, field
from msgspec.structs import replace

from gangline.dialects.core.objects import Fields, Kind, Object, Quantities
from gangline.dialects.core.pod_objects import PodSpec, TolerationSpec


class Overhead(Fields):
    """A RuntimeClass's `overhead`."""

    pod_fixed: Quantities = {}


class Scheduling(Fields):
    """A RuntimeClass's `scheduling`."""

    node_selector: dict[str, str] = {}
    tolerations: tuple[TolerationSpec, ...] = ()


class RuntimeClassObject(Object):
    """A RuntimeClass."""

    handler: str = ""
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = field(default_factory=Scheduling)

    def applied_to(self, spec: PodSpec) -> PodSpec:
        """The spec with the overhead and the rules that admission copies from the class."""
        added = tuple(each for each in self.scheduling.tolerations if each not in spec.tolerations)
        return replace(
            spec,
            overhead=self.overhead.pod_fixed or spec.overhead,
            node_selector=spec.node_selector | self.scheduling.node_selector,
            tolerations=spec.tolerations + added,
        )


class SharingSettings(Struct, frozen=True):
    """How a shared card reaches its container. What is None is found from the cluster."""

    runtime_class: str | None = None
    """The sharers' RuntimeClass. Empty means the nodes' default runtime."""
    qualified: bool | None = None
    """Whether cards get their full CDI names."""


RUNTIME_CLASS = Kind(
    "node.k8s.io/v1",
    "RuntimeClass",
    "runtimeclasses",
    RuntimeClassObject,
    namespaced=False,
    optional=True,
    is_extra=True,
)
