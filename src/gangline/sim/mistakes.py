"""Slips in a manifest that would change a simulation without a word."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from gangline.dialects import keys
from gangline.dialects.objects import Container, Fields, Json, PodSpec, ResourceRequirements
from gangline.dialects.queue import QueueSpec
from gangline.dialects.reader import KINDS

_OUR_KEYS = {value for name, value in vars(keys).items() if name.isupper()}
_FOR_PODS = {keys.FAKE_DURATION, keys.GANG, keys.GPU_FRACTION, keys.GPU_MEMORY}

# Above the likeness of any two real fields.
_LIKENESS = 0.86


def likely_mistakes(workload: Json) -> Iterator[str]:
    """The workload has been checked to have the right types."""
    template = workload["spec"].get("template", workload)
    if template is not workload:
        misplaced = _FOR_PODS if workload["kind"] == "Job" else _OUR_KEYS
        for key in sorted(misplaced & _keys_of(workload)):
            yield f"has {key}, which works only on its pod template"
    for key in sorted((_keys_of(workload) | _keys_of(template)) - _OUR_KEYS):
        if key.startswith("gangline.dev/"):
            yield f"has {key}, which Gangline does not read"
    spec = template["spec"]
    yield from _misspelt(spec, PodSpec)
    for container in spec.get("containers", []) + spec.get("initContainers", []):
        yield from _misspelt(container, Container)
        yield from _misspelt(container.get("resources", {}), ResourceRequirements)


def would_matter(version: str, kind: str) -> bool:
    """For an object that is not read: whether it is a kind of limit, or a slip for one that is."""
    if kind in ("LimitRange", "ResourceQuota") or "queue" in kind.lower():
        return True
    known = [each.name.lower() for each in KINDS if not each.only]
    return "gangline" in version or bool(get_close_matches(kind.lower(), known, 1, _LIKENESS))


def queue_mistakes(queue: Json) -> Iterator[str]:
    for key in queue.get("spec", {}):
        if key not in QueueSpec.__struct_encode_fields__:
            yield f"has the unknown field {key}; docs/queues.md lists them"


def _keys_of(item: Json) -> set[str]:
    meta = item.get("metadata", {})
    return {*meta.get("labels", ()), *meta.get("annotations", ())}


def _misspelt(data: dict[str, Any], fields: type[Fields]) -> Iterator[str]:
    known = fields.__struct_encode_fields__
    for key in data:
        if key not in known and (meant := get_close_matches(key, known, 1, _LIKENESS)):
            yield f"has the unknown field {key}; did you mean {meant[0]}?"
