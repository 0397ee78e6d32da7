"""Whom a gang may evict, and on what ground.

Each ground is one subclass of `Rule`, listed in `RULES`. No ground undoes a stronger one: a gang
within its guarantee is safe from other queues, and fair share neither evicts a higher priority nor
leaves the preemptor's queue with the larger share.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.parties import Preemptor, QueueBounds, Target
from gangline.engine.quota.account import Account
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.model.policy import Ground
from gangline.model.quantity import GPU

# Past usage fades with time, so a gang that it held back retries after this part of a half-life.
_DRIFT = 1 / 24
# A gang's age is by the API server's clock, and a start is by ours.
_CLOCK_SLACK = 60.0


class Rule(ABC):
    """One ground for eviction, as it applies to one preemptor."""

    ground: ClassVar[Ground]
    is_rationed: ClassVar[bool] = False
    """Whether the ground is so common that searches for victims on it are rate-limited."""
    heeds_min_run_time: ClassVar[bool] = True
    """Whether a victim is safe for the minimum run time of its queue."""

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor = preemptor
        self.default_min_run_time = 0.0
        """How long a victim is safe if its queue does not say."""

    @staticmethod
    @abstractmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        """Whether any gang of this queue and priority could evict on this ground. Be quick."""

    @classmethod
    def is_plausible(cls, census: Census, request: Request) -> bool:
        """Whether this request could evict on this ground. Be quick here too."""
        return cls.is_open_to(census, request.terms.account, request.position.priority)

    @abstractmethod
    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        """A quick filter over all bookings. It must let through all that `allows` would."""

    @abstractmethod
    def allows(self, target: Target) -> bool:
        """The exact test, for one victim, with the accounts as the plan has left them so far."""


class ReservationRule(Rule):
    """The holder of a reservation evicts the guests that were let onto its nodes."""

    ground = Ground.RESERVATION
    heeds_min_run_time = False

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return False  # A holder is woken when only guests are in its way, and not before.

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        if not self.preemptor.holds_reservation:
            return np.zeros_like(columns["guest"])
        return guests_of(self.preemptor.request, self.preemptor.queues, columns)

    def allows(self, target: Target) -> bool:
        request, victim = self.preemptor.request, target.gang
        return bool(
            self.preemptor.holds_reservation
            and victim.terms.preemptible
            and target.run.guest
            and target.run.started >= request.position.created - _CLOCK_SLACK
            and victim.spec.priority <= self.preemptor.priority
            and not _is_shielded_from(request.user_account, victim.terms.account)
        )


class GuaranteeRule(Rule):
    """A gang within its queue's guarantee takes back what other queues have borrowed."""

    ground = Ground.GUARANTEE

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        request = preemptor.request
        models = {model for model in request.by_model if model not in preemptor.barred} or {""}
        # A guarantee is part of those above it, whatever its siblings have borrowed of them.
        self._covering = {
            above
            for account in request.user_account.path
            if models.issubset(request.covered_on(account))
            for above in account.path
        }

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return any(
            account.staying(meter) < amount
            for account in queue.path
            for meter, amount in account.guarantee.items()
        )

    @classmethod
    def is_plausible(cls, census: Census, request: Request) -> bool:
        return request.is_within_guarantee

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        most = bounds.by_queue(lambda ours, _: math.inf if ours in self._covering else -1)
        # The last victim may take a borrower below its guarantee, so any excess will do.
        most = np.where(bounds.excess > 0, most, np.minimum(most, 0))
        return bounds.within(most, columns)

    def allows(self, target: Target) -> bool:
        highest = self.preemptor.priority + self.preemptor.reach.reclaim_margin
        return (
            target.ours in self._covering
            and target.is_reclaimable
            and target.gang.spec.priority <= highest
            and not any(account.shields(target.charge) for account in target.theirs)
        )


class PriorityRule(Rule):
    """A higher priority evicts a lower one, unless that is within another queue's guarantee."""

    ground = Ground.PRIORITY

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return census.lowest_priority < priority

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        most = bounds.by_queue(lambda *_: math.inf, in_own_queue=math.inf)
        is_lower: Mask = columns["priority"] < self.preemptor.priority
        return is_lower & bounds.within(np.minimum(most, bounds.excess), columns)

    def allows(self, target: Target) -> bool:
        priority, reach = target.gang.spec.priority, self.preemptor.reach
        if priority >= self.preemptor.priority:
            return False
        if target.is_in_own_queue:
            return reach.own_queue
        return target.is_spare and priority <= reach.highest_elsewhere


class FairShareRule(Rule):
    """A queue with the smaller share evicts preemptible gangs of one with a larger."""

    ground = Ground.FAIR_SHARE
    is_rationed = True

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        self.default_min_run_time = preemptor.policy.min_run_time
        self._comes_before: dict[Account, bool] = {}

    @staticmethod
    def is_open_to(census: Census, queue: Account, priority: int) -> bool:
        return census.has_preemptible_outside(queue)

    def candidates(self, columns: Columns, bounds: QueueBounds) -> Mask:
        if not self.preemptor.census.has_preemptible:
            return np.zeros_like(columns["preemptible"])
        most = np.minimum(bounds.by_queue(self._gpus_owed), bounds.excess)
        is_willing: Mask = columns["preemptible"] & (columns["priority"] <= self.preemptor.priority)
        return is_willing & bounds.within(most, columns)

    def allows(self, target: Target) -> bool:
        victim, ours = target.gang, target.ours
        if not (ours and target.is_spare and target.is_reclaimable and victim.terms.preemptible):
            return False
        theirs = target.theirs[-1]
        if victim.spec.priority > self.preemptor.priority or not self._is_owed(ours, theirs):
            return False
        return ours.share(self.preemptor.request.charge) <= theirs.share(target.charge, -1)

    def _gpus_owed(self, ours: Account, theirs: Account) -> float:
        if not self._is_owed(ours, theirs):
            return -1
        return theirs.gpus_above(ours.share(self.preemptor.request.charge))

    def _is_owed(self, ours: Account, theirs: Account) -> bool:
        preemptor = self.preemptor
        if ours.share(preemptor.request.charge) >= theirs.share({}):
            return False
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


RULES: list[type[Rule]] = [ReservationRule, GuaranteeRule, PriorityRule, FairShareRule]
"""The grounds, strongest first. A victim is told the first that applies."""


def guests_of(request: Request, queues: Queues, columns: Columns) -> Mask:
    """The bookings that were let onto reserved nodes while this gang waited, as its guests."""
    position = request.position
    guests: Mask = columns["guest"] & (Ground.RESERVATION in request.terms.grounds)
    guests &= (columns["row"] >= 0) & (columns["priority"] <= position.priority)
    guests &= columns["started"] >= position.created - _CLOCK_SLACK
    accounts = list(queues.accounts.values())
    for number in np.unique(columns["queue"][guests]).tolist():
        if _is_shielded_from(request.user_account, accounts[number]):
            guests &= columns["queue"] != number
    return guests


def _is_shielded_from(holder: Account, guest: Account) -> bool:
    """Whether a guest has come to be within its guarantee, and so would only take the room back."""
    apart = (account for account in guest.path if account not in holder.path)
    return any(account.shields({GPU: 1, **account.guarantee}) for account in apart)
