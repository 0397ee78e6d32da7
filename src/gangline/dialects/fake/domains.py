"""What NVIDIA's driver makes for ComputeDomains: a claim template each, and channels to claim."""

from gangline.dialects.core.objects import Fields, Json, Kind, NodeObject, Object
from gangline.dialects.fake.gpus import FakeGpus

DRIVER = "compute-domain.nvidia.com"

_CLASS = "compute-domain-default-channel.nvidia.com"
_DRA = "resource.k8s.io/v1"


class _TemplateName(Fields):
    """A ComputeDomain's `spec.channel.resourceClaimTemplate`."""

    name: str


class _Channel(Fields):
    """A ComputeDomain's `spec.channel`."""

    resource_claim_template: _TemplateName
    allocation_mode: str = "Single"


class _DomainSpec(Fields):
    """A ComputeDomain's `spec`."""

    channel: _Channel


class DomainObject(Object):
    """A ComputeDomain."""

    spec: _DomainSpec

    @property
    def template_name(self) -> str:
        return self.spec.channel.resource_claim_template.name


DOMAIN = Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains", DomainObject)


def claim_template(domain: DomainObject) -> Json:
    """The template by which a pod joins the domain. Its claims ask for their node's channel."""
    parameters = {
        "apiVersion": DOMAIN.api_version,
        "kind": "ComputeDomainChannelConfig",
        "domainID": domain.metadata.uid,
        "allocationMode": domain.spec.channel.allocation_mode,
    }
    devices = {
        "requests": [{"name": "channel", "exactly": {"deviceClassName": _CLASS}}],
        "config": [
            {"requests": ["channel"], "opaque": {"driver": DRIVER, "parameters": parameters}}
        ],
    }
    return {
        "apiVersion": _DRA,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": domain.template_name, "namespace": domain.metadata.namespace},
        "spec": {"spec": {"devices": devices}},
    }


def channel_class() -> Json:
    expression = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'channel'"
    return {
        "apiVersion": _DRA,
        "kind": "DeviceClass",
        "metadata": {"name": _CLASS},
        "spec": {"selectors": [{"cel": {"expression": expression}}]},
    }


def channel_slice(node: NodeObject) -> Json | None:
    """The slice with the one channel that a node has, if it has GPUs."""
    if not FakeGpus.of(node).cards:
        return None
    name = node.metadata.name
    channel = {"name": "channel-0", "attributes": {"type": {"string": "channel"}, "id": {"int": 0}}}
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": _DRA,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{name}-channels"},
        "spec": {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": [channel]},
    }
