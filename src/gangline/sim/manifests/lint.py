"""Slips in a manifest, and objects that are not read, which would otherwise pass without a word."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Fields, Json, Kind, ResourceRequirements
from gangline.dialects.core.pod_objects import Container, PodSpec
from gangline.dialects.framework.notice import Level, Notice
from gangline.dialects.native import start_conditions
from gangline.dialects.native.queue import NativeQueue, QueueSpec
from gangline.dialects.registry import KINDS
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.webhook.mutation import templates_in

_OUR_KEYS = {value for name, value in vars(keys).items() if name.isupper()}
_FOR_PODS = {keys.FAKE_DURATION, keys.GANG, keys.GPU_FRACTION, keys.GPU_MEMORY, keys.GPU_COUNT}
_FOR_PODS |= {keys.GPU_MODELS, keys.MIN_GPU_MEMORY, keys.GPU_SLICES, keys.FAKE_IDLE_AFTER}
_FOR_REPLICAS = _OUR_KEYS - {keys.PROTECTED_REPLICAS}
_ONLY_ANNOTATIONS = (_FOR_PODS - {keys.GANG}) | {
    *(keys.MIN_PODS, keys.RETRIES, keys.SWEEP, keys.GPU_CONTAINER, keys.MIX_GPU_MODELS),
    *(
        keys.REQUIRED_TOPOLOGY,
        keys.PREFERRED_TOPOLOGY,
        keys.FAKE_EXIT_CODE,
        keys.PROTECTED_REPLICAS,
    ),
    *start_conditions.ANNOTATIONS,
}
_ONLY_LABELS = {keys.GANG, keys.RANK}
_SCHEDULERS = (keys.SCHEDULER_NAME, "volcano", "yunikorn")
_BUILT_IN = ("v1", "apps/v1", "batch/v1")
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_READ = tuple(kind.name.lower() for kind in KINDS)

_JOBS_WITHOUT_TEMPLATES = ("SparkConnect", "JobFlow")
_NAMES_OF_JOBS = ("Job", "Application", "Workflow", "Run", "InferenceService")
_UNREAD = {
    "Configuration": "a scheduler's own settings are not read",
    "DaemonSet": "its pods depend on the nodes",
    "ElasticQuota": "write it as a Queue",
    "SchedulingShard": "a scheduler's own settings are not read",
    "Workload": "a gang is read from its job or its PodGroup",
}

# No two real field names are this alike, so only a misspelling comes this close to one.
_LIKENESS = 0.86
_SCHEDULER_LIKENESS = 0.75


def likely_mistakes(workload: Json) -> Iterator[Notice]:
    """Notices of misplaced keys and misspelt fields, in a workload whose types are checked."""
    templates = list(templates_in(workload))
    if workload["kind"] != "Pod":
        is_replicated = workload["apiVersion"] == "apps/v1"
        for key in sorted((_FOR_REPLICAS if is_replicated else _FOR_PODS) & _keys_of(workload)):
            yield Notice(f"has {key}, which works only on its pod template", key)
    for key in sorted(_keys_of(workload).union(*map(_keys_of, templates)) - _OUR_KEYS):
        if key.startswith("gangline.dev/"):
            yield Notice(f"has {key}, which Gangline does not read", key)
    for item in (workload, *templates):
        yield from _in_the_wrong_map(item)
        yield from _misspelt_scheduler(item.get("spec"))
    # `kubectl apply` refuses an unknown field of a built-in kind. A CRD may let it through.
    level = Level.REFUSED if workload["apiVersion"] in _BUILT_IN else Level.APPROXIMATED
    for spec in (template["spec"] for template in templates):
        yield from _misspelt(spec, PodSpec, level)
        for container in (*_list(spec, "containers"), *_list(spec, "initContainers")):
            yield from _misspelt(container, Container, level)
            yield from _misspelt(container.get("resources"), ResourceRequirements, level)


def unread(item: Json) -> Iterator[Notice]:
    """A notice that an object is left out, unless it is no concern of a scheduler."""
    version, kind = str(item["apiVersion"]), str(item["kind"])
    group = version.rpartition("/")[0]
    left_out = f"is left out: Gangline does not read {version} {kind}"
    groups = {each.group for each in KINDS if each.name == kind and not each.only}
    # Charts and kustomize put a job's labels on all that goes with it, such as its Service.
    is_queued = QUEUE_NAME in _keys_of(item)
    is_job = kind in _JOBS_WITHOUT_TEMPLATES or (is_queued and kind.endswith(_NAMES_OF_JOBS))
    is_job = is_job or any(templates_in(item))
    is_custom = "." in group and not group.endswith(".k8s.io")
    is_like_ours = "queue" in kind.lower() or _meant(kind.lower(), _READ)
    if kind in _UNREAD:
        yield Notice(f"is left out: {_UNREAD[kind]}", kind)
    elif is_job or group in groups or "gangline" in version:
        yield Notice(left_out, version, Level.REFUSED)
    elif (is_queued and is_custom) or (kind != "ConfigMap" and is_like_ours):
        yield Notice(left_out, kind)


def is_pod_fragment(item: Json) -> bool:
    """Whether a Pod has neither name nor containers, as a pod template file of Spark's may."""
    meta, spec = item.get("metadata", {}), item.get("spec", {})
    is_pod = item.get("kind") == "Pod" and isinstance(meta, dict) and isinstance(spec, dict)
    return is_pod and meta.keys().isdisjoint(("name", "generateName")) and "containers" not in spec


def queue_mistakes(kind: Kind, queue: Json) -> Iterator[Notice]:
    if kind is not NativeQueue.kind:
        return
    parts = (queue, _OBJECT_FIELDS), (queue.get("spec", {}), QueueSpec.__struct_encode_fields__)
    for part, known in parts:
        for key in (str(key) for key in part if key not in known):
            meant = _meant(key, known)
            advice = f"did you mean {meant}?" if meant else "docs/queues.md lists the fields"
            message = f"has the unknown field {key}, which `kubectl apply` refuses; {advice}"
            yield Notice(message, key, Level.REFUSED)


def _in_the_wrong_map(item: Json) -> Iterator[Notice]:
    """Notices of our annotations that are written as labels, and the other way round."""
    labels, annotations = _keys_of(item, "labels"), _keys_of(item, "annotations")
    for key in sorted(_ONLY_ANNOTATIONS & labels - annotations):
        yield Notice(f"has {key} as a label, which does nothing; make it an annotation", key)
    for key in sorted(_ONLY_LABELS & annotations - labels):
        yield Notice(f"has {key} as an annotation, which does nothing; make it a label", key)
    if keys.TIME_LIMIT in labels:
        message = f"has {keys.TIME_LIMIT} as a label, which counts only if no annotation gives one"
        yield Notice(message, keys.TIME_LIMIT, Level.NOTE)


def _misspelt_scheduler(spec: object) -> Iterator[Notice]:
    name = spec.get("schedulerName") if isinstance(spec, dict) else None
    if not isinstance(name, str) or name in _SCHEDULERS:
        return
    if meant := _meant(name.lower(), _SCHEDULERS, _SCHEDULER_LIKENESS):
        message = f"names the scheduler {name}, and waits for ever unless one has that name"
        yield Notice(f"{message}; did you mean {meant}?", name, Level.NOTE)


def _keys_of(item: Json, only: str = "") -> set[str]:
    """The keys of the object's labels and annotations, or of `only` one of the two."""
    meta, names = item.get("metadata"), [only] if only else ["labels", "annotations"]
    parts = map(meta.get, names) if isinstance(meta, dict) else ()
    return {key for part in parts if isinstance(part, dict) for key in part}


def _list(spec: Json, name: str) -> list[Json]:
    found = spec.get(name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _misspelt(data: Any, fields: type[Fields], level: Level) -> Iterator[Notice]:
    if not isinstance(data, dict):
        return
    known = fields.__struct_encode_fields__
    for key in data:
        if key not in known and (meant := _meant(key, known)):
            yield Notice(f"has the unknown field {key}; did you mean {meant}?", key, level)


@lru_cache(maxsize=4096)  # Every pod of a dump has the same fields that Gangline does not read.
def _meant(word: str, known: tuple[str, ...], likeness: float = _LIKENESS) -> str:
    """The known name of which the word is a misspelling, or "" if there is none."""
    if len(word) > 2 * max(map(len, known)):
        return ""
    return next(iter(get_close_matches(word, known, 1, likeness)), "")
