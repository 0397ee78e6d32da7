"""Annotates the nodes that are held or reserved, which would look idle to an autoscaler."""

import asyncio
from collections.abc import Set
from http import HTTPStatus

from gangline.dialects.autoscaling import scale_down
from gangline.dialects.autoscaling.scale_down import KEPT
from gangline.dialects.core.objects import NODE, Json, Object
from gangline.kube.client import ApiError, Client
from gangline.live.status.rate_limit import WriteLimiter


class KeptNodes:
    """Follows the nodes' annotations, and patches those that differ from what is wanted."""

    def __init__(self, client: Client, limiter: WriteLimiter, lease: str) -> None:
        self._client, self._limiter, self._lease = client, limiter, lease
        self._annotations: dict[str, dict[str, str]] = {}
        """The annotations on scaling down, for the nodes that have any."""

    @property
    def annotated(self) -> set[str]:
        nodes = self._annotations.items()
        return {name for name, each in nodes if scale_down.keeper_of(each) == self._lease}

    def see(self, node: Object) -> None:
        """Take in a node as it is now. One that is gone has no annotations."""
        if annotations := scale_down.relevant(node.metadata.annotations):
            self._annotations[node.metadata.name] = annotations
        else:
            self._annotations.pop(node.metadata.name, None)

    async def reconcile(self, wanted: Set[str]) -> None:
        """Raises ApiError."""
        for name in sorted(wanted ^ self.annotated):
            annotations = self._annotations.get(name, {})
            if scale_down.keeper_of(annotations) == self._lease and name not in wanted:
                await self._limiter.spend()
                await self._patch(name, scale_down.releasing(annotations))
            elif KEPT not in annotations and name in wanted:
                await self._limiter.spend()
                await self._patch(name, scale_down.keeping(annotations, self._lease))

    async def release_all(self) -> None:
        changes = {name: scale_down.releasing(self._annotations[name]) for name in self.annotated}
        await asyncio.gather(*map(self._patch, changes, changes.values()))

    async def _patch(self, name: str, annotations: Json) -> None:
        try:
            await self._client.patch(
                NODE.path(name=name), {"metadata": {"annotations": annotations}}
            )
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
