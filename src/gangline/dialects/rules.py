"""The objects that govern gangs without declaring any: queues and disruption budgets."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gangline.dialects.budget import BUDGET, BudgetObject, read_budget
from gangline.dialects.objects import Kind, Malformed, Object
from gangline.dialects.queue import NativeQueue, QueueDialect
from gangline.dialects.store import Store
from gangline.dialects.volcano_queue import VolcanoQueue
from gangline.dialects.volcano_settings import SETTINGS
from gangline.errors import InputError
from gangline.model.facts import Budget, BudgetGone, Count, Fact, QueueGone
from gangline.model.policy import Queue

# Of queues that have the same name, the first counts.
QUEUE_DIALECTS: tuple[QueueDialect[Any], ...] = (NativeQueue(), VolcanoQueue())
RULE_KINDS = (*(dialect.kind for dialect in QUEUE_DIALECTS), BUDGET, SETTINGS)


def changed_rules(kind: Kind, item: Object, store: Store) -> Iterator[Fact]:
    """The facts that follow from the item's having been put in the store, or taken out."""
    meta = item.metadata
    if kind is BUDGET:
        yield _budget(meta.namespace, meta.name, store)
    elif kind is SETTINGS:
        yield from (_queue(each.metadata.name, store) for each in store.all(VolcanoQueue.kind))
    else:
        yield _queue(meta.name, store)


def _queue(name: str, store: Store) -> Queue | QueueGone:
    for dialect in QUEUE_DIALECTS:
        item = store.get(dialect.kind, ("", name), Object)
        if isinstance(item, Malformed):
            return Queue(name, problem=item.problem)
        try:
            if item and (queue := dialect.read(item, store)):
                return queue
        except InputError as error:
            return Queue(name, problem=str(error))
    return QueueGone(name)


def _budget(namespace: str, name: str, store: Store) -> Budget | BudgetGone:
    item = store.get(BUDGET, (namespace, name), Object)
    if not item:
        return BudgetGone(namespace, name)
    with suppress(InputError):
        if isinstance(item, BudgetObject):
            return read_budget(item)
    return Budget(namespace, name, (), max_unavailable=Count(0))  # It could mean anything.
