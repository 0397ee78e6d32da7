"""A quick test that nothing can be preempted."""

import math
from collections import Counter
from operator import attrgetter

from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Running
from gangline.engine.quota.account import Account
from gangline.model.facts import GangKey


class Census:
    """Counts the running gangs, just enough to tell at once that most preemptions are hopeless."""

    def __init__(self) -> None:
        self._counted: dict[GangKey, tuple[int, Account | None]] = {}
        self._priorities: Counter[int] = Counter()
        self._preemptible: Counter[Account] = Counter()
        self.forfeited: set[GangKey] = set()
        """The running gangs that any other may evict."""

    @property
    def lowest_priority(self) -> float:
        return min(self._priorities, default=math.inf)

    @property
    def has_preemptible(self) -> bool:
        return bool(self._preemptible)

    def has_preemptible_outside(self, account: Account) -> bool:
        return len(self._preemptible) > (account in self._preemptible)

    def count(self, gang: GangState) -> None:
        if old := self._counted.pop(gang.key, None):
            self._add(*old, -1)
        terms = gang.terms
        self.forfeited.discard(gang.key)
        if isinstance(gang.state, Running) and terms.may_be_evicted:
            if terms.forfeit:
                self.forfeited.add(gang.key)
            lowest, placed = gang.spec.priority, gang.members.placed.values()
            if len(placed) > 1:
                lowest = gang.priorities()(min(placed, key=attrgetter("priority")))
            yields = terms.preemptible or terms.account.queue.yields_share
            entry = lowest, terms.account if yields else None
            self._counted[gang.key] = entry
            self._add(*entry, 1)

    def _add(self, priority: int, account: Account | None, sign: int) -> None:
        self._priorities[priority] += sign
        if not self._priorities[priority]:
            del self._priorities[priority]
        if account:
            self._preemptible[account] += sign
            if not self._preemptible[account]:
                del self._preemptible[account]
