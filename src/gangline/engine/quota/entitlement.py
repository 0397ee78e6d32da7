"""The rule of entitlement: what a guarantee gives to some pods, waiting or running.

Pods are entitled to each resource of which their queue, with them counted, uses no more than its
guarantee. Pods that borrow GPUs are entitled to nothing. `Entitlement.gains_from` settles what one
job may take from another. docs/queues.md states the rule for users.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gangline.engine.quota.account import Account
from gangline.model.quantity import GPU, is_accelerator
from gangline.model.quota import REQUESTED_GPUS, Charge, counts_gpus, model_of, resource_and_flavor


class Entitlement(NamedTuple):
    """What the guarantees above some pods give to them."""

    resources: frozenset[str] = frozenset()
    """The resources that the pods are entitled to. `GPU` stands for every kind of accelerator."""
    kinds: frozenset[str] = frozenset()
    """The meters of single GPU models or flavors whose guarantee covers the pods."""
    is_within: bool = False
    """Whether the pods are within the guarantee: in GPUs or, with none, in all that it names."""

    def __bool__(self) -> bool:
        return bool(self.resources)

    def __and__(self, other: "Entitlement") -> "Entitlement":
        return Entitlement(
            self.resources & other.resources,
            self.kinds & other.kinds,
            self.is_within and other.is_within,
        )

    def gains_from(self, victim: "Entitlement", resource: str) -> bool:
        """Whether pods with this entitlement may take a resource from the victim.

        The side that is entitled to the resource has it. If both are or neither is, it goes only
        from a job that is not within its guarantee to one that is.
        """
        ours = resource in self.resources, self.is_within
        return ours > (resource in victim.resources, victim.is_within)


NOTHING = Entitlement()

_Room: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""The meters of a charge that one guarantee names, and those of them in which it has room."""


@lru_cache(maxsize=4096)
def resource_of(meter: str) -> str:
    """The resource that a meter counts some of. All accelerators are one resource."""
    resource = resource_and_flavor(meter)[0]
    return GPU if counts_gpus(meter) or is_accelerator(resource) else resource


def of_waiting(accounts: Iterable[Account], charge: Charge) -> Entitlement:
    """The entitlement of pods that the accounts are not charged for yet."""
    return _entitlement(tuple(charge), _rooms(accounts, charge, charge), NOTHING.kinds)


def of_running(accounts: Iterable[Account], charge: Charge, rival: Entitlement) -> Entitlement:
    """The entitlement of running pods. A rival's guarantee of one model beats a general one."""
    return _entitlement(tuple(charge), _rooms(accounts, charge, {}), rival.kinds)


def needed_for_guarantee(accounts: Iterable[Account], charge: Charge) -> frozenset[str] | None:
    """The resources in which the accounts would fall below a guarantee without this charge.

    None if the pods would then be within the guarantee, and so could take all of it back.
    """
    by_resource = _by_resource(tuple(charge))
    needed: set[str] = set()
    for account in accounts:
        named = [meter for meter in charge if meter in account.guarantee]
        short = {
            resource_of(meter)
            for meter in named
            if account.staying(meter) - charge[meter] < account.guarantee[meter]
        }
        if GPU in by_resource:
            if GPU in short:
                return None
        elif named and short.issuperset(map(resource_of, named)):
            return None
        else:
            needed |= short
    return frozenset(needed)


def _rooms(accounts: Iterable[Account], charge: Charge, more: Charge) -> tuple[_Room, ...]:
    """Which guarantees have room for their usage and `more`. The amounts matter no further."""
    rooms = []
    for account in accounts:
        if guarantee := account.guarantee:
            named = tuple([meter for meter in guarantee if meter in charge])
            with_room = [m for m in named if account.staying(m) + more.get(m, 0) <= guarantee[m]]
            rooms.append((named, tuple(with_room)))
    return tuple(rooms)


@lru_cache(maxsize=4096)
def _entitlement(
    charged: tuple[str, ...], rooms: tuple[_Room, ...], contested: frozenset[str]
) -> Entitlement:
    if not rooms:
        return NOTHING
    by_resource = _by_resource(charged)
    resources: set[str] = set()
    kinds: set[str] = set()
    is_within = False
    for guaranteed, roomy in rooms:
        named, covered = set(map(resource_of, guaranteed)), set()
        for resource in named:
            meters, general = set(by_resource[resource]), {resource, REQUESTED_GPUS}
            with_room = meters.intersection(roomy)
            kinds |= with_room - general if resource == GPU else set()
            if general & with_room or _covers_each_kind(guaranteed, meters - general, with_room):
                covered.add(resource)
        resources |= covered
        is_within |= bool(named) and covered == named
    is_outranked = any(meter in charged and meter not in kinds for meter in contested)
    if is_outranked or (GPU in by_resource and GPU not in resources):
        return NOTHING
    return Entitlement(frozenset(resources), frozenset(kinds), is_within or GPU in resources)


def _covers_each_kind(guaranteed: Iterable[str], meters: set[str], with_room: set[str]) -> bool:
    """Whether guarantees of single models or flavors cover all of the pods' use of a resource."""
    kinds = meters.intersection(guaranteed)
    if any(map(model_of, kinds)):  # A gang may span models, of which the guarantee names only some.
        kinds.update(filter(model_of, meters))
    return bool(kinds) and kinds <= with_room


@lru_cache(maxsize=1024)
def _by_resource(meters: tuple[str, ...]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for meter in meters:
        grouped.setdefault(resource_of(meter), []).append(meter)
    return grouped
