"""KAI's Queue."""

import math
from collections.abc import Iterator

from msgspec import field

from gangline.dialects.core.objects import Fields, Json, Kind
from gangline.dialects.core.store import Store
from gangline.dialects.framework.job import KAI_SCHEDULER
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.queue import QueueDialect, WithStatus, quantities
from gangline.model.decisions import QueueStatus
from gangline.model.flavors import Flavor, FlavorGroup, Menu
from gangline.model.policy import Queue, Reach
from gangline.model.quantity import CPU, GPU, MAX_AMOUNT, MEMORY, parse_duration
from gangline.model.quota import MILLI, by_request, flavor_meter

SCHEDULER = KAI_SCHEDULER

_UNITS = {GPU: MILLI, CPU: 1, MEMORY: 10**6}

# Jobs that cannot be evicted must together stay within the quota, so they are counted apart.
_PROTECTED = "non-preemptible"
_MENU = Menu(
    (FlavorGroup(frozenset(_UNITS), (Flavor(_PROTECTED),)),), exhaustive=False, protected_only=True
)


class Bounds(Fields):
    """One resource in a KAI Queue's `spec.resources`. A quota or limit below 0 is unlimited."""

    quota: float = 0.0
    limit: float = 0.0
    over_quota_weight: float = 0.0


class Resources(Fields):
    """A KAI Queue's `spec.resources`."""

    gpu: Bounds = field(default_factory=Bounds)
    cpu: Bounds = field(default_factory=Bounds)
    memory: Bounds = field(default_factory=Bounds)


class QueueSpec(Fields):
    """A KAI Queue's `spec`."""

    parent_queue: str = ""
    priority: int = 100
    resources: Resources = field(default_factory=Resources)
    preempt_min_runtime: str = ""
    reclaim_min_runtime: str = ""


class QueueObject(WithStatus):
    """A Queue of scheduling.run.ai."""

    spec: QueueSpec = field(default_factory=QueueSpec)


class KaiQueue(QueueDialect[QueueObject]):
    """Reads a KAI Queue: its quota is the guarantee, and its limit is the cap."""

    kind = Kind("scheduling.run.ai/v2", "Queue", "queues", QueueObject, False, optional=True)
    scheduler_name = SCHEDULER

    def read(self, item: QueueObject, store: Store) -> Iterator[Queue]:
        spec = item.spec
        bounds = {GPU: spec.resources.gpu, CPU: spec.resources.cpu, MEMORY: spec.resources.memory}
        quota = _amounts({resource: each.quota for resource, each in bounds.items()})
        limit = _amounts({resource: each.limit for resource, each in bounds.items()})
        times = filter(None, (spec.preempt_min_runtime, spec.reclaim_min_runtime))
        yield Queue(
            item.metadata.name,
            spec.parent_queue,
            max(1, round(min(spec.resources.gpu.over_quota_weight, 2**31))),
            spec.priority - QueueSpec().priority,
            guarantee=quota,
            # KAI counts a requested slice as one GPU, and MIG resources against the limit too.
            cap=limit
            | by_request(limit)
            | {flavor_meter(resource, _PROTECTED): n for resource, n in quota.items()},
            min_run_time=max(map(parse_duration, times), default=None),
            reach=Reach(highest_elsewhere=-math.inf),
            menu=_MENU,
            created=item.metadata.created,
        )

    def status(self, item: QueueObject, status: QueueStatus, now: float) -> Json:
        return {"allocated": quantities({r: n for r, n in status.used.items() if r in _UNITS})}

    def notices(self, item: QueueObject) -> Iterator[Notice]:
        spec, weight = item.spec, item.spec.resources.gpu.over_quota_weight
        others = {spec.resources.cpu.over_quota_weight, spec.resources.memory.over_quota_weight}
        if weight % 1 or others - {0, weight}:
            yield approximated(
                "overQuotaWeight", "the GPUs' weight, rounded, counts for everything"
            )
        if spec.preempt_min_runtime != spec.reclaim_min_runtime:
            field = "preemptMinRuntime" if spec.preempt_min_runtime else "reclaimMinRuntime"
            yield approximated(field, "the longer minimum run time counts for every eviction")


def _amounts(numbers: dict[str, float]) -> dict[str, int]:
    return {r: round(min(n * _UNITS[r], MAX_AMOUNT)) for r, n in numbers.items() if n >= 0}
