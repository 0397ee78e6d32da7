"""A quick test that nothing can be preempted."""

import math
from collections import Counter

from gangline.engine.gangs.gang import GangState
from gangline.engine.quota.account import Account
from gangline.model.facts import GangKey


class Census:
    """Just enough about the running gangs to tell at once that most evictions are impossible."""

    def __init__(self) -> None:
        self._counted: dict[GangKey, tuple[int, Account | None]] = {}
        self._priorities: Counter[int] = Counter()
        self._preemptible: Counter[Account] = Counter()

    @property
    def lowest_priority(self) -> float:
        return min(self._priorities, default=math.inf)

    @property
    def has_preemptible(self) -> bool:
        return bool(self._preemptible)

    def has_preemptible_outside(self, account: Account) -> bool:
        return len(self._preemptible) > (account in self._preemptible)

    def count(self, state: GangState) -> None:
        if old := self._counted.pop(state.key, None):
            self._add(*old, -1)
        terms = state.terms
        if state.is_underway and not state.is_stopping and terms.preemptible is not False:
            entry = state.gang.priority, terms.account if terms.preemptible else None
            self._counted[state.key] = entry
            self._add(*entry, 1)

    def _add(self, priority: int, account: Account | None, sign: int) -> None:
        self._priorities[priority] += sign
        if not self._priorities[priority]:
            del self._priorities[priority]
        if account:
            self._preemptible[account] += sign
            if not self._preemptible[account]:
                del self._preemptible[account]
