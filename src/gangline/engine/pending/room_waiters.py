"""The gangs that sleep at room gates, as arrays.

One freed node may open thousands of gates, of which the first start shuts nearly all again. So open
gates are sifted in one array operation after each start, and only the first gang is called.
"""

import numpy as np

from gangline.engine.cluster.table import Ints
from gangline.engine.pending.conditions import Gates, RoomGate
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import Rank, first_among, foremost
from gangline.engine.quota.request import Ticket

_FIELDS = (
    "footprint",
    "pods",
    "within",
    "top",
    "lane",
    "turn",
    "lateness",
    "created",
    *Ticket._fields,
)
_FOOTPRINT, _PODS, _WITHIN, _TOP, _LANE, _TURN, _LATENESS, _CREATED, _TICKET = range(9)
_VACANT = -1
_FEW = 256
_NOWHERE: Ints = np.zeros(0, np.int64)


class Doorway:
    def __init__(self, gates: Gates) -> None:
        self._gates, self._room = gates, gates.room
        self._columns = np.zeros((len(_FIELDS), 0))
        self._sleepers: list[tuple[Rank, RoomGate] | None] = []
        self._vacant: list[int] = []
        self._accounts: dict[Account, int] = {}
        self._numbering = self._room.numbering
        self._hopeful = _NOWHERE
        """The places whose gates may be open."""

    def __bool__(self) -> bool:
        return bool(self._hopeful.size)

    def add(self, rank: Rank, gate: RoomGate) -> int:
        """Returns its place."""
        self._room.watch(gate.footprint)
        if not self._vacant:
            size = len(self._sleepers)
            self._vacant = list(range(2 * size + 15, size - 1, -1))
            self._sleepers += [None] * len(self._vacant)
            more = (0, 0), (0, len(self._vacant))
            self._columns = np.pad(self._columns, more, constant_values=_VACANT)
        place = self._vacant.pop()
        self._sleepers[place] = rank, gate
        footprint, (top, lane) = self._room.number(gate.footprint), self._numbers_of(rank.lane)
        self._columns[:, place] = (
            footprint,
            gate.pods,
            bool(gate.within),
            top,
            lane,
            *rank[:3],
            *gate.ticket,
        )
        return place

    def remove(self, place: int) -> None:
        sleeper = self._sleepers[place]
        assert sleeper
        self._room.unwatch(sleeper[1].footprint)
        self._sleepers[place], self._columns[_FOOTPRINT, place] = None, _VACANT
        self._vacant.append(place)

    def notice(self, gained: Ints) -> None:
        """These footprints, by number, have more room than before."""
        if self._numbering != self._room.numbering or len(self._accounts) > 4 * len(self._sleepers):
            self._renumber()
        if gained.size and len(self._vacant) < len(self._sleepers):
            has_gained = np.zeros(self._room.totals().size + 1, np.bool_)
            has_gained[gained] = True
            is_hopeful = has_gained[self._columns[_FOOTPRINT].astype(np.int64)]
            is_hopeful[self._hopeful] = True
            self._hopeful = is_hopeful.nonzero()[0]

    def first(self, now: float) -> list[Rank]:
        """A few ranks whose gates are open, among them the one whose turn comes first."""
        hopeful = self._hopeful = self._hopeful[self._columns[_FOOTPRINT][self._hopeful] != _VACANT]
        # While there is room, the queue that comes first nearly always has a use for it.
        places = self._sift(self._front(hopeful), now) if hopeful.size > _FEW else _NOWHERE
        if not places.size:
            self._hopeful = self._sift(hopeful, now)
            places = self._front(self._hopeful)
        if places.size <= 1:
            return self._ranks(places)
        firsts = []
        for lane in foremost(self._present(_LANE, places)):
            own = places[self._columns[_LANE][places] == self._accounts[lane]]
            for field in (_LATENESS, _CREATED):
                own = own[self._columns[field][own] == self._columns[field][own].min()]
            firsts.append(min(self._ranks(own)))
        return firsts

    def _front(self, places: Ints) -> Ints:
        """Those of the earliest turn, under the queues that come first at the top of the tree."""
        if places.size <= 1:
            return places
        turns = self._columns[_TURN][places]
        places = places[turns == turns.min()]
        is_first = np.zeros(len(self._accounts), np.bool_)
        is_first[[self._accounts[top] for top in first_among(self._present(_TOP, places))]] = True
        return np.compress(is_first[self._columns[_TOP][places].astype(np.int64)], places)

    def _sift(self, places: Ints, now: float) -> Ints:
        footprints = self._columns[_FOOTPRINT][places].astype(np.int64)
        surplus = self._room.totals()[footprints] - self._columns[_PODS][places]
        fits = surplus >= 0
        places, footprints, surplus = places[fits], footprints[fits], surplus[fits]
        if not places.size:
            return _NOWHERE
        is_open = surplus >= self._gates.most_withheld(footprints, now)
        if (doubtful := (~is_open).nonzero()[0]).size:
            tickets = Ticket(*self._columns[_TICKET:].take(places[doubtful], axis=1))
            withheld = self._gates.withheld(footprints[doubtful], tickets, now)
            is_open[doubtful] = surplus[doubtful] >= withheld
        for index in (is_open & (self._columns[_WITHIN][places] > 0)).nonzero()[0].tolist():
            rank, gate = self._sleepers[places[index]]
            is_open[index] = self._gates.is_open(gate, rank, now)
        return np.compress(is_open, places)

    def _numbers_of(self, lane: Account) -> tuple[int, int]:
        """Of its queue at the top of the tree, and its own."""
        for account in (lane.path[-2], lane):
            self._accounts.setdefault(account, len(self._accounts))
        return self._accounts[lane.path[-2]], self._accounts[lane]

    def _present(self, field: int, places: Ints) -> list[Account]:
        accounts, counts = (
            list(self._accounts),
            np.bincount(self._columns[field][places].astype(np.int64)),
        )
        return [accounts[number] for number in counts.nonzero()[0].tolist()]

    def _ranks(self, places: Ints) -> list[Rank]:
        return [
            sleeper[0] for sleeper in map(self._sleepers.__getitem__, places.tolist()) if sleeper
        ]

    def _renumber(self) -> None:
        self._numbering, self._accounts = self._room.numbering, {}
        for place, sleeper in enumerate(self._sleepers):
            if sleeper:
                rank, gate = sleeper
                self._columns[_FOOTPRINT, place] = self._room.number(gate.footprint)
                self._columns[[_TOP, _LANE], place] = self._numbers_of(rank.lane)
