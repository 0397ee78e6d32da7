"""The two sides of a preemption, as the rules in `grounds.py` see them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import numpy as np

from gangline.engine.cluster.table import Floats, Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.gangs.gang import GangState
from gangline.engine.preemption.census import Census
from gangline.engine.quota.account import Account, fork
from gangline.engine.quota.entitlement import (
    NOTHING,
    Entitlement,
    needed_for_guarantee,
    of_running,
    of_waiting,
    resource_of,
)
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.model.policy import Policy, Reach
from gangline.model.quota import Charge


@dataclass(slots=True)
class Preemptor:
    """A gang that wants room, and what the rules may know of the cluster."""

    request: Request
    barred: tuple[str, ...]
    """The GPU models that the gang keeps off in this plan."""
    holds_reservation: bool
    queues: Queues
    census: Census
    policy: Policy
    now: float
    retry: float = math.inf
    """When time alone may give the gang more victims."""
    _entitlements: dict[Account, Entitlement] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The plan will change the accounts as it goes, so the gang's standing is settled first.
        path = self.request.user_account.path
        for depth, account in enumerate(path if path[0].has_guarantee else ()):
            if account.guarantee:
                by_model = self.request.entitlements(path[: depth + 1])
                allowed = [each for model, each in by_model.items() if model not in self.barred]
                found = reduce(and_, allowed) if allowed else NOTHING
                is_void = self.request.terms.is_in_cycle and not found.is_within
                self._entitlements[account] = NOTHING if is_void else found
            elif depth:
                self._entitlements[account] = self.entitlement(path[depth - 1])

    def entitlement(self, ours: Account) -> Entitlement:
        """What the gang's accounts up to this one give it, against that account's siblings.

        A guarantee is part of those above it, whatever its siblings have borrowed of them.
        """
        return self._entitlements.get(ours, NOTHING)

    @property
    def priority(self) -> int:
        return self.request.position.priority

    @property
    def reach(self) -> Reach:
        return self.request.terms.account.queue.reach

    def retry_at(self, time: float) -> None:
        self.retry = min(self.retry, time)


class Target:
    """A running gang, or a part of one, and where it stands to the preemptor in the tree."""

    def __init__(
        self, preemptor: Preemptor, gang: GangState, charge: Charge, priority: int, *, whole: bool
    ) -> None:
        assert gang.run
        self.gang, self.run, self.priority = gang, gang.run, priority
        self._preemptor = preemptor
        self.whole = whole
        """Whether the gang cannot run on without the pods."""
        self.charge = charge
        """What the pods that would be evicted are charged."""
        self.is_in_own_queue = gang.terms.account is preemptor.request.terms.account
        self.ours: Account | None = None
        """The preemptor's account where the two paths part, if the target is in another queue."""
        self.theirs: tuple[Account, ...] = ()
        """The target's accounts, from the bottom up to the sibling of `ours`."""
        if not self.is_in_own_queue:
            self.ours, self.theirs = fork(preemptor.request.user_account, gang.terms.user_account)

    @property
    def was_let_ahead(self) -> bool:
        """Whether the target is a minimum that started while the preemptor's extra pods waited."""
        return self.whole and self.run.started >= self._preemptor.request.passed_since

    @property
    def is_in_reach(self) -> bool:
        lineage = (account.name for account in self.gang.terms.account.path)
        return self.is_in_own_queue or self._preemptor.reach.includes(lineage)

    @property
    def is_reclaimable(self) -> bool:
        return all(account.queue.reclaimable for account in self.theirs)

    @property
    def is_borrowed(self) -> bool:
        accounts = self.theirs or self.gang.terms.user_account.path
        return not of_running(accounts, self.charge, NOTHING).is_within

    @property
    def beyond_guarantee(self) -> frozenset[str] | None:
        """If the target's queue would keep its guarantee without it, what it must be left with."""
        return needed_for_guarantee(self.theirs, self.charge) if self.theirs else None

    @property
    def could_reclaim(self) -> frozenset[str]:
        """The resources that the target, now evicted, could take back from the preemptor."""
        if not self.ours or self.gang.terms.forfeit:
            return frozenset()
        ours = self._preemptor.entitlement(self.ours)
        theirs = of_waiting(self.theirs, self.charge)
        if ours.kinds.intersection(self.charge) - theirs.kinds:
            return frozenset()  # The target would borrow a model that is guaranteed to the other.
        if theirs.is_within and self._preemptor.request.terms.is_in_cycle:
            return frozenset(map(resource_of, self.charge))
        return frozenset(r for r in map(resource_of, self.charge) if theirs.gains_from(ours, r))


class QueueBounds:
    """Arrays by queue number, with which a rule bounds the GPUs that one victim could have.

    Each array has one more entry at its end, for pods that have no queue. A bound of -1 lets no
    victim through.
    """

    def __init__(self, preemptor: Preemptor) -> None:
        path = preemptor.request.user_account.path
        child_toward_us = dict(zip(path[1:], path, strict=False))
        self._own, self._forks = path[1].number, list[tuple[Account, Account]]()
        # For each queue: the number of the fork that leads to it, and the least excess on the way.
        found: dict[Account | None, tuple[int, float]] = {}
        for queue in preemptor.queues.accounts.values():
            if queue in child_toward_us:
                found[queue] = -1, math.inf
            elif ours := child_toward_us.get(queue.path[1]):
                found[queue] = len(self._forks), queue.excess_gpus()
                self._forks.append((ours, queue))
            else:
                number, excess = found[queue.parent]
                found[queue] = number, min(excess, queue.excess_gpus())
        forks, excesses = zip(*found.values(), (-1, math.inf), strict=True)
        self._fork_of = np.array(forks)
        self.excess: Floats = np.array(excesses, np.float64)
        """The most GPUs that each queue could lose without touching a guarantee."""
        self.is_above: Mask = np.zeros(len(forks), np.bool_)
        """The queues above the preemptor's. Their own gangs compare with it as one more child."""
        self.is_above[[queue.number for queue in path[2:-1]]] = True

    def by_queue(
        self, bound: Callable[[Account, Account], float], in_own_queue: float = -1
    ) -> Floats:
        """Ask `bound` of our account and theirs at each fork, for all the queues beyond it."""
        most: Floats = np.array([*(bound(*each) for each in self._forks), -1.0])[self._fork_of]
        most[self._own] = in_own_queue
        return most

    @staticmethod
    def within(most: Floats, columns: Columns) -> Mask:
        """The bookings whose victim would have no more GPUs than the bound of its queue."""
        chosen: Mask = most[columns["queue"]] >= columns["victim_gpus"]
        return chosen
