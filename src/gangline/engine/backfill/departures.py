"""Which running pods a reservation may count on, and when they will be gone."""

import math
from bisect import bisect_left

import numpy as np

from gangline.engine.backfill.reservation import Reservation, Timing
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState, tenant_of
from gangline.engine.cluster.table import Floats, Ints, Mask
from gangline.engine.gangs.booking_table import TIE_STEPS, BookingTable, Columns, amounts
from gangline.engine.placement.affinity import repulsion_checks
from gangline.engine.placement.batch import count_slots
from gangline.engine.placement.counting import is_countable, might_fit, most_pods
from gangline.engine.placement.fill import narrow
from gangline.engine.placement.search import place
from gangline.engine.predictions.learned_order import (
    CHANCE_OF_BEING_GONE,
    LONGEST_PUT_OFF,
    SHORTEST_REVIEW,
)
from gangline.engine.predictions.run_times import OLD_AGE
from gangline.engine.preemption.grounds import guests_of
from gangline.engine.preemption.node_costs import PricedEntries, needs_of, resources_of, usable
from gangline.engine.preemption.policy import overdue
from gangline.engine.preemption.search import in_reach
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.model.policy import Order, Policy
from gangline.model.quantity import PODS

_DAY = 86400.0

# Nodes that wait for jobs with no limit may idle for days, and the more of them the longer. So in
# the default order such a reservation binds only once its gang has waited this many times the
# running pods' mean age, and far less if it needs a small part of the pool. Predicted ends would
# help large jobs here only at the cost of small ones; docs/performance.md has the evidence.
_PATIENCE_IN_AGES = 12
_SHORTEST_PATIENCE = 10.0
_LONGEST_PATIENCE = 4 * _DAY

_COST_OF_AN_UNKNOWN = 2**31
_UNKNOWN = 1e15

# How many pods that will be gone anyway are looked at, for each pod of the gang.
_SURPLUS_SOUGHT = 8
# How many more, where one of them may be all that repels the gang from some node.
_EARLIER_SOUGHT = 32


class Departures:
    """The bookings that will end by themselves, as `Occupants` that a reservation can clear."""

    def __init__(
        self,
        cluster: Cluster,
        table: BookingTable,
        queues: Queues,
        policy: Policy,
        now: float,
        request: Request,
        scope: Mask | None = None,
    ) -> None:
        """With a `scope` of nodes, candidates come faster, but cannot be taken."""
        self._cluster, self._table, self._request = cluster, table, request
        self._policy, self._now = policy, now
        columns = table.read([request.pool.scarce, *resources_of(cluster, request.batches)])
        if scope is not None:
            columns = Columns(columns, scope[columns["row"]].nonzero()[0])
        self.columns = columns
        self.guests = guests_of(request, queues, columns)
        self.ends = np.where(columns["leaving"] | self.guests, -math.inf, columns["gone_by"])
        self._ages = np.minimum(np.maximum(now - columns["started"], 0), OLD_AGE)
        is_service = np.isnan(self.ends) | ((self.ends == math.inf) & (self._ages == OLD_AGE))
        self.will_end: Mask = (columns["row"] >= 0) & ~is_service & ~overdue(columns, policy, now)
        """The bookings that are expected to end at all: no services, and no stuck pods."""
        self._open = self.will_end.copy()
        self._taken: list[int] = []
        self._predicts = request.terms.order is Order.LEARNED
        self._left = np.full(self.ends.size if self._predicts else 0, math.nan)

    def candidates(self, on: Mask) -> PricedEntries:
        """The bookings that end soonest or, where no limit tells, are likeliest to."""
        return self._priced((self._open & on[self.columns["row"]]).nonzero()[0])

    def _priced(self, entries: Ints) -> PricedEntries:
        ends = self.ends[entries]
        cost = self._ages[entries].astype(np.int64)
        unknown = ends == math.inf
        if self._predicts:
            cost[unknown] = self._time_left(entries[unknown])
        else:  # The fewest and youngest.
            cost += _COST_OF_AN_UNKNOWN * unknown
        tier = np.minimum(np.maximum(ends, -_UNKNOWN), _UNKNOWN)
        return PricedEntries(entries, tier, cost * TIE_STEPS + self.columns["tie"][entries])

    def _time_left(self, entries: Ints) -> Floats:
        """How much longer these entries, which have no limit, are predicted to stay."""
        if (new := entries[np.isnan(self._left[entries])]).size:
            jobs, ages = self.columns["lookalikes"][new], np.maximum(self._ages[new], 1)
            lengths = self._table.likely_run_times(jobs, ages, CHANCE_OF_BEING_GONE)
            self._left[new] = np.minimum(np.maximum(lengths - ages, 1), OLD_AGE)
        return self._left[entries]

    def take(self, entries: list[int]) -> bool:
        for entry in entries:
            if self._open[entry]:
                self._open[entry] = False
                self._taken.append(entry)
                self._cluster.release(self._table.bookings[entry])
        return True

    def in_the_way_of(self, bookings: list[Booking]) -> list[int]:
        """The released bookings that were on the nodes of these new ones."""
        table, nodes = self._table, {booking.node for booking in bookings}
        return [entry for entry in self._taken if table.bookings[entry].node in nodes]

    def repelling(self, reservation: Reservation) -> list[int]:
        """The released bookings on other nodes whose pods would keep the holder off its own."""
        found, own = [], set(reservation.nodes)
        for entry in self._taken:
            booking = self._table.bookings[entry]
            keys = set() if booking.node in own else reservation.repels_pod(booking.pod)
            if keys and reservation.domains_of(keys)[booking.node.row]:
                found.append(entry)
        return found

    def only_the_earliest(self, bookings: list[Booking]) -> list[Booking]:
        """Book the gang again, counting on no pod that ends later than it has to wait."""
        cluster, batches = self._cluster, self._request.batches
        for booking in bookings:
            cluster.release(booking)
        near = in_reach(cluster, batches)[self.columns["row"]]
        in_time = self.gone_by(self._horizon(self._taken))
        others = self._priced((near & self._open & in_time).nonzero()[0])
        most = _EARLIER_SOUGHT + _SURPLUS_SOUGHT * len(bookings)
        self.take(others.entries[np.lexsort((others.cost, others.tier))[:most]].tolist())
        _, tier, cost = self._priced(np.array(self._taken, np.int64))
        order = [self._taken[index] for index in np.lexsort((cost, tier)).tolist()]
        self._taken = order.copy()

        def might_fit_with(count: int) -> bool:
            self._take_only(order, count)
            return might_fit(cluster, batches)

        def fits_with(count: int) -> bool:
            self._take_only(order, count)
            with cluster.trial():
                return place(cluster, batches) is not None

        count = bisect_left(range(len(order)), True, key=might_fit_with)
        if not fits_with(count):
            count = bisect_left(range(len(order)), True, lo=count, key=fits_with)
        self._take_only(order, count)
        return place(cluster, batches) or []

    def _take_only(self, order: list[int], count: int) -> None:
        """Have just the first `count` of these entries taken, when some other number of them is."""
        self.take(order[len(self._taken) : count])
        while len(self._taken) > count:
            entry = self._taken.pop()
            self._open[entry] = True
            self._cluster.restore(self._table.bookings[entry])

    def take_the_rest(self, bookings: list[Booking]) -> bool:
        """Take what else will be gone when these bookings have room. Returns whether any is."""
        table, needed = self._table, self.in_the_way_of(bookings)
        early = (self._open & self.gone_by(self._horizon(needed))).nonzero()[0]
        latest_first = early[np.lexsort((self.columns["row"][early], -self.ends[early]))]
        self.take(latest_first[: _SURPLUS_SOUGHT * len(bookings)].tolist())
        for tenant in {tenant_of(table.bookings[entry].pod) for entry in needed}:
            self.take(list(table.span(tenant)))
        return len(self._taken) > len(needed)

    def leave_room_by(self, time: float) -> bool:
        """Whether the gang will surely have room by then, as far as counting can tell."""
        cluster, (batch, *others) = self._cluster, self._request.batches
        shape = batch.shape
        if others or shape.share or shape.claims or shape.ports:
            return False
        if not is_countable(batch) or any(spread.required for spread in shape.spreads):
            return False
        table, gone = cluster.table, self.gone_by(time).nonzero()[0]
        rows = narrow(usable(cluster, batch).nonzero()[0], repulsion_checks(cluster, batch))

        def supply(resource: str) -> Ints:
            freed = amounts(self.columns, resource)[gone]
            by_row = np.bincount(self.columns["row"][gone], freed, table.size).astype(np.int64)
            left: Ints = table.column(NodeState.balance, resource)[rows] + by_row[rows]
            return np.maximum(left, 0)

        most = np.minimum(table.free(PODS)[rows], batch.footprint.most_per_node(table, rows))
        needs = needs_of(cluster, batch).items()
        slots = count_slots(most, ((supply(resource), need) for resource, need in needs))
        return most_pods(cluster, batch, rows[slots > 0], slots[slots > 0]) >= len(batch.pods)

    def gone_by(self, time: float) -> Mask:
        """The bookings that will have ended by then. Guests go only if evicted, so not those."""
        return self.will_end & ~self.guests & (self.ends <= time)

    def timing(self, needed: list[int], among: Mask, part: float) -> Timing:
        """The timing of a reservation that counts on the `needed` entries.

        The gang competes with the entries `among`, and needs `part` of their room.
        """
        now, horizon = self._now, self._horizon(needed)
        unknown = np.array(needed, np.int64)[self.ends[needed] == math.inf]
        exits = self.columns["gone_by"][needed][~self.guests[needed]]
        last = float(exits[exits < math.inf].max()) if (exits < math.inf).any() else math.inf
        lapses = last + max(self._policy.repair_deadline, 1)
        if needed and not unknown.size:
            return Timing(max(now, horizon), horizon, lapses=lapses)
        created, started = self._request.position.created, self.columns["started"][unknown]
        lapses = min(lapses, float(started.min(initial=math.inf)) + OLD_AGE + 1)
        if self._predicts:
            counted = unknown[started <= created + LONGEST_PUT_OFF]
            if not (left := float(self._time_left(counted).max(initial=0))):
                return Timing(math.inf, horizon, lapses=lapses)
            review = now + max(left / 2, SHORTEST_REVIEW)
            return Timing(math.inf, horizon, lapses=min(lapses, review), predicted=now + left)
        ages = self._ages[among & self.will_end]
        patience = _PATIENCE_IN_AGES * min(1, 2 * part) ** 2 * ages.sum() / max(ages.size, 1)
        patience = round(min(max(patience, _SHORTEST_PATIENCE), _LONGEST_PATIENCE))
        if (firm_from := created + patience) <= now:
            firm_from = -math.inf
        return Timing(math.inf, horizon, firm_from, lapses)

    def _horizon(self, needed: list[int]) -> float:
        ends = self.ends[needed]
        return float(ends[ends < math.inf].max(initial=-math.inf))
