"""What KAI's labels say about a job."""

from collections.abc import Iterator

from msgspec.structs import replace

from gangline.dialects.convention import Convention, Said
from gangline.dialects.kai.group import KaiGroup
from gangline.dialects.kai.priorities import prioritised
from gangline.dialects.kai.queue import SCHEDULER
from gangline.dialects.store import Store
from gangline.dialects.terms import in_queue
from gangline.model.facts import Gang
from gangline.model.policy import Queue
from gangline.model.reasons import Unsupported

_PREFIX = "kai.scheduler/"
_QUEUE = _PREFIX + "queue"
_REQUIRED = (
    _PREFIX + "topology-required-placement",
    _PREFIX + "segment-topology-required-placement",
)

# KAI installs it.
_DEFAULT_QUEUE = "default-queue"


class KaiLabels(Convention):
    approximated = {
        _PREFIX + "preemption-delay": "it evicts as soon as it may",
        _PREFIX + "staleness-grace-period": "--repair-deadline counts in its place",
        _PREFIX + "topology-preferred-placement": "its pods are not drawn together",
        _PREFIX + "segment-topology-preferred-placement": "its pods are not drawn together",
    }

    def amend(self, gang: Gang, said: Said, store: Store) -> Gang:
        if not _applies(said):
            return gang
        labels = said.labels
        queue = labels.get(_QUEUE) or labels.get("runai/queue") or labels.get("project")
        gang = in_queue(gang, queue or _DEFAULT_QUEUE)
        if required := next(filter(said.get, _REQUIRED), None):
            blocker = Unsupported(said.subject, f"the annotation {required}")
            gang = replace(gang, blocker=gang.blocker or blocker)
        if gang.key.kind == KaiGroup.name:
            return gang
        rank = (
            labels.get("priorityClassName") or said.priority_class or "inference" * said.is_service
        )
        return prioritised(gang, rank, labels.get(_PREFIX + "preemptibility", ""), store)

    def implied_queues(self, said: Said, store: Store) -> Iterator[Queue]:
        if _applies(said):
            yield Queue(_DEFAULT_QUEUE)


def _applies(said: Said) -> bool:
    return said.scheduler == SCHEDULER or _QUEUE in said.labels
