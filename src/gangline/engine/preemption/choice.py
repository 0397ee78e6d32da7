"""One try at choosing victims: take the cheapest until the gang fits, then spare all others."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.gangs.booking_table import TIE_STEPS, BookingTable, size_of_request
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.members import Likeness, likeness
from gangline.engine.placement.search import place
from gangline.engine.preemption.disruptions import Disruptions
from gangline.engine.preemption.node_costs import PricedEntries, resources_of
from gangline.engine.preemption.parties import Target
from gangline.engine.preemption.policy import PreemptionPolicy, overdue
from gangline.engine.preemption.reprieve import Fit
from gangline.engine.preemption.search import clear
from gangline.engine.quota.entitlement import resource_of
from gangline.engine.quota.request import shortfalls
from gangline.engine.quota.usage import charge_of, uncharged
from gangline.model import replace
from gangline.model.facts import GangKey
from gangline.model.policy import Ground
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS, MILLI, Charge
from gangline.model.shape import intern

# A victim's tier is a sum of these, and each outweighs all that follow it.
_STAYING, _LAST_RESORT, _EVICTS_IN_TURN, _PRIORITY = 2.0**46, 2.0**43, 2.0**40, 4.0
_WHOLE, _GUEST, _KEPT_IF_POSSIBLE = 3.0, 2.0, 1.0

_ORDERS_TRIED = 3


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
    withheld: frozenset[str] = frozenset()
    """The resources that the preemptor may not take from these pods."""
    remnants: list[Booking] = field(default_factory=list)
    """The bookings that keep the `withheld` resources from the preemptor while it plans."""


class Plan(NamedTuple):
    """A way to make room for a gang."""

    victims: list[Victim]
    bookings: list[Booking]
    """Where the gang's pods would go. The cluster does not have these bookings."""
    tier: float
    """The tier of the dearest victim, whatever its size."""

    @property
    def jobs_evicted(self) -> int:
        return len({victim.gang for victim in self.victims if victim.ground})

    @property
    def entries(self) -> set[int]:
        return {entry for victim in self.victims if victim.ground for entry in victim.entries}

    def is_part_of(self, other: "Plan") -> bool:
        """Whether this plan evicts only some of the pods that the other does."""
        return self.entries < other.entries

    def shed_in_vain(self) -> list[list[int]]:
        """The elastic pods of gangs that are stopped whole. Others might have done instead."""
        stopped = {victim.gang for victim in self.victims if victim.whole}
        sheds = [v for v in self.victims if v.ground and not v.whole and v.gang in stopped]
        used = {booking.node for booking in self.bookings}
        elsewhere = [v.entries[0] for v in sheds if v.bookings[0].node not in used]
        return [each for each in (elsewhere, [v.entries[0] for v in sheds]) if each]


class Choice:
    """Chooses victims in a trial, and leaves the cluster and the accounts as it found them."""

    def __init__(
        self,
        table: BookingTable,
        ledger: Ledger,
        budgets: DisruptionBudgets,
        policy: PreemptionPolicy,
        *,
        outstayed: Collection[str],
        passed_over: Collection[int],
        fewest_jobs: bool,
        below_tier: float = math.inf,
        gone: Collection[int] = (),
    ) -> None:
        """`outstayed` pods are not waited for. `passed_over` entries are not chosen.

        The `gone` entries are those whose bookings the caller's own trial has released.
        """
        self._policy, self._preemptor = policy, policy.preemptor
        request = self._request = policy.preemptor.request
        self._cluster, self._table, self._gangs = request.cluster, table, ledger.gangs
        self.columns = table.read(resources_of(request.cluster, request.batches))
        self.was_refused = False
        """Whether a candidate turned out to be protected, in whole or in part."""
        self.was_crowded_out = False
        """Whether that may have been only because other victims had been chosen before it."""
        self.victims: dict[Victim, None] = {}
        self.put_back: list[Victim] = []
        """The victims that were chosen along with one that was then refused."""
        self._outstayed, self._fewest_jobs = outstayed, fewest_jobs
        self._below_tier = below_tier
        self._evicts_in_turn = policy.would_evict_in_turn(self.columns)
        self._disruptions = Disruptions(budgets, table)
        is_late = overdue(self.columns, self._preemptor.policy, self._preemptor.now)
        self._open = (self.columns["row"] >= 0) & ~(self.columns["leaving"] & is_late)
        """The bookings that have not been ruled out as victims."""
        self._open[list(passed_over)] = False
        if budgets:
            self._open &= ~self._disruptions.forbidden(self.columns)
        self._is_taken = np.zeros_like(self._open)
        self._is_taken[list(gone)] = True
        self._spares: dict[GangKey, Counter[Likeness]] = {}
        """How many more pods each gang could lose and still run."""
        self._candidates: Mask | None = None

    def run(self) -> Plan | None:
        cluster, request = self._cluster, self._request
        try:
            with cluster.trial():
                if not self._make_quota(request.charge):
                    return None
                if not (cleared := clear(cluster, request.batches, self)):
                    return None
                for booking in cleared.bookings:
                    cluster.release(booking)
                charge = {**request.charge, **request.charge_with(cleared.bookings)}
                if not self._make_quota(charge):
                    return None
                at_hand = self._reprieve(cleared.bookings, charge)
                has_less_room = self._leave_nothing_to_reclaim()
                final = place(cluster, request.batches)
                if final is None and at_hand and not has_less_room:
                    final = at_hand  # The search for an arrangement is bounded, and missed this.
                    for booking in final:
                        cluster.restore(booking)
                # The pods may have gone to other GPU models this time.
                if final is None or not self._make_quota(request.charge_with(final)):
                    return None
                firsts = np.array([victim.entries[0] for victim in self.victims], np.int64)
                tier = float(self._priced(firsts).tier.max(initial=0))
                return Plan(list(self.victims), final, tier - tier % _PRIORITY)
        finally:
            for victim in self.victims:
                self._charge(victim, 1)

    def candidates(self, on: Mask) -> PricedEntries:
        return self._candidates_among(on[self.columns["row"]])

    def _candidates_among(self, entries: Mask) -> PricedEntries:
        if self._candidates is None:
            self._candidates = self._policy.candidates(self.columns) | self.columns["leaving"]
        found = self._priced(
            (entries & self._candidates & self._open & ~self._is_taken).nonzero()[0]
        )
        return found.where(found.tier < self._below_tier) if self._below_tier < math.inf else found

    def take(self, entries: list[int]) -> bool:
        taken: list[Victim] = []
        for entry in entries:
            if not self._is_taken[entry] and not self._take_entry(entry, taken):
                for victim in reversed(taken):
                    self._put_back(victim)
                self.put_back += taken
                self._open[entry], self.was_refused = False, True
                return False
        return True

    def _take_entry(self, entry: int, taken: list[Victim]) -> bool:
        """Remove the victims that go with an entry, and add each to `taken`, until one may not."""
        if not self._open[entry]:
            return False
        for victim in self._victims_at(entry):
            if not self._may_go(victim):
                was_spare = victim.whole and self.columns["elastic"][entry]  # Until others went.
                self.was_crowded_out = bool(
                    self.was_crowded_out or was_spare or self._may_go_alone(victim)
                )
                return False
            self._remove(victim)
            taken.append(victim)
        return True

    def _priced(self, entries: Ints) -> PricedEntries:
        """Price bookings by the work lost, spread over those of a gang's GPUs that are of use."""

        def column(name: str) -> NDArray[Any]:
            return self.columns[name][entries]

        wanted = max(self._size_wanted, 1)
        own, size = np.maximum(column("size"), 1), np.maximum(column("victim_size"), 1)
        age = 1 + np.maximum(self._preemptor.now - column("started"), 0)
        whole_loss = MILLI if self._fewest_jobs else age * size / MILLI
        lost = whole_loss * np.minimum(own, wanted) / np.minimum(size, wanted)
        cost = np.minimum(np.ceil(lost), 2**36).astype(np.int64) * TIE_STEPS + column("tie")
        of_whole = np.where(column("guest"), _GUEST, _WHOLE)
        tier = np.where(column("elastic"), _KEPT_IF_POSSIBLE * column("kept_if_possible"), of_whole)
        tier += _STAYING + _LAST_RESORT * column("last_resort") + _PRIORITY * column("priority")
        tier += _EVICTS_IN_TURN * self._evicts_in_turn[entries]
        if self._preemptor.census.forfeited:
            tier -= _STAYING / 2 * column("forfeit")
        return PricedEntries(entries, np.where(column("leaving"), 0, tier), cost)

    @cached_property
    def _size_wanted(self) -> int:
        return size_of_request(self._request)

    def _victims_at(self, entry: int) -> Iterator[Victim]:
        """The victims that go if this entry does. A gang's minimum goes after its elastic pods."""
        key, leaving = self._table.bookings[entry].pod.gang, self.columns["leaving"]
        gang = self._gangs[key] if key else None
        if not gang or (not leaving[entry] and self._is_spare(gang, entry)):
            yield self._victim(gang, [entry], whole=False)
            return
        span = [each for each in self._table.span(gang.key) if leaving[each] == leaving[entry]]
        if not leaving[entry]:
            for each in sorted(span, key=self.columns["kept_if_possible"].__getitem__):
                if each != entry and not self._is_taken[each] and self._is_spare(gang, each):
                    yield self._victim(gang, [each], whole=False)
        rest = [each for each in span if not self._is_taken[each]]
        yield self._victim(gang, rest, whole=not leaving[entry])

    def _is_spare(self, gang: GangState, entry: int) -> bool:
        if not self.columns["elastic"][entry]:
            return False
        if gang.key not in self._spares:
            self._spares[gang.key] = gang.members.spares(gang.spec)
        return self._spares[gang.key][self._likeness(gang, entry)] > 0

    def _likeness(self, gang: GangState, entry: int) -> Likeness:
        return likeness(gang.members.placed[self._table.bookings[entry].pod.uid])

    def _victim(self, gang: GangState | None, entries: list[int], *, whole: bool) -> Victim:
        bookings = [self._table.bookings[entry] for entry in entries]
        charge = charge_of(bookings) if gang else {}
        return Victim(gang, entries, bookings, charge | {JOBS: 1} if whole else charge, whole)

    def _may_go(self, victim: Victim) -> bool:
        self._cluster.work.judge()
        pods = [booking.pod for booking in victim.bookings]
        if self.columns["leaving"][victim.entries[0]]:
            return not any(pod.uid in self._outstayed for pod in pods)
        if not self._judge(victim) and not self._judge_before_another(victim):
            return False
        return self._disruptions.allow(pods)

    def _may_go_alone(self, victim: Victim) -> bool:
        """Whether there would be a ground for the victim if no other had been chosen."""
        others = [each for each in self.victims if each.ground]
        if not others or self.columns["leaving"][victim.entries[0]]:
            return False
        with self._charged(others, 1):
            return self._judge(victim)

    def _judge(self, victim: Victim) -> bool:
        """Whether there is a ground to evict the victim. If so, it is recorded."""
        gang = victim.gang
        if not (gang and gang.run) or gang.key == self._request.key:
            return False
        if judgement := self._policy.judge(self._target(gang, victim)):
            victim.ground, (victim.withheld,) = judgement
        return bool(judgement)

    def _target(self, gang: GangState, victim: Victim) -> Target:
        own = int(self.columns["priority"][victim.entries[0]])
        priority = gang.spec.priority if victim.whole else own
        return Target(self._preemptor, gang, victim.charge, priority, whole=victim.whole)

    def _leave_nothing_to_reclaim(self) -> bool:
        """Withhold what a victim could take back once the others have gone. Says if any could."""
        evicted = {v: v.gang for v in self.victims if v.gang and v.ground}
        if len(evicted) < 2 or not any(g.terms.account.has_guarantee for g in evicted.values()):
            return False
        bills = [(gang.terms.user_account, victim.charge) for victim, gang in evicted.items()]
        with self._charged(evicted, 1), uncharged(bills):  # As the evictions will leave it.
            more = {v: self._target(g, v).could_reclaim - v.withheld for v, g in evicted.items()}
        for victim in filter(more.__getitem__, evicted):
            with self._charged([victim], 1):
                self._withhold(victim, victim.withheld | more[victim])
        return any(more.values())

    def _judge_before_another(self, victim: Victim) -> bool:
        """Judge the victim as if it had been chosen before the last one from its part of the tree.

        Only a queue's last victim may take it below its guarantee, so the order matters. A gang's
        minimum is also judged as if it went before all of its own elastic pods.
        """
        assert victim.gang
        top = victim.gang.terms.account.path[-2]
        earlier = (v for v in reversed(self.victims) if v.gang and v.ground)
        related = [v for v in earlier if v.gang and v.gang.terms.account.path[-2] is top]
        if any(self._judge_before(victim, [other]) for other in related[:_ORDERS_TRIED]):
            return True
        own = [each for each in reversed(related) if each.gang is victim.gang]
        return victim.whole and len(own) > 1 and self._judge_before(victim, own)

    def _judge_before(self, victim: Victim, others: list[Victim]) -> bool:
        """Whether there is a ground for the victim, and after it for each of the others."""
        with self._charged(others, 1), ExitStack() as gone:
            if not self._judge(victim):
                return False
            for last, other in pairwise([victim, *others]):
                gone.enter_context(self._charged([last], -1))
                ground, withheld = other.ground, other.withheld
                try:
                    if not (self._judge(other) and other.withheld <= withheld):
                        return False
                finally:
                    other.ground, other.withheld = ground, withheld
        return True

    def _remove(self, victim: Victim) -> None:
        self.victims[victim] = None
        self._charge(victim, -1)  # At once, since `run` charges each of `victims` again.
        self._is_taken[victim.entries] = True
        self._count_spare(victim, -1)
        for booking in victim.bookings:
            self._cluster.release(booking)
        if victim.withheld:
            self._withhold(victim, victim.withheld)

    def _put_back(self, victim: Victim) -> None:
        del self.victims[victim]
        self._charge(victim, 1)
        self._is_taken[victim.entries] = False
        self._count_spare(victim, 1)
        for remnant in victim.remnants:
            self._cluster.release(remnant)
        for booking in victim.bookings:
            self._cluster.restore(booking)

    def _count_spare(self, victim: Victim, change: int) -> None:
        if victim.gang and victim.ground and not victim.whole:
            self._spares[victim.gang.key][self._likeness(victim.gang, victim.entries[0])] += change

    def _withhold(self, victim: Victim, resources: frozenset[str]) -> None:
        for remnant in victim.remnants:
            self._cluster.release(remnant)
        victim.withheld, self.was_refused = resources, True
        self.was_crowded_out |= len(self.victims) > 1
        victim.remnants = [self._book_remnant(each, resources) for each in victim.bookings]

    def _book_remnant(self, booking: Booking, withheld: frozenset[str]) -> Booking:
        shape = booking.pod.shape
        requests = tuple(each for each in shape.requests if resource_of(each[0]) in withheld)
        if GPU in withheld:
            pod = replace(booking.pod, shape=intern(replace(shape, requests=requests)))
            return self._cluster.book(pod, booking.node, booking.devices, booking.grants)
        shape = intern(replace(shape, requests=requests, share=None, claims=None))
        return self._cluster.book(replace(booking.pod, shape=shape), booking.node, ())

    @contextmanager
    def _charged(self, victims: Collection[Victim], sign: int) -> Iterator[None]:
        """For a moment, count the victims as staying or, with a `sign` of -1, as gone."""
        for victim in victims:
            self._charge(victim, sign)
        try:
            yield
        finally:
            for victim in victims:
                self._charge(victim, -sign)

    def _charge(self, victim: Victim, sign: int) -> None:
        if victim.gang:
            charge = victim.charge
            if victim.withheld:
                charge = {m: n for m, n in charge.items() if resource_of(m) not in victim.withheld}
            victim.gang.terms.user_account.add(charge, sign, leaving=not victim.ground)
        if victim.ground:
            self._disruptions.spend((booking.pod for booking in victim.bookings), -sign)

    def _make_quota(self, charge: Charge) -> bool:
        """Take victims under each limit that has no room for the charge, until it has."""
        user_account = self._request.user_account
        for account, meter, amount in shortfalls(user_account, charge):
            found = self._candidates_among(self._table.charged_to(account, self.columns))
            for entry in found.entries[np.lexsort((found.cost, found.tier))].tolist():
                if user_account.headroom(meter)[0] >= amount:
                    break
                if meter == JOBS or meter in charge_of([self._table.bookings[entry]]):
                    self.take([entry])
        return not shortfalls(user_account, charge)

    def _dearest_first(self, nodes: set[NodeState]) -> list[Victim]:
        """The victims in order of reprieve. In a tier, any that are off these nodes come first."""
        firsts = np.array([victim.entries[0] for victim in self.victims], np.int64)
        _, tiers, costs = self._priced(firsts)
        prices = {}
        for victim, tier, cost in zip(self.victims, tiers.tolist(), costs.tolist(), strict=True):
            if victim.whole and victim.gang and victim.gang.key in self._spares:
                # The first pod may have been priced as one that could go alone.
                tier = tier - tier % _PRIORITY + _WHOLE
            is_elsewhere = nodes.isdisjoint(booking.node for booking in victim.bookings)
            prices[victim] = tier, is_elsewhere, cost, victim.bookings[0].pod.uid
        return sorted(prices, key=prices.__getitem__, reverse=True)

    def _reprieve(self, bookings: list[Booking], charge: Charge) -> list[Booking]:
        """Put back every victim that the gang can do without. Returns `Fit`'s last placement."""
        fit = Fit(self._cluster, self._request.batches, bookings)
        nodes = {booking.node for booking in bookings}
        self._spare(self._dearest_first(nodes), fit, charge)
        if fit.has_reopened:
            self._spare(self._dearest_first(nodes), fit, charge)
        return fit.close()

    def _spare(self, order: list[Victim], fit: Fit, charge: Charge) -> None:
        account = self._request.user_account
        stopped: set[GangState | None] = set()
        whole = {victim.gang: victim for victim in order if victim.whole}
        # A gang's elastic pods can stay only if its minimum does, so that is settled first.
        firsts = (each for v in order for each in (whole.get(v.gang, v) if v.ground else v, v))
        for victim in dict.fromkeys(firsts):
            if victim.ground and victim.gang in stopped:
                continue
            if fit.try_with(victim.bookings, victim.remnants):
                self._charge(victim, 1)
                if not (account.limited and shortfalls(account, charge)):
                    del self.victims[victim]
                    continue
                self._charge(victim, -1)
                fit.undo()
            if victim.whole:
                stopped.add(victim.gang)
