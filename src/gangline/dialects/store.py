"""The objects that pods refer to by name: their owners, claims, volumes and priority classes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias, TypeVar

from gangline.dialects.objects import PRIORITY_CLASS, Kind, Object, PriorityClassObject

Name: TypeAlias = tuple[str, str]
"""A namespace, which is empty for cluster-wide kinds, and a name."""

_Fields = TypeVar("_Fields", bound=Object)


class Store:
    def __init__(self) -> None:
        self._objects: defaultdict[Kind, dict[Name, Object]] = defaultdict(dict)

    def put(self, kind: Kind, item: Object) -> None:
        self._objects[kind][item.metadata.namespace, item.metadata.name] = item

    def pop(self, kind: Kind, name: Name) -> Object | None:
        return self._objects[kind].pop(name, None)

    def get(self, kind: Kind, name: Name, fields: type[_Fields]) -> _Fields | None:
        item = self._objects[kind].get(name)
        return item if isinstance(item, fields) else None

    def all(self, kind: Kind) -> Iterable[Object]:
        return self._objects[kind].values()

    def priority_class(self, name: str) -> PriorityClassObject | None:
        return self.get(PRIORITY_CLASS, ("", name), PriorityClassObject)
