"""Choose the gangs to move for a blocked one, and a new place for each."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gangline.engine.advance_reservations.calendar import Calendar
from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import BookingTable, Columns, amounts, size_of_request
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.moves.movers import Movers, may_move, stand_ins
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.search import place
from gangline.engine.preemption.disruptions import Disruptions
from gangline.engine.preemption.node_costs import resources_of
from gangline.engine.preemption.policy import overdue
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.preemption.search import clear
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request, shortfalls
from gangline.engine.quota.usage import charge_of, less, room_of, uncharged
from gangline.engine.work import MILLISECOND
from gangline.model.policy import Policy
from gangline.model.quantity import MAX_SECONDS
from gangline.model.quota import MILLI, Charge

_MOST_GANGS = 16
# A gang that has no new place is ruled out, and the search made again: so often, and for so long.
_MOST_TRIES = 16
_STEPS_FOR_TRIES = 30 * MILLISECOND


class MovePlan(NamedTuple):
    """A way to make room by moves. The cluster has none of these bookings."""

    bookings: list[Booking]
    """Where the blocked gang's pods would go."""
    places: dict[GangState, list[Booking]]
    """The gangs to move, each with its new place."""
    vacated: list[Booking]
    """The bookings that must end first: those of the moved gangs, and of pods that are leaving."""


@dataclass(frozen=True)
class MovePlanner:
    """Plans moves, and changes nothing."""

    cluster: Cluster
    ledger: Ledger
    booking_table: BookingTable
    budgets: DisruptionBudgets
    reservations: Reservations
    head_of_line: HeadOfLine
    calendar: Calendar
    rate_limit: EvictionRateLimit
    policy: Policy
    clock: Clock

    def free(self, resource: str) -> int:
        """How much of a resource is free in all. A move makes no room; it only gathers it."""
        self.cluster.work.scan(self.cluster.table.size)
        return int(np.maximum(self.cluster.table.column(NodeState.balance, resource), 0).sum())

    def plan(self, request: Request, *, unmarked: bool = False) -> tuple[MovePlan | None, float]:
        """A plan, and when time alone may give one. With `unmarked`, as if jobs were movable."""
        now, scarce, work = self.clock.now, request.pool.scarce, self.cluster.work
        if not self.policy.eviction or request.terms.forfeit:
            return None, math.inf
        if self.free(scarce) < request.scarce_amount:
            return None, math.inf
        if (verdict := request.verdict()).refused or self.head_of_line.ahead_of(request, now):
            return None, math.inf
        columns = self.booking_table.read([scarce, *resources_of(self.cluster, request.batches)])
        work.scan(columns["row"].size)
        is_open = self._candidates(request, columns, unmarked=unmarked)
        if not self._could_gather(request, columns, is_open):
            return None, math.inf
        ripe = columns["started"] + np.maximum(columns["min_run_time"], 0)
        is_young = is_open & ~columns["leaving"] & (ripe > now)
        retry = float(ripe[is_young].min(initial=math.inf))
        is_open &= ~is_young
        stores = self.cluster, self.ledger, self.booking_table
        until = work.steps + _STEPS_FOR_TRIES

        def judge(gang: GangState) -> bool:
            if work.steps >= until or not may_move(gang, now, unmarked=unmarked):
                return False
            return not self._delays_quota(gang, request) and self._has_somewhere_to_go(gang)

        for _ in range(_MOST_TRIES):
            disruptions = Disruptions(self.budgets, self.booking_table)
            movers = Movers(*stores, columns, disruptions, is_open, judge, now)
            found = self._try(request, verdict.barred, movers)
            retry = min(retry, movers.retry)
            if isinstance(found, MovePlan):
                if self.rate_limit.allows(len(found.places), now):
                    return found, retry
                return None, min(retry, self.rate_limit.next_opening())
            if not found or work.steps >= until:
                break
            is_open[self.booking_table.span(found.key)] = False
        return None, retry

    def _candidates(self, request: Request, columns: Columns, *, unmarked: bool) -> Mask:
        """A quick filter: pods that are leaving, and those that might fit on another node."""
        cluster, rows, scarce = self.cluster, columns["row"], request.pool.scarce
        free = np.maximum(cluster.table.column(NodeState.balance, scarce), 0)
        second, most = np.partition(np.append(free, 0), -2)[-2:]
        # A share may go to another card of its own node. Whole cards gain nothing by that.
        is_whole = amounts(columns, scarce) % MILLI == 0
        elsewhere = np.where(is_whole & (free[rows] == most), second, most)
        size = size_of_request(request)
        chosen: Mask = columns["queue"] >= 0 if unmarked else columns["movable"].copy()
        chosen &= (amounts(columns, scarce) <= elsewhere) & (columns["victim_size"] <= size)
        chosen |= columns["leaving"]
        chosen &= (rows >= 0) & ~(
            columns["leaving"] & overdue(columns, self.policy, self.clock.now)
        )
        return chosen

    def _could_gather(self, request: Request, columns: Columns, chosen: Mask) -> bool:
        """Whether, by the scarce resource alone, the pods would fit without these entries."""
        table, scarce = self.cluster.table, request.pool.scarce
        if not (chosen & ~columns["leaving"]).any():
            return False
        freed = np.bincount(columns["row"][chosen], amounts(columns, scarce)[chosen], table.size)
        room = np.maximum(table.column(NodeState.balance, scarce) + freed, 0)
        for batch in request.batches:
            need = room_of(batch.shape, table.largest_card_mib).get(scarce, 0)
            allowed = self.cluster.node_filters.allowed(batch.shape.nodes)
            if need and (room[allowed] // need).sum() < len(batch.pods):
                return False
        return True

    def _has_somewhere_to_go(self, gang: GangState) -> bool:
        """False for a gang on one node whose pods fit no other. That saves it a whole try."""
        nodes = {booking.node.row for booking in self.ledger.bookings_of(gang)}
        with self.cluster.fenced(None):
            for batch in batches_of(self.cluster, stand_ins(gang)) if len(nodes) == 1 else ():
                rows = batch.footprint.rows(self.cluster)
                if batch.shape.share or not nodes.issuperset(rows[:2].tolist()):
                    return True
        return len(nodes) > 1

    def _delays_quota(self, gang: GangState, request: Request) -> bool:
        """Whether another gang has reserved quota that this one would now give back later."""
        of_limits = self.reservations.of_limits
        if not of_limits or gang.ends == math.inf:
            return False
        held = (of_limits.get(account, {}).values() for account in gang.terms.user_account.bounds)
        return any(r.is_active and r.request.key != request.key for each in held for r in each)

    def _try(
        self, request: Request, barred: tuple[str, ...], movers: Movers
    ) -> MovePlan | GangState | None:
        """A plan, or else the gang to leave out of the next try, if another is worth making."""
        cluster, reservations, now = self.cluster, self.reservations, self.clock.now
        avoided = reservations.barring_or_hosting(request, now)
        with cluster.trial():
            with cluster.fenced(reservations.fence_for(request, avoided, barred)):
                if not (cleared := clear(cluster, request.batches, movers)):
                    return None
                bookings = movers.spare(request.batches, cleared.bookings)
            gangs, charge = movers.gangs(), {**request.charge, **charge_of(bookings or ())}
            if not (bookings and gangs) or shortfalls(request.user_account, charge):
                return None
            if len(gangs) > _MOST_GANGS:
                return gangs[-1]
            places = {}
            with ExitStack() as charges:
                charges.enter_context(_charged(request.user_account, charge))
                for gang in gangs:
                    old = charge_of(self.ledger.bookings_of(gang))
                    if not (new := self._new_place(gang, old, request)):
                        return gang
                    places[gang] = new
                    more = less(charge_of(new), old)  # Other cards may cost more, or be capped.
                    charges.enter_context(_charged(gang.terms.user_account, more))
            return MovePlan(bookings, places, movers.vacated())

    def _new_place(self, gang: GangState, old: Charge, blocked: Request) -> list[Booking] | None:
        """Book all of a gang's pods anew, within its quota and off every other reservation."""
        cluster, account, pods = self.cluster, gang.terms.user_account, stand_ins(gang)
        # A gang that could be sent off a reservation's nodes later is not sent onto them now.
        ends = self.clock.now + min(gang.time_limit, MAX_SECONDS)
        terms = gang.terms._replace(preemptible=None)
        pods = self.calendar.kept_off(pods, terms, ends, is_running=False)
        # Only waiting pods have their spread constraints counted.
        with cluster.pod_index.retaining({pod.shape for pod in pods}), uncharged([(account, old)]):
            batches = batches_of(cluster, pods)
            request = Request(cluster, gang.position(Step.START), gang.terms, batches, starts=False)
            if (verdict := request.verdict()).refused:
                return None
            reserved = self.reservations.of_others(blocked.key)
            with cluster.fenced(self.reservations.fence_for(request, reserved, verdict.barred)):
                bookings = place(cluster, batches)
            return None if not bookings or shortfalls(account, charge_of(bookings)) else bookings


@contextmanager
def _charged(account: Account, charge: Charge) -> Iterator[None]:
    account.add(charge)
    try:
        yield
    finally:
        account.add(charge, -1)
