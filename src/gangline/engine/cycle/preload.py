"""Booking pods on a standby, long before its first pass, in a way that leaves no history behind."""

from collections.abc import Iterable

from gangline.engine.changes import Changes
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.ledger import Ledger
from gangline.model.facts import Pod, PodGone


def preload(
    cluster: Cluster, ledger: Ledger, changes: Changes, pods: Iterable[Pod | PodGone]
) -> None:
    """Book each pod afresh, so that the engine never sees one get bound, fail or go."""
    for pod in pods:
        ledger.retract(pod.uid)
        if isinstance(pod, Pod) and _only_takes_room(pod):
            ledger.set_pod(pod)
    cluster.commit()
    changes.clear_committed()  # No gang sleeps yet, so none has to be woken.


def _only_takes_room(pod: Pod) -> bool:
    """A pod that ends is a loss to its gang too, and one with claims needs its node's devices."""
    return bool(pod.node) and not (pod.finished or pod.terminating or pod.shape.claims)
