"""Volcano's Queue."""

import math
from collections.abc import Iterator

from msgspec import field

from gangline.dialects.core.objects import Fields, Json, Kind, Quantities
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.queue import (
    QueueDialect,
    WithStatus,
    at_least,
    quantities,
    read_amounts,
)
from gangline.dialects.schedulers.volcano.settings import (
    allowed_grounds,
    divides_by_weight,
    reclaims_by_weight,
)
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.policy import Order, Queue, Reach, State
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.quota import REQUESTED_GPUS, by_request

_ROOT = "root"
_HIERARCHY = "volcano.sh/hierarchy"


class Guarantee(Fields):
    """A Volcano Queue's `spec.guarantee`."""

    resource: Quantities = {}


class NodeGroups(Fields):
    """The `nodeGroupAffinity` or `nodeGroupAntiAffinity` in a Volcano Queue's `spec.affinity`."""

    required: tuple[str, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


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
    affinity: dict[str, NodeGroups] = {}


class QueueObject(WithStatus):
    """A Queue of scheduling.volcano.sh."""

    spec: QueueSpec = field(default_factory=QueueSpec)


class VolcanoQueue(QueueDialect[QueueObject]):
    """Reads a Volcano Queue, and builds its status."""

    kind = Kind(
        "scheduling.volcano.sh/v1beta1", "Queue", "queues", QueueObject, False, optional=True
    )
    scheduler_name = "volcano"

    def read(self, item: QueueObject, store: Store) -> Iterator[Queue]:
        spec = item.spec
        if item.metadata.name == _ROOT:
            return
        if any(groups.required for groups in spec.affinity.values()):
            raise InputError("it requires node groups, which Gangline cannot honour")
        # What Volcano calls deserved can be reclaimed. What it calls a guarantee is never lent.
        kept, deserved, cap = (
            by_request(read_amounts(each))
            for each in (spec.guarantee.resource, spec.deserved, spec.capability)
        )
        if divides_by_weight(store):
            deserved = {}
        guarantee = deserved | {meter: max(n, deserved.get(meter, 0)) for meter, n in kept.items()}
        yield Queue(
            item.metadata.name,
            "" if spec.parent == _ROOT else spec.parent,
            at_least(1, "weight", spec.weight or 1),
            spec.priority,
            guarantee,
            cap={meter: n for meter, n in cap.items() if n or meter not in (CPU, MEMORY)},
            lending_limit={meter: guarantee[meter] - n for meter, n in kept.items() if n},
            order=Order.SINGLE_FILE if spec.dequeue_strategy == "fifo" else None,
            state=State.HOLD if _is_closed(item) else State.OPEN,
            reclaimable=spec.reclaimable,
            grounds=allowed_grounds(store),
            reach=Reach(highest_elsewhere=-math.inf),
            created=item.metadata.created,
            yields_share=spec.reclaimable and reclaims_by_weight(store),
        )

    def notices(self, item: QueueObject) -> Iterator[Notice]:
        if item.spec.affinity and not any(each.required for each in item.spec.affinity.values()):
            yield approximated("affinity", "no node group is preferred")
        if _HIERARCHY in item.metadata.annotations:
            yield approximated(_HIERARCHY, "only spec.parent and spec.weight shape the tree")

    def status(self, item: QueueObject, status: QueueStatus, now: float) -> Json:
        # Volcano's status has no field for the problem itself.
        state = "Unknown" if status.is_broken else "Open"
        used = dict(status.used)
        if REQUESTED_GPUS in used:
            used[GPU] = used.pop(REQUESTED_GPUS)
        return {
            "state": item.status["state"] if _is_closed(item) else state,
            "allocated": quantities(used),
            "running": status.running_jobs,
            "inqueue": status.waiting_jobs,
        }


def _is_closed(item: QueueObject) -> bool:
    return item.status.get("state") in ("Closed", "Closing")
