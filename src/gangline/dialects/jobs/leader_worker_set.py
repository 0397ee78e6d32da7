"""LeaderWorkerSet. Each of its groups is a gang."""

from collections.abc import Collection

from gangline.dialects.core.objects import Fields, Kind, Metadata, Object
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Dialect, Member, current
from gangline.dialects.framework.job import Outline, PodSet, outlined
from gangline.dialects.framework.topology import checked_label
from gangline.model.blockers import Unsupported
from gangline.model.facts import Gang, GangKey, Locality

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_NAME, _GROUP, _INDEX = (_PREFIX + each for each in ("name", "group-index", "worker-index"))
_SIZE = _PREFIX + "size"
_EXCLUSIVE, _SUBGROUPS = _PREFIX + "exclusive-topology", _PREFIX + "subgroup-exclusive-topology"


class GroupTemplate(Fields):
    """A LeaderWorkerSet's `spec.leaderWorkerTemplate`."""

    worker_template: Template
    leader_template: Template | None = None
    size: int = 1


class Spec(Fields):
    """A LeaderWorkerSet's `spec`."""

    leader_worker_template: GroupTemplate
    replicas: int = 1
    startup_policy: str = ""


class SetObject(Object):
    """A LeaderWorkerSet."""

    spec: Spec


class LeaderWorkerSet(Dialect[SetObject]):
    """Reads each group of a LeaderWorkerSet as a gang of a leader and its workers."""

    name = "LeaderWorkerSet"
    kind = Kind("leaderworkerset.x-k8s.io/v1", name, "leaderworkersets", SetObject, optional=True)

    def join(self, pod: Metadata) -> tuple[GangKey, str] | None:
        if _NAME not in pod.labels or not (group := pod.labels.get(_GROUP, "")).isdecimal():
            return None
        key = GangKey(pod.namespace, f"{pod.labels[_NAME]}-{group}", self.name)
        return key, "leader" if is_leader(pod) else "worker"

    def owner_name(self, key: GangKey) -> str:
        return key.name.rpartition("-")[0]

    def declare(
        self, gang: Gang, owner: SetObject, members: Collection[Member], store: Store
    ) -> Gang:
        # During a rolling update, a group keeps the size that it was made with.
        staying = (each for each in current(members) if not each.pod.terminating)
        sizes = [text for each in staying if (text := each.meta.annotations.get(_SIZE))]
        size = parse_size(min(sizes), _SIZE) if sizes else None
        return outlined(gang, group_outline(owner, gang.key.name.rpartition("-")[2], size), store)


def is_leader(pod: Metadata) -> bool:
    return pod.labels.get(_INDEX) == "0"


def is_wanted(key: GangKey, store: Store) -> bool:
    """Whether the group's LeaderWorkerSet will make it again. One made for a surge it will not."""
    name, _, group = key.name.rpartition("-")
    owner = store.get(LeaderWorkerSet.kind, (key.namespace, name), SetObject)
    return bool(
        owner and not owner.metadata.deletion_timestamp and int(group) < owner.spec.replicas
    )


def group_outline(owner: SetObject, group: str, size: int | None = None) -> Outline:
    meta, templates = owner.metadata, owner.spec.leader_worker_template
    labels = {_NAME: meta.name, _GROUP: group}
    leader = (templates.leader_template or templates.worker_template).labelled(
        labels | {_INDEX: "0"}
    )
    worker = templates.worker_template.labelled(labels | {_INDEX: "1"})
    after = ("leader",) if owner.spec.startup_policy == "LeaderReady" else ()
    # With an exclusive topology, workers are made only once the leader is bound.
    alone = meta.annotations.get(_EXCLUSIVE)
    has_subgroups = _SUBGROUPS in meta.annotations
    return Outline(
        (
            PodSet("leader", leader, 1),
            PodSet(
                "worker", worker, (size or templates.size) - 1, after=after, is_late=bool(alone)
            ),
        ),
        blocker=Unsupported(f"LeaderWorkerSet {meta.name}", _SUBGROUPS) if has_subgroups else None,
        localities=(Locality(checked_label(alone), exclusive=True),) if alone else (),
        group=group,
    )
