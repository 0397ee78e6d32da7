"""Makes the claim by which a node's devices meet a pod's plain requests."""

import asyncio
from http import HTTPStatus

from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.dra.objects import RESOURCE_CLAIM
from gangline.dialects.dra.plain import PlainClaim, claim_for
from gangline.dialects.reader.reader import Reader
from gangline.errors import GanglineError
from gangline.kube.client import MERGE_PATCH, ApiError, Client
from gangline.kube.watch import decoded
from gangline.model.decisions import Placement


class PlainClaims:
    """Creates such claims, and names them in their pods' status. The `Allocator` does the rest."""

    def __init__(self, client: Client, reader: Reader, writers: asyncio.Semaphore) -> None:
        self._client, self._reader, self._writers = client, reader, writers

    def is_needed(self, placement: Placement) -> bool:
        """Whether the pod needs such a claim, or still names one from a try on another node."""
        pod = self._reader.unbound.get(placement.pod.uid)
        return bool(pod and (pod.status.extended_resource_claim_status or self._classes(placement)))

    async def make(self, placement: Placement) -> PlainClaim | None:
        """The pod's claim, if it needs one, once that exists. Raises GanglineError."""
        if not self.is_needed(placement):
            return None
        pod = self._reader.unbound[placement.pod.uid]
        if not (classes := self._classes(placement)):
            await self._name(pod, None)
            return None
        if not (claim := claim_for(pod, placement.grants, classes)):
            raise GanglineError(f"{placement.node} has too few devices for pod {pod.metadata.name}")
        if not await self._name(pod, claim.status):
            raise GanglineError(
                f"the DeviceClass {min(classes.values())} has an extendedResourceName, but the API "
                "server's feature gate DRAExtendedResource is off; turn it on, or use a claim"
            )
        await self._create(pod.metadata.namespace, claim.manifest)
        return claim

    def _classes(self, placement: Placement) -> dict[str, str]:
        offered = self._reader.nodes.device_classes.get(placement.node, {})
        return {name: each for name, each in offered.items() if placement.pod.shape.request(name)}

    async def _name(self, pod: PodObject, status: Json | None) -> bool:
        """Write the claim to the pod's status. Returns whether the API server has kept it."""
        patch = {
            "metadata": {"uid": pod.metadata.uid},
            "status": {"extendedResourceClaimStatus": status},
        }
        path = f"{POD.path(pod.metadata.namespace, pod.metadata.name)}/status"
        async with self._writers:
            answer = await self._client.request("PATCH", path, patch, MERGE_PATCH)
        return bool(decoded(answer, PodObject).status.extended_resource_claim_status)

    async def _create(self, namespace: str, manifest: Json) -> None:
        try:
            async with self._writers:
                await self._client.post(RESOURCE_CLAIM.path(namespace), manifest)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
