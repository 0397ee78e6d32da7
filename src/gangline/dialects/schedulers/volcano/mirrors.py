"""The PodGroups that Gangline makes: one for each Volcano Job, and for each owner of plain pods.

They are for those who look, such as vcctl. Gangs are read from the jobs and the pods themselves.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from gangline.data import difference
from gangline.dialects.core.objects import (
    NAMESPACE,
    Json,
    Metadata,
    Object,
    OwnerReference,
    timestamp,
)
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.pod_objects import PodObject, PodSpec
from gangline.dialects.core.requests import pod_requests
from gangline.dialects.core.resource_quota import limits_of
from gangline.dialects.core.store import Store
from gangline.dialects.framework.queue import quantity
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.schedulers.volcano.group import (
    FOR_PLAIN_PODS,
    GROUP,
    GroupObject,
    GroupStatus,
    Volcano,
)
from gangline.dialects.schedulers.volcano.pods import group_name, owned
from gangline.dialects.schedulers.volcano.spec import PREFIX, JobObject, Task
from gangline.dialects.status import conditions
from gangline.errors import InputError
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.quantity import CPU, PODS

_INHERITED = "scheduling.volcano.sh/"
_MINIMUM = _INHERITED + "group-min-member"
_NOT_COPIED = ("gangline.dev/", "kubectl.kubernetes.io/")
_SCALED = (("apps", "ReplicaSet"), ("apps", "StatefulSet"))


def job_group(job: JobObject, store: Store) -> Json:
    meta, tasks = job.metadata, job.spec.tasks
    spec = {
        "minMember": job.spec.min_available,
        "minTaskMember": {task.name: task.minimum for task in tasks},
        "minResources": _min_resources(_minimum_of(job, store)),
        "queue": job.spec.queue or DEFAULT_QUEUE,
        "priorityClassName": job.spec.priority_class_name,
    }
    group = owned(job, Volcano.kind.api_version, "PodGroup", group_name(job), spec=spec)
    for part, given in (("labels", meta.labels), ("annotations", meta.annotations)):
        group["metadata"][part] = {k: v for k, v in given.items() if not k.startswith(_NOT_COPIED)}
    return group


def task_priority(job: JobObject, task: Task, store: Store) -> int:
    name = task.template["spec"].get("priorityClassName") or job.spec.priority_class_name
    return store.admitted(PodSpec(priority_class_name=name)).priority or 0


def plain_name(pod: PodObject) -> str:
    """The name of the group that Volcano would make for the pod, or "" if it would make none."""
    if pod.spec.scheduler_name != Volcano.scheduler_name:
        return ""
    meta = pod.metadata
    name = f"podgroup-{(meta.controller or meta).uid}"
    return name if meta.annotations.get(GROUP, "") in ("", name) else ""


def outlives_its_pods(group: Metadata) -> bool:
    """Whether a group stays with no pods. That of an owner which is scaled to zero does not."""
    owner = group.controller
    return not (owner and owner.type in _SCALED and group.name == f"podgroup-{owner.uid}")


def plain_group(pod: PodObject, above: Metadata, store: Store) -> Json:
    """The group of a plain pod. `above` is of its Job, Deployment or StatefulSet, if it has one."""
    meta, minimum = pod.metadata, 1
    with suppress(InputError):
        minimum = parse_size(above.annotations.get(_MINIMUM, "1"), _MINIMUM)
    home = store.get(NAMESPACE, ("", meta.namespace), Object)
    queue = queue_of(above) or queue_of(meta) or (home and queue_of(home.metadata))
    itself = OwnerReference(
        api_version="v1", kind="Pod", name=meta.name, uid=meta.uid, controller=True
    )
    return {
        "apiVersion": Volcano.kind.api_version,
        "kind": Volcano.kind.name,
        "metadata": {
            "name": plain_name(pod),
            "namespace": meta.namespace,
            "ownerReferences": [msgspec.to_builtins(meta.controller or itself)],
            "labels": _under(PREFIX, meta.labels) | {FOR_PLAIN_PODS: "true"},
            "annotations": _under(_INHERITED, above.annotations) | _under(PREFIX, meta.annotations),
        },
        "spec": {
            "minMember": minimum,
            "minResources": _min_resources([(pod.spec, minimum)]),
            "queue": queue or DEFAULT_QUEUE,
            "priorityClassName": pod.spec.priority_class_name,
        },
    }


def plain_patch(group: GroupObject, wanted: Json) -> Json:
    """The patch that brings a group's spec up to date, and adopts one that Volcano has made."""
    patch: Json = {}
    if wanted and not group.is_for_plain_pods:
        patch["metadata"] = {"labels": {FOR_PLAIN_PODS: "true"}}
    if wanted and (
        spec := difference(msgspec.to_builtins(group.spec), wanted["spec"], clear=False)
    ):
        patch["spec"] = spec
    return patch


def plain_status(
    pods: Collection[PodObject], minimum: int, old: GroupStatus, now: float
) -> Json | None:
    """The status of a group of plain pods, unless it is shown already."""
    if not pods and old.phase == "Completed":
        return None  # The pods have been cleaned up, and the last status stands.
    phases = Counter(pod.status.phase for pod in pods)
    counts = {name: phases[name.title()] for name in ("running", "succeeded", "failed")}
    live = [pod for pod in pods if pod.status.phase not in ("Succeeded", "Failed")]
    waiting = [pod for pod in live if not pod.spec.node_name]
    if pods and not live:
        phase = "Completed"
    elif len(pods) - len(waiting) >= max(1, minimum):
        phase = "Running"
    else:
        phase = "Unknown" if counts["running"] else "Inqueue"
    wanted = []
    if phase in ("Running", "Completed"):
        wanted = [("Scheduled", "tasks in gang are ready", "")]
    elif told := min(
        (shown for pod in waiting if all(shown := conditions.shown(pod))), default=None
    ):
        code = "NotEnoughResources" if told[0] == conditions.UNSCHEDULABLE else told[0]
        wanted = [("Unschedulable", code, told[1])]
    said = [(each.type, each.reason, each.message) for each in old.conditions]
    if (phase, *counts.values(), wanted) == (
        old.phase,
        old.running,
        old.succeeded,
        old.failed,
        said,
    ):
        return None
    since = {each.type: each.last_transition_time for each in old.conditions}
    entries = [
        {"type": kind, "status": "True", "reason": reason, "message": message}
        | {"lastTransitionTime": since.get(kind) or timestamp(now)}
        for kind, reason, message in wanted
    ]
    return {"phase": phase, **counts, "conditions": entries}


def _minimum_of(job: JobObject, store: Store) -> Iterator[tuple[PodSpec, int]]:
    """The pods of a job's minimum: the tasks' own minimums if those count, then by priority."""
    spec = job.spec
    counts_tasks = spec.min_available >= spec.task_minimums
    left = spec.min_available - (spec.task_minimums if counts_tasks else 0)
    for task in sorted(spec.tasks, key=lambda task: -task_priority(job, task, store)):
        own = task.minimum if counts_tasks else 0
        more = min(left, task.replicas - own)
        left -= more
        yield task.pod().spec, own + more


def _min_resources(pods: Iterable[tuple[PodSpec, int]]) -> dict[str, str]:
    """What so many of each pod take, under every key that a ResourceQuota may count it by."""
    total: Counter[tuple[str, str]] = Counter()
    for spec, count in pods:
        with suppress(InputError):
            for name, amount in pod_requests(PodObject(metadata=Metadata(), spec=spec)):
                for prefix in ("", "count/" if name == PODS else "requests."):
                    total[prefix, name] += count * amount
            for name, amount in limits_of(spec).items():
                total["limits.", name] += count * amount
    # Unlike a queue's, a pod's GPUs are whole numbers already.
    return {
        prefix + name: quantity(name if name == CPU else "", amount)
        for (prefix, name), amount in (+total).items()
    }


def _under(prefix: str, marks: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if key.startswith(prefix)}
