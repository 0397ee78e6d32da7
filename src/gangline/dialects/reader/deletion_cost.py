"""Steers which pods a ReplicaSet deletes when it shrinks.

Of its ready pods it deletes those of the lowest cost first, and otherwise those on the nodes with
the most replicas. Left alone, it would thin a packed service out over all of its nodes.
"""

from collections.abc import Collection, Iterator, Mapping

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Metadata
from gangline.dialects.framework.group import Member

COST = "controller.kubernetes.io/pod-deletion-cost"


def patches(members: Collection[Member], costs: Mapping[str, int]) -> Iterator[tuple[str, Json]]:
    """The names of a service's pods whose costs are out of date, each with its patch.

    If the user has set a cost on any of them, or wants them apart, ours are all taken off.
    """
    live = [each for each in members if not (each.pod.terminating or each.pod.finished)]
    is_users = any(_has_own_cost(each.meta) or _wants_apart(each) for each in live)
    if not is_users and len({each.pod.node for each in live} - {None}) < 2:
        return
    for member in live:
        meta, ours = member.meta, member.meta.annotations.get(keys.DELETION_COST)
        wanted = None if is_users or meta.uid not in costs else str(costs[meta.uid])
        if wanted != ours:
            notes = {keys.DELETION_COST: wanted} | ({} if _has_own_cost(meta) else {COST: wanted})
            # The version keeps this from overwriting a cost that the user has only just set.
            change = {"resourceVersion": meta.resource_version, "annotations": notes}
            yield meta.name, {"metadata": change}


def _has_own_cost(pod: Metadata) -> bool:
    notes = pod.annotations
    return COST in notes and notes[COST] != notes.get(keys.DELETION_COST)


def _wants_apart(member: Member) -> bool:
    shape = member.pod.shape
    return bool(shape.spreads) or any(term.anti for term in shape.terms)
