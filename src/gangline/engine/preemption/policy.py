"""All the grounds together, with the protections that hold against every one of them."""

from functools import cached_property

import numpy as np

from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.gangs.states import Timer
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.grounds import RULES, Permit, Rule
from gangline.engine.preemption.parties import Preemptor, QueueBounds, Target
from gangline.engine.quota.account import Account
from gangline.engine.quota.request import Request
from gangline.model.policy import FORFEITS, Ground, Policy
from gangline.model.quantity import GPU
from gangline.model.queue_rules import AllowedProtection


class PreemptionPolicy:
    """Whom one gang may evict."""

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor = preemptor
        grounds = preemptor.request.terms.grounds
        if not preemptor.census.forfeited:
            grounds -= FORFEITS
        self._rules = [rule(preemptor) for rule in RULES if rule.ground in grounds]
        self._bounds = QueueBounds(preemptor)

    def candidates(self, columns: Columns) -> Mask:
        """A quick filter of victims. It passes all that `judge` would, and some more."""
        preemptor, now = self.preemptor, self.preemptor.now
        left = columns["evictable"] & (columns["row"] >= 0)
        chosen: Mask = left & self._bounds.is_above[columns["queue"]]
        for rule in self._rules:
            if not rule.has_candidates():
                continue
            entries = (rule.candidates(columns, self._bounds) & left & ~chosen).nonzero()[0]
            if rule.heeds_min_run_time and entries.size:
                least = columns["min_run_time"][entries]
                default = rule.default_min_run_time(columns["yields_share"][entries])
                ripe = columns["started"][entries] + np.where(least < 0, default, least)
                preemptor.retry_at(float(ripe[ripe > now].min(initial=np.inf)))
                entries = entries[ripe <= now]
            chosen[entries] = True
        return chosen

    def would_evict_in_turn(self, columns: Columns) -> Ints:
        """How likely each booking's eviction is to lead to another: 0, 1 or 2.

        A victim under the gang's own guarantee could evict whomever the gang could, so it has a 2.
        One within another guarantee has a 1, and so has its teammate of a higher priority.
        """
        queues, priorities, has_gpus = (
            columns["queue"],
            columns["priority"],
            columns["victim_size"] > 0,
        )
        for_gpus, for_others = self._shares_guarantee
        is_shared = np.where(has_gpus, for_gpus[queues], for_others[queues])
        has_no_excess = self._bounds.excess[queues] <= columns["spare_gpus"]
        has_no_excess &= columns["victim_gpus"] > 0
        reclaims = (is_shared | has_no_excess) & columns["evictable"]
        lowest = np.full(for_gpus.size, np.iinfo(np.int64).max)
        np.minimum.at(lowest, queues[reclaims], priorities[reclaims])
        return np.where(is_shared, 2, reclaims | (priorities > lowest[queues]))

    @cached_property
    def _shares_guarantee(self) -> tuple[Mask, Mask]:
        """The queues under a guarantee with room for the gang: in GPUs, and in anything else.

        It is first read as a choice begins, before any victim has left the accounts.
        """
        request = self.preemptor.request
        resources = {
            account: {
                r for each in request.entitlements([account]).values() for r in each.resources
            }
            for account in request.user_account.path
            if account.guarantee
        }
        paths = [queue.path for queue in self.preemptor.queues.accounts.values()]

        def under(accounts: set[Account]) -> Mask:
            return np.array([*(not accounts.isdisjoint(path) for path in paths), False])

        return (
            under({account for account in resources if GPU in resources[account]}),
            under({account for account in resources if resources[account] - {GPU}}),
        )

    def judge(self, target: Target) -> tuple[Ground, Permit] | None:
        """The strongest ground on which the gang may evict the target."""
        preemptor, terms = self.preemptor, target.gang.terms
        if not (rules := self._rules_against(target)):
            return None
        if preemptor.now < (left_alone_until := target.gang.timer(Timer.STOP_REFUSED)):
            preemptor.retry_at(left_alone_until)
            return None
        found = None
        for rule in rules:
            least = terms.min_run_time
            if least is None:
                least = float(rule.default_min_run_time(terms.account.queue.yields_share))
            if rule.heeds_min_run_time and preemptor.now < (ripe := target.run.started + least):
                preemptor.retry_at(ripe)
            elif (target.is_in_reach or not rule.heeds_reach) and (permit := rule.allows(target)):
                if not permit.withheld:
                    return rule.ground, permit
                found = found or (rule.ground, permit)
        return found

    def _rules_against(self, target: Target) -> list[Rule]:
        """The grounds that the target's own protection leaves open."""
        terms = target.gang.terms
        asks_for_it = target.gang.asks_protection(whole=target.whole)
        if not asks_for_it or terms.protection is AllowedProtection.NONE:
            return self._rules
        if terms.protection is AllowedProtection.ANY:
            return []
        # A guarantee takes back only what is borrowed, though that be one model or one resource.
        return [r for r in self._rules if target.is_borrowed or r.ground is Ground.GUARANTEE]


def could_preempt(census: Census, queue: Account, priority: int) -> bool:
    """Whether any gang of this queue and priority could have a ground for evicting others."""
    return any(rule.is_open_to(census, queue, priority) for rule in RULES)


def has_ground(census: Census, request: Request, *, unrationed: bool = False) -> bool:
    """Whether the request could evict anyone. This quick test rules out most requests."""
    for rule in reversed(RULES):  # The weaker grounds are the cheaper to test.
        applies = rule.ground in request.terms.grounds and not (unrationed and rule.is_rationed)
        if applies and rule.is_plausible(census, request):
            return True
    return False


def overdue(columns: Columns, policy: Policy, now: float) -> Mask:
    """The bookings that should have been gone long ago, and so may never go."""
    late: Mask = columns["gone_by"] + max(policy.repair_deadline, 1) <= now
    return late
