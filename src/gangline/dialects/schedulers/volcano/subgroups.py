"""A Volcano PodGroup's `subGroupPolicy`: parts of a gang that start whole and keep together.

Each subgroup is a role. As many of them as the minimums call for get a minimum of their own, and
the others are elastic.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.limits import Few, shortened
from gangline.dialects.core.objects import Fields, LabelSelector
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.hypernodes import NetworkTopology, in_network
from gangline.dialects.framework.topology import for_roles, located
from gangline.dialects.schedulers.volcano.spec import task_named_by
from gangline.errors import InputError
from gangline.model.facts import Bundle, Gang, Role, Stage
from gangline.model.selectors import matches


class Policy(Fields):
    """One of a PodGroup's `spec.subGroupPolicy`."""

    name: str = ""
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: LabelSelector | None = None
    match_label_keys: Few[str] = ()
    network_topology: NetworkTopology | None = None

    def takes(self, labels: Mapping[str, str]) -> bool:
        selector = self.label_selector
        if selector and not selector.match_labels.items() <= labels.items():
            return False
        if selector and selector.match_expressions:
            with suppress(InputError):  # `with_subgroups` tells of it.
                return matches(label_selector(selector), labels) and self._has_keys(labels)
            return False
        return self._has_keys(labels)

    def _has_keys(self, labels: Mapping[str, str]) -> bool:
        return all(map(labels.get, self.match_label_keys))


@dataclass(slots=True)
class _SubGroup:
    """The pods that one policy takes, and that agree in its `matchLabelKeys`."""

    role: str
    policy: int
    size: int
    members: list[Member] = field(default_factory=list)

    @property
    def readiness(self) -> tuple[int, int, float, int, str]:
        """Sorts those that run first, so that the minimum stays with them; then the whole ones."""
        pods = [each.pod for each in self.members]
        running = min(self.size, sum(bool(pod.node) for pod in pods))
        present = min(self.size, sum(not pod.blocker for pod in pods))
        youngest = max((pod.created for pod in pods), default=0.0)
        lacks = -running * 1000 // self.size, self.size - present
        return *lacks, youngest if pods else float("inf"), len(self.role), self.role


def subgroup_of(policies: Sequence[Policy], labels: Mapping[str, str]) -> str:
    """The role of a pod with these labels. It is empty if no policy takes the pod."""
    if (number := _first_to_take(policies, labels)) is None:
        return ""
    values = (labels[key] for key in policies[number].match_label_keys)
    return _role(policies, number, ",".join(values))


def with_subgroups(
    gang: Gang, policies: Sequence[Policy], members: Collection[Member], store: Store
) -> Gang:
    """The gang, whose roles are its tasks so far, with its subgroups. May raise InputError."""
    if not policies:
        return gang
    for each in policies:
        label_selector(each.label_selector)
        if not checked_size(each.sub_group_size):
            raise InputError("subGroupSize is 0; give a number from 1 up", value="subGroupSize")
        checked_size(each.sub_group_size * each.min_sub_groups)
    groups, loose = _sorted_out(policies, members)
    networks = [list(in_network(each.network_topology, store)) for each in policies]
    minimums = _minimums(gang, policies, groups, loose)
    gang = replace(
        gang,
        minimum=checked_size(max(gang.minimum, sum(minimums.values()))),
        roles=tuple(Role(name, pods) for name, pods in sorted(minimums.items()) if pods > 0),
        bundles=tuple(Bundle(each.role, each.size) for each in groups if each.size > 1),
    )
    return located(gang, (e for g in groups for e in for_roles(networks[g.policy], (g.role,))))


def _sorted_out(
    policies: Sequence[Policy], members: Collection[Member]
) -> tuple[list[_SubGroup], Counter[str]]:
    """The subgroups by name, and how many pods of each task are in none."""
    by_role: dict[str, list[Member]] = {}
    for member in members:
        by_role.setdefault(member.pod.role, []).append(member)
    groups, loose = [], Counter[str]()
    for role, own in sorted(by_role.items()):
        staying = [m for m in own if not m.pod.terminating and m.pod.stage is not Stage.FAILED]
        if (number := _first_to_take(policies, own[0].meta.labels)) is None:
            loose[role] = len(staying)
        else:
            groups.append(_SubGroup(role, number, policies[number].sub_group_size, staying))
    return groups, loose


def _minimums(
    gang: Gang, policies: Sequence[Policy], groups: list[_SubGroup], loose: Counter[str]
) -> Counter[str]:
    """Each role's minimum. Those of the policies come first, then the tasks', then the gang's."""
    minimums, owed = Counter[str](), Counter({role.name: role.minimum for role in gang.roles})
    spare = sorted(groups, key=lambda each: each.readiness)

    def require(group: _SubGroup, pods: int) -> None:
        owed.subtract(_tasks(group.members[minimums[group.role] : pods]))
        minimums[group.role] = max(minimums[group.role], pods)

    quotas = [each.min_sub_groups for each in policies]
    for group in spare:
        if quotas[group.policy]:
            quotas[group.policy] -= 1
            require(group, group.size)
    for number, absent in enumerate(quotas):
        if absent:  # No pod has this role, so the gang waits and says how many pods it lacks.
            minimums[_role(policies, number, "*")] = absent * policies[number].sub_group_size
    for group in spare:
        if any(owed[task] > loose[task] for task in _tasks(group.members)):
            require(group, group.size)
    for group in spare:
        if any(owed[task] > loose[task] for task in _tasks(group.members[group.size :])):
            require(group, len(group.members))
    minimums += +owed
    for task, pods in sorted(loose.items()):
        minimums[task] += max(0, min(pods - minimums[task], gang.minimum - minimums.total()))
    short = gang.minimum - minimums.total()
    for group in spare:
        if short > 0 and not minimums[group.role]:
            minimums[group.role] = group.size
            short -= group.size
    return minimums


def _first_to_take(policies: Sequence[Policy], labels: Mapping[str, str]) -> int | None:
    return next((number for number, each in enumerate(policies) if each.takes(labels)), None)


def _role(policies: Sequence[Policy], number: int, values: str) -> str:
    name = policies[number].name
    if not name or any(each.name == name for each in policies[:number]):
        name = f"{name or 'subgroup'}#{number}"
    return shortened(f"{name}/{values}")


def _tasks(members: Iterable[Member]) -> Iterator[str]:
    return (shortened(task_named_by(member.meta)) for member in members)
