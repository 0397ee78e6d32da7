"""Whom a gang may evict, and on what ground.

No ground undoes a stronger one: a gang within its guarantee is safe from other queues, and fair
share neither evicts a higher priority nor leaves the taker's queue with the larger share.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import Entries
from gangline.engine.gangs.gang import GangState
from gangline.engine.quota.account import Account, fork
from gangline.engine.quota.request import Request
from gangline.engine.state import EngineState
from gangline.model.policy import Ground
from gangline.model.quantity import GPU
from gangline.model.quota import Charge

# Standings move with time alone, by about this part of a half-life before it shows.
_DRIFT = 1 / 24

_NONE = -1.0

# A gang's age is by the API server's clock, and a start is by ours.
_CLOCK_SLACK = 60.0


class PreemptionPolicy:
    """One gang's right to evict, given the models that it keeps to."""

    def __init__(self, context: EngineState, request: Request, barred: tuple[str, ...]) -> None:
        self.retry = math.inf
        """When time alone may give it more victims."""
        self._context, self._request = context, request
        self._grounds, self._priority = request.terms.grounds, -request.position.negative_priority
        models = [model for model in request.by_model if model not in barred] or [""]
        # A guarantee is part of those above it, whatever its siblings have borrowed of them.
        self._covering = {
            above
            for account in request.user_account.path
            if Ground.GUARANTEE in self._grounds and set(request.covered_on(account)) >= {*models}
            for above in account.path
        }
        self._hosts_guests = Ground.RESERVATION in self._grounds and bool(
            context.reservations.nodes_of(request.key)
        )
        self._fair: dict[Account, bool] = {}

    def candidates(self, roster: Entries) -> Mask:
        """A quick sieve. It lets through all that `ground` would, and some that it would not."""
        reclaims, for_priority, for_share = (each[roster["queue"]] for each in self._rights())
        priority, size, now = roster["priority"], roster["victim_gpus"], self._context.now
        chosen = (reclaims >= size) | ((for_priority >= size) & (priority < self._priority))
        shares = (
            (for_share >= size) & ~chosen & roster["preemptible"] & (priority <= self._priority)
        )
        least = roster["min_run_time"]
        ripe = roster["started"] + np.where(
            least < 0, shares * self._context.policy.min_run_time, least
        )
        chosen |= shares
        chosen &= roster["evictable"] & (roster["row"] >= 0)
        self.retry = float(ripe[chosen & (ripe > now)].min(initial=self.retry))
        chosen &= ripe <= now
        if self._hosts_guests:
            chosen |= guests_of(self._context, self._request, roster)
        return chosen  # type: ignore[no-any-return]

    def ground(self, victim: GangState, charge: Charge) -> Ground | None:
        terms, now = victim.terms, self._context.now
        if terms.preemptible is False or victim.started is None:
            return None
        if now < victim.spared_until:
            self.retry = min(self.retry, victim.spared_until)
            return None
        no_higher = victim.gang.priority <= self._priority
        is_guest = victim.guest and victim.started >= self._request.position.created - _CLOCK_SLACK
        is_guest = is_guest and not _is_shielded_from(self._request.user_account, terms.account)
        if self._hosts_guests and terms.preemptible and is_guest and no_higher:
            return Ground.RESERVATION
        if now < victim.started + (terms.min_run_time or 0):
            return None
        outranks = Ground.PRIORITY in self._grounds and victim.gang.priority < self._priority
        account = self._request.terms.account
        reach = account.queue.reach
        if terms.account is account:
            return Ground.PRIORITY if outranks and reach.own_queue else None
        if reach.within and all(each.name != reach.within for each in terms.account.path):
            return None
        ours, theirs = fork(self._request.user_account, terms.user_account)
        reclaimable = all(account.queue.reclaimable for account in theirs)
        is_too_high = victim.gang.priority > self._priority + reach.reclaim_margin
        reclaims = ours in self._covering and reclaimable and not is_too_high
        if reclaims and not any(account.shields(charge) for account in theirs):
            return Ground.GUARANTEE
        if not all(account.can_spare(charge) for account in theirs):
            return None
        if outranks and victim.gang.priority <= reach.highest_elsewhere:
            return Ground.PRIORITY
        least = self._context.policy.min_run_time if terms.min_run_time is None else 0
        is_willing = terms.preemptible and reclaimable and now >= victim.started + least
        if not (is_willing and no_higher and self._is_owed(ours, theirs[-1])):
            return None
        is_fair = ours.share(self._request.charge) <= theirs[-1].share(charge, -1)
        return Ground.FAIR_SHARE if is_fair else None

    def _rights(self) -> NDArray[np.float64]:
        """By queue: the most GPUs that one victim could have, on each ground but a reservation."""
        path = self._request.user_account.path
        below = dict(zip(path[1:], path, strict=False))
        outranks = math.inf if Ground.PRIORITY in self._grounds else _NONE
        rights: dict[Account | None, tuple[float, float, float]] = {}
        for account in self._context.queues.accounts.values():
            if account in below:  # Its own gangs are compared with ours as one of its children.
                rights[account] = (
                    (math.inf,) * 3 if account is not path[1] else (_NONE, outranks, _NONE)
                )
                continue
            if ours := below.get(account.path[1]):
                reclaims = math.inf if ours in self._covering else _NONE
                above = reclaims, outranks, self._owed_gpus(ours, account)
            else:
                above = rights[account.parent]
            excess = account.excess_gpus()
            reclaims = above[0] if excess > 0 else min(above[0], 0)
            rights[account] = reclaims, min(above[1], excess), min(above[2], excess)
        return np.array([*rights.values(), (_NONE,) * 3]).T  # The last is for pods with no queue.

    def _owed_gpus(self, ours: Account, theirs: Account) -> float:
        if not self._context.census.has_preemptible or not self._is_owed(ours, theirs):
            return _NONE
        return theirs.gpus_above(ours.share(self._request.charge))

    def _is_owed(self, ours: Account, theirs: Account) -> bool:
        if Ground.FAIR_SHARE not in self._grounds:
            return False
        if ours.share(self._request.charge) >= theirs.share({}):
            return False
        # Past use counts too, or the gang would evict one that the line has just put before it.
        if theirs not in self._fair:
            mine, other = ours.share_key(), theirs.share_key()
            self._fair[theirs] = (mine.negative_priority, mine.share) < (
                other.negative_priority,
                other.share,
            )
            if not self._fair[theirs] and mine.negative_priority == other.negative_priority:
                drift = _DRIFT * self._context.policy.half_life
                self.retry = min(self.retry, self._context.now + drift)
        return self._fair[theirs]


def guests_of(context: EngineState, request: Request, roster: Entries) -> Mask:
    """The entries that were let onto reserved nodes while this gang waited, and may be evicted."""
    since, priority = request.position.created - _CLOCK_SLACK, -request.position.negative_priority
    guests: Mask = roster["guest"] & (Ground.RESERVATION in request.terms.grounds)
    guests &= (roster["row"] >= 0) & (roster["started"] >= since) & (roster["priority"] <= priority)
    accounts = list(context.queues.accounts.values())
    for number in np.unique(roster["queue"][guests]).tolist():
        if _is_shielded_from(request.user_account, accounts[number]):
            guests &= roster["queue"] != number
    return guests


def overdue(context: EngineState, roster: Entries) -> Mask:
    """The entries that should have been gone long ago, and so may never go."""
    late: Mask = roster["gone_by"] + max(context.policy.repair_deadline, 1) <= context.now
    return late


def _is_shielded_from(user_account: Account, account: Account) -> bool:
    """A guest that has come to be within its guarantee would only take the room back."""
    apart = (each for each in account.path if each not in user_account.path)
    return any(each.shields({GPU: 1, **each.guarantee}) for each in apart)


def could_evict(context: EngineState, account: Account, priority: int) -> bool:
    """Whether any gang of this queue and priority could have a ground."""
    census = context.census
    return (
        census.lowest_priority < priority
        or any(each.staying(m) < n for each in account.path for m, n in each.guarantee.items())
        or census.has_preemptible_outside(account)
    )


def has_ground(context: EngineState, request: Request) -> bool:
    """A test that costs next to nothing, and that most gangs fail."""
    terms = request.terms
    is_shared = context.census.has_preemptible_outside(terms.account)
    return (Ground.FAIR_SHARE in terms.grounds and is_shared) or has_firm_ground(context, request)


def has_firm_ground(context: EngineState, request: Request) -> bool:
    grounds, priority = request.terms.grounds, -request.position.negative_priority
    if Ground.PRIORITY in grounds and context.census.lowest_priority < priority:
        return True
    return Ground.GUARANTEE in grounds and request.is_within_guarantee
