"""Writes the allocations of a gang's resource claims: all of them, or none."""

import asyncio
import logging
from contextlib import suppress
from http import HTTPStatus

import msgspec

from gangline.dialects.dra.claims import FINALIZER, allocation, claim_names, devices_of
from gangline.dialects.dra.objects import RESOURCE_CLAIM, ClaimObject
from gangline.dialects.objects import Json
from gangline.dialects.reader import Reader
from gangline.dialects.store import Name
from gangline.errors import GanglineError
from gangline.kube.client import STRATEGIC_PATCH, ApiError, Client
from gangline.model.decisions import Placement

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_CREATION_SECONDS = 30.0
_TRIES = 5


class Allocator:
    def __init__(self, client: Client, reader: Reader) -> None:
        self._client, self._reader = client, reader
        self._writers = asyncio.Semaphore(32)

    async def allocate(self, placements: list[Placement]) -> None:
        """Raises GanglineError, having undone what it could."""
        users: dict[Name, list[tuple[str, Placement]]] = {}
        for placement in placements:
            for own, name in (await self._claims_of(placement)).items():
                users.setdefault(name, []).append((own, placement))
        writes = (self._write(name, each, undo=False) for name, each in users.items())
        if failure := next(filter(None, await asyncio.gather(*writes)), None):
            await asyncio.gather(*(self._write(n, each, undo=True) for n, each in users.items()))
            raise failure

    async def _claims_of(self, placement: Placement) -> dict[str, Name]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CREATION_SECONDS):
                while pod := self._reader.unbound.get(placement.pod.uid):
                    if len(names := claim_names(pod)) == len(pod.spec.resource_claims):
                        return names
                    await asyncio.sleep(_POLL_SECONDS)
        raise GanglineError(f"the claims of pod {placement.pod.name} have not been made")

    async def _write(
        self, name: Name, users: list[tuple[str, Placement]], *, undo: bool
    ) -> GanglineError | None:
        for tries_left in reversed(range(_TRIES)):
            try:
                async with self._writers:
                    await self._update(name, users, undo=undo)
            except GanglineError as error:
                if tries_left and _is_passing(error):
                    continue
                log.warning("cannot write to the ResourceClaim %s/%s: %s", *name, error)
                return error
            break
        return None

    async def _update(self, name: Name, users: list[tuple[str, Placement]], *, undo: bool) -> None:
        known = self._reader.store.get(RESOURCE_CLAIM, name, ClaimObject)
        path = RESOURCE_CLAIM.address(known) if known else RESOURCE_CLAIM.path(*name)
        claim = msgspec.json.decode(await self._client.get(path), type=ClaimObject)
        pods = {each.pod.uid: each.pod.name for _, each in users}
        others = [each for each in claim.status.reserved_for if each.get("uid") not in pods]
        ours = [{"resource": "pods", "name": pod, "uid": uid} for uid, pod in pods.items()]
        status: Json = {"reservedFor": others if undo else others + ours}
        own, first = users[0]
        grants = [each for each in first.grants if each.claim == own]
        if undo:
            status |= {} if others else {"allocation": None}
        elif not claim.status.allocation:
            patch = {
                "metadata": {
                    "resourceVersion": claim.metadata.resource_version,
                    "finalizers": [FINALIZER],
                }
            }
            body = await self._client.request("PATCH", path, patch, STRATEGIC_PATCH)
            claim = msgspec.json.decode(body, type=ClaimObject)
            status["allocation"] = allocation(claim, grants, first.node, self._reader.store)
        elif grants and {each.device for each in grants} != set(devices_of(claim)):
            raise GanglineError(f"the ResourceClaim {name[1]} has just been given other devices")
        version = {"resourceVersion": claim.metadata.resource_version}
        await self._client.patch(f"{path}/status", {"metadata": version, "status": status})


def _is_passing(error: GanglineError) -> bool:
    return isinstance(error, ApiError) and (error.transient or error.status == HTTPStatus.CONFLICT)
