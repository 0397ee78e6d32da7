"""Gates: conditions that are cheap to test, and without which a gang cannot start."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import Precedence, TurnGate
from gangline.engine.backfill.reservation import Reservation
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.table import Ints
from gangline.engine.pending.room_totals import Room
from gangline.engine.placement.batch import Footprint
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import Rank
from gangline.engine.quota.request import Ticket


class RoomGate(NamedTuple):
    footprint: Footprint
    pods: int
    ticket: Ticket
    within: str = ""
    """If set, they must all fit in one domain of this label."""


class QuotaGate(NamedTuple):
    account: Account
    meter: str
    amount: int


class CoverGate(NamedTuple):
    """Open once the guarantee has room for the charge, which lets a gang outrank a reservation."""

    account: Account
    charge: tuple[tuple[str, int], ...]


Gate: TypeAlias = RoomGate | QuotaGate | CoverGate | TurnGate


class Gates:
    def __init__(
        self, cluster: Cluster, reservations: Reservations, precedence: Precedence
    ) -> None:
        self.room = Room(cluster)
        self._reservations, self._precedence = reservations, precedence

    def is_open(self, gate: Gate, rank: Rank, now: float) -> bool:
        """If it is shut to a gang, it is shut to those behind it in the lane."""
        if isinstance(gate, QuotaGate):
            return gate.account.headroom(gate.meter)[0] >= gate.amount
        if isinstance(gate, CoverGate):
            return gate.account.covers(dict(gate.charge))
        if isinstance(gate, TurnGate):
            return not self._precedence.obstacle(gate, rank, now)
        footprint, pods, ticket, within = gate
        number = self.room.number(footprint)
        surplus = self.room.totals()[number] - pods
        if surplus < 0 or surplus < self.withheld(number, ticket, now):
            return False
        return not within or self.room.most_in_one(footprint, within) >= pods

    def withheld(self, footprints: Ints | int, ticket: Ticket, now: float) -> Ints | int:
        """The slots that reservations keep from a gang. Given arrays, it answers for many."""
        return sum(slots[footprints] * held.bars(ticket, now) for held, slots in self._firm(now))

    def most_withheld(self, footprints: Ints, now: float) -> Ints | int:
        return sum(slots[footprints] for _, slots in self._firm(now))

    def _firm(self, now: float) -> Iterator[tuple[Reservation, Ints]]:
        edition = self.room.numbering, len(self.room.footprints)
        for held in self._reservations.of_nodes.values():
            if held.entitled and now >= held.timing.firm_from:
                if not held.withheld or held.withheld[0] != edition:
                    held.withheld = edition, self.room.withheld(held.rows())
                yield held, held.withheld[1]
