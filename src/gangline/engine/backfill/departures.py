"""Which running pods a reservation may count on, and when they will be gone."""

import math

import numpy as np

from gangline.engine.backfill.reservation import Timing
from gangline.engine.cluster.node import Booking, tenant_of
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import TIE_STEPS
from gangline.engine.preemption.grounds import guests_of, overdue
from gangline.engine.preemption.node_costs import PricedEntries
from gangline.engine.quota.request import Request
from gangline.engine.state import EngineState

_DAY = 86400.0

# Nodes that wait for jobs with no limit may idle for days, and the more of them the longer. So such
# a reservation binds only once its gang has waited this many times the running pods' mean age, and
# far less if it needs a small part of the pool. docs/performance.md has the evidence.
_PATIENCE_IN_AGES = 12
_SHORTEST_PATIENCE = 10.0
_LONGEST_PATIENCE = 4 * _DAY

# A job with no limit that has run this long is taken for a service.
_OLD_AGE = 30 * _DAY

_UNKNOWN = 1e15
_COST_OF_AN_UNKNOWN = 2**31

# How many pods that will be gone anyway are looked at, for each pod of the gang.
_SURPLUS_SOUGHT = 8


class Departures:
    def __init__(self, context: EngineState, request: Request, scope: Mask | None = None) -> None:
        """With a `scope` of nodes it gives candidates faster, but cannot take them."""
        self._context, self._request = context, request
        roster = context.roster.read()
        if scope is not None:
            near = scope[roster["row"]].nonzero()[0]
            roster = {name: column[near] for name, column in roster.items()}
        self.roster = roster
        self.guests = guests_of(context, request, roster)
        self.ends = np.where(roster["leaving"] | self.guests, -math.inf, roster["gone_by"])
        self._ages = np.clip(context.now - roster["started"], 0, _OLD_AGE)
        is_service = np.isnan(self.ends) | ((self.ends == math.inf) & (self._ages == _OLD_AGE))
        self.mortal: Mask = (roster["row"] >= 0) & ~is_service & ~overdue(context, roster)
        self._open = self.mortal.copy()
        self._taken: list[int] = []

    def candidates(self) -> PricedEntries:
        """The soonest first. Where no limit tells, the fewest and then the youngest."""
        entries = self._open.nonzero()[0]
        ends = self.ends[entries]
        cost = _COST_OF_AN_UNKNOWN * (ends == math.inf) + self._ages[entries].astype(np.int64)
        tier = np.clip(ends, -_UNKNOWN, _UNKNOWN)
        return PricedEntries(entries, tier, cost * TIE_STEPS + self.roster["tie"][entries])

    def take(self, entries: list[int]) -> bool:
        for entry in entries:
            if self._open[entry]:
                self._open[entry] = False
                self._taken.append(entry)
                self._context.cluster.release(self._context.roster.bookings[entry])
        return True

    def in_the_way_of(self, bookings: list[Booking]) -> list[int]:
        roster, hosts = self._context.roster, {booking.host for booking in bookings}
        return [entry for entry in self._taken if roster.bookings[entry].host in hosts]

    def take_the_rest(self, bookings: list[Booking]) -> bool:
        """Take what else will be gone when these bookings have room. Returns whether anything."""
        roster, needed = self._context.roster, self.in_the_way_of(bookings)
        early = (self._open & self.gone_by(self._horizon(needed))).nonzero()[0]
        latest_first = early[np.lexsort((self.roster["row"][early], -self.ends[early]))]
        self.take(latest_first[: _SURPLUS_SOUGHT * len(bookings)].tolist())
        for tenant in {tenant_of(roster.bookings[entry].pod) for entry in needed}:
            self.take(list(roster.span(tenant)))
        return len(self._taken) > len(needed)

    def gone_by(self, time: float) -> Mask:
        """Guests are not counted, since they go only if they must."""
        return self.mortal & ~self.guests & (self.ends <= time)

    def timing(self, needed: list[int], among: Mask, part: float) -> Timing:
        """The gang competes with the entries `among`, and needs `part` of their room."""
        now, horizon = self._context.now, self._horizon(needed)
        unknown = np.array(needed, np.int64)[self.ends[needed] == math.inf]
        exits = self.roster["gone_by"][needed][~self.guests[needed]]
        last = float(exits[exits < math.inf].max()) if (exits < math.inf).any() else math.inf
        lapses = last + max(self._context.policy.repair_deadline, 1)
        if needed and not unknown.size:
            return Timing(max(now, horizon), horizon, lapses=lapses)
        ages = self._ages[among & self.mortal]
        patience = _PATIENCE_IN_AGES * min(1, 2 * part) ** 2 * ages.sum() / max(ages.size, 1)
        patience = round(min(max(patience, _SHORTEST_PATIENCE), _LONGEST_PATIENCE))
        if (firm_from := self._request.position.created + patience) <= now:
            firm_from = -math.inf
        if unknown.size:
            lapses = min(lapses, float(self.roster["started"][unknown].min()) + _OLD_AGE + 1)
        return Timing(math.inf, horizon, firm_from, lapses)

    def _horizon(self, needed: list[int]) -> float:
        ends = self.ends[needed]
        return float(ends[ends < math.inf].max(initial=-math.inf))
