"""Collects the notices on an object: those of its fields that are not honoured to the letter."""

from collections.abc import Iterator
from contextlib import suppress

from gangline.dialects.core.objects import Kind, Malformed, Metadata, Object
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.gpus import fractions
from gangline.dialects.registry import CONVENTIONS, OWNER_KINDS, QUEUES
from gangline.dialects.schedulers.kueue.configuration import CONFIGURATION, configuration_notices
from gangline.dialects.schedulers.kueue.objects import FlavorObject
from gangline.dialects.schedulers.kueue.queues import flavor_notices
from gangline.dialects.schedulers.yunikorn.config import PREFIX
from gangline.errors import InputError

_UNENFORCED = "its memory is only booked: nothing limits a pod's use of the card"
_KEYS = {key: effect for each in CONVENTIONS for key, effect in each.approximated.items()} | {
    "hami.io/gpu-scheduler-policy": "GPUs are always packed",
    "hami.io/node-scheduler-policy": "nodes are always packed",
    "nvidia.com/numa-bind": "NUMA is left to the kubelet",
    "nvidia.com/vgpu-mode": "no MIG instance is made",
    **dict.fromkeys(fractions.ANNOTATIONS, _UNENFORCED),
}
_QUEUE_KINDS = {each.kind: each for each in QUEUES}
_PARAMETERS = PREFIX + "schedulingPolicyParameters"


def notices_on(kind: Kind | None, item: Object) -> list[Notice]:
    """The notices on an object. A refused field has none: it is the reason that its job waits."""
    found = list(notices_on_keys(item.metadata))
    dialect = kind and (OWNER_KINDS.get(kind) or _QUEUE_KINDS.get(kind))
    if dialect and not isinstance(item, Malformed):
        with suppress(InputError):
            found += dialect.notices(item)
    elif isinstance(item, FlavorObject):
        found += flavor_notices(item)
    elif kind is CONFIGURATION:
        found += configuration_notices(item)
    return list(dict.fromkeys(found))


def notices_on_template(template: Template) -> Iterator[Notice]:
    yield from notices_on_keys(template.metadata)
    if fractions.has_resources(template.spec):
        yield Notice(f"asks for part of a GPU, but {_UNENFORCED}", "limits")


def notices_on_keys(meta: Metadata) -> Iterator[Notice]:
    for key in (*meta.labels, *meta.annotations):
        if key in _KEYS:
            yield approximated(key, _KEYS[key])
        elif key == _PARAMETERS and "gangSchedulingStyle=Hard" in meta.annotations.get(key, ""):
            yield approximated(key, "a Hard gang that finds no room waits on, and does not fail")
