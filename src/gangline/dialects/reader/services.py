"""What each pod is to its service: whether it will stay, and whether it is protected."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.apps import DEPLOYMENT, STATEFUL_SET, ReplicasObject
from gangline.dialects.core.objects import Kind, Metadata, Object
from gangline.dialects.core.store import Name, Store
from gangline.dialects.framework.group import Member
from gangline.dialects.jobs.leader_worker_set import LeaderWorkerSet, SetObject
from gangline.dialects.reader.gangs import held_up
from gangline.dialects.reader.replicas import REVISION, source_of
from gangline.errors import InputError
from gangline.model.blockers import Invalid
from gangline.model.facts import MAX_GANG_PODS, Gang, Pod, Protection, Stage
from gangline.model.replicas import Replica

_Source: TypeAlias = tuple[Kind, Name]
_GROUPS = LeaderWorkerSet()


class _Intent(NamedTuple):
    """What an owner wants. One that has not been seen is taken to want nothing."""

    replicas: int = 0
    pods_each: int = 1
    surge: int = 0
    notes: tuple[dict[str, str], ...] = ()
    """The annotations of the owner, and then of its templates."""


class Services:
    """Every service's pods. A change to one pod may change what the others are."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._members: dict[_Source, dict[str, Member]] = {}
        self._source_of: dict[str, _Source] = {}
        self._replicas: dict[str, Replica] = {}
        self._mistakes: dict[_Source, Invalid] = {}
        self._stale: dict[_Source, None] = {}

    def see(self, member: Member) -> None:
        uid, source = member.pod.uid, _service_of(member.meta)
        if self._source_of.get(uid, source) != source:
            self.forget(uid)
        if source:
            self._members.setdefault(source, {})[uid] = member
            self._source_of[uid], self._stale[source] = source, None

    def forget(self, uid: str) -> None:
        if source := self._source_of.pop(uid, None):
            del self._members[source][uid]
            self._replicas.pop(uid, None)
            self._stale[source] = None

    def owner_changed(self, source: _Source) -> None:
        if source in self._members:
            self._stale[source] = None

    def members_of(self, uid: str) -> list[Member]:
        """All pods of the service that this pod is in."""
        source = self._source_of.get(uid)
        return [*self._members[source].values()] if source else []

    def changes(self) -> Iterator[Pod]:
        """Read the stale services again. Yields the pods that are no longer what they were."""
        while self._stale:
            source, _ = self._stale.popitem()
            mistake = self._mistakes.pop(source, None)
            if not (members := self._members[source]):
                del self._members[source]
                continue
            replicas = self._read(source, members.values())
            for uid in sorted(replicas):
                is_new = replicas[uid] != self._replicas.get(uid)
                self._replicas[uid] = replicas[uid]
                if is_new or mistake != self._mistakes.get(source):
                    yield members[uid].pod

    def marked_pod(self, pod: Pod) -> Pod:
        if not (replica := self._replicas.get(pod.uid)):
            return pod
        protection = pod.protection
        if replica.is_protected:
            protection = Protection.NEVER
        elif replica.minimum is not None and protection is Protection.NEVER:
            protection = Protection.NONE
        return replace(pod, replica=replica, protection=protection)

    def marked(self, gang: Gang, members: Collection[Member]) -> Gang:
        """The gang as preemptible as its replicas. If they differ, each pod's own mark counts."""
        if not self._replicas:
            return gang
        uids = [each.pod.uid for each in members if each.pod.uid in self._replicas]
        if uids and (mistake := self._mistakes.get(self._source_of[uids[0]])):
            return held_up(gang, mistake)
        replicas = map(self._replicas.__getitem__, uids)
        marks = {each.is_protected for each in replicas if each.minimum is not None}
        if not marks:
            return gang
        preemptible = not marks.pop() if len(marks) == 1 else None
        return replace(gang, terms=replace(gang.terms, preemptible=preemptible))

    def _read(self, source: _Source, members: Collection[Member]) -> dict[str, Replica]:
        kind, (namespace, name) = source
        intent = _intent_of(self._store.get(*source, Object))
        live = [each for each in members if not (each.pod.terminating or each.pod.finished)]
        newest = max(live or members, key=_recency).meta
        minimum = None
        try:
            minimum = _minimum(*intent.notes, newest.annotations)
        except InputError as error:
            self._mistakes[source] = Invalid(f"{kind.name} {name}", str(error), error.value)
        plain = Replica(
            f"{kind.plural}/{namespace}/{name}",
            wanted=max(0, min(intent.replicas * intent.pods_each, MAX_GANG_PODS)),
            surge=intent.surge,
            minimum=minimum,
        )
        replicas = {}
        current = newest.labels.get(REVISION)
        old = (each for each in live if each.meta.labels.get(REVISION) != current)
        oldest = min(old, key=_recency, default=None)
        for member in members:
            if kind is DEPLOYMENT:  # It empties its old ReplicaSets in the order of their age.
                revision = member.meta.labels.get(REVISION)
                is_next = not oldest or revision in (current, oldest.meta.labels.get(REVISION))
                replica = replace(plain, stays=revision == current, lingers=not is_next)
            else:  # Only a LeaderWorkerSet has replicas beyond its size, for a surge.
                ordinal = _ordinal(member.meta)
                stays = kind is STATEFUL_SET or not 0 < intent.replicas <= ordinal
                replica = replace(plain, stays=stays, ordinal=ordinal)
            replicas[member.pod.uid] = replica
        for pod in _protected([each.pod for each in live], replicas, minimum) if minimum else ():
            replicas[pod.uid] = replace(replicas[pod.uid], is_protected=True)
        return replicas


def _service_of(pod: Metadata) -> _Source | None:
    if group := _GROUPS.join(pod):
        return _GROUPS.kind, (pod.namespace, _GROUPS.owner_name(group[0]))
    if not (owner := pod.controller):
        return None
    is_replica_set = owner.type == ("apps", "ReplicaSet")
    return source_of(pod) or ((DEPLOYMENT, (pod.namespace, owner.name)) if is_replica_set else None)


def _intent_of(owner: Object | None) -> _Intent:
    if isinstance(owner, ReplicasObject):
        notes = owner.metadata.annotations, owner.spec.template.metadata.annotations
        return _Intent(owner.spec.replicas, 1, owner.spec.surge, notes)
    if isinstance(owner, SetObject):
        group = owner.spec.leader_worker_template
        templates = filter(None, (group.leader_template, group.worker_template))
        of_templates = (each.metadata.annotations for each in templates)
        return _Intent(
            owner.spec.replicas, group.size, 0, (owner.metadata.annotations, *of_templates)
        )
    return _Intent()


def _recency(member: Member) -> tuple[float, bool, int, str]:
    """The newest pod is of the revision that a Deployment rolls toward, also after an undo.

    Times are in whole seconds, so of two pods of one age the one that has come less far is newer.
    """
    pod = member.pod
    return pod.created, not pod.node, -pod.stage, pod.name


def _ordinal(pod: Metadata) -> int:
    group = _GROUPS.join(pod)
    number = (group[0].name if group else pod.name).rpartition("-")[2]
    return int(number) if number.isascii() and number.isdecimal() and len(number) < 10 else 0


def _minimum(*levels: dict[str, str]) -> int | None:
    """The number of protected replicas, from the first annotations that give it."""
    key = keys.PROTECTED_REPLICAS
    if (text := next((notes[key] for notes in levels if key in notes), None)) is None:
        return None
    number = text.strip()
    if not (number.isascii() and number.isdecimal() and len(number) < 10):
        shown = text[:40]
        raise InputError(f'{key} is {shown!r}; give a number of replicas, such as "2"', value=shown)
    return int(number)


def _protected(pods: list[Pod], replicas: dict[str, Replica], minimum: int) -> Iterator[Pod]:
    """The pods of the replicas that are most worth keeping: those that serve, and will go on to.

    They are taken node by node, so that evicting the others frees whole nodes.
    """
    units: dict[int | str, list[Pod]] = {}
    for pod in pods:
        ordinal = replicas[pod.uid].ordinal
        units.setdefault(pod.uid if ordinal < 0 else ordinal, []).append(pod)
    on_node = Counter(pod.node for pod in pods)

    def order(unit: list[Pod]) -> tuple[bool, bool, bool, bool, int, int, str, float, str]:
        first, replica = unit[0], replicas[unit[0].uid]
        return (
            any(pod.tenure.evicted_for for pod in unit),
            not all(pod.node for pod in unit),
            any(pod.stage < Stage.READY for pod in unit),
            not replica.stays,
            replica.ordinal,
            -on_node[first.node],
            first.node or "",
            first.created,
            first.name,
        )

    return (pod for unit in sorted(units.values(), key=order)[:minimum] for pod in unit)
