"""Conditions that are cheap to test, and without which a sleeping gang cannot start."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine, IsNext
from gangline.engine.backfill.reservation import Reservation
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.table import Ints
from gangline.engine.pending.room_totals import RoomTotals
from gangline.engine.placement.batch import Footprint
from gangline.engine.quota.account import Account
from gangline.engine.quota.entitlement import of_waiting
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import BackfillProfile


class HasRoom(NamedTuple):
    """The condition that `pods` pods with these needs fit, outside the room reserved for others."""

    footprint: Footprint
    pods: int
    profile: BackfillProfile
    within: str = ""
    """A label in one of whose domains the pods must all fit, if any."""


class HasQuota(NamedTuple):
    """The account's limits, and those above, have room for this amount of a meter."""

    account: Account
    meter: str
    amount: int


class WithinGuarantee(NamedTuple):
    """The account's guarantee has room for the charge, so the gang may outrank a reservation."""

    account: Account
    charge: tuple[tuple[str, int], ...]


QuotaCondition: TypeAlias = HasQuota | WithinGuarantee | IsNext
Condition: TypeAlias = HasRoom | QuotaCondition


class Conditions:
    """Tests conditions against the cluster as it is."""

    def __init__(
        self, cluster: Cluster, reservations: Reservations, head_of_line: HeadOfLine
    ) -> None:
        self.room = RoomTotals(cluster)
        self._reservations, self._head_of_line = reservations, head_of_line

    def is_met(self, condition: Condition, position: QueuePosition, now: float) -> bool:
        """Test a condition. If it fails for a gang, it fails for the same user's later gangs."""
        if isinstance(condition, HasQuota):
            return condition.account.headroom(condition.meter)[0] >= condition.amount
        if isinstance(condition, WithinGuarantee):
            return of_waiting(condition.account.path, dict(condition.charge)).is_within
        if isinstance(condition, IsNext):
            return not self._head_of_line.obstacle(condition, position, now)
        footprint, pods, profile, within = condition
        if (surplus := self.room.total(footprint) - pods) < 0:
            return False
        number = self.room.number(footprint)
        barring = [
            slots.item(number)
            for held, slots in self._firm(now)
            if held.request.key != position.gang and held.bars(profile, now)
        ]
        if surplus < sum(barring):
            return False
        return not within or self.room.most_in_one(footprint, within) >= pods

    def withheld(self, footprints: Ints, profile: BackfillProfile, now: float) -> Ints | int:
        """How many pods the reservations keep out, for each gang in a profile of arrays."""
        return sum(
            np.where(held.bars(profile, now), slots[footprints], 0)
            for held, slots in self._firm(now)
        )

    def most_withheld(self, footprints: Ints, now: float) -> Ints | int:
        """How many pods the reservations keep out, for a gang that every one of them bars."""
        return sum(slots[footprints] for _, slots in self._firm(now))

    def _firm(self, now: float) -> Iterator[tuple[Reservation, Ints]]:
        """The reservations that hold others up, each with the pods it keeps out by footprint."""
        room = self.room
        for held in self._reservations.of_nodes.values():
            if held.is_active and now >= held.timing.firm_from:
                if not held.withheld or held.withheld[0] != room.numbering:
                    held.withheld = room.numbering, room.withheld(held.rows())
                elif (counted := held.withheld[1].size) < len(room.footprints):
                    more = room.withheld(held.rows(), first=counted)
                    held.withheld = room.numbering, np.concatenate([held.withheld[1], more])
                yield held, held.withheld[1]
