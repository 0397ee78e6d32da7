"""The line: which gang to try next. A refused gang sleeps until the answer could be another."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable
from enum import Enum
from typing import NamedTuple, TypeAlias

from gangline.engine.backfill.head_of_line import TurnGate
from gangline.engine.cluster.cluster import Changes
from gangline.engine.cluster.node import Host
from gangline.engine.pending.conditions import CoverGate, Gate, Gates, QuotaGate, RoomGate
from gangline.engine.pending.room_waiters import Doorway
from gangline.engine.placement.batch import Footprint
from gangline.engine.quota.account import Account, Scale
from gangline.engine.quota.fair_share import FairHeap, Rank, Turn
from gangline.model.facts import GangKey
from gangline.model.selectors import PodSelector


class Signal(Enum):
    NODES = "a node came, went or changed"
    NAMESPACES = "the labels of a namespace changed"
    SERVICES = "a pod that was not expected to end has gone"


class Gain(NamedTuple):
    """Some node can take more pods of the footprint than before."""

    footprint: Footprint


Topic: TypeAlias = Footprint | Gain | PodSelector | Host | Signal
"""A footprint stands for any room freed where it fits, which may let it share that node with
other pods. A selector or a host stands for any change to its pods."""

_Lanes: TypeAlias = dict[Account, list[Rank]]


class Sleep(NamedTuple):
    """When to try a gang again, besides whenever its own pods change: at any one of these."""

    topics: tuple[Topic, ...] = ()
    gates: tuple[Gate, ...] = ()

    def __or__(self, other: "Sleep") -> "Sleep":
        return Sleep(tuple({*self.topics, *other.topics}), tuple({*self.gates, *other.gates}))


class Line:
    def __init__(self, gates: Gates, scale: Scale) -> None:
        self._gates, self._room, self._scale = gates, gates.room, scale
        self._awake: dict[GangKey, Rank] = {}
        self._asleep: dict[GangKey, tuple[Rank, Sleep]] = {}
        self._listeners: dict[Hashable, set[GangKey]] = {}
        self._about_room: tuple[set[Footprint | Gain], ...] = set(), set()
        """The footprints that are listened for, and the gains."""
        self._doorway = Doorway(gates)
        self._places: dict[GangKey, list[int]] = {}
        self._called_at: float | None = None
        """When the doorway's first gangs were pushed, if nothing has changed since."""
        self._for_queue: dict[Account, dict[Gate, _Lanes]] = {}
        self._next = [FairHeap() for _ in Turn]
        """The awake gangs, and the first at gates that were open. It may be out of date."""

    def __bool__(self) -> bool:
        """Whether there may be a gang to try."""
        return any(self._next) or bool(self._doorway)

    def wake(self, rank: Rank) -> None:
        if self._awake.get(rank.gang) != rank:
            self.remove(rank.gang)
            self._awake[rank.gang] = rank
            self._next[rank.turn].push(rank)

    def rouse(self, gang: GangKey) -> None:
        if gang in self._asleep:
            self.wake(self._asleep[gang][0])

    def sleep(self, rank: Rank, sleep: Sleep) -> None:
        self._asleep[rank.gang] = rank, sleep
        for topic in sleep.topics:
            self._listeners.setdefault(topic, set()).add(rank.gang)
            if isinstance(topic, Footprint | Gain):
                self._room.watch(_footprint_of(topic))
                self._about_room[isinstance(topic, Gain)].add(topic)
        for gate in sleep.gates:
            if isinstance(gate, RoomGate):
                self._places.setdefault(rank.gang, []).append(self._doorway.add(rank, gate))
            else:
                lanes = self._for_queue.setdefault(gate.account, {}).setdefault(gate, {})
                insort(lanes.setdefault(rank.lane, []), rank)

    def remove(self, gang: GangKey) -> None:
        self._awake.pop(gang, None)
        if gang not in self._asleep:
            return
        rank, sleep = self._asleep.pop(gang)
        for topic in sleep.topics:
            self._listeners[topic].remove(gang)
            if not self._listeners[topic]:
                del self._listeners[topic]
                if isinstance(topic, Footprint | Gain):
                    self._about_room[isinstance(topic, Gain)].remove(topic)
            if isinstance(topic, Footprint | Gain):
                self._room.unwatch(_footprint_of(topic))
        for place in self._places.pop(gang, ()):
            self._doorway.remove(place)
            self._called_at = None
        for gate in sleep.gates:
            if not isinstance(gate, RoomGate):
                self._leave(gate, rank)

    def notice(self, changes: Changes) -> None:
        """Wake the gangs, and open the gates, that these changes concern."""
        fitting, gained = self._room.update(changes)
        self._doorway.notice(gained)
        self._called_at = None
        for numbers, topics in zip((fitting, gained), self._about_room, strict=True):
            if topics and numbers.size:
                concerned = set(numbers.tolist())
                for topic in [
                    t for t in topics if self._room.number(_footprint_of(t)) in concerned
                ]:
                    self.announce(topic)
        for selector in changes.selectors:
            self.announce(selector)
        for host in filter(self._listeners.__contains__, changes.touched):
            self.announce(host)
        if changes.nodes:
            self.announce(Signal.NODES)
        if changes.namespaces:
            self.announce(Signal.NAMESPACES)
        if changes.services:
            self.announce(Signal.SERVICES)

    def look_again(self) -> None:
        """A gate that was open may have shut, though no booking has changed."""
        self._called_at = None

    def relieve(self, accounts: Collection[Account]) -> None:
        """Open the gates at and below these accounts."""
        for account, gates in self._for_queue.items():
            if any(each in accounts for each in account.path):
                for gate, lanes in gates.items():
                    self._open(gate, lanes)

    def announce(self, topic: Topic) -> None:
        for gang in list(self._listeners.get(topic, ())):
            self.rouse(gang)

    def pop(self) -> Rank | None:
        """Take out the first gang that is worth a try."""
        if self._doorway and self._called_at != self._scale.now:
            self._called_at = self._scale.now
            for first in self._doorway.first(self._scale.now):
                self._next[first.turn].push(first)
        for heap in self._next:
            if rank := heap.first(self._is_worth_a_try):
                self.remove(rank.gang)
                return rank
        return None

    def _open(self, gate: Gate, lanes: _Lanes) -> None:
        firsts = [ranks[0] for ranks in lanes.values()]
        if isinstance(gate, TurnGate) or self._gates.is_open(gate, firsts[0], self._scale.now):
            for rank in firsts:
                self._next[rank.turn].push(rank)

    def _is_worth_a_try(self, rank: Rank) -> bool:
        if not (asleep := self._asleep.get(rank.gang)):
            return self._awake.get(rank.gang) == rank
        for gate in asleep[1].gates if asleep[0] == rank else ():
            if self._gates.is_open(gate, rank, self._scale.now):
                return True
        return False

    def _leave(self, gate: QuotaGate | CoverGate | TurnGate, rank: Rank) -> None:
        gates = self._for_queue[gate.account]
        ranks = gates[gate][rank.lane]
        position = bisect_left(ranks, rank)
        del ranks[position]
        if ranks and position == 0:
            self._next[ranks[0].turn].push(ranks[0])  # The gate may still be open.
        if not ranks:
            del gates[gate][rank.lane]
        if not gates[gate]:
            del gates[gate]
        if not gates:
            del self._for_queue[gate.account]


def _footprint_of(topic: Footprint | Gain) -> Footprint:
    return topic.footprint if isinstance(topic, Gain) else topic
