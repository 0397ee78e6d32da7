"""Whom a gang may evict, and on what ground.

Each ground is one subclass of `Rule`, listed in `RULES`. A victim never has a ground to take its
room back: priority and fair share leave every guarantee whole, and fair share neither evicts a
higher priority nor leaves the preemptor's queue with the larger share. A gang that has forfeited
its room has no grounds at all.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Floats, Mask
from gangline.engine.gangs.booking_table import Columns, amounts
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.node_costs import needs_of
from gangline.engine.preemption.parties import Preemptor, QueueBounds, Target
from gangline.engine.quota.account import Account
from gangline.engine.quota.entitlement import NOTHING, of_running, resource_of
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.model.policy import Ground
from gangline.model.quantity import GPU, PODS
from gangline.model.quota import JOBS

# Past usage fades with time, so a gang that it held back retries after this part of a half-life.
_DRIFT = 1 / 24
# A gang's age is by the API server's clock, and a start is by ours.
_CLOCK_SLACK = 60.0


class Permit(NamedTuple):
    """Permission to evict a victim."""

    withheld: frozenset[str] = frozenset()
    """The victim's resources that the preemptor has no right to, and so must fit without."""


_OUTRIGHT = Permit()


class Rule(ABC):
    """One ground for eviction, as it applies to one preemptor."""

    ground: ClassVar[Ground]
    is_rationed: ClassVar[bool] = False
    """Whether the ground is so common that searches for victims on it are rate-limited."""
    heeds_min_run_time: ClassVar[bool] = True
    """Whether a victim is safe for the minimum run time of its queue."""
    heeds_reach: ClassVar[bool] = True
    """Whether a victim is safe outside the part of the tree that the preemptor's queue names."""

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor = preemptor

    @staticmethod
    @abstractmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        """Whether any gang of this queue and priority could evict on this ground. Be quick."""

    @classmethod
    def is_plausible(cls, census: Census, request: Request) -> bool:
        """Whether this request could evict on this ground. Be quick here too."""
        return cls.is_open_to(census, request.terms.account, request.position.priority)

    def has_candidates(self) -> bool:
        """False if `candidates` would surely let nothing through, and so need not be asked."""
        return True

    @abstractmethod
    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        """A quick filter over all bookings. It must let through all that `allows` would."""

    @abstractmethod
    def allows(self, target: Target) -> Permit | None:
        """The exact test, for one victim, with the accounts as the plan has left them so far."""

    def default_min_run_time(self, yields_share: Mask | bool) -> Floats | float:
        """How long a victim is safe from this ground, if its queue does not say."""
        return 0.0


class ForfeitRule(Rule):
    """Any gang evicts one that has forfeited its room, whatever their guarantees and priorities."""

    heeds_reach = False

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return bool(census.forfeited)

    @classmethod
    def is_plausible(cls, census: Census, request: Request) -> bool:
        return bool(census.forfeited)

    def has_candidates(self) -> bool:
        return bool(self.preemptor.census.forfeited)

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        return columns["forfeit"]

    def allows(self, target: Target) -> Permit | None:
        return _OUTRIGHT if target.gang.terms.forfeit is self.ground else None


class IdleGpusRule(ForfeitRule):
    """The victim has left its GPUs idle for longer than its queue allows."""

    ground = Ground.IDLE


class SpentBudgetRule(ForfeitRule):
    """The victim was started on idle GPUs after its budget had been spent."""

    ground = Ground.BUDGET


class ReservationRule(Rule):
    """The holder of a reservation evicts the guests that were let onto its nodes."""

    ground = Ground.RESERVATION
    heeds_min_run_time = heeds_reach = False

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return False  # A holder is woken when only guests are in its way, and not before.

    def has_candidates(self) -> bool:
        return self.preemptor.holds_reservation and self.preemptor.census.has_preemptible

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        return guests_of(self.preemptor.request, self.preemptor.queues, columns)

    def allows(self, target: Target) -> Permit | None:
        request, victim = self.preemptor.request, target.gang
        is_our_guest = (
            self.preemptor.holds_reservation
            and victim.terms.preemptible
            and target.run.guest
            and target.run.started >= request.position.created - _CLOCK_SLACK
            and victim.spec.priority <= self.preemptor.priority
            and not _is_shielded_from(request.user_account, victim.terms.account)
        )
        return _OUTRIGHT if is_our_guest else None


class GuaranteeRule(Rule):
    """A gang takes back what it is entitled to, by the rule in `quota/entitlement.py`."""

    ground = Ground.GUARANTEE

    @cached_property
    def _meters(self) -> set[str]:
        charges, barred = self.preemptor.request.charge_on_each_model, self.preemptor.barred
        return {meter for model, each in charges if model not in barred for meter in each}

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return any(
            account.staying(meter) < amount
            for account in queue.path
            for meter, amount in account.guarantee.items()
        )

    @classmethod
    def is_plausible(cls, census: Census, request: Request) -> bool:
        return request.is_entitled

    def has_candidates(self) -> bool:
        return any(map(self.preemptor.entitlement, self.preemptor.request.user_account.path))

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        entitlement = self.preemptor.entitlement
        is_open = bounds.by_queue(lambda ours, _: math.inf if entitlement(ours) else -1)
        in_full = entitlement(self.preemptor.request.user_account.path[-1])
        if in_full.kinds:  # A general guarantee is then no defence.
            return bounds.within(is_open, columns)
        # The last victim may take a borrower below its guarantee, so any excess will do.
        chosen = bounds.within(
            np.where(bounds.excess > 0, is_open, np.minimum(is_open, 0)), columns
        )
        if in_full.resources - {GPU}:
            chosen |= bounds.within(is_open, columns) & self._has_gpus_enough(columns, chosen)
        return chosen

    def allows(self, target: Target) -> Permit | None:
        highest = self.preemptor.priority + self.preemptor.reach.reclaim_margin
        return (
            self.by_entitlement(target)
            if target.is_reclaimable and target.priority <= highest
            else None
        )

    def by_entitlement(self, target: Target) -> Permit | None:
        """What the two sides' guarantees say, whatever else protects the target."""
        if not target.ours or not (ours := self.preemptor.entitlement(target.ours)):
            return None
        theirs = of_running(target.theirs, target.charge, ours)
        if theirs.is_within and self.preemptor.request.terms.is_in_cycle:
            return None
        if not (theirs.kinds - ours.kinds).isdisjoint(self._meters):
            return None  # The gang would borrow a model that is guaranteed to the target.
        held = set(map(resource_of, target.charge))
        gained = {resource for resource in held if ours.gains_from(theirs, resource)}
        if gained == held:
            return _OUTRIGHT
        wanted = set(map(resource_of, self.preemptor.request.charge)) - {PODS, JOBS}
        return Permit(frozenset(held - gained)) if gained & wanted else None

    def _has_gpus_enough(self, columns: Columns, borrowed: Mask) -> Mask:
        """The entries on nodes where free and borrowed GPUs would do for one of the gang's pods.

        Only there can it help to take other resources from a job that is entitled to its GPUs.
        """
        cluster, rows = self.preemptor.request.cluster, columns["row"]
        least = min(needs_of(cluster, each).get(GPU, 0) for each in self.preemptor.request.batches)
        going = (
            borrowed | columns["leaving"] | (columns["priority"] < self.preemptor.priority)
        ) & (rows >= 0)
        freed = np.bincount(rows[going], amounts(columns, GPU)[going], cluster.table.size)
        is_enough: Mask = (
            np.maximum(cluster.table.column(NodeState.balance, GPU), 0) + freed >= least
        )
        return is_enough.take(rows)


class PriorityRule(Rule):
    """A higher priority evicts a lower one, unless another queue needs it for its guarantee."""

    ground = Ground.PRIORITY

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return census.lowest_priority < priority

    def has_candidates(self) -> bool:
        return self.preemptor.census.lowest_priority < self.preemptor.priority

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        most = bounds.by_queue(lambda *_: math.inf, in_own_queue=math.inf)
        is_lower: Mask = columns["priority"] < self.preemptor.priority
        is_lower &= columns["elastic"] | (columns["started"] < self.preemptor.request.passed_since)
        return is_lower & bounds.within(np.minimum(most, bounds.excess), columns)

    def allows(self, target: Target) -> Permit | None:
        reach = self.preemptor.reach
        if target.priority >= self.preemptor.priority or target.was_let_ahead:
            return None
        if target.is_in_own_queue:
            return _OUTRIGHT if reach.own_queue else None
        return _if_beyond_guarantee(target) if target.priority <= reach.highest_elsewhere else None


class FairShareRule(Rule):
    """A queue with the smaller share evicts preemptible gangs of one with a larger."""

    ground = Ground.FAIR_SHARE
    is_rationed = True

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        self._comes_before: dict[Account, bool] = {}
        self._shares: dict[Account, tuple[int, int]] = {}

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return census.has_preemptible_outside(queue)

    def default_min_run_time(self, yields_share: Mask | bool) -> Floats | float:
        return np.where(yields_share, 0.0, self.preemptor.policy.min_run_time)

    def has_candidates(self) -> bool:
        return self.preemptor.census.has_preemptible

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        most = np.minimum(bounds.by_queue(self._gpus_owed), bounds.excess)
        is_willing: Mask = columns["preemptible"] | columns["yields_share"]
        is_willing &= columns["priority"] <= self.preemptor.priority
        return is_willing & bounds.within(most, columns)

    def allows(self, target: Target) -> Permit | None:
        terms, ours = target.gang.terms, target.ours
        is_willing = terms.preemptible or terms.account.queue.yields_share
        if not (ours and is_willing and target.is_reclaimable) or target.was_let_ahead:
            return None
        theirs = target.theirs[-1]
        if target.priority > self.preemptor.priority or not self._is_owed(ours, theirs):
            return None
        is_fair = self._share_with_gang(ours) <= theirs.share(target.charge, -1)
        return _if_beyond_guarantee(target) if is_fair else None

    def _share_with_gang(self, ours: Account) -> int:
        """Our share once the gang runs. It is compared with that of every sibling."""
        if self._shares.get(ours, (-1, 0))[0] != ours.edits:
            self._shares[ours] = ours.edits, ours.share(self.preemptor.request.charge)
        return self._shares[ours][1]

    def _gpus_owed(self, ours: Account, theirs: Account) -> float:
        if not self._is_owed(ours, theirs):
            return -1
        return theirs.gpus_above(self._share_with_gang(ours))

    def _is_owed(self, ours: Account, theirs: Account) -> bool:
        preemptor = self.preemptor
        if self._share_with_gang(ours) >= theirs.share({}):
            return False
        if theirs.queue.yields_share:
            return ours.queue.priority >= theirs.queue.priority
        # Past usage counts too, or a gang would evict one that fair share had just put first.
        if theirs not in self._comes_before:
            own, other = ours.share_key(), theirs.share_key()
            is_level = own.negative_priority == other.negative_priority
            is_before = (
                own.share < other.share
                if is_level
                else own.negative_priority < other.negative_priority
            )
            self._comes_before[theirs] = is_before
            if is_level and not is_before:
                preemptor.retry_at(preemptor.now + _DRIFT * preemptor.policy.half_life)
        return self._comes_before[theirs]


RULES: list[type[Rule]] = [
    IdleGpusRule,
    SpentBudgetRule,
    ReservationRule,
    GuaranteeRule,
    PriorityRule,
    FairShareRule,
]
"""The grounds, strongest first. A victim is told the first that applies."""


def guests_of(request: Request, queues: Queues, columns: Columns) -> Mask:
    """The bookings that were let onto reserved nodes while this gang waited, as its guests."""
    position = request.position
    guests: Mask = columns["guest"] & (Ground.RESERVATION in request.terms.grounds)
    if not np.count_nonzero(guests):
        return guests
    guests &= (columns["row"] >= 0) & (columns["priority"] <= position.priority)
    guests &= columns["started"] >= position.created - _CLOCK_SLACK
    accounts = list(queues.accounts.values())
    for number in np.unique(columns["queue"][guests]).tolist():
        if _is_shielded_from(request.user_account, accounts[number]):
            guests &= columns["queue"] != number
    return guests


def _if_beyond_guarantee(target: Target) -> Permit | None:
    withheld = target.beyond_guarantee
    return None if withheld is None else Permit(withheld)


def _is_shielded_from(holder: Account, guest: Account) -> bool:
    """Whether a guest has come to be within its guarantee, and so would only take the room back."""
    apart = (account for account in guest.path if account not in holder.path)
    return any(of_running([each], {GPU: 1, **each.guarantee}, NOTHING).is_within for each in apart)
