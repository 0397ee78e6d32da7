"""Choose the victims for a gang: a complete placement, and the pods without which there is none."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster, Fence
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.gangs.booking_table import TIE_STEPS, BookingTable
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.placement.pools import Pools
from gangline.engine.placement.search import place
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.disruption_budgets import DisruptionBudgets, Disruptions
from gangline.engine.preemption.node_costs import PricedEntries
from gangline.engine.preemption.parties import Preemptor
from gangline.engine.preemption.policy import PreemptionPolicy, has_ground, overdue
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.preemption.reprieve import Fit
from gangline.engine.preemption.search import clear
from gangline.engine.quota.request import Request, shortfalls
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import charge_of
from gangline.model.policy import Ground, Policy
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS, MILLI, Charge

# Victims' tiers, after the pods that are leaving anyway. Every priority fits between two of them.
_ELASTIC, _GUEST, _WHOLE = 2.0**34, 2.0**35, 2.0**36
_PRICED_BY = (GPU, "victim_gpus", "started", "tie", "elastic", "guest", "leaving", "priority")


@dataclass(slots=True, eq=False)
class Victim:
    """What goes together: a gang's minimum, one of its elastic pods, or pods that are leaving."""

    gang: GangState | None
    """None for a pod of another scheduler, which is only ever waited for."""
    entries: list[int]
    bookings: list[Booking]
    charge: Charge
    whole: bool
    """Whether the gang cannot run on without these pods."""
    ground: Ground | None = None
    """The ground on which the pods are evicted, or None if they are leaving anyway."""


class Plan(NamedTuple):
    """A way to make room for a gang."""

    victims: list[Victim]
    bookings: list[Booking]
    """Where the gang's pods would go. The cluster does not have these bookings."""

    @property
    def jobs_evicted(self) -> int:
        return len({victim.gang for victim in self.victims if victim.ground})


@dataclass(frozen=True)
class VictimPlanner:
    """Plans preemptions, and changes nothing.

    Each method also returns the time at which it might have another answer, though nothing changes.
    """

    cluster: Cluster
    ledger: Ledger
    booking_table: BookingTable
    pools: Pools
    queues: Queues
    census: Census
    budgets: DisruptionBudgets
    rate_limit: EvictionRateLimit
    policy: Policy
    clock: Clock

    def plan(
        self,
        request: Request,
        fence_for: Callable[[tuple[str, ...]], Fence | None],
        outstayed: Collection[str],
        *,
        holds_reservation: bool,
    ) -> tuple[Plan | None, float]:
        """The cheapest plan found. `fence_for` gives the room that the gang must keep off."""
        capped, uncovered, retry = request.verdict().barred, request.uncovered, math.inf
        # Keep to the models that are guaranteed, and to those that have quota left, if that works.
        bars = dict.fromkeys((uncovered + capped, uncovered, capped, ()))
        for barred in filter(request.can_avoid, bars):
            # The least work lost may take more jobs than a budget or the rate limit allows.
            for fewest_jobs in (False, True):
                preemptor = self._preemptor(request, barred, holds_reservation)
                choice = _Choice(self, preemptor, outstayed, fewest_jobs=fewest_jobs)
                with self.cluster.fenced(fence_for(barred)):
                    plan = choice.run()
                retry = min(retry, preemptor.retry)
                if plan and self.rate_limit.allows(plan.jobs_evicted, self.clock.now):
                    return plan, retry
                if plan:
                    retry = min(retry, self.rate_limit.next_opening())
                elif not choice.was_refused:
                    break
        return None, retry

    def is_worth_a_try(self, request: Request, *, holds_reservation: bool) -> tuple[bool, float]:
        """Whether the gang's standing has changed, or enough GPUs could be had somewhere."""
        if request.is_within_guarantee != request.profile.within_guarantee:
            return True, math.inf
        if not has_ground(self.census, request):
            return False, math.inf
        preemptor = self._preemptor(request, request.uncovered, holds_reservation)
        columns = self.booking_table.read()
        chosen = PreemptionPolicy(preemptor).candidates(columns)
        if not chosen.any():
            return False, preemptor.retry
        rows, mask = columns["row"], self.pools.mask(request.pool)
        taken = columns[GPU][(chosen | columns["leaving"]) & (rows >= 0) & mask[rows]].sum()
        free = self.cluster.table.column(NodeState.free_gpu_milli)[mask].sum()
        return bool(taken + free >= request.charge.get(GPU, 0)), preemptor.retry

    def _preemptor(self, request: Request, barred: tuple[str, ...], is_holder: bool) -> Preemptor:
        now = self.clock.now
        return Preemptor(request, barred, is_holder, self.queues, self.census, self.policy, now)


class _Choice:
    """One try at a plan: take victims until the gang fits, and then reprieve all that can stay."""

    def __init__(
        self,
        planner: VictimPlanner,
        preemptor: Preemptor,
        outstayed: Collection[str],
        *,
        fewest_jobs: bool,
    ) -> None:
        self.columns = planner.booking_table.read()
        self.was_refused = False
        """Whether a candidate turned out to be protected."""
        self._cluster, self._table = planner.cluster, planner.booking_table
        self._gangs, self._now = planner.ledger.gangs, preemptor.now
        self._request, self._policy = preemptor.request, PreemptionPolicy(preemptor)
        self._outstayed, self._fewest_jobs = outstayed, fewest_jobs
        self._disruptions = Disruptions(planner.budgets, planner.ledger)
        self._victims: dict[Victim, None] = {}
        is_stuck = self.columns["leaving"] & overdue(self.columns, planner.policy, self._now)
        self._open = (self.columns["row"] >= 0) & ~is_stuck
        """The bookings that have been neither chosen as victims nor found to be protected."""
        self._taken: set[int] = set()

    def run(self) -> Plan | None:
        cluster, request = self._cluster, self._request
        try:
            with cluster.trial():
                if not self._make_quota(request.charge):
                    return None
                if (bookings := clear(cluster, request.batches, self)) is None:
                    return None
                for booking in bookings:
                    cluster.release(booking)
                charge = {**request.charge, **charge_of(bookings)}
                if not self._make_quota(charge):
                    return None
                self._reprieve(bookings, charge)
                final = place(cluster, request.batches)
                if final is None or shortfalls(request.user_account, charge_of(final)):
                    return None
                return Plan(list(self._victims), final)
        finally:
            for victim in self._victims:
                self._charge(victim, 1)

    def candidates(self) -> PricedEntries:
        chosen = (self._policy.candidates(self.columns) | self.columns["leaving"]) & self._open
        return self._priced(chosen.nonzero()[0])

    def take(self, entries: list[int]) -> bool:
        taken: list[Victim] = []
        for entry in entries:
            if entry not in self._taken and not self._take_entry(entry, taken):
                for victim in taken:
                    self._put_back(victim)
                    self._open[victim.entries] = True
                self._open[entry], self.was_refused = False, True
                return False
        return True

    def _take_entry(self, entry: int, taken: list[Victim]) -> bool:
        """Remove the victims that go with an entry, and add each to `taken`, until one may not."""
        if not self._open[entry]:
            return False
        for victim in self._victims_at(entry):
            if not self._may_go(victim):
                self._open[victim.entries] = False
                return False
            self._remove(victim)
            taken.append(victim)
        return True

    def _priced(self, entries: Ints) -> PricedEntries:
        """Price bookings by the work lost, spread over those of a gang's GPUs that are of use."""
        columns = {name: self.columns[name][entries] for name in _PRICED_BY}
        wanted = max(self._request.charge.get(GPU, 0), 1)
        gpus, size = np.maximum(columns[GPU], 1), np.maximum(columns["victim_gpus"], 1)
        age = 1 + np.clip(self._now - columns["started"], 0, None)
        whole_loss = MILLI if self._fewest_jobs else age * size / MILLI
        lost = whole_loss * np.minimum(gpus, wanted) / np.minimum(size, wanted)
        cost = np.minimum(np.ceil(lost), 2**36).astype(np.int64) * TIE_STEPS + columns["tie"]
        kind = np.where(columns["elastic"], _ELASTIC, np.where(columns["guest"], _GUEST, _WHOLE))
        tier = np.where(columns["leaving"], 0, kind + columns["priority"])
        return PricedEntries(entries, tier, cost)

    def _victims_at(self, entry: int) -> list[Victim]:
        """The victims that go if this entry does. A gang's minimum takes its elastic pods along."""
        key = self._table.bookings[entry].pod.gang
        gang = self._gangs[key] if key else None
        leaving, elastic = self.columns["leaving"], self.columns["elastic"]
        if not key or (elastic[entry] and not leaving[entry]):
            return [self._victim(gang, [entry], whole=False)]
        span = [each for each in self._table.span(key) if leaving[each] == leaving[entry]]
        if leaving[entry] or len(span) == 1:
            return [self._victim(gang, span, whole=not leaving[entry])]
        core = self._victim(gang, [each for each in span if not elastic[each]], whole=True)
        extras = [each for each in span if elastic[each] and each not in self._taken]
        return [core, *(self._victim(gang, [each], whole=False) for each in extras)]

    def _victim(self, gang: GangState | None, entries: list[int], *, whole: bool) -> Victim:
        bookings = [self._table.bookings[entry] for entry in entries]
        charge = charge_of(bookings) if gang else {}
        return Victim(gang, entries, bookings, charge | {JOBS: 1} if whole else charge, whole)

    def _may_go(self, victim: Victim) -> bool:
        pods = [booking.pod for booking in victim.bookings]
        if self.columns["leaving"][victim.entries[0]]:
            return not any(pod.uid in self._outstayed for pod in pods)
        assert victim.gang
        victim.ground = self._policy.ground(victim.gang, victim.charge)
        return bool(victim.ground) and self._disruptions.allow(pods)

    def _remove(self, victim: Victim) -> None:
        self._victims[victim] = None
        self._taken.update(victim.entries)
        for entry, booking in zip(victim.entries, victim.bookings, strict=True):
            self._open[entry] = False
            self._cluster.release(booking)
        self._charge(victim, -1)

    def _put_back(self, victim: Victim) -> None:
        del self._victims[victim]
        self._taken.difference_update(victim.entries)
        for booking in victim.bookings:
            self._cluster.restore(booking)
        self._charge(victim, 1)

    def _charge(self, victim: Victim, sign: int) -> None:
        if victim.gang:
            victim.gang.terms.user_account.add(victim.charge, sign, leaving=not victim.ground)
        if victim.ground:
            self._disruptions.spend((booking.pod for booking in victim.bookings), -sign)

    def _make_quota(self, charge: Charge) -> bool:
        """Take victims under each limit that has no room for the charge, until it has."""
        user_account = self._request.user_account
        for account, meter, amount in shortfalls(user_account, charge):
            found = self.candidates()
            found = found.where(self._table.charged_to(account, self.columns)[found.entries])
            for entry in found.entries[np.lexsort((found.cost, found.tier))].tolist():
                if user_account.headroom(meter)[0] >= amount:
                    break
                if meter == JOBS or meter in charge_of([self._table.bookings[entry]]):
                    self.take([entry])
        return not shortfalls(user_account, charge)

    def _dearest_first(self, nodes: set[NodeState]) -> list[Victim]:
        """The victims in order of reprieve. In a tier, any that are off these nodes come first."""
        firsts = np.array([victim.entries[0] for victim in self._victims], np.int64)
        _, tiers, costs = self._priced(firsts)
        prices = {}
        for victim, tier, cost in zip(self._victims, tiers.tolist(), costs.tolist(), strict=True):
            is_elsewhere = nodes.isdisjoint(booking.node for booking in victim.bookings)
            prices[victim] = tier, is_elsewhere, cost, victim.bookings[0].pod.uid
        return sorted(prices, key=prices.__getitem__, reverse=True)

    def _reprieve(self, bookings: list[Booking], charge: Charge) -> None:
        """Put back every victim that the gang can do without."""
        account = self._request.user_account
        fit = Fit(self._cluster, self._request.batches)
        stopped: set[GangState | None] = set()
        for victim in self._dearest_first({booking.node for booking in bookings}):
            if victim.ground and victim.gang in stopped:
                continue
            if fit.try_with(victim.bookings):
                self._charge(victim, 1)
                if not (account.limited and shortfalls(account, charge)):
                    del self._victims[victim]
                    continue
                self._charge(victim, -1)
                fit.drop(victim.bookings)
            if victim.whole:
                stopped.add(victim.gang)
