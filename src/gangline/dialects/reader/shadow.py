"""Reads another scheduler's pods as if they were ours, for commands that change nothing."""

from gangline.dialects.core import keys
from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.core.objects import DEFAULT_SCHEDULER, Kind, Object
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.gpus import fractions
from gangline.dialects.gpus.fractions import has_resources
from gangline.dialects.reader.owners import is_child
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.schedulers.kueue.objects import PREFIX as KUEUE
from gangline.dialects.schedulers.yunikorn.config import PREFIX as YUNIKORN
from gangline.model import replace
from gangline.model.quantity import is_accelerator


class BatchSchedulers:
    """The set of all scheduler names but kube-scheduler's, whose pods are mostly not jobs."""

    def __contains__(self, name: object) -> bool:
        return name != DEFAULT_SCHEDULER


def adopted(kind: Kind, item: Object) -> Object:
    """The object as it would be if Gangline were the cluster's batch scheduler."""
    if not isinstance(item, PodObject):
        return item
    meta, spec = item.metadata, item.spec
    if meta.annotations.get(YUNIKORN + "placeholder") == "true":
        # Gangline would use a hold, so YuniKorn's placeholder pod joins no gang.
        return replace(
            item,
            metadata=replace(meta, owner_references=()),
            spec=replace(spec, scheduler_name=DEFAULT_SCHEDULER),
        )
    if spec.scheduler_name == DEFAULT_SCHEDULER and _is_batch_work(item):
        spec = replace(spec, scheduler_name=SCHEDULER_NAME)
    gates = tuple(gate for gate in spec.scheduling_gates if not gate.name.startswith(KUEUE))
    if has_resources(spec) or not meta.annotations.keys().isdisjoint(fractions.ANNOTATIONS):
        # Our webhook would have prepared a pod that shares a GPU.
        meta = replace(meta, annotations=meta.annotations | {keys.PREPARED: "true"})
    return replace(item, metadata=meta, spec=replace(spec, scheduling_gates=gates))


def _is_batch_work(pod: PodObject) -> bool:
    limits = (name for c in pod.spec.containers if c.resources for name in c.resources.limits)
    uses_gpus = pod.spec.resource_claims or any(
        name.startswith("nvidia.com/") or is_accelerator(name) for name in limits
    )
    return bool(uses_gpus) or QUEUE_NAME in pod.metadata.labels or is_child(pod.metadata)
