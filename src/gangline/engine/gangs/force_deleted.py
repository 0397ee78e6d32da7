"""Pods that were deleted by force. The kubelet gives their GPUs to others while they still run."""

import math

from gangline.engine.gangs.ledger import Ledger
from gangline.model import replace
from gangline.model.accelerators import other_milli
from gangline.model.facts import Stage

# Seconds beyond the grace period, for the kubelet to hear of the deletion and to kill the pod.
_MARGIN = 3.0


class ForceDeleted:
    """Keeps the room of deleted pods booked until their containers must have exited."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._due: dict[str, float | None] = {}
        """When each pod will have exited, counted from the next pass, which knows the time."""

    def __contains__(self, uid: str) -> bool:
        return uid in self._due

    @property
    def next_timer(self) -> float:
        return min(filter(None, self._due.values()), default=math.inf) if self._due else math.inf

    def add(self, uid: str) -> None:
        """Remove a pod from its gang. If it may still hold a GPU, its room stays booked."""
        pod, booking = self._ledger.pods.get(uid), self._ledger.bookings.get(uid)
        is_running = pod and pod.stage in (Stage.RUNNING, Stage.READY)
        self._ledger.remove_pod(uid)
        has_cards = pod and (pod.shape.uses_gpus or other_milli(pod.shape.requests))
        if pod and booking and is_running and has_cards and booking.node.spec.has_kubelet:
            self._ledger.set_pod(replace(pod, gang=None, role="", terminating=True))
            self._due[uid] = None

    def advance(self, now: float) -> None:
        for uid, due in list(self._due.items()):
            if (pod := self._ledger.pods.get(uid)) and due is None:
                self._due[uid] = now + pod.tenure.grace + _MARGIN
                tenure = replace(pod.tenure, due_out=self._due[uid])
                self._ledger.set_pod(replace(pod, tenure=tenure))
            elif due is None or due <= now:
                self._ledger.remove_pod(uid)
                del self._due[uid]
