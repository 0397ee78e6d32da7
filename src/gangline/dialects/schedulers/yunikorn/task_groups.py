"""Task groups: the first pod declares the whole gang, and the rest get holds."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from gangline.dialects.core.limits import MOST_ROLES, at_most
from gangline.dialects.core.objects import Metadata, Object, Quantities, ResourceRequirements
from gangline.dialects.core.parsing import one_of
from gangline.dialects.core.pod_objects import (
    Affinity,
    Container,
    PodSpec,
    SpreadConstraint,
    Template,
    TolerationSpec,
)
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member, current, eldest
from gangline.dialects.framework.job import Outline, PodSet, outlined
from gangline.dialects.schedulers.yunikorn.config import PREFIX, decoded
from gangline.model.facts import Gang, GangKey, Patience
from gangline.model.quantity import parse_duration

_GROUPS, _ROLE = PREFIX + "task-groups", PREFIX + "task-group-name"
_DEFAULT_TIMEOUT = 900.0


class TaskGroup(Struct):
    """One entry of the task-groups annotation, with its field names in lower case."""

    name: str
    minmember: int
    minresource: Quantities
    labels: dict[str, str] = {}
    nodeselector: dict[str, str] = {}
    tolerations: tuple[TolerationSpec, ...] = ()
    affinity: Affinity | None = None
    topologyspreadconstraints: tuple[SpreadConstraint, ...] = ()


class TaskGroups(Dialect[Object]):
    """Reads a YuniKorn application as one gang, with a late role for each task group."""

    name = "application"

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        notes, labels = pod.annotations, pod.labels
        if _ROLE not in notes and _GROUPS not in notes:
            return None
        name = (
            labels.get(PREFIX + "app-id")
            or notes.get(PREFIX + "app-id")
            or labels.get("applicationId")
            or labels.get("spark-app-selector")
            or f"yunikorn-{pod.namespace}-autogen"
        )
        return GangKey(pod.namespace, name, self.name), notes.get(_ROLE, "")

    def declare(self, gang: Gang, owner: Object, members: Collection[Member], store: Store) -> Gang:
        declaring = [each for each in members if _GROUPS in each.meta.annotations]
        if not declaring:
            return gang
        first = eldest(current(declaring))
        groups = decoded(first.meta.annotations, "task-groups", list[TaskGroup]) or []
        at_most(MOST_ROLES, groups, "task groups")
        sets = [PodSet(each.name, _template(each), each.minmember, is_late=True) for each in groups]
        if first.pod.role not in {each.role for each in sets if each.count}:
            sets = [each for each in sets if each.role != first.pod.role]
            sets.append(PodSet(first.pod.role, _template(TaskGroup("", 1, {})), 1))
        patience = _patience(first.meta.annotations.get(PREFIX + "schedulingPolicyParameters", ""))
        outline = Outline(tuple(replace(each, is_sketch=True) for each in sets))
        return replace(outlined(gang, outline, store), patience=patience)


def _template(group: TaskGroup) -> Template:
    spec = PodSpec(
        containers=(Container(resources=ResourceRequirements(requests=group.minresource)),),
        restart_policy="Never",
        node_selector=group.nodeselector,
        tolerations=group.tolerations,
        affinity=group.affinity,
        topology_spread_constraints=group.topologyspreadconstraints,
    )
    return Template(metadata=Metadata(labels=group.labels), spec=spec)


def _patience(parameters: str) -> Patience:
    given = dict(word.partition("=")[::2] for word in parameters.split())
    seconds = parse_duration(given.get("placeholderTimeoutInSeconds", "0")) or _DEFAULT_TIMEOUT
    return Patience(
        seconds, one_of({"Soft": True, "Hard": False}, given.get("gangSchedulingStyle", "Soft"))
    )
