"""Turns a stream of changing objects into a stream of facts, for `serve` and `simulate` alike."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from gangline.dialects import keys
from gangline.dialects.batch import Batch, JobObject
from gangline.dialects.coscheduling import Coscheduling
from gangline.dialects.declaring import declare, job_of
from gangline.dialects.dialect import Dialect, Member
from gangline.dialects.native import Labelled, Lone
from gangline.dialects.nodes import read_node
from gangline.dialects.objects import (
    CLAIM,
    NAMESPACE,
    NODE,
    POD,
    PRIORITY_CLASS,
    VOLUME,
    Kind,
    Malformed,
    NodeObject,
    Object,
    PodObject,
)
from gangline.dialects.pods import read_pod, stage_of
from gangline.dialects.rules import RULE_KINDS, changed_rules
from gangline.dialects.store import Name, Store
from gangline.dialects.terms import queue_of, wishes_of
from gangline.dialects.volcano import Volcano
from gangline.dialects.volcano_settings import SETTINGS
from gangline.dialects.volumes import Volumes
from gangline.model import facts
from gangline.model.facts import Fact, GangKey, Stage

# A pod belongs to the first dialect that claims it: an explicit group outranks its owner.
DIALECTS: dict[str, Dialect[Any]] = {
    each.name: each for each in (Volcano(), Coscheduling(), Labelled(), Batch(), Lone())
}
_OWNER_KINDS = {dialect.kind: dialect for dialect in DIALECTS.values() if dialect.kind}
KINDS = (NODE, POD, NAMESPACE, CLAIM, VOLUME, PRIORITY_CLASS, *_OWNER_KINDS, *RULE_KINDS)


@dataclass(slots=True)
class _Group:
    """The pods that claim one gang key."""

    members: dict[str, Member] = field(default_factory=dict)
    unsent: set[str] = field(default_factory=set)
    is_sweep: bool = False
    sweep_terms: object = None
    """What the owner of a sweep last said for all of its pods."""


class Reader:
    """Call `update` and `delete` in any order, then `take` the facts."""

    def __init__(self, scheduler_names: Container[str] | None = None) -> None:
        """Without names, every pod is ours."""
        self.store = Store()
        self.unbound: dict[str, PodObject] = {}
        """Our pods that have no node yet, by UID."""
        self._names = scheduler_names
        self._volumes = Volumes(self.store)
        self._groups: dict[GangKey, _Group] = {}
        self._claimed: dict[str, GangKey] = {}
        self._by_job: dict[str, GangKey] = {}
        """For a Job whose pods joined another gang than its own, by its UID: that gang."""
        self._stale: dict[GangKey, None] = {}
        self._unread: set[str] = set()
        self._facts: list[Fact] = []

    def update(self, kind: Kind, item: Object) -> None:
        meta = item.metadata
        if isinstance(item, PodObject):
            self._read(item)
        elif isinstance(item, NodeObject):
            self._facts.append(read_node(item))
        elif kind is NAMESPACE:
            self._facts.append(facts.Namespace(meta.name, meta.labels, queue_of(meta)))
        elif kind in (POD, NODE):
            self.delete(kind, (meta.namespace, meta.name), meta.uid)
        else:
            self.store.put(kind, item)
            self._changed(kind, item)

    def delete(self, kind: Kind, name: Name, uid: str) -> None:
        if kind is POD:
            self.unbound.pop(uid, None)
            self._volumes.forget(uid)
            self._send_ending(uid)
            self._facts.append(facts.PodGone(uid))
            self._leave(uid)
        elif kind is NODE:
            self._facts.append(facts.NodeGone(name[1]))
        elif kind is NAMESPACE:
            self._facts.append(facts.NamespaceGone(name[1]))
        elif item := self.store.pop(kind, name):
            self._changed(kind, item)
            self._by_job.pop(uid, None)

    def take(self) -> list[Fact]:
        while self._unread:
            if pod := self._volumes.pods.get(self._unread.pop()):
                self._read(pod)
        for key in self._stale:
            self._send(key)
        self._stale.clear()
        taken, self._facts = self._facts, []
        return taken

    def owner(self, key: GangKey) -> Object | None:
        """The object that declares the gang."""
        dialect = DIALECTS[key.kind]
        if not dialect.kind:
            return None
        owner = self.store.get(dialect.kind, (key.namespace, key.name), Object)
        return owner if owner and dialect.key(owner) == key else None

    def job_of(self, pod: facts.Pod) -> JobObject | None:
        """The Job that controls one of our pods."""
        key = self._claimed.get(pod.uid)
        return job_of(self._groups[key].members[pod.uid], self.store) if key else None

    def first_member(self, key: GangKey) -> Member | None:
        group = self._groups.get(self._claimed.get(key.uid, key))
        members = group.members if group else {}
        return members.get(key.uid) or next(iter(members.values()), None)

    def serves(self, scheduler_name: str) -> bool:
        return self._names is None or scheduler_name in self._names

    def _changed(self, kind: Kind, item: Object) -> None:
        if kind is CLAIM:
            self._unread |= self._volumes.claim_changed(item)
        elif kind is VOLUME:
            self._unread |= self._volumes.volume_changed(item.metadata.name)
        elif kind in RULE_KINDS:
            self._facts += changed_rules(kind, item, self.store)
        if kind in (PRIORITY_CLASS, SETTINGS):
            self._stale |= dict.fromkeys(key for key in self._groups if DIALECTS[key.kind].kind)
        for key in (declared_by(kind, item), self._by_job.get(item.metadata.uid)):
            if key and key in self._groups:
                self._stale[key] = None

    def _read(self, item: PodObject) -> None:
        meta, bound = item.metadata, bool(item.spec.node_name)
        ours, finished = self.serves(item.spec.scheduler_name), stage_of(item) >= Stage.SUCCEEDED
        if ours and not finished:
            self._volumes.track(item)
        else:
            self._volumes.forget(meta.uid)
        if not ours and (finished or not bound):
            self._facts.append(facts.PodGone(meta.uid))
            return
        pod = self._volumes.constrain(read_pod(item), item)
        if not ours:
            self._facts.append(pod)
            return
        if bound or finished:
            self.unbound.pop(meta.uid, None)
        else:
            self.unbound[meta.uid] = item

        key, role = next(filter(None, (dialect.join(item) for dialect in DIALECTS.values())))
        pod = replace(pod, gang=key, role=role)
        self._send_ending(meta.uid)
        if self._claimed.get(meta.uid, key) != key:
            self._leave(meta.uid)
        self._claimed[meta.uid] = key
        if key not in self._groups:
            self._groups[key] = _Group()
        group = self._groups[key]
        ended = _ended(item) if finished else math.inf
        min_pods = meta.annotations.get(keys.MIN_PODS)
        wishes = wishes_of(meta, never_preempts=item.spec.preemption_policy == "Never")
        job = meta.job
        group.members[meta.uid] = Member(pod, min_pods, job, pod.created, ended, wishes)
        if job and job.uid != key.uid:
            self._by_job[job.uid] = key
        group.unsent.add(meta.uid)
        self._stale[key] = None

    def _send_ending(self, uid: str) -> None:
        """Facts are merged between passes, but a success must be heard before its clean-up."""
        if (key := self._claimed.get(uid)) and uid in (group := self._groups[key]).unsent:
            pod = group.members[uid].pod
            if pod.finished and not group.is_sweep:
                self._facts.append(pod)

    def _leave(self, uid: str) -> None:
        if key := self._claimed.pop(uid, None):
            group = self._groups[key]
            member = group.members.pop(uid)
            group.unsent.discard(uid)
            if group.is_sweep:
                self._facts.append(facts.GangGone(_alone(member.pod)))
            self._stale[key] = None

    def _send(self, key: GangKey) -> None:
        group, dialect, owner = self._groups[key], DIALECTS[key.kind], self.owner(key)
        # A sweep stays one while its pods outlive it.
        is_sweep = group.is_sweep
        if owner and not isinstance(owner, Malformed):
            is_sweep = dialect.is_sweep(owner)
        if is_sweep != group.is_sweep:
            group.is_sweep, group.unsent = is_sweep, set(group.members)
            self._facts += [facts.GangGone(_alone(each.pod)) for each in group.members.values()]
        if is_sweep and isinstance(owner, JobObject):
            terms = wishes_of(owner.metadata), owner.deadline
            if terms != group.sweep_terms:
                group.sweep_terms, group.unsent = terms, set(group.members)
        for member in map(group.members.__getitem__, sorted(group.unsent)):
            pod = member.pod
            if is_sweep:
                pod = replace(pod, gang=_alone(pod))
                self._facts.append(declare(Lone(), _alone(pod), None, [member], self.store))
            self._facts.append(pod)
        group.unsent.clear()
        if not group.members:
            del self._groups[key]
        if is_sweep or not group.members or (dialect.kind and not owner):
            self._facts.append(facts.GangGone(key))
        else:
            self._facts.append(declare(dialect, key, owner, [*group.members.values()], self.store))


def declared_by(kind: Kind, item: Object) -> GangKey | None:
    return _OWNER_KINDS[kind].key(item) if kind in _OWNER_KINDS else None


def _alone(pod: facts.Pod) -> GangKey:
    return GangKey(pod.namespace, pod.name, Lone.name, pod.uid)


def _ended(pod: PodObject) -> float:
    states = (status.state for status in pod.status.container_statuses)
    ends = (state.terminated.finished_at for state in states if state and state.terminated)
    return max((end.timestamp() for end in ends if end), default=pod.metadata.created)
