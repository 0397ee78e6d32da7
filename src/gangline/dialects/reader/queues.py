"""Merges the queues of all APIs with those that exist only because a job names them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from gangline.dialects.core.limits import as_priority
from gangline.dialects.core.objects import Kind
from gangline.dialects.core.store import Obstacle, Store
from gangline.dialects.framework.queue import QueueDialect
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
        self._by_kind: dict[Kind, list[Queue]] = {}
        self._obstacles: dict[str, Obstacle] = {}
        """For each queue that was read from a kind that cannot be listed, that kind."""

    def changes(self) -> Iterator[Queue | QueueGone]:
        """The queues that are gone, new or changed since the last call."""
        if not self.is_stale:
            return
        self.is_stale = False
        before = self._implied | self._written
        self._obstacles = {}
        self._by_kind = {dialect.kind: self._read(dialect) for dialect in QUEUES}
        self._written = _written(self._by_kind)
        after = self._implied | self._written
        yield from map(QueueGone, sorted(before.keys() - after.keys()))
        yield from (queue for name, queue in after.items() if before.get(name) != queue)

    def obstacle(self, name: str, scheduler: str) -> Obstacle | None:
        """The unlisted kind, if any, that may define this queue or one above it."""
        store = self._store
        if store.unlisted.get(NativeQueue.kind) is False:
            store.need(NativeQueue.kind)  # Ours may stand in for any queue, even the default.
        elif name not in self._written and name not in self._implied:
            # Another project's default queue is looked for only by that project's jobs.
            likely = (e for e in QUEUES if name != DEFAULT_QUEUE or e.scheduler_name == scheduler)
            store.need(*(each.kind for each in likely if not each.kind.namespaced))
        seen = set()
        while name in self._written and name not in seen and name not in self._obstacles:
            seen.add(name)
            name = self._written[name].parent
        return store.take_obstacle() or self._obstacles.get(name)

    def _read(self, dialect: QueueDialect[Any]) -> list[Queue]:
        """The dialect's queues. If it fails altogether, they are its earlier ones, broken."""
        store, found = self._store, []
        store.take_obstacle()
        try:
            for queue in dialect.queues(store):
                found.append(replace(queue, priority=as_priority(queue.priority)))
                store.need(dialect.kind)
                if obstacle := store.take_obstacle():
                    self._obstacles[queue.name] = obstacle
        except Exception as error:
            problem = str(store.contain(dialect.kind.resource, error))
            return [replace(e, problem=problem) for e in self._by_kind.get(dialect.kind, found)]
        return found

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


def _written(by_kind: Mapping[Kind, list[Queue]]) -> dict[str, Queue]:
    """The queues that objects define, by name.

    Our own queue stands in for another project's of its name. Any other clash breaks both.
    """
    found: dict[str, tuple[Kind, Queue]] = {}
    for dialect in QUEUES:
        for queue in by_kind[dialect.kind]:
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
