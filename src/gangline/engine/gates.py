"""Gates: conditions that are cheap to test, and without which a gang cannot start.

A shut gate is one comparison however many wait behind it, so a pass costs what changed and not what
is waiting.
"""

from typing import NamedTuple, TypeAlias

from gangline.engine.account import Account
from gangline.engine.batch import Footprint
from gangline.engine.cluster import Cluster
from gangline.engine.order import Rank
from gangline.engine.precedence import Precedence, TurnGate
from gangline.engine.request import Ticket
from gangline.engine.reservations import Reservations
from gangline.engine.room import Room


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


Gate: TypeAlias = RoomGate | QuotaGate | TurnGate


class Gates:
    def __init__(
        self, cluster: Cluster, reservations: Reservations, precedence: Precedence
    ) -> None:
        self.room = Room(cluster)
        self._cluster, self._reservations, self._precedence = cluster, reservations, precedence

    def is_open(self, gate: Gate, rank: Rank, now: float) -> bool:
        """If it is shut to a gang, it is shut to those behind it in the lane."""
        if isinstance(gate, QuotaGate):
            return gate.account.headroom(gate.meter)[0] >= gate.amount
        if isinstance(gate, TurnGate):
            return not self._precedence.obstacle(gate, rank, now)
        footprint, pods, ticket, within = gate
        surplus = self.room.total(footprint) - pods
        for reservation in self._reservations.of_nodes.values():
            if surplus < 0:
                break
            if reservation.bars(ticket, now):
                surplus -= reservation.slots_withheld(self._cluster, footprint)
        return surplus >= 0 and (not within or self.room.most_in_one(footprint, within) >= pods)
