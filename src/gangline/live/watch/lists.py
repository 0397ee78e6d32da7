"""Lists and watches of the kinds that the dialects read, in whichever version is served."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial
from http import HTTPStatus

from gangline.dialects.core.objects import Kind, Malformed, Metadata, Object
from gangline.errors import first_error
from gangline.kube.client import ApiError, Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Consumer, Identity, Watch

Listing = dict[Kind, list[Object]]


async def list_kinds(
    client: Client, kinds: Iterable[Kind], namespace: str = "", *, needed: Kind | None = None
) -> Listing:
    """List the kinds at once. If one is `needed`, any other that is forbidden counts as empty."""
    discovery = Discovery(client)
    await discovery.ask()

    async def listed(kind: Kind) -> list[Object]:
        try:
            return await list_objects(client, kind, namespace, discovery=discovery)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or needed in (None, kind):
                raise
            return []

    try:
        async with asyncio.TaskGroup() as group:
            lists = {kind: group.create_task(listed(kind)) for kind in kinds}
    except* ApiError as refusals:
        raise first_error(refusals) from None
    return {kind: items.result() for kind, items in lists.items()}


async def list_objects(
    client: Client,
    kind: Kind,
    namespace: str = "",
    *,
    params: Mapping[str, str] | None = None,
    discovery: Discovery | None = None,
) -> list[Object]:
    if discovery and not await discovery.may_serve(kind.versions):
        return []
    found = _Collector()
    path, *others = _paths(kind, namespace)
    try:
        await Watch(
            client, path, kind.fields, found, params=params or kind.params, fallbacks=others
        ).list()
    except ApiError as error:
        is_absent = error.status == HTTPStatus.NOT_FOUND
        is_private = error.status == HTTPStatus.FORBIDDEN and (kind.only or kind.is_extra)
        if not (kind.optional and (is_absent or is_private)):
            raise
    return found.items


def watch_of(
    client: Client, kind: Kind, consumer: Consumer[Object], discovery: Discovery
) -> Watch[Object]:
    path, *others = _paths(kind, "")
    return Watch(
        client,
        path,
        kind.fields,
        consumer,
        params=kind.params,
        optional=kind.optional,
        often_denied=bool(kind.within),  # No Role can be made in a namespace that does not exist.
        fallbacks=others,
        may_be_served=partial(discovery.may_serve, kind.versions) if kind.optional else None,
    )


def _paths(kind: Kind, namespace: str) -> list[str]:
    return [kind.path(kind.within or namespace, "", version) for version in kind.versions]


class _Collector:
    """A watch consumer that gathers the objects of a single list."""

    def __init__(self) -> None:
        self.items: list[Object] = []

    def update(self, item: Object) -> None:
        self.items.append(item)

    def malformed(self, identity: Identity, problem: str) -> None:
        self.update(stand_in(identity, problem))

    def delete(self, identity: Identity) -> None:
        """Do nothing: a single list has no deletions."""

    def flush(self) -> None:
        """Do nothing: the items are read only once the list is complete."""


def stand_in(identity: Identity, problem: str) -> Malformed:
    """A placeholder for an object that could not be decoded."""
    meta = Metadata(name=identity.name, namespace=identity.namespace, uid=identity.uid)
    return Malformed(metadata=meta, problem=problem)
