"""The pods of a Volcano Job, and the objects that they need."""

from collections.abc import Iterable, Iterator

from gangline.data import without_nulls
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.schedulers.volcano.group import GROUP
from gangline.dialects.schedulers.volcano.spec import JOB, PREFIX, TASK, JobObject, Task, Volume

VERSION, INDEX = PREFIX + "job-version", PREFIX + "task-index"


def pod_name(job: JobObject, task: Task, index: int) -> str:
    return f"{job.metadata.name}-{task.name}-{index}"


def job_labels(job: JobObject) -> dict[str, str]:
    meta = job.metadata
    return {PREFIX + "job-name": meta.name, PREFIX + "job-namespace": meta.namespace}


def task_labels(job: JobObject, task: Task) -> dict[str, str]:
    return job_labels(job) | {TASK: task.name, PREFIX + "queue-name": job.spec.queue or "default"}


def owned(job: JobObject, api_version: str, kind: str, name: str, **fields: object) -> Json:
    meta = job.metadata
    owner = {"apiVersion": JOB.api_version, "kind": JOB.name, "name": meta.name, "uid": meta.uid}
    metadata = {
        "name": name,
        "namespace": meta.namespace,
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def path_of(item: Json) -> str:
    """The API path at which to create an object that `owned` built."""
    plural = f"{item['kind'].lower()}s".replace("policys", "policies")
    return Kind(item["apiVersion"], item["kind"], plural, Object).path(
        item["metadata"]["namespace"]
    )


def bare_pod(job: JobObject, task: Task, index: int) -> Json:
    """One pod of the task, before the plugins amend it."""
    template = without_nulls(task.template)
    spec, own = template["spec"], template.get("metadata", {})
    spec.setdefault("schedulerName", job.spec.scheduler_name)
    if job.spec.priority_class_name and not spec.get("priorityClassName"):
        spec["priorityClassName"] = job.spec.priority_class_name
    if spec.get("hostNetwork"):
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    for number, volume in enumerate(job.spec.volumes):
        claim = {"persistentVolumeClaim": {"claimName": _claim_name(job, number, volume)}}
        mount(spec, f"job-volume-{number}", claim, spec["containers"], mountPath=volume.mount_path)
    labels = task_labels(job, task) | {INDEX: str(index)}
    notes = {key: value for key, value in labels.items() if key != PREFIX + "job-namespace"}
    notes |= {
        VERSION: str(job.count("version")),
        PREFIX + "job-retry-count": str(job.count("retryCount")),
        PREFIX + "template-uid": f"{job.metadata.name}-{task.name}",
        GROUP: group_name(job),
    }
    if task.partition_policy:
        labels[PREFIX + "partition-id"] = str(index // task.partition_policy.partition_size)
    pod = owned(job, "v1", "Pod", pod_name(job, task, index), spec=spec)
    pod["metadata"]["labels"] = own.get("labels", {}) | labels
    pod["metadata"]["annotations"] = own.get("annotations", {}) | notes
    return pod


def mount(spec: Json, name: str, source: Json, containers: list[Json], **where: str) -> None:
    spec.setdefault("volumes", []).append({"name": name, **source})
    for container in containers:
        container.setdefault("volumeMounts", []).append({"name": name, **where})


def claims(job: JobObject) -> Iterator[Json]:
    for number, volume in enumerate(job.spec.volumes):
        if volume.volume_claim and not volume.volume_claim_name:
            name = _claim_name(job, number, volume)
            yield owned(job, "v1", "PersistentVolumeClaim", name, spec=volume.volume_claim)


def unstored(job: JobObject, plugins: Iterable[str]) -> list[Json]:
    """A JSON patch that stores the names of the job's claims, and those that no webhook gave it.

    Without them, Volcano would take the job back with new claims, and pods that never start.
    Minimums are left out, so that they still follow an edit of the replicas.
    """
    spec = job.spec
    fields: Json = {
        f"volumes/{number}/volumeClaimName": _claim_name(job, number, volume)
        for number, volume in enumerate(spec.volumes)
        if not volume.volume_claim_name
    }
    for number, task in enumerate(spec.tasks):
        if task.min_available is None:  # No webhook has seen the job.
            fields[f"tasks/{number}/name"] = task.name
            fields["schedulerName"] = spec.scheduler_name
    fields |= {f"plugins/{name}": [] for name in plugins if name not in spec.plugins}
    steps = [{"op": "add", "path": f"/spec/{path}", "value": v} for path, v in fields.items()]
    return steps and [{"op": "test", "path": "/metadata/uid", "value": job.metadata.uid}, *steps]


def group_name(job: JobObject) -> str:
    return f"{job.metadata.name}-{job.metadata.uid}"


def _claim_name(job: JobObject, number: int, volume: Volume) -> str:
    """The PVC's name: the same after a restart, and different for a new job of the same name."""
    return volume.volume_claim_name or f"{job.metadata.name}-pvc-{job.metadata.uid[:8]}{number}"
