"""The cluster's admission webhooks, and whether anything is behind a webhook's Service."""

from msgspec import field

from gangline.client.doctor.cluster import Cluster
from gangline.dialects.core.objects import Fields, Object

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
MUTATING, VALIDATING = "mutatingwebhookconfigurations", "validatingwebhookconfigurations"


class Service(Fields):
    """The Service that a webhook calls."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Target(Fields):
    """A webhook's `clientConfig`."""

    service: Service | None = None
    ca_bundle: bytes = b""


class Webhook(Fields):
    """One webhook of a configuration."""

    name: str
    client_config: Target
    failure_policy: str = "Fail"


class Configuration(Object):
    """A MutatingWebhookConfiguration or a ValidatingWebhookConfiguration."""

    webhooks: list[Webhook] = []


class _Readiness(Fields):
    """An endpoint's `conditions`."""

    ready: bool = True


class _Endpoint(Fields):
    """One endpoint of an EndpointSlice."""

    conditions: _Readiness = field(default_factory=_Readiness)


class _Slice(Fields):
    """An EndpointSlice."""

    endpoints: list[_Endpoint] | None = None


async def configurations(cluster: Cluster) -> list[tuple[str, Configuration]]:
    """Those of both kinds, each after its kind's plural."""
    return [
        (plural, each)
        for plural in (MUTATING, VALIDATING)
        for each in await cluster.items(f"{ADMISSION}/{plural}", Configuration)
    ]


async def own_webhooks(cluster: Cluster) -> list[Webhook]:
    found = await cluster.find(f"{ADMISSION}/{MUTATING}/gangline", Configuration)
    return found.webhooks if found else []


async def is_answered(cluster: Cluster, service: Service) -> bool:
    path = f"/apis/discovery.k8s.io/v1/namespaces/{service.namespace}/endpointslices"
    params = {"labelSelector": f"kubernetes.io/service-name={service.name}"}
    slices = await cluster.items(path, _Slice, params)
    return any(each.conditions.ready for part in slices for each in part.endpoints or ())
