"""Lists and watches of the kinds that the dialects read, in whichever version is served."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from http import HTTPStatus

import msgspec

from gangline.dialects.core.objects import NODE, Json, Kind, Object
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.salvage import stand_in
from gangline.errors import first_error
from gangline.kube.client import ApiError, Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Consumer, Identity, Watch
from gangline.model.blockers import InternalError

Listing = dict[Kind, list[Object]]
VITAL = (NODE, POD)
"""The kinds without which nothing can be decided. Any other holds up only what needs it."""


async def list_kinds(
    client: Client, kinds: Iterable[Kind], namespace: str = "", *, needed: Kind | None = None
) -> Listing:
    """List the kinds at once. One that the server fails on is left out, unless it is `VITAL`.

    If one is `needed`, any other that fails or is forbidden counts as empty.
    """
    discovery = Discovery(client)
    await discovery.ask()

    async def listed(kind: Kind) -> list[Object] | None:
        try:
            return await list_objects(client, kind, namespace, discovery=discovery)
        except ApiError as error:
            if error.transient and kind not in VITAL:
                return [] if needed else None
            if error.status != HTTPStatus.FORBIDDEN or needed in (None, kind):
                raise
            return []

    try:
        async with asyncio.TaskGroup() as group:
            lists = {kind: group.create_task(listed(kind)) for kind in kinds}
    except* ApiError as refusals:
        raise first_error(refusals) from None
    return {kind: items for kind, task in lists.items() if (items := task.result()) is not None}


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
    found = _Collector(kind)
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
    client: Client,
    kind: Kind,
    consumer: Consumer[Object],
    discovery: Discovery | None = None,
    params: Mapping[str, str] | None = None,
) -> Watch[Object]:
    path, *others = _paths(kind, "")
    return Watch(
        client,
        path,
        kind.fields,
        consumer,
        params=params or kind.params,
        optional=kind.optional,
        vital=kind in VITAL,
        may_be_denied=bool(kind.only or kind.is_extra),
        often_denied=bool(kind.within),  # No Role can be made in a namespace that does not exist.
        fallbacks=others,
        may_be_served=partial(discovery.may_serve, kind.versions)
        if discovery and kind.optional
        else None,
    )


def served_version(kind: Kind, watch: Watch[Object]) -> str:
    """The API version in which the watch reads its kind, and so in which it can be written."""
    return kind.versions[_paths(kind, "").index(watch.path)]


def _paths(kind: Kind, namespace: str) -> list[str]:
    return [kind.path(kind.within or namespace, "", version) for version in kind.versions]


class Followed:
    """The objects of one kind that no reader needs, as a watch of their own shows them."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        changed: Callable[[], None],
        params: Mapping[str, str] | None = None,
    ) -> None:
        self.items: dict[tuple[str, str], Object] = {}
        self.is_known = False
        """Whether the watch has ever been current."""
        self.watch = watch_of(client, kind, self, params=params)
        self._kind, self._changed = kind, changed

    def update(self, item: Object) -> None:
        self.items[item.metadata.namespace, item.metadata.name] = item

    def malformed(self, identity: Identity, error: Exception, data: Json) -> None:
        self.update(undecoded(self._kind, error, data))

    def delete(self, identity: Identity) -> None:
        self.items.pop((identity.namespace, identity.name), None)

    def flush(self) -> None:
        self.is_known |= self.watch.current
        self._changed()


class _Collector:
    """A watch consumer that gathers the objects of a single list."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self.items: list[Object] = []

    def update(self, item: Object) -> None:
        self.items.append(item)

    def malformed(self, identity: Identity, error: Exception, data: Json) -> None:
        self.update(undecoded(self._kind, error, data))

    def delete(self, identity: Identity) -> None:
        """Do nothing: a single list has no deletions."""

    def flush(self) -> None:
        """Do nothing: the items are read only once the list is complete."""


def undecoded(kind: Kind, error: Exception, data: Json) -> Object:
    """A placeholder for an object that could not be decoded, by its own fault or by ours."""
    if isinstance(error, msgspec.ValidationError):
        return stand_in(kind, data, str(error))
    fault = InternalError(type(error).__name__)
    return stand_in(kind, data, str(fault), fault.error)
