"""Choose the victims for a gang: a complete placement, and the pods without which there is none."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster, Fence
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import BookingTable, Columns, amounts
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.placement.pools import Pools
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.choice import Choice, Plan, Victim
from gangline.engine.preemption.disruptions import Disruptions
from gangline.engine.preemption.parties import Preemptor
from gangline.engine.preemption.policy import PreemptionPolicy, has_ground
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import charge_of
from gangline.engine.work import MILLISECOND, Work
from gangline.model.policy import Policy
from gangline.model.quantity import GPU

# A choice that has failed is made again without some of its victims. Each try costs in proportion
# to the cluster, so the number of tries is this many bookings divided by the cluster's.
_BOOKINGS_RETRIED = 1_000
_MOST_RETRIES = 64
# However small the cluster, a plan that has taken this long makes no choice again.
_STEPS_FOR_RETRIES = 150 * MILLISECOND

# How many of a plan's victims are checked for whom they would evict in their turn.
_VICTIMS_FOLLOWED = 3


class _Retries(NamedTuple):
    """How often one plan may make a choice again."""

    most: int
    work: Work
    until: int

    def allow(self, made: int) -> bool:
        """Whether another choice may follow this many."""
        return not made or (made <= self.most and self.work.steps < self.until)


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
    rules_for: Callable[[Preemptor], PreemptionPolicy] = PreemptionPolicy

    def plan(
        self,
        request: Request,
        fence_for: Callable[[tuple[str, ...]], Fence | None],
        outstayed: Collection[str],
        *,
        holds_reservation: bool,
    ) -> tuple[Plan | None, float]:
        """The cheapest plan found. `fence_for` gives the room that the gang must keep off."""
        retry = math.inf
        if self.budgets:  # A search would run into one spent budget after another.
            columns = self.booking_table.read([request.pool.scarce])
            if not self._frees_enough(request, columns, columns["row"] >= 0):
                return None, retry
        retries = self._retries()
        for barred in _models_to_bar(request):
            # The least work lost may take more jobs than a budget or the rate limit allows.
            for fewest_jobs in (False, True):
                preemptor = self._preemptor(request, barred, holds_reservation)
                with self.cluster.fenced(fence_for(barred)):
                    plan, was_refused = self._choose(
                        preemptor, outstayed, retries, fewest_jobs=fewest_jobs
                    )
                retry = min(retry, preemptor.retry)
                if plan and self.rate_limit.allows(plan.jobs_evicted, self.clock.now):
                    return plan, retry
                if plan:
                    retry = min(retry, self.rate_limit.next_opening())
                elif not (was_refused and self.budgets):
                    break
        return None, retry

    def is_worth_a_try(self, request: Request, *, holds_reservation: bool) -> tuple[bool, float]:
        """Whether the gang's standing has changed, or enough room could be had somewhere."""
        if request.position.step is Step.REPAIR:
            return True, math.inf  # Few gangs are damaged, and each has a deadline.
        if request.is_within_guarantee != request.profile.within_guarantee:
            return True, math.inf
        if not has_ground(self.census, request):
            return False, math.inf
        columns, retry = self.booking_table.read([GPU, request.pool.scarce]), math.inf
        for barred in _models_to_bar(request):
            preemptor = self._preemptor(request, barred, holds_reservation)
            chosen = self.rules_for(preemptor).candidates(columns)
            retry = min(retry, preemptor.retry)
            if chosen.any() and self._frees_enough(request, columns, chosen):
                return True, retry
        return False, retry

    def _frees_enough(self, request: Request, columns: Columns, chosen: Mask) -> bool:
        """Whether the pool could have enough of its scarce resource if these entries went."""
        scarce, rows, mask = request.pool.scarce, columns["row"], self.pools.mask(request.pool)
        free = np.maximum(self.cluster.table.column(NodeState.balance, scarce)[mask], 0).sum()
        going = (chosen | columns["leaving"]) & (rows >= 0) & mask[rows]
        disruptions = Disruptions(self.budgets, self.booking_table)
        freed = disruptions.most_freed(columns, going, amounts(columns, scarce))
        return bool(free + freed >= request.scarce_amount)

    def _retries(self) -> _Retries:
        most = min(_BOOKINGS_RETRIED // max(len(self.ledger.bookings), 1), _MOST_RETRIES)
        return _Retries(most, self.cluster.work, self.cluster.work.steps + _STEPS_FOR_RETRIES)

    def _choose(
        self,
        preemptor: Preemptor,
        outstayed: Collection[str],
        retries: _Retries,
        *,
        fewest_jobs: bool,
    ) -> tuple[Plan | None, bool]:
        """A plan, and whether any candidate was found to be protected."""
        new_choice = partial(
            Choice,
            self.booking_table,
            self.ledger,
            self.budgets,
            self.rules_for(preemptor),
            outstayed=outstayed,
            fewest_jobs=fewest_jobs,
        )
        best, was_refused = _best_of(new_choice, retries)
        batches = preemptor.request.batches
        # The estimates know only of resources, so they may have missed victims of a lower tier.
        is_rough = was_refused or len(batches) > 1 or batches[0].has_neighbour_rules
        for made in count() if is_rough or batches[0].shape.ports else ():
            if not (best and best.tier and retries.allow(made)):
                break
            if not (lower := _best_of(partial(new_choice, below_tier=best.tier), retries)[0]):
                break
            best = lower
        if best and (instead := self._victims_of_victims(preemptor.request, best)):
            others = set(range(len(self.booking_table.bookings))) - instead
            best = new_choice(passed_over=others).run() or best
        return best, was_refused

    def _victims_of_victims(self, request: Request, plan: Plan) -> set[int]:
        """If a victim would evict in turn: its victims, and the plan's others, as entries."""
        taken = {entry for victim in plan.victims for entry in victim.entries}
        # A gang's minimum comes after its elastic pods, and is what the gang would ask for first.
        last = {victim.gang: victim for victim in plan.victims if victim.gang and victim.ground}
        with _carried_out(request, plan):
            for gang, victim in list(last.items())[-_VICTIMS_FOLLOWED:]:
                # Only waiting pods have their spread constraints counted.
                shapes = {booking.pod.remade().shape for booking in victim.bookings}
                with self.cluster.pod_index.retaining(shapes):
                    second = self._reply_of(gang, victim, taken)
                if second:
                    own = {e for each in plan.victims if each.gang is gang for e in each.entries}
                    return (taken - own) | second
        return set()

    def _reply_of(self, gang: GangState, victim: Victim, gone: set[int]) -> set[int]:
        """The entries that a victim would evict, to run again once the `gone` entries have."""
        pods, position = [each.pod.remade() for each in victim.bookings], gang.position(Step.START)
        if not victim.whole:
            position = position._replace(negative_priority=-gang.priorities()(pods[0]))
        request = Request.of(self.cluster, position, gang.terms, pods, starts=victim.whole)
        if not has_ground(self.census, request, unrationed=True):
            return set()
        stores = self.booking_table, self.ledger, self.budgets
        for barred in _models_to_bar(request):
            rules = self.rules_for(self._preemptor(request, barred, is_holder=False))
            choice = Choice(
                *stores, rules, outstayed=(), passed_over=(), gone=gone, fewest_jobs=False
            )
            with self.cluster.fenced(Fence.barring(self.cluster.table, barred)):
                if plan := choice.run():
                    return plan.entries
        return set()

    def _preemptor(self, request: Request, barred: tuple[str, ...], is_holder: bool) -> Preemptor:
        now = self.clock.now
        return Preemptor(request, barred, is_holder, self.queues, self.census, self.policy, now)


@contextmanager
def _carried_out(request: Request, plan: Plan) -> Iterator[None]:
    """For a moment, let the cluster and the accounts be as the plan will leave them."""
    cluster = request.cluster
    changes = [(request.user_account, charge_of(plan.bookings), 1, False)]
    for victim in plan.victims:
        if victim.gang:
            changes.append(
                (victim.gang.terms.user_account, dict(victim.charge), -1, not victim.ground)
            )
    with cluster.trial():
        for booking in (booking for victim in plan.victims for booking in victim.bookings):
            cluster.release(booking)
        for booking in plan.bookings:
            cluster.restore(booking)
        for account, charge, sign, leaving in changes:
            account.add(charge, sign, leaving=leaving)
        try:
            yield
        finally:
            for account, charge, sign, leaving in changes:
                account.add(charge, -sign, leaving=leaving)


def _best_of(new_choice: Callable[..., Choice], retries: _Retries) -> tuple[Plan | None, bool]:
    """Make a choice, and again without some of its victims if it fails or stops an elastic gang.

    A queue or a gang can spare only so much, and a greedy choice may spend that on the wrong pods.
    """
    best, was_refused = None, False
    to_try, tried = deque([frozenset[int]()]), set[frozenset[int]]()
    while to_try and retries.allow(len(tried)):
        if (passed_over := to_try.popleft()) in tried:
            continue
        tried.add(passed_over)
        choice = new_choice(passed_over=passed_over)
        plan = choice.run()
        was_refused |= choice.was_refused
        if plan and (not best or plan.is_part_of(best)):
            best = plan
        if plan:
            doubtful = plan.shed_in_vain()
        else:
            chosen = (*choice.victims, *choice.put_back)
            each = [victim.entries for victim in chosen if victim.ground and choice.was_crowded_out]
            doubtful = [list(chain.from_iterable(each)), *each]
        to_try.extend(passed_over.union(entries) for entries in doubtful)
    return best, was_refused


def _models_to_bar(request: Request) -> list[tuple[str, ...]]:
    """The sets of GPU models to plan without. Keeping to a guarantee and to quota comes first."""
    capped = request.verdict().barred
    bars = [each for avoided in request.models_to_avoid() for each in (avoided + capped, avoided)]
    distinct = dict.fromkeys(tuple(sorted(set(each))) for each in (*bars, capped, ()))
    return list(filter(request.can_avoid, distinct))
