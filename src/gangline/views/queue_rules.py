"""A queue's rules, and where they stand, as sentences and as JSON."""

from collections.abc import Callable, Iterator

from gangline.dialects.core.objects import Json, timestamp
from gangline.model.decisions import QueueStatus, ReservationStatus
from gangline.model.explanation import listed
from gangline.model.quantity import format_duration
from gangline.model.queue_rules import (
    ANY_USER,
    GROUP,
    AllowedProtection,
    GpuBudget,
    IdleAction,
    UserLimits,
    WhenSpent,
    format_moment,
)
from gangline.model.quota import JOBS, MILLI, Charge, format_meter, model_meter
from gangline.model.rule_reasons import whose

_USERS_SHOWN = 5
_PROTECTION = {
    AllowedProtection.WITHIN_GUARANTEE: "jobs are protected only within the guarantee",
    AllowedProtection.NONE: "no job is protected from eviction",
}
_EVERYONE = {ANY_USER: "each user", GROUP + ANY_USER: "all other users together"}


def sentences(status: QueueStatus) -> Iterator[str]:
    """One sentence for each of the queue's own rules. Its children's are their own."""
    if not (queue := status.declared):
        return
    for name, limits in queue.per_user.items():
        if allowed := _allowed(limits):
            yield f"{_EVERYONE.get(name) or whose(name)} may have {listed(allowed)}"
    own = [each for each in status.budgets if not each.user]
    of_users = sorted((each for each in status.budgets if each.user), key=lambda each: -each.used)
    yield from map(str, (*own, *of_users[:_USERS_SHOWN]))
    if queue.budget and queue.budget.when_spent is WhenSpent.PREEMPTIBLE:
        yield "once its budget is spent, new jobs run only on idle GPUs"
    if queue.max_priority is not None:
        yield f"the highest priority that it allows is {queue.max_priority:,}"
    if queue.protection in _PROTECTION:
        yield _PROTECTION[queue.protection]
    yield from (_reserved(each) for each in status.reservations if each.nodes)
    if rule := queue.idle:
        then = "evicted first" if rule.action is IdleAction.EVICT else "reported"
        yield f"a job whose GPUs are idle for {format_duration(rule.after)} is {then}"
    if queue.movable:
        yield "its jobs may be moved to other nodes, unless they say otherwise"


def as_json(status: QueueStatus, in_units: Callable[[Charge], object]) -> Json:
    if not (queue := status.declared):
        return {}
    per_user = {
        name: {
            "cap": in_units({meter: n for meter, n in limits.cap.items() if meter != JOBS}),
            "max_running_jobs": limits.cap.get(JOBS),
            "budget": limits.budget and _budget(limits.budget),
        }
        for name, limits in queue.per_user.items()
    }
    budgets = [
        _budget(each.budget)
        | {"user": each.user or None, "used": round(each.used, 3), "renews": timestamp(each.renews)}
        for each in status.budgets
    ]
    reservations = [
        {
            "start": timestamp(each.reservation.start),
            "end": timestamp(each.reservation.end),
            "gpus": each.reservation.gpus,
            "gpu_model": each.reservation.gpu_model or None,
            "nodes": each.nodes,
            "problem": each.problem,
        }
        for each in status.reservations
    ]
    return {
        "per_user": per_user,
        "budgets": budgets,
        "max_priority": queue.max_priority,
        "protection": queue.protection,
        "reservations": reservations,
        "idle": queue.idle and {"after": queue.idle.after, "action": queue.idle.action},
        "movable": queue.movable,
    }


def _allowed(limits: UserLimits) -> list[str]:
    allowed = [format_meter(meter, amount) for meter, amount in limits.cap.items()]
    if budget := limits.budget:
        allowed.append(f"{budget.gpu_hours:,g} GPU-hours a {budget.period.lower()}")
    return allowed


def _reserved(status: ReservationStatus) -> str:
    asked = status.reservation
    gpus = format_meter(model_meter(asked.gpu_model), asked.gpus * MILLI)
    return (
        f"it has reserved {gpus} from {format_moment(asked.start)} until "
        f"{format_moment(asked.end)}, on {listed(status.nodes)}"
    )


def _budget(budget: GpuBudget) -> Json:
    return {"gpu_hours": budget.gpu_hours, "period": budget.period, "when_spent": budget.when_spent}
