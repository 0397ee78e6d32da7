"""Stopping a running gang with no preemptor: time limits, closing nodes and failed hardware."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.advance_reservations.calendar import Calendar
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.states import Timer
from gangline.engine.preemption.disruptions import Disruptions
from gangline.engine.quota.usage import charge_of
from gangline.model.blockers import Deactivated, QueueClosed
from gangline.model.facts import GangKey, Pod
from gangline.model.policy import Policy, State
from gangline.model.quota import JOBS
from gangline.model.reasons import Reason
from gangline.model.stops import Drained, Evicted, GpuFailed, Misplaced, Overran, TimeUp

RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Stopper:
    """Enforces the rules by which a gang may not run on."""

    cluster: Cluster
    ledger: Ledger
    budgets: DisruptionBudgets
    calendar: Calendar
    books: Bookkeeper
    policy: Policy
    clock: Clock

    def enforce(self, gang: GangState) -> bool:
        """Stop the gang if it may not run on. Returns whether it was stopped."""
        terms, run, now = gang.terms, gang.run, self.clock.now
        assert run
        preemptor = gang.take_unfinished_eviction()
        gang.cancel_reviews()
        if now < gang.timer(Timer.STOP_REFUSED):
            return False
        if now >= run.started + gang.time_limit:
            return self.stop(gang, TimeUp(gang.time_limit), waiting_too=True)
        if preemptor and gang.missing([], now):  # A restart has cut an eviction short.
            namespace, _, name = preemptor.partition("/")
            rival = GangKey(namespace if name else "", name).name_in(gang.key.namespace, "")
            return self.stop(gang, Evicted(rival))
        if isinstance(gang.spec.terms.refusal, Deactivated):
            return self.stop(gang, gang.spec.terms.refusal)
        if isinstance(terms.refusal, QueueClosed) and terms.refusal.state is State.DRAIN:
            may_evict = self.policy.eviction and not gang.is_protected
            is_allowed = may_evict and self._budgets_allow(gang, gang.members.placed.values())
            return is_allowed and self.stop(gang, terms.refusal)
        if reason := _failed_gpu(gang) or self._misplaced_pod(gang):
            return self.stop(gang, reason)
        return self._vacate_nodes(gang)

    def stop(self, gang: GangState, reason: Reason, *, waiting_too: bool = False) -> bool:
        self.books.decisions.append(self.books.stop(gang, reason, waiting_too=waiting_too))
        return True

    def _budgets_allow(self, gang: GangState, pods: Iterable[Pod]) -> bool:
        """Whether the disruption budgets let these pods go. If not, the gang is tried later."""
        if Disruptions(self.budgets, self.books.booking_table).allow(pods):
            return True
        gang.set_timer(Timer.DISRUPTION_BUDGET, self.clock.now + RETRY_SECONDS)
        return False

    def _misplaced_pod(self, gang: GangState) -> Misplaced | None:
        """A pod that an earlier leader bound late, into room or quota that others have."""
        accounts = gang.terms.user_account.bounds
        for uid in gang.members.take_strays():
            booking = self.ledger.bookings[uid]
            node, meters = booking.node, charge_of([booking]) | {JOBS: 1}
            if (
                any(a.used[m] > a.limits.get(m, math.inf) for a in accounts for m in meters)
                or node.is_overbooked_for(booking.pod.shape)
                or any(map(node.is_oversold, booking.devices))
            ):
                return Misplaced(booking.pod.name)
        return None

    def exits(self, gang: GangState) -> dict[Booking, tuple[float, Drained | Overran]]:
        """When, and why, pods are stopped: a grace period before their node closes to them."""
        overruns = self.calendar.overruns.get(gang.key, {})
        found: dict[Booking, tuple[float, Drained | Overran]] = {}
        for uid in sorted(gang.members.placed) if overruns or self.cluster.table.closings else ():
            booking = self.ledger.bookings[uid]
            closes, grace = booking.node.spec.closes, booking.pod.tenure.grace
            overran = overruns.get(uid)
            if overran and (begins := overran.start - self.clock.epoch) < closes:
                found[booking] = begins - grace, overran
            elif closes < math.inf:
                found[booking] = closes - grace, Drained(booking.node.name)
        return found

    def _vacate_nodes(self, gang: GangState) -> bool:
        """Stop the pods that are due to leave their nodes: alone, if they are elastic."""
        if not (exits := self.exits(gang)):
            return False
        now, members = self.clock.now, gang.members
        later = (time for time, _ in exits.values() if time > now)
        gang.set_timer(Timer.DRAIN, min(later, default=math.inf))
        if not (due := [booking for booking, (time, _) in exits.items() if time <= now]):
            return False
        reason, pods = exits[due[0]][1], tuple(each.pod for each in due)
        if not members.can_lose(gang.spec, pods):
            return self._budgets_allow(gang, members.placed.values()) and self.stop(gang, reason)
        if self._budgets_allow(gang, pods):
            self.books.decisions.append(self.books.shed(gang, pods, reason))
        return False


def _failed_gpu(gang: GangState) -> GpuFailed | None:
    """A failed card stops the whole gang, since the other ranks would hang on it."""
    names = [pod.name for pod in gang.members.placed.values() if pod.has_failed_gpu]
    return GpuFailed(min(names)) if names else None
