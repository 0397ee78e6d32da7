"""What the webhook does to an object as it is created. Files of manifests get the same."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core import keys
from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.objects import DEFAULT_SCHEDULER, NAMESPACE, Json, Metadata, Object
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.gpus import fractions
from gangline.dialects.gpus.runtime import sharing_runtime
from gangline.dialects.reader.owners import ancestors, is_child, is_queued
from gangline.dialects.registry import JOB_KINDS, kind_of
from gangline.dialects.schedulers.kueue.configuration import configuration
from gangline.dialects.schedulers.kueue.labels import DEFAULT_LOCAL_QUEUE, QUEUE_NAME
from gangline.dialects.schedulers.kueue.objects import CONTROLLER, LOCAL_QUEUE
from gangline.dialects.schedulers.kueue.pods import gate, is_gated
from gangline.dialects.schedulers.yunikorn import placement
from gangline.dialects.schedulers.yunikorn.config import SCHEDULER as YUNIKORN
from gangline.dialects.webhook.replicated import REPLICATED, pass_on
from gangline.errors import InputError
from gangline.model.selectors import matches

HAMI = "hami-scheduler"

# What these owners make is queued by the owner's own label, or not at all.
SPEAK_FOR_THEIR_OWN = ("DaemonSet", "LeaderWorkerSet", "ReplicaSet", "StatefulSet")


def mutated(data: Json, store: Store, names: Sequence[str]) -> Json:
    """A copy of a new object, with our changes. An unreadable one is left for others to refuse.

    `names` are the schedulers that we stand for. A pod that must be ours gets the first.
    """
    item = _taken_over(data, store, names)
    with suppress(msgspec.ValidationError, InputError):
        if item.get("kind") == "Pod" and (spec := msgspec.convert(item, PodObject).spec):
            if HAMI in names and fractions.has_resources(spec):
                _name_scheduler(item, HAMI)
            if item["spec"].get("schedulerName", DEFAULT_SCHEDULER) in names:
                return fractions.prepared(item, spec, sharing_runtime(store).class_name)
    return item


def _taken_over(data: Json, store: Store, names: Sequence[str]) -> Json:
    """A copy of the object with its default queue, scheduler name and suspension, where due."""
    item: Json = without_nulls(data)
    try:
        meta = msgspec.convert(item, Object).metadata
    except msgspec.ValidationError:
        return item
    group_kind = str(item.get("apiVersion", "")).rpartition("/")[0], str(item.get("kind"))
    if _can_be_queued(group_kind) and _takes_default_queue(item, meta, store):
        meta.labels = item["metadata"]["labels"] = meta.labels | {QUEUE_NAME: DEFAULT_LOCAL_QUEUE}
    above = ancestors(meta, store)
    is_labelled = bool(meta.labels.get(QUEUE_NAME)) and CONTROLLER not in store.other_schedulers
    if group_kind in REPLICATED:
        for template in templates_in(item.get("spec")):
            pass_on(item, meta, template, for_kueue=is_labelled)
    if is_labelled or (above and is_queued(above[-1].job, store)):
        for template in templates_in(item):
            _name_scheduler(template, names[0])
        if group_kind == ("", "Pod") and is_labelled and not is_child(meta):
            _gate(item, names)
        if dialect := JOB_KINDS.get(group_kind):
            with suppress(msgspec.ValidationError):
                dialect.name_scheduler(msgspec.convert(item, dialect.kind.fields), item, names[0])
        return _suspended(item, group_kind, store) if is_labelled and not is_child(meta) else item
    if group_kind == ("", "Pod") and _has_kueues_gate(item, store):
        _name_scheduler(item, names[0])  # Its maker will name its queue later.
        _gate(item, names)
    if YUNIKORN in names and group_kind == ("", "Pod") and placement.has_its_keys(meta):
        _name_scheduler(item, YUNIKORN)
    return item


def _gate(pod: Json, names: Sequence[str]) -> None:
    with suppress(msgspec.ValidationError):
        read = msgspec.convert(pod, PodObject)
        if read.spec.scheduler_name in names and not read.spec.node_name:
            gate(pod, read)


def _has_kueues_gate(pod: Json, store: Store) -> bool:
    with suppress(msgspec.ValidationError):
        spec = msgspec.convert(pod, PodObject).spec
        return is_gated(spec) and CONTROLLER not in store.other_schedulers
    return False


def _can_be_queued(group_kind: tuple[str, str]) -> bool:
    if job := JOB_KINDS.get(group_kind):
        return job.can_be_queued
    return group_kind in (("", "Pod"), ("ray.io", "RayService"), *REPLICATED)


def _takes_default_queue(item: Json, meta: Metadata, store: Store) -> bool:
    default = store.get(LOCAL_QUEUE, (meta.namespace, DEFAULT_LOCAL_QUEUE), Object)
    if not (default or _must_be_queued(item, meta, store)):
        return False
    if CONTROLLER in store.other_schedulers or is_child(meta) or _names_queue(item):
        return False
    if (owner := meta.controller) and owner.kind in SPEAK_FOR_THEIR_OWN:
        return False
    if item.get("kind") == "Pod":
        return not any(each["spec"].get("nodeName") for each in templates_in(item))
    is_replicated = any(item.get("kind") == kind for _, kind in REPLICATED)
    return not (is_replicated and any(map(_names_queue, templates_in(item.get("spec")))))


def _must_be_queued(item: Json, meta: Metadata, store: Store) -> bool:
    """Whether Kueue's `manageJobsWithoutQueueName` keeps the job from running outside a queue."""
    settings, group = configuration(store), str(item.get("apiVersion", "")).rpartition("/")[0]
    if not settings.queues_unlabelled(group, str(item.get("kind"))):
        return False
    home = store.get(NAMESPACE, ("", meta.namespace), Object)
    labels = home.metadata.labels if home else {"kubernetes.io/metadata.name": meta.namespace}
    return matches(label_selector(settings.managed_namespaces), labels)


def _names_queue(item: Json) -> bool:
    meta = item.get("metadata")
    labels = meta.get("labels") if isinstance(meta, dict) else None
    return isinstance(labels, dict) and (QUEUE_NAME in labels or keys.QUEUE in labels)


def _suspended(item: Json, group_kind: tuple[str, str], store: Store) -> Json:
    dialect = JOB_KINDS.get(group_kind)
    if not dialect or not dialect.can_be_queued or not kind_of(item["apiVersion"], group_kind[1]):
        return item
    try:
        job = msgspec.convert(item, dialect.kind.fields)
    except msgspec.ValidationError:
        return item
    if dialect.can_suspend(job, store):
        part = item
        for name in dialect.switch[:-1]:
            part = part.setdefault(name, {})
        part[dialect.switch[-1]] = True
        # The manifest may be a copy of a job that ran, with our annotations still on it.
        for key in (keys.ADMITTED, keys.SECONDS_USED, keys.SUSPENDED):
            item["metadata"].get("annotations", {}).pop(key, None)
    return item


def _name_scheduler(template: Json, scheduler: str) -> None:
    if template["spec"].get("schedulerName") in (None, "", DEFAULT_SCHEDULER):
        template["spec"]["schedulerName"] = scheduler


def templates_in(data: Any) -> Iterator[Json]:
    """The pod itself, or each of a job's pod templates."""
    if isinstance(data, dict):
        if isinstance(spec := data.get("spec"), dict) and "containers" in spec:
            yield data
            return
        # A TrainJob's patches look like templates, but may not name a scheduler.
        data = [value for key, value in data.items() if not key.endswith(("Patches", "Overrides"))]
    if isinstance(data, list):
        for each in data:
            yield from templates_in(each)
