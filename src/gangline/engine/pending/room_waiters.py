"""The gangs that sleep until there is room, as arrays.

One freed node may meet thousands of conditions, and the first start undoes nearly all of them. So
the conditions are sifted in one array operation after each start, and only the first gang is woken.
"""

from collections.abc import Hashable
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from gangline.engine.cluster.table import Ints
from gangline.engine.pending.conditions import Conditions, HasRoom
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import QueuePosition, Step, first_among, foremost
from gangline.engine.quota.request import BackfillProfile

# The rows of the array of numbers. A group is a top-level queue's waiters for one step.
_FOOTPRINT, _PODS, _WITHIN, _GROUP, _USER = _NUMBERS = range(5)
# The rows of the array of floats: a place in one user's line, and then a backfill profile.
_IN_LINE, _PROFILE = range(4), 4
_VACANT = 0
"""The group of a place with no waiter."""
_FEW = 256
_NOWHERE: Ints = np.zeros(0, np.int64)

_Group: TypeAlias = tuple[Step, Account]


class RoomWaiters:
    """Each waiter has a place: a column with its condition, its position and its profile."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions, self._room = conditions, conditions.room
        self._numbers: Ints = np.zeros((len(_NUMBERS), 0), np.int64)
        self._floats = np.zeros((_PROFILE + len(BackfillProfile._fields), 0))
        self._sleepers: list[tuple[QueuePosition, HasRoom] | None] = []
        self._vacant: list[int] = []
        self._groups, self._users = _Numbering[_Group](), _Numbering[Account]()
        self._numbering = self._room.numbering
        self._hopeful = _NOWHERE
        """The places of the waiters whose conditions may be met."""

    def __bool__(self) -> bool:
        return bool(self._hopeful.size)

    def add(self, position: QueuePosition, condition: HasRoom) -> int:
        """Add a waiter, and return its place."""
        self._room.watch(condition.footprint)
        if not self._vacant:
            size = len(self._sleepers)
            self._vacant = list(range(2 * size + 15, size - 1, -1))
            self._sleepers += [None] * len(self._vacant)
            more = (0, 0), (0, len(self._vacant))
            self._numbers, self._floats = np.pad(self._numbers, more), np.pad(self._floats, more)
        place = self._vacant.pop()
        self._sleepers[place] = position, condition
        self._numbers[:, place] = self._numbers_of(position, condition)
        in_line = position.negative_priority, position.is_growth, position.due, position.rank
        self._floats[:, place] = (*in_line, *condition.profile)
        return place

    def remove(self, place: int) -> None:
        sleeper = self._sleepers[place]
        assert sleeper
        self._room.unwatch(sleeper[1].footprint)
        self._sleepers[place], self._numbers[:, place] = None, _VACANT
        self._vacant.append(place)

    def room_gained(self, gained: Ints) -> None:
        """Take note that these footprints, by number, have more room than before."""
        if self._numbering != self._room.numbering or len(self._users) > 4 * len(self._sleepers):
            self._renumber()
        if gained.size and len(self._vacant) < len(self._sleepers):
            has_gained = np.zeros(self._room.totals().size, np.bool_)
            has_gained[gained] = True
            is_hopeful = has_gained[self._numbers[_FOOTPRINT]]
            is_hopeful[self._hopeful] = True
            self._hopeful = (is_hopeful & (self._numbers[_GROUP] != _VACANT)).nonzero()[0]

    def first(self, now: float) -> list[QueuePosition]:
        """A few waiters whose conditions are met, among them the one whose turn comes first."""
        hopeful = self._hopeful
        # While there is room, the queue that comes first nearly always has a use for it.
        places = self._sift(self._front(hopeful), now) if hopeful.size > _FEW else _NOWHERE
        if not places.size:
            self._hopeful = self._sift(hopeful[self._numbers[_GROUP][hopeful] != _VACANT], now)
            places = self._front(self._hopeful)
        if places.size <= 1:
            return self._positions(places)
        firsts, users = [], self._numbers[_USER][places]
        for user_account in foremost(self._users.among(users)):
            own = places[users == self._users.number(user_account)]
            for row in _IN_LINE if own.size > 1 else ():
                values = self._floats[row][own]
                own = own[values == values[values.argmin()]]
            firsts.append(min(self._positions(own)))
        return firsts

    def _front(self, places: Ints) -> Ints:
        """Of these waiters, those in the earliest step and the top-level queues that come first."""
        if places.size <= 1:
            return places
        numbers = self._numbers[_GROUP][places]
        groups = self._groups.among(numbers)
        earliest = min((step for step, _ in groups), default=Step.GROW)
        tops = [top for step, top in groups if step is earliest]
        is_first = np.zeros(len(self._groups) + 1, np.bool_)
        is_first[[self._groups.number((earliest, top)) for top in first_among(tops)]] = True
        return places.compress(is_first[numbers])

    def _sift(self, places: Ints, now: float) -> Ints:
        """Of the waiters in these places, those whose conditions are met."""
        footprints = self._numbers[_FOOTPRINT][places]
        surplus = self._room.totals()[footprints] - self._numbers[_PODS][places]
        if not (fitting := (surplus >= 0).nonzero()[0]).size:
            return _NOWHERE
        places, footprints, surplus = places[fitting], footprints[fitting], surplus[fitting]
        is_met = surplus >= self._conditions.most_withheld(footprints, now)
        if (doubtful := (~is_met).nonzero()[0]).size:
            profiles = BackfillProfile(*self._floats[_PROFILE:].take(places[doubtful], axis=1))
            withheld = self._conditions.withheld(footprints[doubtful], profiles, now)
            is_met[doubtful] = surplus[doubtful] >= withheld
        for index in (is_met & self._numbers[_WITHIN][places]).nonzero()[0].tolist():
            position, condition = self._sleepers[places[index]]
            is_met[index] = self._conditions.is_met(condition, position, now)
        return np.compress(is_met, places)

    def _numbers_of(self, position: QueuePosition, condition: HasRoom) -> tuple[int, ...]:
        return (
            self._room.number(condition.footprint),
            condition.pods,
            bool(condition.within),
            self._groups.number((position.step, position.user_account.path[-2])),
            self._users.number(position.user_account),
        )

    def _positions(self, places: Ints) -> list[QueuePosition]:
        return [
            sleeper[0] for sleeper in map(self._sleepers.__getitem__, places.tolist()) if sleeper
        ]

    def _renumber(self) -> None:
        self._numbering = self._room.numbering
        self._groups, self._users = _Numbering(), _Numbering()
        for place, sleeper in enumerate(self._sleepers):
            if sleeper:
                self._numbers[:, place] = self._numbers_of(*sleeper)


_Item = TypeVar("_Item", bound=Hashable)


class _Numbering(Generic[_Item]):
    """Gives each item a number from 1 up, to stand for it in an array."""

    def __init__(self) -> None:
        self._numbers: dict[_Item, int] = {}
        self._items: list[_Item] = []

    def __len__(self) -> int:
        return len(self._items)

    def number(self, item: _Item) -> int:
        if item not in self._numbers:
            self._items.append(item)
            self._numbers[item] = len(self._items)
        return self._numbers[item]

    def among(self, numbers: Ints) -> list[_Item]:
        """The distinct items that these numbers stand for."""
        return [self._items[index] for index in np.bincount(numbers)[1:].nonzero()[0].tolist()]
