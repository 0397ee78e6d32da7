"""Booking pods long before the first pass, in a way that leaves no history behind."""

from collections.abc import Iterable

from gangline.engine.state import EngineState
from gangline.model.facts import Pod, PodGone


def preload(context: EngineState, changes: Iterable[Pod | PodGone]) -> None:
    """What changes is first taken back, so the engine never sees a pod get bound, fail or go."""
    for change in changes:
        context.ledger.retract(change.uid)
        if isinstance(change, Pod) and _only_takes_room(change):
            context.ledger.set_pod(change)
    context.cluster.commit()  # No gang sleeps yet, so none has to hear of it.


def _only_takes_room(pod: Pod) -> bool:
    """One that ends is a loss to its gang, and one with claims needs its node's devices."""
    return bool(pod.node) and not (pod.finished or pod.terminating or pod.shape.claims)
