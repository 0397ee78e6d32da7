"""Carry out a preemption: stop the victims, and hold their room for the preemptor."""

import math
from dataclasses import dataclass
from functools import partial

from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.actions.packing import Packer
from gangline.engine.backfill.book import Reservations
from gangline.engine.clock import Clock
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.preemption_retries import PreemptionRetries
from gangline.engine.pending.wakeups import WakeUps
from gangline.engine.preemption.choice import Plan, Victim
from gangline.engine.preemption.cycle_breaker import CycleBreaker
from gangline.engine.preemption.forfeits import Forfeits
from gangline.engine.preemption.policy import has_ground
from gangline.engine.preemption.victims import VictimPlanner
from gangline.engine.quota.request import Request
from gangline.model.decisions import Evict, Stop
from gangline.model.policy import Ground
from gangline.model.stops import Evicted


@dataclass(frozen=True)
class Preemption:
    """Makes room for a gang by evicting others."""

    planner: VictimPlanner
    reservations: Reservations
    retries: PreemptionRetries
    cycle_breaker: CycleBreaker
    forfeits: Forfeits
    books: Bookkeeper
    wake_ups: WakeUps
    packer: Packer
    clock: Clock

    def has_firm_ground(self, request: Request) -> bool:
        """Whether the request may have a ground for eviction that is not rate-limited."""
        return has_ground(self.planner.census, request, unrationed=True)

    def may_try(self, request: Request) -> bool:
        """Whether to search for victims now. On a rate-limited ground, this uses up a search."""
        if not has_ground(self.planner.census, request):
            return False
        if self.retries.is_backing_off(request.key, self.clock.now):
            return False
        return self.has_firm_ground(request) or self.retries.may_try(request.key)

    def plan(self, gang: GangState, request: Request) -> tuple[Plan | None, float]:
        """A plan that has victims, and when time alone may give the gang more of them."""
        self.wake_ups.commit()
        reservations, now = self.reservations, self.clock.now
        avoided = reservations.barring_or_hosting(request, now)
        work = request.cluster.work
        before = work.steps
        plan, retry = self.planner.plan(
            request,
            partial(reservations.fence_for, request, avoided),
            gang.outstayed,
            holds_reservation=bool(reservations.nodes_of(gang.key)),
        )
        if plan and plan.victims:
            return self.packer.instead_of_plan(gang, request, plan), retry
        self.retries.back_off(request.key, work.steps - before, now)
        return None, retry

    def carry_out(self, preemptor: GangState, plan: Plan) -> None:
        now = self.clock.now
        leaving = [b.pod for victim in plan.victims for b in victim.bookings if b.pod.uid]
        uids = {pod.uid for pod in leaving}
        unbound = self.books.take_back(uids)
        by_gang: dict[GangState, list[Victim]] = {}
        for victim in plan.victims:
            if victim.gang and victim.ground:
                by_gang.setdefault(victim.gang, []).append(victim)
        stops = [
            stop
            for gang in sorted(by_gang, key=lambda gang: gang.key)
            if (stop := self._stop(gang, by_gang[gang], preemptor, unbound))
        ]
        if by_gang:
            self.cycle_breaker.record(preemptor.key, [gang.key for gang in by_gang], now)
        if stops:
            self.books.decisions.append(Evict(preemptor.key, tuple(stops)))
            self.planner.rate_limit.record([now] * len(stops))
        grace = max((pod.tenure.grace for pod in leaving), default=0)
        deadline = now + grace + self.planner.policy.repair_deadline
        self.books.nominate(preemptor, plan.bookings, uids - unbound, deadline)
        self.packer.note_nomination(preemptor, plan)

    def _stop(
        self, gang: GangState, victims: list[Victim], preemptor: GangState, unbound: set[str]
    ) -> Stop | None:
        """Stop one gang's victims. There is no stop if this pass had only just placed them."""
        rival = preemptor.key.name_in(gang.key.namespace, preemptor.terms.account.name)
        reason = Evicted(rival, max(victims, key=lambda each: each.whole).ground)
        if not any(victim.whole for victim in victims):
            pods = [booking.pod for victim in victims for booking in victim.bookings]
            bound = tuple(pod for pod in pods if pod.uid not in unbound)
            return self.books.shed(gang, bound, reason) if bound else None
        if reason.ground is Ground.IDLE:
            self.forfeits.note_idle_eviction(gang)
        if gang.run:
            return self.books.stop(gang, reason)
        self.books.release_holds(gang)
        return None


class PreemptionTries:
    """The tries to preempt that one turn makes."""

    def __init__(self, preemption: Preemption, gang: GangState) -> None:
        self._preemption, self._gang = preemption, gang
        self.retry_at = math.inf
        """The earliest time at which any of the tries might have another result."""

    def plan(self, request: Request) -> Plan | None:
        plan, retry_at = self._preemption.plan(self._gang, request)
        self.retry_at = min(self.retry_at, retry_at)
        return plan

    def succeeds(self, request: Request) -> bool:
        """Preempt for the request, if there is a way to."""
        if plan := self.plan(request):
            self._preemption.carry_out(self._gang, plan)
        return bool(plan)
