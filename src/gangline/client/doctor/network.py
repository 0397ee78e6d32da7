"""Whether Gangline reaches the API server, and the API server reaches Gangline."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from urllib.parse import urlsplit

from msgspec import field

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Unchecked, Verdict, note, ok, problem
from gangline.client.doctor.hooks import own_webhooks
from gangline.client.doctor.release import Release, installed, variables
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Fields
from gangline.kube.client import ApiError
from gangline.kube.proxies import proxy_for
from gangline.model.quantity import GPU

_HOST = "KUBERNETES_SERVICE_HOST"
_VARIABLES = _HOST, "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"
# A firewall drops packets, and the API server then tries for half a minute.
_PATIENCE = 8.0


class _ServiceSpec(Fields):
    """A Service's `spec`."""

    cluster_ip: str = field(default="", name="clusterIP")


class _Service(Fields):
    """A Service."""

    spec: _ServiceSpec


async def own_proxy(cluster: Cluster) -> AsyncIterator[Verdict]:
    server = cluster.client.server
    if (proxy := cluster.client.credentials.proxy) and proxy == proxy_for(server):
        yield note(
            "you reach the API server through a proxy; unless you mean to, "
            f"add {urlsplit(server).hostname} to NO_PROXY"
        )


async def pods_proxy(cluster: Cluster) -> AsyncIterator[Verdict]:
    if not (release := await installed(cluster)):
        return
    if not (found := await variables(cluster, release.container, _VARIABLES)):
        return
    if not (host := found.get(_HOST)):
        service = await cluster.find("/api/v1/namespaces/default/services/kubernetes", _Service)
        host = service.spec.cluster_ip if service else ""
    if host and proxy_for(f"https://[{host}]" if ":" in host else f"https://{host}", found):
        message = (
            "Gangline's pods call the API server through a proxy; "
            f"add {host} to NO_PROXY in the chart's `env`"
        )
        yield note(message) if release.ready else problem(message)


async def api_port(cluster: Cluster) -> AsyncIterator[Verdict]:
    """Commands take this way, so it is checked even for a user who cannot see the chart."""
    if not (path := cluster.session.server_address.server.rstrip("/")).startswith("/"):
        return
    try:
        async with asyncio.timeout(_PATIENCE):
            await cluster.client.get(f"{path}/readyz")
    except TimeoutError:
        yield await _unreached(cluster, "api", "there is no answer")
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND and error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        yield await _unreached(cluster, "api", str(error))
    else:
        yield ok("the API server reaches the api port")


async def webhook_port(cluster: Cluster) -> AsyncIterator[Verdict]:
    if not await own_webhooks(cluster):
        if (release := await installed(cluster)) and release.ready and release.has_webhook:
            yield problem("Gangline has not registered its webhook; the leader's log says why")
        return
    sharer = cluster.probe({}, {keys.GPU_FRACTION: "0.5"})
    answer = await cluster.dry_run(cluster.users_namespace, sharer)
    if not isinstance(answer, ApiError):
        # The webhook gives a sharer a toleration, which nothing else would.
        if not any(each.key == GPU for each in answer.spec.tolerations):
            raise Unchecked(f"the webhook leaves pods in {cluster.users_namespace} alone")
        yield ok("the API server reaches the webhook")
        return
    # The API server says which webhook failed, and how, only in its message.
    _, is_ours, cause = str(answer).partition('.gangline.dev": ')
    if not is_ours:
        raise Unchecked(str(answer))
    if "x509" in cause:
        yield problem(f"the API server distrusts the webhook ({cause}); restart Gangline's pods")
    else:
        yield await _unreached(cluster, "webhook", cause)


async def _unreached(cluster: Cluster, port: str, cause: str) -> Verdict:
    try:
        release = await installed(cluster)
    except ApiError:
        cure = "see the chart's `ports` and `hostNetwork`"
    else:
        cure = _cure(release, port) if release else "start `serve`"
    return problem(f"the API server does not reach the {port} port ({cause.strip()}); {cure}")


def _cure(release: Release, port: str) -> str:
    if not release.ready:
        return "none of Gangline's pods is ready"
    number = next((p.container_port for p in release.container.ports if p.name == port), 0)
    cure = f"let it reach port {number}, or set `ports.{port}` to one that it may"
    return cure if release.spec.host_network else f"{cure}; if it reaches no pod, set `hostNetwork`"
