"""Kueue's marks on pods: the gate of a plain pod, and what an admitted job's pods are given."""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Metadata, timestamp
from gangline.dialects.core.pod_objects import PodObject, PodSpec
from gangline.dialects.core.store import Store
from gangline.dialects.pods.marks import Marks
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.schedulers.kueue.objects import CONTROLLER, FLAVOR, PREFIX, FlavorObject
from gangline.dialects.schedulers.kueue.topology import asks_for_topology
from gangline.dialects.schedulers.kueue.workload import QueuedJob, workload_of

GATE, _TOPOLOGY_GATE = PREFIX + "admission", PREFIX + "topology"
GATES = GATE, _TOPOLOGY_GATE, PREFIX + "elastic-job"
MANAGED = PREFIX + "managed"
"""A label of the plain pods that are queued. Kueue also has a finalizer of this name."""
ROLE_HASH = PREFIX + "role-hash"
LEFT_BY_KUEUE = "(left by Kueue)"
"""Stands for the scheduler of a plain pod that Kueue queued, and that names another than us."""


def is_gated(spec: PodSpec) -> bool:
    return any(gate.name in GATES for gate in spec.scheduling_gates)


def ungated(pod: PodObject, store: Store, *, is_child: bool) -> PodObject:
    """The pod without those gates of Kueue's that are ours to lift, and so do not hold it up."""
    is_queued = is_child or QUEUE_NAME in pod.metadata.labels
    if not is_queued or CONTROLLER in store.other_schedulers:
        return pod
    others = tuple(gate for gate in pod.spec.scheduling_gates if gate.name not in GATES)
    return replace(pod, spec=replace(pod.spec, scheduling_gates=others))


def was_queued_by_kueue(pod: PodObject) -> bool:
    """Whether the pod counts against a queue, or waits for its gate to be lifted.

    One that Kueue has let go is its own scheduler's to place, and counts once it is bound.
    """
    meta, spec = pod.metadata, pod.spec
    if MANAGED not in meta.labels or QUEUE_NAME not in meta.labels:
        return False
    return bool(spec.node_name) or is_gated(spec) or keys.CHARGED_TO in meta.annotations


def gate(pod: Json, read: PodObject) -> None:
    """Hold a new pod at Kueue's gates, by which its clients tell that it is queued."""
    meta, had = pod["metadata"], {each.name for each in read.spec.scheduling_gates}
    wanted = (GATE, _TOPOLOGY_GATE) if asks_for_topology(read.metadata.annotations) else (GATE,)
    pod["spec"].setdefault("schedulingGates", []).extend(
        {"name": n} for n in wanted if n not in had
    )
    meta.setdefault("annotations", {})[ROLE_HASH] = role_hash(read.metadata, read.spec)
    owner = read.metadata.controller
    # If Kueue came back, it would stop a StatefulSet's pods that lack the rest of its own marks.
    if QUEUE_NAME in read.metadata.labels and not (owner and owner.kind == "StatefulSet"):
        meta["labels"][MANAGED] = "true"


def role_hash(meta: Metadata, spec: PodSpec) -> str:
    """The name of a pod's set in its group's Workload. Pods that need the same have the same."""
    if ROLE_HASH in meta.annotations:
        return meta.annotations[ROLE_HASH]
    sizes = [(each.resources, each.ports) for each in (*spec.init_containers, *spec.containers)]
    needs = sizes, spec.node_selector, spec.affinity, spec.tolerations, spec.resource_claims
    return sha256(msgspec.json.encode(needs, order="sorted")).hexdigest()[:8]


def marks_for(
    job: QueuedJob, pod_set: str, cluster_queue: str, flavors: Iterable[str], store: Store
) -> Marks:
    """What one set's pods get: their queues' names, their flavors' nodes, and what checks add."""
    workload = workload_of(job, store)
    names = {"cluster-queue-name": cluster_queue, "local-queue-name": job.local_queue}
    labels = {PREFIX + key: name for key, name in names.items() if len(name) <= 63}
    marks = Marks(
        labels=labels | {PREFIX + "podset": pod_set},
        annotations={PREFIX + "workload": workload.metadata.name if workload else job.workload},
    )
    marks = marks.plus(flavor_marks(flavors, store))
    for check in workload.status.admission_checks if workload else ():
        for update in check.pod_set_updates or ():
            if update.name == pod_set:
                marks = marks.plus(update)
    return marks


def flavor_marks(flavors: Iterable[str], store: Store) -> Marks:
    marks = Marks()
    for name in flavors:
        if flavor := store.get(FLAVOR, ("", name), FlavorObject):
            spec = flavor.spec
            marks = marks.plus(Marks(node_selector=spec.node_labels, tolerations=spec.tolerations))
    return marks


def termination_target(reason: str, message: str, now: float) -> Json:
    """The status patch by which a plain pod's owner tells an eviction from a failure."""
    condition = {
        "type": "TerminationTarget",
        "status": "True",
        "reason": f"WorkloadEvictedDueTo{reason}",
    }
    return {
        "status": {
            "conditions": [condition | {"message": message, "lastTransitionTime": timestamp(now)}]
        }
    }
