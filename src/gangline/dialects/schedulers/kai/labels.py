"""What KAI's labels say about a job."""

from collections.abc import Iterator, Mapping

from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import Convention, JobMetadata
from gangline.dialects.framework.job import KAI_QUEUE
from gangline.dialects.framework.terms import in_queue
from gangline.dialects.framework.topology import for_roles, located
from gangline.dialects.schedulers.kai.group import KaiGroup
from gangline.dialects.schedulers.kai.priorities import prioritised
from gangline.dialects.schedulers.kai.queue import SCHEDULER
from gangline.dialects.schedulers.kai.topology import TOPOLOGY, Constraint
from gangline.model.facts import Gang, Locality
from gangline.model.policy import Queue

_PREFIX = "kai.scheduler/"
_SEGMENT = _PREFIX + "segment-"

# KAI installs this queue, so its users' jobs expect it to exist.
_DEFAULT_QUEUE = "default-queue"


class KaiLabels(Convention):
    """Reads a job's queue, priority and topology from KAI's labels and annotations."""

    kinds = (TOPOLOGY,)
    approximated = {
        _PREFIX + "preemption-delay": "it evicts as soon as it may",
        _PREFIX + "staleness-grace-period": "--repair-deadline counts in its place",
    }

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        gang = located(gang, _localities(metadata, store))
        if not _applies(metadata):
            return gang
        labels = metadata.labels
        queue = labels.get(KAI_QUEUE) or labels.get("runai/queue") or labels.get("project")
        gang = in_queue(gang, queue or _DEFAULT_QUEUE)
        if gang.key.kind == KaiGroup.name:
            return gang
        default_class = "inference" if metadata.is_service else ""
        class_name = labels.get("priorityClassName") or metadata.priority_class or default_class
        return prioritised(gang, class_name, labels.get(_PREFIX + "preemptibility", ""), store)

    def implied_queues(self, metadata: JobMetadata, store: Store) -> Iterator[Queue]:
        if _applies(metadata):
            yield Queue(_DEFAULT_QUEUE)


def _localities(metadata: JobMetadata, store: Store) -> Iterator[Locality]:
    def constraint(prefix: str, notes: Mapping[str, str]) -> Iterator[Locality]:
        return Constraint(
            topology=notes.get(_PREFIX + "topology") or metadata.get(_PREFIX + "topology"),
            required_topology_level=notes.get(f"{prefix}topology-required-placement", ""),
            preferred_topology_level=notes.get(f"{prefix}topology-preferred-placement", ""),
        ).localities(store)

    yield from constraint(_PREFIX, metadata.annotations)
    for roles, notes in metadata.by_roles:
        if size := notes.get(_SEGMENT + "size"):
            pods = parse_size(size, _SEGMENT + "size")
            yield from for_roles(constraint(_SEGMENT, notes), roles, pods)


def _applies(metadata: JobMetadata) -> bool:
    return metadata.scheduler == SCHEDULER or KAI_QUEUE in metadata.labels
