"""Stands in for NVIDIA's ComputeDomain controller, and for its plugin on each fake node."""

import asyncio
import logging
from collections.abc import Iterator
from http import HTTPStatus

from gangline.dialects.core.objects import NODE, Json, NodeObject, Object
from gangline.dialects.dra.objects import DEVICE_CLASS, SLICE, TEMPLATE, SliceObject
from gangline.dialects.fake import domains
from gangline.dialects.fake.domains import DOMAIN, DomainObject
from gangline.kube.client import ApiError, Client
from gangline.sandbox.kubelet import is_fake
from gangline.sandbox.mirror import Mirror, owned

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5


class DomainController:
    """Makes each domain's claim template and, while there is a domain, the nodes' channels."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = changed = asyncio.Event()
        self._domains = Mirror(client, DOMAIN, DomainObject, changed)
        self._nodes = Mirror(client, NODE, NodeObject, changed)
        self._slices = Mirror(client, SLICE, SliceObject, changed)
        self._templates = Mirror(client, TEMPLATE, Object, changed)
        self._classes = Mirror(client, DEVICE_CLASS, Object, changed)

    async def run(self) -> None:
        others = [m.watch for m in (self._nodes, self._slices, self._templates, self._classes)]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._domains.watch.run())
            while not self._domains.items:  # Most sandboxes never need the other watches.
                await self._next_change()
            for watch in others:
                tasks.create_task(watch.run())
            while True:
                await self._next_change()
                if self._domains.items and all(watch.current for watch in others):
                    for path, manifest in list(self._missing()):
                        await self._create(path, manifest)
                    await asyncio.sleep(_PAUSE_SECONDS)

    async def _next_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    def _missing(self) -> Iterator[tuple[str, Json]]:
        wanted = domains.channel_class()
        if ("", wanted["metadata"]["name"]) not in self._classes.items:
            yield DEVICE_CLASS.path(), wanted
        slices = (each.spec for each in self._slices.items.values())
        served = {spec.node_name for spec in slices if spec.driver == domains.DRIVER}
        for (_, name), node in self._nodes.items.items():
            if name not in served and is_fake(node) and (channel := domains.channel_slice(node)):
                yield SLICE.path(), owned(channel, NODE, node)
        for (namespace, _), domain in self._domains.items.items():
            is_made = (namespace, domain.template_name) in self._templates.items
            if not is_made and not domain.metadata.deletion_timestamp:
                template = domains.claim_template(domain)
                yield TEMPLATE.path(namespace), owned(template, DOMAIN, domain)

    async def _create(self, path: str, manifest: Json) -> None:
        try:
            await self._client.post(path, manifest)
        except ApiError as error:
            if error.transient:
                self._changed.set()
            elif error.status != HTTPStatus.CONFLICT:
                log.warning("cannot create %s in %s: %s", manifest["metadata"]["name"], path, error)
