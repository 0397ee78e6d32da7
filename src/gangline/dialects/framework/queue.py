"""What every kind of queue object must provide, and helpers for its amounts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, Generic, TypeVar, cast

from msgspec.structs import replace

from gangline.dialects.core.limits import MOST_RESOURCES, at_most
from gangline.dialects.core.objects import (
    Json,
    Kind,
    Malformed,
    Object,
    Quantities,
)
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Notice
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.policy import Queue
from gangline.model.quantity import CPU, GPU, parse_amount, parse_milli
from gangline.model.quota import (
    Charge,
    counts_gpus,
    model_of,
    resource_and_flavor,
)

Item = TypeVar("Item", bound=Object)


class QueueDialect(ABC, Generic[Item]):
    """Reads one kind of queue object, and builds its status."""

    kind: ClassVar[Kind]
    scheduler_name: ClassVar[str] = ""
    """If set, we write the queues' status only when we serve under this scheduler name."""
    controller: ClassVar[str] = ""
    """The controller that owns the queues' status. We write none while it is alive."""

    def queues(self, store: Store) -> Iterator[Queue]:
        """All queues of this kind. One that cannot be read is yielded too, with its problem."""
        for item in store.all(self.kind):
            try:
                if isinstance(item, Malformed):
                    raise InputError(item.problem)
                yield from self.read(cast(Item, item), store)
            except InputError as error:
                yield Queue(self.queue_name(item), problem=str(error))
            except Exception as error:
                fault = store.contain(f"{self.kind.name} {item.metadata.name}", error)
                yield Queue(self.queue_name(item), problem=str(fault))

    @abstractmethod
    def read(self, item: Item, store: Store) -> Iterable[Queue]:
        """The queues that one object defines. May raise InputError."""

    def queue_name(self, item: Object) -> str:
        return item.metadata.name

    def status(self, item: Item, status: QueueStatus, now: float) -> Json:
        """The status fields that the object should show."""
        return {}

    def orphaned(self, item: Item, now: float) -> Json:
        """The status fields to show if the queue that the object stands for does not exist."""
        return {}

    def notices(self, item: Item) -> Iterable[Notice]:
        return ()


class WithStatus(Object):
    """A queue object whose `status` is kept as plain JSON, to compare with what we would write."""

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


def read_amounts(amounts: Quantities) -> dict[str, int]:
    at_most(MOST_RESOURCES, amounts, "resources")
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


def quantity(meter: str, amount: int) -> str:
    if meter == CPU or counts_gpus(meter):
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi")):
        if amount and not amount % 2**power:
            return f"{amount >> power}{suffix}"
    return str(amount)
