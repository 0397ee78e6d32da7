"""What is promised to a blocked gang: room on some nodes, or part of a queue's limit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from gangline.engine.cluster.node import NodeState, Tenant, tenant_of
from gangline.engine.cluster.table import Ints, Mask, Table
from gangline.engine.placement.pools import Pool
from gangline.engine.quota.account import Account
from gangline.engine.quota.request import BackfillProfile, Request
from gangline.model.facts import Pod
from gangline.model.memory import ReservedRoom
from gangline.model.policy import Order


class Limit(NamedTuple):
    """One account's limit on one meter."""

    account: Account
    meter: str


ReservationScope: TypeAlias = Pool | Limit
"""What blocked gangs line up for. One gang at a time has a reservation in it."""


class Timing(NamedTuple):
    """When a reservation's room is expected, and when to look at it again."""

    due: float = math.inf
    """When all of the room will be free, if time limits tell."""
    horizon: float = -math.inf
    """The room is not expected before this, so whatever is gone by then does no harm."""
    firm_from: float = -math.inf
    """Until then the reservation holds up nobody, and only makes guests of willing gangs.

    The time depends on the ages of pods, so it is worked out again when it comes.
    """
    lapses: float = math.inf
    """When to choose again, since a pod that is still there then has not gone as was expected."""
    predicted: float = -math.inf
    """When the room is predicted to be free, if it waits for jobs with no limit and the holder's
    order is `Learned`."""


@dataclass(slots=True, eq=False)
class Reservation:
    """The nodes or the quota that are promised to one blocked gang, its holder."""

    scope: ReservationScope
    request: Request
    timing: Timing
    is_active: bool = False
    """Whether some of the room was free when the holder's turn came.

    If none was, the reservation bars nobody and lasts only while its holder is first in line.
    Otherwise the queue that came first once would get every next turn.
    """
    takes_guests: bool = False
    amount: int = 0
    """How much of a limit is reserved."""
    spare: float = 0
    """How much of the limit will be left beside the holder when it is due."""
    nodes: list[NodeState] = field(default_factory=list)
    lacking: tuple[str, ...] = ()
    """The resources of which the nodes had too little for the holder when they were chosen."""
    gone_in_time: set[Tenant] = field(default_factory=set)
    """The tenants of the nodes that will have left when the holder starts."""
    guests: set[Tenant] = field(default_factory=set)
    sound: bool = True
    """False once the reservation must be chosen again."""
    freed: set[NodeState] = field(default_factory=set)
    """The nodes of the pool that have gained room since the reservation was chosen."""
    withheld: tuple[int, Ints] | None = None
    """How many waiting pods the reservation keeps out, as `RoomTotals` last counted them."""
    _rows: tuple[Table, Ints] | None = None

    def inherit_from(self, old: "Reservation | None") -> None:
        """Keep what the same gang's earlier reservation had earned."""
        if old and old.request.key == self.request.key and old.timing != Timing():
            self.is_active |= old.is_active
            if old.timing.firm_from == -math.inf:
                self.timing = self.timing._replace(firm_from=-math.inf)

    def take_up(self, earlier: ReservedRoom | None) -> None:
        """Keep what the gang's reservation had earned before a restart."""
        self.is_active |= bool(earlier and earlier.is_active)
        if earlier and earlier.is_firm:
            self.timing = self.timing._replace(firm_from=-math.inf)

    def is_senior_to(self, request: Request) -> bool:
        """Whether this reservation comes before one that the request has in another pool."""
        ours = self.request
        if request.profile.outranks(ours.profile):
            return False
        is_older = (ours.position.created, ours.key) < (request.position.created, request.key)
        return ours.profile.outranks(request.profile) or is_older

    def yields_to(self, request: Request) -> bool:
        ours = self.request
        if request.profile.precedence != ours.profile.precedence:
            return request.profile.outranks(ours.profile)
        return request.user_account is ours.user_account and self._is_behind(request)

    def _is_behind(self, request: Request) -> bool:
        if self.is_active and request.terms.order is Order.LEARNED:
            return False  # Or each shorter job that came would undo what has been gathered.
        return request.position < self.request.position

    def concerns(self, profile: BackfillProfile, now: float) -> bool:
        """Whether a gang with this profile could delay the holder, and has no right to."""
        return self.is_active & _negated(self._lets_pass(profile, now))

    def bars_while_inactive(self, request: Request, now: float) -> bool:
        """Whether the request could spoil the room without taking any of the scarce resource.

        It could if it competes for another resource, or would repel the holder.
        """
        if self.is_active or now < self.timing.firm_from:
            return False
        if request.pool.scarce == self.request.pool.scarce and not self.repels(request):
            return False
        return not self._lets_pass(request.profile, now) and self.is_senior_to(request)

    def _lets_pass(self, profile: BackfillProfile, now: float) -> bool:
        return self.is_in_time(profile, now) | profile.outranks(self.request.profile)

    def is_in_time(self, profile: BackfillProfile, now: float) -> bool:
        """Whether such a gang will be gone when the holder is due, or is predicted to be.

        A gang that can be a guest stays one, since it can then be evicted if it runs on.
        """
        is_likely = now + profile.likely_seconds + profile.grace <= self.timing.predicted
        is_welcome = (profile.guest != 0) & self.takes_guests
        return profile.is_gone_by(self.timing.horizon, now) | (is_likely & _negated(is_welcome))

    def has_guest(self, profile: BackfillProfile, now: float) -> bool:
        """Whether such a gang would be a guest on the reserved room."""
        return profile.guest and self.takes_guests and self.concerns(profile, now)

    def bars(self, profile: BackfillProfile, now: float) -> bool:
        """Whether such a gang must keep off the reserved room."""
        is_firm = now >= self.timing.firm_from
        is_welcome = (profile.guest != 0) & self.takes_guests
        return is_firm & _negated(is_welcome) & self.concerns(profile, now)

    @property
    def withholds_room(self) -> bool:
        """Whether any room that is free now is kept for the holder."""
        return any(
            node.unreserved(resource) < node.balance(resource)
            for node in self.nodes
            for resource in (self.request.pool.scarce, *self.lacking)
        )

    def repels(self, request: Request) -> set[str]:
        """The labels in whose domains anti-affinity keeps the request and the holder apart."""
        if not (request.shuns_any or self.request.shuns_any):
            return set()
        return {key for batch in request.batches for key in self.repels_pod(batch.pods[0])}

    def repels_pod(self, pod: Pod) -> set[str]:
        if not (pod.shape.terms or self.request.shuns_any):
            return set()
        index = self.request.cluster.pod_index
        pairs = [(pod, batch.pods[0]) for batch in self.request.batches]
        return {
            term.key
            for one, other in (*pairs, *(pair[::-1] for pair in pairs))
            for term in one.shape.terms
            if term.anti and not term.weight and index.selects(term.selector, other)
        }

    def repelled_from(self, request: Request) -> Mask:
        """The nodes on which the request's pods would keep the holder off its own."""
        return self.domains_of(self.repels(request))

    def domains_of(self, keys: Iterable[str]) -> Mask:
        """The nodes that share a domain of any of these labels with a reserved node."""
        table = self.request.cluster.table
        near = ~table.everywhere()
        for ids in (table.domains(key).ids for key in keys):
            near |= np.isin(ids, ids[self.rows()]) & (ids >= 0)
        return near

    @property
    def waits_only_for_guests(self) -> bool:
        if not self.guests:
            return False
        present = {tenant_of(booking.pod) for node in self.nodes for booking in node.bookings}
        in_the_way = present & self.gone_in_time
        return bool(in_the_way) and in_the_way <= self.guests

    def rows(self) -> Ints:
        table = self.request.cluster.table
        if not self._rows or self._rows[0] is not table:
            self._rows = table, np.array([n.row for n in self.nodes if n.row >= 0], np.int64)
        return self._rows[1]


def _negated(truth: bool) -> bool:
    """`not`, in a form that also works on the arrays of a profile that stands for many gangs."""
    return truth ^ True
