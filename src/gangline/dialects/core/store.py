"""The objects that pods refer to by name: their owners, claims, volumes and priority classes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from gangline.dialects.core.amendments import Amendments
from gangline.dialects.core.limit_range import LIMIT_RANGE, LimitRangeObject, with_defaults
from gangline.dialects.core.objects import (
    PRIORITY_CLASS,
    Kind,
    Malformed,
    Metadata,
    Object,
    PriorityClassObject,
)
from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.runtime_class import RUNTIME_CLASS, RuntimeClassObject, SharingSettings
from gangline.model.blockers import InternalError, KindUnlisted

Name: TypeAlias = tuple[str, str]
"""A namespace, which is empty for cluster-wide kinds, and a name."""

Report: TypeAlias = Callable[[str, Exception], None]
"""Is told of each unexpected error, after the name of the object that it is contained to."""
Obstacle: TypeAlias = KindUnlisted | InternalError
_Fields = TypeVar("_Fields", bound=Object)


def reraise(subject: str, error: Exception) -> None:
    """Contain nothing, as suits a simulation, whose result an error would make worthless."""
    raise error


def keep_quiet(subject: str, error: Exception) -> None:
    """Leave it to the jobs' reasons to tell of the error, as suits a command that shows them."""


class Store:
    """The latest copy of each watched object but pods and nodes, by kind and name.

    It notes when a look-up cannot be trusted. So no dialect has to say which kinds a job needs.
    """

    def __init__(self, report: Report = reraise) -> None:
        self._report = report
        self._obstacle: Obstacle | None = None
        self.unlisted: Mapping[Kind, bool] = {}
        """The kinds that cannot be listed, each with whether it once was, and so is just stale."""
        self._objects: defaultdict[Kind, dict[Name, Object]] = defaultdict(dict)
        self.other_schedulers: frozenset[str] = frozenset()
        """The other schedulers and controllers that are alive, and whose work is left to them."""
        self.sharing = SharingSettings()
        self.amendments = Amendments()
        self.has_workloads = False
        """Whether somebody writes Kueue's Workloads. In a simulation, nobody does."""
        self._owned: dict[tuple[Kind, str], dict[Name, Object]] = {}
        self._limit_ranges: defaultdict[str, dict[str, Object]] = defaultdict(dict)

    def put(self, kind: Kind, item: Object) -> Object | None:
        """Store the object, and return the one that it replaces."""
        objects = self._objects[kind]
        name = item.metadata.namespace, item.metadata.name
        old = self.pop(kind, name) if kind.by_owner else objects.get(name)
        objects[name] = item
        if kind.by_owner and (owner := item.metadata.controller):
            self._owned.setdefault((kind, owner.uid), {})[name] = item
        if kind is LIMIT_RANGE:
            self._limit_ranges[name[0]][name[1]] = item
        return old

    def pop(self, kind: Kind, name: Name) -> Object | None:
        if kind is LIMIT_RANGE:
            self._limit_ranges[name[0]].pop(name[1], None)
        item = self._objects[kind].pop(name, None)
        if item and kind.by_owner and (owner := item.metadata.controller):
            del self._owned[kind, owner.uid][name]
            if not self._owned[kind, owner.uid]:
                del self._owned[kind, owner.uid]
        return item

    def owned_by(self, kind: Kind, owner: Metadata) -> list[Object]:
        """The objects of a kind with `by_owner` that the owner controls."""
        found = self._owned.get((kind, owner.uid), {})
        return [item for (namespace, _), item in found.items() if namespace == owner.namespace]

    def get(self, kind: Kind, name: Name, fields: type[_Fields]) -> _Fields | None:
        """The object, or None if it is missing or did not decode as `fields`."""
        if kind in self.unlisted and name[1]:
            self.need(kind)
        item = self._objects[kind].get(name)
        if isinstance(item, Malformed) and item.fault:
            self._obstacle = self._obstacle or InternalError(item.fault, f"{kind.name} {name[1]}")
        return item if isinstance(item, fields) else None

    def all(self, kind: Kind) -> Iterable[Object]:
        self.need(kind)
        return self._objects[kind].values()

    def need(self, *kinds: Kind) -> None:
        """Note that what is being read depends on these kinds, as each look-up does."""
        for kind in kinds:
            if kind in self.unlisted:
                self._obstacle = self._obstacle or KindUnlisted(kind.resource)

    def take_obstacle(self) -> Obstacle | None:
        """Why not to trust what has been read since the last call, if there is a reason."""
        obstacle, self._obstacle = self._obstacle, None
        return obstacle

    def contain(self, subject: str, error: Exception) -> InternalError:
        """Report an unexpected error in reading one thing, and return the reason that it waits."""
        self._report(subject, error)
        return InternalError(type(error).__name__)

    def priority_class(self, name: str) -> PriorityClassObject | None:
        """The class, unless it is the one that the chart makes for Gangline's own pods."""
        found = self.get(PRIORITY_CLASS, ("", name), PriorityClassObject)
        maker = found.metadata.labels.get("app.kubernetes.io/name") if found else None
        return None if name == maker == "gangline" else found

    def admitted(self, spec: PodSpec) -> PodSpec:
        """The spec with the priority and preemption policy that the API server would fill in."""
        name = spec.priority_class_name
        if not (chosen := self.priority_class(name) if name else self._default_priority_class()):
            return spec
        priority = chosen.value if spec.priority is None else spec.priority
        policy = chosen.preemption_policy or spec.preemption_policy
        return replace(spec, priority=priority, preemption_policy=policy)

    def defaulted(self, spec: PodSpec, namespace: str) -> PodSpec:
        """The spec with what the namespace's LimitRanges and its RuntimeClass would give it."""
        if ranges := self._limit_ranges.get(namespace):
            sound = (each for each in ranges.values() if isinstance(each, LimitRangeObject))
            spec = with_defaults(spec, sound)
        runtime = self.get(RUNTIME_CLASS, ("", spec.runtime_class_name), RuntimeClassObject)
        return runtime.applied_to(spec) if runtime else spec

    def _default_priority_class(self) -> PriorityClassObject | None:
        """Of several classes that claim to be the default, the API server takes the lowest."""
        classes = (c for c in self.all(PRIORITY_CLASS) if isinstance(c, PriorityClassObject))
        defaults = (each for each in classes if each.global_default)
        return min(defaults, key=lambda each: (each.value, each.metadata.name), default=None)
