"""What Kueue's labels say about a job, and its groups of plain pods."""

from collections.abc import Collection

from msgspec.structs import replace

from gangline.dialects.core.objects import Kind, Metadata, Object, OwnerReference
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import Convention, JobMetadata
from gangline.dialects.framework.group import Dialect, Member, current, eldest
from gangline.dialects.framework.terms import parse_time_limit, seconds_used
from gangline.dialects.framework.topology import located
from gangline.dialects.schedulers.kueue.configuration import CONFIGURATION
from gangline.dialects.schedulers.kueue.objects import (
    CONTROLLER,
    LOCAL_QUEUE,
    PREFIX,
    PRIORITY,
    LocalQueueObject,
    PriorityObject,
)
from gangline.dialects.schedulers.kueue.queues import state_of
from gangline.dialects.schedulers.kueue.status import submitter
from gangline.dialects.schedulers.kueue.topology import TOPOLOGY, localities
from gangline.errors import InputError
from gangline.model.blockers import OwnerMissing, QueueClosed, QueueMissing
from gangline.model.facts import Gang, GangKey, Late, Role, Terms
from gangline.model.policy import State

QUEUE_NAME = PREFIX + "queue-name"
PRIORITY_CLASS = PREFIX + "priority-class"
PARENT_WORKLOAD = PREFIX + "parent-workload"
DEFAULT_LOCAL_QUEUE = "default"

MOST_SECONDS = PREFIX + "max-exec-time-seconds"
GROUP, SIZE = PREFIX + "pod-group-name", PREFIX + "pod-group-total-count"
FAST = PREFIX + "pod-group-fast-admission"


def local_queue_of(meta: Metadata, store: Store) -> str:
    return "" if CONTROLLER in store.other_schedulers else meta.labels.get(QUEUE_NAME, "")


def parent_names(child: Metadata, kind: Kind) -> list[str]:
    """The names that a child's parent job may have, from the Workload that the child names.

    Older versions of Kueue give a Workload its job's name, and newer ones `<kind>-<name>-<hash>`.
    """
    workload, prefix = child.annotations[PARENT_WORKLOAD], f"{kind.name.lower()}-"
    hashed = workload.removeprefix(prefix).rpartition("-")[0]
    return [workload, hashed] if workload.startswith(prefix) else [workload]


def stateful_set_of(pod: Metadata) -> OwnerReference | None:
    """The StatefulSet whose pods are one group with this one."""
    owner = pod.controller
    is_of_set = owner and owner.type == ("apps", "StatefulSet") and FAST in pod.annotations
    return owner if is_of_set else None


class KueueLabels(Convention):
    """Reads a job's LocalQueue, time limit, priority and topology from Kueue's keys."""

    kinds = (LOCAL_QUEUE, PRIORITY, TOPOLOGY, CONFIGURATION)
    approximated = {
        PREFIX + "podset-group-name": "each set of pods gets its own flavor",
        PREFIX + "elastic-job": "pods that are added wait unbound, behind other jobs",
    }

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        gang = located(gang, localities(metadata, store))
        if not (name := metadata.labels.get(QUEUE_NAME)) or CONTROLLER in store.other_schedulers:
            return gang
        terms = in_local_queue(gang.terms, metadata.namespace, name, store)
        if seconds := metadata.labels.get(MOST_SECONDS):
            left = max(1, parse_time_limit(seconds) - seconds_used(metadata.annotations))
            terms = replace(terms, time_limit=min(left, terms.time_limit or left))
        if not (class_name := metadata.labels.get(PRIORITY_CLASS)):
            return replace(gang, terms=terms)
        if found := store.get(PRIORITY, ("", class_name), PriorityObject):
            return replace(gang, terms=terms, priority=found.value)
        return replace(
            gang, terms=terms, blocker=gang.blocker or OwnerMissing(PRIORITY.name, class_name)
        )


class KueueGroup(Dialect[Object]):
    """Reads the plain pods that share Kueue's pod-group-name as a gang."""

    name = "pod-group"

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        group = pod.labels.get(GROUP) or pod.annotations.get(GROUP)
        if group and (owner := stateful_set_of(pod)):
            group = owner.name  # Kueue names such a group for its Workload.
        return (GangKey(pod.namespace, group, self.name), "") if group else None

    def declare(self, gang: Gang, owner: Object, members: Collection[Member], store: Store) -> Gang:
        speakers = current(members)
        sizes = {text for each in speakers if (text := each.meta.annotations.get(SIZE))}
        if not sizes:
            problem = f"it does not say how many pods it has; annotate them with {SIZE}"
            raise InputError(problem, value=gang.key.name)
        size = max(parse_size(text, SIZE) for text in sizes)
        first = eldest(speakers)
        if first.meta.annotations.get(FAST) != "true":
            return replace(gang, minimum=size)
        # With fast admission the other pods may come slowly, so their holds wait for the role.
        # With no pod left to wait for, the holds are due at once, and so can time out.
        after = () if all(each.pod.terminating for each in speakers) else ("",)
        like_first = Late(first.pod.shape, after=after, labels=first.pod.labels)
        return replace(gang, minimum=size, roles=(Role("", size, like_first),))


def in_local_queue(terms: Terms, namespace: str, name: str, store: Store) -> Terms:
    local = store.get(LOCAL_QUEUE, (namespace, name), LocalQueueObject)
    if not local or not local.spec.cluster_queue:
        return replace(terms, queue=name, refusal=QueueMissing(name, LOCAL_QUEUE.name))
    state = state_of(local.spec.stop_policy)
    return replace(
        terms,
        queue=local.spec.cluster_queue,
        submitter=submitter(local.metadata) + terms.submitter,
        refusal=None if state is State.OPEN else QueueClosed(name, state),
    )
