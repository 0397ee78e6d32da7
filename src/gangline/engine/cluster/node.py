"""One node, and what is booked on it. The table's arrays are derived from this."""

from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass
from itertools import filterfalse, islice
from typing import TypeAlias

from gangline.engine.cluster.device_usage import DeviceUsage
from gangline.engine.cluster.plain_devices import PlainDevices
from gangline.model.accelerators import other_cards, unit_of
from gangline.model.devices import Claims, Grant
from gangline.model.facts import GangKey, Node, Pod
from gangline.model.quantity import GPU, MAX_AMOUNT
from gangline.model.shape import HostPort, Shape, Share

Need: TypeAlias = str | Share | HostPort | Claims
"""Anything that a node has a countable supply of. A string names a resource."""

Tenant: TypeAlias = GangKey | str
"""What comes and goes as one: a gang, or the UID of a pod that has none."""

# Lets fractions be booked on a card whose memory no label gives.
_NOMINAL_CARD_MIB = 1_000_000

# Past this the count is of time slices or the like, and listing them would only cost time.
_MAX_NAMED_CARDS = 1024
_MOST_OTHER_CARDS = 2**30
_NO_CLAIMS = Claims()


@dataclass(slots=True, eq=False)
class Booking:
    """Room taken by a pod, or held for one."""

    pod: Pod
    node: "NodeState"
    devices: tuple[int, ...]
    grants: tuple[Grant, ...] = ()

    @property
    def named_devices(self) -> set[tuple[str, str, str]]:
        """The devices that the pod's claims have, or are about to get."""
        held = self.pod.shape.claims.held if self.pod.shape.claims else ()
        return {*held, *(grant.device for grant in self.grants)}


class NodeState:
    """A node's bookings. The state outlives its node, and may precede it, as bound pods do.

    Cards are numbered, but the kubelet chooses whole cards itself, so a whole-GPU pod that was
    bound elsewhere has no numbers: it stands on any card that nothing else names.
    """

    __slots__ = (
        "_gaps",
        "_left",
        "_other_units",
        "_plain",
        "_ports",
        "_shared",
        "_whole",
        "bookings",
        "cards",
        "device_usage",
        "future",
        "gone_in_time",
        "name",
        "other_cards",
        "row",
        "spec",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.spec = Node(name, {})
        self.row = -1
        """The node's row in the table, or -1 while the node is unknown."""
        self.bookings: set[Booking] = set()
        self.future: NodeState | None = None
        """A reserved node as it will be: with the holder's pods, and without `gone_in_time`."""
        self.gone_in_time: Container[Tenant] = ()
        """The tenants that will have left a reserved node when its holder starts."""
        self.cards = 0
        self.other_cards = 0
        """The accelerators that are not NVIDIA's GPUs."""
        self._other_units: dict[str, int] = {}
        self.device_usage = DeviceUsage()
        self._plain: PlainDevices | None = None
        self._left: dict[str, int] = {}
        """Allocatable less what is booked. A shared card counts as one booked GPU."""
        self._ports: list[HostPort] = []
        self._whole: set[int] = set()
        self._shared: dict[int, list[Share]] = {}
        self._gaps: dict[int, int] = {}
        """Unbooked MiB on each shared card."""

    def set_node(self, spec: Node) -> None:
        if self._plain:
            self._plain.give_back(self._left)
        for sign, each in ((-1, self.spec), (1, spec)):
            self.spec = each
            for resource in each.allocatable:
                self._left[resource] = self._left.get(resource, 0) + sign * self.capacity(resource)
        self.cards = self.capacity(GPU)
        self.other_cards = min(sum(other_cards(spec.allocatable).values()), _MOST_OTHER_CARDS)
        units = ((name, unit_of(name, spec.allocatable)) for name in spec.allocatable)
        self._other_units = {name: unit for name, unit in units if unit}
        self.device_usage.forget_counts()
        self._plain = PlainDevices(spec.devices) if any(d.serves for d in spec.devices) else None
        if self._plain:
            self._plain.deduct(self._left, self.device_usage)
        for card in self._shared:
            self._measure(card)

    def add(self, booking: Booking) -> None:
        shape, left = booking.pod.shape, self._left
        self.bookings.add(booking)
        if self.future and tenant_of(booking.pod) not in self.gone_in_time:
            self.future.add(booking)
        for resource, amount in shape.requests:
            left[resource] = left.get(resource, 0) - amount
        if shape.claims or booking.grants:
            self.device_usage.add(shape.claims or _NO_CLAIMS, booking.grants)
        if self._plain:
            self._plain.deduct(left, self.device_usage)
        if shape.ports:
            self._ports += shape.ports
        if not shape.share:
            self._whole.update(booking.devices)
            return
        for card in booking.devices:
            left[GPU] = left.get(GPU, 0) - (card not in self._shared)
            self._shared.setdefault(card, []).append(shape.share)
            self._measure(card)

    def remove(self, booking: Booking) -> None:
        shape, left = booking.pod.shape, self._left
        self.bookings.remove(booking)
        if self.future and booking in self.future.bookings:
            self.future.remove(booking)
        for resource, amount in shape.requests:
            left[resource] += amount
        if shape.claims or booking.grants:
            self.device_usage.remove(shape.claims or _NO_CLAIMS, booking.grants)
        if self._plain:
            self._plain.deduct(left, self.device_usage)
        for port in shape.ports:
            self._ports.remove(port)
        if not shape.share:
            self._whole.difference_update(booking.devices)
            return
        for card in booking.devices:
            self._shared[card].remove(shape.share)
            self._measure(card)
            if not self._shared[card]:
                del self._shared[card], self._gaps[card]
                left[GPU] += 1

    def capacity(self, need: Need) -> int:
        """The supply with nothing booked."""
        if isinstance(need, str):
            amount = self.spec.allocatable.get(need, 0)
            # Below the ceiling, so that a request which was cut down to it never fits.
            return amount if amount < MAX_AMOUNT else MAX_AMOUNT - 1
        if isinstance(need, HostPort):
            return 1
        if isinstance(need, Claims):
            return self.device_usage.capacity(need, self.spec.devices)
        return self.cards // need.cards * self._shares_per_card(need)

    def free(self, need: Need) -> int:
        """The supply that is left. A node over its allocatable has none, rather than a debt."""
        if isinstance(need, str):
            left = self._left.get(need, 0)
            return left if left > 0 else 0
        if isinstance(need, HostPort):
            return int(not any(need.clashes(port) for port in self._ports))
        if isinstance(need, Claims):
            return self.device_usage.room(need, self.spec.devices)
        if need.cards > 1:
            return self._rehearse(need)
        cards = self.free(GPU)
        return self.gaps(need) + (cards and cards * self._shares_per_card(need))

    def supply_key(self) -> Hashable:
        """Nodes with an equal key have the same supply of every share, port and claim."""
        spec, gaps = self.spec, sorted(self._spare().values())
        if spec.devices or self._ports:
            return self
        return spec.shares_gpus, spec.gpu_mib, self.free(GPU), *gaps

    def spare(self, need: Need) -> int:
        """The supply that is left, and that no reservation counts on."""
        return min(self.free(need), self.future.free(need)) if self.future else self.free(need)

    def balance(self, resource: str) -> int:
        """What is left of a resource, or the debt if it is overbooked. GPUs are in thousandths."""
        left = self._left.get(resource, 0)
        if resource != GPU:
            return left
        named = sum(
            each.milli for each in self.spec.devices if not self.device_usage.is_taken(each)
        )
        return named + (self.free_gpu_milli() if left >= 0 else 1000 * left)

    def unreserved(self, resource: str) -> int:
        """The part of the `balance` that no reservation counts on."""
        balance = self.balance(resource)
        return max(0, min(balance, self.future.balance(resource)) if self.future else balance)

    def as_it_will_be(
        self, gone_in_time: Container[Tenant], coming: Iterable[Booking]
    ) -> "NodeState":
        """A copy of the node, once some tenants have gone and other bookings have come."""
        future = NodeState(self.name)
        future.set_node(self.spec)
        staying = [each for each in self.bookings if tenant_of(each.pod) not in gone_in_time]
        for booking in (*staying, *coming):
            future.add(booking)
        return future

    def is_overbooked_for(self, shape: Shape) -> bool:
        resources = [resource for resource, _ in shape.requests]
        if shape.share:
            resources.append(GPU)
        return any(map(self.overbooked, resources))

    def is_oversold(self, card: int) -> bool:
        size = self._card_mib
        return sum(share.of(size) for share in self._shared.get(card, ())) > size

    def recount(self) -> bool:
        """Whether the running totals are what the bookings add up to."""
        fresh = self.as_it_will_be((), ())
        totals = ({r: n for r, n in node._left.items() if n} for node in (self, fresh))
        return next(totals) == next(totals) and self._gaps == fresh._gaps

    def future_overbooked(self, shape: Shape) -> bool:
        if not (future := self.future):
            return False
        if shape.share and any(map(future.is_oversold, future._shared)):
            return True
        if shape.claims:
            devices = [device for booking in future.bookings for device in booking.named_devices]
            if len(set(devices)) < len(devices):
                return True
        return future.is_overbooked_for(shape)

    def overbooked(self, resource: str) -> bool:
        return self._left.get(resource, 0) < 0

    def free_gpu_milli(self) -> int:
        """Free cards and the unbooked parts of shared ones, in thousandths of a card."""
        whole = 1000 * left if (left := self._left.get(GPU, 0)) > 0 else 0
        if not self._shared:
            return whole
        return whole + 1000 * sum(self._spare().values()) // self._card_mib

    def free_accelerator_milli(self) -> int:
        """The `free_gpu_milli`, with the free thousandths of other accelerators."""
        if not self.other_cards:
            return self.free_gpu_milli()
        units = self._other_units.items()
        taken = sum((self.capacity(name) - self._left[name]) * unit for name, unit in units)
        return self.free_gpu_milli() + max(0, 1000 * self.other_cards - taken)

    def gaps(self, share: Share) -> int:
        """How many such shares fit on the cards that are shared already."""
        if not self._shared or share.cards > 1 or not self._can_give(share):
            return 0
        size = self._size_of(share)
        return sum([spare // size for spare in self._spare().values()])

    def gap_parts(self) -> list[int]:
        """The thousandths that are left on each shared card, the most first."""
        if not self._shared:
            return []
        size = self._card_mib
        return sorted((1000 * spare // size for spare in self._spare().values()), reverse=True)

    def part_of_card(self, share: Share) -> int:
        return share.part_of(self._card_mib)

    def claimed(self, resource: str) -> int:
        """The units of a resource that claims have taken from plain requests."""
        return self._plain.claimed.get(resource, 0) if self._plain else 0

    def choose_grants(self, shape: Shape) -> tuple[Grant, ...]:
        claims = self._plain.claims_of(shape) if self._plain else shape.claims
        if not (claims and claims.wanted):
            return ()
        return self.device_usage.choose(claims, self.spec.devices) or ()

    def choose_devices(self, pod: Pod) -> tuple[int, ...]:
        if not (share := pod.shape.share):
            return self._unnamed_cards(pod.shape.request(GPU))
        used = _tightest(self._spare(), share.of(self._card_mib), share.cards)
        return (*used, *self._unnamed_cards(share.cards - len(used)))

    def _unnamed_cards(self, count: int) -> tuple[int, ...]:
        if not 0 < count <= _MAX_NAMED_CARDS:
            return ()
        if not self._whole and not self._shared:
            return tuple(range(count))
        named = self._whole.union(self._shared) if self._shared else self._whole
        return tuple(islice(filterfalse(named.__contains__, range(count + len(named))), count))

    @property
    def _card_mib(self) -> int:
        return self.spec.gpu_mib or _NOMINAL_CARD_MIB

    def _size_of(self, share: Share) -> int:
        """A share's MiB, but at least 1, since endlessly many shares of nothing would fit."""
        return max(1, share.of(self._card_mib))

    def _shares_per_card(self, share: Share) -> int:
        return self._card_mib // self._size_of(share) if self._can_give(share) else 0

    def _can_give(self, share: Share) -> bool:
        return self.spec.shares_gpus and bool(self.spec.gpu_mib or not share.mib)

    def _measure(self, card: int) -> None:
        size = self._card_mib
        self._gaps[card] = max(0, size - sum(share.of(size) for share in self._shared[card]))

    def _spare(self) -> dict[int, int]:
        """The gaps on shared cards. With a card lost there are none: any might be the lost one."""
        return {} if self._left.get(GPU, 0) < 0 else self._gaps

    def _rehearse(self, share: Share) -> int:
        """How many shares of several cards fit, if each takes what `choose_devices` would."""
        size, pods = self._size_of(share), 0
        unused = range(-min(self.free(GPU), _MAX_NAMED_CARDS), 0)
        gaps = self._spare() | dict.fromkeys(unused, self._card_mib)
        while (
            self._can_give(share)
            and len(cards := _tightest(gaps, size, share.cards)) == share.cards
        ):
            times = min(gaps[card] for card in cards) // size
            gaps |= {card: gaps[card] - times * size for card in cards}
            pods += times
        return pods


def _tightest(gaps: dict[int, int], size: int, count: int) -> list[int]:
    """Up to `count` of the cards that have room, the fullest first."""
    roomy = sorted((gap, card < 0, card) for card, gap in gaps.items() if gap >= size)
    return [card for _, _, card in roomy[:count]]


def tenant_of(pod: Pod) -> Tenant:
    return pod.gang or pod.uid
