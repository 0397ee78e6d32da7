"""The webhooks' server. It registers itself, with a new certificate unless it is given one."""

import asyncio
import logging
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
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
from gangline.dialects.core.objects import DEFAULT_SCHEDULER, NAMESPACE, Json, Kind, Object
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.reader.owners import ancestors
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.webhook import volcano
from gangline.dialects.webhook.configuration import CONFIGURATION, policy, webhooks
from gangline.dialects.webhook.mutation import mutated
from gangline.dialects.webhook.users.asking import Write
from gangline.dialects.webhook.users.verifying import refusal
from gangline.dialects.webhook.volcano import VALIDATING
from gangline.errors import GanglineError
from gangline.kube.addresses import LOOPBACK
from gangline.kube.certificates import Authority, tls_in
from gangline.kube.client import APPLY_PATCH, ApiError, Client
from gangline.kube.identity import UserInfo
from gangline.kube.nesting import shallow
from gangline.live.process import faults
from gangline.live.users import STAMP, STAMP_VERIFIED, VERIFY, Users, Verification
from gangline.live.validation import Validator
from gangline.model.blockers import InternalError
from gangline.model.users import Person
from gangline.records.settings import Settings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0
_OWNER_SECONDS = 1.0
# A larger object is changed in a thread, which takes turns with the loop.
_LARGE_BYTES = 2**16
_VALIDATE = "/validate"


class Route(NamedTuple):
    """How the API server reaches the webhook. With neither a URL nor a Service, by loopback."""

    address: tuple[str, int] | None = None
    url: str = ""
    service: tuple[str, str] | None = None
    """The namespace and name of the Service in front of the webhook."""
    certificates: Path | None = None
    """A folder with tls.crt, tls.key and ca.crt, which several replicas can share."""
    verification: Verification | None = None
    """Whom to trust, if the webhook is to verify users."""

    @property
    def is_local(self) -> bool:
        return not self.url and not self.service

    @property
    def home(self) -> str:
        """The namespace of our own pods, if they are known to run in the cluster."""
        return self.service[0] if self.service else ""

    @property
    def host(self) -> str:
        if self.service:
            return f"{self.service[1]}.{self.service[0]}.svc"
        return urlsplit(self.url).hostname or LOOPBACK


class Webhook:
    """Serves admission reviews, and keeps the configurations of its webhooks up to date."""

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
        self._registered: dict[Kind, list[Json]] = {}
        self._complaints: dict[Kind, str] = {}
        self._validator = Validator(client, reader)
        self._users = Users(reader, route.verification, self._namespaces, route.home)

    async def run(self) -> None:
        """Serve reviews, and register again whenever `stale` is set."""
        async with self._serving() as port, asyncio.TaskGroup() as tasks:
            registering = tasks.create_task(self._keep_registered(port))
            if self._route.is_local and not await self._is_reached():
                problem = "there is no webhook, since loopback is not shared; give --webhook-url"
                log.warning(problem)
                registering.cancel()
                for kind in (CONFIGURATION, VALIDATING):
                    with suppress(ApiError):
                        await self._client.request("DELETE", kind.path("", SCHEDULER_NAME))
                if self._route.verification:
                    raise GanglineError(f"users cannot be verified: {problem}")

    async def _keep_registered(self, port: int) -> None:
        is_guarded = False
        while True:
            await self.stale.wait()
            self.stale.clear()
            is_ready = await self._users.is_ready(self._client)
            is_validating = is_ready and await self._register_validating(port)
            is_registered = await self._register_mutating(port)
            # A chart's policy must have an owner, or it would outlive the chart.
            if not is_guarded and (is_registered or not self._route.service):
                is_guarded = await self._guard_annotations()
            if not (is_registered and is_validating and is_guarded):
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

    @property
    def _is_volcano(self) -> bool:
        return volcano.is_ours(self._reader.store, self._names)

    async def _register_mutating(self, port: int) -> bool:
        names = self._own_names
        wanted = list(webhooks(self._reader.store, names, self._namespaces, self._route.home))
        if self._is_volcano:
            wanted += volcano.defaulting(self._namespaces)
        loss = "there is no webhook, so jobs must name Gangline themselves"
        # Those that know users come last, and so see which queue and scheduler a job has got.
        return await self._register(
            CONFIGURATION, {"": wanted} | self._users.mutating(names), port, loss
        )

    async def _register_validating(self, port: int) -> bool:
        wanted = self._users.validating(self._own_names)
        losses = ["users are not verified"] if wanted[VERIFY] else []
        if self._is_volcano:
            wanted[_VALIDATE] = list(volcano.validating(self._namespaces))
            losses.append("invalid objects of Volcano's are not refused as they are made")
        if losses:
            return await self._register(VALIDATING, wanted, port, ", and ".join(losses))
        if self._registered.get(VALIDATING) != []:
            with suppress(ApiError):  # There may be none.
                await self._client.patch(VALIDATING.path("", SCHEDULER_NAME), {"webhooks": None})
            self._registered[VALIDATING] = []
        return True

    def _target(self, port: int, path: str) -> Json:
        """A webhook's `clientConfig`."""
        url = self._route.url or f"https://{LOOPBACK}:{port}"
        target: Json = {"url": url.rstrip("/") + path if path else url}
        if service := self._route.service:
            target = {
                "service": {"namespace": service[0], "name": service[1], "path": path or None}
            }
        return target | {"caBundle": b64encode(self._trusted).decode()}

    async def _register(
        self, kind: Kind, wanted: dict[str, list[Json]], port: int, loss: str
    ) -> bool:
        """Apply each path's webhooks if any has changed. Returns whether they are in place."""
        entries = [
            without_nulls(each | {"clientConfig": self._target(port, path)})
            for path, own in wanted.items()
            for each in own
        ]
        if entries == self._registered.get(kind):
            return True
        try:
            made = await self._apply(kind, {"webhooks": entries})
        except ApiError as error:
            if str(error) != self._complaints.get(kind):
                log.warning("%s: %s", loss, error)
            self._complaints[kind] = str(error)
            return False
        self._registered[kind] = entries
        # With this owner, uninstalling the chart deletes the policy too.
        if self._route.service and kind is CONFIGURATION:
            owner = {"apiVersion": kind.api_version, "kind": kind.name}
            self._owners = [owner | {"name": SCHEDULER_NAME, "uid": made.metadata.uid}]
        return True

    async def _is_reached(self) -> bool:
        """Whether the API server can call the webhook, as a dry run of a pod shows.

        A loopback address may be a tunnel to an API server that has another loopback.
        """
        while CONFIGURATION not in self._registered:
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
        item = asked.object or asked.old_object or {}
        item["metadata"] = {**(item.get("metadata") or {}), "namespace": asked.namespace}
        try:
            is_large = len(body) > _LARGE_BYTES
            if request.path.endswith(_VALIDATE):
                answer = await self._validate(asked)
            elif request.path.endswith(VERIFY):
                answer = await self._verify(asked.write, is_large=is_large)
            elif request.path.endswith((STAMP, STAMP_VERIFIED)):
                is_verified = request.path.endswith(STAMP_VERIFIED)
                answer = await self._stamp(asked.write, is_verified=is_verified, is_large=is_large)
            else:
                answer = await self._mutate(item, is_large=is_large)
        except Exception as error:
            # The API server then refuses the object or lets it pass, by the failure policy.
            name = item["metadata"].get("name") or item["metadata"].get("generateName")
            faults.report("webhook", f"{item.get('kind')} {asked.namespace}/{name}", error)
            reason = InternalError(type(error).__name__)
            raise web.HTTPInternalServerError(text=str(reason)) from error
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": asked.uid, **answer},
        }
        return web.json_response(review)

    async def _validate(self, asked: "_Request") -> Json:
        problem = self._is_volcano and await self._validator.problem(asked.object, asked.old_object)
        return _verdict(problem or "", HTTPStatus.BAD_REQUEST)

    async def _verify(self, write: Write, *, is_large: bool) -> Json:
        judge = partial(refusal, write, self._reader)
        problem = await asyncio.to_thread(judge) if is_large else judge()
        return _verdict(problem, HTTPStatus.FORBIDDEN)

    async def _stamp(self, write: Write, *, is_verified: bool, is_large: bool) -> Json:
        if is_verified:
            await self._await_owners(write.new)

        def patch() -> list[Json]:
            changed = self._users.stamped(write, is_verified=is_verified)
            return list(jsonpatch.make_patch(write.new, changed).patch)

        return await _patching(patch, is_large=is_large)

    async def _mutate(self, item: Json, *, is_large: bool) -> Json:
        if not volcano.takes_defaults(item):
            await self._await_owners(item)
        elif item.get("kind") == "PodGroup":
            await self._await_namespace(item["metadata"]["namespace"])
        return await _patching(lambda: self._patch(item), is_large=is_large)

    def _patch(self, item: Json) -> list[Json]:
        store = self._reader.store
        if volcano.takes_defaults(item):
            changed = volcano.defaulted(item, store, self._names) if self._is_volcano else item
        else:
            item, changed = without_nulls(item), mutated(item, store, self._own_names)
        return list(jsonpatch.make_patch(item, changed).patch)

    async def _await_namespace(self, name: str) -> None:
        """Wait briefly for the watch to show a namespace, which may be only a moment old."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_OWNER_SECONDS):
                while not self._reader.store.get(NAMESPACE, ("", name), Object):
                    await asyncio.sleep(0.01)

    async def _await_owners(self, item: Json) -> None:
        """Wait briefly for the object's owners: a pod may arrive before the watch shows its Job."""
        with suppress(TimeoutError, msgspec.ValidationError):
            meta = msgspec.convert(without_nulls({"metadata": item["metadata"]}), Object).metadata
            async with asyncio.timeout(_OWNER_SECONDS):
                while (above := ancestors(meta, self._reader.store)) and not above[-1].job:
                    await asyncio.sleep(0.01)


def _verdict(problem: str, code: HTTPStatus) -> Json:
    if not problem:
        return {"allowed": True}
    return {"allowed": False, "status": {"code": code, "message": problem}}


async def _patching(work_out: Callable[[], list[Json]], *, is_large: bool) -> Json:
    """The answer that lets an object pass with a JSON patch."""
    if not (patch := await asyncio.to_thread(work_out) if is_large else work_out()):
        return {"allowed": True}
    text = b64encode(msgspec.json.encode(patch)).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": text}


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


class _Request(msgspec.Struct, rename="camel"):
    """The fields of an AdmissionRequest that are read."""

    uid: str
    object: Json | None = None
    old_object: Json | None = None
    namespace: str = ""
    user_info: UserInfo = msgspec.field(default_factory=UserInfo)

    @property
    def write(self) -> Write:
        new, old = without_nulls(self.object or {}), without_nulls(self.old_object)
        return Write(Person(self.user_info.username, self.user_info.groups), new, old)


class _Review(msgspec.Struct):
    """An AdmissionReview, as the API server sends it."""

    request: _Request
