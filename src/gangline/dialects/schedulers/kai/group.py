"""KAI's PodGroup."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import Roles
from gangline.dialects.core.objects import Fields, Kind, Metadata, Object
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member, current, eldest
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.terms import in_queue
from gangline.dialects.framework.topology import for_roles
from gangline.dialects.schedulers.kai.priorities import prioritised
from gangline.dialects.schedulers.kai.queue import SCHEDULER
from gangline.dialects.schedulers.kai.topology import Constraint
from gangline.model.facts import Gang, GangKey, Role


class SubGroup(Fields):
    """One of a KAI PodGroup's `spec.subGroups`."""

    name: str = ""
    parent: str = ""
    min_member: int = 0
    min_sub_group: int | None = None
    topology_constraint: Constraint = field(default_factory=Constraint)


class GroupSpec(SubGroup):
    """A KAI PodGroup's `spec`, which is also the root of its subgroups."""

    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""
    sub_groups: Roles[SubGroup] = ()
    preemption_delay: str = ""
    staleness_grace_period: str = ""


class GroupObject(Object):
    """A PodGroup of scheduling.run.ai."""

    spec: GroupSpec = field(default_factory=GroupSpec)


class KaiGroup(Dialect[GroupObject]):
    """Reads a KAI PodGroup as a gang, with a role for each leaf subgroup that has a minimum."""

    name = "PodGroup.scheduling.run.ai"
    kind = Kind("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups", GroupObject, optional=True)
    scheduler_name = SCHEDULER

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        if not (group := pod.annotations.get("pod-group-name")):
            return None
        role = pod.labels.get("kai.scheduler/subgroup-name", "")
        return GangKey(pod.namespace, group, self.name), role

    def declare(
        self, gang: Gang, owner: GroupObject, members: Collection[Member], store: Store
    ) -> Gang:
        spec = owner.spec
        parents = {each.parent for each in spec.sub_groups}
        leaves = [
            each for each in spec.sub_groups if each.name not in parents and each.min_member > 0
        ]
        roles = tuple(Role(each.name, each.min_member) for each in leaves)
        localities = list(spec.topology_constraint.localities(store))
        children: defaultdict[str, list[str]] = defaultdict(list)
        for each in spec.sub_groups:
            children[each.parent].append(each.name)
        for each in spec.sub_groups:
            if own := list(each.topology_constraint.localities(store)):
                localities += for_roles(own, _below(each.name, children))
        class_name = spec.priority_class_name or (
            eldest(current(members)).raw_terms.priority_class if members else ""
        )
        return replace(
            prioritised(in_queue(gang, spec.queue), class_name, spec.preemptibility, store),
            minimum=checked_size(max(1, spec.min_member, sum(role.minimum for role in roles))),
            roles=roles,
            localities=tuple(localities),
        )

    def notices(self, owner: GroupObject) -> Iterator[Notice]:
        spec = owner.spec
        for group in (spec, *spec.sub_groups):
            children = sum(each.parent == group.name for each in spec.sub_groups)
            if group.min_sub_group is not None and group.min_sub_group < children:
                yield approximated("minSubGroup", "every subgroup must have its minimum")
        if spec.preemption_delay:
            yield approximated("preemptionDelay", "it evicts as soon as it may")
        if spec.staleness_grace_period:
            yield approximated("stalenessGracePeriod", "--repair-deadline counts in its place")


def _below(top: str, children: Mapping[str, list[str]]) -> tuple[str, ...]:
    """The names of the subgroup and of all its descendants."""
    names, unvisited = {top}, [top]
    while unvisited:
        new = set(children.get(unvisited.pop(), ())) - names
        names |= new
        unvisited += new
    return tuple(sorted(names))
