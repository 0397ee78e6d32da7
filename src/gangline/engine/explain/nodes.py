"""The state of each node, and of each of its physical cards.

The kubelet does not say which card a pod has. So slices are taken to fill one card before the
next, as they do in a queue's use, and a card is in use as soon as any part of it is.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.placement.scoring import usable_cards
from gangline.model.accelerators import MIG_PREFIX, other_cards, other_milli
from gangline.model.cards import ROUNDING, Cards, cards_on, gpu_devices, outage_of
from gangline.model.decisions import CardState, NodeStatus, SliceStatus
from gangline.model.devices import Device
from gangline.model.facts import GangKey
from gangline.model.quantity import CPU, GPU, MEMORY, PODS
from gangline.model.quota import MILLI
from gangline.model.selectors import FAILING

_MOST_CARDS = 4096


class _SliceKind(NamedTuple):
    """A node's slices that are alike: the units of a resource, or devices that claims name."""

    resource: str
    milli: int
    profile: str = ""


class _Taken(NamedTuple):
    """What some bookings have of a node."""

    whole: int
    slices: Counter[_SliceKind]


def statuses(
    cluster: Cluster, kept: Mapping[str, int], idle: Container[GangKey | None]
) -> Iterator[NodeStatus]:
    """`kept` has the thousandths of unused GPUs on each node that a queue has reserved.

    `idle` are the gangs whose GPUs are known to do no work.
    """
    for node in cluster.table.nodes:
        spec, tally = node.spec, _Tally(node)
        counts = tally.states(kept.get(spec.name, 0) // MILLI, idle)
        cards = [state for state, n in counts.items() for _ in range(min(n, _MOST_CARDS))]
        is_busy = any(booking.pod.gang for booking in node.bookings)
        busiest = cards[0] if cards else CardState.USED if is_busy else CardState.FREE
        yield NodeStatus(
            spec.name,
            spec.gpu_model,
            cards[:_MOST_CARDS],
            [] if tally.outage else [gap for gap in node.gap_parts() if gap],
            spec.cordoned,
            sliced=bool(spec.slices or tally.offered),
            failing=any(taint.key == FAILING for taint in spec.taints),
            closes=spec.closes if spec.closes < math.inf else None,
            state=tally.outage or busiest,
            slices=tally.slices(),
        )


class _Tally:
    """Counts one node's bookings in cards."""

    def __init__(self, node: NodeState) -> None:
        spec = node.spec
        self._node = node
        self._cards: Cards = cards_on(spec)
        self.outage = outage_of(spec)
        self._devices = {each.id: each for each in gpu_devices(spec)}
        self._resources = [_SliceKind(*each) for each in spec.slices]
        self._whole = {GPU, *other_cards(spec.allocatable)} - dict(spec.slices).keys()
        self.offered = Counter({kind: node.capacity(kind.resource) for kind in self._resources})
        """How many working slices of each kind the node has."""
        self.offered.update(_kind(each) for each in self._devices.values() if each.milli < MILLI)
        self._bound = [each for each in node.bookings if each.pod.node is not None]
        self._has_room = all(node.free(each) for each in (CPU, MEMORY, PODS) if node.capacity(each))
        self._has_room &= spec.allocatable.get(PODS) != 0

    def states(self, kept: int, idle: Container[GangKey | None]) -> dict[CardState, int]:
        """The number of cards in each state, the busiest state first."""
        node, cards = self._node, self._cards
        if self.outage is CardState.NOT_READY:  # Its pods may be bound, but none is known to run.
            return {self.outage: cards.working, CardState.FAILED: cards.failed}
        booked = self._taken(node.bookings)
        in_use, taken = self._in_cards(self._taken(self._bound)), self._in_cards(booked)
        busy = [each for each in self._bound if each.pod.gang not in idle]
        used = in_use if len(busy) == len(self._bound) else self._in_cards(self._taken(busy))
        counts = {
            CardState.USED: used,
            CardState.IDLE: in_use - used,
            CardState.HELD: taken - in_use,
        }
        left = cards.working - taken
        if self.outage:
            counts[self.outage] = left
        else:
            withheld = self._in_cards(self._with_reserved(booked)) - taken
            counts[CardState.RESERVED] = reserved = min(left, max(withheld, kept))
            stranded = min(left - reserved, self._stranded(booked, left))
            counts[CardState.FREE] = left - reserved - stranded
            counts[CardState.STRANDED] = stranded
        counts[CardState.FAILED] = counts.get(CardState.FAILED, 0) + cards.failed
        return counts

    def slices(self) -> list[SliceStatus]:
        if not self.offered:
            return []
        node, unhealthy = self._node, dict(self._node.spec.unhealthy)
        used = self._taken(self._bound).slices
        spoken_for = self._with_reserved(self._taken(node.bookings)).slices
        is_open = self._has_room and not self.outage
        return [
            SliceStatus(
                self._profile(kind),
                kind.resource,
                count + unhealthy.get(kind.resource, 0),
                min(count, used[kind]),
                max(0, count - spoken_for[kind]) if is_open else 0,
            )
            for kind, count in sorted(self.offered.items())
        ]

    def _taken(self, bookings: Iterable[Booking]) -> _Taken:
        """What the bookings have. Devices that claims took from plain requests always count."""
        node, whole, milli = self._node, 0, 0
        slices = Counter({kind: node.claimed(kind.resource) for kind in self._resources})
        named: set[tuple[str, str, str]] = set()
        shared: set[int] = set()
        for booking in bookings:
            shape = booking.pod.shape
            whole += shape.request(GPU) if GPU in self._whole else 0
            milli += other_milli(shape.requests, node.spec.allocatable)
            for kind in self._resources:
                slices[kind] += shape.request(kind.resource)
            if self._devices:
                named |= booking.named_devices
            if shape.share:
                shared.update(booking.devices)
        devices = [self._devices[each] for each in named if each in self._devices]
        slices.update(_kind(each) for each in devices if each.milli < MILLI)
        whole += len(shared) + math.ceil(milli / MILLI) + sum(map(node.claimed, self._whole))
        return _Taken(whole + sum(each.milli >= MILLI for each in devices), slices)

    def _with_reserved(self, booked: _Taken) -> _Taken:
        """What is booked, and what a blocked gang's reservation counts on besides."""
        node = self._node
        if not node.future:
            return booked
        coming = self._taken(node.future.bookings)
        return _Taken(max(booked.whole, coming.whole), booked.slices | coming.slices)

    def _in_cards(self, taken: _Taken) -> int:
        return min(taken.whole, self._cards.whole) + self._filled(taken.slices & self.offered)

    def _filled(self, slices: Counter[_SliceKind]) -> int:
        """The fewest cards that these slices lie on, if each kind is spread evenly over them."""
        if not slices:
            return 0
        cards, offered = self._cards.sliced, self.offered
        by_kind = (n * min(cards, offered[kind]) / offered[kind] for kind, n in slices.items())
        part, whole = (sum(k.milli * n for k, n in each.items()) for each in (slices, offered))
        return math.ceil(max(*by_kind, cards * part / whole - ROUNDING))

    def _stranded(self, booked: _Taken, left: int) -> int:
        """A whole card needs its part of the node's CPU and memory. A slice can do with any."""
        if not self._has_room:
            return left
        cards = self._cards
        return max(0, cards.whole - booked.whole - usable_cards(self._node, cards.working))

    def _profile(self, kind: _SliceKind) -> str:
        name = (
            kind.resource.removeprefix(MIG_PREFIX)
            if kind.resource.startswith(MIG_PREFIX)
            else kind.profile
        )
        per_card = round(self.offered[kind] / self._cards.sliced) if self._cards.sliced else 0
        # Thousandths are too coarse to tell 1/64 from 1/66, so the node's own numbers come first.
        parts = per_card if per_card and MILLI // per_card == kind.milli else MILLI // kind.milli
        return name or self._node.spec.mig_profile or f"1/{parts}"


def _kind(device: Device) -> _SliceKind:
    profile = dict(device.attributes).get(f"{device.driver}/profile", "")
    return _SliceKind("", device.milli, str(profile))
