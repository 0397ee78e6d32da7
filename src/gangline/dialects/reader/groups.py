"""Sorts pods into groups by their gang's key, and sends the facts of the groups that are stale."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from gangline.dialects.core.objects import (
    DEFAULT_SCHEDULER,
    NAMESPACE,
    Kind,
    Malformed,
    Metadata,
    Object,
    named,
)
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.store import Name, Obstacle, Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.terms import queue_of, raw_terms_of
from gangline.dialects.framework.topology import rank_of
from gangline.dialects.jobs.job import JobObject, runs_uncounted
from gangline.dialects.native.pods import Lone
from gangline.dialects.native.start_conditions import ANNOTATIONS
from gangline.dialects.reader.dependencies import Dependencies
from gangline.dialects.reader.gangs import declare, held_up, job_of, unread
from gangline.dialects.reader.owners import (
    Ancestor,
    Belonging,
    Owners,
    ancestors,
    is_child,
    is_queued,
    named_group,
)
from gangline.dialects.reader.quarantine import Quarantine
from gangline.dialects.reader.queues import QueueBook
from gangline.dialects.reader.quota_gate import QuotaGate
from gangline.dialects.reader.real_pods import (
    admitted_sizes,
    as_admitted,
    awaiting_dry_run,
    learn_from,
)
from gangline.dialects.reader.replicas import followed, source_of
from gangline.dialects.reader.services import Services
from gangline.dialects.reader.vacancies import Vacancies
from gangline.dialects.reader.workloads import is_alone
from gangline.dialects.registry import DIALECTS, JOB_KINDS, OWNER_KINDS
from gangline.dialects.schedulers.kueue.admission import LoneWorkloads
from gangline.dialects.schedulers.kueue.objects import CONTROLLER
from gangline.dialects.schedulers.kueue.pods import LEFT_BY_KUEUE
from gangline.dialects.schedulers.kueue.workload import WORKLOAD, QueuedJob
from gangline.model import facts
from gangline.model.blockers import InternalError, KindUnlisted
from gangline.model.facts import Fact, GangKey
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.shape import Resources
from gangline.model.start_conditions import JobEnding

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
    """The terms, deadline and start conditions of a sweep's Job, as last sent for its pods."""
    sizes: dict[str, Resources] = field(default_factory=dict)
    """What each role's pods are charged for, if the job is queued."""
    job: QueuedJob | None = None


class Groups:
    """The half of the `Reader` that knows which pods belong together, and what each gang needs."""

    def __init__(self, store: Store, scheduler_names: Container[str] | None) -> None:
        self.store = store
        self.quota_gate = QuotaGate(store, self.serves)
        self.services = Services(store)
        self.dependencies = Dependencies()
        self._names = scheduler_names
        self._owners = Owners(store)
        self._vacancies = Vacancies(store)
        self._queues = QueueBook(store)
        self._quarantine = Quarantine()
        self._groups: dict[GangKey, _Group] = {}
        self._gang_of: dict[str, GangKey] = {}
        self._dependents: defaultdict[_Source, set[GangKey]] = defaultdict(set)
        self._stale: dict[GangKey, None] = {}
        self._facts: list[Fact] = []

    def serves(self, scheduler_name: str) -> bool:
        if scheduler_name == LEFT_BY_KUEUE:
            return CONTROLLER not in self.store.other_schedulers
        is_named = self._names is None or scheduler_name in self._names
        is_taken = (
            scheduler_name == DEFAULT_SCHEDULER and scheduler_name in self.store.other_schedulers
        )
        return is_named and not is_taken

    def owner(self, key: GangKey) -> Object | None:
        """The object that declares the gang."""
        dialect = DIALECTS[key.kind]
        if not dialect.kind:
            return None
        owner = self.store.get(dialect.kind, (key.namespace, dialect.owner_name(key)), Object)
        return owner if owner and key.uid in ("", owner.metadata.uid) else None

    def declares(self, key: GangKey) -> bool:
        """Whether the key was one of our gangs or sweeps at the last `take`."""
        return key in self._groups and self._groups[key].is_ours

    def job_of(self, pod: facts.Pod) -> JobObject | None:
        """The batch/v1 Job that controls one of our pods."""
        key = self._gang_of.get(pod.uid)
        return job_of(self._groups[key].members[pod.uid], self.store) if key else None

    def top_job(self, pod: facts.Pod) -> Ancestor | None:
        key = self._gang_of.get(pod.uid)
        above = ancestors(self._groups[key].members[pod.uid].meta, self.store) if key else []
        return above[-1] if above else None

    def pods_of(self, key: GangKey) -> list[facts.Pod]:
        return [each.pod for each in self.members_of(key)]

    def members_of(self, key: GangKey) -> list[Member]:
        return [*self._groups[key].members.values()] if key in self._groups else []

    def members_by(self, kind: Kind, meta: Metadata) -> list[Member]:
        """The pods of our gangs that are read by this object or, for a pod, that it is one of."""
        keys: Iterable[GangKey] = self._dependents.get((kind, (meta.namespace, meta.name)), ())
        if kind is POD and meta.uid in self._gang_of:
            keys = [self._gang_of[meta.uid]]
        return [each for key in keys if self.declares(key) for each in self.members_of(key)]

    def queued(self, key: GangKey) -> QueuedJob | None:
        """The gang as a job in one of Kueue's LocalQueues, if it was one at the last `take`."""
        return self._groups[key].job if key in self._groups else None

    def queued_jobs(self) -> list[GangKey]:
        return [key for key, group in self._groups.items() if group.job]

    def followers(self, workload: Metadata) -> list[GangKey]:
        """The gangs that have this Workload, or would if it existed."""
        found = set(self._dependents.get((WORKLOAD, (workload.namespace, workload.name)), ()))
        if (owner := workload.controller) and (dialect := JOB_KINDS.get(owner.type)):
            key = GangKey(workload.namespace, owner.name, dialect.name, owner.uid)
            found.update([key] if key in self._groups else [])
        return sorted(found)

    def half_evicted(self) -> list[facts.Pod]:
        """The pods that were marked for eviction and lost their Job's finalizer, but still run."""
        members = (each for group in self._groups.values() for each in group.members.values())
        marked = (each for each in members if each.pod.tenure.evicted_for)
        return [each.pod for each in marked if runs_uncounted(each, job_of(each, self.store))]

    def first_member(self, key: GangKey) -> Member | None:
        group = self._groups.get(self._gang_of.get(key.uid, key))
        members = group.members if group else {}
        return members.get(key.uid) or next(iter(members.values()), None)

    def set_aside(self, key: GangKey, error: InternalError) -> None:
        """Have a gang that `serve` has failed to act on wait, until one of its objects changes."""
        home = self._gang_of.get(key.uid, key)
        if key not in self._quarantine and (home in self._groups or self.owner(key)):
            self._quarantine.add(key, error)
            group = self._group(home)
            group.unsent |= group.members.keys() & {key.uid}

    def amended(self, keys: Iterable[GangKey]) -> None:
        """Read these gangs again, since more is known of what admission does to their pods."""
        for key in keys:
            if key in self._groups:
                self._stale[key] = None
            dialect = DIALECTS[key.kind]
            if dialect.kind:
                self.quota_gate.object_changed(dialect.kind, key.namespace, dialect.owner_name(key))

    def _source_changed(self, kind: Kind, item: Object) -> None:
        dependents = self._dependents.get((kind, (item.metadata.namespace, item.metadata.name)), ())
        self._stale |= dict.fromkeys(sorted(dependents))
        self.services.owner_changed((kind, (item.metadata.namespace, item.metadata.name)))
        if isinstance(dialect := OWNER_KINDS.get(kind), JobDialect) and is_queued(item, self.store):
            self._group(dialect.key(item))

    def _workload_changed(self, workload: Object) -> None:
        self._stale |= dict.fromkeys(self.followers(workload.metadata))
        if is_alone(workload, self.store):
            self._group(LoneWorkloads().key(workload))

    def _read_again(self, is_concerned: Callable[[str], bool]) -> None:
        """Mark as stale every gang of the namespaces that a change of settings concerns."""
        self.quota_gate.settings_changed(is_concerned)
        groups = {key: each for key, each in self._groups.items() if is_concerned(key.namespace)}
        # Whether a job outranks the group that its pods name depends on settings too, and so
        # does what an owner passes on to its pods.
        members = (each for group in groups.values() for each in group.members.values())
        for member in [
            m for m in members if m.as_made or (is_child(m.meta) and named_group(m.meta))
        ]:
            self._join(member)
        for key, group in groups.items():
            self._stale[key] = None
            group.sweep_terms = None
        for workload in self.store.all(WORKLOAD):
            if is_concerned(workload.metadata.namespace):
                self._workload_changed(workload)
        for kind, dialect in OWNER_KINDS.items():
            if isinstance(dialect, JobDialect):
                for job in self.store.all(kind):
                    if is_concerned(job.metadata.namespace) and is_queued(job, self.store):
                        self._group(dialect.key(job))

    def _join(self, member: Member) -> None:
        uid = member.pod.uid
        try:
            member = followed(member, self.store)
            found = self._owners.find(member.meta)
            sources = [*found.sources(member.meta), *filter(None, [source_of(member.meta)])]
            job = found.ancestors[0].job if found.ancestors else None
            per_job = job.spec.at_once if isinstance(job, JobObject) else 1
            rank = rank_of(member.meta.labels, per_job)
        except Exception as error:
            fault, pod = self.store.contain(named(POD, member.meta), error), member.pod
            member = member._replace(pod=replace(pod, blocker=None if pod.node else fault))
            key = self._gang_of.get(uid, _alone(pod))
            role = self._groups[key].members[uid].pod.role if uid in self._gang_of else ""
            found, sources, rank = Belonging(key, role, []), [], -1
        if (was := self._gang_of.get(uid, found.key)) != found.key:
            if found.is_cut_off_from(was):
                # The pod's job is being deleted, which must not move the pod to another gang.
                found = Belonging(was, self._groups[was].members[uid].pod.role, [])
            else:
                self._leave(uid)
        group = self._group(found.key)
        self._gang_of[uid] = found.key
        pod = replace(member.pod, gang=found.key, role=found.role, rank=rank)
        old = group.members.get(uid)
        group.members[uid] = Member(pod, *member[1:])
        self.quota_gate.see(pod, group.members[uid])
        self.services.see(group.members[uid])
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

    def _remove_pod(self, namespace: str, uid: str, *, just_now: bool) -> None:
        key = self._gang_of.get(uid)
        member = self._groups[key].members[uid] if key else None
        self.quota_gate.forget(namespace, uid)
        self._send_ending(uid)
        self._facts.append(facts.PodGone(uid, just_now and not (member and member.pod.finished)))
        if key and member and _stays(member.pod):
            self._vacancies.note_leaving(key, member)
        self._leave(uid)

    def _leave(self, uid: str) -> None:
        if key := self._gang_of.pop(uid, None):
            group = self._group(key)
            member = group.members.pop(uid)
            group.unsent.discard(uid)
            self.services.forget(uid)
            if group.is_sweep:
                self._facts.append(facts.GangGone(_alone(member.pod)))
                self._quarantine.forget(_alone(member.pod))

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

    def _send_stale(self) -> None:
        try:
            self._pair_successors()
        except Exception as error:  # The new pods then wait in line, as any others do.
            self.store.contain("the successors of services' pods", error)
        try:
            for pod in self.services.changes():
                self._group(self._gang_of[pod.uid]).unsent.add(pod.uid)
        except Exception as error:  # The pods then stay what they were to their service.
            self.store.contain("the replicas of a service", error)
        for key in self.quota_gate.changes():
            self._group(key)
        while True:
            for key in self._stale:
                try:
                    self._send(key)
                except Exception as error:
                    self._send_unread(key, self.store.contain(f"{key.kind} {key}", error))
            self._stale.clear()
            # What was just read may have ended a job, or told what a gang depends on.
            for key in self.dependencies.changes():
                self._group(key).sweep_terms = None
            if not self._stale:
                break
        self.quota_gate.note_sent()

    def _pair_successors(self) -> None:
        stale = {source for key in self._stale for source in self._groups[key].sources}

        def lone_pods(source: _Source) -> Iterator[facts.Pod]:
            keys = (key for key in self._dependents.get(source, ()) if key.kind == Lone.name)
            return (pod for key in keys for pod in self.pods_of(key))

        for key in self._vacancies.pair(stale.__contains__, lone_pods):
            if key in self._groups or self._vacancies.speaker(key):
                self._group(key)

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
        is_set_aside = bool(not members and owner and self._quarantine.error(key, owner, ()))
        is_held = queued or is_set_aside or is_alone(owner, self.store)
        is_held = is_held or self.quota_gate.has_say_over(key)
        group.job = None
        is_ours = is_held or any(map(self.serves, schedulers))
        # A sweep's pods may outlive its owner, and then stay independent.
        is_sweep = group.is_sweep
        if owner and not isinstance(owner, Malformed):
            is_sweep = not queued and dialect.is_sweep(owner)
        if (is_ours, is_ours and is_sweep) != (group.is_ours, group.is_sweep):
            group.unsent = set(group.members)
            group.sweep_terms = None
            if group.is_sweep:
                self._facts += [facts.GangGone(_alone(m.pod)) for m in group.members.values()]
            group.is_ours, group.is_sweep = is_ours, is_ours and is_sweep
        if group.is_sweep and isinstance(owner, JobObject):
            conditions = [*map(owner.metadata.annotations.get, ANNOTATIONS)]
            terms = raw_terms_of(owner.metadata), owner.deadline, conditions
            if terms != group.sweep_terms:
                group.sweep_terms = terms
                group.unsent = set(group.members)
        exists = members or is_held
        is_gang, kind = is_ours and exists and not is_sweep, dialect.kind
        if is_gang and (owner or not kind):
            news = self._declare(key, owner, members)
        elif is_gang and kind and kind in self.store.unlisted:
            news = [unread(key, members, KindUnlisted(kind.resource))]
        else:
            news = [facts.GangGone(key)]
            if not (group.is_sweep and owner):
                self.dependencies.want(key, ())
        self._send_pods(key, group)
        self._facts += news
        if not exists:
            self._dissolve(key)

    def _send_unread(self, key: GangKey, error: InternalError) -> None:
        """Send a group whose reading has failed: all its pods, in one gang that waits."""
        if not (group := self._groups.get(key)):
            return
        members = [*group.members.values()]
        if group.is_sweep:
            self._facts += [facts.GangGone(_alone(each.pod)) for each in members]
        schedulers = {each.scheduler for each in members}
        is_queued_job = key.uid and is_queued(self.owner(key), self.store)
        group.is_ours = bool(is_queued_job) or any(map(self.serves, schedulers))
        group.is_sweep, group.unsent = False, set(group.members)
        self._send_pods(key, group)
        self._facts.append(unread(key, members, error) if group.is_ours else facts.GangGone(key))
        if not (members or group.is_ours):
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
                self._facts += self._declare(_alone(pod), None, [member], sweep=key)
            self._facts.append(as_admitted(self.services.marked_pod(pod), group.sizes))
        group.unsent.clear()

    def _declare(
        self,
        key: GangKey,
        owner: Object | None,
        members: list[Member],
        sweep: GangKey | None = None,
    ) -> list[Fact]:
        group = self._groups[sweep or key]
        self.store.take_obstacle()
        try:
            dialect = DIALECTS[key.kind]
            gang, queues, job, conditions = declare(dialect, key, owner, members, self.store)
            if group.unsent and learn_from(members, key, self.store):
                self.amended([key])
                gang, queues, job, conditions = declare(dialect, key, owner, members, self.store)
            if not (sweep or isinstance(dialect, JobDialect)):
                self.dependencies.see_pods(gang, members)
            gang = self.dependencies.applied(gang, conditions, members, sweep)
            if job and not sweep:
                group.job = job
                self._depend(key, (WORKLOAD, (job.namespace, job.workload)))
            gang = self.services.marked(self._vacancies.marked(gang), members)
            gang = awaiting_dry_run(gang, members, self.store)
        except Exception as error:
            gang, queues = unread(key, members, self.store.contain(f"{key.kind} {key}", error)), []
        if gang.admission and gang.roles and (sizes := admitted_sizes(gang)) != group.sizes:
            group.sizes, group.unsent = sizes, set(group.members)
        implied = [*self._queues.imply(queues)]
        obstacle = self.store.take_obstacle()
        if self.store.unlisted:
            obstacle = obstacle or self._unlisted_for(gang, group, members)
        gang = held_up(gang, obstacle)
        if not gang.blocker and (fault := self._quarantine.error(key, owner, members)):
            gang = replace(gang, blocker=fault)
        return [*implied, *self.quota_gate.facts_for(replace(gang, sweep=sweep) if sweep else gang)]

    def _unlisted_for(
        self, gang: facts.Gang, group: _Group, members: list[Member]
    ) -> Obstacle | None:
        """The unlisted kind, if any, of the gang's namespace, its owners or its queue."""
        self.store.need(NAMESPACE, *sorted({kind for kind, _ in group.sources}, key=Kind.path))
        home = self.store.get(NAMESPACE, ("", gang.key.namespace), Object)
        queue = gang.terms.queue or (home and queue_of(home.metadata)) or DEFAULT_QUEUE
        return self._queues.obstacle(queue, members[0].scheduler if members else "")

    def _dissolve(self, key: GangKey) -> None:
        self._quarantine.forget(key)
        self._vacancies.forget(key)
        self.dependencies.want(key, ())
        if not isinstance(DIALECTS[key.kind], JobDialect):
            self.dependencies.outcomes.gone(key, JobEnding.CANCELLED)
        for source in self._groups.pop(key).sources:
            self._dependents[source].discard(key)
            if not self._dependents[source]:
                del self._dependents[source]


def _stays(pod: facts.Pod) -> bool:
    return not (pod.terminating or pod.finished)


def _alone(pod: facts.Pod) -> GangKey:
    return GangKey(pod.namespace, pod.name, Lone.name, pod.uid)
