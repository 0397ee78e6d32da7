"""The rules of Volcano's tree of queues: which may exist, which take jobs, and which are closed."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gangline.dialects.core.objects import Object, Quantities
from gangline.dialects.framework.queue import quantity, read_amounts
from gangline.dialects.schedulers.volcano.queue import HIERARCHY, ROOT, QueueObject
from gangline.errors import InputError
from gangline.model.policy import DEFAULT_QUEUE

CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"
WEIGHTS = f"{HIERARCHY}-weights"


class Change(NamedTuple):
    """The next write that makes a queue follow its parent: a new state, or else a new mark."""

    queue: QueueObject
    state: str = ""
    is_closed_by_parent: bool = False


class QueueTree:
    """Volcano's queues at one moment. Each `check_` method raises InputError."""

    def __init__(
        self, queues: Iterable[Object], is_foreign: Callable[[str], bool] = lambda name: False
    ) -> None:
        """`is_foreign` says whether another API has a queue of some name. No rule binds that."""
        self._queues = {q.metadata.name: q for q in queues if isinstance(q, QueueObject)}
        self._is_foreign = is_foreign
        self._children: defaultdict[str, list[QueueObject]] = defaultdict(list)
        for _, queue in sorted(self._queues.items()):
            self._children[queue.spec.parent].append(queue)

    def closed_above(self, name: str) -> str:
        """The name of the nearest closed queue above this one, if there is one."""
        above = self._above(self._queues[name]) if name in self._queues else ()
        return next((each.metadata.name for each in above if each.is_closed), "")

    def changes(self) -> Iterator[Change]:
        """A queue is marked before it is closed and after it is opened, so no restart loses it."""
        for queue in self._queues.values():
            is_marked = queue.metadata.annotations.get(CLOSED_BY_PARENT) == "true"
            if self.closed_above(queue.metadata.name):
                if not queue.is_closed:
                    yield Change(queue, "Closed" if is_marked else "", is_closed_by_parent=True)
            elif is_marked:
                yield Change(queue, "Open" if queue.is_closed else "")

    def check_leaf(self, name: str) -> None:
        if name != ROOT and (children := self._children.get(name)) and not self._is_foreign(name):
            example = children[0].metadata.name
            problem = f"its queue {name} has queues below it; name one with none, such as {example}"
            raise InputError(problem, value=name)

    def check_open(self, name: str) -> None:
        queue = self._queues.get(name)
        if not queue and name != DEFAULT_QUEUE and not self._is_foreign(name):
            raise InputError(f"its queue {name} does not exist", value=name)
        closed = name if queue and queue.is_closed else self.closed_above(name)
        if closed and not self._is_foreign(name):
            raise InputError(f"queue {closed} is closed, and takes no new jobs", value=name)

    def check_deletion(self, name: str) -> None:
        if name in (ROOT, DEFAULT_QUEUE):
            raise InputError("root and default cannot be deleted")
        if children := self._children.get(name):
            raise InputError(f"{children[0].metadata.name} is below it; delete or move that first")

    def check(self, queue: QueueObject, old: QueueObject | None) -> None:
        """Judge a new or edited queue. An edit answers only for the parts that it changes."""
        is_moved = not old or _parent(old) != _parent(queue)
        is_resized = not old or _amounts(old) != _amounts(queue)
        if not old or _path(old) != _path(queue):
            self._check_path(queue)
        if queue.metadata.name == ROOT:
            if old and is_resized:
                raise InputError("root stands for the whole cluster, so its amounts cannot be set")
            return
        if is_resized:
            _check_amounts(queue)
        if is_moved:
            self._check_parent(queue)
        if is_moved or is_resized:
            self._check_family(queue)

    def _above(self, queue: QueueObject) -> Iterator[QueueObject]:
        """The queues above this one, nearest first, short of root and of any cycle."""
        seen = {queue.metadata.name, ROOT}
        while queue.spec.parent not in seen and queue.spec.parent in self._queues:
            seen.add(queue.spec.parent)
            yield (queue := self._queues[queue.spec.parent])

    def _below(self, queue: QueueObject) -> list[QueueObject]:
        found, seen = [queue], {queue.metadata.name}
        for each in found:
            children = self._children.get(each.metadata.name, ())
            found += (child for child in children if child.metadata.name not in seen)
            seen.update(child.metadata.name for child in children)
        return found[1:]

    def _check_parent(self, queue: QueueObject) -> None:
        name = _parent(queue)
        if name == ROOT:
            return
        if name in (each.metadata.name for each in (queue, *self._below(queue))):
            raise InputError(f"with the parent {name}, its parents would form a cycle", value=name)
        parent = self._queues.get(name)
        if not parent and not self._is_foreign(name):
            raise InputError(f"its parent, {name}, does not exist", value=name)
        if parent and parent.status.get("running") and not self._children.get(name):
            raise InputError(f"its parent, {name}, has running jobs of its own", value=name)

    def _check_family(self, queue: QueueObject) -> None:
        name = queue.metadata.name
        for above in self._above(queue):
            _check_caps(above, queue)
        for below in self._below(queue):
            _check_caps(queue, below)
        _check_sums(queue, self._children.get(name, ()))
        if parent := next(self._above(queue), None):
            siblings = self._children.get(parent.metadata.name, ())
            _check_sums(parent, [queue, *(e for e in siblings if e.metadata.name != name)])

    def _check_path(self, queue: QueueObject) -> None:
        path, weights = _path(queue)
        if not (path or weights):
            return
        if path.count("/") != weights.count("/") or not (path and weights):
            raise InputError(f"{HIERARCHY} and {WEIGHTS} must have the same length")
        if not all(map(_is_weight, weights.split("/"))):
            raise InputError(f"{WEIGHTS} is {weights!r}; give numbers above 0", value=weights)
        for name, other in self._queues.items():
            if name != queue.metadata.name and _path(other)[0].startswith(f"{path}/"):
                raise InputError(f"its {HIERARCHY} lies above that of queue {name}", value=path)


class _Amounts(NamedTuple):
    """A queue's three lists of resources, as numbers."""

    guarantee: dict[str, int]
    deserved: dict[str, int]
    capability: dict[str, int]


def _amounts(queue: QueueObject) -> _Amounts:
    spec = queue.spec
    return _Amounts(*map(_readable, (spec.guarantee.resource, spec.deserved, spec.capability)))


def _readable(amounts: Quantities) -> dict[str, int]:
    """One broken queue must not get its relatives refused, so its amounts count as none."""
    try:
        return read_amounts(amounts)
    except InputError:
        return {}


def _parent(queue: QueueObject) -> str:
    return queue.spec.parent or ROOT


def _path(queue: QueueObject) -> tuple[str, str]:
    notes = queue.metadata.annotations
    return notes.get(HIERARCHY, ""), notes.get(WEIGHTS, "")


def _is_weight(text: str) -> bool:
    try:
        return float(text) > 0
    except ValueError:
        return False


def _check_amounts(queue: QueueObject) -> None:
    guarantee, deserved, capability = _amounts(queue)
    for name, amount in guarantee.items():
        if deserved.get(name, -1) < amount:
            problem = f"deserved must be >= guarantee, which has {quantity(name, amount)} {name}"
            raise InputError(problem, value=name)
    for name, amount in capability.items():
        if deserved.get(name, 0) > amount:
            problem = f"deserved must be <= capability, which has {quantity(name, amount)} {name}"
            raise InputError(problem, value=name)


def _check_caps(above: QueueObject, below: QueueObject) -> None:
    caps = _amounts(above).capability
    for name, amount in _amounts(below).capability.items():
        if amount > (caps.get(name) or math.inf):
            raise InputError(
                f"{below.metadata.name} has a capability of {quantity(name, amount)} {name}, "
                f"but {above.metadata.name}, above it, has only {quantity(name, caps[name])}",
                value=name,
            )


def _check_sums(parent: QueueObject, children: Iterable[QueueObject]) -> None:
    amounts = [_amounts(each) for each in children]
    for part in ("guarantee", "deserved"):
        own = getattr(_amounts(parent), part)
        total = sum((Counter(getattr(each, part)) for each in amounts), Counter[str]())
        for name, amount in total.items():
            if amount > own.get(name, 0):
                raise InputError(
                    f"{part} adds up to {quantity(name, amount)} {name} in the queues below "
                    f"{parent.metadata.name}, which has only {quantity(name, own.get(name, 0))}",
                    value=name,
                )
