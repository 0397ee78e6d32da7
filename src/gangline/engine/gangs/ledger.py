"""Keeps bookings and gangs in step with the facts about pods."""

import math
from collections.abc import Collection, Iterable

from gangline.engine.changes import Changes
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.placement.locality import localised
from gangline.engine.quota.tree import Queues
from gangline.model import replace
from gangline.model.devices import PLAIN, Grant
from gangline.model.facts import BindFailed, Gang, GangKey, Node, Pod, Stage, undeclared
from gangline.model.quantity import GPU

_NO_GRANTS: tuple[Grant, ...] = ()


class Ledger:
    """Every gang and pod, and each pod's booking.

    Pods are known by UID, so a new pod with an old name is never mistaken for the old one.
    """

    def __init__(self, cluster: Cluster, queues: Queues, changes: Changes) -> None:
        self.gangs: dict[GangKey, GangState] = {}
        self.pods: dict[str, Pod] = {}
        self.bookings: dict[str, Booking] = {}
        self.earlier_nominees: set[str] = set()
        """The gangs that an earlier engine evicted or reserved for, as `str` shows their keys."""
        self._cluster, self._queues, self._changes = cluster, queues, changes

    def bookings_of(self, gang: GangState) -> list[Booking]:
        return [self.bookings[uid] for uid in gang.members.pods if uid in self.bookings]

    def is_leaving(self, pod: Pod) -> bool:
        return self.gangs[pod.gang].is_leaving(pod) if pod.gang else pod.terminating

    def set_node(self, spec: Node) -> None:
        node = self._cluster.node(spec.name)
        if _what_pods_notice(node.spec) != _what_pods_notice(spec):
            self.touch_pods(booking.pod for booking in node.bookings)
        self._cluster.set_node(spec)

    def remove_node(self, name: str) -> None:
        self.touch_pods(booking.pod for booking in self._cluster.node(name).bookings)
        self._cluster.remove_node(name)

    def set_pod(self, pod: Pod) -> None:
        old, gang = self.pods.get(pod.uid), pod.gang and self.gangs.get(pod.gang)
        if gang and gang.spec.localities:
            pod = localised(gang.spec, pod)
        if old and pod == old:
            return
        self.pods[pod.uid] = pod
        if old and gang and self._only_comes_up(gang, old, pod):
            self.bookings[pod.uid].pod = pod
            gang.set_pod(pod, booked=True)
            self._changes.readiness.add(gang.key)
            return
        if not old:
            self._cluster.demand.see(pod.shape)
        if gang and old and pod.node and pod.tenure.queue and not old.node:
            booking = self.bookings.get(pod.uid)
            if not booking or booking.node.name != pod.node:
                gang.members.add_stray(pod.uid)
        if old or pod.node:
            self._rebook(self._flavored(pod))
        if old and old.gang and old.gang != pod.gang:
            self.changing(old.gang).remove_pod(old.uid, moved=True)
        if pod.gang:
            self.changing(pod.gang).set_pod(pod, booked=pod.uid in self.bookings)
        if pod.gang and not old and pod.terminating and pod.tenure.evicted_for:
            self.earlier_nominees.add(pod.tenure.evicted_for)
            self.gangs[pod.gang].note_eviction(pod.tenure.evicted_for)
        if not pod.gang or (old and not old.gang):
            self._changes.foreign_pods.add(pod.uid)

    def remove_pod(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self._unbook(uid)
            if pod.gang:
                self.changing(pod.gang).remove_pod(uid)
            else:
                self._changes.foreign_pods.add(uid)

    def disown(self, pod: Pod) -> None:
        """Take a pod that was set only halfway out of its gang. If it has room, it keeps that."""
        booking = self.bookings.get(pod.uid)
        self.pods.pop(pod.uid, None)
        self._unbook(pod.uid)
        for key in [key for key, gang in self.gangs.items() if pod.uid in gang.members.pods]:
            self.changing(key).remove_pod(pod.uid, moved=True)
        self._changes.foreign_pods.add(pod.uid)
        if node := pod.node or (booking and booking.node.name):
            self.set_pod(replace(pod, gang=None, node=node))

    def retract(self, uid: str) -> None:
        """Forget a pod as if it had never been seen. Call it only before any gang is declared."""
        if not (pod := self.pods.pop(uid, None)):
            return
        self._unbook(uid)
        self._cluster.demand.retract(pod.shape)
        self._changes.foreign_pods.discard(uid)
        if pod.gang:
            gang = self.gangs[pod.gang]
            gang.remove_pod(uid, moved=True)
            if not gang.members.pods:
                del self.gangs[pod.gang]
                self._changes.gangs.discard(pod.gang)

    def unbind(self, failure: BindFailed) -> None:
        pod = self.pods.get(failure.uid)
        if pod and pod.gang and not pod.node and pod.uid in self.bookings:
            self.take_back(pod.uid).members.back_off(pod, failure.message, failure.at)

    def take_back(self, uid: str) -> GangState:
        """Undo the placement of a pod that is not bound. Returns its gang."""
        pod = self.pods[uid]
        assert pod.gang
        self._unbook(uid)
        gang = self.changing(pod.gang)
        gang.set_pod(pod, booked=False)
        return gang

    def cancel_stop(self, uids: Collection[str], keys: Iterable[GangKey], until: float) -> None:
        """Keep pods that could not be stopped. The gangs that awaited them must plan again."""
        for key in filter(self.gangs.__contains__, keys):
            self.changing(key).cancel_stop()
        for pod in filter(None, map(self.pods.get, uids)):
            if pod.gang:
                self.changing(pod.gang).keep_running(pod, until, booked=pod.uid in self.bookings)
        for gang in self.gangs.values():
            if not gang.awaited.isdisjoint(uids):
                self.changing(gang.key).await_only(())

    def declare(self, spec: Gang) -> None:
        if spec.key in self.gangs and self.gangs[spec.key].spec == spec:
            return
        gang = self.changing(spec.key)
        has_moved = gang.spec.localities != spec.localities
        gang.declare(spec)
        if has_moved:
            for uid in list(gang.members.pods):
                self.set_pod(localised(spec, self.pods[uid]))

    def undeclare(self, key: GangKey) -> None:
        """Forget a gang's declaration. Its pods may run on, and keep their priority and terms."""
        if key in self.gangs:
            gang = self.changing(key)
            old = gang.spec
            kept = {"priority": old.priority, "terms": old.terms, "localities": old.localities}
            gang.declare(replace(undeclared(key), **kept))

    def set_idle(self, key: GangKey, since: float | None) -> None:
        if key in self.gangs and self.gangs[key].last_busy != since:
            self.changing(key).last_busy = since

    def refresh_flavors(self, gang: GangState) -> None:
        """Bring a gang's bookings in line with its queue's flavors, which may have changed."""
        for booking in self.bookings_of(gang):
            self._rebook(self._flavored(self.pods[booking.pod.uid]))
        # The pods of an earlier run may still be leaving, with other flavors.
        gang.keep_flavors(self.bookings[uid] for uid in gang.members.placed)

    def adopt(self, bookings: list[Booking]) -> None:
        """Record the bookings that a pass made for pods, ahead of their binds."""
        for booking in bookings:
            self.bookings[booking.pod.uid] = booking

    def touch(self, keys: Iterable[GangKey]) -> None:
        """Have these gangs refreshed and tried again, as if a fact had concerned them."""
        self._changes.gangs.update(key for key in keys if key in self.gangs)

    def touch_namespace(self, namespace: str) -> None:
        self.touch_pods(pod for pod in self.pods.values() if pod.namespace == namespace)

    def take_changed(self) -> list[GangState]:
        """The gangs that changed since the last call. This is the last sight of any that ended."""
        gangs = [self.gangs[key] for key in sorted(self._changes.gangs)]
        self._changes.gangs = set()
        for gang in gangs:
            is_empty = not (gang.members.pods or gang.transit)
            if is_empty and gang.spec.blocker == undeclared(gang.key).blocker:
                del self.gangs[gang.key]
        return gangs

    def touch_pods(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if pod.gang:
                self.changing(pod.gang)
            else:
                self._changes.foreign_pods.add(pod.uid)

    def changing(self, key: GangKey) -> GangState:
        """The gang, which the caller is about to change. It is made if need be."""
        self._changes.gangs.add(key)
        if not (gang := self.gangs.get(key)):
            gang = self.gangs[key] = GangState(key, self._queues.terms_of(Gang(key)))
        return gang

    def _only_comes_up(self, gang: GangState, old: Pod, new: Pod) -> bool:
        """Whether the news is just that a pod is bound where it was placed, runs, or is ready.

        That is most of all news, and gives a gang that lacks nothing no reason for a turn.
        """
        booking = self.bookings.get(new.uid)
        if not (booking and new.node == booking.node.name and new.stage < Stage.SUCCEEDED):
            return False
        if new.devices not in ((), booking.devices) or booking.node.spec.closes < math.inf:
            return False
        marks = new.tenure
        tenure = old.tenure
        if marks is not tenure:
            tenure = replace(tenure, started=marks.started, guest=marks.guest, queue=marks.queue)
        moved = replace(old, node=new.node, devices=new.devices, stage=new.stage, tenure=tenure)
        return moved == new and gang.needs_no_turn

    def _flavored(self, pod: Pod) -> Pod:
        gang = self.gangs.get(pod.gang) if pod.gang else None
        if not gang or not gang.terms.menu or pod.finished:
            return pod
        return gang.flavored(pod, self._cluster.node(pod.node).spec.labels if pod.node else None)

    def _rebook(self, pod: Pod) -> None:
        booking = self.bookings.get(pod.uid)
        # Until the bind is confirmed, facts show the pod without its node.
        name = pod.node or (booking.node.name if booking else None)
        if name is None or pod.finished:
            self._unbook(pod.uid)
            return
        devices, grants = pod.devices, _NO_GRANTS
        if booking and booking.node.name == name:
            devices = devices or booking.devices
            claims = pod.shape.claims
            wanted = {each.name for each in claims.wanted} if claims else set()
            if not (claims and claims.meets_plain):
                wanted.add(PLAIN)
            grants = tuple(each for each in booking.grants if each.claim in wanted)
            if devices == booking.devices and _takes_same_room(pod, booking.pod):
                booking.pod = pod
                return
        self._unbook(pod.uid)
        self.bookings[pod.uid] = self._cluster.book(pod, self._cluster.node(name), devices, grants)

    def _unbook(self, uid: str) -> None:
        if booking := self.bookings.pop(uid, None):
            self._cluster.release(booking)


def _what_pods_notice(node: Node) -> object:
    return node.gpu_model, node.gpu_mib, node.slices, node.closes, node.allocatable.get(GPU)


def _takes_same_room(one: Pod, other: Pod) -> bool:
    is_alike = one.shape is other.shape or one.shape == other.shape
    if (one.replica and one.replica.fate) != (other.replica and other.replica.fate):
        return False
    return is_alike and one.labels == other.labels and one.terminating == other.terminating
