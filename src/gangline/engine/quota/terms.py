"""The terms on which a gang stands in the tree of accounts."""

import math
from typing import NamedTuple

from gangline.engine.quota.account import Account
from gangline.model.flavors import Menu
from gangline.model.policy import ALL_GROUNDS, Ground, Order
from gangline.model.queue_rules import AllowedProtection, IdleRule, WhenSpent
from gangline.model.reasons import Reason
from gangline.model.rule_reasons import BudgetSpent


class EffectiveTerms(NamedTuple):
    """A gang's terms, with what it leaves open filled in from its queue and those above."""

    user_account: Account
    """The account that the gang is charged to: its user's, in its queue."""
    refusal: Reason | None = None
    """Why the gang may not start or grow, however much room there is."""
    time_limit: float = math.inf
    preemptible: bool | None = None
    min_run_time: float | None = None
    grounds: frozenset[Ground] = ALL_GROUNDS
    order: Order = Order.BACKFILL
    menu: Menu | None = None
    is_in_cycle: bool = False
    """Whether the gang has evicted and been evicted so often that it may only reclaim in full."""
    movable: bool = False
    idle_rule: IdleRule | None = None
    protection: AllowedProtection = AllowedProtection.ANY
    forfeit: Ground | None = None
    """The ground on which any gang may evict this one, whatever would protect it."""

    @property
    def account(self) -> Account:
        """The account of the gang's queue."""
        return self.user_account.path[1]

    @property
    def may_be_evicted(self) -> bool:
        """False if no ground could evict any of the gang's pods."""
        return self.preemptible is not False or self.protection is not AllowedProtection.ANY

    @property
    def may_be_mended(self) -> bool:
        """Whether a running gang may take room for the pods that it has lost."""
        return not self.refusal or isinstance(self.refusal, BudgetSpent)

    def forfeited(self, ground: Ground) -> "EffectiveTerms":
        return self._replace(forfeit=ground, grounds=frozenset(), protection=AllowedProtection.NONE)

    def within_budgets(self, started: float = math.inf) -> "EffectiveTerms":
        """The terms of a gang that uses GPUs and starts at this time, by what has been spent."""
        spent = [tab for tab in self.user_account.tabs if tab.spent_at is not None]
        if closed := [tab for tab in spent if tab.budget.when_spent is WhenSpent.WAIT]:
            tab = max(closed, key=lambda tab: tab.renews)
            reason = BudgetSpent(tab.queue, tab.user, tab.budget, tab.renewal_date)
            return self._replace(refusal=self.refusal or reason)
        if not any(tab.was_spent_by(started) for tab in spent):
            return self
        terms = self._replace(preemptible=True, min_run_time=None, order=Order.GREEDY)
        return terms.forfeited(Ground.BUDGET)
