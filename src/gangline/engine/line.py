"""The line: which gang to try next. A refused gang sleeps until something could change the answer.

Most gangs sleep at a gate, which stands for "so many pods of this footprint". A shut gate is one
comparison however many wait behind it, so a pass costs what changed and not what is waiting.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable
from enum import Enum, IntEnum
from heapq import heappop, heappush
from typing import NamedTuple, TypeAlias

from gangline.engine.batch import Footprint
from gangline.engine.cluster import Changes, Cluster
from gangline.engine.host import Host
from gangline.engine.room import Room
from gangline.model.facts import GangKey
from gangline.model.selectors import PodSelector


class Turn(IntEnum):
    """The parts of a pass, in order."""

    MEND = 0
    START = 1
    GROW = 2


class Rank(NamedTuple):
    turn: Turn
    lateness: int
    """The priority, negated."""
    created: float
    gang: GangKey


class Gate(NamedTuple):
    footprint: Footprint
    pods: int
    within: str = ""
    """If set, they must all fit in one domain of this label."""


class Signal(Enum):
    NODES = "a node came, went or changed"
    NAMESPACES = "the labels of a namespace changed"


class Gain(NamedTuple):
    """Some node can take more pods of the footprint than before."""

    footprint: Footprint


Topic: TypeAlias = Footprint | Gain | PodSelector | Host | Signal
"""A footprint stands for any room freed where it fits, which may let it share that node with
other pods. A selector or a host stands for any change to its pods."""


class Sleep(NamedTuple):
    """When to try a gang again, besides whenever its own pods change."""

    topics: tuple[Topic, ...] = ()
    gate: Gate | None = None


class Line:
    def __init__(self, cluster: Cluster) -> None:
        self._room = Room(cluster)
        self._awake: dict[GangKey, Rank] = {}
        self._asleep: dict[GangKey, tuple[Rank, Sleep]] = {}
        self._listeners: dict[Hashable, set[GangKey]] = {}
        self._gates: dict[Footprint, dict[Gate, list[Rank]]] = {}
        self._next: list[Rank] = []
        """A heap of awake gangs and of the first at gates that were open. It may be out of date."""

    def __bool__(self) -> bool:
        """Whether there may be a gang to try."""
        return bool(self._next)

    def wake(self, rank: Rank) -> None:
        if self._awake.get(rank.gang) != rank:
            self.remove(rank.gang)
            self._awake[rank.gang] = rank
            heappush(self._next, rank)

    def sleep(self, rank: Rank, sleep: Sleep) -> None:
        self._asleep[rank.gang] = rank, sleep
        for topic in sleep.topics:
            self._listeners.setdefault(topic, set()).add(rank.gang)
            if isinstance(topic, Footprint | Gain):
                self._room.watch(_footprint_of(topic))
        if gate := sleep.gate:
            self._room.watch(gate.footprint)
            insort(self._gates.setdefault(gate.footprint, {}).setdefault(gate, []), rank)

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
        if sleep.gate:
            self._leave(sleep.gate, rank)

    def notice(self, changes: Changes) -> None:
        """Wake the gangs, and open the gates, that these changes concern."""
        for footprint, gained in self._room.update(changes):
            self._announce(footprint)
            if gained:
                self._announce(Gain(footprint))
                total = self._room.total(footprint)
                for gate, ranks in self._gates.get(footprint, {}).items():
                    if gate.pods <= total:
                        heappush(self._next, ranks[0])
        for selector in changes.selectors:
            self._announce(selector)
        for host in filter(self._listeners.__contains__, changes.touched):
            self._announce(host)
        if changes.nodes:
            self._announce(Signal.NODES)
        if changes.namespaces:
            self._announce(Signal.NAMESPACES)

    def is_open(self, gate: Gate) -> bool:
        footprint, pods, within = gate
        if self._room.total(footprint) < pods:
            return False
        return not within or self._room.most_in_one(footprint, within) >= pods

    def pop(self) -> Rank | None:
        """Take out the first gang that is worth a try."""
        while self._next:
            rank = heappop(self._next)
            if self._awake.get(rank.gang) == rank or self._at_open_gate(rank):
                self.remove(rank.gang)
                return rank
        return None

    def _at_open_gate(self, rank: Rank) -> bool:
        current, sleep = self._asleep.get(rank.gang, (None, Sleep()))
        if current != rank or not sleep.gate:
            return False
        return self.is_open(sleep.gate)

    def _leave(self, gate: Gate, rank: Rank) -> None:
        gates = self._gates[gate.footprint]
        ranks = gates[gate]
        position = bisect_left(ranks, rank)
        del ranks[position]
        if not ranks:
            del gates[gate]
        elif position == 0:
            heappush(self._next, ranks[0])  # The gate may still be open.
        if not gates:
            del self._gates[gate.footprint]
        self._room.unwatch(gate.footprint)

    def _announce(self, topic: Topic) -> None:
        for gang in list(self._listeners.get(topic, ())):
            self.wake(self._asleep[gang][0])


def _footprint_of(topic: Footprint | Gain) -> Footprint:
    return topic.footprint if isinstance(topic, Gain) else topic
