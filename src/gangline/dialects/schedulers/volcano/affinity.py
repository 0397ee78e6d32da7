"""A Volcano Queue's `affinity`: the groups of nodes that its jobs may use, and which come first."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import field

from gangline.dialects.core.limits import Roles
from gangline.dialects.core.objects import Fields
from gangline.dialects.core.store import Store
from gangline.dialects.schedulers.volcano.settings import plugin_named
from gangline.model.flavors import Menu
from gangline.model.selectors import Operator, Requirement, Selector

NODE_GROUP = "volcano.sh/nodegroup-name"

_ROOT = "root"
_WEIGHT = 100


class NodeGroups(Fields):
    """The `nodeGroupAffinity` or `nodeGroupAntiAffinity` in a Volcano Queue's `spec.affinity`."""

    required: Roles[str] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: Roles[str] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Fields):
    """A Volcano Queue's `spec.affinity`."""

    wanted: NodeGroups = field(default_factory=NodeGroups, name="nodeGroupAffinity")
    shunned: NodeGroups = field(default_factory=NodeGroups, name="nodeGroupAntiAffinity")


class Placed(Protocol):
    """The parts of a Volcano Queue's `spec` that decide its affinity."""

    parent: str
    affinity: Affinity | None


def menu_of(spec: Placed, find: Callable[[str], Placed | None], store: Store) -> Menu | None:
    """The nodes that a queue offers, unless that is all of them alike. `find` looks up a queue."""
    plugin = plugin_named("nodegroup", store)
    inherits = not plugin or plugin.enable_hierarchy
    affinity = spec.affinity or (inherits and _inherited(spec, find)) or Affinity()
    is_ordered = bool(plugin and plugin.arguments.get("enablePreferredOrder") is True)
    nodes = _allowed(affinity, are_groups_closed=bool(plugin))
    preferences = _preferences(affinity, is_ordered=is_ordered)
    if not (nodes or preferences):
        return None
    return Menu(exhaustive=False, nodes=nodes, preferences=preferences)


def _inherited(spec: Placed, find: Callable[[str], Placed | None]) -> Affinity | None:
    """The affinity of the nearest queue above that has one."""
    seen = set()
    while (name := spec.parent or _ROOT) not in seen and (above := find(name)):
        if above.affinity:
            return above.affinity
        seen.add(name)
        spec = above
    return None


def _allowed(affinity: Affinity, *, are_groups_closed: bool) -> Selector:
    """If groups are closed, as under Volcano's plugin, each is only for the queues that name it."""
    wanted, barred = affinity.wanted, affinity.shunned.required
    # As in Volcano, a group that is only preferred or disliked is allowed beside the required ones.
    named = {*wanted.required, *wanted.preferred, *affinity.shunned.preferred}
    if wanted.required or (are_groups_closed and named):
        return (Requirement(NODE_GROUP, Operator.IN, tuple(sorted(named.difference(barred)))),)
    if are_groups_closed:
        return (Requirement(NODE_GROUP, Operator.DOES_NOT_EXIST),)
    return (Requirement(NODE_GROUP, Operator.NOT_IN, tuple(sorted(barred))),) if barred else ()


def _preferences(affinity: Affinity, *, is_ordered: bool) -> tuple[tuple[int, Selector], ...]:
    """Volcano's scores: a required group has most, and a disliked one less than any other."""
    preferred = list(dict.fromkeys(affinity.wanted.preferred))
    scores = dict.fromkeys(affinity.wanted.required, _WEIGHT)
    for place, group in enumerate(preferred):
        share = (len(preferred) - place * is_ordered) / len(preferred)
        scores[group] = scores.get(group, 0) + max(1, round(share * _WEIGHT / 2))
    scores |= dict.fromkeys(affinity.shunned.preferred, -_WEIGHT)
    return tuple(
        (score, (Requirement(NODE_GROUP, Operator.IN, _scoring(scores, score)),))
        for score in sorted(set(scores.values()))
    )


def _scoring(scores: Mapping[str, int], score: int) -> tuple[str, ...]:
    return tuple(sorted(group for group in scores if scores[group] == score))
