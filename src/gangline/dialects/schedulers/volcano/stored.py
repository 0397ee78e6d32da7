"""Volcano's objects as they are stored: their defaults, and which edits a Job may have."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from gangline.dialects.core.objects import Json, Metadata
from gangline.dialects.core.parsing import read_as
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.queue import HIERARCHY, ROOT
from gangline.dialects.schedulers.volcano.queue_tree import WEIGHTS
from gangline.dialects.schedulers.volcano.spec import JobObject, validate
from gangline.errors import InputError
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.quantity import parse_duration, parse_milli

_SIZES = ("replicas", "minAvailable")
_EDITABLE = ("minAvailable", "priorityClassName")


def job_with_defaults(data: Json) -> Json:
    """A copy of the job with all that `Spec` assumes. Raises InputError if it is invalid."""
    job = valid_job(data)
    data, read = deepcopy(data), job.spec
    spec = data["spec"]
    spec["queue"], spec["schedulerName"] = read.queue or DEFAULT_QUEUE, read.scheduler_name
    spec["minAvailable"], spec["maxRetry"] = read.min_available, read.max_retry
    for written, task in zip(spec["tasks"], read.tasks, strict=True):
        written.update(name=task.name, minAvailable=task.minimum, maxRetry=task.retries)
        pod = written["template"]["spec"]
        if pod.get("hostNetwork") and not pod.get("dnsPolicy"):
            pod["dnsPolicy"] = "ClusterFirstWithHostNet"
    for name in Plugins(job).names:
        spec["plugins"][name] = spec["plugins"].get(name) or []
    return data


def queue_with_defaults(data: Json) -> Json:
    data = deepcopy(data)
    spec = data["spec"] = data.get("spec") or {}
    if isinstance(spec, dict):
        spec["weight"] = spec.get("weight") or 1
        spec.setdefault("reclaimable", True)
        if data["metadata"].get("name") != ROOT:
            spec["parent"] = spec.get("parent") or ROOT
    notes = data["metadata"].get("annotations") or {}
    if notes.get(HIERARCHY) and notes.get(WEIGHTS) and not notes[HIERARCHY].startswith(ROOT):
        notes |= {HIERARCHY: f"{ROOT}/{notes[HIERARCHY]}", WEIGHTS: f"1/{notes[WEIGHTS]}"}
    return data


def group_with_defaults(data: Json, namespace: Metadata) -> Json:
    """The PodGroup in its namespace's queue, if it names none of its own."""
    spec, queue = data.get("spec") or {}, queue_of(namespace)
    if queue and isinstance(spec, dict) and spec.get("queue") in (None, "", DEFAULT_QUEUE):
        return data | {"spec": spec | {"queue": queue}}
    return data


def valid_job(data: Json) -> JobObject:
    """The job, if its controller could run it. Raises InputError."""
    job = read_as(data, JobObject)
    # A plugin with no flags may be written with no value, and is wanted all the same.
    job.spec.plugins = (
        dict.fromkeys((data.get("spec") or {}).get("plugins") or ()) | job.spec.plugins
    )
    validate(job)
    Plugins(job)
    return job


def check_edit(old: Json, new: Json) -> None:
    """Refuse an edit of more than a job's size and priority, unless it mends an invalid job."""
    try:
        before = job_with_defaults(old)["spec"]
    except InputError:
        return
    after = job_with_defaults(new)["spec"]
    if len(before["tasks"]) != len(after["tasks"]):
        raise InputError("no task can be added to a job or taken from it; create a new job")
    for spec in (before, after):
        for task in spec["tasks"]:
            task.update(dict.fromkeys(_SIZES))
        for volume in spec.get("volumes") or ():
            if volume.get("volumeClaim"):  # Volcano's controller writes the name of such a claim.
                volume["volumeClaimName"] = None
        spec["plugins"] = sorted((spec.get("plugins") or {}).items())
    for name in sorted({*before, *after}.difference(_EDITABLE)):
        if not _is_same(before.get(name), after.get(name)):
            editable = "minAvailable, priorityClassName, and each task's replicas and minAvailable"
            raise InputError(f"its {name} cannot be changed; only {editable} can", value=name)


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values mean the same. Go's clients add empty fields, and respell amounts."""
    if one == other:
        return True
    if isinstance(one, dict) or isinstance(other, dict):
        one, other = one or {}, other or {}
        are_maps = isinstance(one, dict) and isinstance(other, dict)
        return are_maps and all(_is_same(one.get(key), other.get(key)) for key in {*one, *other})
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    for parse in (parse_milli, parse_duration):
        with suppress(InputError):
            return parse(str(one)) == parse(str(other))
    return not one and not other
