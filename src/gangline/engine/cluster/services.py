"""Where each service's replicas are, for packing them."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from gangline.engine.cluster.node import Booking, NodeState
from gangline.model.accelerators import other_milli
from gangline.model.facts import Pod
from gangline.model.quantity import is_accelerator
from gangline.model.quota import MILLI
from gangline.model.shape import Shape

# Shares in MiB are only compared with each other, so any card's size will do.
_NOMINAL_CARD_MIB = 80_000


@dataclass(slots=True)
class Service:
    """One service's booked pods that have GPUs, counted by node."""

    staying: Counter[NodeState] = field(default_factory=Counter)
    outdated: Counter[NodeState] = field(default_factory=Counter)
    """The pods that the owner will remove next."""
    lingering: Counter[NodeState] = field(default_factory=Counter)
    """The pods that it will remove once the `outdated` ones have all gone."""
    terminating: Counter[NodeState] = field(default_factory=Counter)

    def counter_for(self, pod: Pod) -> Counter[NodeState]:
        if pod.terminating:
            return self.terminating
        if _stays(pod):
            return self.staying
        return self.lingering if pod.replica and pod.replica.lingers else self.outdated


class ServiceIndex:
    """The services that have pods booked. The cluster updates it with each booking of a replica."""

    def __init__(self) -> None:
        self._services: dict[str, Service] = {}
        self._counted: dict[Booking, tuple[str, Counter[NodeState]]] = {}

    def __getitem__(self, name: str) -> Service:
        return self._services.get(name) or Service()

    def add(self, booking: Booking) -> None:
        pod = booking.pod
        if pod.replica and gpu_size(pod.shape):
            name = pod.replica.service
            counter = self._services.setdefault(name, Service()).counter_for(pod)
            counter[booking.node] += 1
            self._counted[booking] = name, counter

    def remove(self, booking: Booking) -> None:
        if booking not in self._counted:
            return
        name, counter = self._counted.pop(booking)
        counter[booking.node] -= 1
        if not counter[booking.node]:
            del counter[booking.node]
            if self._services[name] == Service():
                del self._services[name]


@lru_cache(maxsize=4096)
def gpu_size(shape: Shape) -> int:
    """A pod's accelerators of whatever form, in thousandths of a unit."""
    share = shape.share.cards * shape.share.part_of(_NOMINAL_CARD_MIB) if shape.share else 0
    claimed = shape.claims.milli if shape.claims else 0
    units = sum(amount for resource, amount in shape.requests if is_accelerator(resource))
    return share + claimed + (other_milli(shape.requests) or MILLI * units)


def held_by_services(node: NodeState) -> int:
    """The `gpu_size` of the replicas that will stay on the node."""
    return min(sum(gpu_size(b.pod.shape) for b in node.bookings if _stays(b.pod)), 2**40)


def lowest_ordinal(node: NodeState, service: str) -> int:
    replicas = (booking.pod.replica for booking in node.bookings)
    return min((each.ordinal for each in replicas if each and each.service == service), default=0)


def _stays(pod: Pod) -> bool:
    return bool(pod.replica and pod.replica.stays and not pod.terminating)
