"""The objects that pods refer to by name: their owners, claims, volumes and priority classes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from gangline.dialects.core.objects import (
    PRIORITY_CLASS,
    Kind,
    Object,
    PodSpec,
    PriorityClassObject,
)

Name: TypeAlias = tuple[str, str]
"""A namespace, which is empty for cluster-wide kinds, and a name."""

_Fields = TypeVar("_Fields", bound=Object)


class Store:
    """The latest copy of each watched object but pods and nodes, by kind and name."""

    def __init__(self) -> None:
        self._objects: defaultdict[Kind, dict[Name, Object]] = defaultdict(dict)
        self.other_schedulers: frozenset[str] = frozenset()
        """The other schedulers and controllers that are alive, and whose work is left to them."""

    def put(self, kind: Kind, item: Object) -> Object | None:
        """Store the object, and return the one that it replaces."""
        objects = self._objects[kind]
        name = item.metadata.namespace, item.metadata.name
        old = objects.get(name)
        objects[name] = item
        return old

    def pop(self, kind: Kind, name: Name) -> Object | None:
        return self._objects[kind].pop(name, None)

    def get(self, kind: Kind, name: Name, fields: type[_Fields]) -> _Fields | None:
        """The object, or None if it is missing or did not decode as `fields`."""
        item = self._objects[kind].get(name)
        return item if isinstance(item, fields) else None

    def all(self, kind: Kind) -> Iterable[Object]:
        return self._objects[kind].values()

    def priority_class(self, name: str) -> PriorityClassObject | None:
        return self.get(PRIORITY_CLASS, ("", name), PriorityClassObject)

    def admitted(self, spec: PodSpec) -> PodSpec:
        """The spec with the priority and preemption policy that the API server would fill in."""
        name = spec.priority_class_name
        if not (chosen := self.priority_class(name) if name else self._default_priority_class()):
            return spec
        priority = chosen.value if spec.priority is None else spec.priority
        policy = chosen.preemption_policy or spec.preemption_policy
        return replace(spec, priority=priority, preemption_policy=policy)

    def _default_priority_class(self) -> PriorityClassObject | None:
        """Of several classes that claim to be the default, the API server takes the lowest."""
        classes = (c for c in self.all(PRIORITY_CLASS) if isinstance(c, PriorityClassObject))
        defaults = (each for each in classes if each.global_default)
        return min(defaults, key=lambda each: (each.value, each.metadata.name), default=None)
