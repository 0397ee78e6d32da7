"""The gangs that sleep until there is room, as arrays.

One freed node may meet thousands of conditions, and the first start undoes nearly all of them. So
the conditions are sifted in one array operation after each start, and only the first gang is woken.
"""

import numpy as np

from gangline.engine.cluster.table import Ints
from gangline.engine.pending.conditions import Conditions, HasRoom
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import QueuePosition, first_among, foremost
from gangline.engine.quota.request import BackfillProfile

_FIELDS = (
    "footprint",
    "pods",
    "within",
    "top",
    "user",
    "step",
    "negative_priority",
    "is_growth",
    "created",
    *BackfillProfile._fields,
)
_FOOTPRINT, _PODS, _WITHIN, _TOP, _USER = range(5)
_STEP, _NEGATIVE_PRIORITY, _IS_GROWTH, _CREATED, _PROFILE = range(5, 10)
_VACANT = -1
_FEW = 256
_NOWHERE: Ints = np.zeros(0, np.int64)


class RoomWaiters:
    """Each waiter has a place: a column with its condition, its position and its profile."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions, self._room = conditions, conditions.room
        self._columns = np.zeros((len(_FIELDS), 0))
        self._sleepers: list[tuple[QueuePosition, HasRoom] | None] = []
        self._vacant: list[int] = []
        self._accounts: dict[Account, int] = {}
        self._numbering = self._room.numbering
        self._hopeful = _NOWHERE
        """The indexes of the waiters whose conditions may be met."""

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
            self._columns = np.pad(self._columns, more, constant_values=_VACANT)
        place = self._vacant.pop()
        self._sleepers[place] = position, condition
        footprint = self._room.number(condition.footprint)
        top, user = self._numbers_of(position.user_account)
        self._columns[:, place] = (
            footprint,
            condition.pods,
            bool(condition.within),
            top,
            user,
            *position[:4],
            *condition.profile,
        )
        return place

    def remove(self, place: int) -> None:
        sleeper = self._sleepers[place]
        assert sleeper
        self._room.unwatch(sleeper[1].footprint)
        self._sleepers[place], self._columns[_FOOTPRINT, place] = None, _VACANT
        self._vacant.append(place)

    def room_gained(self, gained: Ints) -> None:
        """Take note that these footprints, by number, have more room than before."""
        if self._numbering != self._room.numbering or len(self._accounts) > 4 * len(self._sleepers):
            self._renumber()
        if gained.size and len(self._vacant) < len(self._sleepers):
            has_gained = np.zeros(self._room.totals().size + 1, np.bool_)
            has_gained[gained] = True
            is_hopeful = has_gained[self._columns[_FOOTPRINT].astype(np.int64)]
            is_hopeful[self._hopeful] = True
            self._hopeful = is_hopeful.nonzero()[0]

    def first(self, now: float) -> list[QueuePosition]:
        """A few waiters whose conditions are met, among them the one whose turn comes first."""
        hopeful = self._hopeful = self._hopeful[self._columns[_FOOTPRINT][self._hopeful] != _VACANT]
        # While there is room, the queue that comes first nearly always has a use for it.
        places = self._sift(self._front(hopeful), now) if hopeful.size > _FEW else _NOWHERE
        if not places.size and hopeful.size:
            self._hopeful = self._sift(hopeful, now)
            places = self._front(self._hopeful)
        if places.size <= 1:
            return self._positions(places)
        firsts = []
        for user_account in foremost(self._present(_USER, places)):
            own = places[self._columns[_USER][places] == self._accounts[user_account]]
            for field in (_NEGATIVE_PRIORITY, _IS_GROWTH, _CREATED):
                own = own[self._columns[field][own] == self._columns[field][own].min()]
            firsts.append(min(self._positions(own)))
        return firsts

    def _front(self, places: Ints) -> Ints:
        """Of these waiters, those in the earliest step and the top-level queues that come first."""
        if places.size <= 1:
            return places
        steps = self._columns[_STEP][places]
        places = places[steps == steps.min()]
        is_first = np.zeros(len(self._accounts), np.bool_)
        is_first[[self._accounts[top] for top in first_among(self._present(_TOP, places))]] = True
        return np.compress(is_first[self._columns[_TOP][places].astype(np.int64)], places)

    def _sift(self, places: Ints, now: float) -> Ints:
        """Of the waiters at these indexes, those whose conditions are met."""
        footprints = self._columns[_FOOTPRINT][places].astype(np.int64)
        surplus = self._room.totals()[footprints] - self._columns[_PODS][places]
        fits = surplus >= 0
        places, footprints, surplus = places[fits], footprints[fits], surplus[fits]
        if not places.size:
            return _NOWHERE
        is_met = surplus >= self._conditions.most_withheld(footprints, now)
        if (doubtful := (~is_met).nonzero()[0]).size:
            profiles = BackfillProfile(*self._columns[_PROFILE:].take(places[doubtful], axis=1))
            withheld = self._conditions.withheld(footprints[doubtful], profiles, now)
            is_met[doubtful] = surplus[doubtful] >= withheld
        for index in (is_met & (self._columns[_WITHIN][places] > 0)).nonzero()[0].tolist():
            position, condition = self._sleepers[places[index]]
            is_met[index] = self._conditions.is_met(condition, position, now)
        return np.compress(is_met, places)

    def _numbers_of(self, user_account: Account) -> tuple[int, int]:
        """The numbers that stand in the arrays for a user's top-level queue, and for the user."""
        for account in (user_account.path[-2], user_account):
            self._accounts.setdefault(account, len(self._accounts))
        return self._accounts[user_account.path[-2]], self._accounts[user_account]

    def _present(self, field: int, places: Ints) -> list[Account]:
        """The distinct accounts in one field of the waiters at these indexes."""
        accounts = list(self._accounts)
        counts = np.bincount(self._columns[field][places].astype(np.int64))
        return [accounts[number] for number in counts.nonzero()[0].tolist()]

    def _positions(self, places: Ints) -> list[QueuePosition]:
        return [
            sleeper[0] for sleeper in map(self._sleepers.__getitem__, places.tolist()) if sleeper
        ]

    def _renumber(self) -> None:
        self._numbering, self._accounts = self._room.numbering, {}
        for place, sleeper in enumerate(self._sleepers):
            if sleeper:
                position, condition = sleeper
                self._columns[_FOOTPRINT, place] = self._room.number(condition.footprint)
                self._columns[[_TOP, _USER], place] = self._numbers_of(position.user_account)
