"""The line: which gang to try next. A refused gang sleeps until the answer could be another."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable
from enum import Enum
from typing import NamedTuple, TypeAlias

from gangline.engine.backfill.head_of_line import IsNext
from gangline.engine.cluster.cluster import Changes
from gangline.engine.cluster.node import NodeState
from gangline.engine.pending.conditions import (
    Condition,
    Conditions,
    HasQuota,
    HasRoom,
    WithinGuarantee,
)
from gangline.engine.pending.room_waiters import RoomWaiters
from gangline.engine.placement.batch import Footprint
from gangline.engine.quota.account import Account, Scale
from gangline.engine.quota.fair_share import FairHeap, QueuePosition, Step
from gangline.model.facts import GangKey
from gangline.model.selectors import PodSelector


class Signal(Enum):
    NODES = "a node came, went or changed"
    NAMESPACES = "the labels of a namespace changed"
    SERVICES = "a pod that was not expected to end has gone"


class Gain(NamedTuple):
    """Some node can take more pods of the footprint than before."""

    footprint: Footprint


Topic: TypeAlias = Footprint | Gain | PodSelector | NodeState | Signal
"""A footprint stands for any room freed where it fits, which may let it share that node with
other pods. A selector or a host stands for any change to its pods."""

_Lanes: TypeAlias = dict[Account, list[QueuePosition]]


class RequeueWhen(NamedTuple):
    """When to try a gang again, besides whenever its own pods change: at any one of these."""

    topics: tuple[Topic, ...] = ()
    conditions: tuple[Condition, ...] = ()

    def __or__(self, other: "RequeueWhen") -> "RequeueWhen":
        return RequeueWhen(
            tuple({*self.topics, *other.topics}), tuple({*self.conditions, *other.conditions})
        )


class PendingQueue:
    def __init__(self, conditions: Conditions, scale: Scale) -> None:
        self._conditions, self._room, self._scale = conditions, conditions.room, scale
        self._awake: dict[GangKey, QueuePosition] = {}
        self._asleep: dict[GangKey, tuple[QueuePosition, RequeueWhen]] = {}
        self._listeners: dict[Hashable, set[GangKey]] = {}
        self._about_room: tuple[set[Footprint | Gain], ...] = set(), set()
        """The footprints that are listened for, and the gains."""
        self._room_waiters = RoomWaiters(conditions)
        self._places: dict[GangKey, list[int]] = {}
        self._called_at: float | None = None
        """When the doorway's first gangs were pushed, if nothing has changed since."""
        self._for_queue: dict[Account, dict[Condition, _Lanes]] = {}
        self._next = [FairHeap() for _ in Step]
        """The awake gangs, and the first at gates that were open. It may be out of date."""

    def __bool__(self) -> bool:
        """Whether there may be a gang to try."""
        return any(self._next) or bool(self._room_waiters)

    def wake(self, position: QueuePosition) -> None:
        if self._awake.get(position.gang) != position:
            self.remove(position.gang)
            self._awake[position.gang] = position
            self._next[position.step].push(position)

    def requeue(self, gang: GangKey) -> None:
        if gang in self._asleep:
            self.wake(self._asleep[gang][0])

    def sleep(self, position: QueuePosition, sleep: RequeueWhen) -> None:
        self._asleep[position.gang] = position, sleep
        for topic in sleep.topics:
            self._listeners.setdefault(topic, set()).add(position.gang)
            if isinstance(topic, Footprint | Gain):
                self._room.watch(_footprint_of(topic))
                self._about_room[isinstance(topic, Gain)].add(topic)
        for condition in sleep.conditions:
            if isinstance(condition, HasRoom):
                self._places.setdefault(position.gang, []).append(
                    self._room_waiters.add(position, condition)
                )
            else:
                user_accounts = self._for_queue.setdefault(condition.account, {}).setdefault(
                    condition, {}
                )
                insort(user_accounts.setdefault(position.user_account, []), position)

    def remove(self, gang: GangKey) -> None:
        self._awake.pop(gang, None)
        if gang not in self._asleep:
            return
        position, sleep = self._asleep.pop(gang)
        for topic in sleep.topics:
            self._listeners[topic].remove(gang)
            if not self._listeners[topic]:
                del self._listeners[topic]
                if isinstance(topic, Footprint | Gain):
                    self._about_room[isinstance(topic, Gain)].remove(topic)
            if isinstance(topic, Footprint | Gain):
                self._room.unwatch(_footprint_of(topic))
        for place in self._places.pop(gang, ()):
            self._room_waiters.remove(place)
            self._called_at = None
        for condition in sleep.conditions:
            if not isinstance(condition, HasRoom):
                self._leave(condition, position)

    def notice(self, changes: Changes) -> None:
        """Wake the gangs, and open the gates, that these changes concern."""
        fitting, gained = self._room.update(changes)
        self._room_waiters.notice(gained)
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
        for account, conditions in self._for_queue.items():
            if any(each in accounts for each in account.path):
                for condition, user_accounts in conditions.items():
                    self._open(condition, user_accounts)

    def announce(self, topic: Topic) -> None:
        for gang in list(self._listeners.get(topic, ())):
            self.requeue(gang)

    def pop(self) -> QueuePosition | None:
        """Take out the first gang that is worth a try."""
        if self._room_waiters and self._called_at != self._scale.now:
            self._called_at = self._scale.now
            for first in self._room_waiters.first(self._scale.now):
                self._next[first.step].push(first)
        for heap in self._next:
            if position := heap.first(self._is_worth_a_try):
                self.remove(position.gang)
                return position
        return None

    def _open(self, condition: Condition, user_accounts: _Lanes) -> None:
        firsts = [positions[0] for positions in user_accounts.values()]
        if isinstance(condition, IsNext) or self._conditions.is_met(
            condition, firsts[0], self._scale.now
        ):
            for position in firsts:
                self._next[position.step].push(position)

    def _is_worth_a_try(self, position: QueuePosition) -> bool:
        if not (asleep := self._asleep.get(position.gang)):
            return self._awake.get(position.gang) == position
        for condition in asleep[1].conditions if asleep[0] == position else ():
            if self._conditions.is_met(condition, position, self._scale.now):
                return True
        return False

    def _leave(
        self, condition: HasQuota | WithinGuarantee | IsNext, position: QueuePosition
    ) -> None:
        conditions = self._for_queue[condition.account]
        positions = conditions[condition][position.user_account]
        index = bisect_left(positions, position)
        del positions[index]
        if positions and index == 0:
            self._next[positions[0].step].push(positions[0])  # The gate may still be open.
        if not positions:
            del conditions[condition][position.user_account]
        if not conditions[condition]:
            del conditions[condition]
        if not conditions:
            del self._for_queue[condition.account]


def _footprint_of(topic: Footprint | Gain) -> Footprint:
    return topic.footprint if isinstance(topic, Gain) else topic
