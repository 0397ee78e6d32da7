"""What `kubectl get` shows of Kueue's queues."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from gangline.dialects.core.objects import Json, Metadata, timestamp
from gangline.dialects.framework.queue import WithStatus, quantity
from gangline.dialects.schedulers.kueue.objects import (
    ClusterQueueObject,
    LocalQueueObject,
    QuotaSpec,
)
from gangline.model.decisions import QueueStatus, SubmitterStatus
from gangline.model.policy import Breakage, State
from gangline.model.quantity import parse_milli
from gangline.model.quota import Charge, flavor_meter, resource_and_flavor

_INACTIVE = {
    Breakage.FLAVOR_MISSING: "FlavorNotFound",
    Breakage.CHECK_MISSING: "AdmissionCheckNotFound",
    Breakage.CHECK_INACTIVE: "AdmissionCheckInactive",
}
_ENDLESS_SHARE = 2**63 - 1


def cluster_queue(item: ClusterQueueObject, status: QueueStatus, now: float) -> Json:
    jobs = _sum(status.submitters.values())
    flavors = [flavor for group in item.spec.resource_groups for flavor in group.flavors]
    meters = [
        flavor_meter(each.name, flavor.name) for flavor in flavors for each in flavor.resources
    ]

    def amounts(charge: Charge) -> list[Json]:
        beyond = {m: max(0, charge.get(m, 0) - status.guarantee.get(m, 0)) for m in meters}
        return _by_flavor(meters, total=charge, borrowed=beyond)

    # Pods that are leaving, and other schedulers' pods, belong to no submitter's job.
    unused = jobs.reserved - jobs.used
    return {
        **_activity(item, status, now),
        **_counts(jobs, status.running_jobs, status.waiting_jobs),
        **fair_sharing(item.spec, status),
        "flavorsReservation": amounts(status.used),
        "flavorsUsage": amounts(Counter(status.used) - unused),
    }


def local_queue(item: LocalQueueObject, status: QueueStatus, now: float) -> Json:
    """The status in both versions' words. The API server drops those that it does not know."""
    own = submitter(item.metadata)
    jobs = _sum(each for name, each in status.submitters.items() if name.startswith(own))
    usage = _by_flavor(status.meters, total=jobs.used)
    return {
        **_activity(item, status, now),
        **_counts(jobs, jobs.reserving, jobs.waiting),
        "flavorsReservation": _by_flavor(status.meters, total=jobs.reserved),
        "flavorsUsage": usage,
        "flavorUsage": usage,
        "flavors": [
            {"name": each["name"], "resources": [r["name"] for r in each["resources"]]}
            for each in usage
        ],
    }


def fair_sharing(spec: QuotaSpec, status: QueueStatus) -> Json:
    """Kueue's share: the most thousandths of a lendable resource that are borrowed, by weight."""
    borrowed, lendable = Counter[str](), Counter[str]()
    for meter, amount in status.lendable.items():
        resource = resource_and_flavor(meter)[0]
        lendable[resource] += amount
        borrowed[resource] += max(0, status.used.get(meter, 0) - status.guarantee.get(meter, 0))
    parts = (Fraction(borrowed[name], whole) for name, whole in lendable.items() if whole > 0)
    share = 0
    if part := max(parts, default=0):
        weight = parse_milli(spec.fair_sharing.weight)
        share = min(math.ceil(part * 10**6 / weight), _ENDLESS_SHARE) if weight else _ENDLESS_SHARE
    return {"fairSharing": {"weightedShare": share}}


def submitter(local_queue: Metadata) -> str:
    """The prefix of the submitter name of every job in this LocalQueue."""
    return f"{local_queue.namespace}/{local_queue.name}/"


def _sum(submitters: Iterable[SubmitterStatus]) -> SubmitterStatus:
    total = SubmitterStatus()
    for each in submitters:
        total.waiting += each.waiting
        total.reserving += each.reserving
        total.admitted += each.admitted
        total.reserved.update(each.reserved)
        total.used.update(each.used)
    return total


def _counts(jobs: SubmitterStatus, reserving: int, waiting: int) -> Json:
    return {
        "pendingWorkloads": waiting,
        "reservingWorkloads": reserving,
        "admittedWorkloads": reserving - (jobs.reserving - jobs.admitted),
    }


def _by_flavor(meters: Iterable[str], **fields: Charge) -> list[Json]:
    flavors: dict[str, list[Json]] = {}
    for meter in meters:
        resource, flavor = resource_and_flavor(meter)
        amounts = {name: quantity(resource, each.get(meter, 0)) for name, each in fields.items()}
        flavors.setdefault(flavor, []).append({"name": resource, **amounts})
    return [{"name": name, "resources": resources} for name, resources in flavors.items()]


def _activity(item: ClusterQueueObject | LocalQueueObject, status: QueueStatus, now: float) -> Json:
    if status.breakage:
        return activity(item, _INACTIVE.get(status.breakage, "Invalid"), status.problem, now)
    if item.spec.stop_policy != "None" or status.state is not State.OPEN:
        return activity(item, "Stopped", "It is stopped.", now)
    return activity(item, "Ready", "It admits jobs.", now)


def activity(item: WithStatus, reason: str, message: str, now: float) -> Json:
    active = {"type": "Active", "status": str(reason == "Ready")}
    active |= {"reason": reason, "message": message}
    shown = item.status.get("conditions")
    conditions = shown if isinstance(shown, list) else []
    same = [
        each for each in conditions if isinstance(each, dict) and active.items() <= each.items()
    ]
    return {"conditions": same or [active | {"lastTransitionTime": timestamp(now)}]}
