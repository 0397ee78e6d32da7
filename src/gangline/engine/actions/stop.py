"""Stopping a running gang for its own sake: time limits, drains and failed hardware."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.states import Timer
from gangline.engine.preemption.disruptions import Disruptions
from gangline.engine.quota.usage import charge_of
from gangline.model.facts import Pod
from gangline.model.policy import Policy, State
from gangline.model.quota import JOBS
from gangline.model.reasons import (
    Drained,
    Evicted,
    GpuFailed,
    Misplaced,
    QueueClosed,
    Reason,
    TimeUp,
)

RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Stopper:
    """Enforces the rules by which a gang may not run on."""

    cluster: Cluster
    ledger: Ledger
    budgets: DisruptionBudgets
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
            return self.stop(gang, Evicted(preemptor))
        if isinstance(terms.refusal, QueueClosed) and terms.refusal.state is State.DRAIN:
            may_evict = self.policy.eviction and not gang.is_protected
            is_allowed = may_evict and self._budgets_allow(gang, gang.members.placed.values())
            return is_allowed and self.stop(gang, terms.refusal)
        if reason := _failed_gpu(gang) or self._misplaced_pod(gang):
            return self.stop(gang, reason)
        return self._drain_nodes(gang)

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
        accounts = gang.terms.user_account.path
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

    def _drain_nodes(self, gang: GangState) -> bool:
        """Stop pods a grace period before their node closes: alone, if they are elastic."""
        if not self.cluster.table.closings:
            return False
        now, members = self.clock.now, gang.members
        bookings = [self.ledger.bookings[uid] for uid in sorted(members.placed)]
        times = {each: each.node.spec.closes - each.pod.tenure.grace for each in bookings}
        gang.set_timer(Timer.DRAIN, min((t for t in times.values() if t > now), default=math.inf))
        if not (due := [each for each in bookings if times[each] <= now]):
            return False
        reason, pods = Drained(due[0].node.name), tuple(each.pod for each in due)
        if not members.can_lose(gang.spec, pods):
            return self._budgets_allow(gang, members.placed.values()) and self.stop(gang, reason)
        if self._budgets_allow(gang, pods):
            self.books.decisions.append(self.books.shed(gang, pods, reason))
        return False


def _failed_gpu(gang: GangState) -> GpuFailed | None:
    """A failed card stops the whole gang, since the other ranks would hang on it."""
    names = [pod.name for pod in gang.members.placed.values() if pod.has_failed_gpu]
    return GpuFailed(min(names)) if names else None
