"""What keeps a waiting gang from evicting. Each answer is proved by a plan without it."""

import dataclasses
from functools import partial

from gangline.engine.backfill.book import Reservations
from gangline.engine.changes import Changes
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Timer
from gangline.engine.preemption.choice import Plan, Victim
from gangline.engine.preemption.grounds import GuaranteeRule, Permit
from gangline.engine.preemption.parties import Target
from gangline.engine.preemption.policy import PreemptionPolicy, has_ground
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.preemption.victims import VictimPlanner
from gangline.engine.quota.account import fork
from gangline.engine.quota.request import Request
from gangline.model.explanation import Restraint
from gangline.model.policy import Ground
from gangline.model.queue_rules import AllowedProtection


class _NothingProtects(PreemptionPolicy):
    """Lets a gang evict whatever its guarantee entitles it to, protected or not."""

    def candidates(self, columns: Columns) -> Mask:
        own = self.preemptor.request.terms.account.number
        others: Mask = (columns["row"] >= 0) & (columns["queue"] >= 0) & (columns["queue"] != own)
        return others

    def judge(self, target: Target) -> tuple[Ground, Permit] | None:
        permit = GuaranteeRule(self.preemptor).by_entitlement(target)
        return (Ground.GUARANTEE, permit) if permit else None


@dataclasses.dataclass(frozen=True)
class Restraints:
    """Plans for one gang with limits and protections lifted."""

    planner: VictimPlanner
    reservations: Reservations
    gang: GangState
    request: Request

    def limit(self) -> Restraint | None:
        """The disruption budget or the hourly ceiling, if that alone is in the way."""
        planner, lenient = self.planner, {}
        if not has_ground(planner.census, self.request):
            return None
        if planner.budgets:
            no_budgets = DisruptionBudgets(Changes())
            lenient[Restraint.BUDGET] = dataclasses.replace(planner, budgets=no_budgets)
        if planner.policy.evictions_per_hour is not None:
            no_limit = EvictionRateLimit(None)
            lenient[Restraint.CEILING] = dataclasses.replace(planner, rate_limit=no_limit)
        if not lenient or self._plan(planner):
            return None
        return next((restraint for restraint in lenient if self._plan(lenient[restraint])), None)

    def of_guarantee(self) -> tuple[Restraint | None, dict[GangState, Restraint]]:
        """Why a gang within its guarantee does not get it, or else the borrowers that are safe."""
        unlimited = dataclasses.replace(
            self.planner,
            budgets=DisruptionBudgets(Changes()),
            rate_limit=EvictionRateLimit(None),
            rules_for=_NothingProtects,
        )
        if not (plan := self._plan(unlimited)):
            return Restraint.NOT_BORROWED, {}
        if not plan.jobs_evicted:
            return None, {}
        if Ground.GUARANTEE not in self.request.terms.grounds:
            is_off = not self.planner.policy.eviction
            return Restraint.NO_EVICTION if is_off else Restraint.NEVER_PREEMPTS, {}
        found = ((v.gang, self._protection(v)) for v in plan.victims if v.ground)
        return None, {gang: restraint for gang, restraint in found if gang and restraint}

    def _protection(self, victim: Victim) -> Restraint | None:
        gang, now, request = victim.gang, self.planner.clock.now, self.request
        assert gang and gang.run
        terms = gang.terms
        if gang.asks_protection(whole=victim.whole) and terms.protection is AllowedProtection.ANY:
            replicas = (booking.pod.replica for booking in victim.bookings)
            is_replica = any(each and each.is_protected for each in replicas)
            return Restraint.PROTECTED_REPLICA if is_replica else Restraint.NOT_PREEMPTIBLE
        if not all(a.queue.reclaimable for a in fork(request.user_account, terms.user_account)[1]):
            return Restraint.NOT_RECLAIMABLE
        reach = request.terms.account.queue.reach
        is_too_high = gang.spec.priority > request.position.priority + reach.reclaim_margin
        if is_too_high or not reach.includes(account.name for account in terms.account.path):
            return Restraint.OUT_OF_REACH
        if now < gang.run.started + (terms.min_run_time or 0):
            return Restraint.TOO_YOUNG
        if now < gang.timer(Timer.STOP_REFUSED):
            return Restraint.STOP_REFUSED
        return None

    def _plan(self, planner: VictimPlanner) -> Plan | None:
        request, reservations = self.request, self.reservations
        barring = reservations.barring(request, planner.clock.now)
        fence_for = partial(reservations.fence_for, request, barring)
        is_holder = bool(reservations.nodes_of(request.key))
        return planner.plan(request, fence_for, self.gang.outstayed, holds_reservation=is_holder)[0]
