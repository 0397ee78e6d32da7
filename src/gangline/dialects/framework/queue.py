"""Gangline's own Queue, and what every kind of queue object must provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, Generic, TypeVar, cast

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.constraints import choose, label_selector
from gangline.dialects.core.objects import (
    Fields,
    Json,
    Kind,
    LabelSelector,
    Malformed,
    Object,
    Quantities,
)
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Remark
from gangline.dialects.framework.terms import parse_time_limit
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.policy import Order, Queue, State
from gangline.model.quantity import CPU, GPU, parse_amount, parse_duration, parse_milli
from gangline.model.quota import (
    JOBS,
    Charge,
    counts_gpus,
    model_meter,
    model_of,
    resource_and_flavor,
)
from gangline.model.selectors import Scope

Item = TypeVar("Item", bound=Object)

_ORDERS = {"Backfill": Order.BACKFILL, "Greedy": Order.GREEDY, "Strict": Order.STRICT}
_BOUNDS = ("guarantee", "cap", "borrowing_limit", "lending_limit")


class QueueDialect(ABC, Generic[Item]):
    kind: ClassVar[Kind]
    scheduler_name: ClassVar[str] = ""
    """If set, its status is ours to write only when we serve under this name."""
    rival: ClassVar[str] = ""
    """Nor while this is alive."""

    def queues(self, store: Store) -> Iterator[Queue]:
        """One that cannot be read stands, and says why."""
        for item in store.all(self.kind):
            try:
                if isinstance(item, Malformed):
                    raise InputError(item.problem)
                yield from self.read(cast(Item, item), store)
            except InputError as error:
                yield Queue(self.queue_name(item), problem=str(error))

    @abstractmethod
    def read(self, item: Item, store: Store) -> Iterable[Queue]:
        """May raise InputError."""

    def queue_name(self, item: Object) -> str:
        return item.metadata.name

    def status(self, item: Item, status: QueueStatus, now: float) -> Json:
        """The fields that it should show."""
        return {}

    def orphaned(self, item: Item, now: float) -> Json:
        """The same, if the queue that it stands for does not exist."""
        return {}

    def remarks(self, item: Item) -> Iterable[Remark]:
        return ()


class WithStatus(Object):
    status: Json = {}


def differs(old: Object | None, new: Object) -> bool:
    """Whether more has changed than the counters that we write ourselves."""
    if not old or type(old) is not type(new) or old.metadata.uid != new.metadata.uid:
        return True
    if isinstance(old, WithStatus) and isinstance(new, WithStatus):
        if old.status.get("state") != new.status.get("state"):
            return True
        new = replace(new, status=old.status)
    return replace(new, metadata=old.metadata) != old


class ModelSpec(Fields, forbid_unknown_fields=True):
    guarantee: str | int | float | None = None
    cap: str | int | float | None = None
    borrowing_limit: str | int | float | None = None
    lending_limit: str | int | float | None = None


class QueueSpec(Fields):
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


class QueueObject(WithStatus):
    spec: QueueSpec = field(default_factory=QueueSpec)


class NativeQueue(QueueDialect[QueueObject]):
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
        }


def read_amounts(amounts: Quantities) -> dict[str, int]:
    return {
        resource: parse_milli(amount) if resource == GPU else parse_amount(resource, amount)
        for resource, amount in amounts.items()
    }


def quantities(charge: Charge) -> dict[str, str]:
    plain = (meter for meter in charge if not model_of(meter) and not resource_and_flavor(meter)[1])
    return {meter: quantity(meter, charge[meter]) for meter in plain}


def at_least(least: int, name: str, number: int) -> int:
    if not least <= number < 2**31:
        raise InputError(f"{name} is {number}; give a number from {least} to 2^31", value=number)
    return number


def _bound(spec: QueueSpec, name: str) -> dict[str, int]:
    amounts = read_amounts(getattr(spec, name))
    for model, bounds in spec.gpu_models.items():
        if (amount := getattr(bounds, name)) is not None:
            amounts[model_meter(model)] = parse_milli(amount)
    return amounts


def quantity(meter: str, amount: int) -> str:
    if meter == CPU or counts_gpus(meter):
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi")):
        if amount and not amount % 2**power:
            return f"{amount >> power}{suffix}"
    return str(amount)
