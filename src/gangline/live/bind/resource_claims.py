"""Writes the allocations of a gang's resource claims: all of them, or none."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from gangline.dialects.core.objects import Json
from gangline.dialects.core.store import Name
from gangline.dialects.dra.claims import FINALIZER, allocation, claim_names, devices_of
from gangline.dialects.dra.objects import RESOURCE_CLAIM, ClaimObject
from gangline.dialects.reader.reader import Reader
from gangline.errors import GanglineError
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import decoded
from gangline.live.bind.plain_claims import PlainClaims
from gangline.model.decisions import Placement
from gangline.model.devices import PLAIN
from gangline.model.facts import Pod

log = logging.getLogger(__name__)

Users = dict[Name, list[tuple[str, Placement]]]
"""The pods that use each claim, each with the name by which it refers to the claim."""

_POLL_SECONDS = 0.05
_CREATION_SECONDS = 30.0
_TRIES = 5


class _RawClaim(msgspec.Struct, rename="camel"):
    """A ResourceClaim with its bytes kept, to be sent back whole by PUT.

    A patch would reorder a driver's opaque settings, which the API server takes for a change.
    """

    api_version: str
    kind: str
    metadata: Json
    spec: msgspec.Raw
    status: dict[str, msgspec.Raw] = {}


class Allocator:
    """Writes the engine's choice of devices into ResourceClaims, and takes it out again."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client, self._reader = client, reader
        self._writers = asyncio.Semaphore(32)
        self._plain = PlainClaims(client, reader, self._writers)
        self._turns: WeakValueDictionary[Name, asyncio.Lock] = WeakValueDictionary()

    def is_needed(self, placement: Placement) -> bool:
        return bool(placement.pod.shape.claims) or self._plain.is_needed(placement)

    async def allocate(self, placements: list[Placement]) -> None:
        """Allocate and reserve the pods' claims, or undo what it can and raise GanglineError."""
        users: Users = {}
        earlier = self.reserved_for(each.pod for each in placements)
        await self.release({name: own for name, own in earlier.items() if own[0][0] == PLAIN})
        async with asyncio.TaskGroup() as group:
            made = [group.create_task(self._plain.make(each)) for each in placements]
        for placement, task in zip(placements, made, strict=True):
            for own, name in (await self._claims_of(placement)).items():
                users.setdefault(name, []).append((own, placement))
            if plain := task.result():
                name = placement.pod.namespace, plain.status["resourceClaimName"]
                users[name] = [(PLAIN, replace(placement, grants=plain.grants))]
        writes = (self._write(name, each, undo=False) for name, each in users.items())
        if failure := next(filter(None, await asyncio.gather(*writes)), None):
            await self.release(users)
            raise failure

    def reserved_for(self, pods: Iterable[Pod]) -> Users:
        """The claims that were allocated for these pods, which were then not bound."""
        users: Users = {}
        for pod in pods:
            if not (item := self._reader.unbound.get(pod.uid)):
                continue
            for own, name in claim_names(item).items():
                claim = self._reader.store.get(RESOURCE_CLAIM, name, ClaimObject)
                if claim and any(each.get("uid") == pod.uid for each in claim.status.reserved_for):
                    users.setdefault(name, []).append((own, Placement(pod, "")))
        return users

    async def release(self, users: Users) -> None:
        await asyncio.gather(*(self._write(name, each, undo=True) for name, each in users.items()))

    async def _claims_of(self, placement: Placement) -> dict[str, Name]:
        """The pod's claims by its own names for them, once all have been made from templates."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CREATION_SECONDS):
                while pod := self._reader.unbound.get(placement.pod.uid):
                    names = {own: name for own, name in claim_names(pod).items() if own != PLAIN}
                    if len(names) == len(pod.spec.resource_claims):
                        return names
                    await asyncio.sleep(_POLL_SECONDS)
        raise GanglineError(f"the claims of pod {placement.pod.name} have not been made")

    async def _write(
        self, name: Name, users: list[tuple[str, Placement]], *, undo: bool
    ) -> GanglineError | None:
        for tries_left in reversed(range(_TRIES)):
            try:
                async with self._turns.setdefault(name, asyncio.Lock()), self._writers:
                    await self._update(name, users, undo=undo)
            except GanglineError as error:
                if tries_left and _is_retryable(error):
                    continue
                log.warning("cannot write to the ResourceClaim %s/%s: %s", *name, error)
                return error
            break
        return None

    async def _update(self, name: Name, users: list[tuple[str, Placement]], *, undo: bool) -> None:
        known = self._reader.store.get(RESOURCE_CLAIM, name, ClaimObject)
        path = RESOURCE_CLAIM.address(known) if known else RESOURCE_CLAIM.path(*name)
        body = await self._client.get(path)
        claim = decoded(body, ClaimObject)
        raw = _whole(name, body)
        pods = {each.pod.uid: each.pod.name for _, each in users}
        own, first = users[0]
        others = [each for each in claim.status.reserved_for if each.get("uid") not in pods]
        ours = [{"resource": "pods", "name": pod, "uid": uid} for uid, pod in pods.items()]
        grants = [each for each in first.grants if each.claim == own]
        status: Json = {**raw.status, "reservedFor": others if undo else others + ours}
        if undo:
            status = status if others else {}
        elif not claim.status.allocation:
            if claim.spec.devices.requests and not grants:
                raise GanglineError(f"the ResourceClaim {name[1]} has just lost its devices")
            status["allocation"] = allocation(claim, grants, first.node, self._reader.store)
            raw = await self._protected(path, raw)
        elif grants and {each.device for each in grants} != set(devices_of(claim)):
            raise GanglineError(f"the ResourceClaim {name[1]} has just been given other devices")
        await self._client.request("PUT", f"{path}/status", replace(raw, status=status))

    async def _protected(self, path: str, claim: _RawClaim) -> _RawClaim:
        """The claim after it has been given the finalizer that an allocated claim should have."""
        if FINALIZER in (finalizers := claim.metadata.get("finalizers", [])):
            return claim
        wanted = replace(claim, metadata=claim.metadata | {"finalizers": [*finalizers, FINALIZER]})
        try:
            return msgspec.json.decode(
                await self._client.request("PUT", path, wanted), type=_RawClaim
            )
        except ApiError as error:
            # The API server tells an immutable field from other invalid ones only in its message.
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY or "immutable" not in str(error):
                raise
        # Opaque settings that were stored with spaces cannot be sent back unchanged in JSON.
        log.warning("the ResourceClaim %s cannot be given its finalizer", claim.metadata["name"])
        return claim


def _whole(name: Name, body: bytes) -> _RawClaim:
    try:
        return msgspec.json.decode(body, type=_RawClaim)
    except RecursionError:
        raise GanglineError(f"the ResourceClaim {name[1]} is nested too deeply") from None


def _is_retryable(error: GanglineError) -> bool:
    return isinstance(error, ApiError) and (error.transient or error.status == HTTPStatus.CONFLICT)
