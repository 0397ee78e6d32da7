"""What is promised to a blocked gang: room on some nodes, or part of a queue's limit."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from gangline.engine.cluster.node import NodeState, Tenant
from gangline.engine.cluster.table import Ints
from gangline.engine.placement.pools import Pool
from gangline.engine.quota.account import Account
from gangline.engine.quota.request import BackfillProfile, Request


class Limit(NamedTuple):
    account: Account
    meter: str


ReservationScope: TypeAlias = Pool | Limit
"""What blocked gangs line up for. One gang at a time has a reservation in it."""


class Timing(NamedTuple):
    due: float = math.inf
    """When all of it will be free, if time limits tell."""
    horizon: float = -math.inf
    """It is not expected to be free before this, so whatever is gone by then does no harm."""
    firm_from: float = -math.inf
    """Until then it holds up nobody, and only makes guests of those who are willing. It
    depends on the ages of pods, so it is worked out again when it comes."""
    lapses: float = math.inf
    """When a pod that it waits for, if still there, is no longer expected to go."""


@dataclass(slots=True, eq=False)
class Reservation:
    scope: ReservationScope
    request: Request
    timing: Timing
    is_active: bool = False
    """Whether some of it was free when the gang's turn came. If not, it lasts only while the gang
    stays first in line, or else the queue that came first would get every next turn."""
    takes_guests: bool = False
    amount: int = 0
    """Of a limit."""
    hosts: list[NodeState] = field(default_factory=list)
    gone_in_time: set[Tenant] = field(default_factory=set)
    """Those on the hosts who will be gone by then."""
    guests: set[Tenant] = field(default_factory=set)
    sound: bool = True
    freed: set[NodeState] = field(default_factory=set)
    """Where the pool has gained room since the hosts were chosen."""
    withheld: tuple[object, Ints] | None = None
    """What `RoomTotals` last counted on the hosts, and for which of its numberings."""

    def succeed(self, old: "Reservation | None") -> None:
        """A gang loses nothing by having its reservation chosen again."""
        if old and old.request.key == self.request.key and old.timing != Timing():
            self.is_active |= old.is_active
            if old.timing.firm_from == -math.inf:
                self.timing = self.timing._replace(firm_from=-math.inf)

    def yields_to(self, request: Request) -> bool:
        ours = self.request
        if request.profile.precedence != ours.profile.precedence:
            return request.profile.outranks(ours.profile)
        return request.user_account is ours.user_account and request.position < ours.position

    def concerns(self, profile: BackfillProfile, now: float) -> bool:
        """Whether a gang with this ticket could delay the holder, and has no right to."""
        is_in_time = profile.is_gone_by(self.timing.horizon, now)
        return self.is_active & (is_in_time + profile.outranks(self.request.profile) == 0)

    def has_guest(self, profile: BackfillProfile, now: float) -> bool:
        return profile.guest and self.takes_guests and self.concerns(profile, now)

    def bars(self, profile: BackfillProfile, now: float) -> bool:
        is_firm = now >= self.timing.firm_from
        return is_firm & (profile.guest * self.takes_guests == 0) & self.concerns(profile, now)

    @property
    def withholds_room(self) -> bool:
        scarce = self.request.pool.scarce
        return any(host.spare(scarce) < host.free(scarce) for host in self.hosts)

    def rows(self) -> Ints:
        return np.array([host.row for host in self.hosts if host.row >= 0], np.int64)
