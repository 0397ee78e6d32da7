"""What an object says that bears on its user or its standing, wherever in the object that is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Metadata, Object
from gangline.dialects.core.users import YUNIKORN_USER
from gangline.dialects.registry import JOB_LABELS

USER_KEYS = keys.USER, keys.GROUPS, YUNIKORN_USER

_PREFIXES = (
    *("gangline.dev", "kueue.x-k8s.io", "kai.scheduler", "yunikorn.apache.org", "volcano.sh"),
    *("scheduling.volcano.sh", "scheduling.k8s.io", "scheduling.x-k8s.io"),
    # These tie a pod to its job, or say that it leads the job and so is evicted last.
    *("batch.kubernetes.io", "training.kubeflow.org", "jobset.sigs.k8s.io"),
    "leaderworkerset.sigs.k8s.io",
)
_WHOLE_KEYS = (
    *("queue", "project", "runai/queue", "priorityClassName", "ray.io/priority-class-name"),
    *("applicationId", "pod-group-name", "spark-app-selector", "spark-role", "ray.io/node-type"),
    *("controller-uid", "pod-template-hash", *JOB_LABELS),
)
SCHEDULING_KEY = f"^(({'|'.join(_PREFIXES)})/|({'|'.join(_WHOLE_KEYS)})$)".replace(".", "[.]")
"""The labels and annotations that scheduling may read, as a pattern for Python and CEL alike."""

_SCHEDULING_KEY = re.compile(SCHEDULING_KEY)
_FIELDS = frozenset(
    [
        *("queue", "queueName", "preemptibility"),
        *("priority", "priorityClass", "priorityClassName", "priorityClassRef"),
        *("minMember", "minTaskMember", "minAvailable", "minCount"),
    ]
)
# Spark's settings name a pod's label by a prefix.
_SPARK_SETTING = re.compile(r"^spark\.kubernetes\.(driver|executor)\.(label|annotation)\.")
_MAPS = "labels", "annotations", "sparkConf"
_NOT_SAID = "containers", "initContainers", "volumes", "affinity"


class Place(NamedTuple):
    """A label, an annotation or a field, by the path to what holds it and its own key."""

    path: tuple[str | int, ...]
    key: str

    @property
    def is_own(self) -> bool:
        """Whether it is in the object's own metadata, and not in a template or the spec."""
        return self.path[0] == "metadata"


def said_in(item: Json) -> dict[Place, Any]:
    """Each label, annotation and field of the object and its templates that scheduling reads."""
    meta = {part: item.get("metadata", {}).get(part) for part in _MAPS}
    return dict(_walk({"metadata": meta, "spec": item.get("spec")}, ()))


def _walk(data: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Place, Any]]:
    if isinstance(data, list):
        for index, each in enumerate(data):
            yield from _walk(each, (*path, index))
    elif isinstance(data, dict):
        for key, value in data.items():
            if key in _MAPS and isinstance(value, dict):
                for name, text in value.items():
                    if _SCHEDULING_KEY.match(bare := _SPARK_SETTING.sub("", name)):
                        yield Place((*path, key, name), bare), text
            elif key in _FIELDS:
                yield Place(path, key), value
            elif key not in _NOT_SAID:
                yield from _walk(value, (*path, key))


def metadata_in(item: Json) -> Metadata:
    """The metadata of an object or a template. If that cannot be read, Kubernetes refuses it."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert({"metadata": item.get("metadata", {})}, Object).metadata
    return Metadata()
