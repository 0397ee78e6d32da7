"""What a Workload needs that no gang tells of: its job is gone or empty, or it has variants."""

import time

from gangline.dialects.core.apps import STATEFUL_SET
from gangline.dialects.core.objects import Metadata, OwnerReference
from gangline.dialects.core.store import Name
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.kueue import variants
from gangline.dialects.schedulers.kueue.workload import JOB_UID, WORKLOAD, WorkloadObject
from gangline.dialects.schedulers.kueue.workload_spec import release_patch
from gangline.dialects.schedulers.kueue.workload_status import Ending, StatusEditor
from gangline.live.jobs.whole import whole_object
from gangline.live.kueue.mirror import is_on_hold
from gangline.live.kueue.sender import Sender


class Upkeep:
    """Makes the changes that follow from a Workload and its owner alone."""

    def __init__(self, sender: Sender, reader: Reader) -> None:
        self._sender, self._reader, self._store = sender, reader, reader.store

    async def see_to(self, name: Name) -> None:
        workload = self._store.get(WORKLOAD, name, WorkloadObject)
        if not workload or self._sender.is_outdated(WORKLOAD, workload):
            return
        meta, owner = workload.metadata, workload.metadata.controller or OwnerReference()
        is_of_set = owner.kind == STATEFUL_SET.name
        if patch := release_patch(workload):
            await self._sender.patch(WORKLOAD, workload, patch)
        elif JOB_UID in meta.labels and not meta.owner_references:
            if not any(map(self._reader.queued, self._reader.followers(meta))):
                await self.finish(workload, Ending("OwnerNotFound", "Its job has been deleted"))
        elif is_of_set and is_on_hold(Metadata(namespace=name[0], name=owner.name), self._store):
            editor = StatusEditor(workload, self._store, time.time())
            editor.hold()
            await self._sender.set_status(workload, editor.status)
        elif not meta.deletion_timestamp:
            await self._keep_variants(workload)

    async def finish(self, workload: WorkloadObject, ending: Ending) -> None:
        if not workload.status.is_("Finished"):
            editor = StatusEditor(workload, self._store, time.time())
            editor.finish(ending)
            await self._sender.set_status(workload, editor.status)

    async def _keep_variants(self, parent: WorkloadObject) -> None:
        sender, namespace = self._sender, parent.metadata.namespace
        wanted = variants.variants_of(parent, self._store)
        if wanted and variants.PARENT not in parent.metadata.labels:
            await sender.patch(
                WORKLOAD, parent, {"metadata": {"labels": {variants.PARENT: "true"}}}
            )
            return
        for flavor, variant in wanted.items():
            if variant and not sender.is_outdated(WORKLOAD, variant):
                await sender.set_status(variant, variants.variant_status(parent, flavor))
            elif not (
                variant
                or sender.is_coming(WORKLOAD, (namespace, variants.variant_name(parent, flavor)))
            ):
                whole = await whole_object(sender.client, WORKLOAD, parent)
                await sender.create(
                    WORKLOAD, namespace, variants.new_variant(parent, whole, flavor)
                )
