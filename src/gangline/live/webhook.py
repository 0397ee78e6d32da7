"""The mutating webhook. It registers itself, with a new certificate unless it is given one."""

import asyncio
import logging
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

import jsonpatch
import msgspec
from aiohttp import web

from gangline.data import without_nulls
from gangline.dialects.core.keys import DEVICES, SCHEDULER_NAME
from gangline.dialects.core.objects import DEFAULT_SCHEDULER, POD, Json, Kind, Object
from gangline.dialects.reader.owners import ancestors
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.webhook.configuration import CONFIGURATION, policy, webhooks
from gangline.dialects.webhook.mutation import mutated
from gangline.errors import GanglineError
from gangline.kube.addresses import LOOPBACK
from gangline.kube.certificates import Authority, tls_in
from gangline.kube.client import APPLY_PATCH, ApiError, Client
from gangline.kube.nesting import shallow
from gangline.live.process import faults
from gangline.model.reasons import InternalError
from gangline.records.settings import Settings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0
_OWNER_SECONDS = 1.0
# A larger object is changed in a thread, which takes turns with the loop.
_LARGE_BYTES = 2**16


class Route(NamedTuple):
    """How the API server reaches the webhook. With neither a URL nor a Service, by loopback."""

    address: tuple[str, int] | None = None
    url: str = ""
    service: tuple[str, str] | None = None
    """The namespace and name of the Service in front of the webhook."""
    certificates: Path | None = None
    """A folder with tls.crt, tls.key and ca.crt, which several replicas can share."""

    @property
    def is_local(self) -> bool:
        return not self.url and not self.service

    @property
    def host(self) -> str:
        if self.service:
            return f"{self.service[1]}.{self.service[0]}.svc"
        return urlsplit(self.url).hostname or LOOPBACK


class Webhook:
    """Serves admission reviews, and keeps its MutatingWebhookConfiguration up to date."""

    def __init__(self, client: Client, reader: Reader, settings: Settings, route: Route) -> None:
        names = settings.scheduler_names
        self._namespaces = settings.confinement.namespaces
        self.stale = asyncio.Event()
        """Set this whenever the LocalQueues or the other schedulers may have changed."""
        self.has_tried = False
        self._client, self._reader, self._route = client, reader, route
        self._names = sorted(names, key=lambda n: (n != SCHEDULER_NAME, n == DEFAULT_SCHEDULER))
        self._tls, self._trusted = _credentials(route)
        self._owners: list[Json] = []
        self._registered: list[Json] | None = None
        self._complaint = ""

    async def run(self) -> None:
        """Serve reviews, and register again whenever `stale` is set."""
        async with self._serving() as port, asyncio.TaskGroup() as tasks:
            registering = tasks.create_task(self._keep_registered(port))
            if self._route.is_local and not await self._is_reached():
                log.warning("there is no webhook, since loopback is not shared; give --webhook-url")
                registering.cancel()
                with suppress(ApiError):
                    await self._client.request("DELETE", CONFIGURATION.path("", SCHEDULER_NAME))

    async def _keep_registered(self, port: int) -> None:
        is_guarded = False
        while True:
            await self.stale.wait()
            self.stale.clear()
            is_registered = await self._register(port)
            # A chart's policy must have an owner, or it would outlive the chart.
            if not is_guarded and (is_registered or not self._route.service):
                is_guarded = await self._guard_annotations()
            if not (is_registered and is_guarded):
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.stale.set)
            self.has_tried = True

    @property
    def _own_names(self) -> list[str]:
        """Our scheduler names that no other scheduler answers to, or all if that leaves none."""
        return [
            name for name in self._names if name not in self._reader.store.other_schedulers
        ] or self._names

    async def _guard_annotations(self) -> bool:
        """Apply the admission policy that guards our annotations. Returns False to be retried."""
        try:
            for kind, spec in policy(self._namespaces):
                await self._apply(kind, {"spec": spec}, self._owners)
        except ApiError as error:
            log.warning("nothing keeps users from writing %s: %s", DEVICES, error)
            return not error.transient
        return True

    async def _apply(self, kind: Kind, fields: Json, owners: Sequence[Json] = ()) -> Object:
        body = {"apiVersion": kind.api_version, "kind": kind.name, **fields}
        body["metadata"] = {"name": SCHEDULER_NAME, "ownerReferences": owners}
        params = {"fieldManager": SCHEDULER_NAME, "force": "true"}
        path = kind.path("", SCHEDULER_NAME)
        answer = await self._client.request("PATCH", path, body, APPLY_PATCH, params)
        return msgspec.json.decode(answer, type=Object)

    async def _register(self, port: int) -> bool:
        """Apply the webhook configuration if it has changed. Returns whether it is in place."""
        home = self._route.service[0] if self._route.service else ""
        wanted = list(webhooks(self._reader.store, self._own_names, self._namespaces, home))
        if wanted == self._registered:
            return True
        target: Json = {"url": self._route.url or f"https://{LOOPBACK}:{port}"}
        if service := self._route.service:
            target = {"service": {"namespace": service[0], "name": service[1]}}
        target["caBundle"] = b64encode(self._trusted).decode()
        entries = [without_nulls(each) | {"clientConfig": target} for each in wanted]
        try:
            made = await self._apply(CONFIGURATION, {"webhooks": entries})
        except ApiError as error:
            if str(error) != self._complaint:
                log.warning("there is no webhook, so jobs must name Gangline themselves: %s", error)
            self._complaint = str(error)
            return False
        self._registered = wanted
        if self._route.service:  # Uninstalling the chart then deletes the policy too.
            owner = {"apiVersion": CONFIGURATION.api_version, "kind": CONFIGURATION.name}
            self._owners = [owner | {"name": SCHEDULER_NAME, "uid": made.metadata.uid}]
        return True

    async def _is_reached(self) -> bool:
        """Whether the API server can call the webhook, as a dry run of a pod shows.

        A loopback address may be a tunnel to an API server that has another loopback.
        """
        while not self._registered:
            await asyncio.sleep(1)
        await asyncio.sleep(1)  # Give the API server time to load the configuration.
        meta = {"generateName": "probe-", "labels": {QUEUE_NAME: "probe"}}
        pod = {"metadata": meta, "spec": {"containers": [{"name": "probe", "image": "none"}]}}
        try:
            await self._client.request("POST", POD.path("default"), pod, params={"dryRun": "All"})
        except ApiError as error:
            # The API server says which webhook failed, and how, only in its message.
            is_ours = "gangline.dev" in str(error) and "dial tcp" in str(error)
            return not (error.status == HTTPStatus.INTERNAL_SERVER_ERROR and is_ours)
        return True

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[int]:
        app = web.Application(client_max_size=8 * 2**20)
        app.router.add_post("/{any:.*}", self._review)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        host, port = self._route.address or (LOOPBACK, 0)
        try:
            try:
                await web.TCPSite(runner, host, port, ssl_context=self._tls).start()
            except OSError as error:
                problem = f"cannot listen on {host}:{port}: {error.strerror}"
                raise GanglineError(f"{problem}; change --webhook-listen") from error
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _review(self, request: web.Request) -> web.Response:
        try:
            body = await request.read()
            asked = msgspec.json.decode(shallow(body), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        item = asked.object
        item["metadata"] = {**(item.get("metadata") or {}), "namespace": asked.namespace}
        try:
            await self._await_owners(item)
            is_large = len(body) > _LARGE_BYTES
            patch = await asyncio.to_thread(self._patch, item) if is_large else self._patch(item)
        except Exception as error:
            # The API server then refuses the object or lets it pass, by the failure policy.
            name = item["metadata"].get("name") or item["metadata"].get("generateName")
            faults.report("webhook", f"{item.get('kind')} {asked.namespace}/{name}", error)
            reason = InternalError(type(error).__name__)
            raise web.HTTPInternalServerError(text=str(reason)) from error
        answer: Json = {"uid": asked.uid, "allowed": True}
        if patch:
            answer |= {
                "patchType": "JSONPatch",
                "patch": b64encode(msgspec.json.encode(patch)).decode(),
            }
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": answer,
        }
        return web.json_response(review)

    def _patch(self, item: Json) -> list[Json]:
        changed = mutated(item, self._reader.store, self._own_names)
        return list(jsonpatch.make_patch(without_nulls(item), changed).patch)

    async def _await_owners(self, item: Json) -> None:
        """Wait briefly for the object's owners: a pod may arrive before the watch shows its Job."""
        with suppress(TimeoutError, msgspec.ValidationError):
            meta = msgspec.convert(without_nulls({"metadata": item["metadata"]}), Object).metadata
            async with asyncio.timeout(_OWNER_SECONDS):
                while (above := ancestors(meta, self._reader.store)) and not above[-1].job:
                    await asyncio.sleep(0.01)


def _credentials(route: Route) -> tuple[ssl.SSLContext, bytes]:
    """The server's TLS context, and the CA certificate that the API server is to trust."""
    if route.certificates:
        return tls_in(route.certificates)
    tls, authority = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), Authority(SCHEDULER_NAME)
    with TemporaryDirectory() as folder:  # ssl reads keys only from files.
        path = Path(folder, "webhook.pem")
        path.write_bytes(b"".join(authority.server(route.host)))
        tls.load_cert_chain(path)
    return tls, authority.certificate


class _Request(msgspec.Struct):
    """The fields of an AdmissionRequest that are read."""

    uid: str
    object: Json
    namespace: str = ""


class _Review(msgspec.Struct):
    """An AdmissionReview, as the API server sends it."""

    request: _Request
