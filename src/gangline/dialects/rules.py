"""The objects that govern gangs without declaring any: queues and disruption budgets."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from gangline.dialects.budget import BUDGET, BudgetObject, read_budget
from gangline.dialects.catalog import QUEUES
from gangline.dialects.objects import Object
from gangline.dialects.store import Store
from gangline.errors import InputError
from gangline.model.facts import Budget, BudgetGone, Count, QueueGone
from gangline.model.policy import Queue


class QueueBook:
    """The queues that the engine has been told of."""

    def __init__(self, store: Store) -> None:
        self.is_stale = False
        self._store = store
        self._written: dict[str, Queue] = {}
        self._implied: dict[str, Queue] = {}

    def changes(self) -> Iterator[Queue | QueueGone]:
        if not self.is_stale:
            return
        self.is_stale, before = False, self._implied | self._written
        self._written = {
            queue.name: queue for each in reversed(QUEUES) for queue in each.queues(self._store)
        }
        after = self._implied | self._written
        yield from map(QueueGone, sorted(before.keys() - after.keys()))
        yield from (queue for name, queue in after.items() if before.get(name) != queue)

    def imply(self, queues: Iterable[Queue]) -> Iterator[Queue]:
        for queue in queues:
            if self._implied.get(queue.name) != queue:
                self._implied[queue.name] = queue
                if queue.name not in self._written:
                    yield queue


def budget_fact(namespace: str, name: str, store: Store) -> Budget | BudgetGone:
    item = store.get(BUDGET, (namespace, name), Object)
    if not item:
        return BudgetGone(namespace, name)
    with suppress(InputError):
        if isinstance(item, BudgetObject):
            return read_budget(item)
    return Budget(namespace, name, (), max_unavailable=Count(0))  # It could mean anything.
