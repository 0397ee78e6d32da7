"""The line: which gang to try next. A refused gang sleeps until the answer could be another."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from gangline.engine.account import Account, Scale
from gangline.engine.batch import Footprint
from gangline.engine.cluster import Changes
from gangline.engine.gates import Gate, Gates, RoomGate
from gangline.engine.host import Host
from gangline.engine.order import FairHeap, Rank, Turn
from gangline.engine.precedence import TurnGate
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
        self._for_room: dict[Footprint, dict[Gate, _Lanes]] = {}
        self._for_queue: dict[Account, dict[Gate, _Lanes]] = {}
        self._next = [FairHeap() for _ in Turn]
        """The awake gangs, and the first at gates that were open. It may be out of date."""

    def __bool__(self) -> bool:
        """Whether there may be a gang to try."""
        return any(self._next)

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
        for gate in sleep.gates:
            if isinstance(gate, RoomGate):
                self._room.watch(gate.footprint)
                siblings = self._for_room.setdefault(gate.footprint, {})
            else:
                siblings = self._for_queue.setdefault(gate.account, {})
            insort(siblings.setdefault(gate, {}).setdefault(rank.lane, []), rank)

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
                self._room.unwatch(_footprint_of(topic))
        for gate in sleep.gates:
            self._leave(gate, rank)

    def notice(self, changes: Changes) -> None:
        """Wake the gangs, and open the gates, that these changes concern."""
        for footprint, gained in self._room.update(changes):
            self.announce(footprint)
            if gained:
                self.announce(Gain(footprint))
                total = self._room.total(footprint)
                for gate, lanes in self._for_room.get(footprint, {}).items():
                    if isinstance(gate, RoomGate) and gate.pods <= total:
                        self._open(gate, lanes)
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
        if self._awake.get(rank.gang) == rank:
            return True
        current, sleep = self._asleep.get(rank.gang, (None, Sleep()))
        now = self._scale.now
        return current == rank and any(self._gates.is_open(g, rank, now) for g in sleep.gates)

    def _leave(self, gate: Gate, rank: Rank) -> None:
        is_room = isinstance(gate, RoomGate)
        index: dict[Any, dict[Gate, _Lanes]] = self._for_room if is_room else self._for_queue
        subject = gate[0]
        lanes = index[subject][gate]
        ranks = lanes[rank.lane]
        position = bisect_left(ranks, rank)
        del ranks[position]
        if ranks and position == 0:
            self._next[ranks[0].turn].push(ranks[0])  # The gate may still be open.
        if not ranks:
            del lanes[rank.lane]
        if not lanes:
            del index[subject][gate]
        if not index[subject]:
            del index[subject]
        if isinstance(gate, RoomGate):
            self._room.unwatch(gate.footprint)


def _footprint_of(topic: Footprint | Gain) -> Footprint:
    return topic.footprint if isinstance(topic, Gain) else topic
