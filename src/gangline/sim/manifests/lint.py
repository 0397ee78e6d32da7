"""Slips in a manifest, and objects that are not read, which would otherwise pass without a word."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from gangline.dialects.core import keys
from gangline.dialects.core.objects import (
    Container,
    Fields,
    Json,
    Kind,
    PodSpec,
    ResourceRequirements,
)
from gangline.dialects.framework.notice import Level, Notice
from gangline.dialects.native.queue import NativeQueue, QueueSpec
from gangline.dialects.registry import KINDS
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.webhook.mutation import templates_in

_OUR_KEYS = {value for name, value in vars(keys).items() if name.isupper()}
_FOR_PODS = {keys.FAKE_DURATION, keys.GANG, keys.GPU_FRACTION, keys.GPU_MEMORY, keys.GPU_COUNT}
_FOR_PODS |= {keys.GPU_MODELS, keys.MIN_GPU_MEMORY, keys.GPU_SLICES}
_READ = tuple(kind.name.lower() for kind in KINDS if not kind.only)

_JOBS_WITHOUT_TEMPLATES = ("SparkApplication", "ScheduledSparkApplication", "JobFlow")
_UNREAD = {
    "AdmissionCheck": "Gangline runs no admission checks",
    "Configuration": "a scheduler's own settings are not read",
    "DaemonSet": "its pods depend on the nodes",
    "ElasticQuota": "write it as a Queue",
    "SchedulingShard": "a scheduler's own settings are not read",
    "Workload": "a gang is read from its job or its PodGroup",
}

# No two real field names are this alike, so only a misspelling comes this close to one.
_LIKENESS = 0.86


def likely_mistakes(workload: Json) -> Iterator[Notice]:
    """Notices of misplaced keys and misspelt fields, in a workload whose types are checked."""
    templates = list(templates_in(workload))
    if workload["kind"] != "Pod":
        is_replicated = workload["apiVersion"] == "apps/v1"
        for key in sorted((_OUR_KEYS if is_replicated else _FOR_PODS) & _keys_of(workload)):
            yield Notice(f"has {key}, which works only on its pod template", key)
    for key in sorted(_keys_of(workload).union(*map(_keys_of, templates)) - _OUR_KEYS):
        if key.startswith("gangline.dev/"):
            yield Notice(f"has {key}, which Gangline does not read", key)
    for spec in (template["spec"] for template in templates):
        yield from _misspelt(spec, PodSpec)
        for container in (*_list(spec, "containers"), *_list(spec, "initContainers")):
            yield from _misspelt(container, Container)
            yield from _misspelt(container.get("resources"), ResourceRequirements)


def unread(item: Json) -> Iterator[Notice]:
    """A notice that an object is left out, unless it is no concern of a scheduler."""
    version, kind = str(item["apiVersion"]), str(item["kind"])
    left_out = f"is left out: Gangline does not read {version} {kind}"
    groups = {each.group for each in KINDS if each.name == kind and not each.only}
    is_job = (
        kind in _JOBS_WITHOUT_TEMPLATES or QUEUE_NAME in _keys_of(item) or any(templates_in(item))
    )
    if kind in _UNREAD:
        yield Notice(f"is left out: {_UNREAD[kind]}", kind)
    elif is_job or version.rpartition("/")[0] in groups or "gangline" in version:
        yield Notice(left_out, version, Level.REFUSED)
    elif kind != "ConfigMap" and ("queue" in kind.lower() or _meant(kind.lower(), _READ)):
        yield Notice(left_out, kind)


def queue_mistakes(kind: Kind, queue: Json) -> Iterator[Notice]:
    if kind is not NativeQueue.kind:
        return
    for key in queue.get("spec", {}):
        if key not in QueueSpec.__struct_encode_fields__:
            yield Notice(f"has the unknown field {key}; docs/queues.md lists them", key)


def _keys_of(item: Json) -> set[str]:
    meta = item.get("metadata")
    parts = (meta.get("labels"), meta.get("annotations")) if isinstance(meta, dict) else ()
    return {key for part in parts if isinstance(part, dict) for key in part}


def _list(spec: Json, name: str) -> list[Json]:
    found = spec.get(name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _misspelt(data: Any, fields: type[Fields]) -> Iterator[Notice]:
    if not isinstance(data, dict):
        return
    known = fields.__struct_encode_fields__
    for key in data:
        if key not in known and (meant := _meant(key, known)):
            yield Notice(f"has the unknown field {key}; did you mean {meant}?", key)


@lru_cache(maxsize=4096)  # Every pod of a dump has the same fields that Gangline does not read.
def _meant(word: str, known: tuple[str, ...]) -> str:
    """The known name of which the word is a misspelling, or "" if there is none."""
    if len(word) > 2 * max(map(len, known)):
        return ""
    return next(iter(get_close_matches(word, known, 1, _LIKENESS)), "")
