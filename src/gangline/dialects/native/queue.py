"""Gangline's own Queue, of the API group gangline.dev."""

import math
from collections.abc import Iterator

from msgspec import field

from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.limits import MOST_RESOURCES, Few, at_most
from gangline.dialects.core.objects import (
    Fields,
    Json,
    Kind,
    LabelSelector,
    Quantities,
)
from gangline.dialects.core.parsing import choose
from gangline.dialects.core.store import Store
from gangline.dialects.framework.queue import (
    QueueDialect,
    WithStatus,
    at_least,
    quantities,
    quantity,
    read_amounts,
)
from gangline.dialects.framework.terms import parse_time_limit
from gangline.dialects.native.rules import (
    BudgetSpec,
    IdleSpec,
    PerUserSpec,
    ReservationSpec,
    rules_status,
)
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.policy import Order, Queue, State
from gangline.model.quantity import GPU, parse_duration, parse_milli
from gangline.model.queue_rules import ANY_USER, AllowedProtection
from gangline.model.quota import (
    JOBS,
    model_meter,
    model_of,
)
from gangline.model.selectors import Scope

_ORDERS = {
    "Backfill": Order.BACKFILL,
    "Learned": Order.LEARNED,
    "Greedy": Order.GREEDY,
    "Strict": Order.STRICT,
}

_BOUNDS = ("guarantee", "cap", "borrowing_limit", "lending_limit")


class ModelSpec(Fields, forbid_unknown_fields=True):
    """One entry of a Queue's `spec.gpuModels`: the bounds for one GPU model."""

    guarantee: str | int | float | None = None
    cap: str | int | float | None = None
    borrowing_limit: str | int | float | None = None
    lending_limit: str | int | float | None = None


class QueueSpec(Fields):
    """The `spec` of Gangline's Queue."""

    parent: str = ""
    weight: int = 1
    priority: int = 0
    guarantee: Quantities = {}
    cap: Quantities = {}
    borrowing_limit: Quantities = {}
    lending_limit: Quantities = {}
    gpu_models: dict[str, ModelSpec] = {}
    namespaces: tuple[str, ...] | None = None
    namespace_selector: LabelSelector | None = None
    max_running_jobs: int | None = None
    order: str = ""
    state: str = "Open"
    default_time_limit: str = ""
    max_time_limit: str = ""
    min_run_time: str = ""
    preemptible: bool | None = None
    movable: bool | None = None
    per_user: PerUserSpec | None = None
    budget: BudgetSpec | None = None
    max_priority: int | None = None
    protection: str = AllowedProtection.ANY.value
    reservations: Few[ReservationSpec] = ()
    idle: IdleSpec | None = None


class QueueObject(WithStatus):
    """Gangline's Queue."""

    spec: QueueSpec = field(default_factory=QueueSpec)


class NativeQueue(QueueDialect[QueueObject]):
    """Reads Gangline's Queue, and builds its status."""

    kind = Kind("gangline.dev/v1", "Queue", "queues", QueueObject, namespaced=False, optional=True)

    def read(self, item: QueueObject, store: Store) -> Iterator[Queue]:
        spec = item.spec
        guarantee, cap, borrowing, lending = (_bound(spec, name) for name in _BOUNDS)
        if spec.max_running_jobs is not None:
            cap[JOBS] = at_least(0, "maxRunningJobs", spec.max_running_jobs)
        if spec.order and spec.order not in _ORDERS:
            raise InputError(f"order is {spec.order!r}; use {', '.join(_ORDERS)}", value=spec.order)
        is_open_to_all = spec.namespaces is None and spec.namespace_selector is None
        scope = Scope(spec.namespaces or (), label_selector(spec.namespace_selector))
        default, most = spec.default_time_limit, spec.max_time_limit
        yield Queue(
            item.metadata.name,
            spec.parent,
            at_least(1, "weight", spec.weight),
            spec.priority,
            guarantee,
            cap,
            borrowing,
            lending,
            namespaces=None if is_open_to_all else scope,
            order=_ORDERS.get(spec.order),
            state=choose(State, spec.state),
            default_time_limit=parse_time_limit(default) if default else None,
            max_time_limit=parse_time_limit(most) if most else math.inf,
            min_run_time=parse_duration(spec.min_run_time) if spec.min_run_time else None,
            preemptible=spec.preemptible,
            created=item.metadata.created,
            per_user={ANY_USER: spec.per_user.read()} if spec.per_user else {},
            budget=spec.budget.read() if spec.budget else None,
            max_priority=spec.max_priority,
            protection=choose(AllowedProtection, spec.protection),
            reservations=tuple(each.read() for each in spec.reservations),
            idle=spec.idle.read() if spec.idle else None,
            movable=spec.movable,
        )

    def status(self, item: QueueObject, status: QueueStatus, now: float) -> Json:
        amounts = {"used": status.used, "borrowed": status.borrowed, "waiting": status.waiting}
        models = {model for charge in amounts.values() for model in map(model_of, charge) if model}
        return {
            **{name: {GPU: "0"} | quantities(charge) for name, charge in amounts.items()},
            "gpuModels": {
                model: {
                    name: quantity(GPU, amounts[name].get(model_meter(model), 0))
                    for name in ("used", "borrowed")
                }
                for model in sorted(models)
            },
            "runningJobs": status.running_jobs,
            "waitingJobs": status.waiting_jobs,
            "problem": status.problem,
            **rules_status(status),
        }


def _bound(spec: QueueSpec, name: str) -> dict[str, int]:
    amounts = read_amounts(getattr(spec, name))
    at_most(MOST_RESOURCES, spec.gpu_models, "GPU models")
    for model, bounds in spec.gpu_models.items():
        if (amount := getattr(bounds, name)) is not None:
            amounts[model_meter(model)] = parse_milli(amount)
    return amounts
