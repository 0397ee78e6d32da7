"""How a shared card reaches its container: under which runtime class, and by which name.

With CDI, NVIDIA's GPU operator leaves the nodes' default runtime alone. Only its own runtime then
reads `NVIDIA_VISIBLE_DEVICES`, and that looks for a bare UUID among the wrong devices.
"""

from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import Fields, Kind, Object
from gangline.dialects.core.runtime_class import RUNTIME_CLASS, RuntimeClassObject
from gangline.dialects.core.store import Store
from gangline.model.blockers import Unsupported
from gangline.model.facts import Pod

_USUAL_CLASS = "nvidia"
# The operator makes this class only while CDI is on.
_CDI_CLASS = "nvidia-cdi"
_DEVICE_KIND = "k8s.device-plugin.nvidia.com/gpu"
_NO_RUNTIME = Unsupported(
    "it asks for part of a GPU, and the GPU operator's ClusterPolicy", "cdi.nriPluginEnabled"
)


class Cdi(Fields):
    """A ClusterPolicy's `spec.cdi`. What an absent `enabled` means depends on the release."""

    enabled: bool | None = None
    nri_plugin_enabled: bool = False


class Operator(Fields):
    """A ClusterPolicy's `spec.operator`."""

    runtime_class: str = ""


class Toolkit(Fields):
    """A ClusterPolicy's `spec.toolkit`."""

    enabled: bool = True


class PolicySpec(Fields):
    """A ClusterPolicy's `spec`."""

    cdi: Cdi = field(default_factory=Cdi)
    operator: Operator = field(default_factory=Operator)
    toolkit: Toolkit = field(default_factory=Toolkit)


class PolicyObject(Object):
    """The GPU operator's ClusterPolicy."""

    spec: PolicySpec = field(default_factory=PolicySpec)


CLUSTER_POLICY = Kind(
    "nvidia.com/v1",
    "ClusterPolicy",
    "clusterpolicies",
    PolicyObject,
    namespaced=False,
    optional=True,
    is_extra=True,
)


class Runtime(NamedTuple):
    """What the pods that share a card need of the container runtime."""

    class_name: str
    """Empty if the nodes' default runtime will do."""
    is_qualified: bool
    refusal: Unsupported | None = None

    def name_of(self, card: str) -> str:
        return f"{_DEVICE_KIND}={card}" if self.is_qualified else card


def sharing_runtime(store: Store) -> Runtime:
    """The runtime as the settings have it or, where they are silent, as the cluster does."""
    settings, found = store.sharing, _found(store)
    is_qualified = found.is_qualified if settings.qualified is None else settings.qualified
    if settings.runtime_class is None:
        return found._replace(is_qualified=is_qualified)
    return Runtime(settings.runtime_class, is_qualified)


def refused_if_unserved(pod: Pod, store: Store) -> Pod:
    """The pod, with a blocker if it waits for a share that no runtime would give it."""
    refusal = pod.shape.share and not (pod.node or pod.blocker) and sharing_runtime(store).refusal
    return replace(pod, blocker=refusal) if refusal else pod


def _found(store: Store) -> Runtime:
    def exists(name: str) -> bool:
        return bool(store.get(RUNTIME_CLASS, ("", name), RuntimeClassObject))

    policies = (each for each in store.all(CLUSTER_POLICY) if isinstance(each, PolicyObject))
    policy = min(policies, key=lambda p: (p.metadata.created, p.metadata.name), default=None)
    spec = policy.spec if policy else PolicySpec(toolkit=Toolkit(enabled=False))
    name = spec.operator.runtime_class or _USUAL_CLASS
    has_cdi = exists(_CDI_CLASS) if spec.cdi.enabled is None else spec.cdi.enabled
    if spec.cdi.nri_plugin_enabled:  # The operator then sets up no runtime at all.
        return Runtime("", is_qualified=True, refusal=_NO_RUNTIME)
    if has_cdi:
        return Runtime(name, is_qualified=True)
    # Without CDI, the operator's toolkit makes NVIDIA's runtime the default. Others need not.
    return Runtime(name if not spec.toolkit.enabled and exists(name) else "", is_qualified=False)
