"""Which gangs may be moved, and one choice among them."""

import math
from collections.abc import Callable

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, Tenant, tenant_of
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import TIE_STEPS, BookingTable, Columns
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.members import in_order
from gangline.engine.gangs.states import Running, Timer
from gangline.engine.gangs.transit import MOST_MOVES
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.locality import localised
from gangline.engine.placement.search import place
from gangline.engine.preemption.disruptions import Disruptions
from gangline.engine.preemption.node_costs import PricedEntries
from gangline.engine.preemption.reprieve import Fit
from gangline.model import replace
from gangline.model.facts import Pod

_MOST_PODS = 64
# Waiting for a gang that has so little time left is about as quick as moving it.
_NEARLY_DONE = 120.0
# Even a gang that has just begun loses about this long, in starting again.
_RESTART = 600.0


def may_move(gang: GangState, now: float, *, unmarked: bool) -> bool:
    """Whether the gang agrees to a move, runs whole, and would come back as it is."""
    spec, members = gang.spec, gang.members
    if not (gang.terms.movable or (unmarked and spec.terms.movable is None)):
        return False
    if gang.is_protected and not spec.terms.movable:  # Only its own word overrides its protection.
        return False
    if not isinstance(gang.state, Running) or gang.damaged_since is not None or gang.held:
        return False
    if not spec.comes_back or spec.blocker or spec.quota_only or gang.terms.refusal or gang.fault:
        return False
    # A new start would be on worse terms for a spent budget, and on better ones for an idle gang.
    if gang.terms.forfeit or any(tab.spent_at is not None for tab in gang.terms.user_account.tabs):
        return False
    if members.succeeded or spec.succeeded or gang.has_raised_minimum:
        return False
    placed = members.placed.values()
    # Pods that come in stages are known ahead only up to the gang's minimum.
    most = spec.minimum if any(role.late for role in spec.roles) else _MOST_PODS
    return (
        gang.moves < MOST_MOVES
        and gang.ends > now + _NEARLY_DONE
        and spec.minimum <= len(placed) <= min(most, _MOST_PODS)
        and len(placed) + len(members.unplaced) == len(members.pods)
        and all(pod.node for pod in placed)
    )


def stand_ins(gang: GangState) -> list[Pod]:
    """The gang's running pods as they will be made again."""
    pods = [
        replace(pod.remade(), uid="", name="") for pod in in_order(gang.members.placed.values())
    ]
    if gang.spec.localities:
        pods = [localised(gang.spec, pod) for pod in pods]
    return gang.all_flavored(pods)


class Movers:
    """The occupants of `preemption/search.py`: whole gangs that move, and pods that are leaving."""

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        table: BookingTable,
        columns: Columns,
        disruptions: Disruptions,
        is_open: Mask,
        judge: Callable[[GangState], bool],
        now: float,
    ) -> None:
        """An entry that turns out to be ruled out is struck off `is_open`."""
        self.columns = columns
        self.retry = math.inf
        """When a gang that was passed over may be stopped again."""
        self._cluster, self._ledger, self._table = cluster, ledger, table
        self._disruptions, self._is_open, self._judge, self._now = disruptions, is_open, judge, now
        self._is_taken = np.zeros_like(is_open)
        self._taken: dict[Tenant, list[int]] = {}

    def candidates(self, on: Mask) -> PricedEntries:
        """Small and young gangs cost least. Checkpoints bound the loss, so age counts for less."""
        columns = self.columns
        entries = (on[columns["row"]] & self._is_open & ~self._is_taken).nonzero()[0]
        age = np.maximum(self._now - columns["started"][entries], 0)
        lost = np.maximum(columns["victim_size"][entries], 1) * np.sqrt(_RESTART + age)
        cost = np.minimum(lost, 2**36).astype(np.int64) * TIE_STEPS + columns["tie"][entries]
        return PricedEntries(entries, np.where(columns["leaving"][entries], 0.0, 1.0), cost)

    def take(self, entries: list[int]) -> bool:
        taken: list[Tenant] = []
        for entry in entries:
            if self._is_taken[entry]:
                continue
            tenant, leaving = tenant_of(self._table.bookings[entry].pod), self.columns["leaving"]
            own = [each for each in self._table.span(tenant) if leaving[each] == leaving[entry]]
            if not (leaving[entry] or self._may_go(own)):
                for each in reversed(taken):
                    for booking in self._forget(each):
                        self._cluster.restore(booking)
                self._is_open[own] = False
                return False
            self._remove(tenant, own)
            taken.append(tenant)
        return True

    def spare(self, batches: list[Batch], bookings: list[Booking]) -> list[Booking] | None:
        """Put back all that the blocked gang can do without, and book it in the room left."""
        for booking in bookings:
            self._cluster.release(booking)
        fit = Fit(self._cluster, batches, bookings)
        for _ in range(2):
            for tenant in self._largest_first():
                if fit.try_with(self._bookings(self._taken[tenant]), []):
                    self._forget(tenant)
            if not fit.has_reopened:
                break
        at_hand = fit.close()
        if (final := place(self._cluster, batches)) is not None:
            return final
        for booking in at_hand:  # The search for an arrangement is bounded, and missed this.
            self._cluster.restore(booking)
        return at_hand or None

    def gangs(self) -> list[GangState]:
        """The gangs that move, the largest first."""
        firsts = (self._taken[tenant][0] for tenant in self._largest_first())
        return [self._gang_at(entry) for entry in firsts if not self.columns["leaving"][entry]]

    def vacated(self) -> list[Booking]:
        return self._bookings([entry for entries in self._taken.values() for entry in entries])

    def _largest_first(self) -> list[Tenant]:
        """Pods that are leaving anyway come last."""
        columns = self.columns

        def key(tenant: Tenant) -> tuple[bool, int, float, str]:
            entries = self._taken[tenant]
            size, started = int(columns["size"][entries].sum()), columns["started"][entries[0]]
            return bool(columns["leaving"][entries[0]]), -size, float(started), repr(tenant)

        return sorted(self._taken, key=key)

    def _may_go(self, entries: list[int]) -> bool:
        self._cluster.work.judge()
        gang = self._gang_at(entries[0])
        if self._now < (left_alone_until := gang.timer(Timer.STOP_REFUSED)):
            self.retry = min(self.retry, left_alone_until)
            return False
        return self._judge(gang) and self._disruptions.allow(gang.members.placed.values())

    def _remove(self, tenant: Tenant, entries: list[int]) -> None:
        self._taken[tenant], self._is_taken[entries] = entries, True
        for booking in self._bookings(entries):
            self._cluster.release(booking)
        self._spend(entries, 1)

    def _forget(self, tenant: Tenant) -> list[Booking]:
        entries = self._taken.pop(tenant)
        self._is_taken[entries] = False
        self._spend(entries, -1)
        return self._bookings(entries)

    def _spend(self, entries: list[int], sign: int) -> None:
        if not self.columns["leaving"][entries[0]]:
            self._disruptions.spend((each.pod for each in self._bookings(entries)), sign)

    def _bookings(self, entries: list[int]) -> list[Booking]:
        return [self._table.bookings[entry] for entry in entries]

    def _gang_at(self, entry: int) -> GangState:
        key = self._table.bookings[entry].pod.gang
        assert key
        return self._ledger.gangs[key]
