"""Lifts Kueue's gates from the pods that are about to be bound, and gives them their marks."""

import asyncio
from collections.abc import Iterable

import jsonpatch
import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.pods.marks import Marks
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.workloads import pod_set_of
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.schedulers.kueue.pods import is_gated, marks_for
from gangline.dialects.schedulers.kueue.topology import levels_of
from gangline.errors import GanglineError
from gangline.kube.client import JSON_PATCH, Client
from gangline.model.decisions import Bind, Placement
from gangline.model.facts import HOSTNAME

_CONCURRENCY = 32


class Ungater:
    """Lifts the gates of a gang's pods, since the API server binds no pod that has one."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client, self._reader = client, reader
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    def is_needed(self, placement: Placement) -> bool:
        item = self._reader.unbound.get(placement.pod.uid)
        return bool(item and item.spec.scheduling_gates and is_gated(item.spec))

    async def lift(self, bind: Bind) -> None:
        """Raises GanglineError, also if what the pods are given keeps them off their nodes."""
        gated = [each for each in bind.placements if self.is_needed(each)]
        marks = [self._marks(bind, each) for each in gated]
        fit = all(
            own.node_selector.items() <= self._reader.nodes.labels(each.node).items()
            for each, own in zip(gated, marks, strict=True)
        )
        async with asyncio.TaskGroup() as tasks:
            for each, own in zip(gated, marks, strict=True):
                item = self._reader.unbound[each.pod.uid]
                pinned = own.plus(self._pin(bind, each, item)) if fit else own
                tasks.create_task(self._patch(item, pinned.new_to(item.metadata, item.spec)))
        if not fit:
            raise GanglineError("an admission check has sent its pods to other nodes")

    def _marks(self, bind: Bind, placement: Placement) -> Marks:
        reader, pod = self._reader, placement.pod
        if not (job := reader.queued(bind.gang)):
            return Marks()
        item = reader.unbound[pod.uid]
        name = pod_set_of(job, reader.owner(bind.gang), pod.role, item)
        marks = marks_for(job, name, bind.queue, pod.shape.flavor_names, reader.store)
        # A StatefulSet makes its pods with the label that it had when it was created.
        is_relabelled = QUEUE_NAME in item.metadata.labels
        return marks.plus(Marks(labels={QUEUE_NAME: job.local_queue})) if is_relabelled else marks

    def _pin(self, bind: Bind, placement: Placement, item: PodObject) -> Marks:
        """The pod's place, if its flavor has a topology or another scheduler may bind it first."""
        labels, notes = self._reader.nodes.labels(placement.node), {}
        levels: Iterable[str] = levels_of(placement.pod.shape.flavor_names, self._reader.store)
        if not self._reader.serves(item.spec.scheduler_name):
            levels, notes = [HOSTNAME], {keys.CHARGED_TO: bind.queue}
        selector = {level: labels[level] for level in levels if level in labels}
        return Marks(annotations=notes, node_selector=selector)

    async def _patch(self, item: PodObject, marks: Marks) -> None:
        def fields(more: Marks) -> Json:
            meta, spec = item.metadata, item.spec
            of_meta = {
                "labels": meta.labels | more.labels,
                "annotations": meta.annotations | more.annotations,
            }
            of_spec = {
                "nodeSelector": spec.node_selector | more.node_selector,
                "tolerations": msgspec.to_builtins([*spec.tolerations, *more.tolerations]),
            }
            parts = (("metadata", of_meta), ("spec", of_spec))
            return {name: {key: each for key, each in part.items() if each} for name, part in parts}

        # Only a JSON patch can add to the tolerations without sending those that are there.
        steps = [
            {"op": "test", "path": "/metadata/uid", "value": item.metadata.uid},
            *jsonpatch.make_patch(fields(Marks()), fields(marks)).patch,
            {"op": "add", "path": "/spec/schedulingGates", "value": []},
        ]
        async with self._slots:
            await self._client.patch(POD.address(item), steps, JSON_PATCH)
