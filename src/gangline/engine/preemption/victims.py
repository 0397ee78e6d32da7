"""Plan an eviction: a complete placement, and the victims without which there is none."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gangline.engine.backfill.reservation import Reservation
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.gangs.booking_table import TIE_STEPS
from gangline.engine.gangs.gang import GangState
from gangline.engine.placement.search import place
from gangline.engine.preemption.disruption_budgets import Disruptions
from gangline.engine.preemption.grounds import PreemptionPolicy, has_ground, overdue
from gangline.engine.preemption.node_costs import PricedEntries
from gangline.engine.preemption.reprieve import Fit
from gangline.engine.preemption.search import clear
from gangline.engine.quota.request import Request, shortfalls
from gangline.engine.quota.usage import charge_of
from gangline.engine.state import EngineState
from gangline.model.policy import Ground
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS, MILLI, Charge

# Victims' tiers, after the pods that are leaving anyway. Every priority fits between two of them.
_ELASTIC, _GUEST, _WHOLE = 2.0**34, 2.0**35, 2.0**36


@dataclass(slots=True, eq=False)
class Victim:
    """What goes together: a gang's minimum, one of its elastic pods, or pods that are leaving."""

    state: GangState | None
    entries: list[int]
    bookings: list[Booking]
    charge: Charge
    whole: bool
    ground: Ground | None = None
    """None if they are leaving anyway."""


class Plan(NamedTuple):
    victims: list[Victim]
    bookings: list[Booking]
    """Where the gang would go. They are not booked."""


def plan(
    context: EngineState, state: GangState, request: Request, respected: list[Reservation]
) -> Plan | None:
    capped, uncovered = request.verdict().barred, request.uncovered
    # Keep to the models that are guaranteed, and to those that have quota left, if that works.
    for barred in dict.fromkeys((uncovered + capped, uncovered, capped, ())):
        # The least work lost may take more jobs than a budget, a guarantee or the ceiling allows.
        for fewest in (False, True) if request.can_avoid(barred) else ():
            planner = _Planner(context, request, barred, state.outstayed, fewest)
            with context.cluster.fenced(context.reservations.fence(respected, barred)):
                found = planner.run()
            context.retries.retry_at(planner.policy.retry)
            if found and context.rate_limit.allows(_jobs(found), context.now):
                return found
            if found:
                context.retries.retry_at(context.rate_limit.next_opening())
            elif not planner.was_refused:
                break
    return None


def is_worth_a_try(context: EngineState, request: Request) -> bool:
    """Whether it has gained rank, or as many GPUs could be had as it needs, wherever they are."""
    if request.is_within_guarantee != request.profile.covered:
        return True
    if not has_ground(context, request):
        return False
    policy, roster = PreemptionPolicy(context, request, request.uncovered), context.roster.read()
    chosen = policy.candidates(roster)
    context.retries.retry_at(policy.retry)
    if not chosen.any():
        return False
    rows, mask = roster["row"], context.pools.mask(request.pool)
    taken = roster[GPU][(chosen | roster["leaving"]) & (rows >= 0) & mask[rows]].sum()
    free = context.cluster.table.column(NodeState.free_gpu_milli)[mask].sum()
    return bool(taken + free >= request.charge.get(GPU, 0))


def _jobs(found: Plan) -> int:
    return len({victim.state for victim in found.victims if victim.ground})


class _Planner:
    def __init__(
        self,
        context: EngineState,
        request: Request,
        barred: tuple[str, ...],
        stuck: set[str],
        fewest: bool,
    ) -> None:
        self.policy = PreemptionPolicy(context, request, barred)
        self.roster = context.roster.read()
        self._context, self._cluster, self._request = context, context.cluster, request
        self._stuck, self._fewest = stuck, fewest
        self.was_refused = False
        self._disruptions = Disruptions(context.budgets, context.ledger)
        self._victims: dict[Victim, None] = {}
        is_stuck = self.roster["leaving"] & overdue(context, self.roster)
        self._open = (self.roster["row"] >= 0) & ~is_stuck
        """The entries that have been neither taken nor refused."""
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
                self._spare(bookings, charge)
                final = place(cluster, request.batches)
                if final is None or shortfalls(request.user_account, charge_of(final)):
                    return None
                return Plan(list(self._victims), final)
        finally:
            for victim in self._victims:
                self._charge(victim, 1)

    def candidates(self) -> PricedEntries:
        chosen = (self.policy.candidates(self.roster) | self.roster["leaving"]) & self._open
        return self._priced(chosen.nonzero()[0])

    def take(self, entries: list[int]) -> bool:
        taken: list[Victim] = []
        for entry in entries:
            if entry in self._taken:
                continue
            for victim in self._victims_at(entry) if self._open[entry] else [None]:
                if victim and self._may_go(victim):
                    self._remove(victim)
                    taken.append(victim)
                    continue
                for each in taken:
                    self._put_back(each)
                    self._open[each.entries] = True
                self._open[victim.entries if victim else entry] = False
                self._open[entry], self.was_refused = False, True
                return False
        return True

    def _priced(self, entries: Ints) -> PricedEntries:
        """The work that would be lost, shared among as many of a gang's GPUs as can be used."""
        roster = {name: column[entries] for name, column in self.roster.items()}
        wanted = max(self._request.charge.get(GPU, 0), 1)
        elastic, gpus = roster["elastic"], np.maximum(roster[GPU], 1)
        size = np.maximum(roster["victim_gpus"], 1)
        age = 1 + np.clip(self._context.now - roster["started"], 0, None)
        whole_loss = MILLI if self._fewest else age * size / MILLI
        lost = whole_loss * np.minimum(gpus, wanted) / np.minimum(size, wanted)
        cost = np.minimum(np.ceil(lost), 2**36).astype(np.int64) * TIE_STEPS + roster["tie"]
        kind = np.where(elastic, _ELASTIC, np.where(roster["guest"], _GUEST, _WHOLE))
        tier = np.where(roster["leaving"], 0, kind + roster["priority"])
        return PricedEntries(entries, tier, cost)

    def _victims_at(self, entry: int) -> list[Victim]:
        """To take a gang's minimum is to take its elastic pods first."""
        roster = self._context.roster
        key = roster.bookings[entry].pod.gang
        state = self._context.ledger.gangs[key] if key else None
        leaving = self.roster["leaving"]
        if not key or (self.roster["elastic"][entry] and not leaving[entry]):
            return [self._victim(state, [entry], whole=False)]
        span = [i for i in roster.span(key) if leaving[i] == leaving[entry]]
        if leaving[entry] or len(span) == 1:
            return [self._victim(state, span, whole=not leaving[entry])]
        elastic = self.roster["elastic"]
        extras = [[i] for i in span if elastic[i] and i not in self._taken]
        core = self._victim(state, [i for i in span if not elastic[i]], whole=True)
        return [core, *(self._victim(state, extra, whole=False) for extra in extras)]

    def _victim(self, state: GangState | None, entries: list[int], *, whole: bool) -> Victim:
        bookings = [self._context.roster.bookings[entry] for entry in entries]
        charge = charge_of(bookings) if state else {}
        return Victim(state, entries, bookings, charge | {JOBS: 1} if whole else charge, whole)

    def _may_go(self, victim: Victim) -> bool:
        if self.roster["leaving"][victim.entries[0]]:
            return not any(booking.pod.uid in self._stuck for booking in victim.bookings)
        assert victim.state
        victim.ground = self.policy.ground(victim.state, victim.charge)
        return bool(victim.ground) and self._disruptions.allow(b.pod for b in victim.bookings)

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
        if victim.state:
            victim.state.terms.user_account.add(victim.charge, sign, leaving=not victim.ground)
        if victim.ground:
            self._disruptions.spend((booking.pod for booking in victim.bookings), -sign)

    def _make_quota(self, charge: Charge) -> bool:
        user_account, accounts = self._request.user_account, self._context.queues.accounts.values()
        for account, meter, amount in shortfalls(user_account, charge):
            below = np.array([*(account in each.path for each in accounts), False])
            found = self.candidates()
            found = found.where(below[self.roster["queue"][found.entries]])
            for entry in found.entries[np.lexsort((found.cost, found.tier))].tolist():
                if user_account.headroom(meter)[0] >= amount:
                    break
                if meter == JOBS or meter in charge_of([self._context.roster.bookings[entry]]):
                    self.take([entry])
        return not shortfalls(user_account, charge)

    def _dearest_first(self, hosts: set[NodeState]) -> list[Victim]:
        """Within a tier, those that are on none of the gang's hosts come first."""
        firsts = np.array([victim.entries[0] for victim in self._victims], np.int64)
        _, tiers, costs = self._priced(firsts)
        prices = {}
        for victim, tier, cost in zip(self._victims, tiers.tolist(), costs.tolist(), strict=True):
            is_elsewhere = hosts.isdisjoint(booking.host for booking in victim.bookings)
            prices[victim] = tier, is_elsewhere, cost, victim.bookings[0].pod.uid
        return sorted(prices, key=prices.__getitem__, reverse=True)

    def _spare(self, bookings: list[Booking], charge: Charge) -> None:
        """Put back every victim that the gang can do without."""
        cluster, request = self._cluster, self._request
        limited = bool(request.user_account.limited)
        slots = Fit(cluster, request.batches)
        stopped: set[GangState | None] = set()
        for victim in self._dearest_first({booking.host for booking in bookings}):
            if victim.ground and victim.state in stopped:
                continue
            if slots.try_with(victim.bookings):
                self._charge(victim, 1)
                if not (limited and shortfalls(request.user_account, charge)):
                    del self._victims[victim]
                    continue
                self._charge(victim, -1)
                slots.drop(victim.bookings)
            if victim.whole:
                stopped.add(victim.state)
