"""Gates: conditions that are cheap to test, and without which a gang cannot start."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine, IsNext
from gangline.engine.backfill.reservation import Reservation
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.table import Ints
from gangline.engine.pending.room_totals import RoomTotals
from gangline.engine.placement.batch import Footprint
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import BackfillProfile


class HasRoom(NamedTuple):
    footprint: Footprint
    pods: int
    profile: BackfillProfile
    within: str = ""
    """If set, they must all fit in one domain of this label."""


class HasQuota(NamedTuple):
    account: Account
    meter: str
    amount: int


class WithinGuarantee(NamedTuple):
    """Open once the guarantee has room for the charge, which lets a gang outrank a reservation."""

    account: Account
    charge: tuple[tuple[str, int], ...]


Condition: TypeAlias = HasRoom | HasQuota | WithinGuarantee | IsNext


class Conditions:
    def __init__(
        self, cluster: Cluster, reservations: Reservations, precedence: HeadOfLine
    ) -> None:
        self.room = RoomTotals(cluster)
        self._reservations, self._precedence = reservations, precedence

    def is_met(self, condition: Condition, position: QueuePosition, now: float) -> bool:
        """If it is shut to a gang, it is shut to those behind it in the lane."""
        if isinstance(condition, HasQuota):
            return condition.account.headroom(condition.meter)[0] >= condition.amount
        if isinstance(condition, WithinGuarantee):
            return condition.account.covers(dict(condition.charge))
        if isinstance(condition, IsNext):
            return not self._precedence.obstacle(condition, position, now)
        footprint, pods, profile, within = condition
        number = self.room.number(footprint)
        surplus = self.room.totals()[number] - pods
        if surplus < 0 or surplus < self.withheld(number, profile, now):
            return False
        return not within or self.room.most_in_one(footprint, within) >= pods

    def withheld(self, footprints: Ints | int, profile: BackfillProfile, now: float) -> Ints | int:
        """The slots that reservations keep from a gang. Given arrays, it answers for many."""
        return sum(slots[footprints] * held.bars(profile, now) for held, slots in self._firm(now))

    def most_withheld(self, footprints: Ints, now: float) -> Ints | int:
        return sum(slots[footprints] for _, slots in self._firm(now))

    def _firm(self, now: float) -> Iterator[tuple[Reservation, Ints]]:
        edition = self.room.numbering, len(self.room.footprints)
        for held in self._reservations.of_nodes.values():
            if held.is_active and now >= held.timing.firm_from:
                if not held.withheld or held.withheld[0] != edition:
                    held.withheld = edition, self.room.withheld(held.rows())
                yield held, held.withheld[1]
