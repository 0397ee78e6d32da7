"""Volcano's Queue."""

import math
from collections.abc import Iterator

from msgspec import field

from gangline.dialects.core.objects import Fields, Json, Kind, Object, Quantities
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.queue import (
    QueueDialect,
    WithStatus,
    at_least,
    quantities,
    read_amounts,
)
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.schedulers.volcano.affinity import Affinity, menu_of
from gangline.dialects.schedulers.volcano.settings import (
    allowed_grounds,
    divides_by_weight,
    reclaims_by_weight,
)
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.policy import DEFAULT_QUEUE, Order, Queue, Reach, State
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.quota import REQUESTED_GPUS, by_request

ROOT = "root"
HIERARCHY = "volcano.sh/hierarchy"


class Guarantee(Fields):
    """A Volcano Queue's `spec.guarantee`."""

    resource: Quantities = {}


class QueueSpec(Fields):
    """A Volcano Queue's `spec`."""

    parent: str = ""
    weight: int = 1
    priority: int = 0
    deserved: Quantities = {}
    capability: Quantities = {}
    guarantee: Guarantee = field(default_factory=Guarantee)
    reclaimable: bool = True
    dequeue_strategy: str = ""
    affinity: Affinity | None = None


class QueueObject(WithStatus):
    """A Queue of scheduling.volcano.sh."""

    spec: QueueSpec = field(default_factory=QueueSpec)

    @property
    def is_closed(self) -> bool:
        return self.status.get("state") in ("Closed", "Closing")


class VolcanoQueue(QueueDialect[QueueObject]):
    """Reads a Volcano Queue, and builds its status."""

    kind = Kind(
        "scheduling.volcano.sh/v1beta1", "Queue", "queues", QueueObject, False, optional=True
    )
    scheduler_name = "volcano"

    def read(self, item: QueueObject, store: Store) -> Iterator[Queue]:
        spec = item.spec
        if item.metadata.name == ROOT:
            return
        # What Volcano calls deserved can be reclaimed. What it calls a guarantee is never lent.
        kept, deserved, cap = (
            by_request(read_amounts(each))
            for each in (spec.guarantee.resource, spec.deserved, spec.capability)
        )
        if divides_by_weight(store):
            deserved = {}
        guarantee = deserved | {meter: max(n, deserved.get(meter, 0)) for meter, n in kept.items()}
        # All APIs' jobs share `default`, which keeps their rules while it is Volcano's only one.
        is_alone = item.metadata.name == DEFAULT_QUEUE and all(
            each.metadata.name in (ROOT, DEFAULT_QUEUE) for each in store.all(self.kind)
        )
        yield Queue(
            item.metadata.name,
            "" if spec.parent == ROOT else spec.parent,
            at_least(1, "weight", spec.weight or 1),
            spec.priority,
            guarantee,
            cap={meter: n for meter, n in cap.items() if n or meter not in (CPU, MEMORY)},
            lending_limit={meter: guarantee[meter] - n for meter, n in kept.items() if n},
            order=Order.SINGLE_FILE if spec.dequeue_strategy == "fifo" else None,
            state=State.HOLD if item.is_closed else State.OPEN,
            reclaimable=spec.reclaimable,
            grounds=allowed_grounds(store),
            reach=Reach() if is_alone else Reach(highest_elsewhere=-math.inf),
            menu=menu_of(spec, lambda name: _spec_of(name, store), store),
            created=item.metadata.created,
            yields_share=spec.reclaimable and reclaims_by_weight(store),
        )

    def notices(self, item: QueueObject) -> Iterator[Notice]:
        if HIERARCHY in item.metadata.annotations:
            yield approximated(HIERARCHY, "only spec.parent and spec.weight shape the tree")

    def status(self, item: QueueObject, status: QueueStatus, now: float) -> Json:
        # Volcano's status has no field for the problem itself.
        state = "Unknown" if status.is_broken else "Open"
        if item.is_closed:
            state = "Closing" if status.running_jobs or status.waiting_jobs else "Closed"
        used = dict(status.used)
        if REQUESTED_GPUS in used:
            used[GPU] = used.pop(REQUESTED_GPUS)
        return {
            "state": state,
            "allocated": quantities(used),
            "running": status.running_jobs,
            "inqueue": status.waiting_jobs,
        }

    def orphaned(self, item: QueueObject, now: float) -> Json:
        return {"state": "Open"} if item.metadata.name == ROOT else {}


def check_not_root(queue: str, store: Store) -> None:
    """Refuse a job in Volcano's `root`, unless a queue of our own has that name."""
    if queue == ROOT and not store.get(NativeQueue.kind, ("", ROOT), Object):
        problem = "its queue is root, which only holds the other queues; name one of those"
        raise InputError(problem, value=ROOT)


def _spec_of(name: str, store: Store) -> QueueSpec | None:
    item = store.get(VolcanoQueue.kind, ("", name), QueueObject)
    return item.spec if item else None
