"""Label selectors, taints and tolerations, with Kubernetes' meaning."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

Labels: TypeAlias = Mapping[str, str]

# The key by which a selector tests the node's name. No real label key can be spelled like this.
NODE_NAME = "@name"

# A topology key that starts with this puts all nodes in one domain. The rest is for messages.
CLUSTER_WIDE = "*"

# The key of a taint that the engine itself gives to nodes. No real key can be spelled like this.
FAILING = "@failing"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Operator(StrEnum):
    """How a requirement compares a label with its values."""

    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GT = "Gt"
    LT = "Lt"


class Requirement(Struct, frozen=True, order=True):
    """One condition on one label, like an entry of `matchExpressions`."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Judge the label's value, which is None where the label is absent."""
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
        if value is None or len(self.values) != 1:
            return False
        if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator is Operator.GT else difference < 0


Selector: TypeAlias = tuple[Requirement, ...]
"""A label selector: every requirement must hold."""

NodeSelector: TypeAlias = tuple[Selector, ...]
"""Node selector terms: at least one selector must hold."""

NOTHING: Selector = (Requirement("", Operator.IN),)
"""A selector that matches no labels."""


def matches(selector: Selector, labels: Labels) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class Scope(Struct, frozen=True):
    """Namespaces, by name or by their labels."""

    names: tuple[str, ...]
    selector: Selector = NOTHING

    def includes(self, namespace: str, labels: Labels) -> bool:
        return namespace in self.names or matches(self.selector, labels)


class PodSelector(Struct, frozen=True, cache_hash=True):
    """Pods that match `labels`, in a namespace that lies in every scope."""

    labels: Selector
    scopes: tuple[Scope, ...]
    counts_terminating: bool = True


class Effect(StrEnum):
    """What a taint does to pods that do not tolerate it."""

    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(Struct, frozen=True, order=True):
    """A node's taint."""

    key: str
    value: str
    effect: Effect

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


# A pod that tolerates this taint may use a cordoned node, whether or not the node has the taint.
CORDON = Taint("node.kubernetes.io/unschedulable", "", Effect.NO_SCHEDULE)


class Toleration(Struct, frozen=True):
    """A pod's toleration. A field that is None matches anything."""

    key: str | None = None
    value: str | None = None
    effect: Effect | None = None


def tolerates(tolerations: tuple[Toleration, ...], taint: Taint) -> bool:
    return any(
        toleration.key in (None, taint.key)
        and toleration.value in (None, taint.value)
        and toleration.effect in (None, taint.effect)
        for toleration in tolerations
    )
