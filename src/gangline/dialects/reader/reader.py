"""Turns a stream of changing objects into a stream of facts, for `serve` and `simulate` alike."""

import math
from collections.abc import Container, Mapping
from contextlib import suppress

from msgspec.structs import replace

from gangline.dialects.core.apps import APPS
from gangline.dialects.core.disruption_budget import BUDGET, budget_fact, protecting_all
from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import (
    CLAIM,
    NAMESPACE,
    NODE,
    VOLUME,
    Kind,
    Malformed,
    Metadata,
    NodeObject,
    Object,
    is_home,
    named,
)
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import Name, Report, Store, reraise
from gangline.dialects.dra.book import DeviceBook
from gangline.dialects.dra.claims import uses_claims
from gangline.dialects.dra.objects import DEVICE_CLASS, RESOURCE_CLAIM, SLICE, TEMPLATE
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.hypernodes import HYPER_NODE
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.queue import differs
from gangline.dialects.framework.terms import RawTerms, queue_of
from gangline.dialects.gpus.keeper import slot_of
from gangline.dialects.gpus.runtime import CLUSTER_POLICY, refused_if_unserved
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.pods.pod import bare_pod, read_pod, stage_of
from gangline.dialects.pods.shape import Shapes
from gangline.dialects.reader.gangs import member_of
from gangline.dialects.reader.groups import Groups
from gangline.dialects.reader.nodes import Nodes
from gangline.dialects.reader.owners import (
    is_child,
)
from gangline.dialects.reader.queue_names import namespaces_with_alias
from gangline.dialects.reader.replicas import what_pods_follow
from gangline.dialects.registry import OWNER_KINDS, QUEUE_KINDS, SETTING_KINDS
from gangline.dialects.schedulers.kueue.admission import what_gangs_follow
from gangline.dialects.schedulers.kueue.configuration import is_trusted
from gangline.dialects.schedulers.kueue.objects import ClusterQueueObject
from gangline.dialects.schedulers.kueue.pods import (
    LEFT_BY_KUEUE,
    is_gated,
    ungated,
    was_queued_by_kueue,
)
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.schedulers.volcano.group import GroupObject, Volcano
from gangline.dialects.schedulers.workload_api import with_group
from gangline.dialects.schedulers.yunikorn.config import SCHEDULER as YUNIKORN
from gangline.dialects.storage.claims import Volumes
from gangline.dialects.storage.volumes import CSI_NODE, STORAGE_CLASS
from gangline.model import facts
from gangline.model.blockers import InternalError
from gangline.model.facts import Fact, Stage
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.quantity import GPU
from gangline.model.shape import KEEPING, Shape
from gangline.model.start_conditions import JobEnding

# No real budget can have this name.
_UNLISTED_BUDGETS = "@unlisted"


class Reader(Groups):
    """Turns objects into facts. Call `update` and `delete` in any order, then `take` the facts."""

    def __init__(
        self,
        scheduler_names: Container[str] | None = None,
        home: str = "",
        report: Report = reraise,
    ) -> None:
        """With no `scheduler_names`, every pod is ours. `home` is our keeper pods' namespace.

        If `report` returns, an unexpected error sets one object or gang aside, and no more.
        """
        self._home = home
        super().__init__(Store(report), scheduler_names)
        self.store.has_workloads = scheduler_names is not None
        self.unbound: dict[str, PodObject] = {}
        """Our pods that have no node yet, by UID."""
        self._shapes = Shapes()
        self._volumes = Volumes(self.store)
        self._devices = DeviceBook(self.store)
        self.nodes = Nodes(self.store, self._devices, self._volumes.limits)
        self._settings_changed = False
        self._changed_namespaces: set[str] = set()
        """The namespaces whose own settings, such as a LocalQueue, have changed."""
        self._unread: set[str] = set()

    def update(self, kind: Kind, item: Object) -> None:
        if isinstance(item, PodObject):
            self._read(item)
            return
        try:
            self._update(kind, item)
        except Exception as error:
            fault = self.store.contain(named(kind, item.metadata), error)
            with suppress(Exception):
                stand_in = Malformed(metadata=item.metadata, problem=str(fault), fault=fault.error)
                self._update(kind, stand_in)

    def delete(self, kind: Kind, name: Name, uid: str, *, just_now: bool = False) -> None:
        try:
            self._delete(kind, name, uid, just_now=just_now)
        except Exception as error:
            self.store.contain(named(kind, Metadata(namespace=name[0], name=name[1])), error)
            if kind is POD:
                self._facts.append(facts.PodGone(uid))
                self._leave(uid)

    def do_without(self, unlisted: Mapping[Kind, bool]) -> None:
        """Hold up whatever needs these kinds. Each comes with whether it has ever been listed."""
        had_budgets = BUDGET not in self.store.unlisted
        self.store.unlisted = {kind: was for kind, was in unlisted.items() if not kind.is_extra}
        self._settings_changed = self._queues.is_stale = True
        self._unread |= self._volumes.pods.keys()
        self._devices.rules_changed()
        if had_budgets == (BUDGET in unlisted):
            for namespace in self.store.all(NAMESPACE):
                self._send_unlisted_budgets(namespace.metadata.name, BUDGET in unlisted)

    def _send_unlisted_budgets(self, namespace: str, may_exist: bool) -> None:
        fact = protecting_all if may_exist else facts.BudgetGone
        self._facts.append(fact(namespace, _UNLISTED_BUDGETS))

    def _update(self, kind: Kind, item: Object) -> None:
        meta = item.metadata
        if isinstance(item, NodeObject):
            self.nodes.put(read_node(item))
        elif kind is NODE:
            self.nodes.close(meta.name)
        elif kind is POD:
            self.delete(kind, (meta.namespace, meta.name), meta.uid)
        else:
            old = self.store.put(kind, item)
            if isinstance(dialect := OWNER_KINDS.get(kind), JobDialect):
                if old and old.metadata.uid != meta.uid:
                    self.dependencies.outcomes.gone(dialect.key(old), None)
                self.dependencies.see_job(dialect, item)
            if kind is NAMESPACE:
                self._facts.append(facts.Namespace(meta.name, meta.labels, queue_of(meta)))
                self._settings_changed |= _settings_of(item) != _settings_of(old)
                if BUDGET in self.store.unlisted:
                    self._send_unlisted_budgets(meta.name, may_exist=True)
            elif kind in APPS:
                if what_pods_follow(old) != what_pods_follow(item):
                    self._rejoin((kind, (meta.namespace, meta.name)))
            elif kind is WORKLOAD:
                if what_gangs_follow(old) != what_gangs_follow(item):
                    self._workload_changed(item)
            elif kind not in QUEUE_KINDS or differs(old, item):
                self._settings_changed |= _checks_of(old) != _checks_of(item)
                self._changed(kind, item)
            if kind in OWNER_KINDS and (not old or _ties(old) != _ties(item)):
                self._rejoin((kind, (meta.namespace, meta.name)))

    def _delete(self, kind: Kind, name: Name, uid: str, *, just_now: bool) -> None:
        if kind is POD:
            self.unbound.pop(uid, None)
            self._volumes.forget(uid)
            self._devices.forget(uid)
            self._remove_pod(name[0], uid, just_now=just_now)
        elif kind is NODE:
            self.nodes.remove(name[1])
            self._facts.append(facts.NodeGone(name[1]))
        elif item := self.store.pop(kind, name):
            self._owners.forget(uid)
            if isinstance(dialect := OWNER_KINDS.get(kind), JobDialect):
                # A job that vanished while the watch was broken may have finished first.
                fate = JobEnding.CANCELLED if just_now else JobEnding.UNKNOWN
                self.dependencies.outcomes.gone(dialect.key(item), fate)
            if kind is NAMESPACE:
                self.dependencies.outcomes.forget_namespace(name[1])
                self._facts.append(facts.NamespaceGone(name[1]))
                self._settings_changed |= _settings_of(item) != _settings_of(None)
                if BUDGET in self.store.unlisted:
                    self._send_unlisted_budgets(name[1], may_exist=False)
            elif kind in APPS:
                self._rejoin((kind, name))
            elif kind is WORKLOAD:
                self._stale |= dict.fromkeys(self.followers(item.metadata))
            self._changed(kind, item)

    def stand_aside_for(self, other_schedulers: frozenset[str]) -> None:
        if other_schedulers != self.store.other_schedulers:
            self.store.other_schedulers = other_schedulers
            self._settings_changed = self._queues.is_stale = True
            self._unread.update(uid for uid, pod in self.unbound.items() if is_gated(pod.spec))

    def take(self) -> list[Fact]:
        """Read again whatever is stale, and return the facts that are new since the last call."""
        while self._unread:
            uid = self._unread.pop()
            if pod := self._volumes.pods.get(uid) or self.unbound.get(uid):
                self._read(pod)
        for pod in self._devices.unread():
            self._read(pod)
        self._facts += (*self.nodes.changes(), *self._devices.unattended())
        if self._settings_changed:
            self._queues.doubt_implied()
            self._read_again(lambda namespace: True)
        elif self._changed_namespaces:
            self._read_again(self._changed_namespaces.__contains__)
        self._settings_changed, self._changed_namespaces = False, set()
        self._facts += self._queues.changes()
        self._send_stale()
        self._facts += self._queues.drop_unnamed()
        if self.store.amendments.is_untidy:
            self.store.amendments.keep_only(self.declares)
        taken, self._facts = self._facts, []
        return taken

    @property
    def has_claims(self) -> bool:
        return bool(self._devices.pods)

    def _changed(self, kind: Kind, item: Object) -> None:
        """Mark as stale all that depends on an object that was changed or deleted."""
        meta = item.metadata
        if kind.only and not _may_have_settings(meta.namespace):
            return  # Anyone can make a ConfigMap of such a name, and it is never read.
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
            self._devices.rules_changed(meta.namespace)
            if kind is DEVICE_CLASS:
                self.nodes.touch_all()
        elif kind is CLUSTER_POLICY:
            self._unread |= self.unbound.keys()
        elif kind is HYPER_NODE:
            self.nodes.touch_all()
        elif kind is BUDGET:
            self._facts.append(budget_fact(meta.namespace, meta.name, self.store))
        self.quota_gate.object_changed(kind, meta.namespace, meta.name)
        self._queues.is_stale |= kind in QUEUE_KINDS
        if kind in QUEUE_KINDS:
            self._changed_namespaces |= namespaces_with_alias(kind, meta.name, self.store)
        is_default = kind is NativeQueue.kind and meta.name == DEFAULT_QUEUE
        if kind in SETTING_KINDS and kind.namespaced and not kind.only:
            self._changed_namespaces.add(meta.namespace)
        else:
            self._settings_changed |= kind in SETTING_KINDS or is_default
        self._source_changed(kind, item)

    def _read(self, item: PodObject) -> None:
        try:
            self._read_in_full(item)
        except Exception as error:
            self._read_bare(item, self.store.contain(named(POD, item.metadata), error))

    def _read_bare(self, item: PodObject, error: InternalError) -> None:
        """Keep a pod that cannot be read in the books: on its node, or else waiting."""
        pod, scheduler = bare_pod(item, error), item.spec.scheduler_name
        with suppress(Exception):  # Its allocated claims then book their devices themselves.
            self._devices.forget(pod.uid)
        is_ours = self.serves(scheduler)
        if is_ours and not (pod.node or pod.finished):
            self.unbound[pod.uid] = item
        else:
            self.unbound.pop(pod.uid, None)
        if is_ours or pod.uid in self._gang_of:
            meta, ended = with_group(item.metadata, item.spec), math.inf
            self._join(Member(pod, meta, scheduler, pod.created, ended, RawTerms(), item.spec))
        else:
            self._facts.append(pod if pod.node and not pod.finished else facts.PodGone(pod.uid))

    def _read_in_full(self, item: PodObject) -> None:
        meta, bound = item.metadata, bool(item.spec.node_name)
        if (slot := slot_of(item, self._home)) and stage_of(item) < Stage.SUCCEEDED:
            keeper = read_pod(item)
            rest = tuple(each for each in keeper.shape.requests if each[0] != GPU)
            self._facts.append(replace(keeper, shape=Shape(rest, KEEPING), devices=(slot.number,)))
            return
        scheduler = item.spec.scheduler_name
        if was_queued_by_kueue(item) and not self.serves(scheduler):
            scheduler = LEFT_BY_KUEUE  # It is followed even while Kueue is alive, for a move.
        ours = not slot and (scheduler == LEFT_BY_KUEUE or self.serves(scheduler))
        finished = stage_of(item) >= Stage.SUCCEEDED
        if (ours or bound) and not finished:
            self._volumes.track(item)
        else:
            self._volumes.forget(meta.uid)
        if uses_claims(item) and not finished and (ours or bound):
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
        is_held = item.spec.scheduling_gates
        free = ungated(item, self.store, is_child=is_child(meta)) if is_held else item
        pod = read_pod(free, self._shapes)
        if pod.shape.share:
            pod = refused_if_unserved(pod, self.store)
        self.store.take_obstacle()
        pod = self._devices.constrain(self._volumes.constrain(pod, item), item)
        if (obstacle := self.store.take_obstacle()) and not bound:
            pod = replace(pod, blocker=obstacle)
        if not may_join:
            self._leave(meta.uid)
            self.quota_gate.see(pod)
            self._facts.append(pod)
            return
        self._send_ending(meta.uid)
        self._join(member_of(pod, item, with_group(meta, item.spec))._replace(scheduler=scheduler))


def _may_have_settings(namespace: str) -> bool:
    projects = YUNIKORN, Volcano.scheduler_name
    return is_trusted(namespace) or any(is_home(namespace, each) for each in projects)


def _checks_of(queue: Object | None) -> object:
    return queue.spec.checks if isinstance(queue, ClusterQueueObject) else ()


def _settings_of(namespace: Object | None) -> object:
    """What a namespace says about its jobs. One that has not been seen says nothing."""
    meta = namespace.metadata if namespace else Metadata()
    return meta.annotations, queue_of(meta)


def _ties(owner: Object) -> object:
    """The parts of an owner that decide which gang its pods are in, and in which role."""
    meta = owner.metadata
    subgroups = owner.spec.sub_group_policy if isinstance(owner, GroupObject) else ()
    return type(owner), meta.uid, meta.controller, meta.labels, subgroups
