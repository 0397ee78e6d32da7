"""Notices the running pods that someone other than Gangline deletes.

It looks at each event of the pod watch. A pod that is deleted quickly is gone by the next pass,
and the facts of that pass no longer say why.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gangline.dialects.core.objects import find_condition
from gangline.dialects.core.pod_objects import PodObject
from gangline.model.explanation import listed
from gangline.model.facts import Pod

_BY_POD_GC = "DeletionByPodGC"
# The reasons of the DisruptionTarget condition. Its message is not shown, since it may name a
# pod of another namespace.
_CAUSES = {
    "EvictionByEvictionAPI": "through the Eviction API, which kubectl drain uses",
    "PreemptionByScheduler": "by another scheduler, for a pod of higher priority",
    "DeletionByTaintManager": "because of a NoExecute taint, which an unreachable node gets",
    _BY_POD_GC: "by Kubernetes, because the node is gone or out of service",
}


class Deletion(NamedTuple):
    """A pod that was deleted while it ran."""

    pod: Pod
    at: float
    reason: str
    """The reason of its DisruptionTarget condition. `kubectl delete pod` gives none."""


class Deletions:
    """Gives each pod's deletion once, unless the pod had finished or Gangline has stopped it."""

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        """`pods` has the pods as of the last pass, by UID."""
        self._pods = pods
        self._explained: set[str] = set()

    def see(self, item: PodObject, now: float) -> Deletion | None:
        is_deleted = bool(item.metadata.deletion_timestamp)
        if not is_deleted and item.status.phase not in ("Succeeded", "Failed"):
            return None
        condition = find_condition(item.status.conditions, "DisruptionTarget")
        reason = condition.reason if condition and condition.status == "True" else ""
        # The pod garbage collector marks a pod as failed just before it deletes it.
        if is_deleted or reason == _BY_POD_GC:
            return self.deleted(item.metadata.uid, now, reason)
        self.explain([item.metadata.uid])
        return None

    def deleted(self, uid: str, now: float, reason: str = "") -> Deletion | None:
        pod = self._pods.get(uid)
        if not (pod and pod.gang and pod.node) or uid in self._explained:
            return None
        self._explained.add(uid)
        has_left = pod.finished or pod.terminating or pod.tenure.evicted_for
        return None if has_left else Deletion(pod, now, reason)

    def explain(self, uids: Iterable[str]) -> None:
        """Give no deletion for these pods, since the story says already why they go."""
        self._explained.update(uid for uid in uids if uid in self._pods)

    def forget(self, uid: str) -> None:
        self._explained.discard(uid)


def sentences(deletions: Iterable[Deletion]) -> Iterator[tuple[float, str]]:
    """One sentence for each cause, with the time of its first deletion."""
    by_reason: dict[str, list[Deletion]] = {}
    for each in deletions:
        by_reason.setdefault(each.reason, []).append(each)
    for reason, own in by_reason.items():
        names = listed([each.pod.name for each in own])
        nodes = listed(sorted({each.pod.node or "" for each in own}))
        subject = (
            f"pod {names} on {nodes} was" if len(own) == 1 else f"pods {names} on {nodes} were"
        )
        cause = _CAUSES.get(reason, f"({reason})" if reason else "by a user or a controller")
        yield own[0].at, f"{subject} deleted {cause}"
