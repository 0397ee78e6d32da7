"""Replaces the names in a snapshot. They keep their order, since it breaks the engine's ties."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from gangline.model import replace
from gangline.model.blockers import Gated, Invalid, Unsupported
from gangline.model.devices import Claims, Device
from gangline.model.facts import Gang, GangKey, Pod, Tenure
from gangline.model.flavors import Flavor
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.predictions import family_of_gang
from gangline.model.queue_rules import GROUP
from gangline.model.selectors import CLUSTER_WIDE, NODE_NAME, Operator, Requirement
from gangline.records.snapshot import Snapshot
from gangline.records.state import Present

_Rename = Callable[[str, str], str]

# What the names in each field are names of. Any text that is not here, or kept, becomes "name".
_SORTS = {
    "node": (
        "Node.name",
        "Pod.node",
        "Device.pool",
        "Suspicion.node",
        "ReservedRoom.nodes",
        "ReservedNodes.nodes",
        "ReservedNodes.replacements",
        "Place.node",
    ),
    "team": ("Namespace.name", "Pod.namespace", "Budget.namespace", "Scope.names"),
    "queue": (
        "Queue.name",
        "Queue.parent",
        "Namespace.queue",
        "Terms.queue",
        "Reach.within",
        "Tenure.queue",
        "PastUsage.queue",
        "Move.queue",
        "TimeLimits.queue",
        "Spent.queue",
        "ReservedNodes.queue",
        "Submission.queue",
        "QueueMissing.queue",
        "QueueClosed.queue",
        "UserForbidden.queue",
    ),
    "pod": ("Pod.name",),
    "job": (
        "Gang.lineage",
        "Move.lineage",
        "Dependency.job",
        "DependencyMissing.job",
        "DependencyNeverSatisfied.job",
        "DependencyCycle.jobs",
    ),
    "family": ("Gang.family", "Lookalikes.family"),
    "role": ("Pod.role", "Role.name", "Late.after", "Locality.roles", "Bundle.role", "Place.role"),
    "key": ("Taint.key", "Toleration.key", "PodTerm.key", "Spread.key", "Locality.key"),
    "value": ("Taint.value", "Toleration.value"),
}
_SORT_OF = {field: sort for sort, fields in _SORTS.items() for field in fields}
# The fields that stay as they are, since they hold only the words of Kubernetes and of hardware.
_KEPT = {
    "Pod.uid",
    "Settings.accelerators",
    "Node.allocatable",
    "Node.gpu_model",
    "Node.slices",
    "Node.unhealthy",
    "Node.mig_profile",
    "Node.implied",
    "Node.features",
    "NodeRules.features",
    "Device.serves",
    "Shape.requests",
    "Place.requests",
    "Move.awaited",
    "Shape.ports",
    "Shape.asks",
    "Shape.uncharged",
    "NodeRules.gpu_models",
    "NodeRules.gpus",
    "Gang.floor",
    "Ending.cause",
    "Queue.guarantee",
    "Queue.cap",
    "Queue.borrowing_limit",
    "Queue.lending_limit",
    "PastUsage.amounts",
    "UserLimits.cap",
    "AdvanceReservation.gpu_model",
    "FlavorGroup.resources",
    "Flavor.name",
    "Menu.ignored",
    "Menu.replaced",
    "Conversion.input",
    "Conversion.output",
    "Conversion.times",
    "Tenure.flavors",
    "Device.driver",
    "Device.name",
    "Device.attributes",
    "Device.capacity",
    "Inactive.state",
    "OverResourceQuota.resource",
    "NeverInResourceQuota.resource",
    "OwnerMissing.kind",
    "QueueMissing.kind",
    "Submission.cause",
}
_COMMON_KEY = re.compile(
    r"kubernetes\.io/(os|arch|hostname)|topology\.kubernetes\.io/(zone|region|rack)"
    r"|node\.kubernetes\.io/(not-ready|unreachable|unschedulable)|gangline\.dev/(rack|fake)"
    r"|nvidia\.com/(gpu|mig|cuda).*|network\.topology\.nvidia\.com/.*"
)
_HARDWARE_KEY = re.compile(r"nvidia\.com/(gpu|mig|cuda).*|kubernetes\.io/(os|arch)")
_WITHHELD = "(withheld)"


def anonymised(snapshot: Snapshot) -> Snapshot:
    snapshot = replace(snapshot, records=[*_with_preemptors_named(snapshot.records)])
    seen: defaultdict[str, set[str]] = defaultdict(set)

    def note(sort: str, name: str) -> str:
        seen[sort].add(name)
        return name

    numbers: set[str] = set()
    _Walk(note, numbers).value(snapshot)
    aliases = {sort: _aliases(sort, names) for sort, names in seen.items()}
    aliases["job"] = {name: f"job{alias}" for name, alias in _aliases("", seen["job"]).items()}
    renamed: Snapshot = _Walk(lambda sort, name: aliases[sort][name], numbers).value(snapshot)
    return renamed


def _with_preemptors_named(records: list[Present]) -> Iterator[Present]:
    """A digest would match no gang once those are renamed, so it becomes the gang's name."""
    names = {each.key.digest: str(each.key) for each in records if isinstance(each, Gang)}
    for each in records:
        if isinstance(each, Pod) and each.tenure.evicted_for in names:
            tenure = replace(each.tenure, evicted_for=names[each.tenure.evicted_for])
            yield replace(each, tenure=tenure)
        else:
            yield each


def _aliases(sort: str, names: set[str]) -> dict[str, str]:
    # The engine takes pods with shorter names first.
    ordered = sorted(names, key=lambda name: (len(name) if sort == "pod" else 0, name))
    width = len(str(len(names)))
    aliases = {name: f"{sort}-{number:0{width}}" for number, name in enumerate(ordered, 1)}
    if sort == "queue":  # The default queue keeps its name, and so its place among the others.
        aliases |= {name: f"a-{aliases[name]}" for name in names if name < DEFAULT_QUEUE}
        aliases[DEFAULT_QUEUE] = DEFAULT_QUEUE
    return aliases


class _Walk:
    """Copies a snapshot, passing each name in it through `rename` with its sort."""

    def __init__(self, rename: _Rename, numbers: set[str]) -> None:
        """`numbers` gains the keys whose values are compared as numbers, and so must stay."""
        self._rename, self._numbers = rename, numbers

    def value(self, value: Any, field: str = "") -> Any:
        if field in _KEPT:
            return value
        if field.endswith((".labels", ".submitter")) and not field.startswith("PodSelector"):
            return self._submitter(value) if isinstance(value, str) else self._labels(value)
        if field == "Queue.per_user":
            return {self._submitter(name): self.value(each) for name, each in value.items()}
        match value:
            case GangKey(namespace, name):
                return value._replace(
                    namespace=self._name("team", namespace), name=self._name("job", name)
                )
            case Struct():
                return self._struct(value)
            case tuple() | list():
                return type(value)(self.value(each, field) for each in value)
            case str() if type(value) is str:
                return self._name(_SORT_OF.get(field, "name"), value)
            case _:
                return value

    def _struct(self, value: Struct) -> Struct:
        match value:
            case Requirement(key, operator, values):
                if operator in (Operator.GT, Operator.LT):
                    self._numbers.add(key)
                values = tuple(self._label(key, each) for each in values)
                return Requirement(self._name("key", key), operator, values)
            case Claims():
                wanted = (
                    each._replace(
                        name=self._name("name", each.name), shared=self._name("name", each.shared)
                    )
                    for each in value.wanted
                )
                return replace(
                    value,
                    wanted=tuple(wanted),
                    held=tuple((a, self._name("node", pool), b) for a, pool, b in value.held),
                    shared=tuple((self._name("name", name), n) for name, n in value.shared),
                )
            case Invalid():
                return Invalid("a value", f"it cannot be read {_WITHHELD}")
            case Unsupported():
                return Unsupported("it", f"a constraint {_WITHHELD}")
            case Gated():
                return Gated(self._name("pod", value.pod), (_WITHHELD,))
            case Gang(family=None):  # Its new name would tell nothing of its family.
                value = replace(value, family=family_of_gang(value))
        kind = type(value).__name__
        fields = {n: self.value(getattr(value, n), f"{kind}.{n}") for n in value.__struct_fields__}
        if isinstance(value, Tenure) and value.evicted_for:
            namespace, _, name = value.evicted_for.partition("/")
            fields["evicted_for"] = str(self.value(GangKey(namespace, name)))
        if isinstance(value, Flavor):
            fields["labels"] = tuple(fields["labels"].items())
        if isinstance(value, Pod) and "/" in value.uid:
            # This pod stands for a ResourceClaim, whose name is in the UID.
            fields["uid"] = self._name("name", value.uid)
        if isinstance(value, Device):
            fields["attributes"] = tuple(e for e in value.attributes if "uuid" not in e[0].lower())
        return type(value)(**fields)

    def _labels(self, labels: Any) -> dict[str, str]:
        return {self._name("key", k): self._label(k, v) for k, v in dict(labels).items()}

    def _label(self, key: str, value: str) -> str:
        if _HARDWARE_KEY.fullmatch(key) or value in ("true", "false") or key in self._numbers:
            return value
        return self._name(
            "node" if key in (NODE_NAME, "kubernetes.io/hostname") else "value", value
        )

    def _submitter(self, name: str) -> str:
        if name.startswith(GROUP):
            return GROUP + self._name("name", name.removeprefix(GROUP))
        return "/".join(self._name("team", part) for part in name.split("/"))

    def _name(self, sort: str, name: str) -> str:
        if name in ("", "*", NODE_NAME) or (sort == "key" and _COMMON_KEY.fullmatch(name)):
            return name
        prefix = CLUSTER_WIDE if sort == "key" and name[0] == CLUSTER_WIDE else ""
        return prefix + self._rename(sort, name)
