"""Which gang to try next. A refused gang sleeps until the answer could be another."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable, Iterable
from enum import Enum
from typing import NamedTuple, TypeAlias

from gangline.engine.backfill.head_of_line import IsNext
from gangline.engine.changes import RoomChanges
from gangline.engine.clock import Clock
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.pending.conditions import Condition, Conditions, HasRoom, QuotaCondition
from gangline.engine.pending.listeners import Listeners
from gangline.engine.pending.room_waiters import RoomWaiters
from gangline.engine.placement.batch import Footprint
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_heap import FairHeap
from gangline.engine.quota.fair_share import QueuePosition, Step
from gangline.model.facts import GangKey
from gangline.model.selectors import PodSelector


class Signal(Enum):
    """An event that concerns the whole cluster."""

    NODES = "a node came, went or changed"
    NAMESPACES = "the labels of a namespace changed"
    RESERVATIONS = "a reservation may keep out fewer gangs than before"
    SERVICES = "a pod that was not expected to end has gone"


class Gain(NamedTuple):
    """The event that some node can take more pods of the footprint than before."""

    footprint: Footprint


Event: TypeAlias = Footprint | Gain | PodSelector | NodeState | Signal
"""A footprint stands for any room freed where it fits, which may let it share that node with
other pods. A selector or a node stands for any change to its pods."""

_ByUser: TypeAlias = dict[Account, list[QueuePosition]]


class RequeueWhen(NamedTuple):
    """When to try a gang again: at any one of these, and whenever its own pods change."""

    events: tuple[Event, ...] = ()
    conditions: tuple[Condition, ...] = ()

    def __or__(self, other: "RequeueWhen") -> "RequeueWhen":
        events, conditions = {*self.events, *other.events}, {*self.conditions, *other.conditions}
        return RequeueWhen(tuple(events), tuple(conditions))


NEVER = RequeueWhen()


class PendingQueue:
    """The active gangs, which are owed a turn, and the sleeping ones, by what would wake them."""

    def __init__(self, conditions: Conditions, clock: Clock) -> None:
        self._conditions, self._room, self._clock = conditions, conditions.room, clock
        self._active: dict[GangKey, QueuePosition] = {}
        self._asleep: dict[GangKey, tuple[QueuePosition, RequeueWhen]] = {}
        self._in_review: set[GangKey] = set()
        """The sleeping gangs that are owed a look at their reservations, in their turn."""
        self._listeners = Listeners[Event]()
        self._footprints: set[Footprint | Gain] = set()
        self._gains: set[Footprint | Gain] = set()
        """With `_footprints`, the events about room that some gang listens for."""
        self._room_waiters = RoomWaiters(conditions)
        self._places: dict[GangKey, list[int]] = {}
        """Where each gang stands among the room waiters."""
        self._room_waiters_checked: float | None = None
        """When the first room waiters were pushed, if nothing has changed since."""
        self._quota_waiters: dict[Account, dict[QuotaCondition, _ByUser]] = {}
        self._next = [FairHeap() for _ in Step]
        """Per step: the active gangs, and the first of each met condition. `first` checks them."""

    def __bool__(self) -> bool:
        """Whether there may be a gang to try."""
        return any(self._next) or bool(self._room_waiters)

    def activate(self, position: QueuePosition) -> None:
        if self._active.get(position.gang) != position:
            self.remove(position.gang)
            self._active[position.gang] = position
            self._next[position.step].push(position)

    def is_active(self, position: QueuePosition) -> bool:
        return self._active.get(position.gang) == position

    def requeue(self, gang: GangKey) -> None:
        """Activate the gang, if it sleeps."""
        if gang in self._asleep:
            self.activate(self._asleep[gang][0])

    def review(self, gang: GangKey) -> None:
        """Have a sleeping gang come up in its turn, and wake only if its reservation needs it."""
        if asleep := self._asleep.get(gang):
            position, when = asleep
            if when.events:  # No test can tell whether the gang would be refused again.
                self.activate(position)
            elif gang not in self._in_review:
                self._in_review.add(gang)
                self._push([position])

    def take_review(self, position: QueuePosition) -> bool:
        """End the first gang's review. Returns whether it came up for nothing else."""
        if position.gang not in self._in_review:
            return False
        self._in_review.remove(position.gang)
        return not self._is_worth_a_try(position)

    def sleep(self, position: QueuePosition, when: RequeueWhen, line: Hashable = None) -> None:
        """Put a gang to sleep. Gangs in the same `line` would all be refused alike."""
        gang = position.gang
        self._asleep[gang] = position, when
        if when.events:
            self._listeners.add(position, when.events, line)
        for event in when.events:
            if isinstance(event, Footprint | Gain):
                self._room.watch(_footprint_of(event))
                self._room_events_like(event).add(event)
        for condition in when.conditions:
            if isinstance(condition, HasRoom):
                place = self._room_waiters.add(position, condition)
                self._places.setdefault(gang, []).append(place)
            else:
                in_account = self._quota_waiters.setdefault(condition.account, {})
                by_user = in_account.setdefault(condition, {})
                insort(by_user.setdefault(position.user_account, []), position)

    def remove(self, gang: GangKey) -> None:
        self._active.pop(gang, None)
        if gang not in self._asleep:
            return
        position, when = self._asleep.pop(gang)
        self._in_review.discard(gang)
        if when.events:
            self._push(self._listeners.remove(position))
        for event in when.events:
            if isinstance(event, Footprint | Gain):
                self._room.unwatch(_footprint_of(event))
                if event not in self._listeners:
                    self._room_events_like(event).discard(event)
        for place in self._places.pop(gang, ()):
            self._room_waiters.remove(place)
            self.recheck_room_waiters()
        for condition in when.conditions:
            if not isinstance(condition, HasRoom):
                self._stop_waiting_for(condition, position)

    def room_changed(self, changes: RoomChanges) -> None:
        """Wake the listeners, and check the waiters for room, that these changes concern."""
        fitting, gained = self._room.update(changes)
        self._room_waiters.room_gained(gained)
        self.recheck_room_waiters()
        if not self._listeners:
            return
        self._announce_room(self._footprints, fitting)
        self._announce_room(self._gains, gained)
        for selector in changes.selectors:
            self._announce(selector)
        for node in self._listeners.among(changes.touched):
            self._announce(node)
        if changes.nodes:
            self._announce(Signal.NODES)
        if changes.namespaces:
            self._announce(Signal.NAMESPACES)
        if changes.reopened or changes.unreserved:
            self._announce(Signal.RESERVATIONS)
        if changes.services:
            self._announce(Signal.SERVICES)

    def recheck_room_waiters(self) -> None:
        """Have `first` look for the first room waiter again."""
        self._room_waiters_checked = None

    def quota_freed(self, accounts: Collection[Account]) -> None:
        """Check the waiters for quota at and below these accounts."""
        if not accounts:
            return
        for account, waiters in self._quota_waiters.items():
            if any(each in accounts for each in account.bounds):
                for condition, by_user in waiters.items():
                    self._push_if_met(condition, [positions[0] for positions in by_user.values()])

    def first(self) -> QueuePosition | None:
        """The first gang that is worth a try. It stays the first until it is removed."""
        now = self._clock.now
        if self._room_waiters and self._room_waiters_checked != now:
            self._room_waiters_checked = now
            self._push(self._room_waiters.first(now))
        for heap in filter(None, self._next):
            if position := heap.first(self._is_worth_a_try):
                return position
        return None

    def _room_events_like(self, event: Footprint | Gain) -> set[Footprint | Gain]:
        return self._gains if isinstance(event, Gain) else self._footprints

    def _announce_room(self, events: set[Footprint | Gain], footprints: Ints) -> None:
        if events and footprints.size:
            numbers = set(footprints.tolist())
            for event in [e for e in events if self._room.number(_footprint_of(e)) in numbers]:
                self._announce(event)

    def _announce(self, event: Event) -> None:
        self._push(self._listeners.announce(event))

    def _push(self, positions: Iterable[QueuePosition]) -> None:
        for position in positions:
            self._next[position.step].push(position)

    def _push_if_met(self, condition: QuotaCondition, firsts: list[QueuePosition]) -> None:
        # Whether a gang is next depends on its position, so `first` asks that of each.
        is_hopeful = isinstance(condition, IsNext)
        if is_hopeful or self._conditions.is_met(condition, firsts[0], self._clock.now):
            self._push(firsts)

    def _is_worth_a_try(self, position: QueuePosition) -> bool:
        if not (asleep := self._asleep.get(position.gang)):
            return self.is_active(position)
        if asleep[0] == position:
            if position.gang in self._in_review or self._listeners.has_news(position.gang):
                return True
            for condition in asleep[1].conditions:
                if self._conditions.is_met(condition, position, self._clock.now):
                    return True
        return False

    def _stop_waiting_for(self, condition: QuotaCondition, position: QueuePosition) -> None:
        waiters = self._quota_waiters[condition.account]
        positions = waiters[condition][position.user_account]
        index = bisect_left(positions, position)
        del positions[index]
        if positions and index == 0:  # The condition may still be met for the next in line.
            self._next[positions[0].step].push(positions[0])
        if not positions:
            del waiters[condition][position.user_account]
        if not waiters[condition]:
            del waiters[condition]
        if not waiters:
            del self._quota_waiters[condition.account]


def _footprint_of(event: Footprint | Gain) -> Footprint:
    return event.footprint if isinstance(event, Gain) else event
