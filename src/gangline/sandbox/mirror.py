"""Watched copies of objects, for the sandbox's controllers, which look at the whole each time."""

import asyncio
from typing import Generic, TypeVar

from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.core.store import Name
from gangline.kube.client import Client
from gangline.kube.watch import Identity, Watch

_Item = TypeVar("_Item", bound=Object)


class Mirror(Generic[_Item]):
    """The objects of one kind, by namespace and name. A malformed one counts as deleted."""

    def __init__(
        self, client: Client, kind: Kind, fields: type[_Item], changed: asyncio.Event
    ) -> None:
        """`changed` is set at every change."""
        self.items: dict[Name, _Item] = {}
        self.watch = Watch(client, kind.path(), fields, self, optional=True)
        self._changed = changed

    def update(self, item: _Item) -> None:
        self.items[item.metadata.namespace, item.metadata.name] = item

    def delete(self, identity: Identity) -> None:
        self.items.pop((identity.namespace, identity.name), None)

    def malformed(self, identity: Identity, error: Exception, data: object) -> None:
        self.delete(identity)

    def flush(self) -> None:
        self._changed.set()


def owned(manifest: Json, kind: Kind, owner: Object) -> Json:
    """The manifest of an object that is to be deleted with its owner."""
    meta = owner.metadata
    reference = {"apiVersion": kind.api_version, "kind": kind.name}
    references = [reference | {"name": meta.name, "uid": meta.uid}]
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": references}}
