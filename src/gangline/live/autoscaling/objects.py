"""Makes and deletes placeholder pods and ProvisioningRequests, in Gangline's own namespace."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TypeAlias

import msgspec

from gangline.dialects.autoscaling import requests
from gangline.dialects.autoscaling.requests import (
    OWNER,
    POD_TEMPLATE,
    PROVISIONING_REQUEST,
    Answer,
    Manifest,
    RequestObject,
)
from gangline.dialects.core.objects import Kind
from gangline.dialects.core.pod_objects import POD
from gangline.kube.client import STRATEGIC_PATCH, ApiError, Client
from gangline.live.status.rate_limit import WriteLimiter
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

# cluster-autoscaler looks every ten seconds, and only with a flag does it read the requests at all.
_ANSWER_SECONDS = 60.0
# A gang that still waits this long after its nodes came has lost them to another, and asks again.
_RENEWAL_SECONDS = 120.0

_Existing: TypeAlias = dict[tuple[Kind, str], RequestObject]


class _Listing(msgspec.Struct):
    """A list of objects."""

    items: list[RequestObject] | None = None


class RequestObjects:
    """Brings the objects in line with the manifests that are wanted. They are few, so it lists."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        namespace: str,
        lease: str,
        came_to_nothing: Callable[[GangKey, Kind], None],
    ) -> None:
        """`came_to_nothing` hears that a gang cannot ask with objects of some kind."""
        self.has_requests = False
        """Whether the cluster let us list ProvisioningRequests, when it was last asked."""
        self.exist = True
        """False once it is known that there are no objects."""
        self._client, self._limiter, self._namespace = client, limiter, namespace
        self._ours = {"labelSelector": f"{OWNER}={lease}"}
        self._came_to_nothing = came_to_nothing
        self._answers: dict[str, tuple[Answer, float]] = {}
        """Each request's answer by its UID, with the time since which it has stood."""
        self._is_closed = False

    async def look_for_requests(self) -> list[RequestObject]:
        """Our ProvisioningRequests. Raises ApiError if the server has failed."""
        try:
            found = await self._list(PROVISIONING_REQUEST)
        except ApiError as error:
            if error.transient:
                raise
            self.has_requests = False
            return []
        self.has_requests = True
        return found

    async def reconcile(self, wanted: Mapping[GangKey, list[Manifest]]) -> None:
        """Raises ApiError if the server has failed."""
        self.exist = True
        existing = await self._existing()
        manifests = {(m.kind, m.name): m for each in wanted.values() for m in each}
        spent = self._follow_answers(wanted, existing)
        # Deleting comes first, or two signals for one gang could buy its nodes twice.
        for key in [key for key in existing if key not in manifests or key in spent]:
            await self._delete(key[0], existing.pop(key))
        for gang, own in wanted.items():
            await self._create_all(
                gang, [m for m in own if (m.kind, m.name) not in spent], existing
            )
        self.exist = bool(manifests)

    async def delete_all(self) -> None:
        """Leave no signal behind, since none would be withdrawn if Gangline were removed."""
        self._is_closed = True
        if self.exist:
            for kind in (POD, PROVISIONING_REQUEST, POD_TEMPLATE) if self.has_requests else (POD,):
                await asyncio.gather(*(self._send_delete(kind, e) for e in await self._list(kind)))

    async def _existing(self) -> _Existing:
        found = {PROVISIONING_REQUEST: await self.look_for_requests(), POD: await self._list(POD)}
        if self.has_requests:
            found[POD_TEMPLATE] = await self._list(POD_TEMPLATE)
        return {(kind, e.metadata.name): e for kind, items in found.items() for e in items}

    def _follow_answers(
        self, wanted: Mapping[GangKey, list[Manifest]], existing: _Existing
    ) -> set[tuple[Kind, str]]:
        """The ProvisioningRequests from which nothing more will come."""
        now, earlier, spent = time.monotonic(), self._answers, set()
        self._answers = {}
        for gang, manifests in wanted.items():
            key = (PROVISIONING_REQUEST, manifests[-1].name if manifests else "")
            if not (request := existing.get(key)):
                continue
            answer = requests.answer_to(request)
            before, since = earlier.get(request.metadata.uid, (answer, now))
            self._answers[request.metadata.uid] = (
                answer,
                (since := since if before is answer else now),
            )
            if answer is Answer.FAILED or (answer is Answer.NONE and now > since + _ANSWER_SECONDS):
                log.info("%s asks for nodes by pods, since %s", gang, answer.value)
                self._came_to_nothing(gang, PROVISIONING_REQUEST)
                spent.add(key)
            elif answer is Answer.PROVISIONED and now > since + _RENEWAL_SECONDS:
                spent.add(key)
        return spent

    async def _list(self, kind: Kind) -> list[RequestObject]:
        body = await self._client.get(kind.path(self._namespace), self._ours)
        return msgspec.json.decode(body, type=_Listing).items or []

    async def _create_all(
        self, gang: GangKey, manifests: list[Manifest], existing: _Existing
    ) -> None:
        for manifest in manifests:
            try:
                await self._create(manifest, existing.get((manifest.kind, manifest.name)))
            except ApiError as error:
                if error.transient:
                    raise
                if error.status != HTTPStatus.CONFLICT:  # Else it is there, or on its way out.
                    log.warning(
                        "%s cannot ask for nodes with a %s: %s", gang, manifest.kind.name, error
                    )
                    self._came_to_nothing(gang, manifest.kind)
                    return

    async def _create(self, manifest: Manifest, existing: RequestObject | None) -> None:
        kind, name, body = manifest
        if not existing:
            await self._limiter.spend()
            if self._is_closed:
                return
            await self._client.post(kind.path(self._namespace), body)
        if kind is POD and not (existing and existing.status.conditions):
            await self._limiter.spend()
            path = f"{POD.path(self._namespace, name)}/status"
            await self._client.patch(
                path, requests.unschedulable_patch(time.time()), STRATEGIC_PATCH
            )

    async def _delete(self, kind: Kind, item: RequestObject) -> None:
        await self._limiter.spend()
        await self._send_delete(kind, item)

    async def _send_delete(self, kind: Kind, item: RequestObject) -> None:
        try:
            await self._client.request("DELETE", kind.path(self._namespace, item.metadata.name))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
