"""The Workload that a queued job should have, but for its status."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gangline.data import without_nulls
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Kind, Metadata
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.store import Store
from gangline.dialects.pods.marks import set_marks
from gangline.dialects.schedulers.kueue.admission import (
    has_own_priority,
    mirrored,
    priority_class_of,
)
from gangline.dialects.schedulers.kueue.configuration import configuration
from gangline.dialects.schedulers.kueue.labels import MOST_SECONDS, PRIORITY_CLASS
from gangline.dialects.schedulers.kueue.objects import PREFIX, PRIORITY
from gangline.dialects.schedulers.kueue.topology import topology_request
from gangline.dialects.schedulers.kueue.workload import (
    IN_USE,
    JOB_UID,
    MAIN,
    WORKLOAD,
    QueuedJob,
    WorkloadObject,
)
from gangline.model.decisions import Seat

PROVISIONING_PARAMETER = f"provreq.{PREFIX}"
ELASTIC = PREFIX + "elastic-job"


class Part(Struct, frozen=True):
    """One pod set of a job's Workload, and which of the gang's pods are in it."""

    name: str
    count: int
    roles: tuple[str, ...] = ("",)
    uids: frozenset[str] = frozenset()
    """If set, the pods themselves, since a group's sets all have one role."""
    min_count: int | None = None
    succeeded: int = 0
    """How many of the pods have succeeded, with no other to follow them."""

    def has(self, seat: Seat) -> bool:
        return seat.role in self.roles and not (
            seat.uid and self.uids and seat.uid not in self.uids
        )


def pod_set_name(role: str) -> str:
    return re.sub("[^a-z0-9]+", "-", role.rpartition("/")[2].lower())[:63].strip("-") or MAIN


def named_as_in(workload: WorkloadObject | None, parts: Sequence[Part]) -> Sequence[Part]:
    """The parts under the Workload's own names, which may differ if another has made it."""
    names = [each.name for each in workload.spec.pod_sets] if workload else []
    if not workload or mirrored(workload) or len(names) != len(parts):
        return parts
    spare = iter([name for name in names if name not in {part.name for part in parts}])
    return [part if part.name in names else replace(part, name=next(spare, MAIN)) for part in parts]


def pod_sets(parts: Sequence[Part], templates: Sequence[Json]) -> list[Json]:
    """A Workload's `spec.podSets`, from the whole template of each part."""
    found = []
    for part, whole in zip(parts, templates, strict=True):
        template = _as_template(whole)
        own = {"name": part.name, "count": part.count, "minCount": part.min_count}
        request = topology_request(template["metadata"].get("annotations", {}))
        found.append(
            without_nulls(own | {"template": template, "topologyRequest": request or None})
        )
    return found


def new_workload(
    job: QueuedJob, pods: Iterable[Metadata], sets: list[Json], digest: str, store: Store
) -> Json:
    copied = configuration(store).integrations.label_keys_to_copy
    labels = {key: job.labels[key] for key in copied if key in job.labels}
    notes = {
        k: v for k, v in job.annotations.items() if k.startswith((PROVISIONING_PARAMETER, ELASTIC))
    }
    if job.kind:
        labels[JOB_UID] = job.owner.uid
    else:
        notes[PREFIX + "is-group-workload"] = "true"
    seconds = job.labels.get(MOST_SECONDS, "")
    spec = {
        "queueName": job.local_queue,
        "podSets": sets,
        "active": True,
        "maximumExecutionTimeSeconds": int(seconds)
        if re.fullmatch("[0-9]{1,9}", seconds)
        else None,
        **_priority(job),
    }
    metadata = {
        "name": job.workload,
        "labels": labels,
        "annotations": notes | _record(job.priority, digest),
        "ownerReferences": _owners(job, pods),
    }
    return without_nulls({"kind": WORKLOAD.name, "metadata": metadata, "spec": spec})


def has_other_pod_sets(workload: WorkloadObject, parts: Sequence[Part], digest: str) -> bool:
    """Whether the job has been resized or edited since the Workload's pod sets were written."""
    if written := mirrored(workload).get("pod-sets"):
        return written != digest
    counts = {each.name: each.count for each in workload.spec.pod_sets}
    return any(counts.get(part.name, part.count) != part.count for part in parts)


def pod_sets_patch(workload: WorkloadObject, sets: list[Json], digest: str) -> Json:
    notes = _record(mirrored(workload).get("priority", ""), digest)
    return {"metadata": {"annotations": notes}, "spec": {"podSets": sets}}


def spec_patch(job: QueuedJob, pods: Iterable[Metadata], workload: WorkloadObject) -> Json:
    """The changes to the job's owners, queue and priority, as far as the CRD allows them."""
    meta, spec = workload.metadata, workload.spec
    metadata: Json = {}
    changed: Json = {}
    owners = _owners(job, pods)
    if {each["uid"] for each in owners} - {each.uid for each in meta.owner_references}:
        metadata["ownerReferences"] = owners
        if job.kind:
            metadata["labels"] = {JOB_UID: job.owner.uid}
    is_frozen = workload.status.is_("QuotaReserved")
    if spec.queue_name != job.local_queue and not is_frozen:
        changed["queueName"] = job.local_queue
    is_stale = ((spec.priority or 0), spec.priority_class) != (job.priority, priority_class_of(job))
    if is_stale and not has_own_priority(job, workload):
        wanted = _priority(job)
        keeps_class = is_frozen and not (spec.priority_class and PRIORITY_CLASS in job.labels)
        if not keeps_class or (spec.priority or 0) != job.priority:
            changed |= {"priority": job.priority} if keeps_class else wanted
            metadata["annotations"] = _record(job.priority, mirrored(workload).get("pod-sets", ""))
    return {key: part for key, part in (("metadata", metadata), ("spec", changed)) if part}


def release_patch(workload: WorkloadObject) -> Json:
    """Takes off the finalizer that Kueue left, once the Workload is finished or deleted."""
    meta = workload.metadata
    if IN_USE in meta.finalizers and (meta.deletion_timestamp or workload.status.is_("Finished")):
        return {"metadata": {"finalizers": [each for each in meta.finalizers if each != IN_USE]}}
    return {}


def _record(priority: int | str, digest: str) -> Json:
    return {keys.MIRRORED: f"priority={priority},pod-sets={digest}"}


def _priority(job: QueuedJob) -> Json:
    """The priority in both versions' words. The API server drops those that it does not know."""
    group, kind = "scheduling.k8s.io", "PriorityClass"
    if job.labels.get(PRIORITY_CLASS):
        group, kind = PRIORITY.group, PRIORITY.name
    name = priority_class_of(job) or None
    return {
        "priority": job.priority,
        "priorityClassRef": name and {"group": group, "kind": kind, "name": name},
        "priorityClassName": name,
        "priorityClassSource": name and f"{group}/{kind.lower()}",
    }


def _owners(job: QueuedJob, pods: Iterable[Metadata]) -> list[Json]:
    def reference(kind: Kind, meta: Metadata) -> Json:
        return {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "name": meta.name,
            "uid": meta.uid,
        }

    if job.kind:
        return [reference(job.kind, job.owner) | {"controller": True}]
    return [reference(POD, each) for each in pods]


def _as_template(whole: Json) -> Json:
    """A job's template or a whole pod, as it was submitted and as a Workload's schema takes it."""
    meta = whole.get("metadata", {})
    template: Json = without_nulls(
        {
            "metadata": {key: meta.get(key) for key in ("labels", "annotations")},
            "spec": whole["spec"],
        }
    )
    set_marks(template, None)
    spec = template["spec"]
    if whole.get("kind") == POD.name:
        for field in ("nodeName", "schedulingGates"):
            spec.pop(field, None)
    # A pod may repeat a variable, and the last one counts. The Workload's schema allows no repeat.
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        if "env" in container:
            container["env"] = [*{each.get("name"): each for each in container["env"]}.values()]
    return template
