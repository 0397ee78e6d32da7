"""Merges the queues of all APIs with those that exist only because a job names them."""

from collections.abc import Iterable, Iterator

from gangline.dialects.core.objects import Kind
from gangline.dialects.core.store import Store
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.registry import QUEUES
from gangline.model.facts import QueueGone
from gangline.model.policy import DEFAULT_QUEUE, Queue


class QueueBook:
    """The queues that the engine has been told of."""

    def __init__(self, store: Store) -> None:
        self.is_stale = False
        self._store = store
        self._written: dict[str, Queue] = {}
        self._implied: dict[str, Queue] = {}
        self._unnamed: set[str] = set()

    def changes(self) -> Iterator[Queue | QueueGone]:
        """The queues that are gone, new or changed since the last call."""
        if not self.is_stale:
            return
        self.is_stale = False
        before = self._implied | self._written
        self._written = _written(self._store)
        after = self._implied | self._written
        yield from map(QueueGone, sorted(before.keys() - after.keys()))
        yield from (queue for name, queue in after.items() if before.get(name) != queue)

    def doubt_implied(self) -> None:
        """Call this before all gangs are read again, and `drop_unnamed` after."""
        self._unnamed = set(self._implied)

    def drop_unnamed(self) -> Iterator[QueueGone]:
        """Forget the implied queues that no job has named since `doubt_implied`."""
        unnamed, self._unnamed = self._unnamed, set()
        for name in sorted(unnamed):
            del self._implied[name]
            if name not in self._written:
                yield QueueGone(name)

    def imply(self, queues: Iterable[Queue]) -> Iterator[Queue]:
        """Record queues that a job names, and yield those that are news to the engine."""
        for queue in queues:
            self._unnamed.discard(queue.name)
            if self._implied.get(queue.name) != queue:
                self._implied[queue.name] = queue
                if queue.name not in self._written:
                    yield queue


def _written(store: Store) -> dict[str, Queue]:
    """The queues that objects define, by name.

    Our own queue stands in for another project's of its name. Any other clash breaks both.
    """
    found: dict[str, tuple[Kind, Queue]] = {}
    for dialect in QUEUES:
        for queue in dialect.queues(store):
            kind, first = found.setdefault(queue.name, (dialect.kind, queue))
            if kind in (dialect.kind, NativeQueue.kind):
                continue
            if first.name == DEFAULT_QUEUE and not (first.guarantee or first.cap):
                # Volcano installs an empty `default` queue, which gives way to another project's.
                found[queue.name] = dialect.kind, queue
            else:
                clash = f"{kind.group} and {dialect.kind.group} both have a queue of this name"
                found[queue.name] = kind, Queue(queue.name, problem=f"{clash}; rename one")
    return {name: queue for name, (_, queue) in found.items()}
