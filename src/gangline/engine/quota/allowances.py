"""Which of a queue's limits for users bind whom."""

from collections.abc import Container, Iterator

from gangline.engine.quota.account import Account, Allowance, Scale
from gangline.engine.quota.spending import Spending
from gangline.model.queue_rules import ANY_USER, GROUP, UserLimits
from gangline.model.users import Person


class Allowances:
    """One allowance for each user or group in each queue that limits it."""

    def __init__(self, scale: Scale, spending: Spending) -> None:
        self._scale, self._spending = scale, spending
        self._all: dict[tuple[Account, str], Allowance] = {}

    def of(self, queue: Account, person: Person) -> tuple[Allowance, ...]:
        """The allowances that bind a person's jobs in this queue, the nearest first."""
        return tuple(self._allowance(*each) for each in _binding(queue, person))

    def keep_only(self, in_use: Container[Allowance]) -> None:
        self._all = {key: each for key, each in self._all.items() if each in in_use}

    def _allowance(self, queue: Account, name: str, limits: UserLimits) -> Allowance:
        if (queue, name) not in self._all:
            made = self._all[queue, name] = Allowance(queue.name, name, limits.cap, self._scale)
            if limits.budget:
                made.tabs = (self._spending.tab(queue.name, name, limits.budget),)
        return self._all[queue, name]


def _binding(queue: Account, person: Person) -> Iterator[tuple[Account, str, UserLimits]]:
    """A user's own limits bind, and those of one group: the first that is named on the way up."""
    limiting = [account for account in queue.path if account.queue.per_user]
    own = {GROUP + group for group in person.groups}
    named = (key for account in limiting for key in account.queue.per_user if key in own)
    group = next(named, GROUP + ANY_USER)
    for account in limiting:
        limits = account.queue.per_user
        is_named = person.name in limits and not person.name.startswith(GROUP)
        if (key := person.name if is_named else ANY_USER) in limits:
            yield account, person.name, limits[key]
        if group in limits:
            yield account, group, limits[group]
