"""The variants of a Workload, one for each flavor, in a ClusterQueue with concurrent admission.

Gangline tries each flavor itself, so variants only show which one a job has. Kueue's clients expect
them, and a Kueue that comes back would evict any job that has no admitted variant.
"""

from msgspec.structs import replace

from gangline.dialects.core.objects import Json
from gangline.dialects.core.store import Store
from gangline.dialects.schedulers.kueue.objects import (
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    PREFIX,
    ClusterQueueObject,
    LocalQueueObject,
)
from gangline.dialects.schedulers.kueue.workload import (
    WORKLOAD,
    WorkloadObject,
    WorkloadStatus,
    with_hash,
)

PARENT = PREFIX + "concurrent-admission-parent"
_FLAVOR = PREFIX + "workload-allowed-resource-flavors"


def variants_of(parent: WorkloadObject, store: Store) -> dict[str, WorkloadObject | None]:
    """Each flavor that the Workload should have a variant for, with that variant if it exists."""
    meta = parent.metadata
    local = store.get(LOCAL_QUEUE, (meta.namespace, parent.spec.queue_name), LocalQueueObject)
    queue = local and store.get(CLUSTER_QUEUE, ("", local.spec.cluster_queue), ClusterQueueObject)
    if not (queue and queue.spec.concurrent_admission_policy) or _FLAVOR in meta.annotations:
        return {}
    owned = (each for each in store.owned_by(WORKLOAD, meta) if isinstance(each, WorkloadObject))
    found = {each.metadata.annotations.get(_FLAVOR): each for each in owned}
    flavors = (flavor.name for group in queue.spec.resource_groups[:1] for flavor in group.flavors)
    return {flavor: found.get(flavor) for flavor in flavors}


def variant_name(parent: WorkloadObject, flavor: str) -> str:
    meta = parent.metadata
    prefix = f"{meta.name.rpartition('-')[0] or meta.name}-variant-{flavor}"
    return with_hash(
        prefix, "\n".join((WORKLOAD.name, WORKLOAD.group, meta.name, meta.uid, flavor))
    )


def new_variant(parent: WorkloadObject, whole: Json, flavor: str) -> Json:
    meta, head = parent.metadata, {"apiVersion": parent.api_version, "kind": WORKLOAD.name}
    metadata = {
        "name": variant_name(parent, flavor),
        "labels": {key: value for key, value in meta.labels.items() if key != PARENT},
        "annotations": meta.annotations | {_FLAVOR: flavor},
        "ownerReferences": [head | {"name": meta.name, "uid": meta.uid, "controller": True}],
    }
    return head | {"metadata": metadata, "spec": whole["spec"]}


def variant_status(parent: WorkloadObject, flavor: str) -> WorkloadStatus:
    """The parent's status for the variant that it runs as. The others only share its end."""
    status = parent.status
    if status.admission and flavor in status.admission.flavors:
        return replace(status)
    return WorkloadStatus(conditions=tuple(e for e in status.conditions if e.type == "Finished"))
