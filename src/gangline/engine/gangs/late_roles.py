"""Late roles: when their pods are due, and which of them need no room of their own yet."""

from collections import Counter
from collections.abc import Collection, Iterable

from gangline.model import replace
from gangline.model.facts import Gang, Late, Pod, Role, Stage
from gangline.model.shape import Shape


def is_due(gang: Gang, late: Late, members: Collection[Pod]) -> bool:
    """Whether a late role's pods should exist. No hold times out while others pull images."""
    minimums = {role.name: role.minimum for role in gang.roles}
    return all(
        sum(pod.role == name and pod.stage >= late.stage for pod in members)
        >= max(1, minimums.get(name, 1))
        for name in late.after
    )


def final(gang: Gang, succeeded: list[Pod]) -> list[Pod]:
    """The successes that no other pod follows."""
    sequels = Counter({role.name: role.sequels for role in gang.roles})
    found = []
    for pod in succeeded:
        sequels[pod.role] -= 1
        if sequels[pod.role] < 0:
            found.append(pod)
    return found


def is_between(gang: Gang, succeeded: Collection[Pod]) -> bool:
    """Whether all that ran has succeeded, and pods that follow it are yet to run."""
    done = {pod.role for pod in succeeded}
    finished = Counter(pod.role for pod in final(gang, list(succeeded)))
    if any(r.sequels and r.name in done and finished[r.name] < r.minimum for r in gang.roles):
        return True
    return any(
        role.late and role.name not in done and not done.isdisjoint(role.late.after)
        for role in gang.roles
    )


def needing_room(gang: Gang, absent: list[Pod], others: Iterable[Pod]) -> list[Pod]:
    """The absent pods that need room of their own.

    A pod that follows another's completion takes that one's place, if it is no larger.
    """
    roles = {role.name: role for role in gang.roles}
    earlier = {name: _completed_before(name, roles) for name in roles}
    if not any(earlier.values()):
        return absent
    tenants, kept = list(others), []
    for pod in sorted(absent, key=lambda pod: len(earlier.get(pod.role, ()))):
        before = earlier.get(pod.role, ())
        places = (i for i, each in enumerate(tenants) if each.role in before)
        place = next((i for i in places if _covers(tenants[i].shape, pod.shape)), None)
        if place is None:
            tenants.append(pod)
            kept.append(pod)
        else:
            tenants[place] = pod
    return kept


def _completed_before(name: str, roles: dict[str, Role]) -> set[str]:
    found: set[str] = set()
    unvisited, seen = [name], {name}
    while unvisited:
        if (role := roles.get(unvisited.pop())) and role.late:
            found.update(role.late.after if role.late.stage is Stage.SUCCEEDED else ())
            unvisited += set(role.late.after) - seen
            seen.update(role.late.after)
    return found


def _covers(old: Shape, new: Shape) -> bool:
    nodes = old.nodes if new.uses_gpus else replace(old.nodes, gpus=None)
    # Admission lets a pod onto the nodes that are tainted for a resource that it requests.
    own = dict(old.requests)
    shared = (t for t in nodes.tolerations if t in new.nodes.tolerations or t.key not in own)
    nodes = replace(nodes, tolerations=tuple(shared))
    same_rules = (nodes, old.share, old.ports) == (new.nodes, new.share, new.ports)
    is_smaller = all(old.request(resource) >= amount for resource, amount in new.requests)
    return (
        same_rules
        and not new.claims
        and is_smaller
        and all(t.is_locality for t in new.terms)
        and not new.spreads
    )
