"""Creates a job and the objects that it owns: all of them, or none."""

import asyncio
import time
from collections.abc import Set
from contextlib import suppress
from http import HTTPStatus

import msgspec

from gangline.client.finding import list_namespace
from gangline.client.manifest import Bundle
from gangline.client.session import Session
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.core.users import stamp_for
from gangline.dialects.jobs.job import JOB
from gangline.errors import GanglineError, InputError
from gangline.kube.client import ApiError
from gangline.kube.identity import who_am_i
from gangline.model.users import Person

_BACKGROUND = {"propagationPolicy": "Background"}
# How long the garbage collector has to delete the objects of a job that is replaced.
_PATIENCE_SECONDS = 60.0
_PAUSE = 0.1
_PAUSE_BETWEEN_LISTINGS = 0.5


class _Taken(GanglineError):
    """An object of that name exists."""


async def own_stamp(session: Session) -> dict[str, str]:
    """The annotations that make a job the caller's."""
    try:
        me = await who_am_i(session.client)
    except ApiError:
        return {}  # The webhook can still say whose it is.
    return stamp_for(Person(me.username, me.groups))


async def rehearse(
    session: Session, made: Bundle, kind: Kind = JOB, *, replacing: Object | None = None
) -> None:
    """Have the API server check each object, and store none."""
    for item in (made.job, *made.dependents):
        try:
            await _post(session, _path(session, made, kind, item), item, {"dryRun": "All"})
        except _Taken:  # The API server looks at the name last, so all else was in order.
            if not replacing:
                raise


async def create(
    session: Session,
    made: Bundle,
    kind: Kind = JOB,
    *,
    replacing: Object | None = None,
    old_parts: Set[str] = frozenset(),
) -> None:
    """Create the job and then its dependents. If one of those fails, delete the job again.

    The job that it is `replacing` is deleted only once the new one is known to be acceptable.
    `old_parts` are the UIDs of that job's objects which should be gone before the new one is made.
    """
    client, deadline = session.client, 0.0
    if replacing:
        await rehearse(session, made, kind, replacing=replacing)
        only_that = {"preconditions": {"uid": replacing.metadata.uid}}
        await client.request("DELETE", kind.address(replacing), _BACKGROUND | only_that)
        # Only this process has the manifest now, so an interrupt or an error just ends the wait.
        with suppress(asyncio.CancelledError, TimeoutError, GanglineError):
            await asyncio.wait_for(_await_gone(session, old_parts), _PATIENCE_SECONDS)
        deadline = time.monotonic() + _PATIENCE_SECONDS

    async def post(item: Json) -> bytes:
        while time.monotonic() < deadline:
            with suppress(_Taken):
                return await _post(session, _path(session, made, kind, item), item)
            await asyncio.sleep(_PAUSE)
        return await _post(session, _path(session, made, kind, item), item)

    created = msgspec.json.decode(await post(made.job), type=Object)
    owner = {"apiVersion": created.api_version, "kind": kind.name, "name": made.name}
    owned = {"ownerReferences": [owner | {"uid": created.metadata.uid}]}
    try:
        for item in made.dependents:
            await post(item | {"metadata": item["metadata"] | owned})
    except BaseException:
        with suppress(ApiError):
            await client.request("DELETE", kind.address(created), _BACKGROUND)
        raise


async def _await_gone(session: Session, uids: Set[str]) -> None:
    while uids:
        await asyncio.sleep(_PAUSE_BETWEEN_LISTINGS)
        listed = await list_namespace(session.client, session.namespace)
        uids = uids & {each.metadata.uid for items in listed.values() for each in items}


def _path(session: Session, made: Bundle, kind: Kind, item: Json) -> str:
    if item is made.job:
        return kind.path(session.namespace, "", item["apiVersion"])
    return f"/api/v1/namespaces/{session.namespace}/{item['kind'].lower()}s"


async def _post(
    session: Session, path: str, item: Json, params: dict[str, str] | None = None
) -> bytes:
    try:
        return await session.client.request("POST", path, item, params=params)
    except ApiError as error:
        what = f"{item['kind']} {item['metadata']['name']}"
        if error.status == HTTPStatus.CONFLICT:
            raise _Taken(f"there is a {what} already; choose another --name") from error
        if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
            raise InputError(f"Kubernetes refuses the {what}: {error}") from error
        raise
