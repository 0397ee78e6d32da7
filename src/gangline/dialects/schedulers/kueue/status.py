"""What `kubectl get` shows of Kueue's queues."""

from gangline.dialects.core.objects import Json, Metadata, timestamp
from gangline.dialects.framework.queue import WithStatus, quantity
from gangline.dialects.schedulers.kueue.objects import ClusterQueueObject, LocalQueueObject
from gangline.model.decisions import QueueStatus
from gangline.model.policy import Breakage, State
from gangline.model.quota import flavor_meter


def cluster_queue(item: ClusterQueueObject, status: QueueStatus, now: float) -> Json:
    def amounts(resource: str, flavor: str) -> Json:
        meter = flavor_meter(resource, flavor)
        used = status.used.get(meter, 0)
        borrowed = max(0, used - status.guarantee.get(meter, 0))
        return {"total": quantity(resource, used), "borrowed": quantity(resource, borrowed)}

    usage = [
        {
            "name": flavor.name,
            "resources": [
                {"name": r.name, **amounts(r.name, flavor.name)} for r in flavor.resources
            ],
        }
        for group in item.spec.resource_groups
        for flavor in group.flavors
    ]
    counts = _counts(item, status, status.running_jobs, status.waiting_jobs, now)
    return counts | {"flavorsReservation": usage, "flavorsUsage": usage}


def local_queue(item: LocalQueueObject, status: QueueStatus, now: float) -> Json:
    own = submitter(item.metadata)
    jobs = [each for name, each in status.submitters.items() if name.startswith(own)]
    running, waiting = (sum(each[side] for each in jobs) for side in (0, 1))
    return _counts(item, status, running, waiting, now, is_held=item.spec.stop_policy != "None")


def submitter(local_queue: Metadata) -> str:
    """The prefix of the submitter name of every job in this LocalQueue."""
    return f"{local_queue.namespace}/{local_queue.name}/"


def _counts(
    item: WithStatus,
    status: QueueStatus,
    running: int,
    waiting: int,
    now: float,
    *,
    is_held: bool = False,
) -> Json:
    reason, message = "Ready", "It admits jobs."
    if status.is_broken:
        reason = "FlavorNotFound" if status.breakage is Breakage.FLAVOR_MISSING else "Invalid"
        message = status.problem
    elif is_held or status.state is not State.OPEN:
        reason, message = "Stopped", "It is stopped."
    return activity(item, reason, message, now) | {
        "pendingWorkloads": waiting,
        "reservingWorkloads": running,
        "admittedWorkloads": running,
    }


def activity(item: WithStatus, reason: str, message: str, now: float) -> Json:
    active = {"type": "Active", "status": str(reason == "Ready")}
    active |= {"reason": reason, "message": message}
    shown = item.status.get("conditions")
    conditions = shown if isinstance(shown, list) else []
    same = [
        each for each in conditions if isinstance(each, dict) and active.items() <= each.items()
    ]
    return {"conditions": same or [active | {"lastTransitionTime": timestamp(now)}]}
