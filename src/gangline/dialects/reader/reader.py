"""Turns a stream of changing objects into a stream of facts, for `serve` and `simulate` alike."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from gangline.dialects.core.apps import APPS
from gangline.dialects.core.disruption_budget import BUDGET, budget_fact
from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import (
    CLAIM,
    DEFAULT_SCHEDULER,
    NAMESPACE,
    NODE,
    POD,
    VOLUME,
    Kind,
    Malformed,
    Metadata,
    NodeObject,
    Object,
    PodObject,
)
from gangline.dialects.core.store import Name, Store
from gangline.dialects.dra.book import DeviceBook
from gangline.dialects.dra.objects import DEVICE_CLASS, RESOURCE_CLAIM, SLICE, TEMPLATE
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.hypernodes import HYPER_NODE
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.queue import differs
from gangline.dialects.framework.terms import queue_of, raw_terms_of
from gangline.dialects.framework.topology import rank_of
from gangline.dialects.gpus.keeper import slot_of
from gangline.dialects.jobs.job import JobObject, runs_uncounted
from gangline.dialects.native.pods import Lone
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.pods.pod import read_pod, stage_of
from gangline.dialects.pods.shape import Shapes
from gangline.dialects.reader.gangs import declare, job_of, member_of
from gangline.dialects.reader.nodes import Nodes
from gangline.dialects.reader.owners import (
    Ancestor,
    Belonging,
    Owners,
    ancestors,
    is_child,
    is_queued,
    named_group,
)
from gangline.dialects.reader.queues import QueueBook
from gangline.dialects.reader.quota_gate import QuotaGate
from gangline.dialects.reader.replicas import followed, source_of, what_pods_follow
from gangline.dialects.reader.vacancies import Vacancies
from gangline.dialects.registry import DIALECTS, OWNER_KINDS, QUEUE_KINDS, SETTING_KINDS
from gangline.dialects.schedulers.workload_api import with_group
from gangline.dialects.storage.claims import Volumes
from gangline.dialects.storage.volumes import CSI_NODE, STORAGE_CLASS
from gangline.model import facts
from gangline.model.facts import Fact, GangKey, Stage
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.shape import KEEPING, Shape

_Source: TypeAlias = tuple[Kind, Name]


@dataclass(slots=True)
class _Group:
    """The pods that share one gang key."""

    members: dict[str, Member] = field(default_factory=dict)
    unsent: set[str] = field(default_factory=set)
    """The UIDs of the members whose latest fact is yet to be sent."""
    sources: set[_Source] = field(default_factory=set)
    """The objects that the gang was read from, or would be if they existed."""
    is_ours: bool = True
    is_sweep: bool = False
    sweep_terms: object = None
    """The raw terms and deadline of a sweep's Job, as they were last sent for its pods."""


class Reader:
    """Turns objects into facts. Call `update` and `delete` in any order, then `take` the facts."""

    def __init__(self, scheduler_names: Container[str] | None = None, home: str = "") -> None:
        """With no `scheduler_names`, every pod is ours. `home` is our keeper pods' namespace."""
        self._home = home
        self.store = Store()
        self.unbound: dict[str, PodObject] = {}
        """Our pods that have no node yet, by UID."""
        self._names = scheduler_names
        self._shapes = Shapes()
        self._volumes = Volumes(self.store)
        self._owners = Owners(self.store)
        self._vacancies = Vacancies(self.store)
        self.quota_gate = QuotaGate(self.store, self.serves)
        self._queues = QueueBook(self.store)
        self._devices = DeviceBook(self.store)
        self.nodes = Nodes(self.store, self._devices, self._volumes.limits)
        self._groups: dict[GangKey, _Group] = {}
        self._gang_of: dict[str, GangKey] = {}
        self._dependents: defaultdict[_Source, set[GangKey]] = defaultdict(set)
        self._stale: dict[GangKey, None] = {}
        self._settings_changed = False
        self._unread: set[str] = set()
        self._facts: list[Fact] = []

    def update(self, kind: Kind, item: Object) -> None:
        meta = item.metadata
        if isinstance(item, PodObject):
            self._read(item)
        elif isinstance(item, NodeObject):
            self.nodes.put(read_node(item))
        elif kind in (POD, NODE):
            self.delete(kind, (meta.namespace, meta.name), meta.uid)
        else:
            old = self.store.put(kind, item)
            if kind is NAMESPACE:
                self._facts.append(facts.Namespace(meta.name, meta.labels, queue_of(meta)))
                self._settings_changed |= _settings_of(item) != _settings_of(old)
            elif kind in APPS:
                if what_pods_follow(old) != what_pods_follow(item):
                    self._rejoin((kind, (meta.namespace, meta.name)))
            elif kind not in QUEUE_KINDS or differs(old, item):
                self._changed(kind, item)
            if kind in OWNER_KINDS and (not old or _ties(old) != _ties(item)):
                self._rejoin((kind, (meta.namespace, meta.name)))

    def delete(self, kind: Kind, name: Name, uid: str, *, just_now: bool = False) -> None:
        if kind is POD:
            key = self._gang_of.get(uid)
            abruptly = just_now and not (key and self._groups[key].members[uid].pod.finished)
            self.unbound.pop(uid, None)
            self._volumes.forget(uid)
            self._devices.forget(uid)
            self.quota_gate.forget(name[0], uid)
            self._send_ending(uid)
            self._facts.append(facts.PodGone(uid, abruptly))
            if key and _stays((member := self._groups[key].members[uid]).pod):
                self._vacancies.note_leaving(key, member)
            self._leave(uid)
        elif kind is NODE:
            self.nodes.remove(name[1])
            self._facts.append(facts.NodeGone(name[1]))
        elif item := self.store.pop(kind, name):
            self._owners.forget(uid)
            if kind is NAMESPACE:
                self._facts.append(facts.NamespaceGone(name[1]))
                self._settings_changed |= _settings_of(item) != _settings_of(None)
            elif kind in APPS:
                self._rejoin((kind, name))
            self._changed(kind, item)

    def stand_aside_for(self, other_schedulers: frozenset[str]) -> None:
        if other_schedulers != self.store.other_schedulers:
            self.store.other_schedulers = other_schedulers
            self._settings_changed = True

    def take(self) -> list[Fact]:
        """Read again whatever is stale, and return the facts that are new since the last call."""
        while self._unread:
            if pod := self._volumes.pods.get(self._unread.pop()):
                self._read(pod)
        for pod in self._devices.unread():
            self._read(pod)
        self._facts += (*self.nodes.changes(), *self._devices.unattended())
        if self._settings_changed:
            self._read_all_again()
        self._facts += self._queues.changes()
        self._pair_successors()
        for key in self.quota_gate.changes():
            self._group(key)
        for key in self._stale:
            self._send(key)
        self._stale.clear()
        self.quota_gate.note_sent()
        self._facts += self._queues.drop_unnamed()
        taken, self._facts = self._facts, []
        return taken

    def owner(self, key: GangKey) -> Object | None:
        """The object that declares the gang."""
        dialect = DIALECTS[key.kind]
        if not dialect.kind:
            return None
        owner = self.store.get(dialect.kind, (key.namespace, dialect.owner_name(key)), Object)
        return owner if owner and key.uid in ("", owner.metadata.uid) else None

    def job_of(self, pod: facts.Pod) -> JobObject | None:
        """The batch/v1 Job that controls one of our pods."""
        key = self._gang_of.get(pod.uid)
        return job_of(self._groups[key].members[pod.uid], self.store) if key else None

    def top_job(self, pod: facts.Pod) -> Ancestor | None:
        key = self._gang_of.get(pod.uid)
        above = ancestors(self._groups[key].members[pod.uid].meta, self.store) if key else []
        return above[-1] if above else None

    def pods_of(self, key: GangKey) -> list[facts.Pod]:
        return (
            [each.pod for each in self._groups[key].members.values()] if key in self._groups else []
        )

    def half_evicted(self) -> list[facts.Pod]:
        """The pods that were marked for eviction and lost their Job's finalizer, but still run."""
        members = (each for group in self._groups.values() for each in group.members.values())
        marked = (each for each in members if each.pod.tenure.evicted_for)
        return [each.pod for each in marked if runs_uncounted(each, job_of(each, self.store))]

    def first_member(self, key: GangKey) -> Member | None:
        group = self._groups.get(self._gang_of.get(key.uid, key))
        members = group.members if group else {}
        return members.get(key.uid) or next(iter(members.values()), None)

    @property
    def has_claims(self) -> bool:
        return bool(self._devices.pods)

    def serves(self, scheduler_name: str) -> bool:
        is_named = self._names is None or scheduler_name in self._names
        is_taken = (
            scheduler_name == DEFAULT_SCHEDULER and scheduler_name in self.store.other_schedulers
        )
        return is_named and not is_taken

    def _changed(self, kind: Kind, item: Object) -> None:
        """Mark as stale all that depends on an object that was changed or deleted."""
        meta = item.metadata
        if kind is CLAIM:
            self._unread |= self._volumes.claim_changed(item)
        elif kind is VOLUME:
            self._unread |= self._volumes.volume_changed(item)
        elif kind is STORAGE_CLASS:
            self._unread |= self._volumes.unbound
        elif kind is CSI_NODE:
            self.nodes.touch(meta.name)
            if self._volumes.limits.note(item):
                self.nodes.touch_all()
                self._unread |= self._volumes.pods.keys()
        elif kind is RESOURCE_CLAIM:
            self._devices.claim_changed((meta.namespace, meta.name))
        elif kind is SLICE and (node := self._devices.slice_changed(item)):
            self.nodes.touch(node)
        elif kind in (TEMPLATE, DEVICE_CLASS):
            self._devices.rules_changed()
        elif kind is HYPER_NODE:
            self.nodes.touch_all()
        elif kind is BUDGET:
            self._facts.append(budget_fact(meta.namespace, meta.name, self.store))
        self.quota_gate.object_changed(kind, meta.namespace, meta.name)
        self._queues.is_stale |= kind in QUEUE_KINDS
        is_default = kind is NativeQueue.kind and meta.name == DEFAULT_QUEUE
        self._settings_changed |= kind in SETTING_KINDS or is_default
        dependents = self._dependents.get((kind, (meta.namespace, meta.name)), ())
        self._stale |= dict.fromkeys(sorted(dependents))
        if isinstance(dialect := OWNER_KINDS.get(kind), JobDialect) and is_queued(item, self.store):
            self._group(dialect.key(item))

    def _read_all_again(self) -> None:
        self._settings_changed = False
        self._queues.doubt_implied()
        self.quota_gate.settings_changed()
        # Whether a job outranks the group that its pods name depends on settings too, and so
        # does what an owner passes on to its pods.
        members = (each for group in self._groups.values() for each in group.members.values())
        for member in [
            m for m in members if m.as_made or (is_child(m.meta) and named_group(m.meta))
        ]:
            self._join(member)
        for key, group in self._groups.items():
            self._stale[key] = None
            group.sweep_terms = None
        for key in list(self._queued_jobs()):
            self._group(key)

    def _queued_jobs(self) -> Iterator[GangKey]:
        for kind, dialect in OWNER_KINDS.items():
            if isinstance(dialect, JobDialect):
                jobs = self.store.all(kind)
                yield from (dialect.key(job) for job in jobs if is_queued(job, self.store))

    def _read(self, item: PodObject) -> None:
        meta, bound = item.metadata, bool(item.spec.node_name)
        if (slot := slot_of(item, self._home)) and stage_of(item) < Stage.SUCCEEDED:
            keeping = Shape(share=KEEPING)
            self._facts.append(replace(read_pod(item), shape=keeping, devices=(slot.number,)))
            return
        ours = not slot and self.serves(item.spec.scheduler_name)
        finished = stage_of(item) >= Stage.SUCCEEDED
        if (ours or bound) and not finished:
            self._volumes.track(item)
        else:
            self._volumes.forget(meta.uid)
        if item.spec.resource_claims and not finished and (ours or bound):
            self._devices.track(item)
        else:
            self._devices.forget(meta.uid)
        if bound or finished or not ours:
            self.unbound.pop(meta.uid, None)
        else:
            self.unbound[meta.uid] = item
        # Another scheduler's pod may yet turn out to be part of a job that was admitted.
        may_join = ours or (bound and is_child(meta))
        if not may_join and (finished or not bound):
            self.delete(POD, (meta.namespace, meta.name), meta.uid)
            return
        pod = read_pod(item, self._shapes)
        pod = self._devices.constrain(self._volumes.constrain(pod, item), item)
        if not may_join:
            self._leave(meta.uid)
            self.quota_gate.see(pod)
            self._facts.append(pod)
            return
        self._send_ending(meta.uid)
        self._join(member_of(pod, item, with_group(meta, item.spec)))

    def _join(self, member: Member) -> None:
        uid, member = member.pod.uid, followed(member, self.store)
        found = self._owners.find(member.meta)
        sources = [*found.sources(member.meta), *filter(None, [source_of(member.meta)])]
        if (was := self._gang_of.get(uid, found.key)) != found.key:
            if found.is_cut_off_from(was):
                # The pod's job is being deleted, which must not move the pod to another gang.
                found = Belonging(was, self._groups[was].members[uid].pod.role, [])
            else:
                self._leave(uid)
        group = self._group(found.key)
        self._gang_of[uid] = found.key
        job = found.ancestors[0].job if found.ancestors else None
        rank = rank_of(member.meta.labels, job.spec.at_once if isinstance(job, JobObject) else 1)
        pod = replace(member.pod, gang=found.key, role=found.role, rank=rank)
        old = group.members.get(uid)
        group.members[uid] = Member(pod, *member[1:])
        self.quota_gate.see(pod, group.members[uid])
        if pod.terminating and (not old or _stays(old.pod)):
            self._vacancies.note_leaving(found.key, group.members[uid])
        group.unsent.add(uid)
        for source in sources:
            self._depend(found.key, source)

    def _rejoin(self, source: _Source) -> None:
        """Find the gang again for each pod of the groups that depend on this object."""
        for key in sorted(self._dependents.get(source, ())):
            for member in list(self._group(key).members.values()):
                self._join(member)

    def _pair_successors(self) -> None:
        stale = {source for key in self._stale for source in self._groups[key].sources}

        def lone_pods(source: _Source) -> Iterator[facts.Pod]:
            keys = (key for key in self._dependents.get(source, ()) if key.kind == Lone.name)
            return (pod for key in keys for pod in self.pods_of(key))

        for key in self._vacancies.pair(stale.__contains__, lone_pods):
            if key in self._groups or self._vacancies.speaker(key):
                self._group(key)

    def _group(self, key: GangKey) -> _Group:
        """The key's group, made if need be, and marked stale since the caller is to change it."""
        if key not in self._groups:
            dialect = DIALECTS[key.kind]
            self._groups[key] = _Group()
            if dialect.kind:
                self._depend(key, (dialect.kind, (key.namespace, dialect.owner_name(key))))
        self._stale[key] = None
        return self._groups[key]

    def _depend(self, key: GangKey, source: _Source) -> None:
        self._groups[key].sources.add(source)
        self._dependents[source].add(key)

    def _send_ending(self, uid: str) -> None:
        """Send a finished pod's unsent fact now, before a later event replaces it.

        Facts are merged between passes, but the engine must hear of a success before its clean-up.
        """
        if (key := self._gang_of.get(uid)) and uid in (group := self._groups[key]).unsent:
            pod = group.members[uid].pod
            if pod.finished and group.is_ours and not group.is_sweep:
                self._facts.append(pod)

    def _leave(self, uid: str) -> None:
        if key := self._gang_of.pop(uid, None):
            group = self._group(key)
            member = group.members.pop(uid)
            group.unsent.discard(uid)
            if group.is_sweep:
                self._facts.append(facts.GangGone(_alone(member.pod)))

    def _send(self, key: GangKey) -> None:
        """Send the facts of a stale group: its changed pods, and its gang or that there is none."""
        group, dialect, owner = self._groups[key], DIALECTS[key.kind], self.owner(key)
        queued = isinstance(dialect, JobDialect) and is_queued(owner, self.store)
        members = [*group.members.values()]
        if not members and (last := self._vacancies.speaker(key)):
            members = [last]
            if source := source_of(last.meta):
                self._depend(key, source)
        schedulers = {member.scheduler for member in members}
        is_held = queued or self.quota_gate.has_say_over(key)
        is_ours = is_held or any(map(self.serves, schedulers))
        # A sweep's pods may outlive its owner, and then stay independent.
        is_sweep = group.is_sweep
        if owner and not isinstance(owner, Malformed):
            is_sweep = not queued and dialect.is_sweep(owner, self.store)
        if (is_ours, is_ours and is_sweep) != (group.is_ours, group.is_sweep):
            group.unsent = set(group.members)
            group.sweep_terms = None
            if group.is_sweep:
                self._facts += [facts.GangGone(_alone(m.pod)) for m in group.members.values()]
            group.is_ours, group.is_sweep = is_ours, is_ours and is_sweep
        if group.is_sweep and isinstance(owner, JobObject):
            terms = raw_terms_of(owner.metadata), owner.deadline
            if terms != group.sweep_terms:
                group.sweep_terms = terms
                group.unsent = set(group.members)
        self._send_pods(key, group)
        exists = members or is_held
        if is_ours and exists and not is_sweep and (owner or not dialect.kind):
            self._declare(key, owner, members)
        else:
            self._facts.append(facts.GangGone(key))
        if not exists:
            self._dissolve(key)

    def _send_pods(self, key: GangKey, group: _Group) -> None:
        for member in map(group.members.__getitem__, sorted(group.unsent)):
            pod = member.pod
            if not group.is_ours:
                self._facts.append(
                    facts.PodGone(pod.uid) if pod.finished else replace(pod, gang=None, role="")
                )
                continue
            if group.is_sweep:
                pod = replace(pod, gang=_alone(pod))
                self._declare(_alone(pod), None, [member], sweep=key)
            self._facts.append(pod)
        group.unsent.clear()

    def _declare(
        self,
        key: GangKey,
        owner: Object | None,
        members: list[Member],
        sweep: GangKey | None = None,
    ) -> None:
        gang, queues = declare(DIALECTS[key.kind], key, owner, members, self.store)
        gang = self._vacancies.marked(gang)
        self._facts += self._queues.imply(queues)
        self._facts += self.quota_gate.facts_for(replace(gang, sweep=sweep) if sweep else gang)

    def _dissolve(self, key: GangKey) -> None:
        self._vacancies.forget(key)
        for source in self._groups.pop(key).sources:
            self._dependents[source].discard(key)
            if not self._dependents[source]:
                del self._dependents[source]


def _settings_of(namespace: Object | None) -> object:
    """What a namespace says about its jobs. One that has not been seen says nothing."""
    meta = namespace.metadata if namespace else Metadata()
    return meta.annotations, queue_of(meta)


def _ties(owner: Object) -> object:
    """The parts of an owner that decide which gang its pods are in."""
    meta = owner.metadata
    return type(owner), meta.uid, meta.controller, meta.labels


def _stays(pod: facts.Pod) -> bool:
    return not (pod.terminating or pod.finished)


def _alone(pod: facts.Pod) -> GangKey:
    return GangKey(pod.namespace, pod.name, Lone.name, pod.uid)
