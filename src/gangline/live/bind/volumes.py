"""Gets WaitForFirstConsumer claims bound to volumes that their pod's node can reach."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gangline.dialects.core.objects import CLAIM, VOLUME, ClaimObject, VolumeObject
from gangline.dialects.reader.reader import Reader
from gangline.dialects.storage.claims import claims_of
from gangline.dialects.storage.volumes import SELECTED_NODE, awaits_consumer, reaches, volumes_on
from gangline.errors import GanglineError
from gangline.kube.client import Client
from gangline.model.decisions import Placement

_POLL_SECONDS = 0.1
_BIND_SECONDS = 600.0


class Provisioner:
    """Matches claims to existing volumes, or asks their provisioners for new ones."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client, self._reader, self._store = client, reader, reader.store

    def is_needed(self, placement: Placement) -> bool:
        return any(claim.status.phase != "Bound" for claim in self._claims(placement))

    async def provide(self, placements: Sequence[Placement]) -> None:
        """Return once all the pods' claims are bound, or raise GanglineError.

        A claim that was bound before a failure stays bound, and ties its pod to that volume's
        nodes.
        """
        asked: dict[str, str] = {}
        taken: set[str] = set()
        for each in placements:
            claims = [c for c in self._claims(each) if c.metadata.uid not in asked]
            claims = [claim for claim in claims if awaits_consumer(claim, self._store)]
            volumes = volumes_on(self._reader.nodes.labels(each.node), claims, self._store, taken)
            for claim, volume in zip(claims, volumes, strict=True):
                if volume:
                    taken.add(volume.metadata.name)
                    asked[claim.metadata.uid] = ""
                    await self._match(claim, volume)
                else:
                    asked[claim.metadata.uid] = claim.metadata.resource_version
                    await self._ask(claim, each.node)
        with suppress(TimeoutError):
            async with asyncio.timeout(_BIND_SECONDS):
                # Not `any`: every pod is looked at, so that a failure of any is raised at once.
                while sum(not self._is_served(each, asked) for each in placements):
                    await asyncio.sleep(_POLL_SECONDS)
                return
        raise GanglineError("its volumes were not ready in ten minutes")

    def _claims(self, placement: Placement) -> Iterator[ClaimObject]:
        pod = self._reader.unbound.get(placement.pod.uid)
        names = claims_of(pod) if pod and pod.spec.volumes else ()
        return filter(None, (self._store.get(CLAIM, name, ClaimObject) for name in names))

    async def _match(self, claim: ClaimObject, volume: VolumeObject) -> None:
        """Point an existing volume at the claim, for the volume controller to bind them."""
        meta = claim.metadata
        owner = {
            "apiVersion": "v1",
            "kind": CLAIM.name,
            "namespace": meta.namespace,
            "name": meta.name,
            "uid": meta.uid,
        }
        notes = {"pv.kubernetes.io/bound-by-controller": "yes"}
        guard = {"resourceVersion": volume.metadata.resource_version, "annotations": notes}
        await self._client.patch(
            VOLUME.address(volume), {"metadata": guard, "spec": {"claimRef": owner}}
        )

    async def _ask(self, claim: ClaimObject, node: str) -> None:
        """Ask the claim's provisioner for a volume that the node can reach."""
        if SELECTED_NODE not in claim.metadata.annotations:
            guard = {"uid": claim.metadata.uid, "annotations": {SELECTED_NODE: node}}
            await self._client.patch(CLAIM.address(claim), {"metadata": guard})

    def _is_served(self, placement: Placement, asked: dict[str, str]) -> bool:
        """Whether all the pod's claims are bound. Raises GanglineError if they cannot serve it.

        `asked` has, by UID, each claim's resource version from before a volume was asked for.
        """
        if placement.pod.uid not in self._reader.unbound:
            raise GanglineError(f"pod {placement.pod.name} has gone")
        is_served = True
        for claim in self._claims(placement):
            meta = claim.metadata
            volume = self._store.get(VOLUME, ("", claim.spec.volume_name), VolumeObject)
            if not volume or claim.status.phase != "Bound":
                is_served = False
                # A provisioner takes the annotation off to say that it cannot serve that node.
                is_later = asked.get(meta.uid, "") not in ("", meta.resource_version)
                if (
                    is_later
                    and not claim.spec.volume_name
                    and SELECTED_NODE not in meta.annotations
                ):
                    raise GanglineError(
                        f"no volume for {meta.name} can be made on {placement.node}"
                    )
            elif not reaches(volume, self._reader.nodes.labels(placement.node)):
                raise GanglineError(
                    f"the volume for {meta.name} is out of {placement.node}'s reach"
                )
        return is_served
