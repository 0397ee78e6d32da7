"""Warnings about a queue's budgets and reservations, each of which is sent once."""

from collections.abc import Hashable, Iterator

from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.status import conditions
from gangline.model.decisions import QueueStatus

# A Queue has no namespace, and Kubernetes keeps the events of such objects in this one.
PATH = "/api/v1/namespaces/default/events"
_WARNING_LEVEL = 0.8


def due(kind: Kind, item: Object, status: QueueStatus, now: float) -> dict[Hashable, Json]:
    """The events that hold for a queue, by keys that stay the same while they hold."""
    subject = conditions.Subject(kind, "", item.metadata.name, item.metadata.uid)
    return {
        (subject.uid, reason, about): conditions.event(subject, reason, message, now)
        for reason, about, message in _warnings(status)
    }


def _warnings(status: QueueStatus) -> Iterator[tuple[str, Hashable, str]]:
    for each in status.budgets:
        if each.part_used >= _WARNING_LEVEL:
            yield "BudgetLow", (each.user, each.renews), f"{status.name}: {each}"
        if each.part_used >= 1:
            yield "BudgetSpent", (each.user, each.renews), f"{status.name}: {each}"
    for booked in status.reservations:
        if booked.problem:
            yield "ReservationUnmet", booked.reservation, f"{status.name}: {booked.problem}"
