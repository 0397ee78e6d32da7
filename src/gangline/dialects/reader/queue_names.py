"""Which API a queue's name belongs to."""

from gangline.dialects.core.objects import Kind, Object
from gangline.dialects.core.store import Store
from gangline.dialects.registry import QUEUES
from gangline.dialects.schedulers.kueue.labels import in_local_queue
from gangline.dialects.schedulers.kueue.objects import (
    COHORT,
    CONTROLLER,
    LOCAL_QUEUE,
    LocalQueueObject,
)
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.model import replace
from gangline.model.facts import Gang
from gangline.model.policy import DEFAULT_QUEUE

# The kinds of which each object is a queue, under the object's own name.
_NAMED_QUEUES = tuple(e.kind for e in QUEUES if not e.kind.namespaced and e.kind is not COHORT)


def is_foreign_queue(name: str, store: Store) -> bool:
    """Whether an API other than Volcano's has a queue of this name, which its jobs may use too."""
    others = (each for each in QUEUES if not isinstance(each, VolcanoQueue))
    return any(queue.name == name for each in others for queue in each.queues(store))


def through_local_queue(gang: Gang, store: Store) -> Gang:
    """The gang in its ClusterQueue, if it names a LocalQueue and no queue has that name."""
    namespace, name = gang.key.namespace, gang.terms.queue
    if name in ("", DEFAULT_QUEUE) or not _reads_local_queues(store):
        return gang
    if not _is_alias(store.get(LOCAL_QUEUE, (namespace, name), Object), name):
        return gang
    if any(store.get(kind, ("", name), Object) for kind in _NAMED_QUEUES):
        return gang
    return replace(gang, terms=in_local_queue(gang.terms, namespace, name, store))


def namespaces_with_alias(kind: Kind, name: str, store: Store) -> set[str]:
    """Where a name means a LocalQueue for as long as this object does not exist."""
    if kind not in _NAMED_QUEUES or not _reads_local_queues(store):
        return set()
    return {each.metadata.namespace for each in store.all(LOCAL_QUEUE) if _is_alias(each, name)}


def _reads_local_queues(store: Store) -> bool:
    # A look-up in a kind that cannot be listed would hold up every job that names any queue.
    return LOCAL_QUEUE not in store.unlisted and CONTROLLER not in store.other_schedulers


def _is_alias(item: Object | None, name: str) -> bool:
    return (
        isinstance(item, LocalQueueObject) and item.metadata.name == name != item.spec.cluster_queue
    )
